"""The time that a thread, or the tracer, spends waiting for a CPU after a stop. On a busy machine it is long."""

import io
import os
import threading
from functools import lru_cache

from c2sys.base.units import MICROSECOND
from c2sys.tracee.tasks import Thread

# A call that seems to take less than this by itself has not waited for a CPU.
_SUSPICIOUS = 100 * MICROSECOND
# The kernel is asked at the start of this many calls after a suspicious one. Quick calls in a row cost nothing.
_WATCHED_CALLS = 128
_OPEN_RECORDS = 8

Reading = tuple[int, int, int]


class CpuWaits:
    """Corrects the estimate of a call's delay by what the scheduler has recorded."""

    def __init__(self, thread: Thread) -> None:
        self._thread, self._tracer, self._calls_left = thread, threading.get_native_id(), _WATCHED_CALLS

    def at_start(self) -> Reading | None:
        if not self._calls_left:
            return None
        self._calls_left -= 1
        return self._read()

    def corrected(self, before: Reading | None, latency: int, delay: int) -> int | None:
        """The delay that tracing added to a call, or None if that cannot be known."""
        delay = max(delay, 0)
        if latency - delay < _SUSPICIOUS:
            return delay
        self._calls_left, after = _WATCHED_CALLS, self._read()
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
            return _time_waited(self._thread.tid), _time_waited(self._tracer), self._thread.trips
        except OSError:
            _scheduler_record.cache_clear()  # The id may by now be another thread's.
            return None


def _time_waited(tid: int) -> int:
    return int(os.pread(_scheduler_record(tid).fileno(), 80, 0).split()[1])


@lru_cache(_OPEN_RECORDS)
def _scheduler_record(tid: int) -> io.FileIO:
    """Opening it costs five times as much as reading it. It is closed when it drops out of the cache."""
    return io.FileIO(f"/proc/{tid}/schedstat")
