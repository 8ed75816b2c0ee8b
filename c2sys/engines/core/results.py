"""Bringing the core's sums, open calls and lines over to the recorder.

A target can write what its agent leaves here, so no number is used before it has been checked.
"""

import struct
from abc import ABC, abstractmethod
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from ctypes import Array, addressof, c_uint64, memset, sizeof
from itertools import compress
from time import monotonic_ns, sleep
from typing import NamedTuple

from c2sys.base.text import decode
from c2sys.base.threads import fence
from c2sys.base.units import counted
from c2sys.base.words import WORD_MASK
from c2sys.engines import caveats, until
from c2sys.engines.attempts import Attempts
from c2sys.engines.core import layout
from c2sys.engines.core.layout import Stage
from c2sys.engines.core.numbering import Numbering, syscall_name
from c2sys.engines.interface import Run
from c2sys.protocol.messages import UNFINISHED
from c2sys.records import Call, Caller, Samples, Stack, TimedSyscall
from c2sys.report.histogram import LARGEST_VALUE, Histogram, bucket_of
from c2sys.report.model import OUTCOMES, Signed
from c2sys.report.sums import SyscallCount
from c2sys.report.warnings import Code
from c2sys.syscalls.results import LARGEST_ERRNO, MOVES_BYTES, errno_name
from c2sys.tracee.jobs import Steps, finish
from c2sys.tracee.tasks import Thread

_ABANDONED = 1  # A ticket that no frame has, and that keeps the record from being used again.
_MOST_CALLS = _MOST_SYSCALLS = 1 << 44
_FEW = 24
_MOST_LOOKS = 4
_LINE_ROW = struct.Struct("=IIQ")
_STAGE = layout.Call.stage.offset // 4
_ENDED = (Stage.LEFT_FOR_TRACER, Stage.KEPT)
_NOBODY = Caller(0, 0, "", "")
# For each series of latencies and its label, how many calls.
_CallCounts = Counter[tuple[int, str | None]]


class TracersPart(NamedTuple):
    """Holds the syscalls of an open call that the tracer has counted, or has spilled. They add to its record's."""

    record: layout.Call
    ticket: int
    # One for each report entry that it counts for.
    calls: list[Call]
    # Each thread that may have one of them under way.
    attempts: set[Attempts]
    # What the host has noted of its syscalls, as kinds and bytes, until `send_notes` has had it.
    notes: list[tuple[int, bytes]]


