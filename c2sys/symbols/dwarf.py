"""DWARF, read through pyelftools one compilation unit at a time."""

import inspect
import os
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from io import BytesIO
from typing import Any

from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo

from c2sys.base.text import decode
from c2sys.symbols.damage import tolerating_damage
from c2sys.symbols.elf import ElfFile

# pyelftools' entries and units.
Entry = Any
Unit = Any

_SCOPES = ("DW_TAG_namespace", "DW_TAG_structure_type", "DW_TAG_class_type", "DW_TAG_enumeration_type")
_ORIGINS = ("DW_AT_abstract_origin", "DW_AT_specification")
_UNUSED = ("debug_frame", "eh_frame", "debug_pubtypes", "debug_pubnames", "debug_sup", "gnu_debugaltlink")


class Dwarf:
    """The debugging information of one binary. `function_at` and `line_at` give None where it is damaged."""

    def __init__(self, elf: ElfFile, supplement: ElfFile | None = None) -> None:
        wanted = [name.removesuffix("_sec") for name in inspect.signature(DWARFInfo).parameters][1:]
        self.sections = {name: b"" if name in _UNUSED else elf.contents(elf.section(f".{name}")) for name in wanted}
        described = [
            DebugSectionDescriptor(BytesIO(data), name, 0, len(data), 0) if data else None
            for name, data in self.sections.items()
        ]
        self.info: Any = DWARFInfo(DwarfConfig(True, "x64", 8), *described)
        self.info.supplementary_dwarfinfo = Dwarf(supplement).info if supplement else None
        self._lines: dict[int, list[tuple[int, str, int]]] = {}

    @cached_property
    def _unit_ranges(self) -> list[tuple[int, int, int]]:
        """Clang and Go write no .debug_aranges, so each unit that it lacks is asked."""
        found: list[tuple[int, int, int]] = []
        with tolerating_damage("DWARF"):
            if table := self.info.get_aranges():
                found += [(row.begin_addr, row.begin_addr + row.length, row.info_offset) for row in table.entries]
        listed = {offset for _, _, offset in found}
        with tolerating_damage("DWARF"):
            for unit in self.info.iter_CUs():
                if unit.cu_offset not in listed:
                    found += [(*span, unit.cu_offset) for span in self.ranges(unit.get_top_DIE())]
        return sorted(row for row in found if row[0] and all(isinstance(number, int) for number in row))

    def unit_at(self, address: int) -> Unit | None:
        index = bisect_right(self._unit_ranges, (address + 1,)) - 1
        if index < 0 or address >= self._unit_ranges[index][1]:
            return None
        return self.info.get_CU_at(self._unit_ranges[index][2])

    def ranges(self, entry: Entry) -> list[tuple[int, int]]:
        attributes = entry.attributes
        if "DW_AT_high_pc" in attributes and "DW_AT_low_pc" in attributes:
            low, high = attributes["DW_AT_low_pc"].value, attributes["DW_AT_high_pc"]
            return [(low, high.value if "addr" in high.form else low + high.value)]
        if "DW_AT_ranges" not in attributes:
            return []
        rows = self.info.range_lists().get_range_list_at_offset(attributes["DW_AT_ranges"].value, entry.cu)
        return [(low, high) for low, high, _ in spans(rows, entry.cu)]

    def function_at(self, address: int) -> Entry | None:
        with tolerating_damage("DWARF"):
            if unit := self.unit_at(address):
                for entry in subprograms(unit.get_top_DIE()):
                    if any(low <= address < high for low, high in self.ranges(entry)):
                        return entry
        return None

    def line_at(self, address: int) -> tuple[str, int] | None:
        with tolerating_damage("DWARF"):
            if unit := self.unit_at(address):
                if unit.cu_offset not in self._lines:
                    self._lines[unit.cu_offset] = self._line_table(unit)
                rows = self._lines[unit.cu_offset]
                index = bisect_right(rows, address, key=lambda row: row[0]) - 1
                return rows[index][1:] if index >= 0 and rows[index][2] else None
        return None

    def _line_table(self, unit: Unit) -> list[tuple[int, str, int]]:
        program = self.info.line_program_for_CU(unit)
        files = [os.path.basename(decode(file.name)) for file in program["file_entry"]]
        first = 0 if program["version"] >= 5 else 1
        rows = [
            (state.address, files[state.file - first], 0 if state.end_sequence else state.line)
            for state in (entry.state for entry in program.get_entries())
            if state
        ]
        return sorted(rows, key=lambda row: (row[0], bool(row[2])))


def spans(rows: list[Any], unit: Unit) -> Iterator[tuple[int, int, Any]]:
    """The absolute addresses of each row of a range or location list."""
    low = unit.get_top_DIE().attributes.get("DW_AT_low_pc")
    base = low.value if low else 0
    for row in rows:
        if hasattr(row, "base_address"):
            base = row.base_address
        elif hasattr(row, "begin_offset"):
            shift = 0 if row.is_absolute else base
            yield row.begin_offset + shift, row.end_offset + shift, row


def subprograms(scope: Entry) -> Iterator[Entry]:
    for child in scope.iter_children():
        if child.tag == "DW_TAG_subprogram":
            yield child
        elif child.tag in _SCOPES:
            yield from subprograms(child)


def lineage(entry: Entry) -> Iterator[Entry]:
    """An entry, then the abstract instance and the declaration that it leaves its attributes to."""
    for _ in range(8):
        yield entry
        link = next((name for name in _ORIGINS if name in entry.attributes), None)
        if link is None:
            return
        entry = entry.get_DIE_from_attribute(link)


def name_of(entry: Entry) -> str | None:
    value = value_of(entry, "DW_AT_name")
    return decode(value) if isinstance(value, bytes) else None


def value_of(entry: Entry, attribute: str) -> Any:
    return next((each.attributes[attribute].value for each in lineage(entry) if attribute in each.attributes), None)


def type_of(entry: Entry) -> Entry | None:
    owner = next((each for each in lineage(entry) if "DW_AT_type" in each.attributes), None)
    return None if owner is None else owner.get_DIE_from_attribute("DW_AT_type")
