"""Call frame information (CFI): for each address, the rule that finds the caller's frame.

The terms are those of DWARF 5, section 6.4. A frame is known by its canonical frame address (CFA), which is what sp
was just before the call. Registers go by their DWARF numbers.
"""

import enum
import weakref
from bisect import bisect_right
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from io import BytesIO
from typing import Any, NamedTuple

from elftools.dwarf.callframe import FDE, CallFrameInfo
from elftools.dwarf.dwarf_expr import DWARFExprOp, DWARFExprParser
from elftools.dwarf.structs import DWARFStructs

from c2sys.arch import cpu
from c2sys.symbols.bare_code import overlap
from c2sys.symbols.elf import ElfFile, tolerating_damage
from c2sys.symbols.fdes import SearchTable, eh_frame_table, scan
from c2sys.symbols.golang import GoTable
from c2sys.symbols.inference import Inference, Names
from c2sys.symbols.layouts import Layout

_CACHED_RULES = 100_000
_LONGEST_ENTRY = 1 << 18
_DW_CFA_GNU_ARGS_SIZE = 0x2E
# Each begins a stack, or moves to the scheduler's.
_GO_OUTERMOST = [f"runtime.{name}" for name in ("rt0_go", "goexit", "mstart", "mcall", "morestack", "systemstack")]

Expression = Sequence[DWARFExprOp]


class RuleKind(enum.Enum):
    """The ways in which the value that a register had in the caller is recovered."""

    UNDEFINED = enum.auto()  # It cannot be.
    OFFSET = enum.auto()  # It is saved at the CFA plus `offset`.
    VAL_OFFSET = enum.auto()  # It is the CFA plus `offset`.
    REGISTER = enum.auto()  # It is now in `register`.
    EXPRESSION = enum.auto()  # It is saved at the address that `expression` gives, starting from the CFA.
    VAL_EXPRESSION = enum.auto()  # It is what `expression` gives, starting from the CFA.


class RegisterRule(NamedTuple):
    """How to recover one of the caller's registers. The kind says which other field applies."""

    kind: RuleKind
    offset: int = 0
    register: int = 0
    expression: Expression = ()


class Rule(NamedTuple):
    """How to get from a frame to its caller's: one row of an unwind table."""

    # The CFA is this register plus this offset, unless there is an expression for it.
    cfa_register: int
    cfa_offset: int
    # A register that is not listed has the same value in the caller.
    registers: dict[int, RegisterRule]
    # The offset from the CFA at which the return address is saved, if it is; this spares most steps a search.
    return_offset: int | None = None
    cfa_expression: Expression = ()
    # The kernel made the frame for a signal handler. It holds every register, and no other field applies.
    is_signal_frame: bool = False

    @property
    def is_outermost(self) -> bool:
        return self.registers.get(cpu.dwarf_return) == _UNDEFINED


_UNDEFINED = RegisterRule(RuleKind.UNDEFINED)
_SIGNAL_FRAME = Rule(cpu.dwarf_sp, 0, {}, is_signal_frame=True)
_OUTERMOST = Rule(cpu.dwarf_sp, 0, {cpu.dwarf_return: _UNDEFINED})
# The frame pointer leads to the caller's, and the return address lies just above that.
BY_FRAME_POINTER = Rule(
    cpu.dwarf_frame_pointer,
    16,
    {cpu.dwarf_frame_pointer: RegisterRule(RuleKind.OFFSET, -16), cpu.dwarf_return: RegisterRule(RuleKind.OFFSET, -8)},
    return_offset=-8,
)


