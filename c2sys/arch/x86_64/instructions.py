"""x86-64: decoding instructions, and writing jumps."""

import re
import struct
from itertools import compress, count
from operator import add, attrgetter
from typing import Any

import iced_x86
from iced_x86 import Decoder, FlowControl, Mnemonic

from c2sys.arch.code import (
    AIMED,
    AgentLabels,
    Effect,
    Flow,
    Instruction,
    InstructionSet,
    Readable,
    References,
    Registers,
    Sweep,
)
from c2sys.arch.x86_64 import effects, moving
from c2sys.arch.x86_64.cpu import EFLAGS, ENCODING_ORDER, RAX, RBX, RCX, RSP

# The opcodes, and then an offset of under 16 MiB: of long jumps and calls, of long branches, and of `lea` from rip.
_FAR_REFERENCES = (
    re.compile(rb"(?s)\xe8(?=(...[\0\xff]))"),
    re.compile(rb"(?s)\xe9(?=(...[\0\xff]))"),
    re.compile(rb"(?s)\x0f(?=[\x80-\x8f](...[\0\xff]))"),
    re.compile(rb"(?s)\x8d(?=[\x05\x0d\x15\x1d\x25\x2d\x35\x3d](...[\0\xff]))"),
)
_SHORT_JUMP = re.compile(rb"(?s)[\x70-\x7f\xe0-\xe3\xeb](?=(.))")
_FLOWS = {
    FlowControl.NEXT: Flow.NEXT,
    FlowControl.CALL: Flow.CALL,
    FlowControl.INDIRECT_CALL: Flow.CALL,
    FlowControl.INTERRUPT: Flow.CALL,
    FlowControl.CONDITIONAL_BRANCH: Flow.BRANCH,
    FlowControl.XBEGIN_XABORT_XEND: Flow.BRANCH,
    FlowControl.UNCONDITIONAL_BRANCH: Flow.JUMP,
    FlowControl.INDIRECT_BRANCH: Flow.INDIRECT_JUMP,
    FlowControl.RETURN: Flow.RETURN,
    FlowControl.EXCEPTION: Flow.RETURN,
}
_SPECIAL_FLOWS = {
    Mnemonic.NOP: Flow.PADDING,
    Mnemonic.INT3: Flow.PADDING,
    Mnemonic.SYSCALL: Flow.SYSCALL,
    Mnemonic.INT: Flow.SYSCALL,
    Mnemonic.HLT: Flow.RETURN,
    Mnemonic.INVALID: Flow.INVALID,
}
_IS_AIMED = bytes(flow in AIMED for flow in range(256))
_END, _CODE = attrgetter("next_ip"), attrgetter("code")
_RED_ZONE = 128
_AGENT_FRAME = 32


class _FlowsByCode(dict[int, int]):
    """Gives the flow of each of iced's opcodes, found when it is first met."""

    def __missing__(self, code: Any) -> int:
        instruction = iced_x86.Instruction()
        instruction.code = code
        self[code] = _SPECIAL_FLOWS.get(instruction.mnemonic) or _FLOWS[instruction.flow_control]
        return self[code]


_flow_of = _FlowsByCode().__getitem__


