"""x86-64: what an instruction does to the registers and the stack."""

from functools import cache
from itertools import islice
from typing import Any

from iced_x86 import (
    Code,
    Decoder,
    FlowControl,
    Instruction,
    InstructionInfoFactory,
    Mnemonic,
    OpAccess,
    OpKind,
    Register,
    RegisterExt,
)

from c2sys.arch.code import GLOBALS, Effect, Origin, ProbePoint
from c2sys.arch.x86_64.cpu import ENCODING_ORDER, RAX, RIP
from c2sys.base.words import signed

_READS = (OpAccess.NONE, OpAccess.READ, OpAccess.COND_READ, OpAccess.NO_MEM_ACCESS)
_CONSTANT_LOADS = (Code.MOV_R32_IMM32, Code.MOV_R64_IMM64, Code.MOV_RM64_IMM32, Code.MOV_RM32_IMM32)
_REGISTER_COPIES = (Code.MOV_RM32_R32, Code.MOV_RM64_R64, Code.MOV_R32_RM32, Code.MOV_R64_RM64, Code.MOVSXD_R64_RM32)
_CLEARS = (Code.XOR_RM32_R32, Code.XOR_R32_RM32, Code.XOR_RM64_R64, Code.XOR_R64_RM64)
_LONGEST_SLIDE = 12
_FACTORY = InstructionInfoFactory()
_STACK_POINTERS = (Register.RSP, Register.ESP, Register.SP, Register.SPL)
_CONDITIONS = ("A", "AE", "B", "BE", "E", "G", "GE", "L", "LE", "NE", "NS", "S")
# These cannot fault, unless through a memory operand, and change sp only as their first operand.
_HARMLESS = frozenset(
    {
        Mnemonic.ADD,
        Mnemonic.AND,
        Mnemonic.CDQ,
        Mnemonic.CDQE,
        Mnemonic.CMP,
        Mnemonic.CQO,
        Mnemonic.CWDE,
        Mnemonic.DEC,
        Mnemonic.ENDBR64,
        Mnemonic.IMUL,
        Mnemonic.INC,
        Mnemonic.LEA,
        Mnemonic.MOV,
        Mnemonic.MOVQ,
        Mnemonic.MOVSX,
        Mnemonic.MOVSXD,
        Mnemonic.MOVUPS,
        Mnemonic.MOVZX,
        Mnemonic.NEG,
        Mnemonic.NOP,
        Mnemonic.NOT,
        Mnemonic.OR,
        Mnemonic.POP,
        Mnemonic.PUSH,
        Mnemonic.SAR,
        Mnemonic.SHL,
        Mnemonic.SHR,
        Mnemonic.SUB,
        Mnemonic.TEST,
        Mnemonic.XOR,
        *(getattr(Mnemonic, family + condition) for family in ("SET", "CMOV") for condition in _CONDITIONS),
    }
)
_NEVER_JOINED = (Mnemonic.DIV, Mnemonic.ENDBR64, Mnemonic.IDIV)


def effect_of(instruction: Instruction) -> Effect:
    # One of these stands before nearly every syscall, and asking iced what it uses is slow.
    if instruction.code == Code.MOV_R32_IMM32 and instruction.op0_register == Register.EAX:
        return Effect(
            frozenset({RAX}), instruction.immediate32, None, 0, Origin(None, instruction.immediate32, False, True)
        )
    info = _FACTORY.info(instruction)
    indexes = [_index(each.register) for each in info.used_registers() if each.access not in _READS]
    may_store = any(each.access not in _READS for each in info.used_memory())
    if instruction.is_ip_rel_memory_operand and may_store:
        indexes.append(GLOBALS)
    written = frozenset(index for index in indexes if index is not None)
    effect = Effect(written, None, None, _stack_growth(instruction), _origin(instruction), may_store)
    if instruction.op0_kind != OpKind.REGISTER:
        return effect
    if instruction.code in _CONSTANT_LOADS:
        return effect._replace(constant=instruction.immediate(1))
    if instruction.code in _CLEARS and instruction.op0_register == instruction.op1_register:
        return effect._replace(constant=0)
    if instruction.code in _REGISTER_COPIES and instruction.op1_kind == OpKind.REGISTER:
        return effect._replace(source=_index(instruction.op1_register))
    return effect


