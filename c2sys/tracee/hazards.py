"""Programs that cannot work while they are traced. They are let go first, with a warning."""

from c2sys.arch import syscall_numbers
from c2sys.base.words import signed
from c2sys.linux import ptrace
from c2sys.linux.ptrace import SyscallInfo
from c2sys.lookup import watches
from c2sys.report.warnings import Code, Warnings
from c2sys.runtimes.interface import Hit
from c2sys.tracee.detach import Detacher
from c2sys.tracee.family import CLONE_UNTRACED, FORKING, clone_flags
from c2sys.tracee.tasks import FOR_HAZARD, Tasks, Thread

_TRACEME, _ATTACH = 0, 16


class Hazards:
    """Sees to the watches on ptrace, prctl, clone and the leak check."""

    def __init__(self, tasks: Tasks, detacher: Detacher, warnings: Warnings) -> None:
        self._tasks, self._detacher, self._warnings = tasks, detacher, warnings
        # Threads that will start a leak check, and whether that is the one at exit.
        self._checking: dict[int, bool] = {}

    def on_hit(self, thread: Thread, hit: Hit) -> None:
        watch, (first, second) = hit.watch, (signed(argument, 32) for argument in hit.arguments[:2])
        if watch in (watches.EXIT, watches.LEAK_CHECK):
            self._checking.setdefault(thread.tid, watch is watches.EXIT)
            thread.syscall_stops |= FOR_HAZARD
        elif watch in (watches.CLONE, watches.SYSCALL, watches.RAW_CLONE):
            thread.syscall_stops |= FOR_HAZARD
        elif watch is watches.PRCTL and (first, second) == (watches.PR_SET_DUMPABLE, 0):
            self.warn(thread, "makes itself not dumpable, which would hide its children's memory; run c2sys as root")
            self._detacher.let_go(thread.space)
        elif watch is watches.PTRACE and first == _TRACEME:
            self.warn(thread, "uses ptrace itself, and can have only one tracer")
            self._detacher.let_go(thread.space)
        elif watch is watches.PTRACE and first in (_ATTACH, ptrace.SEIZE) and second in self._tasks.threads:
            wanted = self._tasks.threads[second]
            self.warn(wanted, f"is wanted by {thread.process}, which uses ptrace itself")
            self._detacher.hold_until_free(thread, wanted.space)

    def on_syscall(self, thread: Thread, info: SyscallInfo) -> None:
        """A child made with CLONE_UNTRACED would have the probes, and no tracer. A leak check makes one to attach."""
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
                self.warn(thread, "makes a child that no tracer may follow (CLONE_UNTRACED)")
            elif not is_at_exit:
                self.warn(thread, "starts a leak check, which uses ptrace itself")
            self._detacher.hold_until_free(thread, thread.space)

    def warn(self, thread: Thread, reason: str) -> None:
        if not thread.space.is_leaving:
            self._warnings.add(Code.RELEASED, f"c2sys let go of {thread.process} early: it {reason}")