class X86Instructions(InstructionSet):
    """Decodes and writes x86-64's code, through the iced decoder."""

    jump_length = 5
    jump_reach = (1 << 31) - 1
    no_operation = b"\x90"
    stack_returns = (b"\xc3", b"\xf3\xc3")
    faults = (b"\xf4", b"\x0f\x0b")

    displace = staticmethod(moving.displace)
    jump = staticmethod(moving.near_jump)
    far_jump = staticmethod(moving.any_jump)
    cheap_uprobe = staticmethod(effects.cheap_uprobe)

    def decode(self, code: bytes, address: int) -> list[Instruction]:
        found = Decoder(64, code, ip=address)
        return [Instruction(each.ip, each.len, _flow_of(each.code), each.near_branch_target) for each in found]

    def sweep(self, code: bytes, address: int) -> Sweep:
        found = list(Decoder(64, code, ip=address))
        flows = bytes(map(_flow_of, map(_CODE, found)))
        targets = {index: found[index].near_branch_target for index in compress(count(), flows.translate(_IS_AIMED))}
        return Sweep([address, *map(_END, found)], flows, targets)

    def starts_instruction(self, code: bytes, offset: int) -> bool:
        decoder = Decoder(64, code)
        instruction = iced_x86.Instruction()
        decode_out = decoder.decode_out
        while decoder.ip < offset and decoder.can_decode:
            decode_out(instruction)
        return decoder.ip == offset

    def effect(self, code: bytes, address: int) -> Effect:
        return effects.effect_of(Decoder(64, code, ip=address).decode())

    def short_jump(self, address: int, target: int) -> bytes | None:
        distance = target - address - 2
        return struct.pack("<Bb", 0xEB, distance) if -128 <= distance < 128 else None

    def may_join_run(self, code: bytes, may_fault: bool) -> bool:
        return effects.may_join_run(Decoder(64, code).decode(), may_fault)

    def gate(self, register: int, values: tuple[int, ...]) -> tuple[bytes, int]:
        number = ENCODING_ORDER.index(register)
        code = b"\xcc"
        for index, value in enumerate(reversed(values)):
            compare = b"\x41" * (number >= 8) + struct.pack("<BBi", 0x81, 0xF8 | number & 7, value)
            # The last test jumps over the trap if it fails, and the others jump to the trap if they succeed.
            code = compare + (bytes([0x74, len(code) - 1]) if index else b"\x75\x01") + code
        return code, len(code) - 1

    def agent_call(self, address: int, pointer: int) -> bytes:
        # lea rsp, [rsp - 128]; call. The agent's `ret 128` undoes both.
        return b"\x48\x8d\x64\x24\x80\xff\x15" + struct.pack("<i", pointer - address - 11)

    def undo_agent_call(self, offset: int, registers: Registers, memory: Readable) -> None:
        registers[RSP] += _RED_ZONE if offset else 0

    def undo_agent_entry(self, pc: int, sp: int, labels: AgentLabels, registers: Registers, memory: Readable) -> int:
        frame = sp if labels.lowered <= pc < labels.raised else sp - _AGENT_FRAME
        rax, rbx, rcx, flags = struct.unpack("4Q", memory.read(frame, 32).ljust(32, b"\0"))
        if labels.lowered < pc < labels.raised:
            registers[RAX] = rax
        if labels.saved <= pc < labels.raised:
            registers[RBX], registers[RCX] = rbx, rcx
            # lahf has put the low flags in ah, and seto the overflow flag in al.
            registers[EFLAGS] = registers[EFLAGS] & ~0x8D5 | flags >> 8 & 0xD5 | (flags & 1) << 11
        registers[RSP] = frame + _AGENT_FRAME + 8 + _RED_ZONE
        return memory.word(frame + _AGENT_FRAME) or 0  # The frame itself may lie beyond the end of the stack.

    def load_constant(self, register: int, value: int) -> bytes:
        high, low = divmod(ENCODING_ORDER.index(register), 8)
        if value >> 32:
            return struct.pack("<BBQ", 0x48 | high, 0xB8 | low, value)
        return struct.pack("<BBI", 0x40 | high, 0xB8 | low, value)

    def keep_result(self, register: int, on_failure: int) -> bytes:
        # mov register, rax; mov rcx, rax; bswap rcx; movzx ecx, cl; jrcxz over the jump. An error's top byte is 0xff.
        test = bytes([0x48, 0x89, 0xC0 | ENCODING_ORDER.index(register)]) + bytes.fromhex("4889c1 480fc9 0fb6c9 e305")
        return test + moving.any_jump(len(test), on_failure)

    def far_references(self, code: bytes, address: int) -> References:
        found = [each for pattern in _FAR_REFERENCES for each in pattern.finditer(code)]
        ends = [address + each.end(1) for each in found]
        offsets = memoryview(b"".join([each[1] for each in found])).cast("i")
        return References(ends, list(map(add, ends, offsets)))

    def short_jumps(self, code: bytes, address: int) -> list[tuple[int, int]]:
        ends = [each.end(1) for each in _SHORT_JUMP.finditer(code)]
        return [(address + end, address + end + (code[end - 1] ^ 128) - 128) for end in ends]

    def named_addresses(self, code: bytes, address: int) -> set[int]:
        return set(filter(None, map(effects.named_address, Decoder(64, code, ip=address))))


INSTRUCTIONS = X86Instructions()
