"""What can be known of a thread's seccomp filters. A syscall that one forbids may kill the process."""

import os

from c2sys.linux import procfs


def _count_in(fields: dict[str, str]) -> int | None:
    """The number of filters, or None in strict mode and before Linux 5.9, which does not count them."""
    if fields.get("Seccomp", "0") == "0":
        return 0
    return int(fields.get("Seccomp_filters", 0)) or None


def filter_count(pid: int) -> int | None:
    return _count_in(procfs.status(pid))


def has_own_filter(tid: int, status: dict[str, str], is_descendant: bool) -> bool:
    """Whether the thread may be under a filter that this process is not.

    Filters are only ever added, so as many as ours are the same ones if both have inherited them: the thread from
    c2sys, or both from the first process of their container. Without that, equal numbers mean nothing.
    """
    count = _count_in(status)
    if count == 0:
        return False
    if count is None or count != filter_count(os.getpid()):
        return True
    if is_descendant or procfs.has_thread(os.getppid(), tid):
        return False
    return not (count == filter_count(1) and procfs.descends_from_init(tid) and procfs.descends_from_init(os.getpid()))
