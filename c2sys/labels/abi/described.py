"""What a function's DWARF says outright: its parameters, how it was built, and where each parameter is."""

import enum
import re
from collections.abc import Iterator
from functools import cached_property

from elftools.dwarf.dwarf_expr import DWARFExprOp
from elftools.dwarf.locationlists import LocationExpr, LocationParser

from c2sys.arch import cpu
from c2sys.arch.passing import WORD, Piece, Pieces
from c2sys.base.text import decode
from c2sys.labels.datatypes import CXX, bare_type, size_of
from c2sys.symbols.cfi import Expression, parse_expression
from c2sys.symbols.dwarf import Entry, lineage, spans, value_of
from c2sys.symbols.elf import tolerating_damage

GO, RUST = 0x16, 0x1C
# C89 to C23, Objective-C, and C++.
C_FAMILY = (1, 2, 0x0C, 0x1D, 0x2C, 0x3E, 0x10, 0x11, *CXX)
_CALL_FRAME_CFA = [0x9C]
# clang describes the calls that a function makes only when it optimises.
_ALL_CALLS = ("DW_AT_call_all_calls", "DW_AT_GNU_all_call_sites")


class Extent(enum.Enum):
    """Over how much of a function a variable's location holds."""

    THROUGHOUT = enum.auto()
    AT_ENTRY = enum.auto()
    LATER = enum.auto()
    NOWHERE = enum.auto()


