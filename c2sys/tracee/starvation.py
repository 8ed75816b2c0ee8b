"""Noticing a thread that a timer keeps from running.

Every signal costs a traced thread a stop, and its handler may cost more. If the timer fires again before they are over,
the thread goes from one handler straight into the next, and runs none of its own code for as long as it is traced.
"""

import signal
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from c2sys.arch import cpu, syscall_numbers
from c2sys.arch.interface import Registers
from c2sys.base.units import SECOND
from c2sys.linux import procfs, ptrace
from c2sys.linux.ptrace import SyscallInfo
from c2sys.tracee.tasks import FOR_STARVATION, Thread

# About a second's worth, when they come as fast as they can be passed on.
_MOST_SIGNALS = 20_000
# A streak of slow handlers is judged by its time, and then so many more are followed to their ends.
_LONGEST_TIME, _FEWEST_SIGNALS, _FOLLOWED_HANDLERS = 2 * SECOND, 10, 5


@dataclass(slots=True)
class _Streak:
    """Counts the signals of one number in a row that found a thread with the very same registers."""

    registers: list[int]
    start: int
    delay_before: int
    signals: int = 0
    # How many had the next one waiting already. A thread that merely spins in one place has next to none.
    overtaken: int = 0
    # The time from its last resume to each signal. There is next to none if it goes from handler to handler.
    free_time: int = 0

    def is_long(self, now: int) -> bool:
        return self.signals >= _MOST_SIGNALS or (self.signals >= _FEWEST_SIGNALS and now - self.start > _LONGEST_TIME)

    def has_outrun_stops(self, is_at_syscall: bool) -> bool:
        """Say whether signals come faster than their stops. An idle thread's registers at a syscall prove little."""
        return self.overtaken > (0.9 if is_at_syscall else 0.25) * self.signals

    def is_mostly_stopped(self, thread: Thread, is_at_syscall: bool) -> bool:
        return self.free_time < (0.1 if is_at_syscall else 0.5) * (thread.delay - self.delay_before)


@dataclass(slots=True)
class _Suspicion:
    """Follows a thread that may merely stop often. It is starved if each handler ends with the signal pending."""

    number: int
    # A handler may never return, so the thread is followed no longer than this.
    deadline: int
    late_handlers: int = 0


class StarvationWatch:
    """Sees every signal that runs a handler, and tells when a thread has stopped getting anywhere between them."""

    def __init__(self) -> None:
        self._streaks: WeakKeyDictionary[Thread, dict[int, _Streak]] = WeakKeyDictionary()
        self._suspicions: WeakKeyDictionary[Thread, _Suspicion] = WeakKeyDictionary()

    def is_starved(self, thread: Thread, number: int, registers: Registers, status: dict[str, str]) -> bool:
        suspicion = self._suspicions.get(thread)
        if suspicion and suspicion.late_handlers >= _FOLLOWED_HANDLERS:
            return True
        streak = self._extend_streak(thread, number, registers, status)
        now = thread.stopped_at
        if not streak.is_long(now):
            return False
        del self._streaks[thread][number]
        if not _is_from_timer(thread, number):
            return False
        is_at_syscall = _is_at_syscall(thread, registers)
        if not suspicion and streak.is_mostly_stopped(thread, is_at_syscall):
            self._suspicions[thread] = _Suspicion(number, deadline=now + 4 * (now - streak.start))
            thread.syscall_stops |= FOR_STARVATION
        return streak.has_outrun_stops(is_at_syscall)

    def _extend_streak(self, thread: Thread, number: int, registers: Registers, status: dict[str, str]) -> _Streak:
        values = registers[:]
        streaks = self._streaks.setdefault(thread, {})
        streak = streaks.get(number)
        if streak is None or streak.registers != values:
            streak = streaks[number] = _Streak(values, thread.stopped_at, thread.delay)
        else:
            streak.free_time += thread.stopped_at - thread.resumed_at
        streak.signals += 1
        streak.overtaken += _is_pending(status, number)
        return streak

    def on_syscall(self, thread: Thread, info: SyscallInfo) -> None:
        """Clear a thread of suspicion once a handler ends with no signal pending, or the time is up."""
        suspicion = self._suspicions[thread]
        is_cleared = thread.stopped_at > suspicion.deadline
        if info.phase == ptrace.SYSCALL_ENTRY and syscall_numbers.name_of(info.value) == "rt_sigreturn":
            suspicion.late_handlers += 1
            is_cleared |= not _is_pending(procfs.status(thread.tid), suspicion.number)
        if is_cleared:
            del self._suspicions[thread]
            thread.syscall_stops &= ~FOR_STARVATION


def _is_pending(status: dict[str, str], number: int) -> bool:
    return procfs.has_signal(status, "ShdPnd", number) or procfs.has_signal(status, "SigPnd", number)


def _is_from_timer(thread: Thread, number: int) -> bool:
    """Say whether a timer has sent the signal. Those that a program sends may be its very work, and come to an end."""
    if number == signal.SIGALRM and ptrace.signal_is_from_kernel(thread.tid):
        return True
    return ptrace.signal_is_from_posix_timer(thread.tid)


def _is_at_syscall(thread: Thread, registers: Registers) -> bool:
    memory = thread.space.memory
    return cpu.restarting_syscall(registers, memory) is not None or cpu.left_syscall(registers, memory) is not None
