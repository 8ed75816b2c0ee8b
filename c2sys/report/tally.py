"""Running totals. One tally serves calls as they end, the kernel's sums, and saved reports."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from c2sys.report.causes import Causes, Slowest, split_time
from c2sys.report.delays import Delays
from c2sys.report.files import FileTally, merged
from c2sys.report.histogram import Histogram
from c2sys.report.model import (
    MOST_SLOWEST,
    OUTCOMES,
    Caveat,
    Function,
    LabelRow,
    Location,
    Pattern,
    StackRow,
    UnfinishedCall,
)
from c2sys.report.sums import CallerTally, Shares, Stacks, SyscallCount, SyscallTotals, add_counts, commonest_first
from c2sys.report.table import CAPS, ROOM, Table

PatternKey = tuple[tuple[str, int], ...]


class LabelSums:
    """The calls that have one label."""

    __slots__ = ("calls", "latency", "syscall_count", "syscalls", "times")

    def __init__(self) -> None:
        self.calls = self.syscall_count = 0
        self.syscalls: dict[str, int] = {}
        self.times: dict[str, int] = {}
        self.latency = Histogram()

    @property
    def weight(self) -> tuple[int, int]:
        return self.syscall_count, max(self.latency.sum, self.calls)  # A sum's latencies come later.

    def absorb(self, other: "LabelSums") -> None:
        self.calls += other.calls
        self.syscall_count += other.syscall_count
        add_counts(self.syscalls, other.syscalls)
        add_counts(self.times, other.times)
        self.latency.add(other.latency)


class Labels(Table[str, LabelSums]):
    """The rows of --label."""

    def __init__(self, room: int) -> None:
        super().__init__(CAPS["labels"], LabelSums, room)
        # A report from before rows had their own syscalls and latency leaves both unknown in a merge.
        self._has_details = self._has_times = True

    def add(self, label: str | None, calls: int, syscalls: dict[str, int], times: dict[str, int]) -> LabelSums:
        """`syscalls` and `times` are those of all these calls. Their latency is for the caller to add to the row."""
        row = self.row(label)
        row.calls += calls
        row.syscall_count += sum(syscalls.values())
        add_counts(row.syscalls, syscalls)
        add_counts(row.times, times)
        return row

    def add_latencies(self, label: str | None, latencies: Histogram) -> None:
        """For calls that were added before, and whose row may have been dropped since."""
        self.row(label if label in self.rows else None).latency.add(latencies)

    def absorb_rows(self, rows: Iterable[LabelRow]) -> None:
        for saved in rows:
            row = self.row(saved.label)
            row.calls += saved.calls
            row.syscall_count += saved.syscall_count
            add_counts(row.syscalls, saved.syscalls or {})
            row.latency.add(saved.latency_ns or Histogram())
            add_counts(row.times, saved.syscalls_ns or {})
            self._has_details &= saved.syscalls is not None
            self._has_times &= saved.syscalls_ns is not None

    def finish(self) -> list[LabelRow]:
        return [self._finished(label, row) for label, row in self.ranked(lambda row: row.calls)]

    def _finished(self, label: str | None, row: LabelSums) -> LabelRow:
        finished = LabelRow(label, row.calls, row.syscall_count, other=label is None)
        if self._has_details:
            finished.syscalls = commonest_first(row.syscalls)
        if self._has_details and row.latency.count == row.calls:
            finished.latency_ns = row.latency.copy()
            finished.syscalls_ns = split_time(row.latency.sum, row.times)[1] if self._has_times else None
        return finished


class FunctionTally(CallerTally):
    """The totals so far for one report entry. `finish` makes its Function, and may be called at any time."""

    def __init__(
        self, name: str, labels: bool = False, *, files: bool = False, may_mix: bool = False, room: int = ROOM
    ) -> None:
        super().__init__(room)
        self.name, self._room = name, room
        self.locations: set[Location] = set()
        self.outcomes = dict.fromkeys(OUTCOMES, 0)
        self.syscalls = SyscallTotals()
        self.syscalls_per_call = Histogram()
        self.latency = Histogram()
        self.delays = Delays(may_mix)
        self.patterns: Shares[PatternKey] = Shares("patterns", room)
        self.labels = Labels(room) if labels else None
        self.causes: Causes | None = Causes()
        # Only a merge keeps these three here. In a live run they have analyses of their own.
        self.slowest: Slowest | None = Slowest(MOST_SLOWEST)
        self.stacks: Stacks | None = None
        self.files = FileTally(room) if files else None
        self.unfinished: list[UnfinishedCall] = []

    def add_calls(self, syscalls: dict[str, SyscallCount], outcome: str, calls: int) -> int:
        """Calls that are alike. Each row has the count in one call, and the errors, bytes and time in all of them.

        Returns the number of syscalls in one call.
        """
        total, pattern = 0, []
        for name, row in syscalls.items():
            if count := row.count:
                self.syscalls.add(name, row, count * calls, count)
                pattern.append((name, count))
                total += count
        self._add_pattern(tuple(sorted(pattern)), calls, total)
        self.outcomes[outcome] += calls
        self.syscalls_per_call.record(total, calls)
        return total

    def add_latency(self, latency: int) -> None:
        self.latency.record(latency)
        if self.causes:
            self.causes.add_latency(latency.bit_length(), 1, latency)

    def add_latencies(self, latencies: Histogram) -> None:
        """Add latencies that all lie in one row of the histogram."""
        self.latency.add(latencies)
        if self.causes and latencies.max is not None:
            self.causes.add_latency(latencies.max.bit_length(), latencies.count, latencies.sum)

    def _add_pattern(self, key: PatternKey | None, calls: int, size: int) -> None:
        """An idle call weighs as one syscall, so that the cap does not hide how common those are."""
        self.patterns.add(key, calls, calls * (size or 1))

    def absorb(self, function: Function, first_run: int, was_stopped: bool, most_slowest: int = MOST_SLOWEST) -> None:
        self._absorb_causes(function, first_run, most_slowest)
        self._absorb_labels(function)
        self._absorb_stacks(function)
        self.files = merged(self.files, function.files, function.findings)
        if function.calls:
            self.delays.absorb(function, was_stopped)
        self.locations.update(function.locations)
        self.unfinished += [replace(call, run=call.run + first_run) for call in function.unfinished]
        for outcome, calls in function.outcomes.items():
            self.outcomes[outcome] = self.outcomes.get(outcome, 0) + calls
        self.syscalls.absorb(function.syscalls)
        self.syscalls_per_call.add(function.syscalls_per_call)
        self.latency.add(function.latency_ns)
        self.absorb_callers(function.threads, function.commands, first_run)
        for pattern in function.patterns:
            key = None if pattern.syscalls is None else tuple(sorted(pattern.syscalls.items()))
            self._add_pattern(key, pattern.calls, sum((pattern.syscalls or {}).values()))

    def _absorb_causes(self, function: Function, first_run: int, most_slowest: int) -> None:
        if self.causes and function.causes is not None:
            self.causes.absorb(function.causes)
        else:
            self.causes = None
        if self.slowest and function.slowest is not None:
            self.slowest.absorb(function.slowest, first_run, most_slowest)
        else:
            self.slowest = None

    def _absorb_labels(self, function: Function) -> None:
        """The calls of a run that recorded no labels go to the `other` row."""
        if function.labels is not None and self.labels is None:
            self.labels = Labels(self._room)
            if self.latency.count:
                row = self.labels.add(None, self.latency.count, self.syscalls.counts, self.syscalls.times)
                row.latency.add(self.latency)
        if self.labels is not None and function.calls:
            counts = {name: row.count for name, row in function.syscalls.items()}
            whole = LabelRow(None, function.calls, function.syscall_count, counts, function.latency_ns)
            whole.syscalls_ns = {name: row.time_ns for name, row in function.syscalls.items()}
            self.labels.absorb_rows(function.labels or [whole])

    def _absorb_stacks(self, function: Function) -> None:
        """So do the syscalls of one that recorded no stacks."""
        if function.stacks is not None and self.stacks is None:
            self.stacks = Stacks(self._room)
            if self.syscalls:
                self.stacks.add(None, self.syscalls_per_call.sum, sum(self.syscalls.times.values()))
        if self.stacks is not None and function.syscall_count:
            time_ns = sum(row.time_ns for row in function.syscalls.values())
            self.stacks.absorb_rows(function.stacks or [StackRow(None, None, function.syscall_count, time_ns)])

    def caveats(self) -> Iterator[Caveat]:
        for what in ("patterns", "threads", "commands", "labels", "stacks"):
            if (table := getattr(self, what)) is not None:
                yield from table.caveats(self.name, what, self.name)
        if self.files:
            yield from self.files.caveats(self.name, self.name)

    def finish(self) -> Function:
        corrected, tracing_ns = self.delays.finish(self.latency)
        return Function(
            name=self.name,
            locations=sorted(self.locations, key=lambda at: (at.module, at.address.zfill(18), at.symbol or "")),
            calls=self.latency.count,
            outcomes=dict(self.outcomes),
            syscall_count=self.syscalls_per_call.sum,
            syscalls=self.syscalls.finish(),
            syscalls_per_call=self.syscalls_per_call.copy(),
            latency_ns=self.latency.copy(),
            corrected_latency_ns=corrected,
            tracing_ns=tracing_ns,
            causes=self.causes.finish() if self.causes else None,
            slowest=self.slowest.finish(self.latency) if self.slowest else None,
            patterns=[
                Pattern(row.calls, None if key is None else commonest_first(dict(key)), key is None)
                for key, row in self.patterns.by_calls()
            ],
            threads=self.thread_rows(),
            commands=self.command_rows(),
            unfinished=list(self.unfinished),
            labels=None if self.labels is None else self.labels.finish(),
            stacks=None if self.stacks is None else self.stacks.finish(),
            files=self.files.finish() if self.files else None,
            findings=self.files.findings.finish() if self.files else None,
        )
