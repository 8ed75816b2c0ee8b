"""Walking a stack by call frame information, so that only generated code needs frame pointers.

For a stopped thread, what a walk has read is a quick way to tell later that the stack is the same.
"""

import operator
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from c2sys.arch import cpu
from c2sys.arch.interface import Registers
from c2sys.base.words import WORD_MASK
from c2sys.linux.memory import PAGE_SIZE, Readable
from c2sys.symbols.binary import Binary
from c2sys.symbols.cfi import BY_FRAME_POINTER, Expression, RegisterRule, Rule, RuleKind
from c2sys.symbols.modules import Module, ModuleMap

DEPTH_LIMIT = 4096
_END_OF_USER_SPACE = 1 << 62
_LARGEST_GENERATED_FRAME = 1 << 18

_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "DW_OP_plus": operator.add,
    "DW_OP_minus": operator.sub,
    "DW_OP_and": operator.and_,
    "DW_OP_or": operator.or_,
    "DW_OP_mul": operator.mul,
    "DW_OP_ge": operator.ge,
    "DW_OP_shl": lambda value, bits: value << (bits & 63),
}
_WIDEST_INPUTS = 64 << 10


class Lost(Exception):
    """The stack cannot be followed from here."""


class StackFrame(NamedTuple):
    """One frame of a walk. A trampoline is the frame that the kernel makes for a signal handler to return to."""

    address: int  # Inside the instruction that the frame is at.
    cfa: int  # The canonical frame address: sp once it has returned. 0 if that is not known.
    return_address: int
    is_trampoline: bool = False


def _has_generated_code(binary: Binary) -> bool:
    """V8's compiler makes its built-in functions when V8 is built. They are as its JIT's: without unwind data."""
    return binary.has_v8


def rule_in(module: Module | None, pc: int, is_return: bool) -> Rule | None:
    """Return the rule for a frame, given the module that has its code."""
    rule = module.binary.frame_rules.rule(pc - module.bias, is_return) if module else None
    return BY_FRAME_POINTER if rule is None and (module is None or _has_generated_code(module.binary)) else rule


class Walk:
    """Unwinds one stack, from the inside out. Registers are recovered only when a rule asks for them."""

    def __init__(self, pc: int, register: Callable[[int], int], read_word: Callable[[int], int | None]) -> None:
        self._pc = pc
        self._register = register
        self._read_word = read_word
        # The rule and the CFA of each frame that has been left, since the last signal frame.
        self._passed: list[tuple[Rule, int]] = []
        self.reached_the_end = False
        # Gives the program's own address for that at which a signal has come, which may be in an engine's code.
        self.in_program: Callable[[int], int] = int

    def frames(self, modules: ModuleMap, is_return: bool = False) -> Iterator[StackFrame]:
        """Yield each frame. The last of a stack that cannot be followed has no CFA and no return address."""
        for _ in range(DEPTH_LIMIT):
            pc = self._pc
            module = modules.at(pc - is_return)
            rule = rule_in(module, pc, is_return)
            try:
                cfa = self._step(rule)
                # Go moves to another stack to read the clock, with no rule for that. What lies there is no caller.
                if module and module.binary.is_go(pc - module.bias) and not modules.at(self._pc):
                    raise Lost
            except (Lost, RecursionError):  # Damaged rules can refer to one another all the way up.
                self.reached_the_end = rule is not None and rule.is_outermost
                yield StackFrame(pc - is_return, 0, 0)
                return
            assert rule is not None
            yield StackFrame(pc - is_return, cfa, self._pc, rule.is_signal_frame)
            is_return = not rule.is_signal_frame

    def callers_register(self, number: int) -> int | None:
        """What a register holds in the caller of the frame that was yielded last, if that is known."""
        try:
            return self._value(number, len(self._passed))
        except (Lost, RecursionError):
            return None

    def kept_registers(self, cfa: int) -> list[int]:
        """What the registers that a call preserves hold in the frame with this CFA, as far as that is known."""
        depth = next((depth for depth, (_, each) in enumerate(self._passed) if each == cfa), None)
        values = []
        for register in cpu.callee_saved if depth is not None else ():
            with suppress(Lost, RecursionError):
                values.append(self._value(cpu.dwarf_registers.index(register), depth or 0))
        return values

    def _step(self, rule: Rule | None) -> int:
        if rule is None:
            raise Lost
        depth = len(self._passed)
        sp = self._value(cpu.dwarf_sp, depth)
        if rule.is_signal_frame:
            self._pc = self.in_program(self._load(sp + cpu.signal_frame_pc))
            self._register = lambda number: self._load(sp + cpu.signal_frame_registers[number])
            self._passed = []
            return 0
        if rule.cfa_expression:
            cfa = self._evaluate(rule.cfa_expression, depth, [])
        else:
            cfa = self._value(rule.cfa_register, depth) + rule.cfa_offset
        if not 0 <= cfa <= WORD_MASK:
            raise Lost
        if rule is BY_FRAME_POINTER and (cfa % 8 or not 16 <= cfa - sp <= _LARGEST_GENERATED_FRAME):
            raise Lost  # This code has some other use for the register.
        self._passed.append((rule, cfa))
        pc = (
            self._value(cpu.dwarf_return, depth + 1)
            if rule.return_offset is None
            else self._load(cfa + rule.return_offset)
        )
        if not pc or (cfa == sp and pc == self._pc):
            raise Lost
        self._pc = pc & cpu.code_address_mask
        return cfa

    def _load(self, address: int) -> int:
        value = self._read_word(address) if 0 <= address < _END_OF_USER_SPACE else None
        if value is None:
            raise Lost
        return value

    def _value(self, register: int, depth: int) -> int:
        """The register as it is in the frame at this depth."""
        if register == cpu.dwarf_sp and depth:
            return self._passed[depth - 1][1]
        for inner in reversed(range(depth)):
            rule, cfa = self._passed[inner]
            if register in rule.registers:
                return self._recover(rule.registers[register], cfa, inner)
        if register < len(cpu.dwarf_registers):
            return self._register(register)
        if register == cpu.dwarf_return and not depth:
            return self._pc
        raise Lost

    def _recover(self, rule: RegisterRule, cfa: int, depth: int) -> int:
        """What a register held in the caller of the frame at this depth."""
        match rule.kind:
            case RuleKind.OFFSET:
                return self._load(cfa + rule.offset)
            case RuleKind.VAL_OFFSET:
                return cfa + rule.offset
            case RuleKind.REGISTER:
                return self._value(rule.register, depth)
            case RuleKind.EXPRESSION:
                return self._load(self._evaluate(rule.expression, depth, [cfa]))
            case RuleKind.VAL_EXPRESSION:
                return self._evaluate(rule.expression, depth, [cfa])
        raise Lost

    def _evaluate(self, expression: Expression, depth: int, stack: list[int]) -> int:
        """Run a DWARF expression. Only the few operations that PLT stubs and realigned stacks use are known."""
        try:
            for step in expression:
                name = step.op_name
                if name.startswith("DW_OP_breg") and name[10:].isdigit():
                    stack.append(self._value(int(name[10:]), depth) + step.args[0])
                elif name.startswith(("DW_OP_lit", "DW_OP_const")):
                    stack.append(step.args[0] if step.args else int(name[9:]))
                elif name == "DW_OP_deref":
                    stack.append(self._load(stack.pop()))
                elif name == "DW_OP_plus_uconst":
                    stack[-1] += step.args[0]
                else:
                    stack[-2:] = [_OPERATORS[name](stack[-2], stack[-1])]
            return stack[-1] & WORD_MASK
        except (LookupError, TypeError):
            raise Lost from None


