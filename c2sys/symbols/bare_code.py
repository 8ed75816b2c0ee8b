"""The parts of a binary that have no unwind data, and what their calls and jumps show of where functions begin."""

from bisect import bisect_left
from collections.abc import Iterable

from c2sys.arch import cpu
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

        # Each target with the end of the instruction that may name it, in order; and those of them that are calls.
        self._references: list[tuple[int, int]] = []
        self._calls: list[tuple[int, int]] = []
        for part in self._parts if self.is_scanned else ():
            self._scan(elf.read(part.start, len(part)), part.start)
        self._references.sort()
        self._calls.sort()

    def _scan(self, code: bytes, address: int) -> None:
        ends, targets = cpu.instructions.far_references(code, address)
        found = list(zip(targets, ends, strict=True))
        self._references += found
        self._calls += [each for each in found if READER.call.match(code, each[1] - address - READER.call_length)]

    def part_at(self, address: int) -> range | None:
        return next((part for part in self._parts if address in part), None)

    def first_called(self, span: range) -> int | None:
        """Return the first target of a call in a span, which may run downwards."""
        calls = _within(self._calls, *sorted((span[0], span[-1])))[:: span.step] if span else []
        return next((target for target, end in calls if self._is_instruction(end - READER.call_length)), None)

    def is_named_outside(self, address: int, span: range) -> bool:
        """Tell whether code that is not in the span may lead to the address."""
        return any(end - 1 not in span for _, end in _within(self._references, address, address))

    def _is_instruction(self, address: int) -> bool:
        return cpu.instructions.starts_instruction(self._elf.read(address - _RUN_UP, 2 * _RUN_UP), _RUN_UP)


def _within(references: list[tuple[int, int]], lowest: int, highest: int) -> list[tuple[int, int]]:
    return references[bisect_left(references, (lowest,)) : bisect_left(references, (highest + 1,))]
