"""Compiling a label with the names and types that DWARF gives."""

from collections.abc import Iterator
from dataclasses import replace

from c2sys.arch.passing import WORD, Piece
from c2sys.errors import UsageError
from c2sys.labels import datatypes
from c2sys.labels.abi.signature import Signature, signature_of
from c2sys.labels.datatypes import (
    CHARACTERS,
    INTEGERS,
    Encoding,
    bare_type,
    definition_of,
    encoding_of,
    is_array,
    is_pointer,
    is_record,
    size_of,
)
from c2sys.labels.places import UNBOUNDED, Place
from c2sys.labels.recipe import LONGEST_READ, Form, Recipe
from c2sys.labels.syntax import DEREFERENCE, Expression, NoSuchParameter
from c2sys.symbols.binary import Binary
from c2sys.symbols.dwarf import Entry, name_of, value_of
from c2sys.symbols.tables import Symbol

_ASSEMBLY = 0x8001
# The members that hold a string's bytes and its length: Go's string and slice, Rust's &str, C++'s string.
_COUNTED = (
    ("str", "len"),
    ("array", "len"),
    ("data_ptr", "length"),
    ("_M_dataplus", "_M_string_length"),
    ("_M_str", "_M_len"),
)


def has_types(function: Entry) -> bool:
    """Whether DWARF gives the function's types. It does not for assembly, nor where there are only line tables."""
    unit = function.cu.get_top_DIE()
    if value_of(unit, "DW_AT_language") == _ASSEMBLY:
        return False
    return (
        any("formal_parameter" in child.tag for child in function.iter_children())
        or any(value_of(function, name) for name in ("DW_AT_type", "DW_AT_prototyped"))
        or any(child.tag == "DW_TAG_base_type" for child in unit.iter_children())
    )


def from_signature(expression: Expression, function: Entry, binary: Binary, symbol: Symbol) -> Recipe:
    return _follow(_root(expression, signature_of(binary, symbol, function)), expression)


def from_global(expression: Expression, variable: Entry, piece: Piece) -> Recipe | None:
    """Compile a value that starts from a global, or return None if DWARF gives that no type."""
    kind = bare_type(variable)
    return None if kind is None else _follow(Place(kind, (piece._replace(size=UNBOUNDED),)), expression)


def _follow(place: Place, expression: Expression) -> Recipe:
    for step in expression.steps:
        if isinstance(step, int):
            place = _add(place, step)
        else:
            place = _dereference(place) if step == DEREFERENCE else _member(place, step)
    return _recipe_for(place, expression.is_string)._replace(at_return=expression.at_return)


def _root(expression: Expression, signature: Signature) -> Place:
    names = [name for name, _ in signature.parameters]
    places = [*(place for _, place in signature.parameters), *signature.further]
    index = names.index(expression.root) if expression.root in names else expression.position
    if expression.at_return:
        place, fault = signature.result, "it returns nothing that is surely in a general register"
    elif expression.root not in names and expression.position is not None and not signature.is_complete:
        raise UsageError(f"its DWARF leaves out a parameter, so {expression.root} is in doubt; {_advice(signature)}")
    elif index is not None and index < len(places):
        place = places[index]
        fault = (
            f"{expression.root} is optimised out, or not in a general register or a known stack slot, when it begins"
        )
    elif expression.is_named:
        raise NoSuchParameter(f"it has no parameter {expression.root}, nor is that a global; {_advice(signature)}")
    else:
        raise UsageError(f"it has no parameter {expression.root}; {_advice(signature)}")
    if not place.pieces:
        raise UsageError(f"{fault}; {_advice(signature)}")
    return place


def _advice(signature: Signature) -> str:
    usable = [
        name or f"arg{index}"
        for index, (name, place) in enumerate(signature.parameters)
        if place.pieces and (name or "_").isidentifier()
    ]
    usable += ["retval"] if signature.result.pieces else []
    return f"try {', '.join(usable)}" if usable else "none of its own values can be read, so try a global"


def _dereference(place: Place) -> Place:
    kind = place.kind
    if is_array(kind):
        return replace(place, kind=bare_type(kind))
    if is_record(kind):
        raise UsageError(f"* needs a pointer, not a record; try its members: {_member_names(kind)}")
    return place.pointee(bare_type(kind) if is_pointer(kind) else place.target)


def _add(place: Place, offset: int) -> Place:
    """The offset is in bytes, whatever the type. An array or a record stands for its address."""
    kind = place.kind
    piece = place.head(1)
    if (is_array(kind) or is_record(kind)) and piece.in_memory:
        address = piece._replace(size=WORD, offset=piece.offset + offset, in_memory=False)
        return Place(None, (address,), target=_type_at(kind, offset))
    if is_pointer(kind) and not _is_character(bare_type(kind)):
        return Place(None, (piece.plus(offset),), target=_type_at(bare_type(kind), offset))
    is_number = kind is None or is_pointer(kind) or encoding_of(kind) in INTEGERS - {Encoding.BOOLEAN}
    if not is_number or place.bits or piece.start:
        raise UsageError("an offset can be added only to a pointer, or to an integer of its own; try without it")
    return Place(kind, (piece.plus(offset),))


