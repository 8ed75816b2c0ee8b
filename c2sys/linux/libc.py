"""The few kernel calls that Python's os module lacks."""

import ctypes
import fcntl
import os
import struct

from c2sys.arch.syscall_numbers import NUMBERS

PR_SET_PDEATHSIG, PR_SET_NAME, PR_SET_PTRACER = 1, 15, 0x59616D61
_MFD_CLOEXEC = 1
_F_SETOWN_EX, _F_OWNER_TID = 15, 0
_PERF_FLAG_FD_CLOEXEC = 8

_syscall = ctypes.CDLL(None, use_errno=True).syscall
_syscall.restype = ctypes.c_long


def syscall(name: str, *arguments: object) -> int:
    converted = [ctypes.c_long(each) if isinstance(each, int) else each for each in (NUMBERS[name], *arguments)]
    result: int = _syscall(*converted)
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def memfd_create(name: str) -> int:
    """Make a file in memory. conda's and uv's Pythons lack os.memfd_create, being built for a glibc that has none."""
    return syscall("memfd_create", name.encode(), _MFD_CLOEXEC)


def pidfd_open(pid: int) -> int:
    """Open a descriptor of a process. Those Pythons lack os.pidfd_open too."""
    return syscall("pidfd_open", pid, 0)


def prctl(option: int, argument: int | bytes) -> bool:
    try:
        syscall("prctl", option, argument, 0, 0, 0)
    except OSError:
        return False
    return True


def borrow_descriptor(pid: int, number: int) -> int:
    """Duplicate a descriptor of a traced process into this one."""
    process = pidfd_open(pid)
    try:
        return syscall("pidfd_getfd", process, number, 0)
    finally:
        os.close(process)


def signal_when_ready(descriptor: int, tid: int, number: int) -> None:
    """Have the kernel send one thread this signal at each event of a descriptor, until its flags are set anew."""
    fcntl.fcntl(descriptor, fcntl.F_SETSIG, number)
    fcntl.fcntl(descriptor, _F_SETOWN_EX, struct.pack("ii", _F_OWNER_TID, tid))
    fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_NONBLOCK | os.O_ASYNC)


def open_event(attributes: bytes, tid: int, processor: int) -> int:
    """Return a descriptor for the perf event that a packed `struct perf_event_attr` describes."""
    buffer = ctypes.create_string_buffer(attributes)
    return syscall("perf_event_open", buffer, tid, processor, -1, _PERF_FLAG_FD_CLOEXEC)
