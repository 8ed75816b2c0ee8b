"""Turning the agent's details into records of syscalls: its sums, and those of calls that are sent singly."""

import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from ctypes import Structure, addressof, memset, sizeof, string_at
from typing import NamedTuple

from c2sys.engines.core import layout as core
from c2sys.engines.core.numbering import Numbering, syscall_name
from c2sys.engines.core.results import TracersPart
from c2sys.engines.inline.agent.counters import AgentResults
from c2sys.engines.inline.agent.layout import Table
from c2sys.engines.inline.agent.region import Region
from c2sys.engines.inline.explaining import layout
from c2sys.engines.inline.explaining.layout import EntryKind
from c2sys.engines.inline.explaining.log import Log
from c2sys.engines.inline.explaining.naming import StackNames
from c2sys.engines.interface import Run
from c2sys.records import Call, Caller, Invocation, Needs, Stack, Syscalls, TimedSyscall
from c2sys.report.histogram import LARGEST_VALUE
from c2sys.report.warnings import Code
from c2sys.syscalls import arguments
from c2sys.syscalls.files import Access, Role
from c2sys.syscalls.results import LARGEST_ERRNO
from c2sys.syscalls.waits import is_wait
from c2sys.tracee.jobs import Steps, advance, finish

_DETAIL = struct.Struct("=8xQQQIIHBB??2xQQQ")
_ROLES = {role.value: role for role in Role}
_MOST_SYSCALLS = 1 << 44
_MOST_DEFINITIONS = 20_000
_NOBODY = Caller(0, 0, "", "")


class _Detail(NamedTuple):
    """Holds a `struct detail`."""

    stack: int
    first_file: int
    second_file: int
    id: int
    owner: int
    error: int
    first_role: int
    second_role: int
    is_slow: bool
    is_repeated: bool
    total: int
    time: int
    result: int


