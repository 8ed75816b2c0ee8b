"""The last step of a typed label: whether a value is shown as a number or as text, and how that is read."""

from collections.abc import Iterator
from dataclasses import replace

from c2sys.arch.passing import WORD
from c2sys.errors import UsageError
from c2sys.labels import datatypes
from c2sys.labels.datatypes import CHARACTERS, Encoding, bare_type, encoding_of, is_array, is_pointer, is_record
from c2sys.labels.places import Place
from c2sys.labels.recipe import LONGEST_LABEL, Form, Recipe
from c2sys.symbols.dwarf import Entry, name_of, value_of

# The members that hold a string's bytes and its length: Go's string and slice, Rust's &str, C++'s string.
_COUNTED = (
    ("str", "len"),
    ("array", "len"),
    ("data_ptr", "length"),
    ("_M_dataplus", "_M_string_length"),
    ("_M_str", "_M_len"),
)


def recipe_for(place: Place, is_string: bool) -> Recipe:
    kind = place.kind
    target = bare_type(kind) if is_pointer(kind) or is_array(kind) else None
    if is_array(kind):
        return _character_array(place, is_string or is_character(target))
    if is_record(target) and (counted := _counted_string(place.pointee(target))):
        return counted
    if is_record(kind):
        return _counted_string(place) or recipe_for(_leading_text(place, is_string), is_string)
    if is_string or is_character(target):
        return place.number(WORD, Form.C_STRING)
    if encoding_of(kind) == Encoding.BOOLEAN and not place.bits:
        # In a register, Rust defines only the lowest bit.
        place = replace(place, bits=(0, 1))
    return place.number(datatypes.size_of(kind), _number_form(kind))


def member_names(record: Entry) -> str:
    return ", ".join(name for name, _, _ in list(datatypes.members(record))[:30])


def _leading_text(place: Place, is_string: bool) -> Place:
    """str() of a record reads its first member, as it would with no DWARF, if that can be a C string."""
    for _, member, offset in datatypes.members(place.kind):
        kind = bare_type(member)
        if is_string and offset == 0 and (is_pointer(kind) or is_array(kind)):
            target = bare_type(kind)
            if target is None or encoding_of(target) in CHARACTERS:
                return replace(place, kind=kind)
    if names := member_names(place.kind):
        raise UsageError(f"it names a whole record; try one of its members: {names}")
    raise UsageError("it names a whole record, and DWARF lists no members for that; try another parameter")


def is_character(kind: Entry | None) -> bool:
    return encoding_of(kind) in CHARACTERS and name_of(kind) == "char"


def _character_array(place: Place, is_text: bool) -> Recipe:
    piece, length = place.head(1), datatypes.length_of(place.kind)
    if not is_text or not piece.in_memory or value_of(place.kind, "DW_AT_GNU_vector"):
        raise UsageError("it names a whole array; try * before it, or str(...) around it")
    # A last member of length 0 or 1 is the old way to write a flexible array.
    longest = min(length, LONGEST_LABEL + 1) if length > 1 else LONGEST_LABEL + 1
    return Recipe(piece.register, piece.loads, piece.offset, Form.C_STRING, longest=longest)


def is_counted_string(record: Entry) -> bool:
    return _string_offsets(record) is not None


def _string_offsets(record: Entry) -> tuple[int, int] | None:
    """Where it has the address of its bytes, and their number."""
    found = {name: (member, offset) for name, member, offset in datatypes.members(record)}
    if name_of(record) == "String" and list(found) == ["vec"]:
        # How deep Rust's Vec keeps its one pointer differs by version.
        vector = bare_type(found["vec"][0])
        pointers, lengths = (
            list(_pointer_offsets(vector)),
            [at for name, _, at in datatypes.members(vector) if name == "len"],
        )
        return (pointers[0], lengths[0]) if len(pointers) == len(lengths) == 1 else None
    return next(((found[data][1], found[size][1]) for data, size in _COUNTED if {data, size} <= set(found)), None)


def _pointer_offsets(record: Entry, base: int = 0) -> Iterator[int]:
    for _, member, offset in datatypes.members(record, base):
        if is_pointer(kind := bare_type(member)):
            yield offset
        elif is_record(kind):
            yield from _pointer_offsets(kind, offset)


def _counted_string(place: Place) -> Recipe | None:
    offsets = _string_offsets(place.kind)
    if offsets is None:
        return None
    data, length = (place.part(None, offset).number(WORD, Form.COUNTED_STRING) for offset in offsets)
    if not data.loads and not length.loads:
        return data._replace(length_register=length.register)
    if data.loads and length.loads and (data.register, data.loads[:-1]) == (length.register, length.loads[:-1]):
        return data._replace(length_distance=length.loads[-1] - data.loads[-1])
    raise UsageError("the string is half in a register and half on the stack; try another parameter")


def _number_form(kind: Entry | None) -> Form:
    encoding = encoding_of(kind)
    if kind is None:
        return Form.UNTYPED
    if encoding is None:
        return Form.SIGNED if kind.tag == "DW_TAG_ptr_to_member_type" else Form.POINTER
    if encoding == Encoding.FLOAT and datatypes.size_of(kind) >= 4:
        return Form.FLOAT
    if encoding not in datatypes.INTEGERS:
        raise UsageError(f"a {name_of(kind)} cannot be shown; try another parameter or member")
    return Form.SIGNED if encoding in (Encoding.SIGNED, Encoding.SIGNED_CHARACTER) else Form.UNSIGNED
