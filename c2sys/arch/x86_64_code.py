"""x86-64: decoding and moving instructions."""

import struct
from collections.abc import Callable
from functools import partial

from iced_x86 import Code, Decoder, Encoder, FlowControl, Instruction, Mnemonic, OpKind, Register

from c2sys.arch.interface import COPY_SIZE, Copy, Displaced, ProbePoint, Registers
from c2sys.arch.x86_64 import RIP
from c2sys.base.words import signed
from c2sys.linux.memory import Memory

_FAR_JUMP_SIZE = 14
_PUSH_SIZE = 6
_LONGEST_SLIDE = 12
_STACK_POINTERS = (Register.RSP, Register.ESP, Register.SP, Register.SPL)
# These cannot fault, unless through a memory operand, and change sp only as their first operand.
_HARMLESS = frozenset(
    {
        Mnemonic.ADD,
        Mnemonic.AND,
        Mnemonic.CDQE,
        Mnemonic.CMP,
        Mnemonic.DEC,
        Mnemonic.ENDBR64,
        Mnemonic.INC,
        Mnemonic.LEA,
        Mnemonic.MOV,
        Mnemonic.MOVSX,
        Mnemonic.MOVSXD,
        Mnemonic.MOVZX,
        Mnemonic.NOP,
        Mnemonic.OR,
        Mnemonic.POP,
        Mnemonic.SAR,
        Mnemonic.SHL,
        Mnemonic.SHR,
        Mnemonic.SUB,
        Mnemonic.TEST,
        Mnemonic.XOR,
    }
)


def displace(code: bytes, address: int) -> Displaced | None:
    instruction = Decoder(64, code, ip=address).decode()
    if instruction.is_invalid or instruction.flow_control == FlowControl.XBEGIN_XABORT_XEND:
        return None
    if instruction.mnemonic in (Mnemonic.NOP, Mnemonic.ENDBR64):
        return Displaced(instruction.len, emulate=_go_to(instruction.next_ip))
    if instruction.is_jmp_short_or_near:
        return Displaced(instruction.len, emulate=_go_to(instruction.near_branch_target))
    if instruction.is_call_near or instruction.is_call_near_indirect:
        return Displaced(instruction.len, copy_to=partial(_copy_call, instruction), is_call=True)
    if instruction.mnemonic == Mnemonic.CALL:
        return None
    if instruction.flow_control == FlowControl.CONDITIONAL_BRANCH:
        return Displaced(instruction.len, copy_to=partial(_copy_conditional, instruction))
    return Displaced(instruction.len, copy_to=partial(_copy_plain, instruction, code[: instruction.len]))


def _go_to(target: int) -> Callable[[Registers, Memory], None]:
    def emulate(registers: Registers, memory: Memory) -> None:
        registers[RIP] = target

    return emulate


def _encode(instruction: Instruction, address: int) -> bytes | None:
    encoder = Encoder(64)
    try:
        encoder.encode(instruction, address)
    except ValueError:  # An operand is more than 2 GiB away.
        return None
    return encoder.take_buffer()


def _far_jump(target: int) -> bytes:
    return b"\xff\x25\0\0\0\0" + struct.pack("<Q", target)


def _copy_plain(instruction: Instruction, original: bytes, address: int) -> Copy | None:
    moved = _encode(instruction, address) if instruction.is_ip_rel_memory_operand else original
    if moved is None:
        return None
    exits = {0: (instruction.ip, 0), len(moved): (instruction.next_ip, 0)}
    return Copy(moved + _far_jump(instruction.next_ip), exits)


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
        jump: bytes | None = _far_jump(instruction.near_branch_target)
    else:
        indirect = instruction.copy()
        indirect.code = Code.JMP_RM64
        if indirect.memory_base == Register.RSP:
            indirect.memory_displacement = (indirect.memory_displacement + 8) % 2**64
            indirect.memory_displ_size = 8
        jump = _encode(indirect, address + _PUSH_SIZE)
    if jump is None:
        return None
    code = b"\xff\x35" + struct.pack("<i", len(jump)) + jump + struct.pack("<Q", instruction.next_ip)
    return Copy(code, {0: (instruction.ip, 0), _PUSH_SIZE: (instruction.ip, 8)})


def cheap_probe(code: bytes, address: int) -> ProbePoint:
    """The kernel emulates a probed push, jump or call. Anything else it single-steps, at far more cost."""
    growth = 0
    for _, instruction in zip(range(_LONGEST_SLIDE), Decoder(64, code, ip=address), strict=False):
        if _is_emulated(instruction):
            return ProbePoint(instruction.ip - address, growth)
        step = _stack_growth(instruction)
        if step is None:
            break
        growth += step
    return ProbePoint()


def _is_emulated(instruction: Instruction) -> bool:
    return (
        instruction.code == Code.PUSH_R64
        or instruction.is_call_near
        or instruction.is_jmp_short_or_near
        or instruction.is_jcc_short_or_near
    )


def _stack_growth(instruction: Instruction) -> int | None:
    """None unless the instruction surely falls through, with a known effect on sp."""
    if instruction.mnemonic not in _HARMLESS or _may_fault(instruction):
        return None
    writes_sp = instruction.op0_kind == OpKind.REGISTER and instruction.op0_register in _STACK_POINTERS
    if not writes_sp or instruction.mnemonic == Mnemonic.CMP:
        return -instruction.stack_pointer_increment
    if instruction.code in (Code.SUB_RM64_IMM8, Code.SUB_RM64_IMM32):
        return signed(instruction.immediate(1))
    if instruction.code in (Code.ADD_RM64_IMM8, Code.ADD_RM64_IMM32):
        return -signed(instruction.immediate(1))
    return None


def _may_fault(instruction: Instruction) -> bool:
    kinds = [instruction.op_kind(operand) for operand in range(instruction.op_count)]
    if OpKind.MEMORY not in kinds or instruction.mnemonic in (Mnemonic.LEA, Mnemonic.NOP):
        return False
    is_go_stack_check = instruction.mnemonic == Mnemonic.CMP and instruction.op0_register == Register.RSP
    return not is_go_stack_check and instruction.memory_base not in (Register.RSP, Register.RIP)
