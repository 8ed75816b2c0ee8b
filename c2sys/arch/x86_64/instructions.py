"""x86-64: decoding instructions, and writing jumps."""

import re
import struct
from collections.abc import Iterator
from itertools import compress, count
from operator import attrgetter
from typing import Any

import iced_x86
from iced_x86 import Decoder, FlowControl, Mnemonic

from c2sys.arch.code import (
    AIMED,
    AgentLabels,
    Displaced,
    Effect,
    Flow,
    Instruction,
    InstructionSet,
    ProbePoint,
    Readable,
    Registers,
    Sweep,
)
from c2sys.arch.x86_64 import effects, moving
from c2sys.arch.x86_64.cpu import EFLAGS, ENCODING_ORDER, RAX, RBX, RCX, RSP
from c2sys.base.words import signed

# The opcodes, and then the offset: of short jumps, of long jumps and calls, of long branches, and of `lea` from rip.
_REFERENCES = (
    rb"(?s)[\x70-\x7f\xe0-\xe3\xeb](?=(.))",
    rb"(?s)[\xe8\xe9](?=(....))",
    rb"(?s)\x0f(?=[\x80-\x8f](....))",
    rb"(?s)\x8d(?=[\x05\x0d\x15\x1d\x25\x2d\x35\x3d](....))",
)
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
_RED_ZONE, _AGENT_FRAME = 128, 32
# A segment override, which a jump ignores. Each one moves the offset a byte further into the following code.
_PREFIX = b"\x2e"


class _FlowsByCode(dict[int, int]):
    """The flow of each of iced's opcodes, found when it is first met."""

    def __missing__(self, code: Any) -> int:
        instruction = iced_x86.Instruction()
        instruction.code = code
        self[code] = _SPECIAL_FLOWS.get(instruction.mnemonic) or _FLOWS[instruction.flow_control]
        return self[code]


_flow_of = _FlowsByCode().__getitem__


class X86Instructions(InstructionSet):
    """x86-64's machine code, through the iced decoder."""

    jump_length = 5
    jump_reach = (1 << 31) - 1
    no_operation = b"\x90"
    stack_returns = (b"\xc3", b"\xf3\xc3")
    faults = (b"\xf4", b"\x0f\x0b")

    def decode(self, code: bytes, address: int) -> list[Instruction]:
        found = Decoder(64, code, ip=address)
        return [Instruction(each.ip, each.len, _flow_of(each.code), each.near_branch_target) for each in found]

    def sweep(self, code: bytes, address: int) -> Sweep:
        found = list(Decoder(64, code, ip=address))
        flows = bytes(map(_flow_of, map(_CODE, found)))
        targets = {index: found[index].near_branch_target for index in compress(count(), flows.translate(_IS_AIMED))}
        return Sweep([address, *map(_END, found)], flows, targets)

    def starts_instruction(self, code: bytes, offset: int) -> bool:
        decoder, instruction = Decoder(64, code), iced_x86.Instruction()
        decode_out = decoder.decode_out
        while decoder.ip < offset and decoder.can_decode:
            decode_out(instruction)
        return decoder.ip == offset

    def effect(self, code: bytes, address: int) -> Effect:
        return effects.effect_of(Decoder(64, code, ip=address).decode())

    def displace(self, code: bytes, address: int) -> Displaced | None:
        return moving.displace(code, address)

    def jump(self, address: int, target: int) -> bytes | None:
        return moving.near_jump(address, target)

    def short_jump(self, address: int, target: int) -> bytes | None:
        distance = target - address - 2
        return struct.pack("<Bb", 0xEB, distance) if -128 <= distance < 128 else None

    def puns(self, code: bytes, address: int, length: int) -> Iterator[tuple[bytes, range]]:
        for prefixes in range(length):
            free, end = length - prefixes - 1, prefixes + self.jump_length
            if len(code) >= end:
                lowest = address + end + signed(int.from_bytes(code[length:end], "little") << 8 * free, 32)
                yield _PREFIX * prefixes, range(lowest, lowest + (1 << 8 * free))

    def gate(self, register: int, values: tuple[int, ...]) -> tuple[bytes, int]:
        number = ENCODING_ORDER.index(register)
        code = b"\xcc"
        for index, value in enumerate(reversed(values)):
            compare = b"\x41" * (number >= 8) + struct.pack("<BBi", 0x81, 0xF8 | number & 7, value)
            # The last test jumps over the trap if it fails, and the others jump to the trap if they succeed.
            code = compare + (bytes([0x74, len(code) - 1]) if index else b"\x75\x01") + code
        return code, len(code) - 1

    def agent_call(self, address: int, pointer: int, agent: int) -> bytes:
        # lea rsp, [rsp - 128]; call. The agent's `ret 128` undoes both. A direct call is quicker, where it reaches.
        end = address + 11
        opcode, target = (b"\x67\xe8", agent) if abs(agent - end) <= self.jump_reach else (b"\xff\x15", pointer)
        return b"\x48\x8d\x64\x24\x80" + opcode + struct.pack("<i", target - end)

    def undo_agent_call(self, offset: int, registers: Registers, memory: Readable) -> None:
        registers[RSP] += _RED_ZONE if offset else 0

    def undo_agent_entry(self, pc: int, sp: int, labels: AgentLabels, registers: Registers, memory: Readable) -> int:
        frame = sp if labels.lowered <= pc < labels.raised else sp - _AGENT_FRAME
        rax, rbx, rcx, flags, stub = struct.unpack("5Q", memory.read(frame, 40).ljust(40, b"\0"))
        if labels.lowered < pc < labels.raised:
            registers[RAX] = rax
        if labels.saved <= pc < labels.raised:
            registers[RBX], registers[RCX] = rbx, rcx
            # lahf has put the low flags in ah, and seto the overflow flag in al.
            registers[EFLAGS] = registers[EFLAGS] & ~0x8D5 | flags >> 8 & 0xD5 | (flags & 1) << 11
        registers[RSP] = frame + _AGENT_FRAME + 8 + _RED_ZONE
        return int(stub)

    def cheap_uprobe(self, code: bytes, address: int) -> ProbePoint:
        return effects.cheap_uprobe(code, address)

    def possible_targets(self, code: bytes, address: int) -> set[int]:
        return {
            address + found.end(1) + int.from_bytes(found[1], "little", signed=True)
            for pattern in _REFERENCES
            for found in re.finditer(pattern, code)
        }


INSTRUCTIONS = X86Instructions()
