"""--overhead: trace in bursts, and leave the targets alone until each burst is paid for."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import islice
from math import inf
from time import monotonic_ns

from c2sys.base.units import MICROSECOND, MILLISECOND, SECOND
from c2sys.engines.interface import Run
from c2sys.linux import procfs
from c2sys.report.warnings import Code
from c2sys.tracee.tasks import FOR_ENGINE, Life, Thread

_CALL_BURST_COST, _SYSCALL_BURST_COST = 6 * MILLISECOND, 8 * MILLISECOND
# The first call after a pause tends to follow a long one. Letting a random number pass breaks that link.
_MOST_SKIPPED = 64
_MOST_CALLS = 12
# A shorter burst would favour the syscalls that follow a wait, or a long computation.
_FEWEST_SYSCALLS = 48
_FIRST_LOOK, _RAREST_LOOK = 2 * MILLISECOND, 64 * MILLISECOND
_THREADS_PER_LOOK = 64
_TIMINGS = 32
_LONGEST_TRIP = 300 * MICROSECOND


class Throttle(ABC):
    """Keeps the stops within a share of the time. Time that passes earns credit, and each stop spends some."""

    # The credit stays within these bounds. A pause ends when it is back at `_credit_to_reopen`, or half of that.
    _least_credit, _most_credit = -inf, inf
    _credit_to_reopen = 0

    def __init__(self, percent: float, run: Run, credit: float) -> None:
        self._tasks = run.tasks
        self._warnings = run.warnings
        self._share = percent / (100 + percent)
        self._credit = credit
        # The part of `Tasks.total_delay` that has been paid for.
        self._charged = 0
        self._began = self._settled_at = monotonic_ns()
        self._paused_at = self._paused_for = 0
        self.is_open = True
        # When it next needs `tick`.
        self.deadline: int | None = None

    def _settle(self, now: int) -> None:
        earned = (now - self._settled_at) * self._share - (self._tasks.total_delay - self._charged)
        self._credit = max(min(self._credit + earned, self._most_credit), self._least_credit)
        self._settled_at = now
        self._charged = self._tasks.total_delay

    def _time_to_pay(self) -> int:
        return int((self._credit_to_reopen - self._credit) / self._share)

    def _pause(self, now: int) -> None:
        self.is_open = False
        self._paused_at = now
        self.deadline = now + self._time_to_pay()
        self._tasks.needs_attention = True

    def _open_if_paid(self, now: int) -> bool:
        self._settle(now)
        self.is_open = self._credit >= self._credit_to_reopen / 2
        self.deadline = None if self.is_open else now + self._time_to_pay()
        self._paused_for += now - self._paused_at if self.is_open else 0
        return self.is_open

    def report(self) -> None:
        """Warn that the results are a sample, if they are."""
        if self._paused_at:
            now = monotonic_ns()
            watched = 1 - (self._paused_for + (0 if self.is_open else now - self._paused_at)) / (now - self._began)
            self._warnings.renew(Code.SAMPLED, "this is a sample of ", f"{self._sample()} {watched:.1%} of the time")

    @abstractmethod
    def tick(self, now: int) -> None:
        """Reopen if the pause is paid for. This is called once the deadline has come."""

    @abstractmethod
    def _sample(self) -> str:
        """Say what has been sampled, in the words of the warning."""


class CallThrottle(Throttle):
    """Decides which calls are traced. During a pause the breakpoints at entries are out."""

    def __init__(self, percent: float, run: Run, want_entries: Callable[[bool], None]) -> None:
        super().__init__(percent, run, _CALL_BURST_COST)
        self._most_credit = _CALL_BURST_COST + SECOND * self._share
        self._want_entries = want_entries
        self._admitted = self._to_skip = 0
        self._left_in_burst = self._burst_length = 1
        self._delay_before_burst = self._cost_of_bursts = 0

    def admit(self, is_nested: Callable[[], bool]) -> bool:
        """Say whether to trace the call that is beginning."""
        if not self._admitted:  # Starting the program is no part of the bill.
            self._charged = self._tasks.total_delay
        if self._left_in_burst == 0 and self.is_open:
            self._end_burst()
        if not self.is_open or self._to_skip:
            self._to_skip = max(self._to_skip - 1, 0)
            return False
        # An entry nested in a call that began during a pause is only a part of that call.
        if self._paused_at and is_nested():
            self._pause_if_in_debt()
            return False
        if self._left_in_burst == self._burst_length:
            self._delay_before_burst = self._tasks.total_delay
        self._admitted += 1
        self._left_in_burst -= 1
        return True

    def _end_burst(self) -> None:
        """Fix the next burst's length beforehand, since ending it at a costly call would favour those."""
        self._pause_if_in_debt()
        self._cost_of_bursts += self._tasks.total_delay - self._delay_before_burst
        affordable = _CALL_BURST_COST * self._admitted // max(self._cost_of_bursts, 1)
        self._left_in_burst = self._burst_length = max(1, min(affordable, _MOST_CALLS))

    def _pause_if_in_debt(self) -> None:
        self._settle(now := monotonic_ns())
        if self._credit < 0:
            self._pause(now)
            self._want_entries(False)

    def tick(self, now: int) -> None:
        if self._open_if_paid(now):
            self._to_skip = os.urandom(1)[0] % _MOST_SKIPPED
            self._want_entries(True)

    def _sample(self) -> str:
        return f"{self._admitted} calls, each exact; to keep to --overhead, entries were watched for only"