class WalkInputs(NamedTuple):
    """Every register and word of memory that a walk depended on."""

    registers: list[tuple[int, int]]
    address: int
    layout: struct.Struct
    words: tuple[int, ...]

    def are_unchanged(self, registers: Registers, memory: Readable) -> bool:
        for index, value in self.registers:
            if registers[index] != value:
                return False
        raw = memory.read(self.address, self.layout.size)
        return len(raw) == self.layout.size and self.layout.unpack(raw) == self.words


class StackReader:
    """Reads a page at a time, and notes what was asked for."""

    def __init__(self, registers: Registers, memory: Readable) -> None:
        self._registers = registers
        self._memory = memory
        self._pages: dict[int, bytes] = {}
        self._registers_used: dict[int, int] = {}
        self._words_used: dict[int, int] = {}

    def frames(self, modules: ModuleMap) -> Iterator[StackFrame]:
        return Walk(self._registers[cpu.pc], self._register, self._word).frames(modules)

    def _register(self, number: int) -> int:
        index = cpu.dwarf_registers[number]
        self._registers_used[index] = self._registers[index]
        return self._registers_used[index]

    def _word(self, address: int) -> int | None:
        offset = address % PAGE_SIZE
        page = self._pages.get(address - offset)
        if page is None:
            page = self._pages[address - offset] = self._memory.read(address - offset, PAGE_SIZE + 8)
        self._words_used[address] = int.from_bytes(page[offset : offset + 8], "little")
        return self._words_used[address] if len(page) >= offset + 8 else None

    def inputs(self) -> WalkInputs | None:
        """What the walk depended on, or None if that would be dearer to check than to walk again."""
        addresses = sorted(self._words_used)
        gaps = [following - address - 8 for address, following in pairwise(addresses)]
        if min(gaps, default=0) < 0 or sum(gaps) > _WIDEST_INPUTS:
            return None
        layout = struct.Struct("=" + "Q" * bool(addresses) + "".join(f"{gap}xQ" for gap in gaps))
        words = tuple(self._words_used[address] for address in addresses)
        return WalkInputs(list(self._registers_used.items()), min(addresses, default=0), layout, words)
