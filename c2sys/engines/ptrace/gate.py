"""A breakpoint with a condition, for libc's syscall(): only a clone stops the thread, and a futex costs nothing.

One instruction of the function becomes a jump to a stub, which tests the syscall's number before it traps.
"""

from functools import lru_cache, partial
from typing import NamedTuple

from c2sys.arch import cpu
from c2sys.arch.code import COPY_SIZE, Copy, Flow
from c2sys.engines.code.writing import Change, replace_instructions
from c2sys.engines.ptrace.copies import Copies, Placed
from c2sys.linux.memory import Memory
from c2sys.lookup.functions import has_text_relocations
from c2sys.symbols.modules import Module, ModuleMap

_SEARCHED_BYTES = 128


class Gate(NamedTuple):
    """A gate that is in place."""

    address: int
    original: bytes
    jump: bytes
    stub: Placed
    trap: int

    def remove(self, memory: Memory) -> None:
        replace_instructions(memory, [(Change(self.address, self.jump, self.original),)])


def place_gate(
    function: int, module: Module, values: tuple[int, ...], memory: Memory, copies: Copies, modules: ModuleMap
) -> Gate | None:
    """Returns None if the function has no instruction that will do, or there is no room for the stub."""
    code = module.binary.elf.read(function - module.bias, _SEARCHED_BYTES)
    found = None if has_text_relocations(module.binary.elf) else _find_place(code)
    if found is None:
        return None
    offset, length, register = found
    address, original = function + offset, code[offset : offset + length]
    test, trap_offset = cpu.instructions.gate(register, values)
    stub = copies.reserve(address, partial(_build, test, original, address), modules)
    jump = stub and cpu.instructions.jump(address, stub.address)
    if not (stub and jump):
        return None
    return Gate(address, original[: len(jump)], jump, stub, stub.address + trap_offset)


@lru_cache(8)
def _find_place(code: bytes) -> tuple[int, int, int] | None:
    """The last instruction before the syscall that can hold a jump, and a register that has the number there."""
    holders, found = [cpu.arguments[0]], None
    for instruction in cpu.instructions.decode(code, 0):
        if instruction.flow > Flow.PADDING or not holders:
            return found if instruction.flow == Flow.SYSCALL else None
        rest = code[instruction.address :]
        is_long = instruction.length >= cpu.instructions.jump_length and not cpu.instructions.is_landing_pad(rest)
        if is_long and instruction.address:
            found = (instruction.address, instruction.length, holders[-1])
        effect = cpu.instructions.effect(rest, instruction.address)
        copied = list(effect.written) if effect.source in holders else []
        holders = [register for register in holders if register not in effect.written] + copied
    return None


def _build(test: bytes, original: bytes, site: int, address: int) -> Copy | None:
    displaced = cpu.instructions.displace(original, site)
    copy = displaced and displaced.copy_to(address + len(test))
    if not copy or len(test) + len(copy.code) > COPY_SIZE:
        return None
    exits = dict.fromkeys(range(len(test)), (site, 0)) | {len(test) + at: place for at, place in copy.exits.items()}
    return Copy(test + copy.code, exits)
