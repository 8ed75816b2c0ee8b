"""Symbol tables, searched as bytes: a name is found in 200,000 without unpacking them."""

import enum
import struct
from abc import ABC, abstractmethod
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import compress
from typing import NamedTuple

from c2sys.base.text import decode
from c2sys.symbols.elf import SHT_DYNSYM, SHT_SYMTAB, ElfFile

_SYMBOL = struct.Struct("<IBxHQQ")
_INFO_OFFSET = 4
_OBJECT, _THREAD_LOCAL = 1, 6
# What may follow a name in the strings: its end, or its version.
_ENDS = (b"\0", b"@")
# Up to this many names, a search for each is quicker than one pass over all symbols.
_FEW = 16
_LOCAL, _WEAK = 0, 2
_DT_STRTAB, _DT_SYMTAB, _DT_STRSZ = 5, 6, 10


class Kind(enum.Enum):
    """What a symbol names."""

    FUNCTION = enum.auto()
    GO_FUNCTION = enum.auto()
    IFUNC = enum.auto()
    LABEL = enum.auto()  # Assembly that never said what it is.
    DATA = enum.auto()
    IMPORT = enum.auto()


_KINDS = {0: Kind.LABEL, 2: Kind.FUNCTION, 10: Kind.IFUNC}
CODE = (Kind.FUNCTION, Kind.GO_FUNCTION, Kind.IFUNC)


class Symbol(NamedTuple):
    """One name of a function or of data, without its version, at the address that nm prints."""

    name: str
    address: int
    size: int
    kind: Kind
    is_global: bool = True
    is_weak: bool = False
    # Its address is then only an offset in each thread's own block.
    is_thread_local: bool = False


