"""Estimating how much of a call's latency its stops have caused, for the corrected latency.

`Tasks.run` adds up how long the tracer holds each thread. This file adds what a stop costs besides: the way into the
kernel and back, and any wait for a CPU.
"""

import threading
from collections import deque

from c2sys.base.units import MICROSECOND
from c2sys.linux import procfs
from c2sys.tracee.tasks import QUICK_STOP, Tasks, Thread

_BATCH = 5
_STOPS_PER_BATCH = 256
_FIRST_BATCHES = 3
_REMEMBERED = 48
# A call that seems to take less than this by itself has not waited for a CPU.
_SUSPICIOUS = 100 * MICROSECOND
# The kernel is asked at the start of this many calls after a suspicious one. Quick calls in a row cost nothing.
_WATCHED_CALLS = 128

Reading = tuple[int, int, int]


class RoundTrips:
    """Times stops that do nothing, during the run and on a traced thread, and keeps the estimates in `Tasks` true.

    A thread that is interrupted just before it is resumed stops again without running any of its code. The time from
    the resume to the sight of that stop is pure tracing. The first timing of a batch follows the long stop at a
    breakpoint, and the others follow stops as short as a syscall's.
    """

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._quick: deque[int] = deque(maxlen=_REMEMBERED)
        self._slow: deque[int] = deque(maxlen=_REMEMBERED // 4)
        self._is_quick: dict[Thread, bool] = {}
        self.stops = _FIRST_BATCHES * _STOPS_PER_BATCH

    def take_batch(self) -> int:
        """Return how many timings to make now."""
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
    """Return the mean, since a call's delay is a sum of stops, without the outliers that a preemption makes."""
    ceiling = 3 * sorted(samples)[(len(samples) - 1) // 2]
    kept = [sample for sample in samples if sample <= ceiling]
    return sum(kept) // len(kept)


class CpuWaits:
    """Corrects the estimate of a call's delay by what the scheduler has recorded."""

    def __init__(self, thread: Thread) -> None:
        self._thread = thread
        self._calls_left = _WATCHED_CALLS

    def at_start(self) -> Reading | None:
        if not self._calls_left:
            return None
        self._calls_left -= 1
        return self._read()

    def corrected(self, before: Reading | None, latency: int, delay: int) -> int | None:
        """Return the delay that tracing added to a call, or None if that cannot be known."""
        delay = max(delay, 0)
        if latency - delay < _SUSPICIOUS:
            return delay
        self._calls_left = _WATCHED_CALLS
        after = self._read()
        if before is None:
            return None
        if after is None:
            return delay  # The thread has gone, or this kernel keeps no such record.
        threads_wait, tracers_wait, trips = (late - early for early, late in zip(before, after, strict=True))
        # The estimate of each round trip holds the usual wait already.
        delay += max(threads_wait - trips, 0)
        # The tracer may have waited while the thread was stopped for it, or while the thread ran.
        return None if tracers_wait > max(trips, (latency - delay) // 4) else min(delay, latency)

    def _read(self) -> Reading | None:
        try:
            waits = [procfs.time_waited(tid) for tid in (self._thread.tid, threading.get_native_id())]
        except OSError:
            return None
        return waits[0], waits[1], self._thread.trips
