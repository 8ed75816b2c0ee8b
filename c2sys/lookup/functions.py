"""Where a binary's functions begin and end, which is the only safe place to start decoding its code."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from c2sys.symbols.binary import Binary, per_binary
from c2sys.symbols.elf import ElfFile
from c2sys.symbols.fdes import SearchTable, eh_frame_table

_EXECUTABLE_SECTION = 4
_DT_TEXTREL, _DT_FLAGS, _DF_TEXTREL = 22, 30, 4
_AUGMENTATION_OFFSET = 16  # In the usual encoding of an FDE, where the length of its extra data stands.
_PIECE, _OVERLAP = 1 << 20, 64


class Function(NamedTuple):
    """A function's addresses. `end` equals `start` if its size is not known."""

    start: int
    end: int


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
    """Whether its FDE names a table of the places at which an exception may come in."""
    start, fde = _search_table(binary).last_before(function.start) or (None, 0)
    return start == function.start and binary.elf.read(fde + _AUGMENTATION_OFFSET, 1) != b"\0"


def is_described(binary: Binary) -> bool:
    """Whether unwind data covers most of its code, as compilers see to unless they are told otherwise."""
    size = sum(map(len, code_ranges(binary)))
    return bool(binary.go) or len(_search_table(binary).starts) * 4096 > size


def has_text_relocations(elf: ElfFile) -> bool:
    """Whether the loader rewrites its code, so that the file does not say what runs."""
    tags = elf.dynamic_tags()
    return _DT_TEXTREL in tags or bool(tags.get(_DT_FLAGS, 0) & _DF_TEXTREL)


def _described_before(binary: Binary, address: int) -> Function | None:
    found = _search_table(binary).last_before(address)
    if found is None:
        return None
    start, fde = found
    head = binary.elf.read(fde + 8, 8)
    # The FDE must agree with the table, which also shows that it has the usual encoding.
    distance, size = struct.unpack("<iI", head) if len(head) == 8 else (0, 0)
    return Function(start, start + size) if fde + 8 + distance == start else None


@per_binary
def _search_table(binary: Binary) -> SearchTable:
    return eh_frame_table(binary.elf)
