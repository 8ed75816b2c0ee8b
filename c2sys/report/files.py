"""Running totals by file, for --files."""

from collections.abc import Iterator

from c2sys.report.findings import Findings
from c2sys.report.model import Caveat, FileRow, Finding
from c2sys.report.sums import add_counts, commonest_first
from c2sys.report.table import CAPS, ROOM, Table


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
        self.files: Table[str, FileSums] = Table(CAPS["files"], FileSums, room)
        self.findings = Findings(room)

    def absorb(self, call: "FileTally") -> None:
        self.files.absorb(call.files)
        self.findings.absorb(call.findings)

    def absorb_rows(self, files: list[FileRow], findings: list[Finding]) -> None:
        for row in files:
            self.files.row(row.path).absorb(row)
        self.findings.absorb_rows(findings)

    def caveats(self, owner: str, function: str | None) -> Iterator[Caveat]:
        yield from self.files.caveats(owner, "files", function)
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
            for path, row in self.files.ranked()
        ]


def merged(tally: FileTally | None, files: list[FileRow] | None, findings: list[Finding] | None) -> FileTally | None:
    """Add a saved report's rows. A table that lacked one run's files would be wrong, so there is then none."""
    if tally is None or files is None:
        return None
    tally.absorb_rows(files, findings or [])
    return tally
