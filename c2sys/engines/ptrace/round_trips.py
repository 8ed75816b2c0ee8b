"""Measuring what a stop costs the thread, during the run and on that thread.

A thread that is interrupted just before it is resumed stops again without running any of its code.
The time from the resume to the sight of that stop is pure tracing. The first timing of a batch follows
the long stop at a breakpoint, and the others follow stops as short as a syscall's.
"""

from collections import deque

from c2sys.tracee.tasks import QUICK_STOP, Tasks, Thread

_BATCH = 5
_STOPS_PER_BATCH = 256
_FIRST_BATCHES = 3
_REMEMBERED = 48


class RoundTrips:
    """Times stops that do nothing, and keeps the estimates in `Tasks` up to date."""

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._quick: deque[int] = deque(maxlen=_REMEMBERED)
        self._slow: deque[int] = deque(maxlen=_REMEMBERED // 4)
        self._is_quick: dict[Thread, bool] = {}
        self.stops = _FIRST_BATCHES * _STOPS_PER_BATCH

    def take_due(self) -> int:
        """How many timings to make now."""
        if self.stops < _STOPS_PER_BATCH:
            return 0
        self.stops = min(self.stops - _STOPS_PER_BATCH, _FIRST_BATCHES * _STOPS_PER_BATCH)
        return _BATCH

    def on_timing(self, thread: Thread) -> None:
        self._is_quick[thread] = thread.resumed_at - thread.stopped_at < QUICK_STOP

    def note(self, thread: Thread) -> None:
        samples = self._quick if self._is_quick.pop(thread, False) else self._slow
        samples.append(thread.stopped_at - thread.resumed_at)

    def estimate(self) -> None:
        if self._slow:
            self._tasks.slow_trip = _typical(self._slow)
            self._tasks.quick_trip = _typical(self._quick or self._slow)


def _typical(samples: deque[int]) -> int:
    """A mean, since a call's delay is a sum of stops; without the outliers that a preemption makes."""
    ceiling = 3 * sorted(samples)[(len(samples) - 1) // 2]
    kept = [sample for sample in samples if sample <= ceiling]
    return sum(kept) // len(kept)