class SyscallThrottle(Throttle):
    """Decides when every syscall is traced. During a pause the threads run free, and must be caught again after it."""

    # The debt has a limit, since reading a module for the first time would take seconds to pay for.
    _least_credit, _most_credit = -4 * _SYSCALL_BURST_COST, 2 * _SYSCALL_BURST_COST
    _credit_to_reopen = _SYSCALL_BURST_COST

    def __init__(self, percent: float, run: Run) -> None:
        super().__init__(percent, run, _SYSCALL_BURST_COST)
        self._in_burst = self.pauses = 0
        # The threads that run free, each with its CPU time when it was last looked at in this burst.
        self.free: dict[Thread, int | None] = {}
        self._look_every = _FIRST_LOOK
        self._timings: list[int] = []

    def charge(self, now: int, elapsed: int) -> None:
        """Pay for a syscall that has ended. The time of a quick one is nearly all that of a stop."""
        if elapsed < _LONGEST_TRIP:
            self._timings.append(elapsed)
        if len(self._timings) >= _TIMINGS:
            self._tasks.quick_trip = self._tasks.slow_trip = sum(self._timings) // _TIMINGS
            self._timings.clear()
        self._settle(now)
        self._in_burst += self.is_open
        if self._in_burst >= _FEWEST_SYSCALLS and self._credit < 0:
            self._in_burst = 0
            self.pauses += 1
            self._pause(now)

    def set_free(self, thread: Thread) -> None:
        thread.syscall_stops &= ~FOR_ENGINE
        self.free[thread] = None

    def tick(self, now: int) -> None:
        if not self.is_open:
            if not self._open_if_paid(now):
                return
            self._look_every = _FIRST_LOOK
            self.free = dict.fromkeys(self.free)
        for thread in list(islice(self.free, _THREADS_PER_LOOK)):
            self._catch_if_busy(thread)
        self.deadline = now + self._look_every if self.free else None
        self._look_every = min(2 * self._look_every, _RAREST_LOOK)

    def _catch_if_busy(self, thread: Thread) -> None:
        """Interrupt a free thread only if it has only just run, since that may make a timeout start again."""
        before, now = self.free.pop(thread), procfs.cpu_time(thread.tid)
        if thread.life is not Life.TRACED or (before in (None, now) and not thread.syscall_stops):
            self.free[thread] = now
            return
        if not thread.syscall_stops:
            self._tasks.interrupt(thread)
        thread.syscall_stops |= FOR_ENGINE

    def _sample(self) -> str:
        return "the syscalls: to keep to --overhead, they were watched for at most"
