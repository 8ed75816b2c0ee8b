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
    """Its length if it means the same anywhere, or else 0. The same few stand around nearly every syscall."""
    instruction = Decoder(64, code).decode()
    is_plain = instruction.flow_control == FlowControl.NEXT and not instruction.is_ip_rel_memory_operand
    return instruction.len if is_plain and instruction.mnemonic not in (Mnemonic.NOP, Mnemonic.ENDBR64) else 0


def _copy_as_it_is(code: bytes, original: int, address: int) -> Copy:
    return _with_jump(code, address, original + len(code), {0: (original, 0)})


def _with_jump(code: bytes, address: int, target: int, exits: dict[int, tuple[int, int]]) -> Copy:
    jump = any_jump(address + len(code), target)
    return Copy(code + jump, exits | {len(code): (target, 0)}, len(jump) == _FAR_JUMP_SIZE)


def _only_going_to(instruction: Instruction, target: int) -> Displaced:
    return Displaced(instruction.len, lambda address: _with_jump(b"", address, target, {}), _go_to(target))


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


def any_jump(address: int, target: int) -> bytes:
    return near_jump(address, target) or b"\xff\x25\0\0\0\0" + struct.pack("<Q", target)  # jmp [rip]


def _copy_plain(instruction: Instruction, original: bytes, address: int) -> Copy | None:
    moved = _encode(instruction, address) if instruction.is_ip_rel_memory_operand else original
    return None if moved is None else _with_jump(moved, address, instruction.next_ip, {0: (instruction.ip, 0)})


def _copy_conditional(instruction: Instruction, address: int) -> Copy | None:
    """The branch skips a jump to the next instruction, to reach a jump to its target."""
    short = instruction.copy()
    short.as_short_branch()
    short.near_branch64 = address
    moved = _encode(short, address)
    if moved is None or len(moved) + 2 * _FAR_JUMP_SIZE > COPY_SIZE:
        return None
    untaken = _with_jump(moved, address, instruction.next_ip, {0: (instruction.ip, 0)})
    code = moved[:-1] + bytes([len(untaken.code) - len(moved)]) + untaken.code[len(moved) :]
    taken = _with_jump(code, address, instruction.near_branch_target, untaken.exits)
    return taken._replace(is_absolute=taken.is_absolute or untaken.is_absolute)


def _copy_call(instruction: Instruction, address: int) -> Copy | None:
    """Push the true return address, then jump. The target's own push grows or overflows its stack."""
    if instruction.is_call_near:
        jump: bytes | None = any_jump(address + _PUSH_SIZE, instruction.near_branch_target)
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
    exits = {0: (instruction.ip, 0), _LOW_PUSH_SIZE: (instruction.ip, 8), _PUSH_SIZE: (instruction.ip, 8)}
    return Copy(code, exits, is_absolute=True)
