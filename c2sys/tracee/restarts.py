"""Undoing the EINTR that tracing causes.

A traced thread is woken by signals that it ignores, and by PTRACE_INTERRUPT. The kernel restarts most
syscalls by itself, but fails these. They are run again; if a handler runs after all, they fail after all.
"""

import errno
import os
import signal
import socket
import struct
from contextlib import suppress
from dataclasses import dataclass

from c2sys.arch import cpu, syscall_numbers
from c2sys.arch.interface import Registers
from c2sys.base.units import MICROSECOND, MILLISECOND, SECOND
from c2sys.base.words import WORD_MASK, signed
from c2sys.engines.interface import Engine
from c2sys.linux import libc, procfs, ptrace
from c2sys.linux.ptrace import SyscallInfo
from c2sys.tracee.first_argument import first_argument, has_left_handler
from c2sys.tracee.tasks import Tasks, Thread

EINTR = -errno.EINTR
_IGNORED_BY_DEFAULT = (signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH)
# Which argument is the timeout, and the result when it runs out.
_MILLISECONDS = {"epoll_wait": (3, 0), "epoll_pwait": (3, 0)}
_TIMESPECS = {
    "epoll_pwait2": (3, 0),
    "rt_sigtimedwait": (2, -errno.EAGAIN),
    "semtimedop": (3, -errno.EAGAIN),
    "io_getevents": (4, 0),
}
_SOCKET_TIMEOUTS = dict.fromkeys(
    ("read", "readv", "recvfrom", "recvmsg", "recvmmsg", "accept", "accept4"), socket.SO_RCVTIMEO
) | dict.fromkeys(("write", "writev", "sendto", "sendmsg", "sendmmsg", "sendfile", "connect"), socket.SO_SNDTIMEO)
_FRAGILE = {*_MILLISECONDS, *_TIMESPECS, *_SOCKET_TIMEOUTS, "semop", "io_uring_enter", "splice"}
# A seccomp filter or a driver can answer EINTR with no signal at all, for ever.
_MOST_BLIND_RETRIES = 16
_MOST_HANDLER_SYSCALLS = 16


@dataclass(slots=True)
class Wait:
    """An interrupted syscall, watched until it has its final result."""

    name: str
    pc: int
    deadline: int | None = None
    expired_result: int = 0
    is_rewound: bool = False
    blind_retries: int = 0
    # Set when the EINTR is the program's due: how many syscalls may pass before it has surely seen it.
    grace: int | None = None


