"""The time that a thread, or the tracer, spends waiting for a CPU after a stop. On a busy machine it is long."""

import threading

from c2sys.base.units import MICROSECOND
from c2sys.linux import procfs
from c2sys.tracee.tasks import Thread

# A call that seems to take less than this by itself has not waited for a CPU.
_SUSPICIOUS = 100 * MICROSECOND
# The kernel is asked at the start of this many calls after a suspicious one. Quick calls in a row cost nothing.
_WATCHED_CALLS = 128

Reading = tuple[int, int, int]


class CpuWaits:
    """Corrects the estimate of a call's delay by what the scheduler has recorded."""

    def __init__(self, thread: Thread) -> None:
        self._thread, self._calls_left = thread, _WATCHED_CALLS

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
            waits = [procfs.time_waited(tid) for tid in (self._thread.tid, threading.get_native_id())]
        except OSError:
            return None
        return waits[0], waits[1], self._thread.trips
