"""Why the kernel refused an attach. It says only EPERM, so each cause is checked in turn."""

import os

from c2sys.arch import cpu
from c2sys.errors import AttachError
from c2sys.linux import procfs

_KERNEL_THREAD = 0x200000
_AS_ROOT = "run c2sys as root, or with CAP_SYS_PTRACE"


def refusal(pid: int, tid: int) -> AttachError:
    return AttachError(f"cannot attach to {pid}: {_cause(tid, procfs.status(tid))}")


def foreign_program(tid: int) -> str | None:
    """Say what is wrong with a process, if it is not 64-bit code for this CPU."""
    try:
        with open(f"/proc/{tid}/exe", "rb") as file:
            head = file.read(20)
    except OSError:
        return None
    if head[4:5] == b"\2" and int.from_bytes(head[18:], "little") == cpu.elf_machine:
        return None
    return "is a 32-bit program, and c2sys traces only 64-bit ones; try strace, or a 64-bit build"


def _cause(tid: int, fields: dict[str, str]) -> str:
    if not fields:
        return "there is no such process; find its id with pgrep"
    if fields["State"][0] in "ZX":
        return "it has exited, and waits for its parent to notice; find a live process with pgrep"
    if int((procfs.statistics(tid) or [b"0"] * 7)[6]) & _KERNEL_THREAD:
        return "it is a kernel thread, which runs no program; try perf"
    if tracer := int(fields["TracerPid"]):
        pid = procfs.status(tracer).get("Tgid", tracer)
        if procfs.name(int(pid)) == "c2sys-tracer":
            return (
                f"another tracer, c2sys-tracer (process {pid}), already traces it; "
                "end that c2sys first, or give it --no-follow if this is a child of its target"
            )
        return f"another tracer, {procfs.name(int(pid))} (process {pid}), already traces it; detach that first"
    scope = procfs.setting("kernel.yama.ptrace_scope") or 0
    if scope == 3:
        return "Yama forbids all tracing (kernel.yama.ptrace_scope is 3); only a reboot with a lower value undoes that"
    if not procfs.has_capability(procfs.CAP_SYS_PTRACE) and (cause := _missing_privilege(tid, fields, scope)):
        return cause
    return (
        "a security policy (seccomp, SELinux, AppArmor or a user namespace) forbids it; "
        "in a container, try --cap-add SYS_PTRACE"
    )


def _missing_privilege(tid: int, fields: dict[str, str], scope: int) -> str | None:
    for kind, key, own in (("user", "Uid", os.getuid()), ("group", "Gid", os.getgid())):
        if others := set(fields[key].split()[:3]) - {str(own)}:
            return f"it belongs to another {kind} ({key.lower()} {min(others)}); run c2sys as that user, or as root"
    if int(fields["CapPrm"], 16) & ~int(procfs.status(os.getpid())["CapPrm"], 16):
        return f"it has capabilities that c2sys lacks; {_AS_ROOT}"
    if os.stat(f"/proc/{tid}/mem").st_uid != os.getuid() or not (scope or os.access(f"/proc/{tid}/exe", os.F_OK)):
        return f"it has made itself not dumpable, so tracing it takes a capability; {_AS_ROOT}"
    if scope:
        wrap = "start the program with c2sys FUNC -- COMMAND, " if scope == 1 else ""
        return (
            f"Yama forbids it (kernel.yama.ptrace_scope is {scope}); {wrap}use sudo, "
            "or run sudo sysctl kernel.yama.ptrace_scope=0"
        )
    return None
