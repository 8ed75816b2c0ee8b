"""--overhead for a survey: watch syscalls in bursts, and let the threads run free until each burst is paid for."""

from collections.abc import Callable
from itertools import islice
from time import monotonic_ns

from c2sys.base.units import MICROSECOND, MILLISECOND
from c2sys.engines.interface import Run
from c2sys.linux import procfs
from c2sys.report.warnings import Code
from c2sys.tracee.tasks import FOR_ENGINE, Life, Thread

_BURST_COST = 8 * MILLISECOND
# A shorter burst would favour the syscalls that follow a wait, or a long computation.
_FEWEST_SYSCALLS = 48
_FIRST_LOOK, _RAREST_LOOK = 2 * MILLISECOND, 64 * MILLISECOND
_THREADS_PER_LOOK = 64
_TIMINGS, _LONGEST_TRIP = 32, 300 * MICROSECOND
_LARGEST_DEBT = 4 * _BURST_COST


class Bursts:
    """Keeps the stops of a survey within a share of the time."""

    def __init__(self, percent: float, run: Run, wake_at: Callable[[int | None], None]) -> None:
        """`wake_at` is told when `tick` is next needed."""
        self._tasks, self._warnings, self._wake_at = run.tasks, run.warnings, wake_at
        self._share = percent / (100 + percent)
        self.is_open = True
        self._credit, self._charged = float(_BURST_COST), 0
        self._began = self._settled_at = monotonic_ns()
        self._paused_at = self._paused_for = self._in_burst = 0
        # The threads that run free, each with its CPU time when it was last looked at in this burst.
        self._free: dict[Thread, int | None] = {}
        self._look_every = _FIRST_LOOK
        self._timings: list[int] = []

    def charge(self, now: int, elapsed: int) -> None:
        """A syscall has ended. The time of a quick one is nearly all that of a stop."""
        if elapsed < _LONGEST_TRIP:
            self._timings.append(elapsed)
        if len(self._timings) >= _TIMINGS:
            self._tasks.quick_trip = self._tasks.slow_trip = sum(self._timings) // _TIMINGS
            self._timings.clear()
        self._settle(now)
        self._in_burst += self.is_open
        if self._in_burst >= _FEWEST_SYSCALLS and self._credit < 0:
            self.is_open, self._paused_at, self._in_burst = False, now, 0
            self._wake_when_paid(now)

    def _settle(self, now: int) -> None:
        """The debt has a limit, since reading a module for the first time would take seconds to pay for."""
        earned = (now - self._settled_at) * self._share - (self._tasks.total_delay - self._charged)
        self._credit = max(min(self._credit + earned, 2 * _BURST_COST), -_LARGEST_DEBT)
        self._settled_at, self._charged = now, self._tasks.total_delay

    def _wake_when_paid(self, now: int) -> None:
        self._wake_at(now + int((_BURST_COST - self._credit) / self._share))

    def set_free(self, thread: Thread) -> None:
        thread.syscall_stops &= ~FOR_ENGINE
        self._free[thread] = None

    def forget(self, thread: Thread) -> None:
        self._free.pop(thread, None)

    def tick(self, now: int) -> None:
        if not self.is_open:
            self._settle(now)
            if self._credit < _BURST_COST / 2:
                self._wake_when_paid(now)
                return
            self.is_open, self._look_every, self._free = True, _FIRST_LOOK, dict.fromkeys(self._free)
            self._paused_for += now - self._paused_at
        for thread in list(islice(self._free, _THREADS_PER_LOOK)):
            self._catch_if_busy(thread)
        self._wake_at(now + self._look_every if self._free else None)
        self._look_every = min(2 * self._look_every, _RAREST_LOOK)

    def _catch_if_busy(self, thread: Thread) -> None:
        """An interrupt may make a timeout start again, so a thread gets one only if it has only just run."""
        before, now = self._free.pop(thread), procfs.cpu_time(thread.tid)
        if thread.life is not Life.TRACED or (before in (None, now) and not thread.syscall_stops):
            self._free[thread] = now
            return
        if not thread.syscall_stops:
            self._tasks.interrupt(thread)
        thread.syscall_stops |= FOR_ENGINE

    def report(self) -> None:
        if self._paused_at:
            now = monotonic_ns()
            watched = 1 - (self._paused_for + (0 if self.is_open else now - self._paused_at)) / (now - self._began)
            rest = f"to keep to --overhead, they were watched for at most {watched:.1%} of the time"
            self._warnings.renew(Code.SAMPLED, "this is a sample of the syscalls: ", rest)