class Results(ABC):
    """Reads one instance of the core's state, and sends it to the analyses. A subclass says where its tables are.

    The tracer only takes the core's counts away, and adds nothing to them. What it sees at a stop goes into rows of its
    own. The core then leaves that call in the pool when it ends, instead of adding it to a sum.
    """

    def __init__(self, run: Run, numbering: Numbering, shared: layout.Shared, pool: "Array[layout.Call]") -> None:
        self._run = run
        self.numbering = numbering
        self.shared = shared
        self.pool = pool
        self._tickets: Sequence[int] = memoryview(pool).cast("B").cast("Q")[:: sizeof(layout.Call) // 8]
        self._stages: Sequence[int] = memoryview(pool).cast("B").cast("I")[_STAGE :: sizeof(layout.Call) // 4]
        # The samples of each call that has had any, with its record, by its function and its ticket.
        self._samples: dict[tuple[int, int], tuple[layout.Call, Samples]] = {}
        self._dropped = 0
        # The epoch that is waiting for its last user to be done.
        self._closing: int | None = None
        # The rest of the work of emptying it, once that has begun.
        self._delivery: Steps | None = None
        # By the address of an open call's record. Those that have ended are cleared out when there are so many.
        self._tracer_rows: dict[int, TracersPart] = {}
        self._most_tracer_rows = _FEW
        # Those that have been cleared out, each with a copy of its record, until they are sent.
        self._ended: deque[TracersPart] = deque()
        numbering.configure(shared)

    @property
    def pool_size(self) -> int:
        return layout.POOL_SIZE

    @abstractmethod
    def take_groups(self, epoch: int) -> Iterator[layout.Call | None]:
        """Remove and yield each group of an epoch that nobody uses. A None only marks a step of other work."""

    @abstractmethod
    def take_latencies(self, epoch: int) -> Iterator[tuple[int, layout.Latency]]:
        """Remove and yield each latency bucket of an epoch that nobody uses, with its series."""

    @abstractmethod
    def take_lines(self) -> Iterator[layout.Line]:
        """Remove and yield the lines that have been written."""

    def caller_of(self, record: layout.Call) -> Caller:
        return Caller(record.pid, record.tid, _name(record.thread_name), _name(record.command))

    def refresh_names(self, tids: set[int]) -> Steps:
        """Bring up to date what `caller_of` says of these threads."""
        return iter(())

    def has_sums(self, epoch: int) -> bool:
        return bool(self.shared.groups[epoch])

    def deliver_details(self, epoch: int) -> Steps:
        """Remove and send what the host has added to an epoch besides."""
        return iter(())

    def take_notes(self, records: list[layout.Call]) -> None:
        """Move what the host has noted of calls that are ending to the tracer's part of each."""

    def send_notes(self, own: TracersPart) -> None:
        """Send the syscalls that a call's notes describe."""

    def timed_syscall(self, raw: layout.TimedSyscall) -> TimedSyscall:
        """Return one of a call's longest syscalls, with whatever the host knows of it."""
        return TimedSyscall(min(raw.time, LARGEST_VALUE), syscall_name(raw.id), max(raw.offset, 0), Signed(raw.result))

    def records(self, pid: int | None = None) -> list[layout.Call]:
        """Return the open calls of one process or of all, oldest first. Those of a stopped thread may be changed."""
        used = self._tickets[: min(self.shared.next_call + 1, self.pool_size)]
        found = (self.pool[index] for index in compress(range(len(used)), used))
        live = [each for each in found if each.ticket != _ABANDONED and each.stage not in _ENDED]
        return sorted([each for each in live if pid in (None, each.pid)], key=lambda each: each.start)

    def names_of(self, record: layout.Call | layout.Line) -> tuple[str, ...]:
        names = self.numbering.names
        return names[record.function] if record.function < len(names) else ()

    def calls_of(self, record: layout.Call, own: TracersPart | None, has_ended: bool = False) -> list[Call]:
        """Return a call for each report entry that the record counts for. The analyses may know those that end."""
        counted = own.calls[0].syscalls if own and own.calls else {}
        calls = own.calls if own and has_ended else self._new_calls(record)
        for call in calls:
            call.caller, call.start = self.caller_of(record), record.start
            call.label = self.numbering.label_text(record.label)
            call.syscalls = _syscalls_of(record, counted)
            if record.has_spawned:
                caveats.spawned(self._run.warnings, call.function)
        return calls

    def _new_calls(self, record: layout.Call) -> list[Call]:
        return [Call(name, _NOBODY, 0) for name in self.names_of(record)]

    def _own_rows(self, record: layout.Call) -> TracersPart | None:
        own = self._tracer_rows.get(addressof(record))
        return own if own and record.has_tracer_rows and record.ticket in (own.ticket, _ABANDONED) else None

    def part_of(self, record: layout.Call) -> TracersPart:
        """Return the tracer's part of a call. If that is new, the call's thread is stopped, or has asked for it."""
        own = self._own_rows(record)
        if own is None:
            own = TracersPart(record, record.ticket, self._new_calls(record), set(), [])
            self._tracer_rows[addressof(record)] = own
            record.has_tracer_rows = True
        return own

    def tracers_calls(self, record: layout.Call, attempts: Attempts | None = None) -> list[Call]:
        """Return the calls into which the tracer counts for this record, whose thread is stopped."""
        if self._own_rows(record) is None:
            self._keep_up()
        own = self.part_of(record)
        if attempts:
            own.attempts.add(attempts)
        for call in own.calls:
            call.start = record.start
        return own.calls

    def _keep_up(self) -> None:
        """Send some of the calls that have ended, so that few pile up and no thread waits for long."""
        if len(self._tracer_rows) > self._most_tracer_rows:
            self.free_ended_calls()
        # Lines must come in order, so those wait for the next tick.
        for _ in range(0 if self.shared.wants_lines else min(len(self._ended), _FEW)):
            for call in self._next_ended():
                self._run.sink.add_calls(call)

    def free_ended_calls(self) -> None:
        """Give the pool back the records of the calls that the core has left for the tracer."""
        left = [own for own in self._tracer_rows.values() if own.record.stage == Stage.LEFT_FOR_TRACER]
        left = sorted([own for own in left if own.record.ticket == own.ticket], key=lambda own: own.record.end)
        self.take_notes([own.record for own in left])
        for own in left:
            self._ended.append(TracersPart(layout.Call.from_buffer_copy(own.record), *own[1:]))
            own.record.ticket = 0
        for address, own in list(self._tracer_rows.items()):
            if own.record.ticket not in (own.ticket, _ABANDONED):  # The core itself frees one past the limit of -n.
                del self._tracer_rows[address]
        self._most_tracer_rows = 2 * len(self._tracer_rows) + _FEW

    def _next_ended(self) -> list[Call]:
        own = self._ended.popleft()
        outcome = OUTCOMES[own.record.outcome % len(OUTCOMES)]
        return self._ended_calls(own.record, own, outcome, min(own.record.end, monotonic_ns()))

    def _ended_calls(self, record: layout.Call, own: TracersPart | None, outcome: str, end: int) -> list[Call]:
        if own:
            self.send_notes(own)
            for attempts in own.attempts:
                attempts.settle_within(own.calls)
        calls = self.calls_of(record, own, has_ended=True)
        calls = [call.end(outcome, end) for call in calls if call.syscalls or not record.needs_syscall]
        _, samples = self._samples.pop((record.function, record.ticket), (None, None))
        for call in calls:
            if self._run.sink.wants_slow_call(call.function, call.latency or 0):
                self._explain(call, record, samples)
        return calls

    def _explain(self, call: Call, record: layout.Call, samples: Samples | None) -> None:
        call.samples = samples
        if record.ticket != _ABANDONED:  # A ticket is the time at which its call began.
            call.began = min(record.ticket, call.start)
        is_cpu_known = record.stage in _ENDED and not (record.is_cpu_unknown or record.owner.goroutine)
        call.on_cpu = record.on_cpu if is_cpu_known else None
        for raw in sorted(record.timed[: min(record.timed_count, layout.MOST_TIMED)], key=lambda raw: -raw.time):
            if raw.time > call.shortest:
                call.note_longest(self.timed_syscall(raw))

    def add_sample(self, record: layout.Call, function: int, ticket: int, stack: Stack) -> None:
        """Count a sample for the call that had this record, which may have ended since."""
        if (function, ticket) not in self._samples and not self._ended:
            self._samples = {key: kept for key, kept in self._samples.items() if kept[0].ticket == key[1]}
        self._samples.setdefault((function, ticket), (record, Samples()))[1].add(stack)

    def sending_slow_calls(self, is_last: bool = False) -> Steps:
        """Send the calls that the core has kept, and free their records. Several of these may be under way."""
        if self.shared.kept_calls == self.shared.freed_calls and not is_last:
            return
        stages = self._stages[: min(self.shared.next_call + 1, self.pool_size)]
        kept = [index for index, stage in enumerate(stages) if stage == Stage.KEPT]
        kept.sort(key=lambda index: self.pool[index].start - self.pool[index].end)  # After the slowest, few are wanted.
        for index in kept:
            self._take_slow_call(index)
            yield

    def _take_slow_call(self, index: int) -> None:
        """Send a kept call and free its record, unless the core is freeing that: see `free_displaced`."""
        record = self.pool[index]
        self.shared.being_read = index + 1
        fence()
        if not record.is_being_freed and record.stage == Stage.KEPT:
            self._send_slow_call(record)
            record.stage, record.ticket = Stage.COUNTED, 0
            self.shared.freed_calls += 1
        fence()
        self.shared.being_read = 0

    def _send_slow_call(self, record: layout.Call) -> None:
        sink, end = self._run.sink, min(record.end, monotonic_ns())
        if any(sink.wants_slow_call(name, end - record.start) for name in self.names_of(record)):
            for call in self._ended_calls(record, None, OUTCOMES[record.outcome % len(OUTCOMES)], end):
                sink.add_slow_call(call)

    def forget_rankings(self) -> None:
        """Have the core look for the slowest calls anew, so that each interval of --top has its own."""
        words, size = memoryview(self.shared.rankings).cast("B").cast("Q"), self.numbering.ranking_size
        for row in range(0, min(len(words), (len(self.numbering.names) + layout.RANKING_TRIES) * size), size):
            if words[row]:
                memset(addressof(self.shared.rankings) + 8 * (row + 1), 0, 8 * (size - 1))

    def spill(self, record: layout.Call) -> None:
        """Move the rows of a call whose thread is stopped to the tracer, so that it has room for more."""
        for call in self.tracers_calls(record):
            _add_rows(record, call.syscalls)
        record.row_count = record.failure_count = 0

    def open_calls(self) -> Iterator[Call]:
        for record in self.records():
            yield from self.calls_of(record, self._own_rows(record)) if record.stage == Stage.RUNNING else ()

    def finish(self, record: layout.Call, outcome: str, now: int) -> None:
        """End a call for the core, whose thread is stopped or gone. The core never hears that a thread has ended."""
        if self.shared.call_limit:
            self.collect()
        if record.stage == Stage.ENDING and record.outcome < len(OUTCOMES):
            outcome = OUTCOMES[record.outcome]
        if record.stage != Stage.COUNTED:
            self.take_notes([record])
            for call in self._ended_calls(record, self._own_rows(record), outcome, now):
                self._run.sink.add_calls(call)
                self.shared.call_limit -= self.shared.call_limit > 1
        record.stage = Stage.COUNTED
        record.ticket = 0

    def finish_thread(self, thread: Thread, pid: int | None) -> None:
        """End the calls of a thread that has exited. Those of goroutines and parked fibers end with the last thread."""
        is_last = len(thread.process.threads) == 1
        for record in reversed(self.records(pid)):
            if is_last or (record.tid == thread.tid and not record.owner.goroutine):
                self.finish(record, "exited", thread.stopped_at)

    def reset_start(self, tid: int, ticket: int) -> None:
        """Start a call's latency anew, since the upcall at its start is no part of it."""
        if ticket:
            for record in self.records():
                if (record.tid, record.ticket) == (tid, ticket):
                    record.start = monotonic_ns()

    def let_short_calls_end(self, *pids: int | None) -> None:
        """Pause before `abandon` if these processes have open calls, so that none is both finished and unfinished."""
        if any(map(self.records, pids)):
            sleep(0.002)

    def abandon(self, pid: int | None) -> None:
        """Report the open calls as unfinished. The core leaves their records as they are from now on."""
        now = monotonic_ns()
        for record in self.records(pid):
            if record.ticket and record.stage == Stage.RUNNING:
                record.ticket = _ABANDONED
                fence()
                if record.ticket == _ABANDONED and record.stage == Stage.RUNNING:
                    self._send_unfinished(record, now)

    def _send_unfinished(self, record: layout.Call, now: int) -> None:
        self.take_notes([record])
        if own := self._own_rows(record):
            self.send_notes(own)
        for call in self.calls_of(record, own, has_ended=True):
            self._run.sink.add_unfinished(call.end(UNFINISHED, now))

    def close(self) -> None:
        """Count no more calls or losses, since threads meet only some of the probes while those are taken out.

        A thread that was preempted in the probe at an entry may yet begin a call, which `abandon` has not seen.
        """
        self._warn()
        self.shared.is_closed = True

    def sending_single_calls(self) -> Steps:
        """Send the calls that the core has left for the tracer, and the lines."""
        self.free_ended_calls()
        yield from self.refresh_names({own.record.tid for own in self._ended})
        while self._ended and not self.shared.wants_lines:
            for call in self._next_ended():
                self._run.sink.add_calls(call)
            yield
        self._send_lines()

    def _send_lines(self) -> None:
        """Send both kinds of call that get a line, in the order in which they ended."""
        sink = self._run.sink
        ended: list[tuple[Call, Callable[[Call], None]]] = []
        lines = self._take_lines_and_ended_calls()
        while self._ended:
            ended += [(call, sink.add_calls) for call in self._next_ended()]
        is_mixed = bool(ended)
        for line in lines:
            caller = Caller(line.pid, line.tid, "", "")
            label = self.numbering.label_text(line.label)
            for name in self.names_of(line) if line.outcome < len(OUTCOMES) else ():
                call = Call(name, caller, line.start, label, _syscalls_in(line))
                ended.append((call.end(OUTCOMES[line.outcome], line.start + line.latency), sink.add_single_call))
        if is_mixed:
            ended.sort(key=lambda each: each[0].start + (each[0].latency or 0))
        for call, send in ended:
            send(call)
        dropped = self.shared.dropped_lines
        sink.dropped_events += max(dropped - self._dropped, 0)
        self._dropped = dropped

    def _take_lines_and_ended_calls(self) -> list[layout.Line]:
        """Return the lines, with `_ended` up to the same moment. Threads go on making both while they are taken."""
        lines: list[layout.Line] = []
        for _ in range(_MOST_LOOKS):
            count = len(self._ended)
            lines += self.take_lines()
            self.free_ended_calls()
            if len(self._ended) == count:
                break
        return lines

    @property
    def is_crowded(self) -> bool:
        groups, buckets = (each[self.shared.epoch & 1] for each in (self.shared.groups, self.shared.buckets))
        return self._closing is not None or groups > layout.MOST_GROUPS // 16 or buckets > layout.LATENCY_INDEX // 4

    @property
    def is_behind(self) -> bool:
        """Say whether an epoch has been closed and not yet emptied."""
        return self._closing is not None

    def collect(self) -> bool:
        """Deliver the sums at once. Return False if a thread is still adding to them, which is never waited for."""
        finish(self.collecting())
        return not self.is_behind

    def collecting(self, is_last: bool = False) -> Steps:
        """Deliver the sums, a little at a time. Several of these may be under way, and then share the work.

        After `is_last`, no thread will ever go on, so what the sums hold is taken as it is.
        """
        shared = self.shared
        yield from self.finish_delivery(is_last)
        if self._closing is None and (is_last or self.has_sums(shared.epoch & 1)):
            self._closing = shared.epoch & 1
            shared.epoch = self._closing ^ 1
            fence()  # The new epoch must be visible before the old one's users are counted.
        yield from self.finish_delivery(is_last)  # Another of these may have closed the epoch meanwhile.
        yield from self.sending_slow_calls(is_last)
        yield from self.sending_single_calls()
        self._warn()

    def finish_delivery(self, is_last: bool = False) -> Steps:
        """Empty the epoch that has been closed. Until that is done, the tallies hold calls without their latencies."""
        epoch = self._closing
        if epoch is not None and self._delivery is None and (is_last or not self._is_in_use(epoch)):
            self._delivery = self._deliver_sums(epoch)
        for _ in self._delivery or ():  # `yield from` would close the steps, if its caller gave up.
            yield

    def _is_in_use(self, epoch: int) -> bool:
        return any(shard.busy[epoch] for shard in self.shared.shards)

    def _deliver_sums(self, epoch: int) -> Steps:
        # By each function's number and name, and the row of its histogram.
        calls: dict[tuple[int, str, int], _CallCounts] = defaultdict(Counter)
        for group in self.take_groups(epoch):
            yield
            if group and group.outcome < len(OUTCOMES) and 0 < group.calls < _MOST_CALLS:
                for call in self._send_group(group):
                    calls[group.function, call.function, call.latency_bits][group.series, call.label] += call.count
        # By the row too, and then by their series.
        buckets: dict[int, dict[int, Histogram]] = defaultdict(lambda: defaultdict(Histogram))
        for series, row in self.take_latencies(epoch):
            yield
            if row.count:
                buckets[min(row.max, LARGEST_VALUE).bit_length()][series].add(_bucket(row))
        for (number, name, bits), counts in calls.items():
            yield from self._deliver_latencies(name, bits, counts, buckets[bits], buckets[bits].get(number + 1))
        yield from self.deliver_details(epoch)
        self.shared.groups[epoch] = self.shared.group_syscalls[epoch] = self.shared.buckets[epoch] = 0
        self._closing = self._delivery = None

    def _send_group(self, group: layout.Call) -> Iterator[Call]:
        """Send a group for each report entry that it counts for. What is yielded has the label as the core has it."""
        for call in self.calls_of(group, None):
            call.count = self._within_limit(call, group.calls)
            call.outcome = OUTCOMES[group.outcome]
            call.latency_bits = min(group.latency_bits, LARGEST_VALUE.bit_length())
            if call.count:
                yield call
                self._run.sink.add_calls(call)

    def _deliver_latencies(
        self, name: str, bits: int, counts: _CallCounts, buckets: dict[int, Histogram], unlabelled: Histogram | None
    ) -> Steps:
        total = unlabelled.copy() if unlabelled else Histogram()
        for (series, label), count in counts.items():
            yield
            own = buckets.get(series)
            if own is not None and own is not unlabelled:
                total.add(own)
                if unlabelled is None or own.count == count:
                    self._run.sink.add_label_latencies(name, label, _fitted(own, count, bits))
        self._run.sink.add_latencies(name, _fitted(total, counts.total(), bits))

    def _within_limit(self, call: Call, calls: int) -> int:
        """Cut a group down to the calls that -n still wants. Several instances of the core may together pass that."""
        left = self._run.sink.calls_left
        if left is None or calls <= left:
            return calls
        for row in call.syscalls.values():
            row.errors, row.time_ns, row.bytes = (each * left // calls for each in (row.errors, row.time_ns, row.bytes))
            row.errnos = {error: count * left // calls for error, count in row.errnos.items()}
        return left

    def _warn(self) -> None:
        shared = self.shared
        if shared.is_closed:
            return
        if 0 < shared.switched_function <= len(self.numbering.names):
            caveats.stack_switch(self._run.warnings, self.numbering.names[shared.switched_function - 1][0])
        if 0 < shared.reentered_function <= len(self.numbering.names):
            until.warn_of_second_entry(self._run, self.numbering.names[shared.reentered_function - 1][0])
        if 0 < shared.skipped_function <= len(self.numbering.names):
            until.warn_of_skipped_call(self._run, self.numbering.names[shared.skipped_function - 1][0], False)
        if shared.untraced_children:
            cause = "a process made a child that no tracer may follow (CLONE_UNTRACED)"
            self._run.warnings.add(Code.LOST, f"some calls may have been missed: {cause}")
        if shared.has_lost_slowest:
            advice = "trace fewer functions, or lower --slowest"
            self._run.warnings.add(
                Code.CAPPED, f"some lists of the slowest calls lack some, for want of room; {advice}"
            )
        calls, syscalls = shared.lost_calls, shared.lost_syscalls
        if calls or syscalls:
            lost = f"at least {counted(calls, 'call')} and {counted(syscalls, 'syscall')} were lost"
            rest = f"{lost}; trace fewer functions, or add --engine ptrace"
            self._run.warnings.renew(Code.LOST, "a probe was bypassed, or a table was full: ", rest)


def _name(words: "Array[c_uint64]") -> str:
    return decode(bytes(words).partition(b"\0")[0])


def _syscalls_in(line: layout.Line) -> dict[str, SyscallCount]:
    syscalls = {}
    count, time = line.syscalls, line.syscall_time
    for identity, row_count, row_time in _LINE_ROW.iter_unpack(line.rows):
        if not row_count:
            break
        syscalls[syscall_name(identity)] = SyscallCount(row_count, 0, row_time)
        count, time = count - row_count, time - row_time
    if count > 0:
        syscalls[""] = SyscallCount(count, 0, max(time, 0))
    return syscalls


def _syscalls_of(record: layout.Call, counted: dict[str, SyscallCount]) -> dict[str, SyscallCount]:
    syscalls: dict[str, SyscallCount] = {}
    _add_rows(record, syscalls)
    for name, row in counted.items():
        total = syscalls.setdefault(name, SyscallCount())
        total.absorb(row, row.count)
        if total.errnos:  # The tracer may have taken back an error that the core had no room to name.
            total.errnos = {error: count for error, count in total.errnos.items() if count > 0}
            total.errors = max(total.errors, 0)
    return {name: row for name, row in syscalls.items() if row.count > 0}


def _add_rows(record: layout.Call, syscalls: dict[str, SyscallCount]) -> None:
    for index, row in enumerate(record.rows[: min(record.row_count, layout.MOST_ROWS)]):
        name, count = syscall_name(row.id), min(row.count, _MOST_SYSCALLS)
        errors = min(row.errors, count * record.calls)
        total = syscalls.setdefault(name, SyscallCount())
        total.count += count
        total.errors += errors
        total.time_ns += min(row.time, LARGEST_VALUE)
        total.bytes += min(row.results, LARGEST_VALUE) if name in MOVES_BYTES else 0
        if errors:
            failures = record.failures[: min(record.failure_count, layout.MOST_FAILURES)]
            _name_errors(total, errors, [each for each in failures if each.kind >> 16 == index], record.calls)


def _name_errors(total: SyscallCount, errors: int, failures: list[layout.Failure], calls: int) -> None:
    """Count a row's errors by their errno. The calls of a group have all failed alike."""
    for failure in failures:
        if count := min(failure.count * calls, errors):
            name = errno_name(failure.kind & LARGEST_ERRNO)
            total.errnos[name] = total.errnos.get(name, 0) + count
            errors -= count


def _bucket(row: layout.Latency) -> Histogram:
    count, high = min(row.count, _MOST_CALLS), min(row.max, LARGEST_VALUE)
    low = min(max(~row.inverted_min & WORD_MASK, bucket_of(high)), high)
    return Histogram(count, min(max(row.sum, low * count), high * count), low, high, {bucket_of(high): count})


def _fitted(latencies: Histogram, calls: int, bits: int) -> Histogram:
    """Scale one row's latencies to so many calls. A thread killed as it added one, or -n, leaves the two apart."""
    fitted = latencies.copy() if latencies.count <= calls else Histogram()
    for value, count in latencies.buckets.items() if latencies.count > calls else ():
        if share := count * calls // latencies.count:
            fitted.record(value, share)
    if fitted.count < calls:
        fitted.record(latencies.sum // latencies.count if latencies.count else 1 << bits >> 1, calls - fitted.count)
    return fitted
