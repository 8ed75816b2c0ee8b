"""Programs that cannot work while they are traced. They are let go, with a warning."""

import os
import stat
import struct

from c2sys.arch import cpu, syscall_numbers
from c2sys.base.words import signed
from c2sys.engines.interface import Hit, Role
from c2sys.linux import procfs, ptrace
from c2sys.linux.memory import Memory
from c2sys.linux.ptrace import SyscallInfo
from c2sys.tracee.family import CLONE_UNTRACED
from c2sys.tracee.refusals import CAP_SYS_PTRACE, foreign_program
from c2sys.tracee.release import Release
from c2sys.tracee.tasks import Tasks, Thread
from c2sys.tracer.recorder import Recorder

_TRACEME, _ATTACH = 0, 16
_PR_SET_DUMPABLE = 4


class Hazards:
    def __init__(self, tasks: Tasks, recorder: Recorder, release: Release) -> None:
        self._tasks, self._recorder, self._release = tasks, recorder, release
        self._exiting: set[int] = set()

    def on_hit(self, thread: Thread, hit: Hit) -> None:
        first, second = (signed(argument, 32) for argument in hit.arguments[:2])
        if hit.role in (Role.EXIT, Role.LEAK_CHECK):
            thread.is_guarded = True
            if hit.role is Role.EXIT:
                self._exiting.add(thread.tid)
        elif hit.role is Role.PRCTL and (first, second) == (_PR_SET_DUMPABLE, 0):
            self._warn(thread, "makes itself not dumpable, which would hide its children's memory; run c2sys as root")
            self._release.space(thread.space)
        elif hit.role is Role.PTRACE and first == _TRACEME:
            self._warn(thread, "uses ptrace itself, and can have only one tracer")
            self._release.space(thread.space)
        elif hit.role is Role.PTRACE and first in (_ATTACH, ptrace.SEIZE) and second in self._tasks.threads:
            wanted = self._tasks.threads[second]
            self._warn(wanted, f"is wanted by {thread.process}, which uses ptrace itself")
            self._release.hold_until_free(thread, wanted.space)

    def on_syscall(self, thread: Thread, info: SyscallInfo) -> None:
        """LeakSanitizer starts a thread that cannot be followed, and that attaches to all the others."""
        if (
            info.phase == ptrace.SYSCALL_ENTRY
            and syscall_numbers.name_of(info.value) == "clone"
            and ptrace.syscall_arguments(thread.tid)[0] & CLONE_UNTRACED
        ):
            if thread.tid in self._exiting:
                self._exiting.remove(thread.tid)
            else:
                self._warn(thread, "starts a leak check, which uses ptrace itself")
            self._release.hold_until_free(thread, thread.space)

    def on_endangered_trap(self, thread: Thread) -> None:
        self._warn(thread, "handles SIGTRAP while another of its threads blocks it; try --engine bpf")
        self._release.hold_until_free(thread, thread.space)

    def _warn(self, thread: Thread, reason: str) -> None:
        if not thread.space.is_leaving:
            self._recorder.warn("released", f"c2sys let go of {thread.process} early: it {reason}")


def untraceable(tid: int) -> str | None:
    """At an exec: why the new program must go on without a tracer. It is made ready for that."""
    if problem := foreign_program(tid):
        return problem
    try:
        memory = Memory(tid)
    except PermissionError:
        return "is not readable, so it was not traced, and had no set-user-ID privilege; run c2sys as root"
    try:
        if not _was_denied_privilege(tid):
            return None
        outcome = "was left to run untraced" if _exec_again(tid, memory) else "ran without it"
        return f"is set-user-ID or has a like privilege, which tracing would deny it, and {outcome}; run c2sys as root"
    finally:
        memory.close()


def _was_denied_privilege(tid: int) -> bool:
    path = f"/proc/{tid}/exe"
    try:
        mode = os.stat(path).st_mode
        is_privileged = bool(mode & (stat.S_ISUID | stat.S_ISGID)) or "security.capability" in os.listxattr(path)
    except OSError:
        return False
    if not is_privileged or procfs.has_capability(CAP_SYS_PTRACE):
        return False
    fields, details = procfs.status(tid), os.stat(path)
    gains_nothing = (
        (not mode & stat.S_ISUID or str(details.st_uid) == fields["Uid"].split()[1])
        and (not mode & stat.S_ISGID or str(details.st_gid) == fields["Gid"].split()[1])
        and mode & (stat.S_ISUID | stat.S_ISGID)
    )
    return not gains_nothing and fields.get("NoNewPrivs") != "1" and not os.statvfs(path).f_flag & os.ST_NOSUID


def _exec_again(tid: int, memory: Memory) -> bool:
    """The privilege is granted at exec, so the program's first act, once detached, is to exec itself."""
    name = procfs.auxiliary_vector(tid).get(procfs.AT_EXECFN, 0)
    path = memory.string(name, 4096) or b""
    try:
        if not os.path.samefile(
            f"/proc/{tid}/{'root' if path.startswith(b'/') else 'cwd'}/{os.fsdecode(path)}", f"/proc/{tid}/exe"
        ):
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
