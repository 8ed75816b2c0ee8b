"""Bringing the core's sums, open calls and lines over to the recorder.

A target can write what its agent leaves here, so no number is used before it has been checked.
"""

import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from copy import deepcopy
from ctypes import Array, addressof, sizeof
from itertools import compress
from time import monotonic_ns

from c2sys.base.text import decode
from c2sys.base.units import counted
from c2sys.base.words import WORD_MASK
from c2sys.engines import caveats
from c2sys.engines.core import layout
from c2sys.engines.core.layout import Stage
from c2sys.engines.core.numbering import Numbering, syscall_name
from c2sys.engines.interface import Call, Caller, Run
from c2sys.protocol.messages import CallEnded
from c2sys.report.histogram import LARGEST_VALUE, Histogram, bucket_of
from c2sys.report.model import OUTCOMES
from c2sys.report.sums import SyscallCount
from c2sys.report.warnings import Code
from c2sys.syscalls.results import LARGEST_ERRNO, MOVES_BYTES, errno_name

_ABANDONED = 1  # A ticket that no frame has, and that keeps the record from being used again.
_MOST_CALLS, _MOST_SYSCALLS = 1 << 44, 1 << 44


class Results(ABC):
    """One instance of the core's state. A host says where its tables are."""

    def __init__(self, run: Run, numbering: Numbering, shared: layout.Shared, pool: "Array[layout.Call]") -> None:
        self._run, self._numbering, self.shared, self.pool = run, numbering, shared, pool
        self._tickets: Sequence[int] = memoryview(pool).cast("B").cast("Q")[:: sizeof(layout.Call) // 8]
        self._dropped = 0
        # The calls and syscalls that had been lost when counting ended.
        self._final_losses: tuple[int, int] | None = None
        # The epoch that is waiting for its last user to be done.
        self._closing: int | None = None
        # The rest of the work of emptying it, once that has begun.
        self._delivery: Iterator[None] | None = None
        # By the address of an open call's record, the rows that it had no more room for.
        self._spilled: dict[int, dict[str, SyscallCount]] = {}
        numbering.configure(shared)

    @property
    def pool_size(self) -> int:
        return layout.POOL_SIZE

    @abstractmethod
    def take_groups(self, epoch: int) -> Iterator[layout.Call | None]:
        """Remove each group of an epoch that nobody uses. A None only marks a step of other work."""

    @abstractmethod
    def take_latencies(self, epoch: int) -> Iterator[tuple[int, layout.Latency]]:
        """The same for its latency buckets, each with its series."""

    @abstractmethod
    def take_lines(self) -> Iterator[layout.Line]:
        """Remove the lines that have been written."""

    def caller_of(self, record: layout.Call) -> Caller:
        return Caller(record.pid, record.tid, decode(record.thread_name), decode(record.command))

    def records(self, pid: int | None = None) -> list[layout.Call]:
        """The open calls, of one process or of all, the oldest first. Those of a stopped thread may be changed."""
        used = self._tickets[: min(self.shared.next_call + 1, self.pool_size)]
        found = (self.pool[index] for index in compress(range(len(used)), used))
        live = [each for each in found if each.ticket != _ABANDONED and pid in (None, each.pid)]
        return sorted(live, key=lambda each: each.start)

    def names_of(self, record: layout.Call | layout.Line) -> tuple[str, ...]:
        names = self._numbering.names
        return names[record.function] if record.function < len(names) else ()

    def calls_of(self, record: layout.Call) -> list[Call]:
        """One for each report entry that it counts for."""
        calls = [Call(name, self.caller_of(record), record.start) for name in self.names_of(record)]
        for call in calls:
            call.label = self._numbering.label_text(record.label)
            call.syscalls = self._syscalls_of(record)
            if record.has_spawned:
                caveats.spawned(self._run.warnings, call.function)
        return calls

    def _syscalls_of(self, record: layout.Call) -> dict[str, SyscallCount]:
        syscalls = deepcopy(self._spilled.get(addressof(record), {})) if record.has_spilled else {}
        failures = record.failures[: min(record.failure_count, layout.MOST_FAILURES)]
        for index, row in enumerate(record.rows[: min(record.row_count, layout.MOST_ROWS)]):
            if not row.count:  # It was taken back, since the syscall never ran.
                continue
            name, errors = syscall_name(row.id), min(row.errors, min(row.count, _MOST_SYSCALLS) * record.calls)
            total = syscalls.setdefault(name, SyscallCount())
            total.count += min(row.count, _MOST_SYSCALLS)
            total.errors += errors
            total.time_ns += min(row.time, LARGEST_VALUE)
            total.bytes += min(row.results, LARGEST_VALUE) if name in MOVES_BYTES else 0
            _name_errors(total, errors, [each for each in failures if each.kind >> 16 == index], record.calls)
        return syscalls

    def spill(self, record: layout.Call) -> None:
        """Take over the rows of a call whose thread is stopped, so that it has room for more."""
        self._spilled[addressof(record)] = self._syscalls_of(record)
        record.row_count = record.failure_count = 0
        record.has_spilled = True

    def open_calls(self, pid: int | None = None) -> Iterator[Call]:
        return (call for record in self.records(pid) if record.stage == Stage.RUNNING for call in self.calls_of(record))

    def finish(self, record: layout.Call, outcome: str, now: int) -> None:
        """End a call for the core, whose thread is stopped or gone. The core never hears that a thread has ended."""
        self.deliver(record, outcome, now)
        record.ticket = 0

    def deliver(self, record: layout.Call, outcome: str, now: int) -> None:
        if self.shared.call_limit:
            self.collect()
        if record.stage == Stage.ENDING and record.outcome < len(OUTCOMES):
            outcome = OUTCOMES[record.outcome]
        for call in self.calls_of(record) if record.stage != Stage.COUNTED else ():
            if call.syscalls or not record.needs_syscall:
                call.start = min(call.start, now)
                self._run.sink.finish_unstopped(call, outcome, now)
                self.shared.call_limit -= self.shared.call_limit > 1
        record.stage = Stage.COUNTED
        self._spilled.pop(addressof(record), None)

    def restart_clock(self, tid: int, ticket: int) -> None:
        """The upcall at the start of a call is no part of it."""
        if ticket:
            for record in self.records():
                if (record.tid, record.ticket) == (tid, ticket):
                    record.start = monotonic_ns()

    def abandon(self, pid: int | None, now: int) -> None:
        """Report the open calls as unfinished. The core leaves their records as they are from now on."""
        for record in self.records(pid):
            if record.ticket and record.stage == Stage.RUNNING:
                record.ticket = _ABANDONED
                os.sched_yield()
                if record.ticket == _ABANDONED and record.stage == Stage.RUNNING:
                    for call in self.calls_of(record):
                        self._run.sink.abandon(call, now)

    def close_losses(self) -> None:
        """While probes are being taken out, a thread may meet one of a syscall's two. That loses nothing."""
        self._final_losses = (self.shared.lost_calls, self.shared.lost_syscalls)

    def deliver_lines(self) -> None:
        sink = self._run.sink
        for line in self.take_lines():
            for name in self.names_of(line) if line.outcome < len(OUTCOMES) else ():
                sink.events.append(
                    CallEnded(
                        pid=line.pid,
                        tid=line.tid,
                        function=name,
                        outcome=OUTCOMES[line.outcome],
                        syscall_count=line.syscalls,
                        start=line.start,
                        latency=line.latency,
                        label=self._numbering.label_text(line.label),
                    )
                )
        dropped = self.shared.dropped_lines
        sink.dropped_events += max(dropped - self._dropped, 0)
        self._dropped = dropped

    @property
    def is_crowded(self) -> bool:
        groups, buckets = (each[self.shared.epoch & 1] for each in (self.shared.groups, self.shared.buckets))
        return self._closing is not None or groups > layout.MOST_GROUPS // 16 or buckets > layout.LATENCY_INDEX // 4

    @property
    def is_behind(self) -> bool:
        """Whether an epoch has been closed and not yet emptied."""
        return self._closing is not None

    def collect(self, is_last: bool = False) -> bool:
        """Deliver the sums at once. Returns False if a thread is still adding to them, which is never waited for."""
        for _ in self.collecting(is_last):
            pass
        return not self.is_behind

    def collecting(self, is_last: bool = False) -> Iterator[None]:
        """Deliver the sums, a little at a time. Several of these may be under way, and then share the work.

        After `is_last`, no thread will ever go on, so what the sums hold is taken as it is.
        """
        shared = self.shared
        yield from self.finish_delivery(is_last)
        if self._closing is None and shared.groups[shared.epoch & 1] + is_last:
            self._closing, shared.epoch = shared.epoch & 1, shared.epoch & 1 ^ 1
            os.sched_yield()  # The new epoch must be visible before the old one's users are counted.
        yield from self.finish_delivery(is_last)  # Another of these may have closed the epoch meanwhile.
        self.deliver_lines()
        self._warn()

    def finish_delivery(self, is_last: bool = False) -> Iterator[None]:
        """Empty the epoch that has been closed. Until that is done, the tallies hold calls without their latencies."""
        epoch = self._closing
        if epoch is not None and self._delivery is None and (is_last or not self._is_in_use(epoch)):
            self._delivery = self._deliver_sums(epoch)
        for _ in self._delivery or ():  # `yield from` would close the steps, if its caller gave up.
            yield

    def _is_in_use(self, epoch: int) -> bool:
        return any(shard.busy[epoch] for shard in self.shared.shards)

    def _deliver_sums(self, epoch: int) -> Iterator[None]:
        # For each function's number and name, and in it for each series and its label: how many calls.
        calls: dict[tuple[int, str], Counter[tuple[int, str | None]]] = {}
        for group in self.take_groups(epoch):
            yield
            if group and group.outcome < len(OUTCOMES) and 0 < group.calls < _MOST_CALLS:
                for call in self.calls_of(group):
                    if count := self._within_limit(call, group.calls):
                        self._run.sink.add_alike(call, OUTCOMES[group.outcome], count)
                        calls.setdefault((group.function, call.function), Counter())[group.series, call.label] += count
        buckets: dict[int, Histogram] = {}
        for series, row in self.take_latencies(epoch):
            yield
            if row.count:
                buckets.setdefault(series, Histogram()).add(_bucket(row))
        for (number, name), counts in calls.items():
            yield from self._deliver_latencies(name, counts, buckets, buckets.get(number + 1))
        self.shared.groups[epoch] = self.shared.group_syscalls[epoch] = self.shared.buckets[epoch] = 0
        self._closing = self._delivery = None

    def _deliver_latencies(
        self,
        name: str,
        counts: Counter[tuple[int, str | None]],
        buckets: dict[int, Histogram],
        unlabelled: Histogram | None,
    ) -> Iterator[None]:
        total = unlabelled.copy() if unlabelled else Histogram()
        for (series, label), count in counts.items():
            yield
            own = buckets.get(series)
            if own is not None and own is not unlabelled:
                total.add(own)
                if unlabelled is None or own.count == count:
                    self._run.sink.add_label_latencies(name, label, _fitted(own, count))
        self._run.sink.add_latencies(name, _fitted(total, counts.total()))

    def _within_limit(self, call: Call, calls: int) -> int:
        """Several instances of the core may together pass the limit of -n."""
        left = self._run.sink.calls_left
        if left is None or calls <= left:
            return calls
        for row in call.syscalls.values():
            row.errors, row.time_ns, row.bytes = (each * left // calls for each in (row.errors, row.time_ns, row.bytes))
            row.errnos = {error: count * left // calls for error, count in row.errnos.items()}
        return left

    def _warn(self) -> None:
        shared, warnings, names = self.shared, self._run.warnings, self._numbering.names
        if 0 < shared.switched_function <= len(names):
            caveats.stack_switch(warnings, names[shared.switched_function - 1][0])
        if shared.untraced_children:
            cause = "a process made a child that no tracer may follow (CLONE_UNTRACED)"
            warnings.add(Code.LOST, f"some calls may have been missed: {cause}")
        calls, syscalls = self._final_losses or (shared.lost_calls, shared.lost_syscalls)
        if calls or syscalls:
            warnings.renew(
                Code.LOST,
                "a probe was bypassed, or a table was full: ",
                f"at least {counted(calls, 'call')} and {counted(syscalls, 'syscall')} were "
                "lost; trace fewer functions, or add --engine ptrace",
            )


def _name_errors(total: SyscallCount, errors: int, failures: list[layout.Failure], calls: int) -> None:
    """The calls of a group have all failed alike."""
    for failure in failures:
        if count := min(failure.count * calls, errors):
            name = errno_name(failure.kind & LARGEST_ERRNO)
            total.errnos[name] = total.errnos.get(name, 0) + count
            errors -= count


def _bucket(row: layout.Latency) -> Histogram:
    count, high = min(row.count, _MOST_CALLS), min(row.max, LARGEST_VALUE)
    low = min(max(~row.inverted_min & WORD_MASK, bucket_of(high)), high)
    return Histogram(count, min(max(row.sum, low * count), high * count), low, high, {bucket_of(high): count})


def _fitted(latencies: Histogram, calls: int) -> Histogram:
    """A thread that was killed while it added a call, or the limit of -n, leaves the two counts apart."""
    fitted = latencies.copy() if latencies.count <= calls else Histogram()
    for value, count in latencies.buckets.items() if latencies.count > calls else ():
        if share := count * calls // latencies.count:
            fitted.record(value, share)
    if fitted.count < calls:
        fitted.record(latencies.sum // max(latencies.count, 1), calls - fitted.count)
    return fitted