def _type_at(kind: Entry | None, offset: int) -> Entry | None:
    """The number, pointer or string that begins at this offset in a value, or in an array of them, if any does."""
    if is_array(kind):
        return _type_at(bare_type(kind), offset)
    if kind is None or not size_of(kind) or kind.tag == "DW_TAG_union_type":
        return None
    if not is_record(kind) or (_string_offsets(kind) and not offset):
        return None if offset % size_of(kind) else kind
    for _, member, start in datatypes.members(kind):
        if 0 <= offset - start < size_of(bare_type(member)) and not datatypes.bits_of(member):
            return _type_at(bare_type(member), offset - start)
    return None


def _member(place: Place, name: str) -> Place:
    """Step to a member. `.` and `->` are the same: either goes through a pointer, or a reference to one."""
    for _ in range(2 if place.kind is not None and "reference" in place.kind.tag else 1):
        place = _dereference(place) if is_pointer(place.kind) else place
    if not is_record(place.kind):
        raise UsageError(f"{name} is asked of something that has no members; try the label without it")
    record = definition_of(place.kind)
    for member_name, member, offset in datatypes.members(record):
        if member_name == name:
            return place.part(bare_type(member), offset, datatypes.bits_of(member))
    title = name_of(record) or "the record"
    if "DW_AT_declaration" in record.attributes:
        raise UsageError(f"its DWARF only declares {title}; try an offset in bytes, as in *(arg0+8)")
    raise UsageError(f"{title} has no member {name}; try {_member_names(record) or 'the label without it'}")


def _recipe_for(place: Place, is_string: bool) -> Recipe:
    """Decide whether the value that a label ends at is shown as a number or as text, and how that is read."""
    kind = place.kind
    target = bare_type(kind) if is_pointer(kind) or is_array(kind) else None
    if is_array(kind):
        return _character_array(place, is_string or _is_character(target))
    if is_record(target) and (counted := _counted_string(place.pointee(target))):
        return counted
    if is_record(kind):
        return _counted_string(place) or _recipe_for(_leading_text(place, is_string), is_string)
    if is_string or _is_character(target):
        return place.number(WORD, Form.C_STRING)
    if encoding_of(kind) == Encoding.BOOLEAN and not place.bits:
        # In a register, Rust defines only the lowest bit.
        place = replace(place, bits=(0, 1))
    return place.number(datatypes.size_of(kind), _number_form(kind))


def _member_names(record: Entry) -> str:
    return ", ".join(name for name, _, _ in list(datatypes.members(record))[:30])


def _leading_text(place: Place, is_string: bool) -> Place:
    """str() of a record reads its first member, as it would with no DWARF, if that can be a C string."""
    for _, member, offset in datatypes.members(place.kind):
        kind = bare_type(member)
        if is_string and offset == 0 and (is_pointer(kind) or is_array(kind)):
            target = bare_type(kind)
            if target is None or encoding_of(target) in CHARACTERS:
                return replace(place, kind=kind)
    if names := _member_names(place.kind):
        raise UsageError(f"it names a whole record; try one of its members: {names}")
    raise UsageError("it names a whole record, and DWARF lists no members for that; try another parameter")


def _is_character(kind: Entry | None) -> bool:
    return encoding_of(kind) in CHARACTERS and name_of(kind) == "char"


def _character_array(place: Place, is_text: bool) -> Recipe:
    piece = place.head(1)
    length = datatypes.length_of(place.kind)
    if not is_text or not piece.in_memory or value_of(place.kind, "DW_AT_GNU_vector"):
        raise UsageError("it names a whole array; try * before it, or str(...) around it")
    # A last member of length 0 or 1 is the old way to write a flexible array.
    longest = min(length, LONGEST_READ) if length > 1 else LONGEST_READ
    return Recipe(piece.register, piece.loads, piece.offset, Form.C_STRING, longest=longest)


def _string_offsets(record: Entry) -> tuple[int, int] | None:
    """Where it has the address of its bytes, and their number."""
    found = {name: (member, offset) for name, member, offset in datatypes.members(record)}
    if name_of(record) == "String" and list(found) == ["vec"]:
        # How deep Rust's Vec keeps its one pointer differs by version.
        vector = bare_type(found["vec"][0])
        pointers = list(_pointer_offsets(vector))
        lengths = [at for name, _, at in datatypes.members(vector) if name == "len"]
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
