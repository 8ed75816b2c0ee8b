"""Finding the frame description entry (FDE) of an address in .eh_frame or .debug_frame.

pyelftools parses a whole section or nothing, which takes a minute for a large program. So each FDE is
looked up in an index, and handed to it with its common entry (CIE) as a section of two entries.
"""

import struct
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from io import BytesIO
from typing import Any

from elftools.dwarf.callframe import FDE, CallFrameInfo
from elftools.dwarf.structs import DWARFStructs

from c2sys.symbols.elf import PT_GNU_EH_FRAME, ElfFile, tolerating_damage

_USUAL_INDEX = b"\x01\x1b\x03\x3b"  # Version 1; 32-bit offsets, relative to the index.
_INDEX_HEADER = struct.Struct("<4xiI")
_LONGEST_ENTRY = 1 << 18
_DEBUG_FRAME_CIE = 0xFFFFFFFF
_DW_CFA_GNU_ARGS_SIZE = 0x2E

# pyelftools' row of an unwind table: "pc", "cfa", and a rule for each register by its number.
Row = dict[Any, Any]


def structs() -> DWARFStructs:
    return DWARFStructs(little_endian=True, dwarf_format=32, address_size=8)


class Fde:
    """The unwind table of one function."""

    def __init__(self, entry: Any) -> None:
        self._entry = entry
        self.start = int(entry["initial_location"])
        self.end = self.start + int(entry["address_range"])

    def row_at(self, address: int) -> Row | None:
        index = bisect_right(self._rows, address, key=lambda row: row["pc"]) - 1
        return self._rows[index] if index >= 0 else None

    @cached_property
    def _rows(self) -> list[Row]:
        # pyelftools parses DW_CFA_GNU_args_size, then fails on it. It says nothing about the frame.
        self._entry.instructions = [each for each in self._entry.instructions if each.opcode != _DW_CFA_GNU_ARGS_SIZE]
        with tolerating_damage("an unwind table"):
            return list(self._entry.get_decoded().table)
        return []


class FdeIndex:
    """The FDEs of one section, each parsed when it is first asked for.

    `address` is that of .eh_frame, or None for .debug_frame. `starts` holds the functions' addresses in order, and
    `places` those of their FDEs, both relative to `base`.
    """

    def __init__(
        self, data: bytes, address: int | None, starts: Sequence[int], places: Sequence[int], base: int = 0
    ) -> None:
        self._data, self._is_eh_frame, self._address = data, address is not None, address or 0
        self._starts, self._places, self._base = starts, places, base
        self._parsed: dict[int, Fde | None] = {}
        self._common: dict[bytes, dict[int, Any]] = {}

    def covering(self, address: int) -> Fde | None:
        index = bisect_right(self._starts, address - self._base) - 1
        if index < 0:
            return None
        if index not in self._parsed:
            self._parsed[index] = self._parse(self._base + self._places[index] - self._address)
        fde = self._parsed[index]
        return fde if fde and fde.start <= address < fde.end else None

    def _parse(self, offset: int) -> Fde | None:
        with tolerating_damage("an FDE"):
            fde = self._entry(offset)
            pointer = int.from_bytes(fde[4:8], "little")
            cie = self._entry(offset + 4 - pointer if self._is_eh_frame else pointer)
            new_pointer = len(cie) + 4 if self._is_eh_frame else 0
            pair = cie + fde[:4] + new_pointer.to_bytes(4, "little") + fde[8:]
            # The FDE keeps its address, to which its function's is relative.
            address = self._address + offset - len(cie)
            section = CallFrameInfo(BytesIO(pair), len(pair), address, structs(), self._is_eh_frame)
            # Thousands of FDEs share a CIE, and parsing that is half the work. pyelftools has no public way to skip it.
            section._entry_cache.update(self._common.get(cie, {}))
            common, *_, entry = section.get_entries()
            self._common[cie] = {0: common}
            if isinstance(entry, FDE):
                return Fde(entry)
        return None

    def _entry(self, offset: int) -> bytes:
        size = 4 + int.from_bytes(self._data[offset : offset + 4], "little")
        if offset < 0 or not 8 <= size <= min(_LONGEST_ENTRY, len(self._data) - offset):
            raise ValueError(f"no entry fits at offset {offset:#x}")
        return self._data[offset : offset + size]


def eh_frame_index(elf: ElfFile) -> FdeIndex | None:
    """The linker's index from .eh_frame_hdr, or else one made by scanning .eh_frame."""
    header, section = elf.segment(PT_GNU_EH_FRAME), elf.section(".eh_frame")
    raw = elf.read_file(header.offset, header.file_size) if header else b""
    if header and raw.startswith(_USUAL_INDEX) and len(raw) >= _INDEX_HEADER.size:
        distance, count = _INDEX_HEADER.unpack_from(raw)
        start, table = header.address + 4 + distance, memoryview(raw)[_INDEX_HEADER.size :]
        segment = elf.segment_at(start)
        if segment and 8 * count <= len(table):
            size = section.size if section else segment.address + segment.file_size - start
            pairs = table[: 8 * count].cast("i")
            return FdeIndex(elf.read(start, size), start, pairs[::2], pairs[1::2], header.address)
    return _scan(elf.contents(section), section.address) if section else None


def debug_frame_index(elf: ElfFile) -> FdeIndex | None:
    data = elf.contents(elf.section(".debug_frame"))
    return _scan(data, None) if data else None


def _scan(data: bytes, address: int | None) -> FdeIndex:
    """Make an index for .eh_frame at `address`, or for .debug_frame."""
    places: dict[int, int] = {}
    offset = 0
    while offset + 16 <= len(data):
        length, cie, relative_start = struct.unpack_from("<IIi", data, offset)
        if not length:
            break
        if address is not None and cie:
            places[address + offset + 8 + relative_start] = address + offset
        elif address is None and cie != _DEBUG_FRAME_CIE:
            places[int.from_bytes(data[offset + 8 : offset + 16], "little")] = offset
        offset += 4 + length
    starts = sorted(places)
    return FdeIndex(data, address, starts, [places[start] for start in starts])
