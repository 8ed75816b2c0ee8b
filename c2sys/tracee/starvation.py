"""Noticing a thread that a timer keeps from running.

Every signal costs a traced thread a stop, and its handler may cost more. If the timer fires again before they are over,
the thread goes from one handler straight into the next, and runs none of its own code for as long as it is traced.
"""

import signal
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from c2sys.arch import cpu
from c2sys.arch.interface import Registers
from c2sys.base.units import SECOND
from c2sys.linux import procfs, ptrace
from c2sys.tracee.tasks import Thread

# About a second's worth, when they come as fast as they can be passed on.
_MOST_SIGNALS = 20_000
# A streak of slow handlers is judged by its time.
_LONGEST_TIME, _FEWEST_SIGNALS = 2 * SECOND, 10


@dataclass(slots=True)
class _Streak:
    """Signals of one number in a row that found a thread with the very same registers."""

    registers: list[int]
    start: int
    delay_before: int
    signals: int = 0
    # How many had the next one waiting already. A thread that merely spins in one place has next to none.
    overtaken: int = 0
    # The time from its last resume to each signal. Only then can it have run code that is not a handler's.
    free_time: int = 0

    def is_long(self, now: int) -> bool:
        return self.signals >= _MOST_SIGNALS or (self.signals >= _FEWEST_SIGNALS and now - self.start > _LONGEST_TIME)

    def is_tracing_to_blame(self, thread: Thread, is_at_syscall: bool) -> bool:
        """Whether the signals have outrun their stops, or the stops have left next to no time between handlers."""
        # An idle thread is woken from the same syscall each time, so there the registers prove little.
        overtaken_share, free_share = (0.9, 0.1) if is_at_syscall else (0.25, 0.5)
        delay = thread.delay - self.delay_before
        return self.overtaken > overtaken_share * self.signals or self.free_time < free_share * delay


class StarvationWatch:
    """Sees every signal that runs a handler, and tells when a thread has stopped getting anywhere between them."""

    def __init__(self) -> None:
        self._streaks: WeakKeyDictionary[Thread, dict[int, _Streak]] = WeakKeyDictionary()

    def is_starved(self, thread: Thread, number: int, registers: Registers, status: dict[str, str]) -> bool:
        values, streaks = registers[:], self._streaks.setdefault(thread, {})
        streak = streaks.get(number)
        if streak is None or streak.registers != values:
            streak = streaks[number] = _Streak(values, thread.stopped_at, thread.delay)
        else:
            streak.free_time += thread.stopped_at - thread.resumed_at
        streak.signals += 1
        streak.overtaken += procfs.has_signal(status, "ShdPnd", number) or procfs.has_signal(status, "SigPnd", number)
        if not streak.is_long(thread.stopped_at):
            return False
        del streaks[number]
        return streak.is_tracing_to_blame(thread, _is_at_syscall(thread, registers)) and _is_from_timer(thread, number)


def _is_from_timer(thread: Thread, number: int) -> bool:
    """Signals that a program sends may be its very work, and come to an end."""
    if number == signal.SIGALRM and ptrace.signal_is_from_kernel(thread.tid):
        return True
    return ptrace.signal_is_from_posix_timer(thread.tid)


def _is_at_syscall(thread: Thread, registers: Registers) -> bool:
    memory = thread.space.memory
    return cpu.restarting_syscall(registers, memory) is not None or cpu.left_syscall(registers, memory) is not None
