"""Running totals by label. Each row has its own syscalls and latency."""

from collections.abc import Iterable

from c2sys.report.histogram import Histogram
from c2sys.report.model import LabelRow
from c2sys.report.sums import add_counts, commonest_first
from c2sys.report.table import CAPS, Table


class LabelSums:
    """The calls that have one label."""

    __slots__ = ("calls", "latency", "syscall_count", "syscalls")

    def __init__(self) -> None:
        self.calls = self.syscall_count = 0
        self.syscalls: dict[str, int] = {}
        self.latency = Histogram()

    @property
    def weight(self) -> tuple[int, int]:
        return self.syscall_count, self.calls

    def absorb(self, other: "LabelSums") -> None:
        self.calls += other.calls
        self.syscall_count += other.syscall_count
        add_counts(self.syscalls, other.syscalls)
        self.latency.add(other.latency)


class Labels(Table[str, LabelSums]):
    """The rows of --label."""

    def __init__(self, room: int) -> None:
        super().__init__(CAPS["labels"], LabelSums, room)
        # A report from before rows had their own syscalls and latency leaves both unknown in a merge.
        self._has_details = True

    def add(self, label: str | None, calls: int, syscalls: dict[str, int]) -> LabelSums:
        """`syscalls` are those of all these calls. Their latency is for the caller to add to the row."""
        row = self.row(label)
        row.calls += calls
        row.syscall_count += sum(syscalls.values())
        add_counts(row.syscalls, syscalls)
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
            self._has_details &= saved.syscalls is not None

    def finish(self) -> list[LabelRow]:
        return [
            LabelRow(
                label,
                row.calls,
                row.syscall_count,
                commonest_first(row.syscalls) if self._has_details else None,
                row.latency.copy() if self._has_details and row.latency.count == row.calls else None,
                other=label is None,
            )
            for label, row in self.ranked(lambda row: row.calls)
        ]
