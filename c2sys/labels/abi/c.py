"""C and C++: the CPU's own convention, for as long as every type so far leaves no doubt."""

from collections.abc import Iterator
from contextlib import suppress

from c2sys.arch import cpu
from c2sys.arch.passing import WORD, Pieces, Shape, Unsure, rules_of, scalar
from c2sys.labels.abi.described import Function
from c2sys.labels.abi.shapes import shape_of
from c2sys.labels.datatypes import bare_type, is_record, size_of
from c2sys.symbols import names
from c2sys.symbols.dwarf import Entry
from c2sys.symbols.tables import Symbol


def result(function: Function) -> Pieces:
    with suppress(Unsure):
        return rules_of(cpu.name)().result(_shape(function, bare_type(function.entry)))
    return ()


def arguments(function: Function) -> Iterator[Pieces]:
    """Place each parameter, and then without end the integers that `...` may take. Raises Unsure."""
    passing = rules_of(cpu.name)()
    returned = bare_type(function.entry)
    if returned is not None and passing.result_address_is_argument:
        passing.result(_shape(function, returned))
    for parameter in function.parameters:
        kind = bare_type(parameter)
        shape = _shape(function, kind)
        if shape.is_by_address is None and function.is_seen_through_pointer(parameter):
            yield passing.address_of(size_of(kind))
        else:
            yield passing.argument(shape)
    while True:
        yield passing.argument(scalar(WORD))


def mangled_parameter_count(symbol: Symbol) -> int:
    """Count the parameters that a C++ name declares. Any other name has 0."""
    name = names.demangle(names.split_clone(symbol)[0], parameters=True)
    listed = ""
    depth = 0
    for character in reversed(name[: name.rfind(")") + 1]):
        depth += (character in ")>]}") - (character in "(<[{")
        if not depth:
            break
        listed += character if depth == 1 else ""
    # What is left is the last pair of brackets, backwards, without all that is nested in it.
    return sum(each.strip(" )") not in ("", "...") for each in listed.split(","))


def _shape(function: Function, kind: Entry | None) -> Shape:
    shape = shape_of(kind)
    # Strict DWARF 4 cannot say that a destructor is `= default`.
    is_mute = function.is_by_gcc and "-gstrict-dwarf" in function.producer and function.entry.cu["version"] < 5
    return shape._replace(is_by_address=None) if is_mute and is_record(kind) and shape.is_by_address else shape
