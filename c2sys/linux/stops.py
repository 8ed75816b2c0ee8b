"""A wait status, in ptrace's own vocabulary."""

import enum
import os
import signal
from functools import cache

_EVENT_STOP = 128
# The statuses that nearly every stop has.
SYSCALL_STATUS, TRAP_STATUS = (signal.SIGTRAP | 0x80) << 8 | 0x7F, signal.SIGTRAP << 8 | 0x7F
INTERRUPT_STATUS = 128 << 16 | TRAP_STATUS  # PTRACE_EVENT_STOP


class Stop(enum.IntEnum):
    """The kinds of thing that wait reports about a traced thread."""

    SYSCALL = 0
    SIGNAL = 1
    INTERRUPT = 2  # Also a new thread's first stop, and the end of a group stop.
    GROUP = 3
    CLONE = 4
    EXEC = 5
    DEATH = 6
    EXIT = 7  # It is about to end, and still has its memory.


_EVENTS = {4: Stop.EXEC, 6: Stop.EXIT}


@cache
def classify(status: int) -> tuple[Stop, int]:
    """The kind of stop, and its signal."""
    if not os.WIFSTOPPED(status):
        return Stop.DEATH, 0
    number, event = os.WSTOPSIG(status), status >> 16
    if event == _EVENT_STOP:
        return Stop.INTERRUPT if number == signal.SIGTRAP else Stop.GROUP, number
    if event:
        return _EVENTS.get(event, Stop.CLONE), number
    return Stop.SYSCALL if number == signal.SIGTRAP | 0x80 else Stop.SIGNAL, number
