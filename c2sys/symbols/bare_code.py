"""A stretch of code that has no unwind data, and what the calls and jumps around it show of where functions begin."""

from bisect import bisect_left

from c2sys.arch import cpu
from c2sys.symbols.elf import ElfFile
from c2sys.symbols.layouts import READER

_EXECUTABLE = 4
_MOST_SCANNED = 4 << 20
# Callers are looked for this far to either side: the further, the longer the stretch is.
_REACH_PER_BYTE, _LEAST_REACH, _MOST_REACH = 16, 16 << 10, 512 << 10
# From this far back, decoding falls into step with the instructions.
_RUN_UP = 64

# The target of an instruction, and where that instruction ends.
_Reference = tuple[int, int]


def code_spans(elf: ElfFile) -> list[range]:
    """Return the sections of code. Segments stand in for missing ones, though they may hold data too."""
    spans = [range(each.address, each.address + each.size) for each in elf.sections if each.flags & _EXECUTABLE]
    return spans or [range(each.address, each.address + each.file_size) for each in elf.segments if each.is_code]


def overlap(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))


class BareCode:
    """Knows what may lead into `span`, which is a part of `section`. A very long one is not scanned."""

    def __init__(self, elf: ElfFile, span: range, section: range) -> None:
        self._elf = elf
        self.span = span
        self.is_scanned = len(span) <= _MOST_SCANNED
        reach = min(_LEAST_REACH + _REACH_PER_BYTE * len(span), _MOST_REACH) & -4
        window = overlap(range(span.start - reach, span.stop + reach), section) if self.is_scanned else range(0)
        code = elf.read(window.start, len(window))
        ends, targets = cpu.instructions.far_references(code, window.start)
        self._references = sorted(each for each in zip(targets, ends, strict=True) if each[0] in span)
        origin = window.start + READER.call_length
        self._calls = [each for each in self._references if READER.call.match(code, each[1] - origin)]

    def first_called(self, span: range) -> int | None:
        """Return the first target of a call in a span, which may run downwards."""
        calls = _within(self._calls, *sorted((span[0], span[-1])))[:: span.step] if span else []
        return next((target for target, end in calls if self._is_instruction(end - READER.call_length)), None)

    def is_named_outside(self, address: int, span: range) -> bool:
        """Tell whether code that is not in the span may lead to the address."""
        return any(end - 1 not in span for _, end in _within(self._references, address, address))

    def _is_instruction(self, address: int) -> bool:
        return cpu.instructions.starts_instruction(self._elf.read(address - _RUN_UP, 2 * _RUN_UP), _RUN_UP)


def _within(references: list[_Reference], lowest: int, highest: int) -> list[_Reference]:
    return references[bisect_left(references, (lowest,)) : bisect_left(references, (highest + 1,))]
