"""Other processes that run in a target's memory, such as a vfork child. They would hit its probes too."""

import errno
from collections.abc import Iterator

from c2sys.linux import libc, procfs

_KCMP_VM = 1
# Among a thread's statistics: where its code and its stack start. Only its forks have the same ones.
_LAYOUT = slice(23, 26)


def memory_sharers(tids: list[int]) -> Iterator[tuple[int, int]]:
    """Each process that shares the memory of one of these threads, with that thread. Their own are among them."""
    layouts: dict[tuple[bytes, ...], list[int]] = {}
    for tid in tids:
        layout = tuple(procfs.statistics(tid)[_LAYOUT])
        # One that is ending has no memory, and kcmp would find it equal to every zombie and kernel thread.
        if any(map(int, layout)):
            layouts.setdefault(layout, []).append(tid)
    if not layouts:
        return
    for pid in procfs.processes():
        candidates = layouts.get(tuple(procfs.statistics(pid)[_LAYOUT]), [])
        if owner := next((tid for tid in candidates if tid == pid or _have_one_memory(pid, tid)), 0):
            yield pid, owner


def _have_one_memory(first: int, second: int) -> bool:
    try:
        return libc.syscall("kcmp", first, second, _KCMP_VM, 0, 0) == 0
    except OSError as error:
        if error.errno == errno.ESRCH:
            return False
    # Containers often forbid kcmp. A fork inherits no page of code, so its sums differ from its parent's.
    sums = [procfs.read(f"/proc/{tid}/smaps_rollup") for tid in (first, second)]
    fields = [procfs.status(tid) for tid in (first, second)]
    are_kin = any(child.get("PPid") == parent.get("Tgid") for child, parent in (fields, fields[::-1]))
    return are_kin and bool(sums[0]) and sums[0] == sums[1]
