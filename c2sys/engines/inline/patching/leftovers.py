"""The stubs of earlier attaches, and any jumps to them that a killed tracer has left in the code."""

from collections.abc import Iterable
from typing import NamedTuple

from c2sys.arch import cpu
from c2sys.engines.inline.patching.plan import Method, Patch
from c2sys.engines.inline.patching.stubs import HEADER, Placed, checksum, placed_at
from c2sys.linux.memory import Memory
from c2sys.symbols.modules import Module

_SHORT = len(cpu.instructions.short_jump(0, 0) or b"")


class OldStub(NamedTuple):
    """What a stub's header says of the patch that led to it."""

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
    """The patches that are still in this module, wholly or in part; and None for each that its file cannot undo.

    The library that a stub was for may have gone, and anything have taken its place. So a patch counts only where the
    module's file has the bytes that it replaced, and the memory has the very bytes that it wrote.
    """
    for stub in stubs:
        if stub.address in module and stub.method < len(Method):
            placed = _as_placed(stub, module)
            original, found = placed.patch.original, memory.read(stub.address, stub.length)
            has_island = placed.method is Method.SHORT_JUMP and memory.read(stub.island, 5) == placed.island_jump
            is_jump = placed.method is not Method.BREAKPOINT and found.startswith(placed.written)
            # The tracer may have been killed, or the process forked, between the steps of a change.
            is_half_done = found.startswith(cpu.trap) and (
                found[1:].startswith(placed.written[1:]) or found[1:] == original[1:]
            )
            if checksum(original) != stub.checksum:
                yield from [None] if is_jump and (has_island or placed.method is Method.JUMP) else []
            elif (is_jump and (has_island or placed.method is Method.JUMP)) or (is_half_done and found != original):
                yield placed._replace(written=found[: len(placed.written)])
            elif has_island:
                yield placed._replace(written=original)


def _as_placed(stub: OldStub, module: Module) -> Placed:
    address, slot, island = (each - module.bias for each in (stub.address, stub.slot, stub.island))
    method, elf = Method(stub.method), module.binary.elf
    patch = Patch(address, method, elf.read(address, stub.length), (0,))
    if method is Method.SHORT_JUMP:
        patch.island, patch.under_island = island, elf.read(island, cpu.instructions.jump_length)
    return placed_at(patch, slot, method)