def _origin(instruction: Instruction) -> Origin | None:
    code, register = instruction.code, instruction.op0_register
    if instruction.op0_kind != OpKind.REGISTER:
        return None
    is_signed = code == Code.MOVSXD_R64_RM32
    is_half = RegisterExt.is_gpr32(register) or is_signed
    if code in _CONSTANT_LOADS or (code in _CLEARS and register == instruction.op1_register):
        return Origin(None, 0 if code in _CLEARS else signed(instruction.immediate(1)), False, is_half)
    if code in _REGISTER_COPIES and instruction.op1_kind == OpKind.REGISTER:
        return Origin(_index(instruction.op1_register), 0, False, is_half, is_signed)
    is_plain = instruction.memory_index == Register.NONE and instruction.segment_prefix == Register.NONE
    if code not in (*_REGISTER_COPIES, Code.LEA_R64_M, Code.LEA_R32_M) or not is_plain:
        return None
    offset, is_loaded = signed(instruction.memory_displacement), code in _REGISTER_COPIES
    if instruction.is_ip_rel_memory_operand:
        return Origin(RIP, offset - instruction.ip, is_loaded, is_half, is_signed)
    return Origin(_index(instruction.memory_base), offset, is_loaded, is_half, is_signed)


@cache
def _index(register: Any) -> int | None:
    if not RegisterExt.is_gpr(register):
        return None
    return ENCODING_ORDER[RegisterExt.number(RegisterExt.full_register(register))]


def cheap_uprobe(code: bytes, address: int) -> ProbePoint:
    """The kernel emulates a probed push, jump or call. Anything else it single-steps, at far more cost."""
    growth = 0
    for instruction in islice(Decoder(64, code, ip=address), _LONGEST_SLIDE):
        if instruction.code == Code.PUSH_R64 or _is_direct_branch(instruction):
            return ProbePoint(instruction.ip - address, growth)
        step = _stack_growth(instruction)
        if step is None:
            break
        growth += step
    return ProbePoint()


def _is_direct_branch(instruction: Instruction) -> bool:
    return instruction.is_call_near or instruction.is_jmp_short_or_near or instruction.is_jcc_short_or_near


def _stack_growth(instruction: Instruction) -> int | None:
    """How far it lowers sp, or None unless it surely falls through with a known effect on sp."""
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


def may_join_run(instruction: Instruction, may_fault: bool) -> bool:
    """Whether it may be displaced with another. Unoptimised code has its variables at rbp, so that counts as stack."""
    if instruction.flow_control != FlowControl.NEXT:
        return _is_direct_branch(instruction) or instruction.code == Code.RETNQ
    is_in_frame = instruction.memory_base == Register.RBP and instruction.memory_index == Register.NONE
    is_plain = instruction.mnemonic not in _NEVER_JOINED and not (
        instruction.is_privileged or instruction.is_string_instruction
    )
    is_safe = may_fault or is_in_frame or not _may_fault(instruction)
    return is_plain and is_safe


def named_address(instruction: Instruction) -> int:
    """The address that it takes, or that it indexes from; otherwise 0."""
    if instruction.code in _CONSTANT_LOADS:
        return instruction.immediate(1)
    is_taken = instruction.mnemonic == Mnemonic.LEA and instruction.is_ip_rel_memory_operand
    is_indexed = instruction.memory_index != Register.NONE and instruction.memory_base == Register.NONE
    return instruction.memory_displacement if is_taken or is_indexed else 0


def _may_fault(instruction: Instruction) -> bool:
    kinds = [instruction.op_kind(operand) for operand in range(instruction.op_count)]
    if OpKind.MEMORY not in kinds or instruction.mnemonic in (Mnemonic.LEA, Mnemonic.NOP):
        return False
    is_go_stack_check = instruction.mnemonic == Mnemonic.CMP and instruction.op0_register == Register.RSP
    return not is_go_stack_check and instruction.memory_base not in (Register.RSP, Register.RIP)