class Restarts:
    def __init__(self, tasks: Tasks, engine: Engine) -> None:
        self._tasks, self._engine = tasks, engine
        self._timed: dict[Thread, int] = {}

    @property
    def deadline(self) -> int | None:
        return min(self._timed.values(), default=None)

    def is_due(self, now: int) -> bool:
        return bool(self._timed) and now >= min(self._timed.values())

    def tick(self, now: int) -> None:
        """A restarted wait has its whole timeout again, so it is cut short when the first one is up."""
        for thread, deadline in list(self._timed.items()):
            if now >= deadline:
                del self._timed[thread]
                if thread.wait and thread.wait.deadline == deadline and self._tasks.threads.get(thread.tid) is thread:
                    self._tasks.interrupt(thread)

    def on_syscall(self, thread: Thread, info: SyscallInfo) -> None:
        wait = thread.wait
        if info.phase == ptrace.SYSCALL_ENTRY:
            if wait and wait.grace is not None:
                ended = syscall_numbers.name_of(info.value) == "rt_sigreturn"
                wait.grace = 0 if ended and wait.grace else wait.grace - 1
                thread.wait = wait if wait.grace >= 0 else None
            elif wait:
                wait.is_rewound = False
        elif wait and wait.grace is not None:
            pass
        elif info.value == EINTR and (not wait or wait.blind_retries < _MOST_BLIND_RETRIES):
            self._rewind(thread, ptrace.registers(thread.tid))
        else:
            thread.wait = None
            self._timed.pop(thread, None)

    def on_signal(self, thread: Thread, registers: Registers, number: int) -> None:
        if thread.wait or registers[cpu.result] == EINTR & WORD_MASK:
            fields = procfs.status(thread.tid)
            is_caught = procfs.has_signal(fields, "SigCgt", number)
            if procfs.has_signal(fields, "SigIgn", number) or (number in _IGNORED_BY_DEFAULT and not is_caught):
                self.on_needless_stop(thread, registers)
            else:
                self.on_due_stop(thread, registers, is_caught)

    def on_needless_stop(self, thread: Thread, registers: Registers) -> None:
        wait = thread.wait
        if wait:
            wait.blind_retries = 0
        if registers[cpu.result] == EINTR & WORD_MASK and not (wait and (wait.is_rewound or wait.grace is not None)):
            self._rewind(thread, registers)

    def on_due_stop(self, thread: Thread, registers: Registers, runs_handler: bool = False) -> None:
        """A handler or a stop signal breaks these waits untraced, too."""
        wait = thread.wait
        if wait and wait.is_rewound:
            self._settle(thread, wait, registers, EINTR)
        # After a handler, only aarch64 gives no sign that the EINTR in the registers is an old one.
        is_ambiguous = not runs_handler or cpu.syscall_register_set is not None
        if registers[cpu.result] == EINTR & WORD_MASK and is_ambiguous:
            thread.wait = Wait("", 0, grace=_MOST_HANDLER_SYSCALLS if runs_handler else 0)

    def _rewind(self, thread: Thread, registers: Registers) -> None:
        number = cpu.left_syscall(registers, thread.space.memory)
        name = syscall_numbers.NATIVE.get(-1 if number is None else number)
        if number is None or name is None or name not in _FRAGILE or has_left_handler(thread):
            return
        first = first_argument(thread, name, registers)
        if first is None:
            self._engine.recorder.warn(
                "interrupted",
                f"tracing made {name} fail with EINTR in {thread.process}, "
                "and this kernel hides what is needed to run it again",
            )
            return
        registers[cpu.syscall_arguments[0]], registers[cpu.syscall_number] = first, number
        wait = thread.wait = thread.wait or self._watch(thread, name, registers)
        wait.is_rewound = True
        wait.blind_retries += 1
        self._engine.syscall_rewound(thread, name)
        if wait.deadline is not None and thread.stopped_at >= wait.deadline:
            self._settle(thread, wait, registers, wait.expired_result)
            return
        registers[cpu.pc] -= len(cpu.syscall_instruction)
        ptrace.set_registers(thread.tid, registers)

    def _watch(self, thread: Thread, name: str, registers: Registers) -> Wait:
        wait = Wait(name, registers[cpu.pc])
        if timeout := _timeout(thread, name, [registers[index] for index in cpu.syscall_arguments]):
            wait.deadline = self._timed[thread] = (thread.syscall_start or thread.stopped_at) + timeout[0]
            wait.expired_result = timeout[1]
        return wait

    def _settle(self, thread: Thread, wait: Wait, registers: Registers, result: int) -> None:
        registers[cpu.pc], registers[cpu.result] = wait.pc, result & WORD_MASK
        ptrace.set_registers(thread.tid, registers)
        thread.wait = None
        self._timed.pop(thread, None)
        self._engine.syscall_settled(thread, wait.name, result)


def _timeout(thread: Thread, name: str, arguments: list[int]) -> tuple[int, int] | None:
    """How long the syscall waits at most, and what it then returns."""
    if name in _MILLISECONDS:
        index, result = _MILLISECONDS[name]
        milliseconds = signed(arguments[index], 32)
        return (milliseconds * MILLISECOND, result) if milliseconds >= 0 else None
    if name in _TIMESPECS:
        index, result = _TIMESPECS[name]
        raw = thread.space.memory.read(arguments[index], 16)
        seconds, nanoseconds = struct.unpack("qq", raw) if len(raw) == 16 else (-1, 0)
        return (seconds * SECOND + nanoseconds, result) if 0 <= seconds < 1 << 30 else None
    if name in _SOCKET_TIMEOUTS and (length := _socket_timeout(thread.process.pid, arguments[0], name)):
        return length, -errno.EINPROGRESS if name == "connect" else -errno.EAGAIN
    return None


def _socket_timeout(pid: int, descriptor: int, name: str) -> int:
    opened: list[int] = []
    value = bytes(16)
    with suppress(OSError):
        opened.append(libc.pidfd_open(pid))
        opened.append(libc.syscall("pidfd_getfd", opened[0], signed(descriptor, 32), 0))
        with socket.socket(fileno=opened[-1]) as connection:
            opened.pop()
            value = connection.getsockopt(socket.SOL_SOCKET, _SOCKET_TIMEOUTS[name], 16)
    for each in opened:
        os.close(each)
    seconds, microseconds = struct.unpack("qq", value)
    return int(min(seconds, 1 << 30) * SECOND + microseconds * MICROSECOND)
