"""Telling, without a stop, that a thread has got past whatever it was doing.

An interrupt would tell at once, but it breaks syscalls as a signal does, and a running thread may be in one.
"""

from c2sys.arch import syscall_numbers
from c2sys.base.units import MILLISECOND
from c2sys.linux import procfs
from c2sys.tracee.family import CLONE_VM, FORKING, clone_flags
from c2sys.tracee.tasks import Thread

_ENOUGH = 2 * MILLISECOND


def asleep_at(thread: Thread) -> int | None:
    """Return the pc of a thread asleep in a syscall that is not copying its memory. It has no trap on its way."""
    syscall = procfs.blocked_syscall(thread.tid)
    if syscall is None:
        return None
    name = syscall_numbers.name_of(syscall.number)
    is_copying = name in FORKING and not clone_flags(name, syscall.arguments, thread.space.memory) & CLONE_VM
    return None if is_copying else syscall.pc


class Progress:
    """Watches the CPU time of one thread, from the first time that it is asked."""

    def __init__(self, thread: Thread) -> None:
        self._tid = thread.tid
        self._last: int | None = None
        self._counted_from: int | None = None

    def has_run(self) -> bool:
        """Say whether it has surely run for some milliseconds. The first increase may be for earlier time."""
        time = procfs.cpu_time(self._tid)
        if self._counted_from is None and self._last is not None and time > self._last:
            self._counted_from = time
        self._last = time
        return self._counted_from is not None and time >= self._counted_from + _ENOUGH
