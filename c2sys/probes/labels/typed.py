"""Compiling a label with the names and types that DWARF gives."""

from dataclasses import replace
from itertools import compress

from c2sys.arch import cpu
from c2sys.errors import UsageError
from c2sys.probes.labels import places
from c2sys.probes.labels.convention import RUST, conventional_place, is_returned_in_register, language_of
from c2sys.probes.labels.places import POINTERS, RECORDS, Place, bare_type, size_of
from c2sys.probes.labels.recipe import LONGEST_LABEL, Form, Recipe
from c2sys.probes.labels.syntax import DEREFERENCE, Expression
from c2sys.symbols.dwarf import Dwarf, Entry, name_of, value_of

_SIGNED_ENCODINGS = (5, 6)
_CHARACTER_ENCODINGS = (6, 8)
_GO = 0x16
_NO_CALL = 3
# The members that hold a string's bytes and its length: Go's string and slice, Rust's &str, C++'s string.
_COUNTED = (
    ("str", "len"),
    ("array", "len"),
    ("data_ptr", "length"),
    ("_M_dataplus", "_M_string_length"),
    ("_M_str", "_M_len"),
)


class Untyped(Exception):
    """DWARF is no help here, but the registers can still be read."""


def compile_typed(expression: Expression, dwarf: Dwarf, function: Entry, address: int, is_reshaped: bool) -> Recipe:
    try:
        place = _root(expression, dwarf, function, address, is_reshaped)
        for step in expression.steps:
            place = _dereference(place) if step == DEREFERENCE else _member(place, step)
        return _finish(place, expression.is_string)._replace(at_return=expression.at_return)
    except (UsageError, Untyped):
        raise
    except Exception as error:  # Damaged DWARF makes pyelftools raise nearly anything.
        raise Untyped from error


def _root(expression: Expression, dwarf: Dwarf, function: Entry, address: int, is_reshaped: bool) -> Place:
    parameters = [each for each in places.parameters(function) if not value_of(each, "DW_AT_variable_parameter")]
    if not parameters and bare_type(function) is None and not value_of(function, "DW_AT_prototyped"):
        raise Untyped  # Assembly, or line tables only.
    names = [name_of(parameter) or f"arg{index}" for index, parameter in enumerate(parameters)]
    found = [_place_of(parameter, dwarf, function, address, is_reshaped) for parameter in parameters]
    result = _result(function)
    usable = [*compress(names, found), *(["retval"] if result else [])]
    advice = f"try {', '.join(usable)}" if usable else "none of its values can be read, so drop --label"
    if expression.at_return:
        if result:
            return result
        raise UsageError(f"it returns no integer or pointer; {advice}")
    index = names.index(expression.root) if expression.root in names else expression.position
    if index is None or index >= len(parameters):
        if index is not None and any(each.tag == "DW_TAG_unspecified_parameters" for each in function.iter_children()):
            raise Untyped
        raise UsageError(f"it has no parameter {expression.root}; {advice}")
    if place := found[index]:
        return place
    raise UsageError(f"{names[index]} is optimised out, or not in a general register, when it begins; {advice}")


def _place_of(parameter: Entry, dwarf: Dwarf, function: Entry, address: int, is_reshaped: bool) -> Place | None:
    place = places.described_place(dwarf, parameter, address)
    if place or is_reshaped or _is_go(function) or "DW_AT_location" not in parameter.attributes:
        return place
    # LLVM drops, splits and promotes the arguments of a private function, and keeps its name.
    is_public = value_of(function, "DW_AT_external") and language_of(function) != RUST
    is_unoptimised = all(map(places.is_in_frame, places.parameters(function)))
    is_conventional = (is_public or is_unoptimised) and value_of(function, "DW_AT_calling_convention") != _NO_CALL
    return conventional_place(function, parameter) if is_conventional else None


def _is_go(function: Entry) -> bool:
    return language_of(function) == _GO


def _result(function: Entry) -> Place | None:
    if _is_go(function):
        results = [each for each in places.parameters(function) if value_of(each, "DW_AT_variable_parameter")]
        kind, registers = bare_type(results[0]) if results else None, cpu.go_arguments
    else:
        kind, registers = bare_type(function), (cpu.result,)
    if kind is None or places.is_float(kind) or size_of(kind) > 8 * len(registers):
        return None
    if kind.tag in RECORDS and not (_is_go(function) or is_returned_in_register(function)):
        return None
    return Place(kind, registers)


def _dereference(place: Place) -> Place:
    kind = place.kind
    if kind is not None and kind.tag == "DW_TAG_array_type":
        return replace(place, kind=bare_type(kind))
    if kind is not None and kind.tag in RECORDS:
        raise UsageError(f"* needs a pointer, not a record; try its members: {_member_names(kind)}")
    return place.pointee(bare_type(kind) if kind is not None and kind.tag in POINTERS else None)


