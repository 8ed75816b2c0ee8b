"""Following a thread's syscalls from their stops, so that one that the kernel or c2sys runs again counts once."""

import errno
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from c2sys.engines.rules import MOST_INTERRUPTED
from c2sys.linux.ptrace import SyscallInfo
from c2sys.tracee.restarts import RESTARTING
from c2sys.tracee.tasks import Thread

SIGRETURNS = ("rt_sigreturn", "sigreturn")


@dataclass(eq=False, slots=True)
class Begun:
    """A syscall that has begun."""

    name: str
    # Where it was made, by which it is known when the kernel runs it again.
    pc: int
    sp: int
    running_since: int = 0
    elapsed: int = 0
    # A signal handler has broken it, and has not returned.
    is_under_handler: bool = field(default=False, kw_only=True)


Syscall = TypeVar("Syscall", bound=Begun)


class Attempts(ABC, Generic[Syscall]):
    """Joins the attempts at each syscall of one thread, and settles the syscall with its final result."""

    def __init__(self, thread: Thread) -> None:
        self._thread = thread
        self.current: Syscall | None = None
        self._last: Syscall | None = None
        self._interrupted: list[Syscall] = []

    @abstractmethod
    def _settle(self, syscall: Syscall, result: int | None) -> None:
        """Count how the syscall ended. The result is None if it never returned."""

    @abstractmethod
    def _unsettle(self, syscall: Syscall, result: int) -> None:
        """Take back what `_settle` counted, but for the time."""

    def _run_again(self, name: str, pc: int, sp: int) -> Syscall | None:
        """At an entry: the interrupted syscall of which this is another attempt, if it is one."""
        last = self._interrupted[-1] if self._interrupted else None
        if not (last and last.pc == pc and last.sp == sp and name in (last.name, "restart_syscall")):
            return None
        self._interrupted.pop()
        if last.is_under_handler:  # That has jumped out, and the program makes a new syscall from the same place.
            self._settle(last, -errno.EINTR)
            return None
        return last

    def enter_handler(self) -> None:
        for syscall in self._interrupted:
            syscall.is_under_handler = True

    def _leave_handler(self, info: SyscallInfo) -> None:
        """After a sigreturn, the pc is either just after the syscall that was broken, or on it, to run it again."""
        broken = next((each for each in reversed(self._interrupted) if each.sp == info.sp), None)
        if broken is None:
            return
        while self._interrupted[-1] is not broken:  # The handler made these, and a jump has left them.
            self._settle(self._interrupted.pop(), -errno.EINTR)
        broken.is_under_handler = False
        if broken.pc == info.pc:
            self._settle(self._interrupted.pop(), info.value)

    def _end_attempt(self, syscall: Syscall, info: SyscallInfo) -> None:
        self.current, self._last = None, syscall
        syscall.elapsed += self._thread.stopped_at - syscall.running_since
        if syscall.name in SIGRETURNS:
            # It has no result of its own: the register holds whatever the interrupted code had.
            self._settle(syscall, 0)
            self._leave_handler(info)
        elif info.value in RESTARTING:
            self._keep_for_restart(syscall)
        else:
            self._settle(syscall, info.value)

    def rewind(self, name: str, result: int) -> None:
        """A syscall that has ended is to run again."""
        syscall, self.current = self.current, None
        if syscall:
            syscall.elapsed += self._thread.stopped_at - syscall.running_since
        elif self._last and self._last.name == name and self._last not in self._interrupted:
            syscall, self._last.elapsed = self._last, 0
            self._unsettle(syscall, result)
        if syscall:
            self._keep_for_restart(syscall)

    def settle_interrupted(self, name: str, result: int) -> None:
        if self._interrupted and self._interrupted[-1].name == name:
            self._settle(self._interrupted.pop(), result)

    def _keep_for_restart(self, syscall: Syscall) -> None:
        self._interrupted.append(syscall)
        if len(self._interrupted) > MOST_INTERRUPTED:
            self._settle(self._interrupted.pop(0), -errno.EINTR)
