"""Keeping threads out of instructions that are being overwritten together.

A trap at the first of them keeps new threads from coming in. One that was preempted among them would go on in the
middle of the new jump, so every thread that is not asleep is stopped, and is moved to the stub if it stands there.
"""

from collections import deque
from typing import NamedTuple

from c2sys.linux import procfs
from c2sys.tracee.tasks import Space, Tasks, Thread


class _Mark(NamedTuple):
    """A thread cannot run before its next stop has been served, and may then stand in one of these runs."""

    resumed_at: int
    runs: list[range]


class Runners:
    """Knows which threads of one address space may be among instructions that have been overwritten."""

    def __init__(self, space: Space, tasks: Tasks) -> None:
        self._space = space
        self._tasks = tasks
        self._marks: dict[Thread, _Mark] = {}
        # Where each thread's last signal handlers will return to. Nothing tells when they have.
        self._interrupted_at: dict[Thread, deque[int]] = {}

    def catch(self, runs: list[range]) -> None:
        """Keep every thread that is not asleep in a syscall from going on until it has been looked at."""
        for thread in self._space.threads:
            mark = self._marks.get(thread)
            if mark and mark.resumed_at == thread.resumed_at:
                mark.runs.extend(runs)
            elif self._hold_up(thread):
                self._marks[thread] = _Mark(thread.resumed_at, runs.copy())

    def _hold_up(self, thread: Thread) -> bool:
        if procfs.blocked_syscall(thread.tid):
            return False
        if not thread.is_interrupted and procfs.statistics(thread.tid)[:1] != [b"t"]:
            self._tasks.interrupt(thread)
        return True

    def take_mark(self, thread: Thread) -> list[range] | None:
        """At a stop: the runs that have been written since the thread last ran, or None if it was not caught."""
        mark = self._marks.pop(thread, None)
        return mark.runs if mark and mark.resumed_at == thread.resumed_at else None

    def note_handler(self, thread: Thread, pc: int) -> None:
        self._interrupted_at.setdefault(thread, deque(maxlen=2)).append(pc)

    def may_return_into(self, run: range) -> bool:
        """Whether a signal handler that may still be running would return to one of these addresses."""
        return any(pc in run for places in self._interrupted_at.values() for pc in places)

    def forget(self, thread: Thread) -> None:
        self._marks.pop(thread, None)
        self._interrupted_at.pop(thread, None)
