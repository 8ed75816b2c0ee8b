"""Where a binary's functions begin and end, which is the only safe place to start decoding its code."""

import struct
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from c2sys.symbols.binary import Binary, per_binary
from c2sys.symbols.elf import PT_DYNAMIC, PT_GNU_EH_FRAME, ElfFile

_USUAL_INDEX = b"\x01\x1b\x03\x3b"  # Version 1; 32-bit offsets, relative to the index.
_EXECUTABLE_SECTION = 4
_DT_TEXTREL, _DT_FLAGS, _DF_TEXTREL = 22, 30, 4
_AUGMENTATION_OFFSET = 16  # In the usual encoding of a record, where the length of its extra data stands.
_PIECE, _OVERLAP = 1 << 20, 64


class Function(NamedTuple):
    """A function's addresses. `end` equals `start` if its size is not known."""

    start: int
    end: int


class _UnwindIndex(NamedTuple):
    """The sorted starts of the functions in .eh_frame, and the places of their records, both less `base`."""

    base: int
    starts: Sequence[int]
    records: Sequence[int]


@per_binary
def code_ranges(binary: Binary) -> list[range]:
    """The addresses that hold code. Older linkers put constants in the same segment, so sections come first."""
    elf = binary.elf
    sections = [each for each in elf.sections if each.flags & _EXECUTABLE_SECTION and elf.is_code(each.address)]
    if sections:
        return [range(section.address, section.address + section.size) for section in sections]
    return [range(each.address, each.address + each.file_size) for each in elf.segments if each.is_code]


def code_pieces(binary: Binary) -> Iterator[tuple[int, bytes]]:
    """All its code, as addresses and bytes. The pieces overlap a little, so that a short pattern is whole in one."""
    for span in code_ranges(binary):
        for address in span[::_PIECE]:
            yield address, binary.elf.read(address, min(_PIECE + _OVERLAP, span.stop - address))


def function_around(binary: Binary, address: int) -> Function | None:
    """The function that covers the address, or else the last one that starts before it."""
    described = None if binary.is_go(address) else _described_before(binary, address)
    if described and address < described.end:
        return described
    symbols = [symbol for table in binary.tables for symbol in table.nearest_functions(address)]
    named = [Function(symbol.address, symbol.address + symbol.size) for symbol in symbols]
    return max([*named, *([described] if described else [])], default=None)


def is_past_function(binary: Binary, address: int) -> bool:
    """Whether a function ends just there. After a call that is its last instruction, data may follow."""
    function = function_around(binary, address - 1)
    return function is not None and function.end == address


def has_landing_pads(binary: Binary, function: Function) -> bool:
    """Whether its unwind record names a table of the places at which an exception may come in."""
    base, starts, records = _unwind_index(binary)
    index = bisect_right(starts, function.start - base) - 1
    is_its_own = index >= 0 and base + starts[index] == function.start
    return is_its_own and binary.elf.read(base + records[index] + _AUGMENTATION_OFFSET, 1) != b"\0"


def is_described(binary: Binary) -> bool:
    """Whether unwind data covers most of its code, as compilers see to unless they are told otherwise."""
    size = sum(map(len, code_ranges(binary)))
    return bool(binary.go) or len(_unwind_index(binary).starts) * 4096 > size


def has_text_relocations(elf: ElfFile) -> bool:
    """Whether the loader rewrites its code, so that the file does not say what runs."""
    segment = elf.segment(PT_DYNAMIC)
    raw = elf.read_file(segment.offset, segment.file_size) if segment else b""
    tags = dict(struct.iter_unpack("<QQ", raw[: len(raw) // 16 * 16]))
    return _DT_TEXTREL in tags or bool(tags.get(_DT_FLAGS, 0) & _DF_TEXTREL)


def _described_before(binary: Binary, address: int) -> Function | None:
    base, starts, records = _unwind_index(binary)
    index = bisect_right(starts, address - base) - 1
    if index < 0:
        return None
    start, head = base + starts[index], binary.elf.read(base + records[index] + 8, 8)
    # The record must agree with the index, which also shows that it has the usual encoding.
    distance, size = struct.unpack("<iI", head) if len(head) == 8 else (0, 0)
    return Function(start, start + size) if base + records[index] + 8 + distance == start else None


@per_binary
def _unwind_index(binary: Binary) -> _UnwindIndex:
    elf = binary.elf
    segment = elf.segment(PT_GNU_EH_FRAME)
    raw = elf.read_file(segment.offset, segment.file_size) if segment else b""
    if segment and raw.startswith(_USUAL_INDEX):
        count = min(int.from_bytes(raw[8:12], "little"), max(len(raw) - 12, 0) // 8)
        pairs = memoryview(raw)[12 : 12 + 8 * count].cast("i")
        return _UnwindIndex(segment.address, pairs[::2], pairs[1::2])
    section = elf.section(".eh_frame")
    rows = sorted(_records(elf.contents(section), section.address)) if section else []
    return _UnwindIndex(0, [start for start, _ in rows], [record for _, record in rows])


def _records(data: bytes, address: int) -> Iterator[tuple[int, int]]:
    """A static program has no index."""
    offset = 0
    while offset + 16 <= len(data):
        length, parent, distance = struct.unpack_from("<IIi", data, offset)
        if not length:
            return
        if parent:
            yield address + offset + 8 + distance, address + offset
        offset += 4 + length
