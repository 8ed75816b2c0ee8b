"""A request to the scheduler that needs no privilege."""

import os
import struct
from contextlib import suppress

from c2sys.base.units import MICROSECOND
from c2sys.linux import libc

# struct sched_attr: its size, the policy, flags, niceness, priority, and the slice.
_ATTRIBUTES = struct.Struct("IIQiIQ16x")
_SHORTEST_SLICE = 100 * MICROSECOND


def ask_to_wake_promptly() -> None:
    """From Linux 6.12, a thread with a short slice gets a busy CPU sooner, though no more of it. Before, none does."""
    with suppress(OSError):
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            niceness = os.getpriority(os.PRIO_PROCESS, 0)
            attributes = _ATTRIBUTES.pack(_ATTRIBUTES.size, os.SCHED_OTHER, 0, niceness, 0, _SHORTEST_SLICE)
            libc.syscall("sched_setattr", 0, attributes, 0)
