"""What a survey does when a thread stops at a syscall."""

import errno
import mmap
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from c2sys.arch import cpu, syscall_numbers
from c2sys.arch.interface import Registers
from c2sys.base.units import MILLISECOND
from c2sys.base.words import signed
from c2sys.engines import walks
from c2sys.engines.attempts import Attempts, Begun
from c2sys.engines.interface import Run
from c2sys.engines.survey.bursts import Bursts
from c2sys.engines.survey.counts import Counts
from c2sys.engines.survey.routes import Route, Routes
from c2sys.linux import procfs, ptrace
from c2sys.linux.ptrace import SYSCALL_ENTRY, SyscallInfo
from c2sys.lookup import watches
from c2sys.report.files import FileSyscall
from c2sys.runtimes.interface import Hit
from c2sys.symbols.binary import Binary
from c2sys.symbols.scripts import Scripts, ThreadScripts
from c2sys.syscalls import files
from c2sys.syscalls.blocking import SHORTEST_WAIT, was_waiting
from c2sys.syscalls.selection import Selection
from c2sys.tracee.family import CLONE_UNTRACED, clone_flags
from c2sys.tracee.probing import StopHooks
from c2sys.tracee.restarts import RESTARTING
from c2sys.tracee.tasks import FOR_ENGINE, Space, Thread

_NAME_LIFETIME = 100 * MILLISECOND
_NOTABLE = frozenset({"mmap", "ptrace", "clone", "clone3"})
_EXECS = ("execve", "execveat")


@dataclass(eq=False, slots=True)
class Syscall(Begun):
    """A syscall that has begun. It has a route if it is to be counted."""

    route: Route | None = None
    first_argument: int = 0
    accesses: list[files.Access] | None = None
    opened: str = ""
    is_wait: bool = False
    maps_code: bool = False


@dataclass(eq=False, slots=True)
class SpaceView:
    """What the threads of an address space share."""

    space: Space
    known_walks: walks.Walks[Route | walks.ScriptedStack[Route]] = field(default_factory=dict)
    # Code may have been mapped since its modules were found.
    is_stale: bool = False
    # It may use ptrace itself, which must not be missed.
    needs_watching: bool = False
    scripts: Scripts = field(init=False)

    def __post_init__(self) -> None:
        self.scripts = Scripts(self.space.memory, self.space.live_thread)

    def on_new_modules(self, is_sampled: bool) -> None:
        self.known_walks.clear()
        self.needs_watching = is_sampled and any(_may_trace(module.binary) for module in self.space.modules.modules)


def _may_trace(binary: Binary) -> bool:
    return binary.imports("ptrace") or watches.LEAK_CHECK in watches.watches_in(binary).values()


class Shared(NamedTuple):
    """What all the threads of a survey work with."""

    run: Run
    selection: Selection
    counts: Counts
    routes: Routes
    bursts: Bursts | None
    # By pid: an exec that the old program began, and that ends in the new one.
    execs: dict[int, Syscall]
    find_modules: Callable[[Space, int], None]
    # Lets go of a stopped thread's process, and holds the thread until that is done.
    hold_until_free: Callable[[Thread, Space], None]