class Table(ABC):
    """Searches symbols, each known by its index. `name_offsets` says where in `strings` each name begins."""

    strings: bytes
    name_offsets: Sequence[int]

    @abstractmethod
    def symbol(self, index: int) -> Symbol:
        """Unpack one symbol."""

    @abstractmethod
    def nearest_functions(self, address: int) -> list[Symbol]:
        """Return the function that starts last at or before the address, under each of its names."""

    def string(self, offset: int) -> str:
        """Return the name that begins at this offset in `strings`."""
        return decode(self.strings[offset : self.strings.find(b"\0", offset)])

    def containing(self, *fragments: bytes) -> Iterator[Symbol]:
        """Find the symbols whose names have all these fragments."""
        if not any(fragments):
            return map(self.symbol, range(len(self.name_offsets)))
        strings = self.strings
        offsets: set[int] = set()
        for found in occurrences(strings, min(fragments, key=strings.count) if fragments[1:] else fragments[0]):
            start = strings.rfind(b"\0", 0, found) + 1
            name = strings[start : strings.find(b"\0", found)]
            # Linkers share the tails of names, so a name can start anywhere before the fragment.
            if all(fragment in name for fragment in fragments):
                offsets.update(range(start, found + 1))
        return map(self.symbol, self._indexes(offsets))

    def indexes_named(self, names: Iterable[str]) -> list[int]:
        """Find the symbols that have one of these names, with a version or without."""
        strings = self.strings
        found = ((at, name) for name in map(str.encode, names) for at in occurrences(strings, name))
        return self._indexes({at for at, name in found if strings.startswith(_ENDS, at + len(name))})

    def _indexes(self, offsets: set[int]) -> list[int]:
        if len(offsets) > _FEW:
            return list(compress(range(len(self.name_offsets)), map(offsets.__contains__, self.name_offsets)))
        places = (at for offset in offsets for at in occurrences(self._packed_offsets, struct.pack("I", offset)))
        return sorted(at // 4 for at in places if at % 4 == 0)

    @cached_property
    def _packed_offsets(self) -> bytes:
        return array("I", self.name_offsets).tobytes()


def occurrences(data: bytes, needle: bytes, start: int = 0, end: int | None = None) -> Iterator[int]:
    found = data.find(needle, start, end)
    while found >= 0:
        yield found
        found = data.find(needle, found + 1, end)


class ElfTable(Table):
    """Reads .symtab or .dynsym."""

    def __init__(self, rows: bytes, strings: bytes, is_dynamic: bool) -> None:
        self._rows = rows[: len(rows) // _SYMBOL.size * _SYMBOL.size]
        self.strings = strings
        self.name_offsets = memoryview(self._rows).cast("I")[:: _SYMBOL.size // 4]
        self._addresses = memoryview(self._rows).cast("Q")[1 :: _SYMBOL.size // 8]
        self.is_dynamic = is_dynamic

    def symbol(self, index: int) -> Symbol:
        name, info, section, address, size = _SYMBOL.unpack_from(self._rows, index * _SYMBOL.size)
        kind = _KINDS.get(info & 15, Kind.DATA) if section else Kind.IMPORT
        traits = (info >> 4 != _LOCAL, info >> 4 == _WEAK, info & 15 == _THREAD_LOCAL)
        return Symbol(self.string(name).partition("@")[0], address, size, kind, *traits)

    def is_object(self, index: int) -> bool:
        """Whether the symbol is a variable's, which `Kind` does not tell of an import."""
        return self._rows[index * _SYMBOL.size + _INFO_OFFSET] & 15 == _OBJECT

    def nearest_functions(self, address: int) -> list[Symbol]:
        indexes, address_of = self._functions_by_address, self._addresses.__getitem__
        end = bisect_right(indexes, address, key=address_of)
        if not end or not address_of(indexes[end - 1]):  # Imports lie at 0.
            return []
        start = bisect_left(indexes, address_of(indexes[end - 1]), key=address_of)
        return [self.symbol(index) for index in indexes[start:end]]

    def small_functions(self, span: range, largest: int) -> list[Symbol]:
        """Find the functions that start in the span and have a known size of up to this many bytes."""
        indexes, address_of = self._functions_by_address, self._addresses.__getitem__
        first, end = (bisect_left(indexes, address, key=address_of) for address in (span.start, span.stop))
        sizes = memoryview(self._rows).cast("Q")[2 :: _SYMBOL.size // 8]
        return [self.symbol(index) for index in indexes[first:end] if 0 < sizes[index] <= largest]

    @cached_property
    def _functions_by_address(self) -> Sequence[int]:
        """Sort the indexes of the functions. No Python code runs for each symbol, since a large program has 200,000."""
        is_function = bytes(_KINDS.get(info & 15) in CODE for info in range(256))
        wanted = self._rows[_INFO_OFFSET :: _SYMBOL.size].translate(is_function)
        return array("I", sorted(compress(range(len(wanted)), wanted), key=self._addresses.__getitem__))


def elf_tables(elf: ElfFile) -> list[ElfTable]:
    return [
        ElfTable(elf.contents(section), elf.contents(elf.sections[section.link]), section.kind == SHT_DYNSYM)
        for section in elf.sections
        if section.kind in (SHT_SYMTAB, SHT_DYNSYM) and section.link < len(elf.sections)
    ]


def loader_table(elf: ElfFile, bias: int) -> list[ElfTable]:
    """Find .dynsym without section headers. In a copy of memory, glibc has added `bias` to its addresses."""
    tags = {tag: value - bias if value >= bias else value for tag, value in elf.dynamic_tags().items()}
    if not {_DT_STRTAB, _DT_SYMTAB, _DT_STRSZ} <= tags.keys():
        return []
    start = tags[_DT_SYMTAB]
    # The table states no length; it ends where the next thing that the loader knows begins.
    neighbours = (4, _DT_STRTAB, 7, 23, 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFFC, 0x6FFFFFFE)
    end = min((tags[tag] for tag in neighbours if tags.get(tag, 0) > start), default=start)
    return [ElfTable(elf.read(start, end - start), elf.read(tags[_DT_STRTAB], tags[_DT_STRSZ]), True)]
