"""The parts of a binary that have no unwind data, and what their calls and jumps show of where functions begin."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property

from c2sys.arch import cpu
from c2sys.arch.code import Flow
from c2sys.symbols.elf import ElfFile
from c2sys.symbols.layouts import READER

_EXECUTABLE = 4
# A smaller gap between two functions is padding.
_SMALLEST_GAP = 16
_MOST_SCANNED = 4 << 20
# From this far back, decoding falls into step with the instructions.
_RUN_UP = 64


class BareCode:
    """Knows the code that `described` leaves out. That has the functions with unwind data, in order."""

    def __init__(self, elf: ElfFile, described: Iterable[range]) -> None:
        self._elf = elf
        code = [range(each.address, each.address + each.size) for each in elf.sections if each.flags & _EXECUTABLE]
        code = code or [range(each.address, each.address + each.file_size) for each in elf.segments if each.is_code]
        described = list(described)
        gaps = zip([0, *(each.stop for each in described)], [*(each.start for each in described), 1 << 64], strict=True)
        wide = [gap for gap in gaps if gap[1] - gap[0] >= _SMALLEST_GAP]
        parts = (range(max(start, span.start), min(stop, span.stop)) for start, stop in wide for span in code)
        self._parts = list(filter(None, parts))
        self.is_scanned = sum(map(len, self._parts)) <= _MOST_SCANNED

    def part_at(self, address: int) -> range | None:
        return next((part for part in self._parts if address in part), None)

    @cached_property
    def references(self) -> tuple[list[int], list[int]]:
        """Return the targets in order, and where the instruction that may name each one ends."""
        ends: list[int] = []
        targets: list[int] = []
        for part in self._parts if self.is_scanned else ():
            found = cpu.instructions.far_references(self._elf.read(part.start, len(part)), part.start)
            ends += found.ends
            targets += found.targets
        order = sorted(range(len(targets)), key=targets.__getitem__)
        return [targets[index] for index in order], [ends[index] for index in order]

    def called(self, span: range) -> Iterator[int]:
        """Yield the targets of calls that lie in a span, in its order, which may be downwards."""
        targets, ends = self.references
        low, high = sorted((span[0], span[-1])) if span else (1, 0)
        indexes = range(bisect_left(targets, low), bisect_right(targets, high))[:: span.step]
        return (targets[index] for index in indexes if self._is_call(ends[index], targets[index]))

    def is_named_outside(self, address: int, span: range) -> bool:
        """Tell whether code that is not in the span may lead to the address."""
        targets, ends = self.references
        return any(end - 1 not in span for end in ends[bisect_left(targets, address) : bisect_right(targets, address)])

    def _is_call(self, end: int, target: int) -> bool:
        start = end - READER.call_length
        if next(READER.steps(self._elf.read(start, end - start), start), ())[:3] != (end, Flow.CALL, target):
            return False
        return cpu.instructions.starts_instruction(self._elf.read(start - _RUN_UP, 2 * _RUN_UP), _RUN_UP)
