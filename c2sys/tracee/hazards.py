"""Programs that cannot work while they are traced. They are let go first, with a warning.

Some show that as they run, as by calling ptrace. Others, such as a set-user-ID program, are known at their exec.
"""

import os
import stat
import struct
from contextlib import closing

from c2sys.arch import cpu, syscall_numbers
from c2sys.base.words import signed
from c2sys.linux import procfs, ptrace
from c2sys.linux.memory import Memory
from c2sys.linux.ptrace import SyscallInfo
from c2sys.lookup import watches
from c2sys.runtimes.interface import Hit
from c2sys.tracee.detach import Detacher
from c2sys.tracee.family import CLONE_UNTRACED, FORKING, clone_flags
from c2sys.tracee.refusals import foreign_program
from c2sys.tracee.tasks import FOR_HAZARD, Tasks, Thread

_TRACEME, _ATTACH = 0, 16


class Hazards:
    """Serves the watches on ptrace, prctl, clone and the leak check, and lets go of a process that needs that."""

    def __init__(self, tasks: Tasks, detacher: Detacher) -> None:
        self._tasks = tasks
        self._detacher = detacher
        # Threads that will start a leak check, and whether that is the one at exit.
        self._checking: dict[int, bool] = {}

    def on_hit(self, thread: Thread, hit: Hit) -> None:
        watch = hit.watch
        first, second = (signed(argument, 32) for argument in hit.arguments[:2])
        if watch in (watches.EXIT, watches.LEAK_CHECK):
            self._checking.setdefault(thread.tid, watch is watches.EXIT)
            thread.syscall_stops |= FOR_HAZARD
        elif watch in (watches.CLONE, watches.SYSCALL, watches.RAW_CLONE):
            thread.syscall_stops |= FOR_HAZARD
        elif watch is watches.PRCTL and (first, second) == (watches.PR_SET_DUMPABLE, 0):
            reason = "makes itself not dumpable, which would hide its children's memory; run c2sys as root"
            self._detacher.give_up(thread, reason)
        elif watch is watches.PTRACE and first == _TRACEME:
            self._detacher.give_up(thread, "uses ptrace itself, and can have only one tracer")
        elif watch is watches.PTRACE and first in (_ATTACH, ptrace.SEIZE) and second in self._tasks.threads:
            reason = f"is wanted by {thread.process}, which uses ptrace itself"
            self._detacher.give_up(self._tasks.threads[second], reason, held=thread)

    def on_syscall(self, thread: Thread, info: SyscallInfo) -> None:
        """Let go before a CLONE_UNTRACED, such as a leak check's: the child would have the probes, and no tracer."""
        if info.phase != ptrace.SYSCALL_ENTRY:
            return
        if thread.tid not in self._checking:
            thread.syscall_stops &= ~FOR_HAZARD
        name = syscall_numbers.name_of(info.value)
        if name not in FORKING:
            return
        if clone_flags(name, ptrace.syscall_arguments(thread.tid), thread.space.memory) & CLONE_UNTRACED:
            is_at_exit = self._checking.pop(thread.tid, None)
            if is_at_exit is None:
                self._detacher.give_up(thread, "makes a child that no tracer may follow (CLONE_UNTRACED)", held=thread)
            elif is_at_exit:
                self._detacher.hold_until_free(thread, thread.space)
            else:
                self._detacher.give_up(thread, "starts a leak check, which uses ptrace itself", held=thread)


def untraceable(tid: int) -> str | None:
    """Say why a program that has just been executed must go on untraced, if it must, and make it ready for that."""
    if problem := foreign_program(tid):
        return problem
    try:
        memory = Memory(tid)
    except PermissionError:
        return "is not readable, so it was not traced, and had no set-user-ID privilege; run c2sys as root"
    except (ProcessLookupError, FileNotFoundError):
        raise ptrace.Vanished from None
    with closing(memory):
        if not _was_denied_privilege(tid):
            return None
        outcome = "was left to run untraced" if _exec_again(tid, memory) else "ran without it"
        return f"is set-user-ID or has a like privilege, which tracing would deny it, and {outcome}; run c2sys as root"


def _was_denied_privilege(tid: int) -> bool:
    path = f"/proc/{tid}/exe"
    try:
        mode = os.stat(path).st_mode
        is_privileged = bool(mode & (stat.S_ISUID | stat.S_ISGID)) or "security.capability" in os.listxattr(path)
    except OSError:
        return False
    if not is_privileged or procfs.has_capability(procfs.CAP_SYS_PTRACE):
        return False
    fields = procfs.status(tid)
    details = os.stat(path)
    gains_nothing = (
        (not mode & stat.S_ISUID or str(details.st_uid) == fields["Uid"].split()[1])
        and (not mode & stat.S_ISGID or str(details.st_gid) == fields["Gid"].split()[1])
        and mode & (stat.S_ISUID | stat.S_ISGID)
    )
    return not gains_nothing and fields.get("NoNewPrivs") != "1" and not os.statvfs(path).f_flag & os.ST_NOSUID


def _exec_again(tid: int, memory: Memory) -> bool:
    """Make the program's first act, once detached, an exec of itself, since only an exec grants the privilege."""
    name = procfs.auxiliary_vector(tid).get(procfs.AT_EXECFN, 0)
    path = memory.string(name, 4096) or b""
    base = "root" if path.startswith(b"/") else "cwd"
    try:
        if not os.path.samefile(f"/proc/{tid}/{base}/{os.fsdecode(path)}", f"/proc/{tid}/exe"):
            return False
    except OSError:
        return False
    registers = ptrace.registers(tid)
    sp = registers[cpu.sp]
    (count,) = struct.unpack("Q", memory.read(sp, 8))
    for register, value in zip(cpu.exec_stub_arguments, (name, sp + 8, sp + 8 * (count + 2)), strict=True):
        registers[register] = value
    if not memory.write(registers[cpu.pc], cpu.exec_stub):
        return False
    ptrace.set_registers(tid, registers)
    return True
