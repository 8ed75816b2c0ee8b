"""The syscalls that wait: which of them a needless wake-up disturbs, and how long those wait at most.

A traced thread is woken by signals that it ignores, and by PTRACE_INTERRUPT. Waits that are not listed here are
restarted by the kernel, and have no timeout, an absolute one, or one that the kernel keeps up to date.
"""

import errno
import fcntl
import os
import socket
import stat
import struct
import termios
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

from c2sys.base.units import MICROSECOND, MILLISECOND, SECOND
from c2sys.base.words import signed
from c2sys.linux import libc
from c2sys.linux.memory import Memory
from c2sys.syscalls.results import COPIES, READS, WRITES

_LONGEST_SECONDS = 1 << 30
_URING_EXTENDED, _URING_ABSOLUTE, _URING_REGISTERED = 1 << 3, 1 << 5, 1 << 6
_FUTEX_WAIT, _FUTEX_COMMAND = 0, 0x7F
_TIMER_ABSOLUTE = 1
_WALL_CLOCKS = (0, 1, 7, 11)  # CLOCK_REALTIME, MONOTONIC, BOOTTIME and TAI
# A syscall that is back sooner than this found what it wanted at once.
SHORTEST_WAIT = 200 * MICROSECOND

_WAIT_ALWAYS = frozenset(
    """accept accept4 clock_nanosleep connect epoll_pwait epoll_pwait2 epoll_wait flock futex futex_wait futex_waitv
    io_getevents io_pgetevents io_uring_enter mq_timedreceive mq_timedsend msgrcv msgsnd nanosleep pause poll ppoll
    pselect6 recvmmsg restart_syscall rt_sigsuspend rt_sigtimedwait sched_yield select semop semtimedop sendmmsg vfork
    wait4 waitid""".split()  # noqa: SIM905
)
WAIT_FOR_A_PEER = READS | WRITES | COPIES
_PEERS = ("socket:", "pipe:", "anon_inode:", "/dev/pts/", "/dev/ptmx", "/dev/tty")


class Invocation(NamedTuple):
    """A syscall's arguments, and the process in which they have their meaning."""

    pid: int
    tid: int
    memory: Memory
    arguments: Sequence[int]

    def descriptor(self, index: int) -> os.stat_result | None:
        """What kind of file the argument names."""
        try:
            return os.stat(f"/proc/{self.tid}/fd/{signed(self.arguments[index], 32)}")
        except OSError:
            return None


class Timeout(NamedTuple):
    """How long a wait lasts at most, in nanoseconds, and what it then returns."""

    length: int
    result: int
    # It starts again whenever some data has moved.
    is_renewed: bool = False


Finder = Callable[[Invocation], Timeout | None]


def _none(call: Invocation) -> None:
    return None


def _milliseconds(index: int, call: Invocation) -> Timeout | None:
    milliseconds = signed(call.arguments[index], 32)
    return Timeout(milliseconds * MILLISECOND, 0) if milliseconds >= 0 else None


def _time_at(address: int, result: int, memory: Memory, unit: int = 1) -> Timeout | None:
    raw = memory.read(address, 16)
    seconds, fraction = struct.unpack("qq", raw) if len(raw) == 16 else (-1, 0)
    return Timeout(seconds * SECOND + fraction * unit, result) if 0 <= seconds < _LONGEST_SECONDS else None


def _timespec(index: int, result: int, call: Invocation) -> Timeout | None:
    return _time_at(call.arguments[index], result, call.memory)


def _select(call: Invocation) -> Timeout | None:
    return _time_at(call.arguments[4], 0, call.memory, MICROSECOND)


def _io_uring(call: Invocation) -> Timeout | None:
    if call.arguments[3] & (_URING_EXTENDED | _URING_ABSOLUTE | _URING_REGISTERED) != _URING_EXTENDED:
        return None
    return _time_at(call.memory.word(call.arguments[4] + 16) or 0, -errno.ETIME, call.memory)


def _clock_nanosleep(call: Invocation) -> Timeout | None:
    is_relative = not call.arguments[1] & _TIMER_ABSOLUTE and signed(call.arguments[0], 32) in _WALL_CLOCKS
    return _timespec(2, 0, call) if is_relative else None


def _futex(call: Invocation) -> Timeout | None:
    return _timespec(3, -errno.ETIMEDOUT, call) if call.arguments[1] & _FUTEX_COMMAND == _FUTEX_WAIT else None


@contextmanager
def _borrowed(call: Invocation, index: int) -> Iterator[int]:
    descriptor = libc.borrow_descriptor(call.pid, signed(call.arguments[index], 32))
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def socket_option(call: Invocation, index: int, option: int) -> int:
    """A number or a time that the socket has, in nanoseconds; 0 if it is no socket, or the kernel will not tell."""
    details = call.descriptor(index)
    if details is None or not stat.S_ISSOCK(details.st_mode):
        return 0
    with suppress(OSError), _borrowed(call, index) as descriptor, socket.socket(fileno=os.dup(descriptor)) as end:
        value = end.getsockopt(socket.SOL_SOCKET, option, 16)
        if len(value) < 16:
            return int.from_bytes(value, "little")
        seconds, microseconds = struct.unpack("qq", value)
        return int(min(seconds, _LONGEST_SECONDS) * SECOND + microseconds * MICROSECOND)
    return 0


