"""pyelftools' reader of DWARF, taught the two kinds of unit that it lacks: DWARF 5's type units, and split units."""

import inspect
import struct
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from io import BytesIO
from itertools import islice
from operator import itemgetter
from typing import Any

from elftools.construct.lib.container import Container
from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo

from c2sys.symbols.elf import ElfFile
from c2sys.symbols.tables import occurrences

# pyelftools' entries and units.
Entry = Any
Unit = Any

_SECTIONS = [name.removesuffix("_sec") for name in inspect.signature(DWARFInfo).parameters][1:]
_UNUSED = ("debug_frame", "eh_frame", "debug_pubtypes", "debug_pubnames", "debug_sup", "gnu_debugaltlink")
_TYPE_UNITS = ("DW_UT_type", "DW_UT_split_type")
_MOST_STRINGS = 50
# gcc writes a string in place if that takes no more room than a reference to it.
_LONGEST_INLINE_STRING = 4
# DWARF 4 had these as an extension.
_STANDARD_FORMS = {"DW_FORM_GNU_addr_index": "DW_FORM_addrx", "DW_FORM_GNU_str_index": "DW_FORM_strx"}
# The columns of a package's index, by the index's version.
_COMMON_COLUMNS = {1: "debug_info", 3: "debug_abbrev", 6: "debug_str_offsets"}
_COLUMNS = {2: _COMMON_COLUMNS, 5: _COMMON_COLUMNS | {5: "debug_loclists", 8: "debug_rnglists"}}


class Units(DWARFInfo):
    """Reads the units of one file. `sections` has the bytes that they are read from."""

    def __init__(self, sections: dict[str, bytes]) -> None:
        self.sections = {name: sections.get(name, b"") for name in _SECTIONS}
        described = [
            DebugSectionDescriptor(BytesIO(data), name, 0, len(data), 0) if data else None
            for name, data in self.sections.items()
        ]
        super().__init__(DwarfConfig(True, "x64", 8), *described)
        self._tables: dict[str, list[tuple[int, Unit]]] = {}

    @classmethod
    def of(cls, elf: ElfFile) -> "Units":
        return cls({name: elf.contents(elf.section(f".{name}")) for name in _SECTIONS if name not in _UNUSED})

    def naming(self, name: str) -> Iterator[Unit]:
        """The units whose bytes suggest that they have the name. Parsing them all would take minutes."""
        seen: set[int] = set()
        for unit in self._mentions(name.encode() + b"\0"):
            if unit.cu_offset not in seen:
                seen.add(unit.cu_offset)
                yield unit

    def _mentions(self, string: bytes) -> Iterator[Unit]:
        info = self.sections["debug_info"]
        for offset in islice(occurrences(self.sections["debug_str"], string), _MOST_STRINGS):
            yield from map(self.get_CU_containing, occurrences(info, struct.pack("<I", offset)))
            for position in occurrences(self.sections["debug_str_offsets"], struct.pack("<I", offset)):
                yield from self.owning(position, "DW_AT_str_offsets_base")
        if len(string) <= _LONGEST_INLINE_STRING:
            yield from map(self.get_CU_containing, occurrences(info, string))

    def owning(self, position: int, base: str) -> list[Unit]:
        """The unit, if any, whose table holds this position. The attribute `base` says where each table begins."""
        if base not in self._tables:
            tops = (unit.get_top_DIE() for unit in self.iter_CUs() if not is_type_unit(unit))
            tables = [(top.attributes[base].value, top.cu) for top in tops if base in top.attributes]
            self._tables[base] = sorted(tables, key=itemgetter(0))
        index = bisect_right(self._tables[base], position, key=itemgetter(0))
        return [self._tables[base][index - 1][1]] if index else []

    def get_DIE_by_sig8(self, sig8: int) -> Entry:
        if unit := self._type_units.get(sig8):
            return unit.get_DIE_from_refaddr(unit.cu_offset + unit["type_offset"])
        return super().get_DIE_by_sig8(sig8)

    @cached_property
    def _type_units(self) -> dict[int, Unit]:
        return {unit["type_signature"]: unit for unit in self.iter_CUs() if is_type_unit(unit)}