class Function:
    """Describes one compiled instance of a function, seen from its first instruction."""

    def __init__(self, entry: Entry, address: int) -> None:
        self.entry = entry
        self.address = address
        unit = entry.cu.get_top_DIE()
        self.language: int | None = value_of(unit, "DW_AT_language")
        self.producer = decode(value_of(unit, "DW_AT_producer") or b"")
        self.is_by_gcc = self.producer.startswith("GNU ")
        # Any other frame base is a register as the prologue leaves it.
        self._has_fixed_frame_base = value_of(entry, "DW_AT_frame_base") == _CALL_FRAME_CFA

    @cached_property
    def parameters(self) -> list[Entry]:
        """List the parameters as this instance describes them, but in the source's order, which a clone loses."""
        own = {id(each): child for child in listed_parameters(self.entry) for each in lineage(child)}
        origin = next(each for each in lineage(self.entry) if "DW_AT_abstract_origin" not in each.attributes)
        # gcc describes a constructor once, with every hidden parameter that any of its variants has.
        return [
            own.get(id(child), child)
            for index, child in enumerate(listed_parameters(origin))
            if id(child) in own or not index or not value_of(child, "DW_AT_artificial")
        ]

    @cached_property
    def tracks_variables(self) -> bool:
        """Whether locations hold from the entry on. If not, they hold only after the prologue, even for a register."""
        if not self.is_by_gcc:
            return not (self.seems_unoptimised and any(map(self._is_in_frame, self.parameters)))
        levels = re.findall(r" -O(\w*)", self.producer)
        return levels[-1:] not in ([], ["0"]) and "-fno-var-tracking" not in self.producer.split()

    @cached_property
    def seems_unoptimised(self) -> bool:
        """Whether it keeps every parameter in memory. This is for LLVM, which does not record its options."""
        return not any(name in self.entry.attributes for name in _ALL_CALLS) and all(
            self._is_in_frame(each) or self.is_seen_through_pointer(each) or not size_of(bare_type(each))
            for each in self.parameters
        )

    def pieces(self, parameter: Entry) -> Pieces:
        """The pieces of a parameter that DWARF places, at the first instruction, where a caller can have put them."""
        steps, extent = first_location(parameter, self.address)
        pieces = tuple(self._pieces(steps, size_of(bare_type(parameter))))
        if extent is Extent.THROUGHOUT and self.tracks_variables:
            # gcc does not track the register that holds an argument's address, and names where that ends up.
            return tuple(each for each in pieces if not (self.is_by_gcc and each.in_memory and each.register != cpu.sp))
        return pieces if extent is Extent.AT_ENTRY else ()

    def stack_slot(self, parameter: Entry) -> Pieces:
        """A parameter's one place for the whole function, if that is in the caller's frame."""
        steps, extent = first_location(parameter, self.address)
        pieces = self._pieces(steps, size_of(bare_type(parameter))) if extent is Extent.THROUGHOUT else ()
        return tuple(piece for piece in pieces if piece.register == cpu.sp)

    def has_whole_location(self, parameter: Entry) -> bool:
        """Whether all of it is in one place at some time, rather than only the pieces that the function uses."""
        steps, _ = first_location(parameter, self.address)
        return bool(steps) and not any("piece" in step.op_name for step in steps)

    def _is_in_frame(self, parameter: Entry) -> bool:
        steps, extent = first_location(parameter, self.address)
        is_in_memory = extent is Extent.THROUGHOUT and bool(steps) and "breg" in steps[0].op_name
        return is_in_memory and self._register(steps[0], "DW_OP_breg") is None

    def is_seen_through_pointer(self, parameter: Entry) -> bool:
        """Whether the function reaches it through an address that it was given."""
        steps, _ = first_location(parameter, self.address)
        if len(steps) == 2:
            return bool(steps[1].op_name == "DW_OP_deref")
        base = steps[0].op_name if len(steps) == 1 and steps[0].args == [0] else ""
        return base.startswith("DW_OP_breg") and base != f"DW_OP_breg{cpu.dwarf_sp}"

    def _pieces(self, steps: Expression, size: int) -> Iterator[Piece]:
        start = 0
        pending: list[DWARFExprOp] = []
        for step in steps:
            if step.op_name == "DW_OP_bit_piece":
                return
            if step.op_name != "DW_OP_piece":
                pending.append(step)
                continue
            yield from self._piece(pending, start, step.args[0])
            start = start + step.args[0]
            pending = []
        if not start:
            yield from self._piece(pending, 0, size)

    def _piece(self, steps: Expression, start: int, size: int) -> Iterator[Piece]:
        if len(steps) != 1:
            return
        (step,) = steps
        if (register := self._register(step, "DW_OP_reg")) is not None and size <= WORD:
            yield Piece(start, size, register)
        elif (register := self._register(step, "DW_OP_breg")) is not None:
            yield Piece(start, size, register, offset=step.args[0], in_memory=True)
        elif step.op_name == "DW_OP_fbreg" and step.args[0] >= 0 and self._has_fixed_frame_base:
            yield Piece(start, size, cpu.sp, offset=cpu.call_push + step.args[0], in_memory=True)

    def _register(self, step: DWARFExprOp, operation: str) -> int | None:
        """The register that the step names, if arguments are passed in it."""
        number = step.op_name.removeprefix(operation)
        register = cpu.dwarf_registers[int(number) :][:1] if number.isdigit() else ()
        passed = cpu.go_arguments if self.language == GO else cpu.arguments
        return register[0] if register and register[0] in passed else None


def listed_parameters(function: Entry) -> Iterator[Entry]:
    for child in function.iter_children():
        if child.tag == "DW_TAG_formal_parameter":
            yield child
        elif child.tag == "DW_TAG_GNU_formal_parameter_pack":
            yield from child.iter_children()


def first_location(variable: Entry, address: int) -> tuple[Expression, Extent]:
    """Where it is at this address or, failing that, where it first is."""
    attribute = variable.attributes.get("DW_AT_location")
    unit = variable.cu
    with tolerating_damage("a DWARF location"):
        parser = LocationParser(unit.dwarfinfo.location_lists())
        found = parser.parse_from_attribute(attribute, unit["version"], variable) if attribute else []
        if isinstance(found, LocationExpr):
            return parse_expression(found.loc_expr), Extent.THROUGHOUT
        rows = list(spans(found, unit))
        for low, high, row in rows:
            if low <= address < max(high, low + 1):
                return parse_expression(row.loc_expr), Extent.AT_ENTRY
        if rows:
            return parse_expression(rows[0][2].loc_expr), Extent.LATER
    return [], Extent.NOWHERE