def unread_bytes(call: Invocation, index: int) -> int:
    """How much a pipe holds; 0 if the kernel will not tell."""
    with suppress(OSError), _borrowed(call, index) as descriptor:
        return int(struct.unpack("i", fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)))[0])
    return 0


def raw_terminal(call: Invocation, index: int) -> tuple[int, int]:
    """Return VMIN and VTIME, which are both 0 unless it is a terminal that obeys them."""
    details = call.descriptor(index)
    if details is not None and stat.S_ISCHR(details.st_mode):
        with suppress(OSError, termios.error), _borrowed(call, index) as descriptor:
            *_, local_flags, _, _, characters = termios.tcgetattr(descriptor)
            if not local_flags & termios.ICANON:
                return characters[termios.VMIN], characters[termios.VTIME]
    return 0, 0


def _socket(option: int, index: int, call: Invocation) -> Timeout | None:
    length = socket_option(call, index, option)
    if not length:
        return None
    is_renewed = option == socket.SO_SNDTIMEO and socket_option(call, index, socket.SO_DOMAIN) == socket.AF_UNIX
    return Timeout(length, -errno.EAGAIN, is_renewed)


_receiving, _sending = partial(_socket, socket.SO_RCVTIMEO, 0), partial(_socket, socket.SO_SNDTIMEO, 0)


def _splice(call: Invocation) -> Timeout | None:
    return _receiving(call) or _socket(socket.SO_SNDTIMEO, 2, call)


def _sendfile(call: Invocation) -> Timeout | None:
    return _sending(call) or _socket(socket.SO_RCVTIMEO, 1, call)


def _connect(call: Invocation) -> Timeout | None:
    timeout = _sending(call)
    if timeout is None or socket_option(call, 0, socket.SO_DOMAIN) == socket.AF_UNIX:
        return timeout
    return timeout._replace(result=-errno.EINPROGRESS)


def _send(flags: int, call: Invocation) -> Timeout | None:
    """TCP Fast Open connects first."""
    return _connect(call) if call.arguments[flags] & socket.MSG_FASTOPEN else _sending(call)


def _terminal(index: int, call: Invocation) -> Timeout | None:
    """A terminal with VMIN 0 waits VTIME tenths of a second for its first byte."""
    fewest, tenths = raw_terminal(call, index)
    return Timeout(tenths * SECOND // 10, 0) if tenths and not fewest else None


# These fail with EINTR, and are run again. The three selects do so only if their timeout cannot be written.
FAILING: dict[str, Finder] = {
    "epoll_wait": partial(_milliseconds, 3),
    "epoll_pwait": partial(_milliseconds, 3),
    "epoll_pwait2": partial(_timespec, 3, 0),
    "rt_sigtimedwait": partial(_timespec, 2, -errno.EAGAIN),
    "semop": _none,
    "semtimedop": partial(_timespec, 3, -errno.EAGAIN),
    "io_getevents": partial(_timespec, 4, 0),
    "io_uring_enter": _io_uring,
    "ioctl": _none,
    "ppoll": partial(_timespec, 2, 0),
    "pselect6": partial(_timespec, 4, 0),
    "select": _select,
    "connect": _connect,
    "splice": _splice,
    "sendfile": _sendfile,
    **dict.fromkeys(("read", "readv", "preadv2", "recvfrom", "recvmsg", "recvmmsg", "accept", "accept4"), _receiving),
    **dict.fromkeys(("write", "writev", "pwritev2"), _sending),
    **dict.fromkeys(("sendto", "sendmmsg"), partial(_send, 3)),
    "sendmsg": partial(_send, 2),
}
# The kernel restarts these with their whole timeout again, so a stream of signals would put the end off for ever.
POSTPONED: dict[str, Finder] = {
    "io_pgetevents": partial(_timespec, 4, 0),
    **dict.fromkeys(("read", "readv", "preadv2", "splice"), partial(_terminal, 0)),
    "sendfile": partial(_terminal, 1),
}
# The kernel goes on with these through restart_syscall, which a seccomp filter may not allow.
CONTINUED: dict[str, Finder] = {
    "poll": partial(_milliseconds, 2),
    "nanosleep": partial(_timespec, 0, 0),
    "clock_nanosleep": _clock_nanosleep,
    "futex": _futex,
    "futex_wait": _none,
}
# When a connect is made again, its timeout finds the first attempt still under way.
SECOND_RESULTS = {(name, -errno.EALREADY): -errno.EINPROGRESS for name in ("connect", "sendto", "sendmsg", "sendmmsg")}


def is_wait(name: str, path: str) -> bool:
    """Whether a slow syscall, whose first argument is this file, was a wait. Reading a disk or syncing it is work."""
    return name in _WAIT_ALWAYS or (name in WAIT_FOR_A_PEER and path.startswith(_PEERS))
