"""--overhead: trace calls in bursts, and keep the entries out of the code until each burst is paid for."""

import os
from collections.abc import Callable
from time import monotonic_ns

from c2sys.arch.interface import Registers
from c2sys.base.units import MILLISECOND, SECOND
from c2sys.engines.interface import Run
from c2sys.engines.ptrace.calls import Admission
from c2sys.engines.ptrace.space import SpaceState
from c2sys.lookup.entries import Entry
from c2sys.report.warnings import Code

# The first call after a pause tends to follow a long one. Letting a random number pass breaks that link.
_MOST_SKIPPED = 64
_LONGEST_BURST = 12
_BURST_COST = 6 * MILLISECOND
_SAVINGS_PERIOD = SECOND


class Throttle:
    """Decides which calls are traced, so that their stops stay within a share of the time."""

    def __init__(self, percent: float, run: Run, want_entries: Callable[[bool], None], is_nested: Admission) -> None:
        self._tasks, self._warnings, self._want_entries, self._is_nested = (
            run.tasks,
            run.warnings,
            want_entries,
            is_nested,
        )
        self._share = percent / (100 + percent)
        self.deadline: int | None = None
        self.is_open = True
        self._credit = float(_BURST_COST)
        self._settled_at = self._began = monotonic_ns()
        self._charged = self._admitted = self._to_skip = self._paused_for = self._paused_at = 0
        self._left_in_burst = self._burst_length = 1
        self._delay_before_burst = self._cost_of_bursts = 0

    def admit(self, state: SpaceState, registers: Registers, entry: Entry) -> bool:
        if not self._admitted:  # Starting the program is no part of the bill.
            self._charged = self._tasks.total_delay
        if self._left_in_burst == 0 and self.is_open:
            self._end_burst()
        if not self.is_open or self._to_skip:
            self._to_skip = max(self._to_skip - 1, 0)
            return False
        # An entry nested in a call that began during a pause is only a part of that call.
        if self._paused_at and self._is_nested(state, registers, entry):
            self._pause_if_in_debt()
            return False
        if self._left_in_burst == self._burst_length:
            self._delay_before_burst = self._tasks.total_delay
        self._admitted += 1
        self._left_in_burst -= 1
        return True

    def _end_burst(self) -> None:
        """A burst's length is fixed beforehand: ending it at a costly call would favour those."""
        self._pause_if_in_debt()
        self._cost_of_bursts += self._tasks.total_delay - self._delay_before_burst
        affordable = _BURST_COST * self._admitted // max(self._cost_of_bursts, 1)
        self._left_in_burst = self._burst_length = max(1, min(affordable, _LONGEST_BURST))

    def _settle(self) -> int:
        now = monotonic_ns()
        earned = (now - self._settled_at) * self._share - (self._tasks.total_delay - self._charged)
        self._credit = min(self._credit + earned, _BURST_COST + _SAVINGS_PERIOD * self._share)
        self._settled_at, self._charged = now, self._tasks.total_delay
        return now

    def _pause_if_in_debt(self) -> None:
        now = self._settle()
        if self._credit < 0:
            self.is_open, self._paused_at = False, now
            self.deadline = now + int(-self._credit / self._share)
            self._want_entries(False)
            self._tasks.needs_attention = True

    def tick(self, now: int) -> None:
        if self.deadline is None or now < self.deadline:
            return
        self._settle()
        if self._credit < 0:
            self.deadline = now + int(-self._credit / self._share)
            return
        self.is_open, self.deadline, self._to_skip = True, None, os.urandom(1)[0] % _MOST_SKIPPED
        self._paused_for += now - self._paused_at
        self._want_entries(True)

    def report(self) -> None:
        if self._paused_at:
            now = monotonic_ns()
            watched = 1 - (self._paused_for + (0 if self.is_open else now - self._paused_at)) / (now - self._began)
            rest = f"{self._admitted} calls, each exact; to keep to --overhead, entries were watched for only"
            self._warnings.renew(Code.SAMPLED, "this is a sample of ", f"{rest} {watched:.1%} of the time")
