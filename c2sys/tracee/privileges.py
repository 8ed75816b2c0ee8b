"""Programs that must run without a tracer from their exec on."""

import os
import stat
import struct

from c2sys.arch import cpu
from c2sys.linux import procfs, ptrace
from c2sys.linux.memory import Memory
from c2sys.tracee.refusals import foreign_program


def untraceable(tid: int) -> str | None:
    """At an exec: why the new program must go on without a tracer. It is made ready for that."""
    if problem := foreign_program(tid):
        return problem
    try:
        memory = Memory(tid)
    except PermissionError:
        return "is not readable, so it was not traced, and had no set-user-ID privilege; run c2sys as root"
    except (ProcessLookupError, FileNotFoundError):
        raise ptrace.Vanished from None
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
    if not is_privileged or procfs.has_capability(procfs.CAP_SYS_PTRACE):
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
