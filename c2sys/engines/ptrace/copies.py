"""Room for the instructions that breakpoints have displaced.

A copy runs in the padding between the end of a module's code and the end of its page, so that the target
need not map anything. A thread is moved out of a copy before any signal handler runs. Nothing else can
point into one, so its room can be used again, and is restored at detach. A library that may be unloaded
lends room only to its own instructions.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from c2sys.arch import cpu
from c2sys.arch.interface import COPY_SIZE, Copy, Registers
from c2sys.linux.memory import PAGE_SIZE, Memory
from c2sys.symbols.elf import PT_LOAD
from c2sys.symbols.modules import VDSO, Module, ModuleMap

Builder = Callable[[int], Copy | None]


class Placed(NamedTuple):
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
    original: bytes
    written: bytes


class Copies:
    def __init__(self, memory: Memory, originals: dict[int, _Room] | None = None) -> None:
        self._memory = memory
        self._originals = dict(originals or {})
        self.by_site: dict[int, Placed] = {}
        self._free: dict[Module | None, list[int]] = {}

    def forked(self, memory: Memory) -> "Copies":
        return Copies(memory, self._originals)

    def place(self, site: int, build: Builder, modules: ModuleMap, occupied: Iterable[int]) -> Placed | None:
        """Free room, nearest first; else the oldest copy that no thread may still be in."""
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
        hosts = [module for module in modules.modules if _may_host(module, site)]
        for module in sorted(hosts, key=lambda module: min(abs(start - site) for start, _ in module.ranges)):
            if module not in self._free:
                self._free[module] = list(_padding(module))
            yield self._free[module]
        yield self._free.get(None, [])

    def _write(self, site: int, address: int, build: Builder) -> Placed | None:
        copy = build(address)
        if copy is None:
            return None
        known = self._originals.get(address)
        self._originals[address] = _Room(known.original if known else self._memory.read(address, COPY_SIZE), copy.code)
        if not self._memory.write(address, copy.code):
            return None
        self.by_site[site] = Placed(address, copy)
        return self.by_site[site]

    def forget(self, module: Module) -> None:
        self._free.pop(module, None)
        self._originals = {address: data for address, data in self._originals.items() if address not in module}
        for site, placed in list(self.by_site.items()):
            if placed.address in module:
                del self.by_site[site]
            elif site in module:
                self.by_site[-placed.address] = self.by_site.pop(site)  # No site's; the first to be used again.

    def restore(self) -> None:
        while self._originals:
            address, room = self._originals.popitem()
            # The library may have gone a moment ago, and something else be mapped in its place.
            if self._memory.read(address, len(room.written)) == room.written:
                self._memory.write(address, room.original)


def _may_host(module: Module | None, site: int) -> bool:
    return module is None or module.is_executable or module.name.startswith("ld-") or site in module


def _padding(module: Module) -> Iterator[int]:
    loaded = [segment for segment in module.binary.elf.segments if segment.kind == PT_LOAD]
    for segment in loaded if module.path != VDSO else ():
        end = segment.address + segment.size
        limit = min([end + -end % PAGE_SIZE, *(other.address for other in loaded if other.address >= end)])
        if segment.is_code and module.bias + end - 1 in module:
            yield from range(module.bias + end + -end % COPY_SIZE, module.bias + limit - COPY_SIZE + 1, COPY_SIZE)
