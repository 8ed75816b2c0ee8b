"""What /proc says about a process. Anything here may vanish, which gives an empty answer."""

import os
import posix
import re
import struct
from functools import lru_cache, partial
from typing import NamedTuple

from c2sys.base.resources import raise_if_shortage
from c2sys.base.text import decode

AT_ENTRY, AT_RANDOM, AT_HWCAP2, AT_EXECFN, AT_SYSINFO_EHDR = 9, 25, 26, 31, 33
CAP_SYS_PTRACE = 19
_EXITING, _SIGNALED = 0x4, 0x400
_CHUNK = 1 << 16
_SIGNAL_FIELD = re.compile(r"\n(NStgid|S[a-z]+(?:Pnd|Ign|Cgt)):\t(.*)")
_FIELD = re.compile(r"(\w+):[ \t]*(.*)\n")


class Mapping(NamedTuple):
    """One line of /proc/PID/maps."""

    start: int
    end: int
    executable: bool
    shared: bool
    offset: int
    device: str
    inode: int
    path: str
    writable: bool = False


class BlockedSyscall(NamedTuple):
    """The syscall in which a thread sleeps. `pc` is the instruction after it."""

    number: int
    arguments: tuple[int, ...]
    pc: int


def read(path: str) -> bytes:
    """Read a whole file, which is empty if it has gone. A file object would double the cost."""
    try:
        descriptor = posix.open(path, os.O_RDONLY)
        try:
            return b"".join(iter(partial(posix.read, descriptor, _CHUNK), b""))
        finally:
            posix.close(descriptor)
    except OSError as error:
        raise_if_shortage(error)
        return b""


def status(tid: int) -> dict[str, str]:
    return dict(_FIELD.findall(decode(read(f"/proc/{tid}/status"))))


def signal_status(tid: int) -> dict[str, str]:
    """Return only those fields of `status` that decide what a signal does, in half the time."""
    return dict(_SIGNAL_FIELD.findall(decode(read(f"/proc/{tid}/status"))))


def has_signal(fields: dict[str, str], key: str, number: int) -> bool:
    """Whether a signal set of the status file, such as SigCgt, holds the signal."""
    return bool(int(fields.get(key, "0"), 16) >> (number - 1) & 1)


def own_id(fields: dict[str, str], key: str) -> int:
    """A thread's NSpid or NStgid as it knows that itself, in its own PID namespace. 0 if it has gone."""
    return int(fields.get(key, fields.get(key[2:].title(), "0")).split()[-1])


def has_capability(number: int, tid: int | None = None) -> bool:
    return bool(int(status(tid or os.getpid()).get("CapEff", "0"), 16) >> number & 1)


def is_dead(tid: int) -> bool:
    return statistics(tid)[:1] in ([], [b"Z"], [b"X"])


def is_ending(tid: int) -> bool:
    """Whether it is dead, or on its way: a thread gives up its memory well before it becomes a zombie."""
    fields = statistics(tid)
    return not fields or bool(int(fields[6]) & _EXITING)


def is_killed(tid: int) -> bool:
    """Whether a signal is ending it, and so all its process's threads, but for one that may have called exec."""
    fields = statistics(tid)
    return bool(fields and int(fields[6]) & _SIGNALED)


def has_exited_alone(tid: int) -> bool:
    """Whether a thread has ended by its own exit. An exec or an exit_group ends the others with a signal."""
    fields = statistics(tid)
    return fields[:1] == [b"Z"] and not int(fields[6]) & _SIGNALED


def name(tid: int) -> str:
    return decode(read(f"/proc/{tid}/comm").removesuffix(b"\n"))


def threads(pid: int) -> list[int]:
    try:
        return [int(entry) for entry in os.listdir(f"/proc/{pid}/task")]
    except OSError as error:
        raise_if_shortage(error)
        return []


def has_thread(pid: int, tid: int) -> bool:
    return os.path.exists(f"/proc/{pid}/task/{tid}")


def live_thread(pid: int) -> int:
    """A thread through which to look at the process: a leader that has exited shows nothing."""
    if not is_ending(pid):
        return pid
    return next((tid for tid in threads(pid) if not is_ending(tid)), pid)