class Syscalls(Attempts[Syscall]):
    """Counts the syscalls of one thread, each when it returns, as strace does."""

    def __init__(self, thread: Thread, view: SpaceView, shared: Shared) -> None:
        super().__init__(thread)
        self._view, self._shared, self._resume = view, shared, shared.run.tasks.resume
        self._walker: walks.StackWalker[Route] = walks.StackWalker()
        self._scripts = ThreadScripts(view.scripts)
        self._thread_name = self._command = ""
        self._named_at = self._counted = 0

    def on_entry(self, info: SyscallInfo) -> None:
        is_32_bit = info.architecture == syscall_numbers.AUDIT_ARCH_I386
        name = None if is_32_bit else syscall_numbers.NATIVE.get(info.value)
        name = name or syscall_numbers.name_of(signed(info.value, 32), is_32_bit)
        syscall = self.current = self._run_again(name, info.pc, info.sp) or self._begin(name, info.pc, info.sp)
        self._resume(self._thread)
        syscall.running_since = self._thread.resumed_at

    def _begin(self, name: str, pc: int, sp: int) -> Syscall:
        thread, shared = self._thread, self._shared
        if name == "restart_syscall" and thread.slept_in:  # The attach has broken a sleep.
            name = syscall_numbers.name_of(thread.slept_in.number)
        syscall, thread.slept_in = Syscall(name, pc, sp), None
        if name in shared.selection and (shared.bursts is None or shared.bursts.is_open):
            self._explain(syscall)
        if name in _NOTABLE:
            self._take_note(syscall, ptrace.syscall_arguments(thread.tid))
        return syscall

    def _explain(self, syscall: Syscall) -> None:
        thread, view, space = self._thread, self._view, self._view.space
        if view.is_stale:
            view.is_stale = False
            self._shared.find_modules(space, thread.tid)
        registers, place = ptrace.registers(thread.tid), (syscall.pc, syscall.sp)
        syscall.first_argument = registers[cpu.syscall_arguments[0]]
        routes, route = self._shared.routes, walks.recall(view.known_walks, place, registers, space.memory)
        if route is None:
            inputs = self._walker.follow(registers, space.memory, space.modules)
            route = routes.of(self._walker, space.modules)
            walks.remember(view.known_walks, place, inputs, route)
        syscall.route = route if isinstance(route, Route) else routes.finish(route, self._scripts, space.modules)
        if self._shared.counts.tally.files and files.is_about_files(syscall.name):
            arguments = ptrace.syscall_arguments(thread.tid)
            syscall.accesses = files.accesses(syscall.name, arguments, thread.tid, space.memory)

    def _take_note(self, syscall: Syscall, arguments: tuple[int, ...]) -> None:
        """The syscalls tell a survey what watches tell the engines."""
        thread, run = self._thread, self._shared.run
        if syscall.name == "mmap":
            syscall.maps_code = bool(arguments[2] & mmap.PROT_EXEC and not arguments[3] & mmap.MAP_ANONYMOUS)
        elif syscall.name == "ptrace":
            thread.syscall_start = 0  # No signal can break this syscall, so the thread may be detached as it enters.
            run.on_hit(thread, Hit(watches.PTRACE, syscall.pc, arguments[:3], 0, 0))
        elif clone_flags(syscall.name, arguments, thread.space.memory) & CLONE_UNTRACED:
            run.give_up(thread, "makes a child that no tracer may follow (CLONE_UNTRACED), as a leak check does")
            self._shared.hold_until_free(thread, thread.space)

    def on_exit(self, info: SyscallInfo) -> None:
        thread, syscall, bursts = self._thread, self.current, self._shared.bursts
        if syscall is None:
            self._resume(thread)
            return
        if syscall.name in _EXECS:  # Reading the new program is no part of its time.
            syscall.running_since = thread.resumed_at
        self._look_before_resuming(syscall, info.value)
        if bursts:
            bursts.charge(thread.stopped_at, thread.stopped_at - thread.resumed_at)
            if not (bursts.is_open or self._view.needs_watching or info.value in RESTARTING):
                bursts.set_free(thread)
        self._resume(thread)
        self._end_attempt(syscall, info)
        if not thread.syscall_stops & FOR_ENGINE:
            self._last = None

    def _look_before_resuming(self, syscall: Syscall, result: int) -> None:
        thread = self._thread
        self._view.is_stale |= syscall.maps_code
        if syscall.route is None:
            return
        if syscall.accesses and syscall.name in files.OPENS and result >= 0:
            syscall.opened = files.descriptor_path(thread.tid, result)
        if syscall.elapsed + thread.stopped_at - syscall.running_since > SHORTEST_WAIT:
            syscall.is_wait = was_waiting(syscall.name, syscall.first_argument, thread.tid)

    def rewind(self, name: str, result: int) -> None:
        """Only a wait, or a transfer that waits for its peer, is broken for nothing."""
        super().rewind(name, result)
        if self._interrupted and self._interrupted[-1].name == name:
            self._interrupted[-1].is_wait = True

    def end(self) -> None:
        """A syscall that never returns is not counted. An exec returns, in the new program."""
        if self.current and self.current.name in _EXECS:
            self._shared.execs[self._thread.process.pid] = self.current
        while self._interrupted:
            self._settle(self._interrupted.pop(), -errno.EINTR)

    def _settle(self, syscall: Syscall, result: int | None) -> None:
        self._count(syscall, result or 0, 1)

    def _unsettle(self, syscall: Syscall, result: int) -> None:
        self._count(syscall, result, -1)

    def _count(self, syscall: Syscall, result: int, times: int) -> None:
        thread, counts, route = self._thread, self._shared.counts, syscall.route
        if route is None or thread.space.is_leaving:
            return
        pid, tally = thread.process.pid, counts.tally
        counts.add(route, syscall.name, result, syscall.elapsed, syscall.is_wait, times)
        self._learn_names(syscall)
        tally.add_thread((0, pid, thread.tid), self._thread_name, 0, times)
        tally.commands.add(self._command, 0, times)
        if tally.files and syscall.accesses:
            ended = FileSyscall(pid, syscall.name, syscall.accesses, result, syscall.elapsed, syscall.opened)
            tally.files.add(ended, route.names, times)

    def _learn_names(self, syscall: Syscall) -> None:
        """Threads are often named just after they start, and seldom later."""
        thread, count = self._thread, self._counted
        self._counted += 1
        if count & (count - 1) == 0 or syscall.name == "prctl" or thread.stopped_at > self._named_at + _NAME_LIFETIME:
            self._named_at = thread.stopped_at
            self._thread_name = procfs.name(thread.tid) or self._thread_name
            self._command = procfs.name(thread.process.pid) or self._command


class SurveyHooks(StopHooks):
    """Serves the stops of one thread."""

    def __init__(self, thread: Thread, view: SpaceView, shared: Shared) -> None:
        super().__init__(thread, shared.run.tasks)
        self.syscalls, self._bursts = Syscalls(thread, view, shared), shared.bursts

    def on_syscall(self, info: SyscallInfo) -> None:
        if not self.thread.syscall_stops & FOR_ENGINE:
            self.syscalls.current = None
            self.tasks.resume(self.thread)
        elif info.phase == SYSCALL_ENTRY:
            self.syscalls.on_entry(info)
        else:
            self.syscalls.on_exit(info)

    def on_signal(self, number: int, registers: Registers, runs_handler: bool) -> int:
        if runs_handler:
            self.syscalls.enter_handler()
        return number

    def syscall_rewound(self, name: str, result: int) -> None:
        self.syscalls.rewind(name, result)

    def syscall_settled(self, name: str, result: int) -> None:
        self.syscalls.settle_interrupted(name, result)

    def end(self) -> None:
        self.syscalls.end()
        if self._bursts:
            self._bursts.forget(self.thread)
