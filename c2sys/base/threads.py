"""Threads that take no signal away from the program that they run in, and the order of writes to shared memory."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager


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


def start_thread(work: Callable[[], None]) -> threading.Thread:
    """Start a thread with every signal blocked, so that signals still wake the threads of the caller."""
    thread = threading.Thread(target=work, name="c2sys", daemon=True)
    with signals_blocked(signal.valid_signals()):
        thread.start()
    return thread


def fence() -> None:
    """Make this thread's writes visible to other CPUs before it reads or writes anything more.

    Python has no memory barrier as such, but releasing a lock and then taking it is one.
    """
    lock = threading.Lock()
    for _ in range(2):
        lock.acquire()
        lock.release()
