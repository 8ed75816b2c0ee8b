"""Telling time spent waiting for something else to happen from time spent on work."""

from c2sys.base.units import MICROSECOND
from c2sys.syscalls.files import descriptor_path
from c2sys.syscalls.results import COPIES, READS, WRITES

# A syscall that is back sooner than this found what it wanted at once.
SHORTEST_WAIT = 200 * MICROSECOND

_WAIT_ALWAYS = frozenset(
    """accept accept4 clock_nanosleep connect epoll_pwait epoll_pwait2 epoll_wait flock futex futex_wait futex_waitv
    io_getevents io_pgetevents io_uring_enter mq_timedreceive mq_timedsend msgrcv msgsnd nanosleep pause poll ppoll
    pselect6 recvmmsg restart_syscall rt_sigsuspend rt_sigtimedwait sched_yield select semop semtimedop sendmmsg vfork
    wait4 waitid""".split()  # noqa: SIM905
)
_WAIT_FOR_A_PEER = READS | WRITES | COPIES
_PEERS = ("socket:", "pipe:", "anon_inode:", "/dev/pts/", "/dev/ptmx", "/dev/tty")


def was_waiting(name: str, first_argument: int, tid: int) -> bool:
    """Whether a slow syscall, which the thread is just leaving, was a wait. Reading a disk or syncing it is work."""
    return name in _WAIT_ALWAYS or (
        name in _WAIT_FOR_A_PEER and descriptor_path(tid, first_argument).startswith(_PEERS)
    )
