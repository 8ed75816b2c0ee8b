"""Room for the instructions that breakpoints have displaced.

A copy runs in the padding between the end of a module's code and the end of its page, so that the target
need not map anything. A thread is moved out of a copy before any signal handler runs. Nothing else can
point into one, so its room can be used again, and is restored at detach. A library that may be unloaded
lends room only to its own instructions.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from c2sys.arch import cpu
from c2sys.arch.code import COPY_SIZE, Copy
from c2sys.arch.interface import Registers
from c2sys.linux.memory import PAGE_SIZE, Memory
from c2sys.symbols.elf import PT_LOAD
from c2sys.symbols.modules import VDSO, Module, ModuleMap
from c2sys.tracee.libraries import is_permanent

Builder = Callable[[int], Copy | None]


class Placed(NamedTuple):
    """Holds a copy, and where it has been written."""

    address: int
    copy: Copy

    def step_out(self, registers: Registers) -> bool:
        """Put a thread that is in this copy at the same point of the real code."""
        place = self.copy.exits.get(registers[cpu.pc] - self.address)
        if place:
            registers[cpu.pc] = place[0]
            registers[cpu.sp] += place[1]
        return place is not None


class _Room(NamedTuple):
    """Holds the bytes that a piece of padding had, and has now."""

    original: bytes
    written: bytes


class Copies:
    """Hands out the padding of one address space."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._rooms: dict[int, _Room] = {}
        self.by_site: dict[int, Placed] = {}
        self._reserved: set[int] = set()
        self._free: dict[Module | None, list[int]] = {}

    def forked(self, memory: Memory) -> "Copies":
        child = Copies(memory)
        child._rooms = dict(self._rooms)
        child._reserved = set(self._reserved)
        return child

    def find(self, site: int) -> Placed | None:
        """Return a site's copy. Write it again if the program has dropped its page, as with MADV_DONTNEED."""
        placed = self.by_site.get(site)
        if placed and placed.address ^ site >= PAGE_SIZE:
            code = placed.copy.code
            if self._memory.read(placed.address, len(code)) != code and not self._memory.write(placed.address, code):
                del self.by_site[site]
                return None
        return placed

    def reserve(self, site: int, build: Builder, modules: ModuleMap) -> Placed | None:
        """Write code that threads enter without a stop, in room that is therefore never used again.

        It is best in the site's own module: a program that drops the code of that then drops the way in too.
        """
        own = modules.at(site)
        taken = [each.address for each in self.by_site.values()]
        placed = self.place(site, build, ModuleMap([own] if own else []), taken)
        placed = placed or self.place(site, build, modules, taken)
        if placed:
            del self.by_site[site]
            self._reserved.add(placed.address)
        return placed

    def place(self, site: int, build: Builder, modules: ModuleMap, occupied: Iterable[int]) -> Placed | None:
        """Write a copy in free room, best in code that stays, or else over the oldest one that no thread may be in."""
        for rooms in self._free_rooms(site, modules):
            if rooms and (placed := self._write(site, rooms[-1], build)):
                rooms.pop()
                return placed
        taken = set(occupied)
        for other, old in self.by_site.items():
            is_safe = old.address not in taken and _may_host(modules.at(old.address), site)
            if is_safe and (placed := self._write(site, old.address, build)):
                del self.by_site[other]
                return placed
        return None

    def add_page(self, address: int) -> None:
        self._free.setdefault(None, []).extend(range(address, address + PAGE_SIZE, COPY_SIZE))

    def _free_rooms(self, site: int, modules: ModuleMap) -> Iterator[list[int]]:
        """Yield each host's list of free room, the best first. Only the last room of a list is known to be unused."""
        hosts = [module for module in modules.modules if _may_host(module, site)]
        for module in sorted(hosts, key=lambda module: (not is_permanent(module), abs(module.ranges[0][0] - site))):
            if module not in self._free:
                self._free[module] = list(_padding(module))
            rooms = self._free[module]
            while rooms and not self._is_unused(module, rooms[-1]):
                rooms.pop()
            yield rooms
        yield self._free.get(None, [])

    def _is_unused(self, module: Module, address: int) -> bool:
        """Say whether room is free. A tracer that was killed may have left a gate's stub here, and the jump to it."""
        return address not in self._reserved and (address in self._rooms or self._is_as_in_file(module, address))

    def _is_as_in_file(self, module: Module, address: int) -> bool:
        elf = module.binary.elf
        found = self._memory.read(address, COPY_SIZE)
        segment = max(
            (each for each in elf.segments if each.is_code and each.address <= address - module.bias),
            key=lambda each: each.address,
        )
        offset = address - module.bias - segment.address + segment.offset
        return found in (elf.read_file(offset, COPY_SIZE).ljust(COPY_SIZE, b"\0"), bytes(COPY_SIZE))

    def _write(self, site: int, address: int, build: Builder) -> Placed | None:
        copy = build(address)
        if copy is None:
            return None
        known = self._rooms.get(address)
        self._rooms[address] = _Room(known.original if known else self._memory.read(address, COPY_SIZE), copy.code)
        if not self._memory.write(address, copy.code):
            return None
        self.by_site[site] = Placed(address, copy)
        return self.by_site[site]

    def forget(self, module: Module) -> None:
        self._free.pop(module, None)
        self._rooms = {address: data for address, data in self._rooms.items() if address not in module}
        for site, placed in list(self.by_site.items()):
            if placed.address in module:
                del self.by_site[site]
            elif site in module:
                self.by_site[-placed.address] = self.by_site.pop(site)  # No site's; the first to be used again.

    def restore(self) -> None:
        while self._rooms:
            address, room = self._rooms.popitem()
            # The library may have gone a moment ago, and something else be mapped in its place.
            if self._memory.read(address, len(room.written)) == room.written:
                self._memory.write(address, room.original)


def _may_host(module: Module | None, site: int) -> bool:
    return module is None or is_permanent(module) or site in module


def _padding(module: Module) -> Iterator[int]:
    if module.path == VDSO:
        return
    loaded = [segment for segment in module.binary.elf.segments if segment.kind == PT_LOAD]
    for segment in loaded:
        end = segment.address + segment.size
        limit = min([end + -end % PAGE_SIZE, *(other.address for other in loaded if other.address >= end)])
        if segment.is_code and module.bias + end - 1 in module:
            yield from range(module.bias + end + -end % COPY_SIZE, module.bias + limit - COPY_SIZE + 1, COPY_SIZE)
