"""Finding the layout of a frame in code that has no unwind data, such as musl's.

The code is followed from where its function starts. A symbol or a call shows where that is. Failing both, the blocks
before the address are tried in turn, and one counts only if the code that follows bears it out.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple, Protocol

from c2sys.arch import cpu
from c2sys.arch.code import Flow
from c2sys.symbols import names
from c2sys.symbols.bare_code import BareCode, code_spans, overlap
from c2sys.symbols.elf import ElfFile
from c2sys.symbols.layouts import AT_ENTRY, MOST_STEPS, OUTERMOST, Layout, Paths
from c2sys.symbols.tables import Symbol, Table

_LONGEST_FUNCTION = 16 << 10
_MOST_KEPT_STEPS = 200_000
# Code without unwind data is scanned ahead of need if it is at least this long.
_LONG_STRETCH = 64 << 10
_MOST_PREPARED = 16 << 20
_ENDINGS = (Flow.CALL, Flow.JUMP, Flow.INDIRECT_JUMP, Flow.RETURN)
# Where each block begins, and whether a call comes before it.
_Blocks = list[tuple[int, bool]]


class Names(Protocol):
    """Looks up the symbols of a binary."""

    tables: list[Table]
    is_stripped: bool

    def function_at(self, address: int) -> Symbol | None:
        """Return the function that covers the address."""

    def named(self, wanted: Iterable[str]) -> list[Symbol]:
        """Return the symbols that have these names."""


class _Function(NamedTuple):
    """The bounds within which a function lies. With no symbol to give them, others may lie there too."""

    span: range
    starts_there: bool
    # The code around it, if no symbol gives its bounds.
    bare_code: BareCode | None = None
    cold_part: range = range(0)

    def may_return_to(self, address: int) -> bool:
        if self.bare_code:
            return address in self.span and not self.bare_code.is_named_outside(address, self.span)
        return address in self.span or address in self.cold_part


class Inference:
    """Finds layouts in one binary. Each depends only on the address, and takes a bounded number of steps."""

    def __init__(self, elf: ElfFile, binary: Names, gap_at: Callable[[int], range]) -> None:
        """`gap_at` gives the addresses around one that have no unwind data, or none if that one has."""
        self._binary = binary
        self._elf = elf
        self._gap_at = gap_at
        self._stretches: dict[range, BareCode] = {}
        self._paths: dict[tuple[_Function, int, Layout], Paths] = {}
        self._kept_steps = 0

    @cached_property
    def _sections(self) -> list[range]:
        return code_spans(self._elf)

    def prepare(self) -> None:
        for section in self._sections:
            for address in overlap(section, range(section.start, section.start + _MOST_PREPARED))[::_LONG_STRETCH]:
                if len(overlap(self._gap_at(address), section)) >= _LONG_STRETCH:
                    self._bare_code_at(address)

    def layout(self, address: int, is_return: bool) -> Layout | None:
        """Return the layout at an address, if it is sure. A return address belongs to the call before it."""
        function = self._function_at(address - is_return)
        if function is None:
            return None
        found = self._search(function, address, is_return)
        if found is None and is_return and not function.bare_code:
            found = self._from_start(function).at_every_call()
        return found if found and found.is_known else None

    def function_start(self, address: int) -> int | None:
        """Return the start of a function that has no size in a symbol, if it surely leads to the address."""
        function = self._function_at(address)
        if function is None or not (function.bare_code and function.starts_there):
            return None
        paths, start = self._from_start(function), function.span.start
        is_reached = address in paths.layouts or address + 1 in paths.calls
        return start if is_reached and not any(start < each <= address for each in paths.tail_calls) else None

    def _search(self, function: _Function, address: int, is_return: bool) -> Layout | None:
        cost = 0
        for paths, is_sound in self._attempts(function, address - is_return):
            if is_sound and (found := (paths.calls if is_return else paths.layouts).get(address)):
                return found
            cost += paths.cost
            if cost > 2 * MOST_STEPS:
                break
        return None

    def _function_at(self, address: int) -> _Function | None:
        symbol = self._binary.function_at(address)
        if symbol and symbol.size:
            return self._parent_of(symbol) if names.is_cold(symbol) else _Function(_span(symbol), True)
        code = self._bare_code_at(address)
        return self._bounds(code, address) if code and (code.is_scanned or not self._binary.is_stripped) else None

    def _bare_code_at(self, address: int) -> BareCode | None:
        section = next((each for each in self._sections if address in each), range(0))
        span = overlap(self._gap_at(address), section)
        if span and span not in self._stretches:
            self._stretches[span] = BareCode(self._elf, span, section)
        return self._stretches.get(span)

    def _bounds(self, code: BareCode, address: int) -> _Function:
        """Bound a function by the nearest places at which some function surely starts or ends."""
        before = [symbol for table in self._binary.tables for symbol in table.nearest_functions(address)]
        low = max(code.span.start, address - _LONGEST_FUNCTION, *(each.address + each.size for each in before))
        starts = [*(each.address for each in before if not each.size), self._elf.entry]
        starts.append(code.first_called(range(address, low - 1, -1)) or 0)
        start = max((each for each in starts if each and low <= each <= address), default=None)
        high = min(code.span.stop, (start or low) + 2 * _LONGEST_FUNCTION)
        high = code.first_called(range(address + 1, high)) or high
        return _Function(range(start or low, high), start is not None, code)

    def _parent_of(self, cold: Symbol) -> _Function | None:
        parents = self._binary.named([cold.name.partition(".cold")[0]])
        return _Function(_span(parents[0]), True, cold_part=_span(cold)) if len(parents) == 1 else None

    def _attempts(self, function: _Function, address: int) -> Iterator[tuple[Paths, bool]]:
        """Yield the paths from each place where the way to the address may begin, and whether they can be trusted."""
        owner = self._from_start(function) if function.starts_there else None
        if owner:
            yield owner, True
        blocks = self._blocks(function, address)
        if owner:
            yield from self._cases(function, owner, blocks)
        for at, (start, _) in enumerate(blocks):
            paths = self._follow(function, start, AT_ENTRY)
            has_prologue = bool(function.bare_code) and any(each.is_known for each in paths.calls.values())
            is_sound = (paths.is_confirmed or has_prologue) and not paths.is_refuted
            yield paths, is_sound
            if is_sound:
                yield from self._cases(function, paths, blocks[:at])

    def _cases(self, function: _Function, owner: Paths, blocks: _Blocks) -> Iterator[tuple[Paths, bool]]:
        """Try the blocks as the cases of each switch. No jump table is read, since nothing gives its length."""
        for layout in dict.fromkeys(each for each in owner.switches.values() if each.sp != AT_ENTRY.sp):
            for start, follows_call in blocks:
                if not follows_call and start not in owner.layouts:
                    paths = self._follow(function, start, layout, owner)
                    yield paths, paths.is_confirmed and not paths.is_refuted

    def _blocks(self, function: _Function, address: int) -> _Blocks:
        """Find where code before the address may be entered from afar, the nearest first."""
        span = function.cold_part if address in function.cold_part else function.span
        start = max(span.start, address - _LONGEST_FUNCTION & ~3)
        starts, flows, targets = cpu.instructions.sweep(self._elf.read(start, address + 16 - start), start)
        ahead = {target for at, target in targets.items() if target > starts[at] and flows[at] != Flow.CALL}
        blocks, last = [], Flow.NEXT.value if function.starts_there else Flow.RETURN
        for place, flow in zip(starts, flows, strict=False):
            if flow != Flow.PADDING:
                if last in _ENDINGS and place <= address and place not in ahead:
                    blocks.append((place, last == Flow.CALL))
                last = flow
        return blocks[::-1]

    def _from_start(self, function: _Function) -> Paths:
        start = function.span.start
        return self._follow(function, start, OUTERMOST if start == self._elf.entry else AT_ENTRY)

    def _follow(self, function: _Function, start: int, layout: Layout, owner: Paths | None = None) -> Paths:
        key = (function, start, layout)
        if key not in self._paths:
            if self._kept_steps > _MOST_KEPT_STEPS:
                self._paths, self._kept_steps = {}, 0
            is_guess = not (function.starts_there and start == function.span.start)
            paths = Paths(self._elf, function.may_return_to, owner.layouts if owner else {})
            self._paths[key] = paths.follow(start, layout, is_guess, has_bounds=not function.bare_code)
            self._kept_steps += paths.cost + 10
        return self._paths[key]


def _span(symbol: Symbol) -> range:
    return range(symbol.address, symbol.address + symbol.size)
