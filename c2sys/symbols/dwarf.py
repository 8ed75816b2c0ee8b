"""DWARF, read through pyelftools one compilation unit at a time."""

import os
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any

from c2sys.base.text import decode
from c2sys.symbols.debug_files import find_split_files, supplement_link
from c2sys.symbols.dwarf_units import Entry as Entry
from c2sys.symbols.dwarf_units import Unit as Unit
from c2sys.symbols.dwarf_units import Units, is_type_unit, split_name, split_unit
from c2sys.symbols.elf import ElfFile, tolerating_damage
from c2sys.symbols.tables import occurrences

SCOPES = tuple(
    f"DW_TAG_{name}"
    for name in ("namespace", "module", "structure_type", "class_type", "union_type", "enumeration_type")
)
SUBPROGRAM = "DW_TAG_subprogram"
BODIES = (SUBPROGRAM, "DW_TAG_lexical_block")
MOST_MENTIONS = 50
_ORIGINS = ("DW_AT_abstract_origin", "DW_AT_specification")

_FunctionRange = tuple[int, int, Entry]


class Dwarf:
    """Reads one binary's debugging information. `function_at` and `line_at` give None where it is damaged."""

    def __init__(self, elf: ElfFile, supplement: ElfFile | None, path: str, root: str) -> None:
        """`path` is the binary's, and `root` the target's view of the file system."""
        self.info: Any = Units.of(elf)
        self.info.supplementary_dwarfinfo = Units.of(supplement) if supplement else None
        self._lost_supplement = "" if supplement else supplement_link(elf)[0]
        self._path = path
        self._root = root
        self._split_units: dict[int, Unit | None] = {}
        # For each unit, the functions that have been parsed so far, and the rest.
        self._functions: dict[int, tuple[list[_FunctionRange], Iterator[_FunctionRange]]] = {}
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
                if unit.cu_offset not in listed and not is_type_unit(unit):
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
        rows = entry.dwarfinfo.range_lists().get_range_list_at_offset(attributes["DW_AT_ranges"].value, entry.cu)
        return [(low, high) for low, high, _ in spans(rows, entry.cu)]

    def whole_unit(self, unit: Unit) -> Unit | None:
        """The unit itself, unless it is only a skeleton. None if the rest of it is lost."""
        name = split_name(unit)
        if name is None:
            return unit
        if unit.cu_offset not in self._split_units:
            self._split_units[unit.cu_offset] = self._find_split_unit(unit, os.fsdecode(name))
        return self._split_units[unit.cu_offset]

    def _find_split_unit(self, skeleton: Unit, name: str) -> Unit | None:
        built_in = os.fsdecode(value_of(skeleton.get_top_DIE(), "DW_AT_comp_dir") or b"")
        for elf in find_split_files(name, built_in, self._path, self._root):
            with tolerating_damage("split DWARF"):
                if unit := split_unit(skeleton, elf):
                    return unit
        return None

    def function_at(self, address: int) -> Entry | None:
        with tolerating_damage("DWARF"):
            skeleton = self.unit_at(address)
            if skeleton and (unit := self.whole_unit(skeleton)):
                seen, unseen = self._functions.setdefault(skeleton.cu_offset, ([], self._function_ranges(unit)))
                for low, high, entry in seen:
                    if low <= address < high:
                        return entry
                for low, high, entry in unseen:
                    seen.append((low, high, entry))
                    if low <= address < high:
                        return entry
        return None

    def _function_ranges(self, unit: Unit) -> Iterator[_FunctionRange]:
        # Lambdas and local classes lie inside other functions, which take far longer to search.
        for scopes in (SCOPES, SCOPES + BODIES):
            for entry in descendants(unit.get_top_DIE(), SUBPROGRAM, scopes):
                # What the linker has discarded begins at 0.
                yield from ((low, high, entry) for low, high in self.ranges(entry) if low)

    def function_starting_at(self, address: int) -> Entry | None:
        entry = self.function_at(address)
        return entry if entry is not None and any(low == address for low, _ in self.ranges(entry)) else None

    def names_starting_at(self, address: int) -> set[str]:
        """The symbols' names of all the functions that begin here.

        Parsing every unit would take minutes, so only those that hold the address are read.
        """
        found = set()
        mentions = occurrences(self.info.sections["debug_info"], address.to_bytes(8, "little"))
        with tolerating_damage("DWARF"):
            units = map(self.info.get_CU_containing, islice(mentions, MOST_MENTIONS))
            for unit in filter(None, dict.fromkeys([self.unit_at(address), *units])):
                for entry in descendants(unit.get_top_DIE(), SUBPROGRAM):
                    name = value_of(entry, "DW_AT_linkage_name") or value_of(entry, "DW_AT_name")
                    if name and any(low == address for low, _ in self.ranges(entry)):
                        found.add(decode(name))
        return found

    def why_undescribed(self, address: int) -> str:
        """Why a function here has no names or types, and what to do about it."""
        if self._lost_supplement:
            return f"part of that is in {self._lost_supplement}, which is missing or of another build; install it"
        with tolerating_damage("DWARF"):
            unit = self.unit_at(address)
            if unit is None:
                return "the binary has some, but not for this function; build its file with -g"
            if self.whole_unit(unit) is None:
                name = decode(split_name(unit) or b"")
                return f"-gsplit-dwarf left that in {name}, which is missing or of another build; put it by the binary"
            if self.function_starting_at(address) is None:
                return "its file's DWARF leaves this function out; build with a full -g"
        return "this function's gives no types, or is damaged; build with a full -g"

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


def descendants(scope: Entry, tag: str, scopes: tuple[str, ...] = SCOPES) -> Iterator[Entry]:
    """Find the entries with this tag that lie in the scope, or in any of `scopes` within it."""
    for child in scope.iter_children():
        if child.tag == tag:
            yield child
        if child.tag in scopes:
            yield from descendants(child, tag, scopes)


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
    kind = None if owner is None else owner.get_DIE_from_attribute("DW_AT_type")
    # Where a type has a unit of its own, only a stub is left for it elsewhere.
    is_stub = kind is not None and "DW_AT_signature" in kind.attributes
    return kind.get_DIE_from_attribute("DW_AT_signature") if kind is not None and is_stub else kind
