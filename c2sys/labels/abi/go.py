"""Go's register convention: each field of a value takes a register, or else the whole value goes on the stack."""

import re
from collections.abc import Iterator

from c2sys.arch import cpu
from c2sys.arch.passing import WORD, Field, Piece, Pieces, Scalar, round_up
from c2sys.labels import datatypes
from c2sys.labels.abi.described import Function, listed_parameters
from c2sys.labels.datatypes import Encoding, bare_type, encoding_of, size_of
from c2sys.symbols.dwarf import Entry, name_of, value_of

# From this version on, a generic method takes its dictionary after its receiver.
_RECEIVER_FIRST = 20


class _Frame:
    """Deals out registers and stack to a function's arguments, or to its results."""

    def __init__(self, stack: int = 0) -> None:
        self.stack = stack
        self._integers = 0
        self._floats = 0
        # The caller also leaves room for the function to save each argument that is in registers.
        self.spill = 0

    def take(self, kind: Entry | None) -> Pieces:
        size = size_of(kind)
        fields = _fields(kind)
        if size and fields is not None:
            pieces = _in_registers(fields, cpu.go_arguments[self._integers :])
            integers = sum(field.kind is Scalar.INTEGER for field in fields)
            floats = self._floats + len(fields) - integers
            if len(pieces) == integers and floats <= cpu.go_float_argument_count:
                self._integers, self._floats = self._integers + integers, floats
                self.spill = round_up(self.spill, _alignment(kind)) + size
                return pieces
        offset = round_up(self.stack, _alignment(kind))
        self.stack = offset + size
        return (Piece(0, size, cpu.sp, offset=cpu.go_stack_arguments + offset, in_memory=True),)


def parameters(function: Function, are_results: bool = False) -> list[Entry]:
    """List the parameters, or else the results, each once: the compiler lists some of them twice."""
    listed = {name_of(each): each for each in listed_parameters(function.entry)}
    return [each for each in listed.values() if bool(value_of(each, "DW_AT_variable_parameter")) == are_results]


def uses_registers(function: Function) -> bool:
    return "regabi" in function.producer


def result(function: Function) -> tuple[Entry | None, Pieces]:
    """The type and the place of the first result."""
    kinds = [bare_type(each) for each in parameters(function, are_results=True)]
    pieces = _Frame().take(kinds[0]) if kinds and uses_registers(function) else ()
    return next(iter(kinds), None), tuple(piece for piece in pieces if not piece.in_memory)


def arguments(function: Function, argument_size: int | None) -> list[Pieces]:
    """Place each parameter. `argument_size` is the runtime's record of the room that they all take."""
    listed = parameters(function)
    if not uses_registers(function):
        return [function.pieces(parameter) for parameter in listed]
    frame = _Frame()
    found = []
    dictionary = _dictionary_position(function)
    for index, parameter in enumerate(listed):
        if index == dictionary:
            frame.take(None)
        found.append(frame.take(bare_type(parameter)))
    if dictionary == len(listed):
        frame.take(None)
    results = _Frame(round_up(frame.stack, WORD))
    for each in parameters(function, are_results=True):
        results.take(bare_type(each))
    # Older compilers leave out the parameters that have no name, and this is the only sign of them.
    is_complete = round_up(results.stack, WORD) + round_up(frame.spill, WORD) == argument_size
    described = [_described(function, parameter) for parameter in listed]
    agrees = all(own == pieces for own, pieces in zip(described, found, strict=True) if own)
    return found if is_complete and agrees else described


def _dictionary_position(function: Function) -> int | None:
    """An instance of a generic function has one more argument, which DWARF lists only in unoptimised code."""
    name = name_of(function.entry) or ""
    after_types = name.rpartition("]")[2]
    if "[go.shape." not in name or re.search(r"\.(func|gowrap|deferwrap)\d|-range\d|-fm", after_types):
        return None
    if ".dict" in map(name_of, parameters(function)):
        return None
    version = re.search(r"go1\.(\d+)", function.producer)
    return int(bool(after_types) and (version is None or int(version[1]) >= _RECEIVER_FIRST))


def _described(function: Function, parameter: Entry) -> Pieces:
    """Go's DWARF leaves out padding and unused fields, so it is believed only if it names every register."""
    fields = _fields(bare_type(parameter)) or []
    registers = tuple(piece.register for piece in function.pieces(parameter) if not piece.in_memory)
    is_whole = len(registers) == sum(field.kind is Scalar.INTEGER for field in fields)
    return _in_registers(fields, registers) if is_whole else ()


def _in_registers(fields: list[Field], registers: tuple[int, ...]) -> Pieces:
    integers = [field for field in fields if field.kind is Scalar.INTEGER]
    return tuple(Piece(each.offset, each.size, register) for each, register in zip(integers, registers, strict=False))


def _fields(kind: Entry | None, base: int = 0) -> list[Field] | None:
    """The scalars of a type, or None if it holds an array of several elements, which no register takes."""
    size = size_of(kind)
    encoding = encoding_of(kind)
    if not size:
        return []
    if datatypes.is_array(kind):
        return _fields(bare_type(kind), base) if datatypes.length_of(kind) == 1 else None
    if datatypes.is_record(kind):
        inner = [_fields(each, base + offset) for each, offset in _members(kind)]
        return None if None in inner else [field for fields in inner for field in fields or ()]
    if encoding == Encoding.COMPLEX:
        return [Field(base + offset, size // 2, Scalar.FLOAT) for offset in (0, size // 2)]
    return [Field(base, size, Scalar.FLOAT if encoding == Encoding.FLOAT else Scalar.INTEGER)]


def _members(record: Entry) -> Iterator[tuple[Entry | None, int]]:
    return ((bare_type(member), datatypes.offset_of(member) or 0) for member in datatypes.parts(record))


def _alignment(kind: Entry | None) -> int:
    if datatypes.is_array(kind):
        return _alignment(bare_type(kind))
    if datatypes.is_record(kind):
        return max((_alignment(each) for each, _ in _members(kind)), default=1)
    return size_of(kind) // (2 if encoding_of(kind) == Encoding.COMPLEX else 1)