def _member(place: Place, name: str) -> Place:
    """`.` and `->` are the same: either goes through a pointer."""
    if place.kind is not None and place.kind.tag in POINTERS:
        place = _dereference(place)
    if place.kind is None or place.kind.tag not in RECORDS:
        raise UsageError(f"{name} is asked of something that has no members; try the label without it")
    for member_name, member, offset in places.members(place.kind):
        if member_name == name:
            return _bit_field(place, member, offset) or _part(place, bare_type(member), offset, name)
    record = name_of(place.kind) or "the record"
    raise UsageError(f"{record} has no member {name}; try {_member_names(place.kind) or 'a file that defines it'}")


def _part(place: Place, kind: Entry | None, offset: int, name: str) -> Place:
    part = place.part(kind, offset)
    if part is None:
        raise UsageError(f"{name} shares a register with another member; try the first member")
    return part


def _bit_field(place: Place, member: Entry, offset: int) -> Place | None:
    width, kind = value_of(member, "DW_AT_bit_size"), bare_type(member)
    if width is None:
        return None
    unit, start = 8 * size_of(kind), value_of(member, "DW_AT_data_bit_offset")
    if start is None:
        start = unit - (value_of(member, "DW_AT_bit_offset") or 0) - width
    part = _part(place, kind, offset + start // unit * unit // 8, "the bit field")
    return replace(part, bit_field=(start % unit, width))


def _member_names(record: Entry) -> str:
    return ", ".join(name for name, _, _ in list(places.members(record))[:30])


def _finish(place: Place, is_string: bool) -> Recipe:
    kind = place.kind
    target = bare_type(kind) if kind is not None and kind.tag in (*POINTERS, "DW_TAG_array_type") else None
    if kind is not None and kind.tag == "DW_TAG_array_type":
        return _character_array(place, kind, is_string or _is_character(target))
    if target is not None and target.tag in RECORDS and (counted := _counted_string(_dereference(place))):
        return counted
    if kind is not None and kind.tag in RECORDS:
        if counted := _counted_string(place):
            return counted
        return _finish(_leading_text(place, kind, is_string), is_string)
    loads = (*place.loads, place.offset) if place.in_memory else ()
    if is_string or _is_character(target):
        return Recipe(place.registers[0], loads, form=Form.C_STRING)
    if size_of(kind) > 8:
        raise UsageError("it is wider than 64 bits; try another parameter or member")
    return Recipe(place.registers[0], loads, form=_number_form(kind), size=size_of(kind), bit_field=place.bit_field)


def _leading_text(place: Place, record: Entry, is_string: bool) -> Place:
    """str() of a record reads its first member, as it would with no DWARF, if that can be a C string."""
    for _, member, offset in places.members(record):
        kind = bare_type(member)
        if is_string and offset == 0 and kind is not None and kind.tag in (*POINTERS, "DW_TAG_array_type"):
            target = bare_type(kind)
            if target is None or value_of(target, "DW_AT_encoding") in _CHARACTER_ENCODINGS:
                return replace(place, kind=kind)
    raise UsageError(f"it names a whole record; try one of its members: {_member_names(record)}")


def _is_character(kind: Entry | None) -> bool:
    return kind is not None and value_of(kind, "DW_AT_encoding") in _CHARACTER_ENCODINGS and name_of(kind) == "char"


def _character_array(place: Place, kind: Entry, is_text: bool) -> Recipe:
    if not is_text or not place.in_memory:
        raise UsageError("it names a whole array; try * before it, or str(...) around it")
    bounds = [
        value_of(child, "DW_AT_count") or (value_of(child, "DW_AT_upper_bound") or 0) + 1
        for child in kind.iter_children()
    ]
    # A last member of length 0 or 1 is the old way to write a flexible array.
    longest = min([LONGEST_LABEL + 1, *(bound for bound in bounds if bound > 1)])
    return Recipe(place.registers[0], place.loads, place.offset, Form.C_STRING, longest=longest)


def _counted_string(place: Place) -> Recipe | None:
    offsets = {name: offset for name, _, offset in places.members(place.kind)}
    for data, length in _COUNTED:
        if data in offsets and length in offsets:
            if place.in_memory:
                return Recipe(
                    place.registers[0],
                    (*place.loads, place.offset + offsets[data]),
                    form=Form.COUNTED_STRING,
                    length_distance=offsets[length] - offsets[data],
                )
            if max(offsets[data], offsets[length]) // 8 < len(place.registers):
                return Recipe(
                    place.registers[offsets[data] // 8],
                    form=Form.COUNTED_STRING,
                    length_register=place.registers[offsets[length] // 8],
                )
            raise UsageError("the string's length is optimised out when it begins; try another parameter")
    return None


def _number_form(kind: Entry | None) -> Form:
    if kind is None:
        return Form.UNTYPED
    if kind.tag in POINTERS:
        return Form.POINTER
    if places.is_float(kind):
        return Form.FLOAT
    encoding = value_of(kind, "DW_AT_encoding")
    return Form.SIGNED if encoding is None or encoding in _SIGNED_ENCODINGS else Form.UNSIGNED
