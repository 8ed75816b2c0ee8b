"""Sampling a thread that has run its own code for a long stretch, with no syscall. Other threads pay nothing.

Every few milliseconds the engine is asked which stretch each thread is in. One that is found in the same stretch twice
is interrupted, and its engine takes its stack. While the targets do nothing, the looking pauses until the next stop.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic_ns

from c2sys.base.units import MILLISECOND, SECOND
from c2sys.linux import procfs, ptrace
from c2sys.linux.ptrace import SyscallInfo
from c2sys.linux.stops import Stop
from c2sys.report.causes import SAMPLE_PERIOD
from c2sys.tracee.inject import use_up_interrupt
from c2sys.tracee.probing import Instrumenter, StopHooks
from c2sys.tracee.tasks import Life, Tasks, Thread

_MOST_AT_ONCE, _CROWD = 4, 32
_IDLE_AFTER = SECOND
# Looking and sampling take at most one part in so many of the tracer's time, with pauses up to this long.
_SHARE, _LONGEST_PAUSE = 10, 100 * MILLISECOND
# The same for the time for which a thread is stopped in one stretch.
_TARGETS_SHARE = 30
_ASLEEP, _STOPPED = ([b"D"], [b"S"]), [b"t"]


@dataclass(slots=True)
class _Stretch:
    """Follows one thread for as long as it makes no syscall."""

    number: int
    # When it was first seen, or last sampled.
    since: int
    # For how long it is to be left alone after that.
    rest: int = SAMPLE_PERIOD // 2
    samples: int = 0
    # For how long the thread had waited for a CPU by then, in its whole life. In a crowd, that is read later.
    waited: int | None = None
    # Its CPU time at its last sample.
    cpu_time: int | None = None
    # An interrupt is on its way.
    is_expected: bool = False
    # When that was sent, or None if the thread was asleep in a page fault, and so stops only after that.
    interrupted_at: int | None = None

    def close_span(self, thread: Thread) -> int:
        """Return for how long the thread has run its own code since `since`. It has stopped for the interrupt.

        It was not busy while it waited for a CPU, or for the tracer. Some of its wait for a CPU may have come after
        the interrupt, so on a busy machine too much is taken off, and the CPU time is the better guide.
        """
        waited, cpu_time = _time_waited(thread), procfs.cpu_time(thread.tid)
        span = (self.interrupted_at or thread.stopped_at) - self.since - (waited - (self.waited or 0))
        if span > SAMPLE_PERIOD // 2 and self.samples == 1:
            # On average, so much of a stretch lies before the first look at it and after the last.
            span += SAMPLE_PERIOD
        span = max(span, 0 if self.cpu_time is None else cpu_time - self.cpu_time)
        self.waited, self.cpu_time, self.is_expected = waited, cpu_time, False
        return span


class StretchSampler:
    """Decides which threads to sample and when, and interrupts them."""

    def __init__(self, tasks: Tasks, hooks: Mapping[int, StopHooks]) -> None:
        self._tasks = tasks
        self._hooks = hooks
        self._stretches: dict[Thread, _Stretch] = {}
        self._cost = self._idle_at = 0
        # When the next look is due, or None while there are to be none.
        self.deadline: int | None = None
        # During a pause, the time for which threads had been stopped when that began.
        self.paused_at_delay: int | None = None

    def tick(self, engine: Instrumenter) -> None:
        """Look for long stretches, if that is due."""
        if self.paused_at_delay not in (None, self._tasks.total_delay):
            self.paused_at_delay, self.deadline = None, 0
            engine.wake_for_stretches(False)
        if self.deadline is None or (now := monotonic_ns()) < self.deadline:
            return
        self._look(engine.stretches(), now)
        if self._stretches or now >= self._idle_at:
            self._idle_at = now + _IDLE_AFTER
            if not self._stretches and engine.wake_for_stretches(True):
                self.paused_at_delay, self.deadline = self._tasks.total_delay, None

    def stop(self) -> None:
        self.paused_at_delay = self.deadline = None

    def _look(self, found: Mapping[Thread, int], now: int) -> None:
        """Interrupt the threads that are still in the stretch in which they were."""
        earlier, self._stretches = self._stretches, {}
        due = []
        for thread, number in found.items():
            if (stretch := earlier.get(thread)) is None or stretch.number != number:
                stretch = _Stretch(number, now, waited=_time_waited(thread) if len(found) <= _CROWD else None)
            elif not thread.is_interrupted and now - stretch.since > stretch.rest:
                due.append(thread)
            self._stretches[thread] = stretch
        for thread in sorted(due, key=lambda each: self._stretches[each].samples)[:_MOST_AT_ONCE]:
            self._interrupt(thread, self._stretches[thread])
        cost, self._cost = self._cost + monotonic_ns() - now, 0
        self.deadline = now + min(max(SAMPLE_PERIOD, _SHARE * cost), _LONGEST_PAUSE)

    def _interrupt(self, thread: Thread, stretch: _Stretch) -> None:
        stretch.samples += 1
        stretch.is_expected = False
        hooks = self._hooks.get(thread.tid)
        if thread.syscall_stops and thread.has_own_filter():
            return  # Its filter might kill it for the syscall that `put_off_syscall` makes.
        if not (hooks and thread.life is Life.TRACED and thread.stop is not Stop.GROUP and hooks.expect_sample(True)):
            return
        if stretch.waited is None:
            stretch.waited = _time_waited(thread)
        now, state = monotonic_ns(), procfs.statistics(thread.tid)[:1]
        # Its syscall and its stretch are looked at last, so that it has next to no time in which to begin a syscall.
        if state != _STOPPED and procfs.blocked_syscall(thread.tid) is None and hooks.stretch() == stretch.number:
            with suppress(ptrace.Vanished):
                ptrace.request(ptrace.INTERRUPT, thread.tid)
            thread.is_interrupted, thread.slept_in = True, None
            stretch.is_expected, stretch.interrupted_at = True, None if state in _ASLEEP else now
        else:
            hooks.expect_sample(False)

    def put_off_syscall(self, thread: Thread, info: SyscallInfo) -> bool:
        """Have a syscall begin anew if a sample's interrupt has reached the thread only at its entry. Say if so."""
        stretch = self._stretches.get(thread)
        if not (thread.is_interrupted and stretch and stretch.is_expected) or thread.has_own_filter():
            return False
        stretch.is_expected = False
        self._hooks[thread.tid].expect_sample(False)
        use_up_interrupt(thread, info)
        self._tasks.resume(thread)
        return True

    def on_interrupt(self, hooks: StopHooks) -> None:
        """Have the engine serve an interrupt, and take a sample if that is what it was for."""
        thread = hooks.thread
        stretch = self._stretches.get(thread)
        if stretch is None or not stretch.is_expected:
            hooks.on_interrupt()
            return
        span = stretch.close_span(thread)
        hooks.expect_sample(False)
        is_as_planned = thread.stop is Stop.INTERRUPT and thread.space.is_traced and hooks.stretch() == stretch.number
        finish = hooks.take_sample(span) if is_as_planned else None
        hooks.on_interrupt()
        stretch.number, stretch.since = hooks.stretch() if is_as_planned else 0, monotonic_ns()
        held = stretch.since - thread.stopped_at
        stretch.rest = min(max(SAMPLE_PERIOD // 2, _TARGETS_SHARE * held), _LONGEST_PAUSE // 2)
        if finish:
            finish()
        self._cost += min(monotonic_ns() - thread.stopped_at, MILLISECOND)  # A first look at a file is no guide.


def _time_waited(thread: Thread) -> int:
    try:
        return procfs.time_waited(thread.tid)
    except (OSError, IndexError):
        return 0  # It has gone, or this kernel keeps no such record.
