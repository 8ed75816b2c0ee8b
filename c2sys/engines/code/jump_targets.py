"""Finding the jump targets within a function that its own branches do not show.

A probe must not slide past one, and no patch may cover one. Each answer errs towards too many.
"""

from collections.abc import Iterator
from itertools import compress, takewhile

from c2sys.arch import cpu
from c2sys.arch.code import References
from c2sys.lookup.functions import code_ranges
from c2sys.symbols.binary import Binary, per_binary
from c2sys.symbols.elf import SHT_DYNSYM, SHT_RELA, SHT_SYMTAB

_SYMBOL_SIZE, _INFO_OFFSET = 24, 4
_LABEL, _FUNCTION, _IFUNC = 0, 2, 10
_MAY_BE_CODE = bytes(info & 15 in (_LABEL, _FUNCTION, _IFUNC) for info in range(256))
_CHUNK = 1 << 17
# In more code than this, only the chunks beside an address are searched for references to it.
_MOST_SEARCHED = 3 << 20
_LONGEST_TABLE = 1 << 14


def far_references(binary: Binary, address: int) -> Iterator[int]:
    """Yield the end of each stretch of bytes that reads as a long jump or a call to this address, or as taking it.

    A compiler's cold part jumps back into its function. Functions in assembly jump into their neighbours, as mempcpy
    does into memmove, and have second entries that are called through pointers.
    """
    chunks = _neighbourhood(binary, address)
    if address in _targets_near(binary, chunks):
        for ends, targets in (_references_of(binary, chunk) for chunk in chunks):
            yield from compress(ends, map(address.__eq__, targets)) if address in targets else ()


@per_binary
def is_searched_whole(binary: Binary) -> bool:
    return sum(map(len, code_ranges(binary))) <= _MOST_SEARCHED


def search_ahead(binary: Binary) -> Iterator[None]:
    """Do the slow part of `far_references` for a binary that is searched whole, a little at a time."""
    listed_places(binary)
    for chunk in _neighbourhood(binary, 0) if is_searched_whole(binary) else ():
        yield
        _references_of(binary, chunk)


def _neighbourhood(binary: Binary, address: int) -> range:
    return _all_chunks(binary) if is_searched_whole(binary) else range(address // _CHUNK - 1, address // _CHUNK + 2)


@per_binary
def _all_chunks(binary: Binary) -> range:
    spans = code_ranges(binary) or [range(0)]
    return range(min(span.start for span in spans) // _CHUNK, max(span.stop for span in spans) // _CHUNK + 1)


@per_binary
def _targets_near(binary: Binary, chunks: range) -> frozenset[int]:
    return frozenset().union(*(_references_of(binary, chunk).targets for chunk in chunks))


@per_binary
def _references_of(binary: Binary, chunk: int) -> References:
    found = References([], [])
    for span in code_ranges(binary):
        start, end = max(span.start, chunk * _CHUNK), min(span.stop, (chunk + 1) * _CHUNK + cpu.longest_instruction)
        if start < end:
            ends, targets = cpu.instructions.far_references(binary.elf.read(start, end - start), start)
            found.ends.extend(ends)
            found.targets.extend(targets)
    return found


@per_binary
def listed_places(binary: Binary) -> frozenset[int]:
    """Return each address of a symbol or a relocation. No Python runs for each, since a program may have 200,000."""
    places: set[int] = set()
    for elf in filter(None, {binary.elf, binary.debug}):
        for section in elf.sections:
            if section.kind in (SHT_SYMTAB, SHT_DYNSYM):
                rows = elf.contents(section)
                places.update(compress(_column(rows, 1), rows[_INFO_OFFSET::_SYMBOL_SIZE].translate(_MAY_BE_CODE)))
            elif section.kind == SHT_RELA and section.address:
                places.update(_column(elf.contents(section), 2))
    return frozenset(places)


def _column(rows: bytes, index: int) -> memoryview:
    """Return one word of each row of a table. A symbol and a relocation are each three words."""
    return memoryview(rows)[: len(rows) // _SYMBOL_SIZE * _SYMBOL_SIZE].cast("Q")[index::3]


def table_targets(binary: Binary, code: bytes, address: int, starts: set[int]) -> set[int]:
    """Return where in this code its indirect jumps may lead, if any address that it names is a jump table.

    A table holds addresses, or distances from itself or from a label. It is read for as long as those lead to code:
    within this, to one of the `starts` of its instructions.
    """
    own = range(address, address + len(code))
    ranges = code_ranges(binary)
    all_code = range(min(span.start for span in ranges), max(span.stop for span in ranges))
    named = sorted(filter(binary.elf.segment_at, cpu.instructions.named_addresses(code, address)))
    labels = [each for each in named if each in own]
    targets = set[int]()
    for table, following in zip(named, [*named[1:], 1 << 64], strict=False):
        data = binary.elf.read(table, min(following - table + 4, _LONGEST_TABLE))
        words = memoryview(data.ljust(len(data) + -len(data) % 8, b"\xff"))
        readings = [takewhile(all_code.__contains__, words.cast("Q"))]
        readings += [takewhile(all_code.__contains__, map(table.__add__, words.cast("i")))]
        readings += [takewhile(own.__contains__, map(label.__add__, words.cast("i"))) for label in labels]
        for reading in readings:
            targets.update(takewhile(starts.__contains__, filter(own.__contains__, reading)))
    return targets
