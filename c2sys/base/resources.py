"""Telling a shortage of our own from a fault of a file, and staying clear of one."""

import errno
import resource

SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
_SHARE_OF_DESCRIPTORS = 16


def raise_if_shortage(error: BaseException) -> None:
    """Raise the error again if descriptors or memory ran out, which says nothing about what was being read."""
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno in SHORTAGES):
        raise error


def files_to_keep(wanted: int) -> int:
    """How many files a cache may hold open, so that it takes only a small share of this process's limit."""
    return max(min(wanted, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // _SHARE_OF_DESCRIPTORS), 1)
