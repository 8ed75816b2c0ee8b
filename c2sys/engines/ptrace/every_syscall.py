"""Capturing every syscall of every thread, as a survey asks. That changes no code.

With no breakpoints, the syscalls themselves must tell of new libraries, and of programs that cannot be traced.
"""

import mmap
from collections.abc import Callable

from c2sys.arch import syscall_numbers
from c2sys.engines.attempts import OpenSyscall
from c2sys.engines.frames import FrameNamer
from c2sys.engines.interface import Run
from c2sys.engines.ptrace.syscalls import SyscallHooks
from c2sys.engines.ptrace.throttle import SyscallThrottle
from c2sys.engines.stacks import SpaceStacks, ThreadStacks
from c2sys.linux import ptrace
from c2sys.linux.ptrace import SyscallInfo
from c2sys.lookup import watches
from c2sys.lookup.entries import Entry
from c2sys.records import Sample
from c2sys.runtimes.interface import Hit, Watch
from c2sys.symbols.binary import Binary
from c2sys.symbols.modules import Module
from c2sys.tracee.family import CLONE_UNTRACED, clone_flags
from c2sys.tracee.probing import NoProbes, Probes, StopHooks
from c2sys.tracee.restarts import RESTARTING
from c2sys.tracee.tasks import FOR_ENGINE, Space, Thread

_NOTABLE = frozenset({"mmap", "ptrace", "clone", "clone3"})


class EverySyscall:
    """Holds what the address spaces of a run share while every syscall is captured."""

    def __init__(self, run: Run) -> None:
        request = run.request
        self.run = run
        self.namer = FrameNamer(by_function=True)
        self.throttle = None if request.overhead is None else SyscallThrottle(request.overhead, run)

    def probes_for(self, space: Space, stopped: Thread | None) -> Probes:
        return SyscallStops(self, SpaceStacks(space, self.namer), stopped)


class SyscallStops(NoProbes):
    """Makes each thread of an address space stop at its syscalls."""

    def __init__(self, shared: EverySyscall, stacks: SpaceStacks, stopped: Thread | None) -> None:
        super().__init__(shared.run.tasks)
        self.shared = shared
        self.stacks = stacks
        self._stopped = stopped
        # Its list of modules may lack some: code has been mapped since, or an attach has met a busy loader.
        self.is_stale = stopped is None
        self._pauses_seen = 0
        # It may use ptrace itself, which must not be missed during a pause.
        self.needs_watching = False

    def install(self, entries: dict[int, Entry], watched: dict[int, Watch], modules: list[Module]) -> None:
        self._on_modules_changed()

    def _on_modules_changed(self) -> None:
        self.stacks.forget()
        if self.shared.throttle:
            self.needs_watching = any(_may_trace(module.binary) for module in self.stacks.space.modules.modules)

    def refresh_modules(self, thread: Thread) -> None:
        pauses = self.shared.throttle.pauses if self.shared.throttle else 0
        if self.is_stale or pauses != self._pauses_seen:
            self.is_stale = False
            self._pauses_seen = pauses
            before = thread.space.modules.modules
            self.shared.run.targets.find_modules(thread)
            if thread.space.modules.modules != before:
                self._on_modules_changed()

    def forked(self, space: Space, parent: Thread, is_exact: bool) -> Probes:
        child = SyscallStops(self.shared, SpaceStacks(space, self.shared.namer, self.stacks), None)
        child.is_stale = self.is_stale or self.shared.throttle is not None
        child.needs_watching = self.needs_watching
        return child

    def add_thread(self, thread: Thread, parent: Thread | None) -> StopHooks:
        hooks = EverySyscallHooks(thread, self)
        if hooks.is_counted and not thread.space.is_leaving:
            thread.syscall_stops |= FOR_ENGINE
            if parent is None and thread is not self._stopped:
                self._tasks.interrupt(thread)  # Only from a stop can it be told to stop at syscalls.
        return hooks


def _may_trace(binary: Binary) -> bool:
    return binary.imports("ptrace") or watches.LEAK_CHECK in watches.watches_in(binary).values()


