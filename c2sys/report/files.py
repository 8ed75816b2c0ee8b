"""Running totals by file, for --files."""

import errno
from collections.abc import Iterator
from typing import NamedTuple

from c2sys.report.findings import FAILED_LOOKUPS, SMALL_READS, SMALL_WRITES, Findings
from c2sys.report.model import Caveat, FileRow, Finding
from c2sys.report.sums import add_counts, commonest_first
from c2sys.report.table import CAPS, ROOM, Table
from c2sys.syscalls.files import Access, Role
from c2sys.syscalls.results import errno_name, is_error


class FileSyscall(NamedTuple):
    """A syscall that was about files, once it has ended."""

    pid: int
    name: str
    accesses: list[Access]
    result: int | None
    time_ns: int
    # What an open has opened, by the name that later reads and writes will find for it.
    opened: str = ""


class FileSums:
    """What was done to one file."""

    __slots__ = ("bytes_read", "bytes_written", "errnos", "syscalls", "time_ns")

    def __init__(self) -> None:
        self.syscalls: dict[str, int] = {}
        self.errnos: dict[str, int] = {}
        self.bytes_read = self.bytes_written = self.time_ns = 0

    @property
    def weight(self) -> tuple[int, int]:
        return sum(self.syscalls.values()), self.bytes_read + self.bytes_written

    def absorb(self, other: "FileSums | FileRow") -> None:
        add_counts(self.syscalls, other.syscalls)
        add_counts(self.errnos, other.errnos)
        self.bytes_read += other.bytes_read
        self.bytes_written += other.bytes_written
        self.time_ns += other.time_ns


class FileTally:
    """The table by file and the findings: of one call, of all the calls of a function, or of a survey."""

    def __init__(self, room: int = ROOM) -> None:
        self._files: Table[str, FileSums] = Table(CAPS["files"], FileSums, room)
        self.findings = Findings(room)

    def add(self, syscall: FileSyscall, frames: tuple[str, ...], times: int = 1) -> None:
        """Count a syscall under each of its files. With `times` at -1, take that back."""
        paths = dict.fromkeys(syscall.opened or access.path for access in syscall.accesses)
        for path in paths:
            row = self._files.row(path)
            row.syscalls[syscall.name] = row.syscalls.get(syscall.name, 0) + times
            row.time_ns += syscall.time_ns
            if syscall.result is not None and is_error(syscall.result):
                add_counts(row.errnos, {errno_name(-syscall.result): times})
        if syscall.result == -errno.ENOENT and syscall.accesses[0].role in (Role.LOOKED_UP, Role.NAMED):
            self.findings.add(FAILED_LOOKUPS, (syscall.accesses[0].path, frames), times)
        elif syscall.result is not None and syscall.result >= 0:
            for access in syscall.accesses:
                self._add_success(syscall.pid, access, syscall.result * times, frames, times)

    def _add_success(self, pid: int, access: Access, moved: int, frames: tuple[str, ...], times: int) -> None:
        path, role = access
        if role is Role.LOOKED_UP:
            self.findings.add_lookup(pid, (path, frames), times)
        elif role is Role.READ:
            self._files.row(path).bytes_read += moved
            self.findings.add(SMALL_READS, (path, frames), times, moved)
        elif role is Role.WRITTEN:
            self._files.row(path).bytes_written += moved
            self.findings.add(SMALL_WRITES, (path, frames), times, moved)

    def absorb(self, call: "FileTally") -> None:
        self._files.absorb(call._files)
        self.findings.absorb(call.findings)

    def absorb_rows(self, files: list[FileRow], findings: list[Finding]) -> None:
        for row in files:
            self._files.row(row.path).absorb(row)
        self.findings.absorb_rows(findings)

    def caveats(self, owner: str, function: str | None) -> Iterator[Caveat]:
        yield from self._files.caveats(owner, "files", function)
        yield from self.findings.caveats(owner, function)

    def finish(self) -> list[FileRow]:
        return [
            FileRow(
                path,
                commonest_first(row.syscalls),
                commonest_first(row.errnos),
                row.bytes_read,
                row.bytes_written,
                row.time_ns,
                other=path is None,
            )
            for path, row in self._files.ranked()
        ]


def merged(tally: FileTally | None, files: list[FileRow] | None, findings: list[Finding] | None) -> FileTally | None:
    """Add a saved report's rows. A table that lacked one run's files would be wrong, so there is then none."""
    if tally is None or files is None:
        return None
    tally.absorb_rows(files, findings or [])
    return tally
