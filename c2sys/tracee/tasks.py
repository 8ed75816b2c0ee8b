"""The traced threads, processes and address spaces, and the one place that resumes a thread."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic_ns
from typing import TYPE_CHECKING

from c2sys.arch import cpu
from c2sys.base.units import MICROSECOND
from c2sys.linux import procfs, ptrace
from c2sys.linux.memory import Memory
from c2sys.linux.stops import Stop
from c2sys.probes.search import Match
from c2sys.symbols.modules import Module, ModuleMap

if TYPE_CHECKING:
    from c2sys.engines.interface import Entry
    from c2sys.tracee.restarts import Wait

QUICK_STOP = 7 * MICROSECOND
_GROUP_STOP = Stop.GROUP  # Python 3.11 is slow to look up an enum's members.


@dataclass(eq=False, slots=True)
class Space:
    """An address space. A vfork child shares its parent's."""

    memory: Memory
    modules: ModuleMap = field(default_factory=lambda: ModuleMap([]))
    processes: list["Process"] = field(default_factory=list)
    entries: dict[int, "Entry"] = field(default_factory=dict)
    resolvers: dict[int, tuple[Module, list[Match]]] = field(default_factory=dict)
    pointer_guard: int | None = None
    is_leaving: bool = False

    def forked(self, memory: Memory) -> "Space":
        return Space(
            memory, self.modules, [], dict(self.entries), dict(self.resolvers), self.pointer_guard, self.is_leaving
        )

    @property
    def threads(self) -> Iterator["Thread"]:
        return (thread for process in self.processes for thread in process.threads.values())


@dataclass(eq=False, slots=True)
class Process:
    pid: int
    space: Space
    # False for a child that is not followed, but must be held while it shares the probes of its parent.
    is_counted: bool = True
    threads: dict[int, "Thread"] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{procfs.name(self.pid)} ({self.pid})"


@dataclass(eq=False, slots=True)
class Thread:
    tid: int
    process: Process
    space: Space
    stop: Stop = Stop.INTERRUPT
    stopped_at: int = 0
    resumed_at: int = 0
    # The estimated time, in all, for which stops have kept it from running.
    delay: int = 0
    # The part of that which lies between its last resume and its next stop.
    trip: int = 0
    # When it entered the syscall that it is in, if that was seen.
    syscall_start: int | None = None

    # Any of these three makes it stop at syscalls.
    in_call: bool = False
    wait: "Wait | None" = None
    is_guarded: bool = False

    is_interrupted: bool = False
    # On aarch64, the syscall that it slept in just before it was interrupted.
    slept_in: procfs.BlockedSyscall | None = None
    # Interrupts still to be made only to measure them.
    probes_left: int = 0
    # Takes the place of resuming it.
    detour: Callable[["Thread", int], None] | None = None
    # The IFUNC resolver that it is in, and where that returns.
    resolving: tuple[int, int] | None = None


class Tasks:
    def __init__(self) -> None:
        self.threads: dict[int, Thread] = {}
        self.processes: dict[int, Process] = {}
        # From a resume to the sight of the next stop, when the thread does nothing between. It is longer
        # after a long stop, because the thread's CPU has gone to sleep.
        self.quick_trip = self.slow_trip = 0
        self.total_delay = 0

    @property
    def spaces(self) -> list[Space]:
        return list(dict.fromkeys(process.space for process in self.processes.values()))

    def resume(self, thread: Thread, signal: int = 0) -> None:
        if thread.detour:
            thread.detour(thread, signal)
            return
        thread.slept_in = None
        # Read the clock first: the thread may take this CPU as soon as it is resumed.
        thread.resumed_at = now = monotonic_ns()
        if thread.stop is _GROUP_STOP:
            ptrace.request(ptrace.LISTEN, thread.tid)
        elif thread.in_call or thread.wait or thread.is_guarded:
            ptrace.request(ptrace.SYSCALL, thread.tid, 0, signal)
        else:
            thread.syscall_start = None
            ptrace.request(ptrace.CONT, thread.tid, 0, signal)
        held = now - thread.stopped_at
        thread.trip = self.quick_trip if held < QUICK_STOP else self.slow_trip
        delay = held + thread.trip
        thread.delay += delay
        self.total_delay += delay

    def interrupt(self, thread: Thread) -> None:
        thread.is_interrupted = True
        thread.slept_in = None if cpu.syscall_register_set is None else procfs.blocked_syscall(thread.tid)
        with suppress(ptrace.Vanished):
            ptrace.request(ptrace.INTERRUPT, thread.tid)
