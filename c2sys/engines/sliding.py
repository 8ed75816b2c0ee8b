"""How far a probe may slide from the place that it stands for, and still be reached only from there."""

from itertools import compress

from c2sys.arch import cpu
from c2sys.probes.functions import function_around
from c2sys.symbols.binary import Binary, per_binary
from c2sys.symbols.elf import SHT_DYNSYM, SHT_SYMTAB

_NEIGHBOURHOOD = 4096
_SYMBOL_SIZE, _INFO_OFFSET = 24, 4
_LABEL, _FUNCTION, _IFUNC = 0, 2, 10
_MAY_BE_CODE = bytes(info & 15 in (_LABEL, _FUNCTION, _IFUNC) for info in range(256))


def before_any_way_in(binary: Binary, address: int, later: list[int]) -> int:
    """How many of the instructions that follow this one, at these addresses, can be reached only through it.

    Functions written in assembly fall into their neighbours, jump into them as mempcpy does into memmove, and have
    second entries that are called through pointers.
    """
    elf, function = binary.elf, function_around(binary, address)
    segment = elf.segment_at(address)
    if not (later and segment and function):
        return 0
    start = max(address - _NEIGHBOURHOOD, segment.address)
    end = (function.end if address == function.start else address) + _NEIGHBOURHOOD  # A loop may come from far.
    targets = cpu.instructions.possible_targets(elf.read(start, end - start), start)
    named = named_places(binary)
    for count, place in enumerate(later):
        if place in targets or place in named or place >= function.end or function_around(binary, place) != function:
            return count
    return len(later)


@per_binary
def named_places(binary: Binary) -> frozenset[int]:
    """The address of every function and label. No Python code runs for each, since a large program has 200,000."""
    places: set[int] = set()
    for elf in filter(None, {binary.elf, binary.debug}):
        for section in elf.sections:
            if section.kind in (SHT_SYMTAB, SHT_DYNSYM):
                rows = elf.contents(section)
                addresses = memoryview(rows)[: len(rows) // _SYMBOL_SIZE * _SYMBOL_SIZE].cast("Q")[1::3]
                places.update(compress(addresses, rows[_INFO_OFFSET::_SYMBOL_SIZE].translate(_MAY_BE_CODE)))
    return frozenset(places)