class ExplainedResults(AgentResults):
    """Reads the results of an agent that explains syscalls, which are the core's and the details of those."""

    def __init__(self, run: Run, numbering: Numbering, region: Region, names: StackNames) -> None:
        super().__init__(run, numbering, region)
        self.tables = layout.Explaining.from_buffer(region.annex)
        self.log = Log(self.tables, names, self._on_call_entry)
        needs = run.sink.needs
        self._explains_all = bool(needs or run.request.paths)
        self._is_survey, self._wants_stacks = Needs.EVERY_SYSCALL in needs, Needs.STACKS in needs
        self._wants_files, self._wants_invocations = Needs.FILES in needs, Needs.ARGUMENTS in needs
        # The calls that have notes, by their first.
        self._noted: dict[int, TracersPart] = {}

    def has_sums(self, epoch: int) -> bool:
        return super().has_sums(epoch) or (self._explains_all and self.tables.sums[epoch].count > 0)

    def deliver_details(self, epoch: int) -> Steps:
        yield from self.log.reading()
        if not self._explains_all:
            return
        sums = self.tables.sums[epoch]
        size = min(sums.count, layout.MOST_SUMS - 1) * _DETAIL.size
        rows = addressof(sums.rows) + _DETAIL.size
        shares: Counter[int] = Counter()
        total = 0
        for detail in _details_in(string_at(rows, size)):
            yield
            if detail.id == layout.THREAD_SHARE:
                shares[detail.stack] += detail.total
            else:
                total += detail.total
                self._send_sum(detail)
        if size:
            memset(rows, 0, size)
            memset(sums.index, 0, sizeof(sums.index))
            sums.count = 0
        self._send_shares(shares, total)

    def _send_sum(self, detail: _Detail) -> None:
        record = self._record(detail, (), [self._stack(detail.stack)])
        if self._is_survey:
            record.caller = _NOBODY._replace(pid=detail.owner, command=self.threads.caller(detail.owner).command)
            self._run.sink.add_syscalls(record)
        elif detail.owner < len(self.numbering.names):
            for record.function in self.numbering.names[detail.owner]:
                self._run.sink.add_syscalls(record)

    def _send_shares(self, shares: Counter[int], total: int) -> None:
        """Say whose a survey's syscalls were. A thread that is killed between the two leaves its share too large."""
        shares.pop(0, None)
        for left, (tid, count) in enumerate(shares.most_common() if self._is_survey else (), 1 - len(shares)):
            count = min(count, total) if left else total
            total -= count
            if count:
                self._run.sink.add_share(self.threads.caller(tid)._replace(tid=tid), count)

    def _stack(self, key: int) -> Stack:
        stack = self.log.stack(key)
        self.log.has_gaps |= self._wants_stacks and not stack.frames
        return stack

    def _record(self, detail: _Detail, calls: Sequence[Call], stacks: Sequence[Stack]) -> Syscalls:
        name = syscall_name(detail.id)
        record = Syscalls(name, _NOBODY, calls, stacks, self._accesses(detail) if self._wants_files else ())
        record.count, record.time_ns = detail.total, min(detail.time, LARGEST_VALUE)
        record.error = min(detail.error, LARGEST_ERRNO)
        record.result = None if detail.error else min(detail.result, LARGEST_VALUE)
        record.is_repeated = detail.is_repeated
        if detail.is_slow:
            record.waited_on = self.log.file(detail.first_file)
            record.is_wait = is_wait(name, record.waited_on.path)
        return record

    def _accesses(self, detail: _Detail) -> list[Access]:
        first, second = self.log.file(detail.first_file), self.log.file(detail.second_file)
        opened = second if detail.second_role == layout.Role.OPENED and second.path else None
        both = ((first, detail.first_role, opened), (second, detail.second_role, None))
        return [Access(file, _ROLES[role], opened) for file, role, opened in both if file.path and role in _ROLES]

    def timed_syscall(self, raw: core.TimedSyscall) -> TimedSyscall:
        return super().timed_syscall(raw)._replace(stack=self.log.stack(raw.stack), file=self.log.file(raw.file))

    def _on_call_entry(self, kind: int, ticket: int, index: int, data: bytes) -> None:
        record = self.pool[index % self.pool_size]
        if record.ticket == ticket:
            self._note(self.part_of(record), kind, data)

    def _note(self, own: TracersPart, kind: int, data: bytes) -> None:
        if data:
            own.notes.append((kind, data))
            self._noted[id(own.notes)] = own

    def details_of(self, record: core.Call) -> layout.Details:
        details: layout.Details = self.tables.details[(addressof(record) - addressof(self.pool)) // sizeof(core.Call)]
        return details

    def take_notes(self, records: list[core.Call]) -> None:
        if not (records and self._explains_all):
            return
        finish(self.log.reading())
        for record in records:
            details, own = self.details_of(record), self.part_of(record)
            rows, size = min(details.row_count, layout.MOST_DETAILS), details.invocations_size
            self._note(own, EntryKind.SPILLED_DETAILS, string_at(details.rows, rows * _DETAIL.size))
            invocations = string_at(details.invocations, min(size, layout.INVOCATIONS_SIZE))
            self._note(own, EntryKind.SPILLED_INVOCATIONS, invocations)
            details.row_count = details.invocations_size = 0
            for call in own.calls:
                call.began = details.began

    def send_notes(self, own: TracersPart) -> None:
        finish(self._sending_notes(own))

    def _sending_notes(self, own: TracersPart) -> Steps:
        while own.notes:
            kind, data = own.notes.pop(0)
            for record in self._noted_syscalls(kind, data, own.calls):
                self._run.sink.add_syscalls(record)
            yield
        self._noted.pop(id(own.notes), None)

    def _noted_syscalls(self, kind: int, data: bytes, calls: list[Call]) -> Iterator[Syscalls]:
        """Yield a record with a stack for each detail, or else one with no stack for each invocation."""
        for detail in _details_in(data) if kind == EntryKind.SPILLED_DETAILS else ():
            yield self._record(detail, calls, [self._stack(detail.stack)] * len(calls))
        while kind == EntryKind.SPILLED_INVOCATIONS and len(data) >= sizeof(layout.Invocation):
            raw = layout.Invocation.from_buffer_copy(data)
            caller = self.threads.caller(raw.tid)._replace(goroutine=raw.goroutine)
            record = Syscalls(syscall_name(raw.id), caller, calls, time_ns=min(raw.time, LARGEST_VALUE))
            record.error = -raw.result if -LARGEST_ERRNO <= raw.result < 0 else 0
            record.result = None if record.error else raw.result
            record.invocation = self._invocation(raw, data[sizeof(raw) : raw.size])
            yield record
            data = data[max(raw.size, sizeof(raw)) :]

    def _invocation(self, raw: layout.Invocation, data: bytes) -> Invocation:
        name = syscall_name(raw.id)
        contents: list[arguments.Content] = []
        for letter, length in zip(arguments.contents_wanted(name), raw.lengths, strict=False):
            content = data[:length] if length >= 0 else None
            data = data[length + 7 & -8 :] if length >= 0 else data
            is_file = letter == "d" and content
            contents.append(self.log.file(int.from_bytes(content or b"", "little")).path if is_file else content)
        return Invocation(
            arguments.decoded(name, raw.arguments[:], contents), raw.start, raw.depth, bool(raw.is_repeat)
        )

    def keep_order(self, records: list[core.Call]) -> None:
        """Send what the agent has noted of a stopped thread's calls, before the tracer adds a syscall of its own."""
        if self._wants_invocations:
            self.take_notes(records)
            for record in records:
                self.send_notes(self.part_of(record))

    def record_of_pending(self, pending: layout.Pending, calls: list[Call], keys: list[int]) -> Syscalls:
        """Return the record of a syscall that is under way, given the hash of its stack in each of its calls."""
        detail, raw = _Detail(*_DETAIL.unpack(bytes(pending.detail))), pending.invocation
        keys = [detail.stack] if self._is_survey else keys * self._wants_stacks
        record = self._record(detail, calls, list(map(self._stack, keys)))
        record.caller = self.threads.caller(raw.tid)._replace(goroutine=raw.goroutine)
        if self._wants_invocations:
            record.invocation = self._invocation(raw, bytes(pending.contents))
        return record

    def sending_single_calls(self) -> Steps:
        yield from self.log.reading()
        entries = self.log.call_entries
        yield from super().sending_single_calls()
        while self._noted:
            yield from self._sending_notes(next(iter(self._noted.values())))
        self.tables.entries_done = max(entries, self.tables.entries_done)
        self._age_log()
        if self.log.has_gaps and not self.shared.is_closed:
            cause = "a table in the target was full; the totals are exact"
            self._run.warnings.add(Code.CAPPED, f"some syscalls have no stack or no file, since {cause}")

    def keep_up(self) -> None:
        """Read the log before it is crowded. Where every syscall is explained, it is emptied with the sums."""
        if not self._explains_all and self.log.has_news:
            advance(self.log.reading())
            self._age_log()

    def _age_log(self) -> None:
        if len(self.log) > _MOST_DEFINITIONS and not self.is_behind:
            self.log.age(self._words_in_use())

    def _words_in_use(self) -> set[int]:
        """Return every word that may be a hash which the agent has yet to hand over."""
        tables = self.tables
        parts = [
            _start_of(each.pending, layout.Pending.contents.offset + layout.LONGEST_TEXT)
            for each in tables.explainers[: self.threads.used]
        ]
        for record in self.pool[: min(self.shared.next_call + 1, self._sizes[Table.CALLS])]:
            details = self.details_of(record)
            if record.ticket:
                parts.append(bytes(record.timed))
            if record.ticket and self._explains_all:
                size = layout.Details.rows.offset + min(details.row_count, layout.MOST_DETAILS) * _DETAIL.size
                parts += [_start_of(details, size), bytes(details.invocations)[: details.invocations_size & -8]]
        for sums in tables.sums if self._explains_all else ():
            parts.append(string_at(sums.rows, min(sums.count + 1, layout.MOST_SUMS) * _DETAIL.size))
        return set(memoryview(b"".join(parts)).cast("Q"))


def _start_of(structure: Structure, size: int) -> bytes:
    return string_at(addressof(structure), size)


def _details_in(data: bytes) -> Iterator[_Detail]:
    """Yield the rows that count something. A thread that has lost a race leaves one that does not."""
    rows = map(_Detail._make, _DETAIL.iter_unpack(data[: len(data) - len(data) % _DETAIL.size]))
    return (row for row in rows if 0 < row.total < _MOST_SYSCALLS)