def processes() -> list[int]:
    return [int(entry) for entry in os.listdir("/proc") if entry.isdigit()]


def statistics(tid: int) -> list[bytes]:
    """The fields of a thread's stat file, from its state on, which proc(5) numbers 3."""
    return read(f"/proc/{tid}/task/{tid}/stat").rpartition(b")")[2].split()


def cpu_time(tid: int) -> int:
    """The nanoseconds for which the thread has run. The kernel brings them up to date at each tick."""
    if (fields := read(f"/proc/{tid}/schedstat").split()) and int(fields[0]):
        return int(fields[0])
    return sum(map(int, statistics(tid)[11:13])) * 10**9 // os.sysconf("SC_CLK_TCK")


def time_waited(tid: int) -> int:
    """The nanoseconds for which the thread has waited for a CPU. A file object would double the cost of asking."""
    descriptor = os.open(f"/proc/{tid}/schedstat", os.O_RDONLY)
    try:
        return int(os.read(descriptor, 80).split()[1])
    finally:
        os.close(descriptor)


def has_shadow_stack(fields: dict[str, str]) -> bool:
    return "shstk" in fields.get("x86_Thread_features", "")


def descends_from_init(pid: int) -> bool:
    """Whether pid 1 is its ancestor. It is not if it, or an ancestor, entered this PID namespace from outside."""
    while pid > 1:
        pid = int((statistics(pid) or [b"", b"0"])[1])
    return pid == 1


def descendants(ancestors: list[int]) -> list[int]:
    children: dict[int, list[int]] = {}
    for pid in processes():
        if fields := statistics(pid):
            children.setdefault(int(fields[1]), []).append(pid)
    found = list(ancestors)
    for pid in found:
        found += [child for child in children.get(pid, []) if child not in ancestors]
    return found[len(ancestors) :]


def mappings(tid: int) -> list[Mapping]:
    return [parse_mapping(line) for line in read(f"/proc/{tid}/maps").split(b"\n")[:-1]]


@lru_cache(512)
def parse_mapping(line: bytes) -> Mapping:
    span, permissions, offset, device, inode, *rest = os.fsdecode(line).split(None, 5)
    start, end = (int(address, 16) for address in span.split("-"))
    path = rest[0].replace("\\012", "\n") if rest else ""
    executable, shared, writable = (letter in permissions for letter in "xsw")
    return Mapping(start, end, executable, shared, int(offset, 16), device, int(inode), path, writable)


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


def stack_pointer(tid: int) -> int:
    """The sp of a thread that is off the CPU, or else 0."""
    fields = read(f"/proc/{tid}/syscall").split()
    return int(fields[-2], 16) if len(fields) >= 3 else 0


def setting(key: str) -> int | None:
    """A numeric sysctl, such as kernel.yama.ptrace_scope."""
    raw = read("/proc/sys/" + key.replace(".", "/"))
    return int(raw) if raw else None


def _filter_count_in(fields: dict[str, str]) -> int | None:
    """Return the number of seccomp filters, or None in strict mode and before Linux 5.9, which does not count them."""
    if fields.get("Seccomp", "0") == "0":
        return 0
    return int(fields.get("Seccomp_filters", 0)) or None


def _filter_count(pid: int) -> int | None:
    return _filter_count_in(status(pid))


def has_own_filter(tid: int, fields: dict[str, str], is_descendant: bool) -> bool:
    """Say whether the thread may be under a seccomp filter that this process is not.

    Filters are only ever added, so as many as ours are the same ones if both have inherited them: the thread from
    c2sys, or both from the first process of their container. Without that, equal numbers mean nothing.
    """
    count = _filter_count_in(fields)
    if count == 0:
        return False
    if count is None or count != _filter_count(os.getpid()):
        return True
    if is_descendant or has_thread(os.getppid(), tid):
        return False
    return not (count == _filter_count(1) and descends_from_init(tid) and descends_from_init(os.getpid()))


def stack_limit(tid: int) -> int:
    """Return how large the main stack may grow. prlimit would need the same user and group."""
    found = re.search(rb"Max stack size +(\d+)", read(f"/proc/{tid}/limits"))
    return int(found[1]) if found else 1 << 64
