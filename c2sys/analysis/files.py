"""Syscalls by file, and the findings of waste among them, for --files."""

import errno
from collections import defaultdict
from weakref import WeakKeyDictionary

from c2sys.analysis.interface import Analysis
from c2sys.protocol.messages import Event
from c2sys.protocol.request import Request
from c2sys.records import Call, Needs, Syscalls
from c2sys.report.files import FAILED_LOOKUPS, REPEATED, SMALL_READS, SMALL_WRITES, FileTally
from c2sys.report.model import Report
from c2sys.report.sums import add_counts
from c2sys.syscalls import sockets
from c2sys.syscalls.files import Access, Role
from c2sys.syscalls.results import errno_name


class Files(Analysis):
    """Keeps a table of files, with its findings, for each function. A survey's table is under None."""

    needs = Needs.STACKS | Needs.FILES

    def __init__(self, request: Request, events: list[Event]) -> None:
        super().__init__(request, events)
        self._tallies: dict[str | None, FileTally] = defaultdict(FileTally)
        # Each open call has its own, since a look-up counts as repeated only within one call.
        self._open: WeakKeyDictionary[Call, FileTally] = WeakKeyDictionary()
        self._named_sockets: set[str] = set()

    @staticmethod
    def is_wanted(request: Request) -> bool:
        return request.files

    def add_syscalls(self, syscalls: Syscalls) -> None:
        accesses = [self._with_room(access) for access in syscalls.files]
        for call, stack in syscalls.paths() if accesses else ():
            if call:
                tally = self._open.get(call) or self._open.setdefault(call, FileTally())
            else:
                tally = self._tallies[syscalls.function]
            _count(syscalls, accesses, tally)
            _look_for_waste(syscalls, accesses, stack.names, tally)

    def _with_room(self, access: Access) -> Access:
        """Keep a server's many connections from filling the table, and from being lost in its last row."""
        path = access.file.path
        if path in self._named_sockets or not sockets.has_own_row(path):
            return access
        if len(self._named_sockets) >= sockets.MOST_NAMED:
            return access._replace(file=sockets.shared_row(access.file))
        self._named_sockets.add(path)
        return access

    def add_calls(self, calls: Call) -> None:
        if tally := self._open.pop(calls, None):
            self._tallies[calls.function].absorb(tally)

    def forget(self, function: str) -> None:
        self._tallies.pop(function, None)

    def add_to(self, report: Report) -> None:
        for function, title, entry in report.entries():
            tally = self._tallies[function]
            entry.files = tally.finish()
            entry.findings = tally.findings.finish()
            report.warnings += tally.caveats(title, function)


def _count(syscalls: Syscalls, accesses: list[Access], tally: FileTally) -> None:
    """Count the syscalls under each of their files, and only once where they name a file twice."""
    for path, endpoint, listener in dict.fromkeys(access.opened or access.file for access in accesses):
        row = tally.files.row(path)
        row.syscalls[syscalls.name] = row.syscalls.get(syscalls.name, 0) + syscalls.count
        row.time_ns += syscalls.time_ns
        row.learn_ends(endpoint, listener)
        if syscalls.error:
            add_counts(row.errnos, {errno_name(syscalls.error): syscalls.count})
    for access in accesses:
        if access.role is Role.READ:
            tally.files.row(access.file.path).bytes_read += syscalls.result or 0
        elif access.role is Role.WRITTEN:
            tally.files.row(access.file.path).bytes_written += syscalls.result or 0


def _look_for_waste(syscalls: Syscalls, accesses: list[Access], frames: tuple[str, ...], tally: FileTally) -> None:
    findings, first = tally.findings, accesses[0]
    if syscalls.error == errno.ENOENT and first.role in (Role.LOOKED_UP, Role.NAMED):
        findings.add(FAILED_LOOKUPS, (first.file.path, frames), syscalls.count)
    for (path, *_), role, _ in accesses if syscalls.result is not None else ():
        if role is Role.LOOKED_UP and syscalls.function is None:
            findings.add_lookup(syscalls.caller.pid, (path, frames), syscalls.count)
        elif role is Role.LOOKED_UP and syscalls.is_repeated:
            findings.add(REPEATED, (path, frames), syscalls.count)
        elif role in (Role.READ, Role.WRITTEN):
            kind = SMALL_READS if role is Role.READ else SMALL_WRITES
            findings.add(kind, (path, frames), syscalls.count, syscalls.result or 0)


ANALYSIS = Files