class SplitUnits(Units):
    """Reads what -gsplit-dwarf moved out of one unit of a binary, which keeps only a skeleton."""

    def __init__(self, sections: dict[str, bytes], skeleton: Unit) -> None:
        attributes = {name: each.value for name, each in skeleton.get_top_DIE().attributes.items()}
        own = skeleton.dwarfinfo.sections
        is_standard = skeleton["version"] >= 5
        ranges = b"" if is_standard else own["debug_ranges"][attributes.get("DW_AT_GNU_ranges_base", 0) :]
        # Before DWARF 5, a split unit's location lists have a format that pyelftools would misread.
        super().__init__(sections | {"debug_addr": own["debug_addr"], "debug_ranges": ranges, "debug_loc": b""})
        length_size = skeleton.structs.initial_length_field_size()
        self._implied = {
            "DW_AT_low_pc": attributes.get("DW_AT_low_pc", 0),
            "DW_AT_addr_base": attributes.get("DW_AT_addr_base", attributes.get("DW_AT_GNU_addr_base", 0)),
            # Each table begins right after its header.
            "DW_AT_str_offsets_base": length_size + 4 if is_standard else 0,
            "DW_AT_loclists_base": length_size + 8,
            "DW_AT_rnglists_base": length_size + 8,
        }
        self._completed: set[int] = set()

    def get_abbrev_table(self, offset: int) -> Any:
        """Add the implied attributes to the unit's own entry, which is where pyelftools looks for them."""
        table = super().get_abbrev_table(offset)
        if offset not in self._completed:
            self._completed.add(offset)
            for declaration in table._abbrev_map.values():
                self._complete(declaration["tag"], declaration["attr_spec"])
        return table

    def _complete(self, tag: object, attributes: list[Any]) -> None:
        for attribute in attributes:
            attribute.form = _STANDARD_FORMS.get(attribute.form, attribute.form)
        if tag in ("DW_TAG_compile_unit", "DW_TAG_type_unit"):
            for name, value in self._implied.items():
                attributes.append(Container(name=name, form="DW_FORM_implicit_const", value=value))


def is_type_unit(unit: Unit) -> bool:
    return unit.header.get("unit_type") in _TYPE_UNITS


def split_name(unit: Unit) -> bytes | None:
    """The file that has the rest of it, if it is a skeleton."""
    attributes = unit.get_top_DIE().attributes
    return next(
        (attributes[name].value for name in ("DW_AT_dwo_name", "DW_AT_GNU_dwo_name") if name in attributes), None
    )


def split_unit(skeleton: Unit, elf: ElfFile) -> Unit | None:
    """The rest of a skeleton, from a .dwo file or a package of them. None if that is of another build."""
    # With type units, a .dwo file has several sections of one name.
    sections = {
        name: b"".join(elf.contents(each) for each in elf.sections if each.name == f".{name}.dwo") for name in _SECTIONS
    }
    if index := elf.contents(elf.section(".debug_cu_index")):
        sections |= {name: sections[name][start:end] for name, start, end in _shares(index, _identity(skeleton))}
    units = SplitUnits(sections, skeleton).iter_CUs()
    return next((unit for unit in units if not is_type_unit(unit) and _identity(unit) == _identity(skeleton)), None)


def _identity(unit: Unit) -> int:
    return int(unit["dwo_id"] if unit["version"] >= 5 else unit.get_top_DIE().attributes["DW_AT_GNU_dwo_id"].value)


def _shares(index: bytes, identity: int) -> Iterator[tuple[str, int, int]]:
    """The part of each section of a package that belongs to one unit."""
    version, columns, units, slots = struct.unpack_from("<H2xIII", index)
    identities = struct.unpack_from(f"<{slots}Q", index, 16)
    words = struct.unpack_from(f"<{slots + (1 + 2 * units) * columns}I", index, 16 + 8 * slots)
    row = words[identities.index(identity)]
    table = words[slots:]
    for column, kind in enumerate(table[:columns]):
        if name := _COLUMNS[version].get(kind):
            start, size = table[row * columns + column], table[(units + row) * columns + column]
            yield name, start, start + size
