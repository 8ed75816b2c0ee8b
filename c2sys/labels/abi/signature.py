"""A function's parameters and its result, each with a place only if that is beyond doubt.

DWARF often knows only where the prologue saves a parameter. The calling convention then says where it came in,
unless the compiler was free to use another, or DWARF shows that it did.
"""

from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from c2sys.arch import cpu
from c2sys.arch.code import GLOBALS
from c2sys.arch.passing import WORD, Piece, Pieces, Unsure
from c2sys.base.words import signed
from c2sys.labels.abi import c, go, rust
from c2sys.labels.abi.described import C_FAMILY, GO, RUST, Function
from c2sys.labels.datatypes import INTEGERS, Encoding, bare_type, encoding_of, size_of
from c2sys.labels.places import Place, locate
from c2sys.symbols import names
from c2sys.symbols.binary import Binary, per_binary
from c2sys.symbols.dwarf import Entry, name_of, value_of
from c2sys.symbols.tables import Symbol

_NORMAL_CALL = 1
_OLD_STYLE_LANGUAGES = (1, 2, 0x0C, 0x1D, 0x2C)


class Signature(NamedTuple):
    """What a label can start from. A place with no pieces cannot be read."""

    parameters: list[tuple[str | None, Place]]
    result: Place
    # What `...` takes, if those are all integers or pointers.
    further: list[Place]
    # If not, the parameters have their names, but their positions are unknown.
    is_complete: bool = True


@per_binary
def signature_of(binary: Binary, symbol: Symbol, entry: Entry) -> Signature:
    function = Function(entry, symbol.address)
    if function.language == GO:
        return _go_signature(function, binary)
    is_complete = not _lacks_parameters(function, symbol)
    planned = _planned(function, symbol) if is_complete else []
    found = [
        (name_of(parameter), Place(bare_type(parameter), _pieces(function, parameter, planned[index : index + 1])))
        for index, parameter in enumerate(function.parameters)
        # A constructor's hidden arguments differ between its variants, so argN does not count them.
        if not index or not value_of(parameter, "DW_AT_artificial")
    ]
    is_variadic = any(child.tag == "DW_TAG_unspecified_parameters" for child in entry.iter_children())
    further = [Place(None, pieces) for pieces in planned[len(function.parameters) :] if is_variadic]
    return Signature(found, Place(bare_type(entry), _result(function, symbol)), further, is_complete)


def _go_signature(function: Function, binary: Binary) -> Signature:
    size = binary.go.argument_size(function.address) if binary.go and binary.is_go(function.address) else None
    found = zip(go.parameters(function), go.arguments(function, size), strict=True)
    parameters = [(name_of(each), Place(bare_type(each), pieces)) for each, pieces in found]
    return Signature(parameters, Place(*go.result(function)), [])


def _lacks_parameters(function: Function, symbol: Symbol) -> bool:
    """Unoptimised, clang leaves out an unused object that is passed by address. The mangled name still has it."""
    if function.is_by_gcc or function.language == RUST:
        return False
    declared = c.mangled_parameter_count(symbol)
    return declared > sum(not value_of(each, "DW_AT_artificial") for each in function.parameters)


def _pieces(function: Function, parameter: Entry, planned: list[Pieces]) -> Pieces:
    kind = bare_type(parameter)
    is_old_style = function.language in _OLD_STYLE_LANGUAGES and not value_of(function.entry, "DW_AT_prototyped")
    if is_old_style and encoding_of(kind) == Encoding.FLOAT and size_of(kind) == 4:
        return ()  # It comes as a double.
    described = function.pieces(parameter)
    if function.is_by_gcc:
        return planned[0] if planned else described or _constant(parameter)
    # LLVM has callers pass rubbish for whatever the function does not use, and gives that no location.
    return described or (planned[0] if planned and function.has_whole_location(parameter) else ())


def _constant(parameter: Entry) -> Pieces:
    """gcc clones a function for the value that its callers pass. That is an offset from a global at address 0."""
    attribute = parameter.attributes.get("DW_AT_const_value")
    is_integer = attribute and isinstance(attribute.value, int) and encoding_of(bare_type(parameter)) in INTEGERS
    return (Piece(0, WORD, GLOBALS, offset=signed(attribute.value)),) if is_integer else ()


def _planned(function: Function, symbol: Symbol) -> list[Pieces]:
    """Where the convention puts each argument, up to the first that is in doubt."""
    planned: list[Pieces] = []
    if _keeps_convention(function, symbol):
        arguments = rust.arguments(function) if function.language == RUST else c.arguments(function)
        with suppress(Unsure):
            for pieces in islice(arguments, len(function.parameters) + 2 * len(cpu.arguments)):
                planned.append(pieces)
    for parameter, pieces in zip(function.parameters, planned, strict=False):
        if not _agree(function.pieces(parameter) or function.stack_slot(parameter), pieces):
            return []  # gcc does not mention an attribute such as ms_abi.
    return planned


def _agree(described: Pieces, planned: Pieces) -> bool:
    pairs = ((locate(described, piece.start), locate(planned, piece.start)) for piece in described)
    return all(
        ours is None or theirs is None or ours._replace(size=0) == theirs._replace(size=0) for theirs, ours in pairs
    )


def _has_known_convention(function: Function) -> bool:
    """LLVM marks a function whose arguments or result it has dropped, as well as one with a convention of its own."""
    is_known = function.language in (*C_FAMILY, RUST) and not function.producer.startswith("zig")
    return is_known and value_of(function.entry, "DW_AT_calling_convention") in (None, _NORMAL_CALL)


def _keeps_convention(function: Function, symbol: Symbol) -> bool:
    if names.is_reshaped(symbol) or not _has_known_convention(function):
        return False
    # gcc renames a function whose arguments it changes. LLVM does not, but leaves alone one that others may call.
    return function.is_by_gcc or _is_public(function, symbol) or function.seems_unoptimised


def _is_public(function: Function, symbol: Symbol) -> bool:
    return symbol.is_global and function.language != RUST


def _result(function: Function, symbol: Symbol) -> Pieces:
    if names.may_lack_result(symbol) or not _has_known_convention(function):
        return ()
    pieces = rust.result(function) if function.language == RUST else c.result(function)
    # LLVM does not give back the address of a result in memory if it knows that no caller looks at it.
    gives_address = function.is_by_gcc or _is_public(function, symbol)
    return tuple(piece for piece in pieces if gives_address or not piece.in_memory)
