"""x86-64: what each instruction does to rsp and rbp."""

import re
from collections.abc import Iterator

from iced_x86 import Code, Decoder, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, Register

from c2sys.arch.code import Flow
from c2sys.arch.steps import FP, SP, Action, Change, Step, StepReader, moved
from c2sys.base.words import signed

_WHOLE = {Register.RSP: SP, Register.RBP: FP}
_PARTS = dict.fromkeys((Register.RSP, Register.ESP, Register.SP, Register.SPL), SP)
_PARTS |= dict.fromkeys((Register.RBP, Register.EBP, Register.BP, Register.BPL), FP)
_SIGNS = {Code.ADD_RM64_IMM8: 1, Code.ADD_RM64_IMM32: 1, Code.SUB_RM64_IMM8: -1, Code.SUB_RM64_IMM32: -1}
_POP_FP = (Change(Action.LOAD, FP, SP), moved(SP, 8))
_FACTORY = InstructionInfoFactory()
_FLOWS = {
    FlowControl.NEXT: Flow.NEXT,
    FlowControl.CALL: Flow.CALL,
    FlowControl.INDIRECT_CALL: Flow.CALL,
    FlowControl.CONDITIONAL_BRANCH: Flow.BRANCH,
    FlowControl.UNCONDITIONAL_BRANCH: Flow.JUMP,
    FlowControl.INDIRECT_BRANCH: Flow.INDIRECT_JUMP,
    FlowControl.RETURN: Flow.RETURN,
}
_SPECIAL_FLOWS = {Mnemonic.NOP: Flow.PADDING, Mnemonic.SYSCALL: Flow.NEXT, Mnemonic.HLT: Flow.INVALID}


def _steps(code: bytes, address: int) -> Iterator[Step]:
    for each in Decoder(64, code, ip=address):
        flow = _SPECIAL_FLOWS.get(each.mnemonic, _FLOWS.get(each.flow_control, Flow.INVALID))
        if flow is not Flow.NEXT:
            yield each.next_ip, flow, each.near_branch_target, ()
        elif each.is_stack_instruction or each.op0_register in _PARTS or each.op1_register in _PARTS:
            yield each.next_ip, flow, 0, _changes(each)
        else:
            yield each.next_ip, flow, 0, ()


def _changes(instruction: Instruction) -> tuple[Change, ...]:
    code, first = instruction.code, _WHOLE.get(instruction.op0_register)
    if code == Code.LEAVEQ:
        return Change(Action.SET, SP, FP), *_POP_FP
    if first == FP and code in (Code.PUSH_R64, Code.POP_R64):
        return _POP_FP if code == Code.POP_R64 else (moved(SP, -8), Change(Action.STORE, FP, SP))
    if first is None and instruction.mnemonic in (Mnemonic.PUSH, Mnemonic.POP, Mnemonic.PUSHFQ, Mnemonic.POPFQ):
        return (moved(SP, instruction.stack_pointer_increment),)
    if first is not None and code in _SIGNS:
        return (moved(first, _SIGNS[code] * signed(instruction.immediate(1))),)
    if first is not None and code in (Code.MOV_R64_RM64, Code.MOV_RM64_R64):
        return (Change(Action.SET, first, _WHOLE.get(instruction.op1_register)),)
    if first is not None and code == Code.LEA_R64_M and instruction.memory_index == Register.NONE:
        base = _WHOLE.get(instruction.memory_base)
        return (Change(Action.SET, first, base, signed(instruction.memory_displacement)),)
    used = _FACTORY.info(instruction).used_registers()
    written = [each.register for each in used if each.access not in (OpAccess.READ, OpAccess.COND_READ)]
    return tuple(Change(Action.SET, _PARTS[register]) for register in written if register in _PARTS)


# mov al or eax, 56; syscall; test eax, eax; jne; xor ebp, ebp; pop
_CLONE = re.compile(rb"(?s)(?:\xb0\x38|\xb8\x38\0\0\0).{0,48}\x0f\x05\x48?\x85\xc0.{2,10}\x31\xed[\x58-\x5f]\Z")
READER = StepReader(_steps, _CLONE, re.compile(rb"\xe8"), call_length=5)
