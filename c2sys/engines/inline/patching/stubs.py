"""Making the bytes of patches and their stubs, and recognising those that an earlier attach has left.

They are made for addresses as nm prints them, so that many processes can share them.
"""

import struct
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, groupby, pairwise
from typing import NamedTuple
from zlib import crc32

from c2sys.arch import cpu
from c2sys.arch.code import Copy, Origin
from c2sys.base.words import signed
from c2sys.engines.code.writing import Change, Page, by_page
from c2sys.engines.inline.agent import layout
from c2sys.engines.inline.agent.layout import STUB_SIZE, Stub
from c2sys.engines.inline.patching.plan import Method, Patch
from c2sys.linux.memory import PAGE_SIZE, Memory
from c2sys.symbols.elf import ElfFile
from c2sys.symbols.modules import Module

# As `struct stub`.
HEADER = struct.Struct("=QqBBBb3B7BH7iI")
CALL = cpu.instructions.agent_call(HEADER.size, Stub.agent.offset)
# Where in its slot a stub's displaced instructions begin.
COPY_OFFSET = HEADER.size + len(CALL)
# A stub may lie below address 0 of its file, so code is made as if the file were mapped here.
_ANY_BIAS = 1 << 46
_SHORT = len(cpu.instructions.short_jump(0, 0) or b"")

# For each of some patches, where its stub goes.
Slots = tuple[int, ...] | range


class Placed(NamedTuple):
    """Is a patch that has been given a slot for its stub. It is a breakpoint if that is out of a jump's reach."""

    patch: Patch
    slot: int
    method: Method
    written: bytes

    @property
    def island_jump(self) -> bytes:
        return cpu.instructions.jump(self.patch.island, self.slot + HEADER.size) or b""

    @property
    def is_run(self) -> bool:
        """Say whether it has overwritten instructions after its first."""
        return len(self.patch.starts) > 1 and self.method is not Method.BREAKPOINT

    def copy(self, bias: int) -> Copy | None:
        """Return its instructions as they stand in the stub, in a process that has this bias."""
        patch = self.patch
        address = bias + self.slot + COPY_OFFSET
        code = b""
        exits: dict[int, tuple[int, int]] = {}
        for start, end in pairwise([*patch.starts, len(patch.original)]):
            displaced = cpu.instructions.displace(patch.original[start:end], bias + patch.address + start)
            copy = displaced and displaced.copy_to(address + len(code))
            if not copy:
                return None
            exits = {len(code) + at: place for at, place in copy.exits.items()} | exits
            # The jump back of all but the last is left out.
            code += copy.code if start == patch.starts[-1] else copy.code[: max(copy.exits)]
            exits.pop(len(code), None)
        return Copy(code, exits, bool(copy and copy.is_absolute)) if len(code) <= STUB_SIZE - COPY_OFFSET else None


class Stretch(NamedTuple):
    """Holds code with many patches in it, before and after."""

    address: int
    old: bytes
    new: bytes


