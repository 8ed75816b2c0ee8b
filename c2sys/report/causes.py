"""What the time of calls went on: the sums for each row of a latency histogram, and the slowest calls themselves."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import count

from c2sys.base.units import MILLISECOND
from c2sys.report.histogram import Histogram
from c2sys.report.model import CauseRow, SlowCall
from c2sys.report.sums import add_counts, commonest_first

# How often the tracer looks for long stretches of own code, and so the time that one sample stands for.
SAMPLE_PERIOD = 4 * MILLISECOND


def split_time(total: int, times: Mapping[str, int]) -> tuple[int, dict[str, int]]:
    """Return the own time and each syscall's time, which together are `total`.

    Syscalls can come to more than that: those of spawned threads overlap, and the agent times them by a quicker clock.
    They are then scaled down.
    """
    spent = sum(time for time in times.values() if time > 0)
    fitted = {name: time * min(total, spent) // spent for name, time in times.items() if time > 0}
    return total - sum(fitted.values()), commonest_first(fitted)


class _Row:
    """Sums the calls whose latencies have the same number of bits."""

    __slots__ = ("calls", "latency", "syscalls")

    def __init__(self) -> None:
        self.calls = self.latency = 0
        self.syscalls: dict[str, int] = {}


class Causes:
    """Adds up time by the row of the latency histogram. Own time is whatever the syscalls leave of a row's latency."""

    def __init__(self) -> None:
        self._rows: dict[int, _Row] = defaultdict(_Row)

    def add_latency(self, bits: int, calls: int, latency: int) -> None:
        row = self._rows[bits]
        row.calls += calls
        row.latency += latency

    def add_syscalls(self, bits: int, times: Mapping[str, int]) -> None:
        add_counts(self._rows[bits].syscalls, times)

    def absorb(self, rows: Iterable[CauseRow]) -> None:
        for row in rows:
            self.add_latency(row.high.bit_length(), row.calls, row.time_ns)
            self.add_syscalls(row.high.bit_length(), row.syscalls)

    def finish(self) -> list[CauseRow]:
        return [
            CauseRow(1 << bits >> 1, (1 << bits) - 1, row.calls, *split_time(row.latency, row.syscalls))
            for bits, row in sorted(self._rows.items())
            if row.calls
        ]


class Slowest:
    """Keeps the slowest of the calls that it is given."""

    def __init__(self, most: int) -> None:
        self.most = most
        # The quickest first. Of equals, the one that came first stays.
        self._heap: list[tuple[int, int, SlowCall]] = []
        self._turns = count()

    def would_keep(self, latency: int) -> bool:
        return len(self._heap) < self.most or (self.most > 0 and latency > self._heap[0][0])

    def add(self, call: SlowCall) -> None:
        if self.would_keep(call.latency_ns):
            push = heapq.heappush if len(self._heap) < self.most else heapq.heapreplace
            push(self._heap, (call.latency_ns, -next(self._turns), call))

    def absorb(self, calls: Iterable[SlowCall], first_run: int, most: int) -> None:
        """Add a saved list that had room for `most`. Beyond that, a merged list could lack a call, so it is cut."""
        self.most = min(self.most, most)
        while len(self._heap) > self.most:
            heapq.heappop(self._heap)
        for call in calls:
            self.add(replace(call, run=call.run + first_run))

    def finish(self, latency: Histogram) -> list[SlowCall]:
        """List them, but for any that the histogram lacks, as one that has only just ended or that -n has cut off."""
        calls = [call for *_, call in sorted(self._heap, reverse=True) if call.latency_ns <= (latency.max or 0)]
        return calls[: latency.count]
