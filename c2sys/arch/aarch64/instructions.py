"""aarch64: decoding instructions, and writing jumps."""

import struct
from itertools import compress, count, starmap

from c2sys.arch.aarch64 import moving
from c2sys.arch.aarch64.cpu import LINK, PSTATE, SP, words
from c2sys.arch.code import (
    AgentLabels,
    Effect,
    Flow,
    Instruction,
    InstructionSet,
    Origin,
    Readable,
    References,
    Registers,
)
from c2sys.base.words import signed

_STUB_FRAME = 128
_FLAGS = 0xF << 28
_NOP = 0xD503201F
_BTI_MASK, _BTI = 0xFFFFFF3F, 0xD503241F
_PACIASP, _PACIBSP = 0xD503233F, 0xD503237F
# By an instruction's top byte: b and bl, the conditional branches, and adr.
_MAY_HAVE_TARGET = bytes(
    top & 0x7C == 0x14 or moving.offset_bits(top << 24) > 0 or top & 0x9F == 0x10 for top in range(256)
)


class Aarch64Instructions(InstructionSet):
    """Decodes and writes aarch64's code. Every instruction is one word, so any of them can become a jump."""

    jump_length = 4
    jump_reach = (1 << 27) - 4
    no_operation = words(_NOP)
    displace = staticmethod(moving.displace)

    def decode(self, code: bytes, address: int) -> list[Instruction]:
        found = struct.unpack_from(f"<{len(code) // 4}I", code)
        return [_decode(word, address + 4 * index) for index, word in enumerate(found)]

    def starts_instruction(self, code: bytes, offset: int) -> bool:
        return offset % 4 == 0

    def effect(self, code: bytes, address: int) -> Effect:
        word = int.from_bytes(code[:4], "little")
        written = frozenset({word & 31})
        if word & 0x7FE00000 == 0x52800000:  # movz
            return Effect(written, constant=word >> 5 & 0xFFFF, stack_growth=0, origin=_origin(word))
        if word & 0x7FE0FFE0 == 0x2A0003E0 and word >> 16 & 31 != 31:  # mov
            return Effect(written, source=word >> 16 & 31, stack_growth=0, origin=_origin(word))
        if word == _NOP or self.is_landing_pad(code):
            return Effect(frozenset(), stack_growth=0)
        if origin := _origin(word):
            return Effect(written, origin=origin)
        is_pair = word & 0x3F800000 == 0x29000000
        if is_pair or word & 0x3F000000 == 0x39000000 or word & 0x3F200C00 in (0x38000000, 0x38200800):
            # A load or a store of general registers that leaves its base alone.
            if not word & (1 << 22 if is_pair else 3 << 22):
                return Effect(frozenset(), may_store=True)
            return Effect(written | {word >> 10 & 31} if is_pair else written)
        if word & 0x0A000000 == 0x08000000:  # A load or a store may also write its base, and a second register.
            return Effect(written | {word >> 5 & 31, word >> 10 & 31, word >> 16 & 31}, may_store=True)
        return Effect(written)

    def jump(self, address: int, target: int) -> bytes | None:
        word = moving.branch(address, target)
        return None if word is None else words(word)

    def gate(self, register: int, values: tuple[int, ...]) -> tuple[bytes, int]:
        first, *others = values
        # cmp wN, first; for each other: b.eq to the trap, and cmp wN, other; then b.ne over the trap.
        code = [0x7100001F | first << 10 | register << 5]
        for index, value in enumerate(others):
            code += [0x54000000 | 2 * (len(others) - index) + 1 << 5, 0x7100001F | value << 10 | register << 5]
        return words(*code, 0x54000041, 0xD4200000), 4 * len(code) + 4

    def agent_call(self, address: int, pointer: int) -> bytes:
        # stp x16, x30, [sp, -128]!; ldr x16, pointer; blr x16; ldp x16, x30, [sp], 128
        # Go keeps its frame pointer, and a new thread's arguments, just below sp. So the upper half is left alone.
        load = 0x58000010 | ((pointer - address - 4) // 4 & 0x7FFFF) << 5
        return words(0xA9B87BF0, load, 0xD63F0200, 0xA8C87BF0)

    def undo_agent_call(self, offset: int, registers: Registers, memory: Readable) -> None:
        if offset:
            registers[16], registers[LINK] = struct.unpack("2Q", memory.read(registers[SP], 16).ljust(16, b"\0"))
            registers[SP] += _STUB_FRAME

    def undo_agent_entry(self, pc: int, sp: int, labels: AgentLabels, registers: Registers, memory: Readable) -> int:
        x0, x1, x19, stub, flags = struct.unpack("5Q", memory.read(sp + 16, 40).ljust(40, b"\0"))
        if pc > labels.entry:
            registers[0] = x0
        if pc >= labels.saved:
            registers[1], registers[19], registers[PSTATE] = x1, x19, registers[PSTATE] & ~_FLAGS | flags & _FLAGS
        else:
            stub = registers[LINK]
        registers[SP] = sp
        self.undo_agent_call(4, registers, memory)
        return int(stub)

    def load_constant(self, register: int, value: int) -> bytes:
        first, *others = struct.unpack("<4H", value.to_bytes(8, "little"))
        # movz, and a movk for each further quarter that is not 0.
        more = (0xF2800000 | place << 21 | part << 5 | register for place, part in enumerate(others, 1) if part)
        return words(0xD2800000 | first << 5 | register, *more)

    def keep_result(self, register: int, on_failure: int) -> bytes:
        return words(0xAA0003E0 | register, 0xB7F80000 | (on_failure // 4 - 1 & 0x3FFF) << 5)  # mov; tbnz x0, 63

    def far_jump(self, address: int, target: int) -> bytes:
        # Past a branch's reach it takes a register: x17, as a linker's veneer does. `ret` needs no landing pad.
        return self.jump(address, target) or self.load_constant(17, target) + words(0xD65F0220)

    def is_landing_pad(self, code: bytes) -> bool:
        word = int.from_bytes(code[:4], "little")
        return word & _BTI_MASK == _BTI or word in (_PACIASP, _PACIBSP)

    def far_references(self, code: bytes, address: int) -> References:
        whole = memoryview(code)[: len(code) // 4 * 4].cast("I")
        chosen = list(compress(zip(whole, count(address, 4)), code[3::4].translate(_MAY_HAVE_TARGET)))
        return References([place + 4 for _, place in chosen], list(starmap(_target_of, chosen)))

    def named_addresses(self, code: bytes, address: int) -> set[int]:
        """Find none: no patch covers a second instruction, so the jump tables, which are of bytes here, go unread."""
        return set()


def _target_of(word: int, address: int) -> int:
    if word & 0x9F000000 == 0x10000000:  # adr
        return moving.relative_address(word, address)
    bits = moving.offset_bits(word)
    return address + 4 * (signed(word >> 5, bits) if bits else signed(word, 26))


def _origin(word: int) -> Origin | None:
    is_half, first, second = not word >> 31, word >> 5 & 31, word >> 16 & 31
    if word & 0x3FE00000 == 0x12800000:  # movz and movn
        return Origin(None, word >> 5 & 0xFFFF if word >> 30 & 1 else ~(word >> 5 & 0xFFFF), False, is_half)
    if word & 0x7FE0FFE0 == 0x2A0003E0:  # mov
        return Origin(None if second == 31 else second, 0, False, is_half)
    if word & 0xFFFFFC00 == 0x93407C00 and first != 31:  # sxtw
        return Origin(first, 0, False, True, True)
    if word & 0x7FC00000 == 0x11000000:  # add
        return Origin(first, word >> 10 & 0xFFF, False, is_half)
    if word & 0xBFC00000 == 0xB9400000:  # ldr
        return Origin(first, (word >> 10 & 0xFFF) << (word >> 30), True, word >> 30 == 2)
    if word & 0xFFC00000 == 0xB9800000:  # ldrsw
        return Origin(first, (word >> 10 & 0xFFF) << 2, True, True, True)
    return None


def _decode(word: int, address: int) -> Instruction:
    if word & 0x7C000000 == 0x14000000:  # b, bl
        return Instruction(address, 4, Flow.CALL if word >> 31 else Flow.JUMP, address + 4 * signed(word, 26))
    if bits := moving.offset_bits(word):
        return Instruction(address, 4, Flow.BRANCH, address + 4 * signed(word >> 5, bits))
    if word & 0xFE000000 == 0xD6000000:  # br, blr and ret, with their authenticated forms
        return Instruction(address, 4, (Flow.INDIRECT_JUMP, Flow.CALL, Flow.RETURN, Flow.INVALID)[word >> 21 & 3], 0)
    if word & 0xFFE0001F == 0xD4000001:
        return Instruction(address, 4, Flow.SYSCALL, 0)
    if word & 0xFFE0001F == 0xD4200000:  # brk. In glibc's _exit, the compiler has put a syscall after one.
        return Instruction(address, 4, Flow.CALL, 0)
    if word >> 16 == 0:  # udf
        return Instruction(address, 4, Flow.RETURN, 0)
    return Instruction(address, 4, Flow.PADDING if word == _NOP else Flow.NEXT, 0)


INSTRUCTIONS = Aarch64Instructions()