@dataclass(eq=False)
class Rendering:
    """Holds all that must be written for some patches. The stubs go first, and then the rest in this order."""

    by_address: dict[int, Placed]
    by_slot: dict[int, Placed]
    # Neighbouring stubs, by their first slot. They lack the agent's address, and the copies that are absolute.
    stubs: list[tuple[int, bytes]]
    absolute: list[Placed]
    jumps: list[Page]
    # No thread may be within these as they are written.
    unguarded: list[Page]
    islands: list[Page]
    short_jumps: list[Page]
    _stretches: list[Stretch] | None = None

    @cached_property
    def by_island(self) -> dict[int, Placed]:
        return {each.patch.island: each for each in self.by_address.values() if each.method is Method.SHORT_JUMP}

    @cached_property
    def breakpoints(self) -> list[Placed]:
        return [each for each in self.by_address.values() if each.method is Method.BREAKPOINT]

    @cached_property
    def samples(self) -> dict[int, Placed]:
        """Return the breakpoints, and one patch of each page, by which it shows if the program drops that page."""
        by_its_page = {address // PAGE_SIZE: placed for address, placed in self.by_address.items()}
        return {placed.patch.address: placed for placed in (*by_its_page.values(), *self.breakpoints)}

    def stretches(self, elf: ElfFile) -> list[Stretch]:
        """Join its changes into a few writes, for code that no thread can be running. No other page is written to."""
        if self._stretches is None:
            groups: list[list[Change]] = []
            for change in sorted(chain(*self.jumps, *self.unguarded, *self.islands, *self.short_jumps)):
                if not groups or change.address // PAGE_SIZE > groups[-1][-1].address // PAGE_SIZE + 1:
                    groups.append([])
                groups[-1].append(change)
            self._stretches = [_stretch(group, elf) for group in groups]
        return self._stretches


def _stretch(changes: list[Change], elf: ElfFile) -> Stretch:
    """Apply changes to the file's bytes. They are in order of address, so an island comes after its donor."""
    start, end = changes[0].address, max(change.address + len(change.new) for change in changes)
    old = elf.read(start, end - start)
    new = bytearray(old)
    for change in changes:
        new[change.address - start : change.address - start + len(change.new)] = change.new
    return Stretch(start, old, bytes(new))


def render(patches: tuple[Patch, ...], slots: Slots, has_site: bool, as_breakpoints: bool) -> Rendering:
    """Make the bytes for patches, except any that cannot move to its slot. A program's processes share the result."""
    return (_render_sites if has_site else _render_syscalls)(patches, slots, has_site, as_breakpoints)


def _render(patches: tuple[Patch, ...], slots: Slots, has_site: bool, as_breakpoints: bool) -> Rendering:
    every, absolute = [], []
    stubs = {}
    for patch, slot in zip(patches, slots, strict=True):
        placed = _placed_at(patch, slot, Method.BREAKPOINT if as_breakpoints else patch.method)
        if placed.written and (copy := placed.copy(_ANY_BIAS)):
            every.append(placed)
            stubs[slot] = (_header(placed, has_site) + CALL + copy.code).ljust(STUB_SIZE, b"\0")
            absolute += [placed] if copy.is_absolute else []
    long = [each for each in every if each.method is Method.JUMP]
    short = [each for each in every if each.method is Method.SHORT_JUMP]
    return Rendering(
        {each.patch.address: each for each in every},
        {each.slot: each for each in every},
        _joined(stubs),
        absolute,
        by_page(_change_for(each) for each in long if each.patch.is_guarded),
        by_page(_change_for(each) for each in long if not each.patch.is_guarded),
        by_page(Change(each.patch.island, each.patch.under_island, each.island_jump) for each in short),
        by_page(_change_for(each) for each in every if each.method is not Method.JUMP),
    )


_render_sites, _render_syscalls = lru_cache(128)(_render), lru_cache(32)(_render)


def _placed_at(patch: Patch, slot: int, method: Method) -> Placed:
    if method is Method.BREAKPOINT:
        return Placed(patch, slot, method, cpu.trap)
    if method is Method.JUMP:
        return Placed(patch, slot, method, cpu.instructions.jump(patch.address, slot + HEADER.size) or b"")
    return Placed(patch, slot, method, cpu.instructions.short_jump(patch.address, patch.island) or b"")


def _change_for(placed: Placed) -> Change:
    """Return the change that puts a patch in. The rest of what a jump displaces is filled with traps."""
    patch = placed.patch
    if placed.method is Method.BREAKPOINT:
        return Change(patch.address, patch.original, placed.written + patch.original[len(placed.written) :])
    new = placed.written + cpu.trap * (len(patch.original) - len(placed.written))
    return Change(patch.address, patch.original, new, patch.starts if patch.is_guarded else (0,))


def _header(placed: Placed, has_site: bool) -> bytes:
    patch = placed.patch
    island = patch.island - patch.address - len(placed.written) if placed.method is Method.SHORT_JUMP else 0
    identity = (patch.address - placed.slot, has_site, placed.method, len(patch.original), island)
    sources, offsets = zip(*map(_source, patch.sources), strict=True)
    syscall = (patch.flags, patch.before_distance, patch.after_distance, *sources, patch.return_offset, *offsets)
    return HEADER.pack(0, *identity, *syscall, crc32(patch.original))


@lru_cache(1024)
def _source(origin: Origin | None) -> tuple[int, int]:
    """Return a value's source and offset, as in `struct stub`."""
    if origin is None or not -(1 << 31) <= origin.offset < 1 << (32 if origin.is_half and not origin.is_loaded else 31):
        return layout.IS_UNKNOWN, 0
    register = layout.NO_REGISTER if origin.register is None else origin.register
    form = 2 * (origin.is_half + origin.is_signed) + origin.is_loaded
    return form * layout.SOURCE_REGISTERS + register, signed(origin.offset, 32)


def _joined(stubs: dict[int, bytes]) -> list[tuple[int, bytes]]:
    runs = groupby(enumerate(sorted(stubs)), lambda numbered: numbered[1] - numbered[0] * STUB_SIZE)
    neighbours = [[slot for _, slot in run] for _, run in runs]
    return [(slots[0], b"".join(stubs[slot] for slot in slots)) for slots in neighbours]


class OldStub(NamedTuple):
    """Holds what the header of an earlier attach's stub says of the patch that led to it."""

    slot: int
    address: int
    method: int
    length: int
    island: int
    checksum: int


def read_stub(slot: int, area: bytes, offset: int) -> OldStub:
    _, distance, _, method, length, island, *_, crc = HEADER.unpack_from(area, offset)
    return OldStub(slot, slot + distance, method, length, slot + distance + _SHORT + island, crc)


def still_in(stubs: Iterable[OldStub], module: Module, memory: Memory) -> Iterable[Placed | None]:
    """Yield the patches that are still in this module, wholly or in part, and None for each its file cannot undo.

    The library that a stub was for may have gone, and anything have taken its place. So a patch counts only where the
    module's file has the bytes that it replaced, and the memory has the very bytes that it wrote.
    """
    for stub in stubs:
        if stub.address not in module or stub.method >= len(Method):
            continue
        placed = _as_placed(stub, module)
        original, found = placed.patch.original, memory.read(stub.address, stub.length)
        has_island = placed.method is Method.SHORT_JUMP and memory.read(stub.island, 5) == placed.island_jump
        is_whole = (has_island or placed.method is Method.JUMP) and found.startswith(placed.written)
        # The tracer may have been killed, or the process forked, between the steps of a change.
        has_known_tail = _is_under_traps(placed.written, found) or _is_under_traps(original, found)
        if crc32(original) != stub.checksum:
            yield from [None] if is_whole else []
        elif is_whole or (found.startswith(cpu.trap) and has_known_tail and found != original):
            yield placed._replace(written=found[: len(placed.written)])
        elif has_island:
            yield placed._replace(written=original)


def _is_under_traps(code: bytes, found: bytes) -> bool:
    """Say whether memory has this code, but for traps: a change puts one on each instruction that it replaces."""
    return len(found) >= len(code) and all(byte in (meant, *cpu.trap) for meant, byte in zip(code, found, strict=False))


def _as_placed(stub: OldStub, module: Module) -> Placed:
    address, slot, island = (each - module.bias for each in (stub.address, stub.slot, stub.island))
    elf = module.binary.elf
    patch = Patch(address, Method(stub.method), elf.read(address, stub.length), (0,))
    if patch.method is Method.SHORT_JUMP:
        patch.island, patch.under_island = island, elf.read(island, cpu.instructions.jump_length)
    return _placed_at(patch, slot, patch.method)
