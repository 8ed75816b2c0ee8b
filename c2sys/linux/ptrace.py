"""ptrace requests, by name."""

import ctypes
import errno
import os
import signal
import struct
import warnings
from contextlib import suppress
from typing import NamedTuple

from c2sys.arch import cpu
from c2sys.arch.interface import Registers
from c2sys.base.words import signed
from c2sys.linux import procfs

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # python-ptrace has invalid escapes, which Python 3.12 reports.
    from ptrace.binding import func as binding
    from ptrace.ctypes_libc import libc
    from ptrace.error import PtraceError

CONT: int = binding.PTRACE_CONT
SYSCALL: int = binding.PTRACE_SYSCALL
DETACH: int = binding.PTRACE_DETACH
SEIZE, INTERRUPT, LISTEN = 0x4206, 0x4207, 0x4208
GETSIGMASK, SETSIGMASK, GET_SYSCALL_INFO = 0x420A, 0x420B, 0x420E
_GET_DISPATCH = 0x4211

OPTIONS: int = (
    binding.PTRACE_O_TRACESYSGOOD
    | binding.PTRACE_O_TRACEFORK
    | binding.PTRACE_O_TRACEVFORK
    | binding.PTRACE_O_TRACECLONE
    | binding.PTRACE_O_TRACEEXEC
)
TRACE_EXIT: int = binding.PTRACE_O_TRACEEXIT
SUSPEND_SECCOMP = 1 << 21
_TRAP_TRACE, _SI_TIMER, _SI_TKILL, _SYS_USER_DISPATCH = 2, -2, -6, 2
WAIT_ALL = 0x40000000
SYSCALL_ENTRY, SYSCALL_EXIT = 1, 2
_SECONDS_BETWEEN_LOOKS = 0.001

_GETREGSET, _SETREGSET, _PRSTATUS = binding.PTRACE_GETREGSET, binding.PTRACE_SETREGSET, binding.NT_PRSTATUS
_RegisterArray = ctypes.c_uint64 * cpu.register_count
_SYSCALL_INFO = struct.Struct("B3xIQQqQ")
_scratch = (ctypes.c_uint64 * 16)()
_vector = (ctypes.c_uint64 * 2)()
# The requests that every stop makes go straight to libc. Saving errno and yielding the GIL would double their cost.
_quick_ptrace = ctypes.PyDLL(None)["ptrace"]
_ptrace = libc["ptrace"]
# In a siginfo_t.
_FAULT_ADDRESS = slice(16, 24)


class Vanished(Exception):
    """A thread that was known to be stopped has been killed. Its death will be reported by wait.

    With TRACE_EXIT it first stops once more. Requests then succeed again, but answer for that last stop.
    """


class SyscallInfo(NamedTuple):
    """What PTRACE_GET_SYSCALL_INFO says at a syscall stop."""

    phase: int
    architecture: int
    pc: int
    sp: int
    value: int  # The number at entry, the result at exit.
    first_argument: int  # Only at entry.


def _failure(number: int) -> Exception:
    return Vanished() if number == errno.ESRCH else OSError(number, os.strerror(number))


def request(kind: int, tid: int, address: int = 0, data: object = 0) -> None:
    """A request that fails has no effect, so it can be made again to learn why."""
    if _quick_ptrace(kind, tid, address, data) < 0 and _ptrace(kind, tid, address, data) < 0:
        raise _failure(ctypes.get_errno())


def _rare_request(kind: int, tid: int, data: int) -> None:
    try:
        binding.ptrace(kind, tid, 0, data)
    except PtraceError as error:
        raise _failure(error.errno) from None


def seize(tid: int) -> None:
    _rare_request(SEIZE, tid, OPTIONS)


def set_options(tid: int, options: int) -> None:
    _rare_request(binding.PTRACE_SETOPTIONS, tid, options)


def event_message(tid: int) -> int:
    _rare_request(binding.PTRACE_GETEVENTMSG, tid, ctypes.addressof(_scratch))
    message = int(_scratch[0])
    if _signal_code(tid) >> 8 == binding.PTRACE_EVENT_EXIT:  # The message may be its exit status.
        raise Vanished
    return message


def registers(tid: int) -> Registers:
    values = _RegisterArray()
    _vector[0], _vector[1] = ctypes.addressof(values), 8 * cpu.register_count
    if _quick_ptrace(_GETREGSET, tid, _PRSTATUS, _vector):
        request(_GETREGSET, tid, _PRSTATUS, _vector)
    return values


def set_registers(tid: int, values: Registers | ctypes.c_int, register_set: int = _PRSTATUS) -> None:
    _vector[0], _vector[1] = ctypes.addressof(values), ctypes.sizeof(values)
    if _quick_ptrace(_SETREGSET, tid, register_set, _vector):
        request(_SETREGSET, tid, register_set, _vector)


def thread_pointer(tid: int) -> int:
    register_set, index = cpu.thread_pointer
    values = (ctypes.c_uint64 * (index + 1))()
    _vector[0], _vector[1] = ctypes.addressof(values), ctypes.sizeof(values)
    request(_GETREGSET, tid, register_set, _vector)
    return int(values[index])


def set_syscall(tid: int, register_set: int, number: int) -> None:
    set_registers(tid, ctypes.c_int(number), register_set)


