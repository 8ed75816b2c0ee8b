"""For each address, the rule that finds the caller's frame."""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

from elftools.dwarf.dwarf_expr import DWARFExprParser

from c2sys.arch import cpu
from c2sys.symbols.elf import ElfFile, tolerating_damage
from c2sys.symbols.fdes import Fde, FdeIndex, Row, debug_frame_index, eh_frame_index, structs
from c2sys.symbols.golang import GoTable

_CACHED_RULES = 100_000

Expression = list[Any]


class Rule(NamedTuple):
    """The frame's address (CFA) is a register plus an offset, or an expression."""

    register: int
    offset: int
    expression: Expression | None
    # How to recover each of the caller's registers: pyelftools' kind of rule, and its argument.
    saved: dict[int, tuple[str, Any]]
    return_offset: int | None
    is_signal_frame: bool = False

    @property
    def is_outermost(self) -> bool:
        return self.saved.get(cpu.dwarf_return, ("",))[0] == "UNDEFINED"


SIGNAL_FRAME = Rule(cpu.dwarf_sp, 0, None, {}, None, is_signal_frame=True)
# The frame pointer leads to the caller's, and the return address lies just above that.
BY_FRAME_POINTER = Rule(
    cpu.dwarf_frame_pointer,
    16,
    None,
    {cpu.dwarf_frame_pointer: ("OFFSET", -16), cpu.dwarf_return: ("OFFSET", -8)},
    -8,
)
_OUTERMOST = Rule(cpu.dwarf_sp, 0, None, {cpu.dwarf_return: ("UNDEFINED", 0)}, None)
# Each begins a stack, or moves to the scheduler's.
_GO_OUTERMOST = ("runtime.goexit", "runtime.mstart", "runtime.mcall", "runtime.morestack", "runtime.systemstack")


class FrameRules:
    """The unwind rules of one binary. Where its tables are missing or damaged, an address has no rule."""

    def __init__(self, elf: ElfFile, debug: ElfFile | None, go: GoTable | None) -> None:
        self._elf, self._debug, self._go = elf, debug, go
        self._rules: dict[tuple[int, bool], Rule | None] = {}

    def prepare(self) -> None:
        """Read the indexes now, rather than while a thread is stopped."""
        _ = self._eh_frame, self._debug_frame, _expression_parser()

    def rule(self, address: int, is_return: bool) -> Rule | None:
        """A return address belongs to the call before it."""
        key = (address, is_return)
        if key not in self._rules:
            if len(self._rules) > _CACHED_RULES:
                self._rules.clear()
            self._rules[key] = self._find_rule(address, address - is_return)
        return self._rules[key]

    def function_start(self, address: int) -> int | None:
        if self._go and self._go.covers(address):
            return self._go.function_start(address)
        fde = self._fde(address)
        return fde.start if fde else None

    def _find_rule(self, address: int, inside: int) -> Rule | None:
        # Only some C libraries describe their signal trampoline, so it is known by its code.
        code = cpu.sigreturn_code
        if code in self._elf.read(address - len(code), 2 * len(code)) and (
            self._elf.read(address, len(code)) == code or address == inside
        ):
            return SIGNAL_FRAME
        if self._go and self._go.covers(inside):
            is_first = self._go.name_at(inside) in _GO_OUTERMOST
            return _OUTERMOST if is_first else _go_rule(self._go.frame_size(inside))
        fde = self._fde(inside)
        if row := fde and fde.row_at(inside):
            with tolerating_damage("an unwind rule"):
                return _rule(row)
        return None

    def _fde(self, address: int) -> Fde | None:
        if self._eh_frame and (fde := self._eh_frame.covering(address)):
            return fde
        return self._debug_frame.covering(address) if self._debug_frame else None

    @cached_property
    def _eh_frame(self) -> FdeIndex | None:
        return eh_frame_index(self._elf)

    @cached_property
    def _debug_frame(self) -> FdeIndex | None:
        return debug_frame_index(self._debug or self._elf)


@cache
def _expression_parser() -> DWARFExprParser:
    return DWARFExprParser(structs())


def parse_expression(raw: Sequence[int]) -> Expression:
    return list(_expression_parser().parse_expr(raw))


def _rule(row: Row) -> Rule | None:
    frame = row["cfa"]
    if not frame.expr and (frame.reg is None or frame.offset is None):
        return None
    saved = {
        register: (rule.type, parse_expression(rule.arg) if "EXPRESSION" in rule.type else rule.arg)
        for register, rule in row.items()
        if isinstance(register, int) and rule.type != "SAME_VALUE"
    }
    kind, argument = saved.get(cpu.dwarf_return, ("", None))
    return Rule(
        frame.reg,
        frame.offset,
        parse_expression(frame.expr) if frame.expr else None,
        saved,
        argument if kind == "OFFSET" and isinstance(argument, int) else None,
    )


def _go_rule(size: int | None) -> Rule | None:
    if size is None:
        return None
    if cpu.link is None:
        return Rule(cpu.dwarf_sp, size + cpu.call_push, None, {}, -cpu.call_push)
    return Rule(
        cpu.dwarf_sp, size, None, {cpu.dwarf_return: ("OFFSET", -size)} if size else {}, -size if size else None
    )
