"""Noticing a thread that a fast timer keeps from running.

Every signal costs a traced thread a stop. If the timer fires again before that is over, the thread goes from one
handler straight into the next, and runs none of its own code for as long as it is traced.
"""

import signal
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from c2sys.arch import cpu
from c2sys.arch.interface import Registers
from c2sys.linux import procfs, ptrace
from c2sys.tracee.tasks import Thread

# About a second's worth, when they come as fast as they can be passed on.
_LONGEST_STREAK = 20_000


@dataclass(slots=True)
class _Streak:
    """Signals in a row that found a thread with the very same registers."""

    registers: list[int]
    signals: int = 0
    # How many had the next one waiting already. A thread that merely spins in one place has next to none.
    overtaken: int = 0


class StarvationWatch:
    """Sees every signal that runs a handler, and tells when a thread has stopped getting anywhere between them."""

    def __init__(self) -> None:
        self._streaks: WeakKeyDictionary[Thread, _Streak] = WeakKeyDictionary()

    def is_starved(self, thread: Thread, number: int, registers: Registers, status: dict[str, str]) -> bool:
        values = registers[:]
        streak = self._streaks.get(thread)
        if streak is None or streak.registers != values:
            streak = self._streaks[thread] = _Streak(values)
        streak.signals += 1
        streak.overtaken += procfs.has_signal(status, "ShdPnd", number) or procfs.has_signal(status, "SigPnd", number)
        if streak.signals < _LONGEST_STREAK:
            return False
        del self._streaks[thread]
        # An idle thread is woken from the same syscall each time, so there the registers prove little.
        needed_share = 0.9 if _is_at_syscall(thread, registers) else 0.25
        return streak.overtaken > needed_share * streak.signals and _is_from_timer(thread, number)


def _is_from_timer(thread: Thread, number: int) -> bool:
    """Signals that a program sends may be its very work, and come to an end."""
    if number == signal.SIGALRM and ptrace.signal_is_from_kernel(thread.tid):
        return True
    return ptrace.signal_is_from_posix_timer(thread.tid)


def _is_at_syscall(thread: Thread, registers: Registers) -> bool:
    memory = thread.space.memory
    return cpu.restarting_syscall(registers, memory) is not None or cpu.left_syscall(registers, memory) is not None
