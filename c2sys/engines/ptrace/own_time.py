"""How much of a call's own time it was on a CPU. It is done as in the agent's `own_time.h`, at the thread's stops."""

from collections.abc import Iterable

from c2sys.base.units import MILLISECOND
from c2sys.linux import procfs
from c2sys.records import Call
from c2sys.tracee.tasks import Thread

_LIFETIME = MILLISECOND


class CpuClock:
    """Reads the CPU time of one thread, at most once in a millisecond and as a slow call ends."""

    def __init__(self, thread: Thread, is_wanted: bool) -> None:
        self._thread = thread
        self._read_at = self._used = 0
        # When it must be read again, and for how long the thread has been in syscalls since the last time.
        self.due = 0 if is_wanted else 1 << 63
        self.in_syscalls = 0

    def has_been_read_since(self, time: int) -> bool:
        return self._read_at > time

    def read(self, calls: Iterable[Call]) -> None:
        """Give these calls the CPU time since the last reading, as far as that cannot have gone on syscalls."""
        now, used = self._thread.stopped_at, procfs.cpu_time(self._thread.tid)
        share = min(now - self._read_at - self.in_syscalls, used - self._used)
        for call in calls:
            if call.on_cpu is not None:
                call.on_cpu = call.on_cpu + max(min(share, now - call.start), 0) if used and self._used else None
        self._read_at, self._used, self.in_syscalls = now, used, 0
        self.due = now + _LIFETIME
