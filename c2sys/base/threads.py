"""Threads that take no signal away from the program that they run in, and the order of writes to shared memory."""

import posix
import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from c2sys.base import unpatched


@contextmanager
def signals_blocked(numbers: Iterable[int]) -> Iterator[set[int]]:
    """Block signals in this thread, and so in whatever it starts meanwhile. Yields those that were blocked before."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    try:
        # This also runs the handlers that are due, so it can raise with the mask already changed.
        signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
        yield set(before)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class Flag:
    """Lets threads wait until one of them has set it, as `threading.Event` does where nothing is patched."""

    def __init__(self) -> None:
        self.is_set = False
        self._setting, self._gate = unpatched.new_lock(), unpatched.new_lock()
        self._gate.acquire()

    def set(self) -> None:
        if self._setting.acquire(blocking=False):
            self.is_set = True
            self._gate.release()

    def wait(self, seconds: float = -1) -> bool:
        if not self.is_set and self._gate.acquire(timeout=seconds):
            self._gate.release()
        return self.is_set


class Thread:
    """Runs work in a thread of the kernel's with every signal blocked, so that signals still wake the caller's."""

    def __init__(self, work: Callable[[], None]) -> None:
        self.tid = 0
        self._has_begun, self._has_ended = Flag(), Flag()
        with signals_blocked(signal.valid_signals()):
            unpatched.start_new_thread(self._run, (work,))
            self._has_begun.wait()

    def _run(self, work: Callable[[], None]) -> None:
        self.tid = unpatched.thread_id()
        self._has_begun.set()
        try:
            work()
        finally:
            self._has_ended.set()

    @property
    def is_alive(self) -> bool:
        return not self._has_ended.is_set

    def join(self, seconds: float = -1) -> None:
        """Wait until the thread has gone. Until then it wants the GIL, which would cost the caller a syscall."""
        if self._has_ended.wait(seconds):
            # A traced thread stays listed until its tracer has heard of its end, but it has no program by then.
            while posix.access(f"/proc/self/task/{self.tid}/exe", posix.F_OK):
                posix.sched_yield()


def fence() -> None:
    """Make this thread's writes visible to other CPUs before it reads or writes anything more.

    Python has no memory barrier as such, but releasing a lock and then taking it is one.
    """
    lock = unpatched.new_lock()
    for _ in range(2):
        lock.acquire()
        lock.release()
