"""DWARF types, and where a parameter is when its function begins."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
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
    """Where DWARF puts the parameter at this address, if that is in general registers."""
    steps, kind = _location(dwarf, parameter, address), bare_type(parameter)
    names = [step.op_name for step in steps if step.op_name != "DW_OP_piece"]
    numbers = [int(name[9:]) for name in names if name.startswith("DW_OP_reg") and name[9:].isdigit()]
    is_in_words = len(numbers) == 1 or all(step.args == [8] for step in steps if step.op_name == "DW_OP_piece")
    if numbers and len(numbers) == len(names) and max(numbers) < len(cpu.dwarf_registers) and is_in_words:
        return Place(kind, tuple(cpu.dwarf_registers[number] for number in numbers))
    return None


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


def conventional_place(function: Entry, wanted: Entry) -> Place | None:
    """By the C calling convention. Records passed or returned by value make that uncertain: None."""
    result = bare_type(function)
    if result is not None and result.tag in RECORDS:
        return None
    integers = floats = 0
    for parameter in parameters(function):
        kind = bare_type(parameter)
        if kind is None or kind.tag in RECORDS or size_of(kind) > 8 or floats > cpu.float_argument_count:
            return None
        if parameter is wanted and not is_float(kind):
            if integers < len(cpu.arguments):
                return Place(kind, (cpu.arguments[integers],))
            return Place(kind, (cpu.sp,), True, offset=cpu.call_push + 8 * (integers - len(cpu.arguments)))
        floats += is_float(kind)
        integers += not is_float(kind)
    return None