class EverySyscallHooks(SyscallHooks):
    """Sends a record of each syscall of one thread when it returns, as strace counts them."""

    def __init__(self, thread: Thread, space: SyscallStops) -> None:
        super().__init__(thread, space.shared.run)
        self._space = space
        self._throttle = space.shared.throttle
        self._stacks = ThreadStacks(space.stacks)
        self._is_mapping_code = False

    def on_syscall_entry(self, name: str, pc: int, sp: int) -> None:
        syscall = self.attempts.current = self.attempts.run_again(name, pc, sp) or self._begin(name, pc, sp)
        self.tasks.resume(self.thread)
        syscall.running_since = self.thread.resumed_at

    def _begin(self, name: str, pc: int, sp: int) -> OpenSyscall:
        thread = self.thread
        if name == "restart_syscall" and thread.slept_in:  # The attach has broken a sleep.
            name = syscall_numbers.name_of(thread.slept_in.number)
        thread.slept_in = None
        syscall = OpenSyscall(name, pc, sp)
        if (not self._throttle or self._throttle.is_open) and self.capture.is_counted(name, thread):
            self._space.refresh_modules(thread)
            if not self.names.uses:
                self.names.current()
            registers = ptrace.registers(thread.tid)
            syscall.first_argument = self.first_argument_at_entry
            self.capture.begin(syscall, thread, self.names.last, [self._stacks.whole(registers)])
        if name in _NOTABLE:
            self._take_note(syscall, ptrace.syscall_arguments(thread.tid))
        return syscall

    def _take_note(self, syscall: OpenSyscall, arguments: tuple[int, ...]) -> None:
        thread = self.thread
        if syscall.name == "mmap":
            self._is_mapping_code = bool(arguments[2] & mmap.PROT_EXEC and not arguments[3] & mmap.MAP_ANONYMOUS)
        elif syscall.name == "ptrace":
            thread.syscall_start = 0  # No signal can break this syscall, so the thread may be detached as it enters.
            self.run.targets.on_hit(thread, Hit(watches.PTRACE, syscall.pc, arguments[:3], 0, 0))
        elif clone_flags(syscall.name, arguments, thread.space.memory) & CLONE_UNTRACED:
            reason = "makes a child that no tracer may follow (CLONE_UNTRACED), as a leak check does"
            self.run.targets.give_up(thread, reason, holds=True)

    def on_syscall_exit(self, syscall: OpenSyscall | None, info: SyscallInfo) -> None:
        thread = self.thread
        if syscall is None:
            self.tasks.resume(thread)
            return
        self._space.is_stale |= self._is_mapping_code
        self._is_mapping_code = False
        self.capture.end(syscall, thread, info.value)
        if self._throttle:
            self._throttle.charge(thread.stopped_at, thread.stopped_at - thread.resumed_at)
            if not (self._throttle.is_open or self._space.needs_watching or info.value in RESTARTING):
                self._throttle.set_free(thread)
        self.tasks.resume(thread)
        if record := syscall.record:
            record.caller = self.names.current(may_have_changed=syscall.name == "prctl")
        self.attempts.end_attempt(syscall, info)
        if not thread.syscall_stops & FOR_ENGINE:
            self.attempts.last = None

    def expect_sample(self, is_expected: bool) -> bool:
        return is_expected and (not self._throttle or self._throttle.is_open)

    def take_sample(self, span: int) -> Callable[[], None] | None:
        self._space.refresh_modules(self.thread)
        stack = self._stacks.sample(ptrace.registers(self.thread.tid), self._stacks.whole)
        return (lambda: self.run.sink.add_sample(Sample(self.names.current(), stack(), span))) if span else None

    def syscall_rewound(self, name: str, result: int) -> None:
        super().syscall_rewound(name, result)
        # Only a wait, or a transfer that waits for its peer, is broken for nothing.
        for syscall in self.attempts.interrupted[-1:]:
            if syscall.name == name and syscall.record:
                syscall.record.is_wait = True

    def send_open_wait(self, began: int) -> None:
        if (syscall := self.attempts.current) and syscall.record and syscall.running_since:
            start = max(syscall.running_since - syscall.elapsed, began)
            self.capture.send_open_wait(syscall.record, self.thread, start, syscall.first_argument, self.run.sink)

    def end(self) -> None:
        if not self.thread.space.is_leaving:
            self.send_open_wait(0)
        if syscall := self.attempts.current:
            self.capture.count_exec(syscall.record, self.thread, syscall.running_since, self.run.sink)
        self.attempts.fail_interrupted()
        if self._throttle:
            self._throttle.free.pop(self.thread, None)
