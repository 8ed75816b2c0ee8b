"""Running out of descriptors or memory: telling that from a fault of a file, staying clear of it, and surviving it."""

import errno
import os
import resource

SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
_ADVICE = {
    errno.EMFILE: "close some descriptors, or raise ulimit -n",
    errno.ENFILE: "close some files, or raise fs.file-max",
    errno.ENOMEM: "free some memory, or raise ulimit -v",
    errno.EAGAIN: "end some processes, or raise ulimit -u",
    errno.EFBIG: "raise ulimit -f",
}
_SHARE_OF_DESCRIPTORS = 16
_KEPT = 4
# A process that is followed may need this many more at once: for its libraries, debug files and probes.
_HEADROOM = 16


def raise_if_shortage(error: BaseException) -> None:
    """Raise the error again if descriptors or memory ran out, which says nothing about what was being read."""
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno in SHORTAGES):
        raise error


def advice_on(error: OSError, otherwise: str) -> str:
    """Say what to try if the error comes from a limit."""
    return _ADVICE.get(error.errno or 0, otherwise)


def files_to_keep(wanted: int) -> int:
    """How many files a cache may hold open, so that it takes only a small share of this process's limit."""
    return max(min(wanted, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // _SHARE_OF_DESCRIPTORS), 1)


class Reserve:
    """Keeps a few descriptors back, so that the tracer can still let go of its targets when it has run out."""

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
