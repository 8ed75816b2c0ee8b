"""Noticing that stops take most of the targets' time, so that the user can be told of a cheaper way."""

import threading
from time import monotonic_ns

from c2sys.base.units import SECOND
from c2sys.linux import procfs
from c2sys.protocol.messages import Slow
from c2sys.tracee.tasks import Tasks

_PERIOD = SECOND // 2


class Pace:
    """Measures what stops cost over one period, which begins when it is made."""

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._start, self._delay, self._waited = monotonic_ns(), tasks.total_delay, _own_wait()
        self.end = self._start + _PERIOD

    def slowness(self, now: int) -> Slow | None:
        """What to tell, if stops took half of the time."""
        elapsed, delay = now - self._start, self._tasks.total_delay - self._delay
        # A stop is timed from when the tracer sees it. On a busy machine that leaves out the tracer's wait for a CPU.
        accounted = elapsed - (_own_wait() - self._waited)
        return Slow(delay, elapsed) if 2 * delay >= accounted > 0 else None


def _own_wait() -> int:
    try:
        return procfs.time_waited(threading.get_native_id())
    except OSError:
        return 0  # This kernel keeps no such record.
