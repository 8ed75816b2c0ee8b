"""Waiting for the next stop: quickly when one is near, fairly among threads, and with no CPU when idle."""

import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic_ns

from c2sys.base.units import MICROSECOND, SECOND
from c2sys.linux import ptrace
from c2sys.linux.ptrace import WAIT_ALL

ENDING_SIGNALS = frozenset({signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGXCPU})
WAKING_SIGNALS = ENDING_SIGNALS | {signal.SIGCHLD, signal.SIGIO}

_REAPING_SECONDS = 0.002
_POLL = os.WNOHANG | WAIT_ALL
# Waking the tracer is half of a stop's cost, so it polls for about as long as two wake-ups take.
_SPIN = 120 * MICROSECOND
_MOST_CREDIT, _MISS_PENALTY, _RETRY_EVERY = 16, 4, 16
# wait(-1) walks every tracee. Among this many, a thread that keeps stopping alone is asked by its id.
_CROWD, _STREAK, _SWEEP_EVERY = 32, 8, 500 * MICROSECOND
_PEEK = os.WSTOPPED | os.WEXITED | os.WNOWAIT | _POLL
# A trap may be the tracer's own, and a fault comes again by itself.
_PROGRAMS_OWN = signal.valid_signals() - {signal.SIGTRAP, signal.SIGSEGV, signal.SIGBUS} | {32, 33}
_MOST_PEEKS = 16


class Waiter:
    """Takes the reports of wait for the tracer's main loop, which has no other caller of it."""

    def __init__(self, is_upcall: Callable[[int], bool]) -> None:
        """`is_upcall` says whether a thread that has stopped for a signal has raised that only to call the tracer."""
        self._is_upcall = is_upcall
        self.has_tracees = True
        self.was_told_to_end = False
        # A message or a signal has come since `take_signals`.
        self.was_woken = False
        # Whether a signal of the program's is to outlive the tracer's death, which costs a syscall for each stop.
        self.keeps_signals = False
        self._peeks = 0
        self._ready: deque[tuple[int, int]] = deque()
        self._may_spin = len(os.sched_getaffinity(0)) > 1
        self._credit = _MOST_CREDIT
        self._unspun = 0
        self._last_tid = self._streak = self._next_sweep = 0

    def next_stop(self, tracees: int, deadline: Callable[[], int | None]) -> tuple[int, int, bool] | None:
        """Wait for a stop, and return None if the deadline or a message comes first.

        Return the thread, its status, and whether it stopped again before the tracer was done with its last stop.
        """
        was_waiting = bool(self._ready) or (self._sweep(tracees) if tracees < _CROWD else self._poll(tracees))
        if not (was_waiting or self._spin(tracees) or self._sleep(tracees, deadline())):
            return None
        tid, status = self._ready.popleft()
        if tid == self._last_tid:
            self._streak += 1
            return tid, status, was_waiting
        self._last_tid, self._streak = tid, 0
        return tid, status, False

    @contextmanager
    def reaping(self) -> Iterator[None]:
        """Have a second thread take wait's reports, while the tracing thread may be blocked in PTRACE_SEIZE.

        That request waits for an exec to finish, and the exec waits until the threads that it killed have been reaped.
        """
        for tid, _ in self._ready:
            ptrace.forget_stop(tid)
        is_done = threading.Event()
        reaper = threading.Thread(target=self._reap_until, args=(is_done,))
        reaper.start()
        try:
            yield
        finally:
            is_done.set()
            reaper.join()

    def _reap_until(self, is_done: threading.Event) -> None:
        while not is_done.wait(_REAPING_SECONDS):
            self._sweep(0, may_peek=False)

    def has_stop(self) -> bool:
        return bool(self._ready) or self._sweep(0)

    def take_signals(self) -> None:
        self.was_woken = False
        while signal.sigtimedwait(ENDING_SIGNALS, 0):
            self.was_told_to_end = True

    def _poll(self, tracees: int) -> bool:
        if tracees < _CROWD or self.keeps_signals or self._streak < _STREAK or monotonic_ns() > self._next_sweep:
            return self._sweep(tracees)
        try:
            stop = os.waitpid(self._last_tid, _POLL)
        except ChildProcessError:
            return self._sweep(tracees)
        if stop[0]:
            self._ready.append(stop)
        return bool(stop[0])

    def _sweep(self, tracees: int, may_peek: bool = True) -> bool:
        """Take every stop there is: wait always reports the first in its list, which could starve the rest."""
        self.has_tracees = True
        try:
            if may_peek and self.keeps_signals and self._take_until_signal():
                return bool(self._ready)
            while (stop := os.waitpid(-1, _POLL))[0]:
                self._ready.append(stop)
                if tracees == 1:
                    return True
        except ChildProcessError:
            self.has_tracees = False
        if tracees >= _CROWD:
            self._next_sweep = monotonic_ns() + _SWEEP_EVERY
        return bool(self._ready)

    def _take_until_signal(self) -> bool:
        """Take the stops up to a signal's, and only peek at that: once it is taken, the signal dies with the tracer.

        That hides the stops behind it. Return False when it is their turn.
        """
        while found := os.waitid(os.P_ALL, 0, _PEEK):
            is_signal = found.si_code == os.CLD_TRAPPED and found.si_status in _PROGRAMS_OWN
            if is_signal and not self._is_upcall(found.si_pid):
                self._peeks += 1
                if self._peeks % _MOST_PEEKS == 0:
                    return False
                self._ready.append((found.si_pid, found.si_status << 8 | 0x7F))
                break
            if (stop := os.waitpid(found.si_pid, _POLL))[0]:
                self._ready.append(stop)
        else:
            self._peeks = 0  # Nothing is hidden.
        return True

    def _spin(self, tracees: int) -> bool:
        """Poll for a stop, but only while that pays: it fails if stops are rare, or the thread needs this very CPU."""
        self._unspun += 1
        if not self._may_spin or (self._credit <= 0 and self._unspun < _RETRY_EVERY):
            return False
        self._unspun = 0
        end = monotonic_ns() + _SPIN
        while monotonic_ns() < end:
            if self._poll(tracees):
                self._credit = min(self._credit + 1, _MOST_CREDIT)
                return True
        self._credit = max(self._credit - _MISS_PENALTY, 0)
        return False

    def _sleep(self, tracees: int, deadline: int | None) -> bool:
        # One SIGCHLD stands for any number of stops, so it is always followed by a sweep.
        while self.has_tracees or deadline is not None:
            if deadline is None:
                woken: signal.struct_siginfo | None = signal.sigwaitinfo(WAKING_SIGNALS)
            else:
                woken = signal.sigtimedwait(WAKING_SIGNALS, max(deadline - monotonic_ns(), 0) / SECOND)
            if woken is None:
                return False
            if woken.si_signo != signal.SIGCHLD:
                self.was_told_to_end |= woken.si_signo in ENDING_SIGNALS
                break
            if self._sweep(tracees):
                return True
        self.was_woken = True
        return False
