"""A wait status, in ptrace's own vocabulary."""

import enum
import os
import signal
from functools import cache

_EVENT_EXEC, _EVENT_STOP = 4, 128


class Stop(enum.IntEnum):
    SYSCALL = 0
    SIGNAL = 1
    INTERRUPT = 2  # Also a new thread's first stop, and the end of a group stop.
    GROUP = 3
    CLONE = 4
    EXEC = 5
    DEATH = 6


@cache
def classify(status: int) -> tuple[Stop, int]:
    """The kind of stop, and its signal."""
    if not os.WIFSTOPPED(status):
        return Stop.DEATH, 0
    number, event = os.WSTOPSIG(status), status >> 16
    if event == _EVENT_STOP:
        return Stop.INTERRUPT if number == signal.SIGTRAP else Stop.GROUP, number
    if event:
        return Stop.EXEC if event == _EVENT_EXEC else Stop.CLONE, number
    return Stop.SYSCALL if number == signal.SIGTRAP | 0x80 else Stop.SIGNAL, number