class FrameRules:
    """Finds the unwind rules of one binary. Where it has no tables, it infers those rules that are sure."""

    def __init__(self, elf: ElfFile, debug: ElfFile | None, go: GoTable | None, names: Names | None) -> None:
        """With no `names`, nothing is inferred."""
        self._elf = elf
        self._debug = debug
        self._go = go
        rules = weakref.proxy(self)
        self._inference = names and Inference(elf, names, lambda address: rules._gap_at(address))
        self._rules: dict[tuple[int, bool], Rule | None] = {}

    def prepare(self) -> None:
        """Read the indexes now, rather than while a thread is stopped."""
        _ = self._eh_frame, self._debug_frame, _expression_parser()
        if self._inference and not self._go:
            self._inference.prepare()

    def rule(self, address: int, is_return: bool) -> Rule | None:
        """Find the rule for an address. A return address belongs to the call before it."""
        key = (address, is_return)
        if key not in self._rules:
            if len(self._rules) > _CACHED_RULES:
                self._rules.clear()
            self._rules[key] = self._find_rule(address, address - is_return)
        return self._rules[key]

    def function_start(self, address: int) -> int | None:
        if self._go and self._go.covers(address):
            return self._go.function_start(address)
        if fde := self._fde(address):
            return fde.start
        return self._inference.function_start(address) if self._inference else None

    def _find_rule(self, address: int, inside: int) -> Rule | None:
        # Only some C libraries describe their signal trampoline, so it is known by its code.
        code = cpu.sigreturn_code
        if code in self._elf.read(address - len(code), 2 * len(code)) and (
            self._elf.read(address, len(code)) == code or address == inside
        ):
            return _SIGNAL_FRAME
        if self._go and self._go.covers(inside):
            is_first = self._go.name_at(inside) in _GO_OUTERMOST
            return _OUTERMOST if is_first else _go_rule(self._go.frame_size(inside))
        if fde := self._fde(inside):
            return fde.rule_at(inside)
        layout = self._inference and self._inference.layout(address, address != inside)
        return inferred_rule(layout) if layout else None

    def _gap_at(self, address: int) -> range:
        return overlap(self._eh_frame.gap_at(address), self._debug_frame.gap_at(address))

    def _fde(self, address: int) -> "_Fde | None":
        return self._eh_frame.covering(address) or self._debug_frame.covering(address)

    @cached_property
    def _eh_frame(self) -> "_FrameSection":
        table = eh_frame_table(self._elf)
        data = self._elf.read(table.section.start, table.section.stop - table.section.start)
        return _FrameSection(data, table, is_eh_frame=True)

    @cached_property
    def _debug_frame(self) -> "_FrameSection":
        elf = self._debug or self._elf
        data = elf.contents(elf.section(".debug_frame"))
        return _FrameSection(data, scan(data, 0, is_eh_frame=False), is_eh_frame=False)


class _Fde:
    """Decodes a frame description entry, which is the unwind table of one function."""

    def __init__(self, entry: FDE) -> None:
        self._entry = entry
        self.start = int(entry["initial_location"])
        self.end = self.start + int(entry["address_range"])

    def rule_at(self, address: int) -> Rule | None:
        index = bisect_right(self._rows, address, key=lambda row: row["pc"]) - 1
        with tolerating_damage("an unwind rule"):
            return _rule(self._rows[index]) if index >= 0 else None
        return None

    @cached_property
    def _rows(self) -> list[dict[Any, Any]]:
        # pyelftools parses DW_CFA_GNU_args_size, then fails on it. It says nothing about the frame.
        self._entry.instructions = [each for each in self._entry.instructions if each.opcode != _DW_CFA_GNU_ARGS_SIZE]
        with tolerating_damage("an unwind table"):
            return list(self._entry.get_decoded().table)
        return []


class _FrameSection:
    """Parses the FDEs of .eh_frame or of .debug_frame, each when it is first asked for.

    pyelftools parses a whole section or nothing, which takes a minute for a large program. So each FDE is handed to it
    with its common information entry (CIE), as a section of two entries.
    """

    def __init__(self, data: bytes, table: SearchTable, is_eh_frame: bool) -> None:
        self._data = data
        self._table = table
        self._is_eh_frame = is_eh_frame
        self._parsed: dict[int, _Fde | None] = {}
        self._common: dict[bytes, dict[int, Any]] = {}

    def covering(self, address: int) -> _Fde | None:
        found = self._table.last_before(address)
        if found is None:
            return None
        offset = found[1] - self._table.section.start
        if offset not in self._parsed:
            self._parsed[offset] = self._parse(offset)
        fde = self._parsed[offset]
        return fde if fde and fde.start <= address < fde.end else None

    def gap_at(self, address: int) -> range:
        """Return the addresses between two functions, around this one. There are none if it is in a function."""
        before = self._table.last_before(address)
        start = 0
        if before:
            size_at, width = (12, 4) if self._is_eh_frame else (16, 8)
            size_at += before[1] - self._table.section.start
            start = before[0] + int.from_bytes(self._data[size_at : size_at + width], "little")
        return range(start, self._table.next_start(address)) if start <= address else range(0)

    def _parse(self, offset: int) -> _Fde | None:
        with tolerating_damage("an FDE"):
            fde = self._entry(offset)
            pointer = int.from_bytes(fde[4:8], "little")
            cie = self._entry(offset + 4 - pointer if self._is_eh_frame else pointer)
            new_pointer = len(cie) + 4 if self._is_eh_frame else 0
            pair = cie + fde[:4] + new_pointer.to_bytes(4, "little") + fde[8:]
            # The FDE keeps its address, to which its function's is relative.
            address = self._table.section.start + offset - len(cie)
            section = CallFrameInfo(BytesIO(pair), len(pair), address, _structs(), self._is_eh_frame)
            # Thousands of FDEs share a CIE, and parsing that is half the work. pyelftools has no public way to skip it.
            section._entry_cache.update(self._common.get(cie, {}))
            common, *_, entry = section.get_entries()
            self._common[cie] = {0: common}
            if isinstance(entry, FDE):
                return _Fde(entry)
        return None

    def _entry(self, offset: int) -> bytes:
        size = 4 + int.from_bytes(self._data[offset : offset + 4], "little")
        if offset < 0 or not 8 <= size <= min(_LONGEST_ENTRY, len(self._data) - offset):
            raise ValueError(f"no entry fits at offset {offset:#x}")
        return self._data[offset : offset + size]


