"""The first argument of a syscall that has just ended. On aarch64, the result has taken its register."""

import os
from contextlib import suppress

from c2sys.arch import cpu
from c2sys.arch.interface import Registers
from c2sys.linux import procfs, ptrace
from c2sys.linux.stops import Stop
from c2sys.tracee.tasks import Thread


def has_left_handler(thread: Thread) -> bool:
    """sigreturn restores the registers of the syscall that the handler broke, whose EINTR is due."""
    is_ambiguous = cpu.syscall_register_set is not None and thread.stop is Stop.SYSCALL
    return is_ambiguous and procfs.blocked_syscall(thread.tid) is None


def first_argument(thread: Thread, name: str, registers: Registers) -> int | None:
    if cpu.syscall_register_set is None:
        return int(registers[cpu.syscall_arguments[0]])
    earlier, thread.slept_in = thread.slept_in, None
    syscall = procfs.blocked_syscall(thread.tid) or _revived(thread.tid, cpu.syscall_register_set, registers)
    if syscall and syscall.arguments[0] != registers[cpu.result]:
        return syscall.arguments[0]
    if earlier and (earlier.number, earlier.pc, *earlier.arguments[1:]) == tuple(
        registers[index] for index in (cpu.syscall_number, cpu.pc, *cpu.syscall_arguments[1:])
    ):
        return earlier.arguments[0]
    return _only_poller(thread.tid) if name.startswith("epoll_") else None


def _revived(tid: int, register_set: int, registers: Registers) -> procfs.BlockedSyscall | None:
    """/proc shows the original only while a syscall is set. Newer kernels overwrite it when one is."""
    ptrace.set_syscall(tid, register_set, registers[cpu.syscall_number])
    syscall = procfs.blocked_syscall(tid)
    ptrace.set_syscall(tid, register_set, -1)
    return syscall


def _only_poller(tid: int) -> int | None:
    pollers = []
    with suppress(OSError):
        for entry in os.listdir(f"/proc/{tid}/fd"):
            with suppress(FileNotFoundError):
                if os.readlink(f"/proc/{tid}/fd/{entry}") == "anon_inode:[eventpoll]":
                    pollers.append(int(entry))
    return pollers[0] if len(pollers) == 1 else None
