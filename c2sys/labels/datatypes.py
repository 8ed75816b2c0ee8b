"""Questions about a type, as DWARF describes it."""

import enum
from collections.abc import Iterator
from itertools import islice
from math import prod

from c2sys.base.words import signed
from c2sys.symbols.cfi import parse_expression
from c2sys.symbols.dwarf import SCOPES, Entry, name_of, type_of, value_of

POINTERS = ("DW_TAG_pointer_type", "DW_TAG_reference_type", "DW_TAG_rvalue_reference_type")
RECORDS = ("DW_TAG_structure_type", "DW_TAG_class_type", "DW_TAG_union_type")
_QUALIFIERS = (
    "DW_TAG_typedef",
    "DW_TAG_const_type",
    "DW_TAG_volatile_type",
    "DW_TAG_restrict_type",
    "DW_TAG_atomic_type",
)
_MOST_QUALIFIERS = 100
# The languages C++98 to C++23.
CXX = (4, 0x19, 0x1A, 0x21, 0x2A, 0x2B, 0x3A)
_MOST_UNITS = 30


class Encoding(enum.IntEnum):
    """What the bits of a base type mean."""

    ADDRESS = 1
    BOOLEAN = 2
    COMPLEX = 3
    FLOAT = 4
    SIGNED = 5
    SIGNED_CHARACTER = 6
    UNSIGNED = 7
    UNSIGNED_CHARACTER = 8
    UNICODE = 16


INTEGERS = frozenset(Encoding) - {Encoding.COMPLEX, Encoding.FLOAT}
CHARACTERS = (Encoding.SIGNED_CHARACTER, Encoding.UNSIGNED_CHARACTER)


def bare_type(entry: Entry) -> Entry | None:
    """The type of an entry without typedefs and qualifiers; None for void."""
    for _ in range(_MOST_QUALIFIERS):
        entry = type_of(entry)
        if entry is None or entry.tag not in _QUALIFIERS:
            return entry
    raise ValueError("a type is defined as itself")


def is_pointer(kind: Entry | None) -> bool:
    return kind is not None and kind.tag in POINTERS


def is_record(kind: Entry | None) -> bool:
    return kind is not None and kind.tag in RECORDS


def is_array(kind: Entry | None) -> bool:
    return kind is not None and kind.tag == "DW_TAG_array_type"


def is_method_pointer(kind: Entry) -> bool:
    target = bare_type(kind) if kind.tag == "DW_TAG_ptr_to_member_type" else None
    return target is not None and target.tag == "DW_TAG_subroutine_type"


def encoding_of(kind: Entry | None) -> int | None:
    if kind is not None and kind.tag == "DW_TAG_enumeration_type":
        return value_of(kind, "DW_AT_encoding") or encoding_of(bare_type(kind)) or Encoding.SIGNED
    return None if kind is None else value_of(kind, "DW_AT_encoding") or None


def size_of(kind: Entry | None) -> int:
    """The size of a type in bytes, which is a word's where the type does not say."""
    size = None if kind is None else value_of(kind, "DW_AT_byte_size")
    if isinstance(size, int):
        return size
    if is_array(kind):
        return length_of(kind) * size_of(bare_type(kind))
    return 16 if kind is not None and is_method_pointer(kind) else 8


def length_of(array: Entry) -> int:
    """The number of its elements, in all dimensions; 0 if that is not fixed."""
    return prod(map(_extent, array.iter_children()))


def _extent(dimension: Entry) -> int:
    for name, excess in (("DW_AT_count", 0), ("DW_AT_upper_bound", 1)):
        bound = dimension.attributes.get(name)
        if bound and isinstance(bound.value, int) and "ref" not in bound.form:
            return max(bound.value + excess, 0) % 2**64
    return 0


def parts(record: Entry) -> Iterator[Entry]:
    """A record's base classes and its own members, but for static ones."""
    for child in record.iter_children():
        if child.tag in ("DW_TAG_member", "DW_TAG_inheritance") and "DW_AT_declaration" not in child.attributes:
            yield child


def offset_of(part: Entry) -> int | None:
    """The offset of a member or a base. A virtual base has none, since its place is known only at run time."""
    offset = value_of(part, "DW_AT_data_member_location") or 0
    if isinstance(offset, int):
        return offset
    first, *rest = parse_expression(offset)
    return int(first.args[0]) if first.op_name == "DW_OP_plus_uconst" and not rest else None


def bits_of(member: Entry) -> tuple[int, int] | None:
    """A bit field's first bit, counted from the member's offset, and its width."""
    width, start = value_of(member, "DW_AT_bit_size"), value_of(member, "DW_AT_data_bit_offset")
    if width is not None and start is None:
        unit = value_of(member, "DW_AT_byte_size") or size_of(bare_type(member))
        # It is negative in a packed record, and clang writes that as an unsigned number.
        from_top = signed(value_of(member, "DW_AT_bit_offset") or 0)
        start = 8 * unit - from_top - width
    return None if width is None else (start, width)


def members(record: Entry, base: int = 0) -> Iterator[tuple[str, Entry, int]]:
    """List a record's members with their offsets, those of anonymous members too, and then those of base classes."""
    for part in sorted(parts(record), key=lambda each: each.tag == "DW_TAG_inheritance"):
        offset = offset_of(part)
        if offset is None:
            continue
        if name := name_of(part):
            yield name, part, base + offset
        elif (inner := bare_type(part)) is not None:
            yield from members(definition_of(inner), base + offset)


def definition_of(record: Entry) -> Entry:
    """Find a C++ class's members, which compilers describe only in the file that has its vtable or constructor.

    Returns the record itself if it has its members, or if they cannot be found.
    """
    # In C, two files may each have their own struct of one name.
    if "DW_AT_declaration" not in record.attributes or value_of(record.cu.get_top_DIE(), "DW_AT_language") not in CXX:
        return record
    path = _path(record)
    for unit in islice(record.dwarfinfo.naming(path[-1]), _MOST_UNITS) if all(path) else ():
        top = unit.get_top_DIE()
        if value_of(top, "DW_AT_language") in CXX:
            for found in _named(top, path):
                if "DW_AT_byte_size" in found.attributes and "DW_AT_declaration" not in found.attributes:
                    return found
    return record


def _path(entry: Entry) -> list[str]:
    """An entry's name, after those of the scopes that it is in."""
    parent = entry.get_parent()
    return [] if parent is None else [*_path(parent), name_of(entry) or ""]


def _named(scope: Entry, path: list[str]) -> Iterator[Entry]:
    for child in scope.iter_children():
        if child.tag in SCOPES and name_of(child) == path[0]:
            yield from _named(child, path[1:]) if path[1:] else (child,)
