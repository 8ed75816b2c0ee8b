"""Running totals. One tally serves calls as they end, the kernel's sums, and saved reports."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any, Generic, TypeVar

from c2sys.report.histogram import Histogram
from c2sys.report.model import (
    OUTCOMES,
    Caveat,
    CommandRow,
    Function,
    LabelRow,
    Location,
    Pattern,
    StackRow,
    SyscallTotal,
    ThreadRow,
    UnfinishedCall,
)
from c2sys.report.warnings import Code

CAPS = {"patterns": 1000, "threads": 2000, "commands": 1000, "labels": 1000, "stacks": 10_000}
SOURCES_PER_FRAME = 8
# A corrected median under this share of the measured one is mostly the error of the correction.
SWAMPED_BELOW = 0.2
# With more than this share of calls whose delay is unknown, there is no estimate at all.
MOST_UNKNOWN_DELAYS = 0.02

Key = TypeVar("Key", bound=Hashable)
PatternKey = tuple[tuple[str, int], ...]
StackKey = tuple[tuple[str, ...], str]
ThreadKey = tuple[int, int, int]


class SyscallCount:
    """How often one call made one kind of syscall, how many of those failed, and how long they took."""

    __slots__ = ("count", "errors", "time_ns")

    def __init__(self, count: int = 0, errors: int = 0, time_ns: int = 0) -> None:
        self.count, self.errors, self.time_ns = count, errors, time_ns


class Table(Generic[Key]):
    """Two sums for each key. The key None collects whatever is past the cap.

    It holds `room` times the cap while it is being filled, so that the largest rows can be chosen.
    """

    def __init__(self, cap: int, room: int = 1) -> None:
        self._cap, self._most_rows = cap, cap * room
        self.rows: dict[Key | None, list[int]] = {}

    @property
    def is_capped(self) -> bool:
        return None in self.rows or len(self.rows) > self._cap

    def add(self, key: Key | None, first: int, second: int = 0) -> None:
        row = self.rows.get(key)
        if row is None:
            has_room = len(self.rows) - (None in self.rows) < self._most_rows
            row = self.rows.setdefault(key if has_room else None, [0, 0])
        row[0] += first
        row[1] += second

    def ranked(self) -> Iterator[tuple[Key | None, int, int]]:
        rows = self.rows
        keys = sorted((key for key in rows if key is not None), key=lambda key: (-rows[key][0], str(key)))
        yield from ((key, rows[key][0], rows[key][1]) for key in keys[: self._cap])
        if self.is_capped:
            rest = [rows.get(key, [0, 0]) for key in (None, *keys[self._cap :])]
            yield None, sum(row[0] for row in rest), sum(row[1] for row in rest)


class FunctionTally:
    """The totals so far for one report entry. `finish` makes its Function, and may be called at any time."""

    def __init__(
        self, name: str, *, labels: bool = False, stacks: bool = False, corrected: bool = False, room: int = 1
    ) -> None:
        self.name, self._room = name, room
        self.locations: set[Location] = set()
        self.outcomes = dict.fromkeys(OUTCOMES, 0)
        self.syscalls: dict[str, SyscallTotal] = {}
        self.syscalls_per_call = Histogram()
        self.latency = Histogram()
        self.corrected = Histogram() if corrected else None
        self.tracing_ns = 0 if corrected else None
        # The calls whose delay is unknown, and their summed latency. They are in neither of the two above.
        self._uncorrected_calls = self._uncorrected_ns = 0
        self.patterns: Table[PatternKey] = self._table("patterns")
        self.threads: Table[ThreadKey] = self._table("threads")
        self.thread_names: dict[ThreadKey, str] = {}
        self.commands: Table[str] = self._table("commands")
        self.labels: Table[str] | None = self._table("labels") if labels else None
        self.stacks: Table[StackKey] | None = self._table("stacks") if stacks else None
        self.sources: dict[StackKey, list[set[str]]] = {}
        self.unfinished: list[UnfinishedCall] = []

    def _table(self, name: str, first: int = 0, second: int = 0) -> Table[Any]:
        """The sums are those of calls that were added before there was such a table."""
        table: Table[Any] = Table(CAPS[name], self._room)
        if first:
            table.add(None, first, second)
        return table

    def add_calls(self, syscalls: dict[str, SyscallCount], outcome: str, calls: int) -> int:
        """Calls that are alike. Each row is the count in one call, then the errors and time in all of them.

        Returns the number of syscalls in one call.
        """
        total, pattern = 0, []
        for name, row in syscalls.items():
            if count := row.count:
                self.add_syscall(name, count * calls, row.errors, row.time_ns, count)
                pattern.append((name, count))
                total += count
        self.patterns.add(tuple(sorted(pattern)), calls)
        self.outcomes[outcome] += calls
        self.syscalls_per_call.record(total, calls)
        return total

    def add_latency(self, latency: int, delay: int | None) -> None:
        """Record one call's latency. `delay` is the part that tracing added, or None if that cannot be known."""
        self.latency.record(latency)
        if delay is None:
            self._uncorrected_calls += 1
            self._uncorrected_ns += latency
        elif self.corrected is not None and self.tracing_ns is not None:
            self.corrected.record(max(latency - delay, 0))
            self.tracing_ns += min(delay, latency)

    def add_syscall(self, name: str, count: int, errors: int, time_ns: int, most_per_call: int) -> None:
        total = self.syscalls.get(name) or self.syscalls.setdefault(name, SyscallTotal())
        total.count += count
        total.errors += errors
        total.time_ns += time_ns
        if most_per_call > total.max_per_call:
            total.max_per_call = most_per_call

    def add_thread(self, key: ThreadKey | None, name: str | None, calls: int, syscall_count: int) -> None:
        self.threads.add(key, calls, syscall_count)
        if key is not None and name and key in self.threads.rows:
            self.thread_names[key] = name

    def add_sources(self, key: StackKey, sources: list[list[str]]) -> None:
        if self.stacks is not None and key in self.stacks.rows:
            for known, lines in zip(self.sources.setdefault(key, [set() for _ in key[0]]), sources, strict=False):
                known.update(lines)

    def absorb(self, function: Function, first_run: int = 0) -> None:
        self.locations.update(function.locations)
        self.unfinished += [replace(call, run=call.run + first_run) for call in function.unfinished]
        for outcome, calls in function.outcomes.items():
            self.outcomes[outcome] = self.outcomes.get(outcome, 0) + calls
        for name, row in function.syscalls.items():
            self.add_syscall(name, row.count, row.errors, row.time_ns, row.max_per_call)
        self.syscalls_per_call.add(function.syscalls_per_call)
        self._absorb_optional(function)
        self.latency.add(function.latency_ns)
        self._absorb_rows(function, first_run)

    def _absorb_rows(self, function: Function, first_run: int) -> None:
        for pattern in function.patterns:
            self.patterns.add(None if pattern.syscalls is None else pattern_key(pattern.syscalls), pattern.calls)
        for row in function.threads:
            key = None if row.other else ((row.run or 0) + first_run, row.pid or 0, row.tid or 0)
            self.add_thread(key, row.name, row.calls, row.syscall_count)
        for command in function.commands:
            self.commands.add(command.name, command.calls, command.syscall_count)

    def _absorb_optional(self, function: Function) -> None:
        """What only some of the merged runs recorded goes to the `other` row, or is left out."""
        if function.calls:
            self._absorb_correction(function)
        if function.labels is not None and self.labels is None:
            self.labels = self._table("labels", self.latency.count, self.syscalls_per_call.sum - function.syscall_count)
        if function.stacks is not None and self.stacks is None:
            self.stacks = self._table(
                "stacks",
                self.syscalls_per_call.sum - function.syscall_count,
                _time(self.syscalls) - _time(function.syscalls),
            )
        if self.labels is not None and function.calls:
            for row in function.labels or [LabelRow(None, function.calls, function.syscall_count)]:
                self.labels.add(row.label, row.calls, row.syscall_count)
        if self.stacks is not None and function.syscall_count:
            for stack in function.stacks or [StackRow(None, None, function.syscall_count, _time(function.syscalls))]:
                key = (tuple(stack.frames), stack.syscall) if stack.frames and stack.syscall else None
                self.stacks.add(key, stack.count, stack.time_ns)
                if key and stack.sources:
                    self.add_sources(key, stack.sources)

    def _absorb_correction(self, function: Function) -> None:
        if self.corrected is None or function.corrected_latency_ns is None:
            self.corrected = None
        else:
            self.corrected.add(function.corrected_latency_ns)
        unknown = self.tracing_ns is None or function.tracing_ns is None
        self.tracing_ns = None if unknown else (self.tracing_ns or 0) + (function.tracing_ns or 0)

    def caveats(self) -> Iterator[Caveat]:
        for name, cap in CAPS.items():
            table: Table[Any] | None = getattr(self, name)
            if table is not None and table.is_capped:
                yield Caveat(
                    Code.CAPPED.value,
                    f"{self.name} has {name} past the cap of {cap}, or not recorded; "
                    "one row sums them, and the totals are exact",
                    self.name,
                )

    def finish(self) -> Function:
        corrected, tracing_ns = self._correction()
        return Function(
            name=self.name,
            locations=sorted(self.locations, key=lambda at: (at.module, at.address.zfill(18), at.symbol or "")),
            calls=self.latency.count,
            outcomes=dict(self.outcomes),
            syscall_count=self.syscalls_per_call.sum,
            syscalls={name: replace(row) for name, row in self.syscalls.items()},
            syscalls_per_call=self.syscalls_per_call.copy(),
            latency_ns=self.latency.copy(),
            corrected_latency_ns=corrected,
            tracing_ns=tracing_ns,
            patterns=[
                Pattern(calls, None if key is None else commonest_first(dict(key)), key is None)
                for key, calls, _ in self.patterns.ranked()
            ],
            threads=[
                ThreadRow(*key, self.thread_names.get(key, ""), calls, count)
                if key
                else ThreadRow(None, None, None, None, calls, count, True)
                for key, calls, count in self.threads.ranked()
            ],
            commands=[CommandRow(*row, row[0] is None) for row in self.commands.ranked()],
            unfinished=list(self.unfinished),
            labels=None if self.labels is None else [LabelRow(*row, row[0] is None) for row in self.labels.ranked()],
            stacks=None if self.stacks is None else [self._stack_row(*row) for row in self.stacks.ranked()],
        )

    def _correction(self) -> tuple[Histogram | None, int | None]:
        """Return the corrected latency and the time that tracing added, each only if it can be trusted."""
        unknown = self._uncorrected_calls
        if not self.latency.count or unknown > MOST_UNKNOWN_DELAYS * self.latency.count:
            return None, None
        if self.corrected is None or self.tracing_ns is None:
            return None, self.tracing_ns
        corrected, tracing_ns = self.corrected.copy(), self.tracing_ns
        if unknown:
            # They take the median of the others, but never more time than they were measured to take.
            typical = min(corrected.p50 or 0, self._uncorrected_ns // unknown)
            corrected.record(typical, unknown)
            tracing_ns += self._uncorrected_ns - typical * unknown
        is_swamped = (corrected.p50 or 0) <= SWAMPED_BELOW * (self.latency.p50 or 0)
        return None if is_swamped else corrected, tracing_ns

    def _stack_row(self, key: StackKey | None, count: int, time_ns: int) -> StackRow:
        if key is None:
            return StackRow(None, None, count, time_ns, other=True)
        sources = [sorted(lines)[:SOURCES_PER_FRAME] for lines in self.sources.get(key, [])]
        return StackRow(list(key[0]), key[1], count, time_ns, sources if any(sources) else None)


def _time(syscalls: dict[str, SyscallTotal]) -> int:
    return sum(row.time_ns for row in syscalls.values())


def pattern_key(syscalls: dict[str, int]) -> PatternKey:
    return tuple(sorted(syscalls.items()))


def commonest_first(syscalls: dict[str, int]) -> dict[str, int]:
    return dict(sorted(syscalls.items(), key=lambda item: (-item[1], item[0])))


def describe_syscalls(syscalls: dict[str, int]) -> str:
    return ", ".join(name if count == 1 else f"{name} {count}" for name, count in commonest_first(syscalls).items())
