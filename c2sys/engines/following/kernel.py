"""ptrace requests, by name."""

import ctypes
import errno
import os
import signal
import struct
import warnings
from typing import NamedTuple

from c2sys import procfs
from c2sys.arch import cpu
from c2sys.arch.base import Registers

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # python-ptrace has invalid escapes, which Python 3.12 reports.
    from ptrace.binding import func as binding
    from ptrace.error import PtraceError

CONT: int = binding.PTRACE_CONT
SYSCALL: int = binding.PTRACE_SYSCALL
DETACH: int = binding.PTRACE_DETACH
SEIZE, INTERRUPT, LISTEN = 0x4206, 0x4207, 0x4208
GETSIGMASK, SETSIGMASK, GET_SYSCALL_INFO = 0x420A, 0x420B, 0x420E

OPTIONS: int = (
    binding.PTRACE_O_TRACESYSGOOD
    | binding.PTRACE_O_TRACEFORK
    | binding.PTRACE_O_TRACEVFORK
    | binding.PTRACE_O_TRACECLONE
    | binding.PTRACE_O_TRACEEXEC
)
SUSPEND_SECCOMP = 1 << 21
WAIT_ALL = 0x40000000
SYSCALL_ENTRY, SYSCALL_EXIT = 1, 2

_RegisterArray = ctypes.c_uint64 * cpu.register_count
_SYSCALL_INFO = struct.Struct("B3xIQQq")
_scratch = ctypes.create_string_buffer(128)
_SCRATCH = ctypes.addressof(_scratch)
_vector = (ctypes.c_uint64 * 2)()
_VECTOR = ctypes.addressof(_vector)


class Vanished(Exception):
    """A thread that was known to be stopped has been killed. Its death will be reported by wait."""


class SyscallInfo(NamedTuple):
    phase: int
    architecture: int
    pc: int
    sp: int
    value: int  # The number at entry, the result at exit.


def request(kind: int, tid: int, address: int = 0, data: int = 0) -> int:
    try:
        result: int = binding.ptrace(kind, tid, address, data)
    except PtraceError as error:
        if error.errno == errno.ESRCH:
            raise Vanished from None
        raise OSError(error.errno, os.strerror(error.errno)) from None
    return result


def set_options(tid: int, options: int) -> None:
    request(binding.PTRACE_SETOPTIONS, tid, 0, options)


def registers(tid: int) -> Registers:
    values = _RegisterArray()
    _transfer(binding.PTRACE_GETREGSET, tid, binding.NT_PRSTATUS, values)
    return values


def set_registers(tid: int, values: Registers) -> None:
    _transfer(binding.PTRACE_SETREGSET, tid, binding.NT_PRSTATUS, values)


def set_syscall(tid: int, register_set: int, number: int) -> None:
    _transfer(binding.PTRACE_SETREGSET, tid, register_set, ctypes.c_int(number))


def _transfer(kind: int, tid: int, register_set: int, buffer: Registers | ctypes.c_int) -> None:
    _vector[0], _vector[1] = ctypes.addressof(buffer), ctypes.sizeof(buffer)
    request(kind, tid, register_set, _VECTOR)


def syscall_info(tid: int) -> SyscallInfo:
    request(GET_SYSCALL_INFO, tid, 88, _SCRATCH)
    return tuple.__new__(SyscallInfo, _SYSCALL_INFO.unpack_from(_scratch))


def syscall_arguments(tid: int) -> tuple[int, ...]:
    """At a syscall's entry."""
    request(GET_SYSCALL_INFO, tid, 88, _SCRATCH)
    return struct.unpack_from("6Q", _scratch, _SYSCALL_INFO.size)


def event_message(tid: int) -> int:
    request(binding.PTRACE_GETEVENTMSG, tid, 0, _SCRATCH)
    return int(struct.unpack_from("Q", _scratch)[0])


def signal_mask(tid: int) -> int:
    request(GETSIGMASK, tid, 8, _SCRATCH)
    return int(struct.unpack_from("Q", _scratch)[0])


def set_signal_mask(tid: int, mask: int) -> None:
    struct.pack_into("Q", _scratch, 0, mask)
    request(SETSIGMASK, tid, 8, _SCRATCH)


def stop_signal(tid: int) -> int:
    request(binding.PTRACE_GETSIGINFO, tid, 0, _SCRATCH)
    return int(struct.unpack_from("i", _scratch)[0])


def signal_is_from_kernel(tid: int) -> bool:
    request(binding.PTRACE_GETSIGINFO, tid, 0, _SCRATCH)
    return bool(struct.unpack_from("i", _scratch, 8)[0] > 0)


def awaits_signal(tid: int, number: int) -> bool:
    """Whether the thread would stop with this signal as soon as it is resumed."""
    fields = procfs.status(tid)
    return procfs.has_signal(fields, "SigPnd", number) and not procfs.has_signal(fields, "SigBlk", number)


def is_ours(tid: int) -> bool:
    """Whether wait still has something to say about this thread."""
    try:
        os.waitid(os.P_PID, tid, os.WEXITED | os.WNOHANG | os.WNOWAIT | WAIT_ALL)
    except ChildProcessError:
        return False
    return True


def await_stop(tid: int) -> int:
    """The status of this thread's next stop. Its death, or an exec that takes its id, is left to the loop."""
    peek = os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT | WAIT_ALL
    try:
        while not (stop := os.waitid(os.P_PID, tid, peek)):
            # A dead leader is not reported while it has threads, and those wait for the loop.
            if procfs.is_dead(tid):
                raise Vanished
            os.sched_yield()
    except ChildProcessError:
        raise Vanished from None
    if stop.si_code != os.CLD_TRAPPED or stop.si_status == signal.SIGTRAP | binding.PTRACE_EVENT_EXEC << 8:
        raise Vanished
    stop = os.waitid(os.P_PID, tid, os.WSTOPPED | os.WNOHANG | WAIT_ALL)
    if stop is None:
        raise Vanished
    return stop.si_status << 8 | 0x7F
