"""For each address, the rule that finds the caller's frame."""

import struct
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from io import BytesIO
from typing import Any, NamedTuple

from elftools.dwarf.callframe import FDE, CallFrameInfo
from elftools.dwarf.dwarf_expr import DWARFExprParser
from elftools.dwarf.structs import DWARFStructs

from c2sys.arch import cpu
from c2sys.symbols.elf import PT_GNU_EH_FRAME, ElfFile
from c2sys.symbols.golang import GoTable

_STRUCTS = DWARFStructs(little_endian=True, dwarf_format=32, address_size=8)
_USUAL_INDEX = b"\x01\x1b\x03\x3b"  # Version 1; 32-bit offsets, relative to the index.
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
_OUTERMOST = Rule(cpu.dwarf_sp, 0, None, {cpu.dwarf_return: ("UNDEFINED", 0)}, None)
# Each begins a stack, or moves to the scheduler's.
_GO_OUTERMOST = tuple(f"runtime.{name}" for name in ("goexit", "mstart", "mcall", "morestack", "systemstack"))


class FrameRules:
    def __init__(self, elf: ElfFile, debug: ElfFile | None, go: GoTable | None) -> None:
        self._elf, self._debug, self._go = elf, debug, go
        self._rules: dict[tuple[int, bool], Rule | None] = {}
        self._starts: dict[int, int | None] = {}
        self._tables: dict[int, list[Any]] = {}

    def rule(self, address: int, is_return: bool) -> Rule | None:
        """A return address belongs to the call before it."""
        key = (address, is_return)
        if key not in self._rules:
            if len(self._rules) > _CACHED_RULES:
                self._rules.clear()
            self._rules[key] = self._find_rule(address, address - is_return)
        return self._rules[key]

    def function_start(self, address: int) -> int | None:
        if address not in self._starts:
            if self._go and self._go.covers(address):
                self._starts[address] = self._go.function_start(address)
            else:
                description = self._description(address)
                self._starts[address] = description and int(description["initial_location"])
        return self._starts[address]

    def _find_rule(self, address: int, inside: int) -> Rule | None:
        # Only some C libraries describe their signal trampoline, so it is known by its code.
        code = cpu.sigreturn_code
        if code in self._elf.read(address - len(code), 2 * len(code)) and (
            self._elf.read(address, len(code)) == code or address == inside
        ):
            return SIGNAL_FRAME
        with suppress(Exception):  # Damaged tables make pyelftools raise nearly anything.
            if self._go and self._go.covers(inside):
                is_first = self._go.name_at(inside) in _GO_OUTERMOST
                return _OUTERMOST if is_first else _go_rule(self._go.frame_size(inside))
            if description := self._description(inside):
                rows = self._rows(description)
                return _rule(rows[bisect_right(rows, inside, key=lambda row: row["pc"]) - 1])
        return None

    def _rows(self, description: Any) -> list[Any]:
        start = description["initial_location"]
        if start not in self._tables:
            # pyelftools parses DW_CFA_GNU_args_size, then fails on it. It says nothing about the frame.
            description.instructions = [each for each in description.instructions if each.opcode != 0x2E]
            self._tables[start] = description.get_decoded().table
        return self._tables[start]

    def _description(self, address: int) -> Any:
        with suppress(Exception):
            for table in (self._eh_frame, self._debug_frame):
                if table and (description := table.covering(address)):
                    return description
        return None

    @cached_property
    def _eh_frame(self) -> "_Descriptions | None":
        index, section = self._elf.segment(PT_GNU_EH_FRAME), self._elf.section(".eh_frame")
        raw = self._elf.read_file(index.offset, index.file_size) if index else b""
        if index and raw.startswith(_USUAL_INDEX):
            distance, count = struct.unpack_from("<iI", raw, 4)
            start, pairs = index.address + 4 + distance, memoryview(raw)[12 : 12 + 8 * count].cast("i")
            segment = self._elf.segment_at(start)
            size = section.size if section else segment.address + segment.file_size - start if segment else 0
            return _Descriptions(self._elf.read(start, size), start, pairs[::2], pairs[1::2], index.address)
        return _scan(self._elf.contents(section), section.address) if section else None

    @cached_property
    def _debug_frame(self) -> "_Descriptions | None":
        elf = self._debug or self._elf
        data = elf.contents(elf.section(".debug_frame"))
        return _scan(data, None) if data else None


class _Descriptions:
    """The FDEs of one section, parsed singly. `starts` and `places` are relative to `base`."""

    def __init__(
        self, data: bytes, address: int | None, starts: Sequence[int], places: Sequence[int], base: int
    ) -> None:
        self._parser = CallFrameInfo(BytesIO(data), len(data), address or 0, _STRUCTS, address is not None)
        self._address, self._starts, self._places, self._base = address or 0, starts, places, base

    def covering(self, address: int) -> Any:
        index = bisect_right(self._starts, address - self._base) - 1
        if index < 0:
            return None
        entry = self._parser._parse_entry_at(self._base + self._places[index] - self._address)
        return (
            entry if isinstance(entry, FDE) and address < entry["initial_location"] + entry["address_range"] else None
        )


def _scan(data: bytes, address: int | None) -> _Descriptions:
    """An index for .eh_frame at `address`, or for .debug_frame, when the linker wrote none."""
    rows, offset = [], 0
    while offset + 16 <= len(data) and (length := int.from_bytes(data[offset : offset + 4], "little")):
        parent, relative = struct.unpack_from("<Ii", data, offset + 4)
        if address is not None and parent:
            rows.append((address + offset + 8 + relative, address + offset))
        elif address is None and parent != 0xFFFFFFFF:
            rows.append((int.from_bytes(data[offset + 8 : offset + 16], "little"), offset))
        offset += 4 + length
    rows.sort()
    return _Descriptions(data, address, [row[0] for row in rows], [row[1] for row in rows], 0)


def parse_expression(raw: Sequence[int]) -> Expression:
    return list(DWARFExprParser(_STRUCTS).parse_expr(raw))


def _rule(row: dict[Any, Any]) -> Rule:
    saved = {
        register: (rule.type, parse_expression(rule.arg) if "EXPRESSION" in rule.type else rule.arg)
        for register, rule in row.items()
        if isinstance(register, int) and rule.type != "SAME_VALUE"
    }
    kind, argument = saved.get(cpu.dwarf_return, ("", None))
    frame = row["cfa"]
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
