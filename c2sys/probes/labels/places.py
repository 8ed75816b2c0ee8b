"""DWARF types, and where a parameter is when its function begins."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

from elftools.dwarf.locationlists import LocationExpr, LocationParser

from c2sys.arch import cpu
from c2sys.symbols.cfi import parse_expression
from c2sys.symbols.dwarf import Dwarf, Entry, lineage, name_of, spans, type_of, value_of

POINTERS = ("DW_TAG_pointer_type", "DW_TAG_reference_type", "DW_TAG_rvalue_reference_type")
RECORDS = ("DW_TAG_structure_type", "DW_TAG_class_type", "DW_TAG_union_type")
FLOAT_ENCODING = 4
_QUALIFIERS = (
    "DW_TAG_typedef",
    "DW_TAG_const_type",
    "DW_TAG_volatile_type",
    "DW_TAG_restrict_type",
    "DW_TAG_atomic_type",
)


@dataclass(frozen=True)
class Place:
    """A value of some type: in consecutive registers, or in memory that `loads` and `offset` lead to."""

    kind: Entry | None
    registers: tuple[int, ...]
    in_memory: bool = False
    loads: tuple[int, ...] = ()
    offset: int = 0
    bit_field: tuple[int, int] | None = None

    def pointee(self, kind: Entry | None) -> "Place":
        loads = (*self.loads, self.offset) if self.in_memory else ()
        return Place(kind, self.registers[:1], True, loads)

    def part(self, kind: Entry | None, offset: int) -> "Place | None":
        if self.in_memory:
            return replace(self, kind=kind, offset=self.offset + offset)
        registers = self.registers[offset // 8 :]
        return Place(kind, registers) if registers and offset % 8 == 0 else None


def bare_type(entry: Entry) -> Entry | None:
    """The type of an entry without typedefs and qualifiers; None for void."""
    kind = type_of(entry)
    while kind is not None and kind.tag in _QUALIFIERS:
        kind = type_of(kind)
    return kind


def size_of(kind: Entry | None) -> int:
    return 8 if kind is None else int(value_of(kind, "DW_AT_byte_size") or 8)


def is_float(kind: Entry | None) -> bool:
    return kind is not None and value_of(kind, "DW_AT_encoding") == FLOAT_ENCODING


def members(record: Entry, base: int = 0) -> Iterator[tuple[str, Entry, int]]:
    """Each with its offset, those of base classes and anonymous members included."""
    for child in record.iter_children():
        if child.tag in ("DW_TAG_member", "DW_TAG_inheritance") and "DW_AT_declaration" not in child.attributes:
            offset = value_of(child, "DW_AT_data_member_location") or 0
            if not isinstance(offset, int):
                continue
            if name := name_of(child):
                yield name, child, base + offset
            elif (inner := bare_type(child)) is not None:
                yield from members(inner, base + offset)


def parameters(function: Entry) -> list[Entry]:
    """In the order of the source, which a clone does not keep; each as this instance describes it."""

    def listed(entry: Entry) -> list[Entry]:
        return [child for child in entry.iter_children() if child.tag == "DW_TAG_formal_parameter"]

    own = {each.offset: child for child in listed(function) for each in lineage(child)}
    origin = function
    while "DW_AT_abstract_origin" in origin.attributes:
        origin = origin.get_DIE_from_attribute("DW_AT_abstract_origin")
    return [own.get(child.offset, child) for child in listed(origin)]


def described_place(dwarf: Dwarf, parameter: Entry, address: int) -> Place | None:
    """Where DWARF puts the parameter at this address, as far as that is in general registers."""
    steps = _location(dwarf, parameter, address)
    registers: list[int] = []
    for step, piece in zip_longest(steps[::2], steps[1::2]):
        number = step.op_name.removeprefix("DW_OP_reg")
        if not number.isdigit() or int(number) >= len(cpu.dwarf_registers):
            break
        if piece and (piece.op_name != "DW_OP_piece" or piece.args[0] > 8):
            break
        registers.append(cpu.dwarf_registers[int(number)])
        if piece and piece.args != [8]:
            break  # What follows does not begin a word.
    return Place(bare_type(parameter), tuple(registers)) if registers else None


def _location(dwarf: Dwarf, parameter: Entry, address: int) -> list[Any]:
    attribute = parameter.attributes.get("DW_AT_location")
    if attribute is None:
        return []
    found = LocationParser(dwarf.info.location_lists()).parse_from_attribute(
        attribute, parameter.cu["version"], parameter
    )
    if isinstance(found, LocationExpr):
        # One place for the whole function may hold only after the prologue has moved the value there.
        steps = parse_expression(found.loc_expr)
        passed = {f"DW_OP_reg{cpu.dwarf_registers.index(register)}" for register in (*cpu.arguments, *cpu.go_arguments)}
        return steps if all(step.op_name in (*passed, "DW_OP_piece") for step in steps) else []
    rows = (row for low, high, row in spans(list(found), parameter.cu) if low <= address < max(high, low + 1))
    return next((parse_expression(row.loc_expr) for row in rows), [])


def is_in_frame(parameter: Entry) -> bool:
    """Whether it has one stack slot for the whole function, as every parameter has in unoptimised code."""
    attribute = parameter.attributes.get("DW_AT_location")
    if attribute is None or not isinstance(attribute.value, list):
        return False
    return any(step.op_name.startswith(("DW_OP_fbreg", "DW_OP_breg")) for step in parse_expression(attribute.value)[:1])
