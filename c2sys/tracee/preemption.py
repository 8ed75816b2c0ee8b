"""Spacing out the signals with which Go preempts a goroutine.

Go sends a thread SIGURG again as soon as its handler has found the goroutine in code that cannot be preempted, such as
the clearing of a large new object. Each signal costs a stop, so that code would hardly get to run. Go sends no signal
while one is still to be handled, so the tracer takes one away, lets the thread run, and then sends it itself.
"""

import fcntl
import os
from contextlib import suppress
from dataclasses import dataclass
from signal import SIGURG
from weakref import WeakKeyDictionary

from c2sys.arch import syscall_numbers
from c2sys.arch.interface import Registers
from c2sys.base.units import MICROSECOND, MILLISECOND
from c2sys.linux import libc, procfs, ptrace
from c2sys.tracee.hazards import is_at_syscall
from c2sys.tracee.tasks import Life, Thread

# It is a storm once so many signals in a row have each left the thread less CPU time than this.
_STORM_SIGNALS, _LITTLE_TIME = 3, 500 * MICROSECOND
_DELAY, _DELAY_WHILE_ASLEEP = 2 * MILLISECOND, 10 * MILLISECOND
_FUTEX_WAIT_PRIVATE = 128


class _OwedSignal:
    """Stands for a SIGURG that a thread is yet to get. Without it, Go would never preempt that thread again.

    The kernel sends it if the tracer is killed: each end of a pipe is set to signal the thread when the other closes.
    """

    def __init__(self, thread: Thread) -> None:
        self.due = thread.stopped_at + _DELAY
        self._ids = thread.process.pid, thread.tid
        libc.syscall("tgkill", *self._ids, 0)
        self._pipe = os.pipe()
        for end in self._pipe:
            libc.signal_when_ready(end, thread.tid, SIGURG)

    def send(self) -> None:
        with suppress(OSError):
            libc.syscall("tgkill", *self._ids, SIGURG)
        self.cancel()

    def cancel(self) -> None:
        for end in self._pipe:
            fcntl.fcntl(end, fcntl.F_SETFL, 0)
        for end in self._pipe:
            os.close(end)


@dataclass(slots=True)
class _Streak:
    """Counts the signals in a row that have come with little CPU time between them."""

    cpu_time: int = 0
    signals: int = 0
    # The next signal is the one that was put off.
    is_repaid: bool = False


class Preemptions:
    """Sees every SIGURG that runs a handler, and puts off those of Go's that come in a storm."""

    def __init__(self) -> None:
        self._streaks: WeakKeyDictionary[Thread, _Streak] = WeakKeyDictionary()
        self._owed: dict[Thread, _OwedSignal] = {}

    @property
    def deadline(self) -> int | None:
        return min((owed.due for owed in self._owed.values()), default=None)

    def put_off(self, thread: Thread, registers: Registers) -> bool:
        """Say whether the thread is to go on without the SIGURG for which it has stopped."""
        if owed := self._owed.pop(thread, None):
            owed.cancel()  # Someone else's has come, and will do as well.
            return False
        if not thread.space.modules.has_go or not self._is_in_storm(thread):
            return False
        if thread.life is not Life.TRACED or is_at_syscall(thread, registers) or not _may_take_signal(thread):
            return False
        with suppress(OSError):
            self._owed[thread] = _OwedSignal(thread)
        return thread in self._owed

    def _is_in_storm(self, thread: Thread) -> bool:
        streak, cpu_time = self._streaks.setdefault(thread, _Streak()), procfs.cpu_time(thread.tid)
        time_between, was_repaid = cpu_time - streak.cpu_time, streak.is_repaid
        streak.cpu_time, streak.is_repaid = cpu_time, False
        if was_repaid:
            return False
        streak.signals = streak.signals + 1 if time_between < _LITTLE_TIME else 0
        return streak.signals >= _STORM_SIGNALS

    def tick(self, now: int) -> None:
        for thread, owed in list(self._owed.items()):
            if owed.due > now:
                continue
            if thread.life is Life.TRACED and _is_in_syscall_of_program(thread):
                owed.due = now + _DELAY_WHILE_ASLEEP
            else:
                self._repay(thread)

    def repay_all(self) -> None:
        for thread in list(self._owed):
            self._repay(thread)

    def _repay(self, thread: Thread) -> None:
        self._streaks[thread].is_repaid = True
        self._owed.pop(thread).send()


def _may_take_signal(thread: Thread) -> bool:
    """Say whether the signal is Go's own, and whether a pipe of this user's is allowed to send it again."""
    fields = thread.status()
    if not fields or ptrace.signalling_process(thread.tid) != procfs.own_id(fields, "NStgid"):
        return False
    is_true_root = os.geteuid() == 0 and procfs.read("/proc/self/uid_map").split()[:2] == [b"0", b"0"]
    return is_true_root or str(os.geteuid()) == fields["Uid"].split()[0]


def _is_in_syscall_of_program(thread: Thread) -> bool:
    """Say whether it sleeps in a syscall that a late signal might cut short. Go's own idle threads wait again."""
    syscall = procfs.blocked_syscall(thread.tid)
    if syscall is None:
        return False
    return (syscall_numbers.name_of(syscall.number), syscall.arguments[1]) != ("futex", _FUTEX_WAIT_PRIVATE)
