"""Rust promises no convention, and DWARF does not say which functions are `extern "C"`.

So a type is followed only if every rustc passes it alike, and if C's rules agree or no C function would take it.
"""

import re
from collections.abc import Iterator
from contextlib import suppress

from c2sys.arch import cpu
from c2sys.arch.passing import WORD, Field, Passing, Pieces, Scalar, Shape, Unsure, rules_of, scalar
from c2sys.labels import datatypes
from c2sys.labels.abi.described import Function
from c2sys.labels.abi.shapes import shape_of
from c2sys.labels.datatypes import bare_type, is_record, size_of
from c2sys.symbols.dwarf import Entry, name_of, value_of

# Tuples, wide pointers and the usual enums.
_ONLY_IN_RUST = ("(", "&", "*", "alloc::boxed::Box<", "Option<", "Result<")
# From this version on, a Result of an integer or a pointer is a pair like any other.
_MIXED_PAIRS = (1, 80)


def result(function: Function) -> Pieces:
    with suppress(Unsure):
        return _result(function, rules_of(cpu.name)())
    return ()


def arguments(function: Function) -> Iterator[Pieces]:
    """Place each parameter. Raises Unsure."""
    passing = rules_of(cpu.name)()
    if passing.result_address_is_argument:
        _result(function, passing)
    for parameter in function.parameters:
        kind = bare_type(parameter)
        if size_of(kind) > WORD and function.is_seen_through_pointer(parameter):
            yield passing.address_of(size_of(kind))
            continue
        pieces = _in_place(
            [(field, passing.argument(scalar(field.size, field.kind))) for field in _split(function, kind)]
        )
        if len({piece.in_memory for piece in pieces}) > 1 and not _is_only_in_rust(kind):
            raise Unsure  # C would put all of it on the stack.
        yield pieces


def _result(function: Function, passing: Passing) -> Pieces:
    kind = bare_type(function.entry)
    if kind is None:
        return ()
    size = size_of(kind)
    # A pair of 128-bit integers is large, but some versions return it in registers.
    if size > 2 * WORD and ((value_of(kind, "DW_AT_alignment") or 1) <= WORD or size > 4 * WORD):
        return passing.result(Shape(size, WORD, (), is_record=True, is_by_address=True))
    try:
        fields = _split(function, kind)
    except Unsure:
        if size > WORD:
            raise
        return ()  # It is in registers, one way or another.
    integers = [field for field in fields if field.kind is Scalar.INTEGER]
    registers = passing.result(scalar(2 * WORD))
    return _in_place([(field, (piece._replace(start=0),)) for field, piece in zip(integers, registers, strict=False)])


def _in_place(passed: list[tuple[Field, Pieces]]) -> Pieces:
    return tuple(piece._replace(start=field.offset, size=field.size) for field, pieces in passed for piece in pieces)


def _split(function: Function, kind: Entry | None) -> list[Field]:
    """The scalars, two at most, that are passed in place of a value."""
    size = size_of(kind)
    fields = sorted(set(_fields(function, kind)), key=lambda field: field.offset) if size <= 2 * WORD else None
    if fields is None or len(fields) > 2 or any(field.size > WORD or field.offset % field.size for field in fields):
        raise Unsure
    is_integral = all(field.kind is Scalar.INTEGER for field in fields)
    if len(fields) < 2:
        is_sure = size == sum(field.size for field in fields) and (is_integral or not is_record(kind))
    else:
        first, second = fields
        is_pair = first.offset == 0 and second.offset >= first.size and size == 2 * max(first.size, second.size)
        is_sure = is_pair and (_is_only_in_rust(kind) or (is_integral and second.offset == WORD))
    if not is_sure:
        raise Unsure
    return fields


def _is_only_in_rust(kind: Entry | None) -> bool:
    return (name_of(kind) or "").startswith(_ONLY_IN_RUST)


def _fields(function: Function, kind: Entry | None, base: int = 0) -> Iterator[Field]:
    if not size_of(kind):
        return
    if kind is None or datatypes.is_array(kind) or kind.tag == "DW_TAG_union_type":
        raise Unsure
    if not is_record(kind):
        yield from (field._replace(offset=base) for field in shape_of(kind).fields)
        return
    members = list(datatypes.parts(kind))
    for choice in (child for child in kind.iter_children() if child.tag == "DW_TAG_variant_part"):
        if not _is_usual_enum(function, kind):
            raise Unsure
        members += [member for each in (choice, *choice.iter_children()) for member in datatypes.parts(each)]
    for member in members:
        # Each variant is described as a record that spans the whole enum.
        yield from _fields(function, bare_type(member), base + (datatypes.offset_of(member) or 0))


def _is_usual_enum(function: Function, kind: Entry) -> bool:
    version = re.search(r"rustc version (\d+)\.(\d+)", function.producer)
    is_recent = version is not None and (int(version[1]), int(version[2])) >= _MIXED_PAIRS
    return (name_of(kind) or "").startswith(("Option<", "Result<") if is_recent else "Option<")
