"""Compiling a label with the names and types that DWARF gives."""

from dataclasses import replace

from c2sys.errors import UsageError
from c2sys.probes.labels import datatypes
from c2sys.probes.labels.abi.signature import Signature, signature_of
from c2sys.probes.labels.datatypes import bare_type, is_array, is_pointer, is_record
from c2sys.probes.labels.places import Place
from c2sys.probes.labels.recipe import Recipe
from c2sys.probes.labels.showing import member_names, recipe_for
from c2sys.probes.labels.syntax import DEREFERENCE, Expression
from c2sys.symbols.binary import Binary
from c2sys.symbols.dwarf import Entry, name_of, value_of
from c2sys.symbols.tables import Symbol


def has_types(function: Entry) -> bool:
    """Not so for assembly, nor where there are only line tables."""
    has_parameters = any("formal_parameter" in child.tag for child in function.iter_children())
    return has_parameters or bare_type(function) is not None or bool(value_of(function, "DW_AT_prototyped"))


def compile_typed(expression: Expression, function: Entry, binary: Binary, symbol: Symbol) -> Recipe:
    place = _root(expression, signature_of(binary, symbol, function))
    for step in expression.steps:
        place = _dereference(place) if step == DEREFERENCE else _member(place, step)
    return recipe_for(place, expression.is_string)._replace(at_return=expression.at_return)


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
    return f"try {', '.join(usable)}" if usable else "none of its values can be read, so drop --label"


def _dereference(place: Place) -> Place:
    kind = place.kind
    if is_array(kind):
        return replace(place, kind=bare_type(kind))
    if is_record(kind):
        raise UsageError(f"* needs a pointer, not a record; try its members: {member_names(kind)}")
    return place.pointee(bare_type(kind) if is_pointer(kind) else None)


def _member(place: Place, name: str) -> Place:
    """`.` and `->` are the same: either goes through a pointer, or a reference to one."""
    for _ in range(2 if place.kind is not None and "reference" in place.kind.tag else 1):
        place = _dereference(place) if is_pointer(place.kind) else place
    if not is_record(place.kind):
        raise UsageError(f"{name} is asked of something that has no members; try the label without it")
    for member_name, member, offset in datatypes.members(place.kind):
        if member_name == name:
            return place.part(bare_type(member), offset, datatypes.bits_of(member))
    record = name_of(place.kind) or "the record"
    raise UsageError(f"{record} has no member {name}; try {member_names(place.kind) or 'a file that defines it'}")
