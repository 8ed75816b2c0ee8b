"""Where the compiler pasted a function into its callers, so that no call of it happens."""

import struct
import time
from collections.abc import Iterator
from itertools import islice

from c2sys.symbols.binary import Binary
from c2sys.symbols.dwarf import SUBPROGRAM, Dwarf, Entry, Unit, descendants, lineage, name_of, value_of
from c2sys.symbols.dwarf_units import Units
from c2sys.symbols.elf import tolerating_damage
from c2sys.symbols.names import short_name
from c2sys.symbols.tables import Symbol, occurrences

_LARGEST_DEBUG_INFO = 256 << 20
_OTHER_UNITS = 20


def inlined_sites(binary: Binary, symbol: Symbol, deadline: float) -> int:
    """A lower bound: the search ends at the deadline."""
    section = binary.debug and binary.debug.section(".debug_info")
    if not section or section.size > _LARGEST_DEBUG_INFO or not binary.dwarf:
        return 0
    sites: set[int] = set()
    with tolerating_damage("DWARF"):
        function = binary.dwarf.function_at(symbol.address)
        if function is None:
            return 0
        for origin in _abstract_instances(function, deadline):
            sites.update(
                copy.offset
                for copy in islice(_copies(function.dwarfinfo, origin), 1000)
                if not _is_in_itself(binary, binary.dwarf, copy, symbol)
            )
    return len(sites)


def _abstract_instances(function: Entry, deadline: float) -> Iterator[Entry]:
    yield from (entry for entry in lineage(function) if "DW_AT_inline" in entry.attributes)
    # A function from a header has an abstract instance in each unit that inlined it.
    for unit in islice(function.dwarfinfo.naming(name_of(function) or ""), _OTHER_UNITS):
        if time.monotonic() > deadline:
            return
        if unit is not function.cu:
            yield from (
                entry
                for entry in descendants(unit.get_top_DIE(), SUBPROGRAM)
                if "DW_AT_inline" in entry.attributes and _identity(entry) == _identity(function)
            )


def _identity(function: Entry) -> tuple[object, ...]:
    return tuple(value_of(function, name) for name in ("DW_AT_name", "DW_AT_linkage_name", "DW_AT_decl_line"))


def _copies(units: Units, origin: Entry) -> Iterator[Entry]:
    """Parsing every entry would take minutes, so look for the bytes that refer to the origin."""
    data = units.sections["debug_info"]
    first = origin.cu.cu_offset
    local = occurrences(data, struct.pack("<I", origin.offset - first), first, first + origin.cu.size)
    for position in {*local, *islice(occurrences(data, struct.pack("<I", origin.offset)), 5000)}:
        unit = units.get_CU_containing(position)
        for start in (position - 2, position - 1):
            if copy := _inlined_at(unit, data[start:position], start, origin):
                yield copy
                break


def _inlined_at(unit: Unit, code: bytes, start: int, origin: Entry) -> Entry | None:
    if code[-1] >= 0x80 or (len(code) == 2 and code[0] < 0x80):
        return None
    number = code[0] if len(code) == 1 else code[0] & 0x7F | code[1] << 7
    with tolerating_damage("DWARF"):
        if unit.get_abbrev_table().get_abbrev(number)["tag"] == "DW_TAG_inlined_subroutine":
            entry = unit.get_DIE_from_refaddr(start)
            if entry.get_DIE_from_attribute("DW_AT_abstract_origin").offset == origin.offset:
                return entry
    return None


def _is_in_itself(binary: Binary, dwarf: Dwarf, copy: Entry, symbol: Symbol) -> bool:
    """Recursion, and a .part clone joined again to its head, hide no call."""
    hosts = {binary.name_at(low) for low, _ in dwarf.ranges(copy)}
    return hosts <= {short_name(symbol), binary.name_at(symbol.address), None}
