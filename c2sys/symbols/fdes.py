"""Finding the frame description entry (FDE) of an address in .eh_frame or .debug_frame, without parsing any."""

import struct
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from c2sys.symbols.elf import PT_GNU_EH_FRAME, ElfFile

_USUAL_HEADER = b"\x01\x1b\x03\x3b"  # Version 1; 32-bit offsets, relative to the header.
_HEADER = struct.Struct("<4xiI")
_DEBUG_FRAME_CIE = 0xFFFFFFFF
_END_OF_ADDRESSES = 1 << 62


class SearchTable(NamedTuple):
    """The functions that a section describes, in the order of their addresses, each with the place of its FDE."""

    # The section's addresses. Those of .debug_frame, which is not loaded, count from 0.
    section: range
    # The addresses of the functions and of their FDEs, both less `base`.
    starts: Sequence[int]
    fdes: Sequence[int]
    base: int = 0

    def last_before(self, address: int) -> tuple[int, int] | None:
        """The addresses of the last function that starts at or before this one, and of its FDE."""
        index = bisect_right(self.starts, address - self.base) - 1
        return (self.base + self.starts[index], self.base + self.fdes[index]) if index >= 0 else None

    def next_start(self, address: int) -> int:
        """The address of the first function that starts after this one, or else the end of all addresses."""
        index = bisect_right(self.starts, address - self.base)
        return self.base + self.starts[index] if index < len(self.starts) else _END_OF_ADDRESSES


def eh_frame_table(elf: ElfFile) -> SearchTable:
    """Take the linker's table from .eh_frame_hdr. A static program has none, so there .eh_frame is scanned."""
    header = elf.segment(PT_GNU_EH_FRAME)
    section = elf.section(".eh_frame")
    raw = elf.segment_contents(PT_GNU_EH_FRAME)
    if header and raw.startswith(_USUAL_HEADER) and len(raw) >= _HEADER.size:
        distance, count = _HEADER.unpack_from(raw)
        start = header.address + 4 + distance
        segment = elf.segment_at(start)
        if segment and _HEADER.size + 8 * count <= len(raw):
            end = start + section.size if section else segment.address + segment.file_size
            pairs = memoryview(raw)[_HEADER.size : _HEADER.size + 8 * count].cast("i")
            return SearchTable(range(start, end), pairs[::2], pairs[1::2], header.address)
    return scan(elf.contents(section), section.address if section else 0, is_eh_frame=True)


def scan(data: bytes, address: int, is_eh_frame: bool) -> SearchTable:
    """Make the table for a section from the heads of its entries."""
    fdes: dict[int, int] = {}
    offset = 0
    while offset + 16 <= len(data):
        length, cie, relative_start = struct.unpack_from("<IIi", data, offset)
        if not length:
            break
        if is_eh_frame and cie:
            fdes[address + offset + 8 + relative_start] = address + offset
        elif not is_eh_frame and cie != _DEBUG_FRAME_CIE:
            fdes[int.from_bytes(data[offset + 8 : offset + 16], "little")] = offset
        offset += 4 + length
    starts = sorted(fdes)
    return SearchTable(range(address, address + len(data)), starts, [fdes[start] for start in starts])
