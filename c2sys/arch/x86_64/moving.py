"""x86-64: moving an instruction to another address."""

import struct
from functools import lru_cache, partial

from iced_x86 import Code, Decoder, Encoder, FlowControl, Instruction, Mnemonic, Register

from c2sys.arch.code import COPY_SIZE, Copy, Displaced, Emulation, Readable
from c2sys.arch.interface import Registers
from c2sys.arch.x86_64.cpu import RIP

_FAR_JUMP_SIZE = 14
_PUSH_SIZE, _LOW_PUSH_SIZE = 13, 5


def displace(code: bytes, address: int) -> Displaced | None:
    if length := _plain_length(code):
        return Displaced(length, partial(_copy_as_it_is, code[:length], address))
    instruction = Decoder(64, code, ip=address).decode()
    if instruction.is_invalid or instruction.flow_control == FlowControl.XBEGIN_XABORT_XEND:
        return None
    if instruction.mnemonic in (Mnemonic.NOP, Mnemonic.ENDBR64):
        return _only_going_to(instruction, instruction.next_ip)
    if instruction.is_jmp_short_or_near:
        return _only_going_to(instruction, instruction.near_branch_target)
    if instruction.is_call_near or instruction.is_call_near_indirect:
        return Displaced(instruction.len, partial(_copy_call, instruction), is_call=True)
    if instruction.mnemonic == Mnemonic.CALL:
        return None
    if instruction.flow_control == FlowControl.CONDITIONAL_BRANCH:
        return Displaced(instruction.len, partial(_copy_conditional, instruction))
    return Displaced(instruction.len, partial(_copy_plain, instruction, code[: instruction.len]))


@lru_cache(1024)
def _plain_length(code: bytes) -> int:
    """0 unless the instruction means the same anywhere. The same few stand around nearly every syscall."""
    instruction = Decoder(64, code).decode()
    is_plain = instruction.flow_control == FlowControl.NEXT and not instruction.is_ip_rel_memory_operand
    return instruction.len if is_plain and instruction.mnemonic not in (Mnemonic.NOP, Mnemonic.ENDBR64) else 0


def _copy_as_it_is(code: bytes, original: int, address: int) -> Copy:
    following = original + len(code)
    return Copy(code + _jump(address + len(code), following), {0: (original, 0), len(code): (following, 0)})


def _only_going_to(instruction: Instruction, target: int) -> Displaced:
    def copy_to(address: int) -> Copy:
        return Copy(_jump(address, target), {0: (target, 0)})

    return Displaced(instruction.len, copy_to, _go_to(target))


def _go_to(target: int) -> Emulation:
    def emulate(registers: Registers, memory: Readable) -> None:
        registers[RIP] = target

    return emulate


def _encode(instruction: Instruction, address: int) -> bytes | None:
    encoder = Encoder(64)
    try:
        encoder.encode(instruction, address)
    except ValueError:  # An operand is more than 2 GiB away.
        return None
    return encoder.take_buffer()


def near_jump(address: int, target: int) -> bytes | None:
    distance = target - address - 5
    return struct.pack("<Bi", 0xE9, distance) if -(1 << 31) <= distance < 1 << 31 else None


def _jump(address: int, target: int) -> bytes:
    return near_jump(address, target) or _far_jump(target)


def _far_jump(target: int) -> bytes:
    return b"\xff\x25\0\0\0\0" + struct.pack("<Q", target)


def _copy_plain(instruction: Instruction, original: bytes, address: int) -> Copy | None:
    moved = _encode(instruction, address) if instruction.is_ip_rel_memory_operand else original
    if moved is None:
        return None
    exits = {0: (instruction.ip, 0), len(moved): (instruction.next_ip, 0)}
    return Copy(moved + _jump(address + len(moved), instruction.next_ip), exits)


def _copy_conditional(instruction: Instruction, address: int) -> Copy | None:
    """The branch skips a jump to the next instruction, to reach a jump to its target."""
    short = instruction.copy()
    short.as_short_branch()
    short.near_branch64 = address
    moved = _encode(short, address)
    if moved is None or len(moved) + 2 * _FAR_JUMP_SIZE > COPY_SIZE:
        return None
    target = instruction.near_branch_target
    exits = {0: (instruction.ip, 0), len(moved): (instruction.next_ip, 0), len(moved) + _FAR_JUMP_SIZE: (target, 0)}
    return Copy(moved[:-1] + bytes([_FAR_JUMP_SIZE]) + _far_jump(instruction.next_ip) + _far_jump(target), exits)


def _copy_call(instruction: Instruction, address: int) -> Copy | None:
    """Push the true return address, then jump. The target's own push grows or overflows its stack."""
    if instruction.is_call_near:
        jump: bytes | None = _jump(address + _PUSH_SIZE, instruction.near_branch_target)
    else:
        indirect = instruction.copy()
        indirect.code = Code.JMP_RM64
        if indirect.memory_base == Register.RSP:
            indirect.memory_displacement = (indirect.memory_displacement + 8) % 2**64
            indirect.memory_displ_size = 8
        jump = _encode(indirect, address + _PUSH_SIZE)
    if jump is None:
        return None
    # push low; mov dword [rsp + 4], high. It reads no constant, since its page may be execute-only.
    high, low = divmod(instruction.next_ip, 1 << 32)
    code = struct.pack("<BI4sI", 0x68, low, b"\xc7\x44\x24\x04", high) + jump
    return Copy(code, {0: (instruction.ip, 0), _LOW_PUSH_SIZE: (instruction.ip, 8), _PUSH_SIZE: (instruction.ip, 8)})
