"""Finding a C++ class's members. Compilers describe them only in the file that has its vtable or constructor."""

from collections.abc import Iterator
from itertools import islice

from c2sys.symbols.dwarf import SCOPES, Entry, name_of, value_of

# C++98 to C++23. In C, two files may each have their own struct of one name.
_CXX = (4, 0x19, 0x1A, 0x21, 0x2A, 0x2B, 0x3A)
_MOST_UNITS = 30


def definition_of(record: Entry) -> Entry:
    """The record itself, if it has its members or they cannot be found."""
    if "DW_AT_declaration" not in record.attributes or value_of(record.cu.get_top_DIE(), "DW_AT_language") not in _CXX:
        return record
    path = _path(record)
    for unit in islice(record.dwarfinfo.naming(path[-1]), _MOST_UNITS) if all(path) else ():
        top = unit.get_top_DIE()
        if value_of(top, "DW_AT_language") in _CXX:
            for found in _named(top, path):
                if "DW_AT_byte_size" in found.attributes and "DW_AT_declaration" not in found.attributes:
                    return found
    return record


def _path(entry: Entry) -> list[str]:
    """Its name, after those of the scopes that it is in."""
    parent = entry.get_parent()
    return [] if parent is None else [*_path(parent), name_of(entry) or ""]


def _named(scope: Entry, path: list[str]) -> Iterator[Entry]:
    for child in scope.iter_children():
        if child.tag in SCOPES and name_of(child) == path[0]:
            yield from _named(child, path[1:]) if path[1:] else (child,)