def change_syscall(tid: int, number: int) -> None:
    """Make another syscall in place of the one that is being entered. A seccomp filter sees only the new one."""
    values = registers(tid)
    values[cpu.entered_syscall] = number
    set_registers(tid, values)
    if cpu.syscall_register_set is not None:
        set_syscall(tid, cpu.syscall_register_set, number)


def syscall_info(tid: int) -> SyscallInfo:
    if _quick_ptrace(GET_SYSCALL_INFO, tid, 88, _scratch) < 0:
        request(GET_SYSCALL_INFO, tid, 88, _scratch)
    info = tuple.__new__(SyscallInfo, _SYSCALL_INFO.unpack_from(_scratch))
    if not info[0]:  # It is no longer at a syscall stop.
        raise Vanished
    return info


def syscall_arguments(tid: int) -> tuple[int, ...]:
    """The arguments of the syscall that the thread is entering."""
    syscall_info(tid)
    return tuple(_scratch[4:10])


def signal_mask(tid: int) -> int:
    request(GETSIGMASK, tid, 8, _scratch)
    mask: int = _scratch[0]
    return mask


def set_signal_mask(tid: int, mask: int) -> None:
    _scratch[0] = mask
    request(SETSIGMASK, tid, 8, _scratch)


def has_dispatch(tid: int) -> bool:
    """Whether the thread has turned syscall user dispatch on. Before Linux 6.4 there is no asking."""
    return _ptrace(_GET_DISPATCH, tid, 32, _scratch) == 0 and _scratch[0] != 0


def stop_signal(tid: int) -> int:
    request(binding.PTRACE_GETSIGINFO, tid, 0, _scratch)
    return int(_scratch[0] & 0xFFFFFFFF)


def _signal_code(tid: int) -> int:
    """si_code, which says who sent the signal that the thread has stopped for."""
    request(binding.PTRACE_GETSIGINFO, tid, 0, _scratch)
    return signed(_scratch[1], 32)


def signal_is_from_kernel(tid: int) -> bool:
    return _signal_code(tid) > 0


def signal_is_from_posix_timer(tid: int) -> bool:
    return _signal_code(tid) == _SI_TIMER


def signalling_process(tid: int) -> int | None:
    """The process that has sent this stop's signal with tgkill, by its id in the thread's own PID namespace."""
    return signed(_scratch[2], 32) if _signal_code(tid) == _SI_TKILL else None


def is_single_step(tid: int) -> bool:
    """Whether this stop's SIGTRAP is from a single step. c2sys makes none, so the program has set the trap flag."""
    return _signal_code(tid) == _TRAP_TRACE


def is_dispatch(tid: int) -> bool:
    """Whether the SIGSYS of this stop stands for a syscall that its handler is to emulate."""
    return _signal_code(tid) == _SYS_USER_DISPATCH


def signal_details(tid: int) -> bytes:
    """The whole siginfo_t of the signal that the thread has stopped for."""
    request(binding.PTRACE_GETSIGINFO, tid, 0, _scratch)
    return bytes(_scratch)


def set_signal_details(tid: int, details: bytes) -> None:
    request(binding.PTRACE_SETSIGINFO, tid, 0, details)


def move_fault_address(tid: int, old_pc: int) -> None:
    """The siginfo of some faults names the instruction, so it must follow if the thread has been moved."""
    details = bytearray(signal_details(tid))
    pc = registers(tid)[cpu.pc]
    if pc != old_pc and details[_FAULT_ADDRESS] == old_pc.to_bytes(8, "little"):
        details[_FAULT_ADDRESS] = pc.to_bytes(8, "little")
        set_signal_details(tid, bytes(details))


def awaits_signal(tid: int, numbers: tuple[int, ...]) -> bool:
    """Whether the thread would stop with one of these signals as soon as it is resumed."""
    fields = procfs.status(tid)
    due = int(fields.get("SigPnd", "0"), 16) & ~int(fields.get("SigBlk", "0"), 16)
    return any(due >> number - 1 & 1 for number in numbers)


def is_ours(tid: int) -> bool:
    """Whether wait still has something to say about this thread."""
    try:
        os.waitid(os.P_PID, tid, os.WEXITED | os.WNOHANG | os.WNOWAIT | WAIT_ALL)
    except ChildProcessError:
        return False
    return True


def forget_stop(tid: int) -> None:
    """Keep wait from reporting a stop again that has only been peeked at."""
    with suppress(ChildProcessError):
        os.waitid(os.P_PID, tid, os.WSTOPPED | os.WNOHANG | WAIT_ALL)


def await_stop(tid: int) -> int:
    """The status of this thread's next stop. Its death, or an exec that takes its id, is left to the loop."""
    peek = os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT | WAIT_ALL
    try:
        while not (stop := os.waitid(os.P_PID, tid, peek)):
            # A dead leader is not reported while it has threads, and those wait for the loop.
            if not signal.sigtimedwait([signal.SIGCHLD], _SECONDS_BETWEEN_LOOKS) and procfs.is_dead(tid):
                raise Vanished
    except ChildProcessError:
        raise Vanished from None
    if stop.si_code != os.CLD_TRAPPED or stop.si_status >> 8 in (binding.PTRACE_EVENT_EXEC, binding.PTRACE_EVENT_EXIT):
        raise Vanished
    stop = os.waitid(os.P_PID, tid, os.WSTOPPED | os.WNOHANG | WAIT_ALL)
    if stop is None:
        raise Vanished
    return stop.si_status << 8 | 0x7F
