"""The slow calls of --top: which of them stand out, how long they stay, and their lines."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from c2sys.base.units import MICROSECOND, MILLISECOND, SECOND, format_duration
from c2sys.output.causes import slow_call_cause, time_of_day
from c2sys.output.fitting import WIDTH, choices, first_to_fit
from c2sys.output.tables import syscall_list
from c2sys.output.top.rows import call_name
from c2sys.report.model import Function, Report, SlowCall, UnfinishedCall

_TIMES_THE_MEDIAN = 4
_SHORTEST, _SHORTEST_RUNNING = 100 * MICROSECOND, 100 * MILLISECOND
# Of each function in each interval.
_MOST_NEW = 3
_MOST_KEPT = 100
_STAY = 60 * SECOND


class Outlier(NamedTuple):
    """A call that is much slower than is usual for its function. It may still be running."""

    function: str
    call: SlowCall | UnfinishedCall

    @property
    def latency_ns(self) -> int:
        return self.call.latency_ns if isinstance(self.call, SlowCall) else self.call.elapsed_ns

    @property
    def is_running(self) -> bool:
        return isinstance(self.call, UnfinishedCall)

    @property
    def label(self) -> str | None:
        return self.call.label if isinstance(self.call, SlowCall) else None

    @property
    def start(self) -> str:
        return time_of_day(self.call) if isinstance(self.call, SlowCall) else "running"

    def cause(self, room: int) -> str:
        if isinstance(self.call, SlowCall):
            return slow_call_cause(self.call, room)
        lists = choices(syscall_list(self.call.syscalls, 3) if self.call.syscalls else "no syscalls")
        return first_to_fit([*(f"so far {each}" for each in lists), ""], room)

    def line(self) -> str:
        """It is indented, since only a row starts with a time of day."""
        name = call_name(self.function, self.label)
        head = f"  slow: {format_duration(self.latency_ns):>6}  {self.start:12}  thread {self.call.tid}  {name}  "
        return head + self.cause(max(WIDTH - len(head), WIDTH // 3))


def outliers(report: Report, recent: Mapping[str, Sequence[SlowCall]], shortest: int | None) -> list[Outlier]:
    """Pick from the interval's slowest calls and from those that still run. `shortest` is that of --min-latency."""
    return [each for entry in report.functions for each in _outliers(entry, recent.get(entry.name, ()), shortest)]


def _outliers(function: Function, recent: Sequence[SlowCall], shortest: int | None) -> Iterator[Outlier]:
    if not (recent or function.unfinished):
        return
    if shortest is None:
        shortest = max(_TIMES_THE_MEDIAN * (function.latency_ns.p50 or 0), _SHORTEST)
    for calls, least in ((recent, shortest), (function.unfinished, max(shortest, _SHORTEST_RUNNING))):
        slowest = _slowest([Outlier(function.name, call) for call in calls], _MOST_NEW)
        yield from (each for each in slowest if each.latency_ns >= least)


def _slowest(calls: Sequence[Outlier], most: int) -> list[Outlier]:
    return heapq.nlargest(most, calls, key=lambda each: each.latency_ns)


class LatestOutliers:
    """Keeps the slow calls of the last minute, and those that are running now."""

    def __init__(self) -> None:
        self._running: list[Outlier] = []
        # The newest first, each with the time at which it came.
        self._ended: list[tuple[int, Outlier]] = []

    def add(self, calls: Sequence[Outlier], now: int) -> None:
        self._running = [each for each in calls if each.is_running]
        new = [(now, each) for each in calls if not each.is_running]
        kept = [(came, each) for came, each in self._ended if now - came < _STAY]
        self._ended = [*sorted(new, key=lambda pair: _started(pair[1]), reverse=True), *kept]
        self._ended = self._choose(_MOST_KEPT)

    def __len__(self) -> int:
        return len(self._running) + len(self._ended)

    def listed(self, most: int) -> list[Outlier]:
        """List the running ones, and then the newest first."""
        running = _slowest(self._running, max(most - len(self._ended), (most + 2) // 3))
        return [*running, *(each for _, each in self._choose(most - len(running)))]

    def _choose(self, most: int) -> list[tuple[int, Outlier]]:
        """A third are the newest and the rest the slowest, so that a stream of lesser ones does not hide the worst."""
        newest = most // 3
        others = range(newest, len(self._ended))
        slowest = heapq.nlargest(most - newest, others, key=lambda index: self._ended[index][1].latency_ns)
        return [*self._ended[:newest], *(self._ended[index] for index in sorted(slowest))]


def _started(outlier: Outlier) -> str:
    return outlier.call.started if isinstance(outlier.call, SlowCall) else ""
