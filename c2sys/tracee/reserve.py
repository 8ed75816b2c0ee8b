"""Descriptors kept back, so that the tracer can still let go of its targets when it has run out."""

import errno
import os
import resource

from c2sys.base.resources import SHORTAGES

_KEPT = 4
# A process that is followed may need this many more at once: for its libraries, debug files and probes.
_HEADROOM = 16


class Reserve:
    """Holds a few descriptors, and knows when the others are nearly used up."""

    def __init__(self) -> None:
        self._limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._kept = [os.open(os.devnull, os.O_RDONLY) for _ in range(_KEPT)]

    def is_low(self) -> bool:
        """Say whether few descriptors may be left. The kernel hands out the lowest free number, which tells that."""
        if not self._kept:
            return True
        lowest = os.dup(self._kept[0])
        os.close(lowest)
        return lowest + _HEADROOM > self._limit

    def spend(self) -> None:
        while self._kept:
            os.close(self._kept.pop())


def ran_out_of(error: BaseException) -> str | None:
    """Name the resource that has run out, if that is what the error says."""
    if isinstance(error, MemoryError):
        return "memory"
    if isinstance(error, OSError) and error.errno in SHORTAGES:
        return "memory" if error.errno == errno.ENOMEM else "descriptors (see ulimit -n)"
    return "threads (see ulimit -u)" if isinstance(error, RuntimeError) and "new thread" in str(error) else None