def _structs() -> DWARFStructs:
    return DWARFStructs(little_endian=True, dwarf_format=32, address_size=8)


@cache
def _expression_parser() -> DWARFExprParser:
    return DWARFExprParser(_structs())


def parse_expression(raw: Sequence[int]) -> Expression:
    return _expression_parser().parse_expr(raw)


def _rule(row: dict[Any, Any]) -> Rule | None:
    """Convert a row of pyelftools, which has "pc", "cfa", and a rule under the number of each register."""
    cfa = row["cfa"]
    if not cfa.expr and (cfa.reg is None or cfa.offset is None):
        return None
    registers = {
        register: _register_rule(rule.type, tuple(rule.arg) if isinstance(rule.arg, list) else rule.arg)
        for register, rule in row.items()
        if isinstance(register, int) and rule.type != "SAME_VALUE"
    }
    returning = registers.get(cpu.dwarf_return, _UNDEFINED)
    return_offset = returning.offset if returning.kind is RuleKind.OFFSET else None
    return Rule(cfa.reg, cfa.offset, registers, return_offset, parse_expression(cfa.expr) if cfa.expr else ())


@lru_cache(1024)
def _register_rule(name: str, argument: Any) -> RegisterRule:
    """Convert a rule of pyelftools. The same few rules are in nearly every row."""
    kind = RuleKind[name]
    if kind in (RuleKind.OFFSET, RuleKind.VAL_OFFSET):
        return RegisterRule(kind, offset=argument)
    if kind is RuleKind.REGISTER:
        return RegisterRule(kind, register=argument)
    return _UNDEFINED if kind is RuleKind.UNDEFINED else RegisterRule(kind, expression=parse_expression(argument))


def _go_rule(size: int | None) -> Rule | None:
    if size is None:
        return None
    if cpu.link is None:
        return Rule(cpu.dwarf_sp, size + cpu.call_push, {}, -cpu.call_push)
    if not size:  # The return address is still in the link register.
        return Rule(cpu.dwarf_sp, 0, {})
    return Rule(cpu.dwarf_sp, size, {cpu.dwarf_return: RegisterRule(RuleKind.OFFSET, -size)}, -size)


@lru_cache(1024)
def inferred_rule(layout: Layout) -> Rule:
    """Convert a layout that is known. It says nothing of the other registers that a function saves."""
    if layout.is_outermost:
        return _OUTERMOST
    registers = {cpu.dwarf_registers.index(register): _UNDEFINED for register in cpu.callee_saved}
    if layout.fp_slot:
        registers[cpu.dwarf_frame_pointer] = RegisterRule(RuleKind.OFFSET, -layout.fp_slot)
    elif layout.has_fp:
        del registers[cpu.dwarf_frame_pointer]
    return_offset = layout.return_slot and -layout.return_slot
    if return_offset:
        registers[cpu.dwarf_return] = RegisterRule(RuleKind.OFFSET, return_offset)
    # A true frame pointer goes first: a function that has one can return whatever has become of sp.
    if layout.fp is not None and (layout.sp is None or layout.fp == layout.fp_slot):
        return Rule(cpu.dwarf_frame_pointer, layout.fp, registers, return_offset)
    return Rule(cpu.dwarf_sp, layout.sp or 0, registers, return_offset)
