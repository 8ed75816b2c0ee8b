"""What /proc says about a process. Anything here may vanish, which gives an empty answer."""

import os
import struct
from typing import NamedTuple

from c2sys.base.text import decode

AT_ENTRY, AT_RANDOM, AT_EXECFN = 9, 25, 31


class Mapping(NamedTuple):
    start: int
    end: int
    executable: bool
    shared: bool
    offset: int
    device: str
    inode: int
    path: str


class BlockedSyscall(NamedTuple):
    number: int
    arguments: tuple[int, ...]
    pc: int


def read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def status(tid: int) -> dict[str, str]:
    lines = decode(read(f"/proc/{tid}/status")).split("\n")
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines if line)}


def has_signal(fields: dict[str, str], key: str, number: int) -> bool:
    """Whether a signal set of the status file, such as SigCgt, holds the signal."""
    return bool(int(fields.get(key, "0"), 16) >> (number - 1) & 1)


def has_capability(number: int) -> bool:
    return bool(int(status(os.getpid())["CapEff"], 16) >> number & 1)


def is_dead(tid: int) -> bool:
    return status(tid).get("State", "X")[0] in "ZX"


def name(tid: int) -> str:
    return decode(read(f"/proc/{tid}/comm").removesuffix(b"\n"))


def threads(pid: int) -> list[int]:
    try:
        return [int(entry) for entry in os.listdir(f"/proc/{pid}/task")]
    except OSError:
        return []


def live_thread(pid: int) -> int:
    """A thread through which to look at the process: a leader that has exited shows nothing."""
    if not is_dead(pid):
        return pid
    return next((tid for tid in threads(pid) if not is_dead(tid)), pid)


def descendants(ancestors: list[int]) -> list[int]:
    children: dict[int, list[int]] = {}
    for entry in filter(str.isdigit, os.listdir("/proc")):
        if fields := read(f"/proc/{entry}/stat").rpartition(b")")[2].split():
            children.setdefault(int(fields[1]), []).append(int(entry))
    found = list(ancestors)
    for pid in found:
        found += [child for child in children.get(pid, []) if child not in ancestors]
    return found[len(ancestors) :]


def mappings(tid: int) -> list[Mapping]:
    found = []
    for line in os.fsdecode(read(f"/proc/{tid}/maps")).split("\n")[:-1]:
        span, permissions, offset, device, inode, *path = line.split(None, 5)
        start, end = span.split("-")
        found.append(
            Mapping(
                int(start, 16),
                int(end, 16),
                permissions[2] == "x",
                permissions[3] == "s",
                int(offset, 16),
                device,
                int(inode),
                path[0].replace("\\012", "\n") if path else "",
            )
        )
    return found


def is_code(tid: int, address: int) -> bool:
    return any(part.executable and part.start <= address < part.end for part in mappings(tid))


def auxiliary_vector(tid: int) -> dict[int, int]:
    raw = read(f"/proc/{tid}/auxv")
    return dict(struct.iter_unpack("QQ", raw[: len(raw) // 16 * 16]))


def blocked_syscall(tid: int) -> BlockedSyscall | None:
    """The syscall in which a thread is off the CPU, if it is. Asking does not wake it."""
    fields = read(f"/proc/{tid}/syscall").split()
    if len(fields) < 9:
        return None
    return BlockedSyscall(int(fields[0]), tuple(int(field, 16) for field in fields[1:7]), int(fields[8], 16))


def setting(key: str) -> int | None:
    """A numeric sysctl, such as kernel.yama.ptrace_scope."""
    raw = read("/proc/sys/" + key.replace(".", "/"))
    return int(raw) if raw else None
