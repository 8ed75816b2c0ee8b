"""Bringing the core's sums, open calls and lines over to the recorder.

A target can write what its agent leaves here, so no number is used before it has been checked.
"""

import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from ctypes import Array, sizeof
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
        # The epoch that is waiting for its last user to be done.
        self._closing: int | None = None
        numbering.configure(shared)

    @abstractmethod
    def take_groups(self, epoch: int) -> Iterator[layout.Call]:
        """Remove each group of an epoch that nobody uses."""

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
        used = self._tickets[: min(self.shared.next_call + 1, layout.POOL_SIZE)]
        found = (self.pool[index] for index in compress(range(len(used)), used))
        live = [each for each in found if each.ticket != _ABANDONED and pid in (None, each.pid)]
        return sorted(live, key=lambda each: each.start)

    def call_of(self, record: layout.Call) -> Call | None:
        if record.function >= len(self._numbering.names):
            return None
        call = Call(self._numbering.names[record.function], self.caller_of(record), record.start)
        call.label = self._numbering.label_text(record.label)
        if record.has_spawned:
            caveats.spawned(self._run.warnings, call.function)
        failures = record.failures[: min(record.failure_count, layout.MOST_FAILURES)]
        for index, row in enumerate(record.rows[: min(record.row_count, layout.MOST_ROWS)]):
            name, errors = syscall_name(row.id), min(row.errors, min(row.count, _MOST_SYSCALLS) * record.calls)
            total = call.syscalls.setdefault(name, SyscallCount())
            total.count += min(row.count, _MOST_SYSCALLS)
            total.errors += errors
            total.time_ns += min(row.time, LARGEST_VALUE)
            total.bytes += min(row.results, LARGEST_VALUE) if name in MOVES_BYTES else 0
            _name_errors(total, errors, [each for each in failures if each.kind >> 16 == index], record.calls)
        return call

    def open_calls(self, pid: int | None = None) -> Iterator[Call]:
        running = (record for record in self.records(pid) if record.stage == Stage.RUNNING)
        return filter(None, map(self.call_of, running))

    def finish(self, record: layout.Call, outcome: str, now: int) -> None:
        """End a call for the core, whose thread is stopped or gone. The core never hears that a thread has ended."""
        if self.shared.call_limit:
            self.collect()
        if record.stage == Stage.ENDING and record.outcome < len(OUTCOMES):
            outcome = OUTCOMES[record.outcome]
        is_call = record.row_count or not record.needs_syscall
        if is_call and record.stage != Stage.COUNTED and (call := self.call_of(record)):
            call.start = min(call.start, now)
            self._run.sink.finish(call, outcome, now)
            self.shared.call_limit -= self.shared.call_limit > 1
        record.ticket = 0

    def restart_clock(self, tid: int, ticket: int) -> None:
        """The summons at the start of a call is no part of it."""
        if ticket:
            for record in self.records():
                if (record.tid, record.ticket) == (tid, ticket):
                    record.start = monotonic_ns()

    def leave_out(self, tid: int, time: int) -> None:
        """Take the time of a summons out of the calls that the thread is in."""
        for record in self.records():
            if record.tid == tid and not record.owner.goroutine:
                record.start += time

    def abandon(self, pid: int | None, now: int) -> None:
        """Report the open calls as unfinished. The core leaves their records as they are from now on."""
        for record in self.records(pid):
            if record.ticket and record.stage == Stage.RUNNING:
                record.ticket = _ABANDONED
                os.sched_yield()
                if record.ticket == _ABANDONED and record.stage == Stage.RUNNING and (call := self.call_of(record)):
                    self._run.sink.abandon(call, now)

    def deliver_lines(self) -> None:
        names, sink = self._numbering.names, self._run.sink
        for line in self.take_lines():
            if line.function < len(names) and line.outcome < len(OUTCOMES):
                sink.events.append(
                    CallEnded(
                        pid=line.pid,
                        tid=line.tid,
                        function=names[line.function],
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

    def collect(self, is_last: bool = False) -> bool:
        """Deliver the sums. Returns False if a thread is still adding to them, which is never waited for.

        After `is_last`, no thread will ever go on, so what the sums hold is taken as it is.
        """
        shared, is_done = self.shared, self._empty_closing(is_last)
        if is_done and shared.groups[shared.epoch & 1] + is_last:
            self._closing, shared.epoch = shared.epoch & 1, shared.epoch & 1 ^ 1
            os.sched_yield()  # The new epoch must be visible before the old one's users are counted.
            is_done = self._empty_closing(is_last)
        self.deliver_lines()
        self._warn()
        return is_done

    def _empty_closing(self, is_last: bool) -> bool:
        epoch = self._closing
        if epoch is not None:
            if not is_last and any(shard.busy[epoch] for shard in self.shared.shards):
                return False
            self._deliver_sums(epoch)
            self.shared.groups[epoch] = self.shared.group_syscalls[epoch] = self.shared.buckets[epoch] = 0
            self._closing = None
        return True

    def _deliver_sums(self, epoch: int) -> None:
        # For each function, and in it for each series and its label: how many calls.
        calls: dict[str, Counter[tuple[int, str | None]]] = {}
        for group in self.take_groups(epoch):
            call = self.call_of(group) if group.outcome < len(OUTCOMES) and 0 < group.calls < _MOST_CALLS else None
            if call and (count := self._within_limit(call, group.calls)):
                self._run.sink.add_alike(call, OUTCOMES[group.outcome], count)
                calls.setdefault(call.function, Counter())[group.series, call.label] += count
        buckets: dict[int, list[Histogram]] = {}
        for series, row in self.take_latencies(epoch):
            if row.count:
                buckets.setdefault(series, []).append(_bucket(row))
        for name, counts in calls.items():
            self._deliver_latencies(name, counts, buckets)

    def _deliver_latencies(
        self, name: str, counts: Counter[tuple[int, str | None]], buckets: dict[int, list[Histogram]]
    ) -> None:
        unlabelled = buckets.pop(self._numbering.function_number(name) + 1, [])
        found = list(unlabelled)
        for (series, label), count in counts.items():
            own = buckets.pop(series, [])
            found += own
            if own and (not unlabelled or sum(bucket.count for bucket in own) == count):
                self._run.sink.add_label_latencies(name, label, _fitted(own, count))
        self._run.sink.add_latencies(name, _fitted(found, counts.total()))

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
            caveats.stack_switch(warnings, names[shared.switched_function - 1])
        if shared.untraced_children:
            cause = "a process made a child that no tracer may follow (CLONE_UNTRACED)"
            warnings.add(Code.LOST, f"some calls may have been missed: {cause}")
        if shared.lost_calls or shared.lost_syscalls:
            warnings.renew(
                Code.LOST,
                "a probe was bypassed, or a table was full: ",
                f"at least {counted(shared.lost_calls, 'call')} and {counted(shared.lost_syscalls, 'syscall')} were "
                f"lost (it holds {layout.MOST_FRAMES} nested functions, {layout.MOST_ROWS} kinds of syscall in a "
                f"call, {layout.POOL_SIZE} open calls); trace fewer functions, or use the ptrace engine",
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


def _fitted(buckets: list[Histogram], calls: int) -> Histogram:
    """A thread that was killed while it added a call, or the limit of -n, leaves the two counts apart."""
    total, whole = Histogram(), sum(bucket.count for bucket in buckets)
    for bucket in buckets:
        if whole <= calls:
            total.add(bucket)
        elif share := bucket.count * calls // whole:
            total.record(bucket.sum // bucket.count, share)
    if total.count < calls:
        total.record(sum(bucket.sum for bucket in buckets) // max(whole, 1), calls - total.count)
    return total
