"""The traced threads, processes and address spaces, and the one place that resumes a thread."""

import enum
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic_ns

from c2sys.base.units import MICROSECOND
from c2sys.linux import procfs, ptrace
from c2sys.linux.memory import Memory
from c2sys.linux.ptrace import CONT, LISTEN, SYSCALL, request
from c2sys.linux.stops import Stop
from c2sys.lookup.entries import Entry
from c2sys.lookup.search import Match
from c2sys.runtimes.interface import Watch
from c2sys.symbols.modules import Module, ModuleMap
from c2sys.tracee.jobs import Jobs

QUICK_STOP = 7 * MICROSECOND

# The reasons for which a thread stops at syscalls. They are plain bits, since every stop tests them.
FOR_ENGINE, FOR_RESTART, FOR_HAZARD, FOR_MARKS, FOR_STARVATION = 1, 2, 4, 8, 16


class Life(enum.Enum):
    """Says where a thread is on its way from attach to detach."""

    # It is resumed after each stop.
    TRACED = enum.auto()
    # It stays stopped until something else has happened.
    HELD = enum.auto()
    # Its probes are out. It is detached at its next stop at which that is safe.
    LEAVING = enum.auto()
    # It has been detached, or has ended.
    GONE = enum.auto()


# Python 3.11 is slow to look up an enum's members.
_GROUP_STOP, _TRACED = Stop.GROUP, Life.TRACED


@dataclass(eq=False, slots=True)
class Space:
    """Holds an address space, and what is to be probed in it. A vfork child shares its parent's."""

    memory: Memory
    modules: ModuleMap = field(default_factory=lambda: ModuleMap([]))
    processes: list["Process"] = field(default_factory=list)
    entries: dict[int, Entry] = field(default_factory=dict)
    watches: dict[int, Watch] = field(default_factory=dict)
    # The IFUNC resolvers whose choices are traced, by address.
    resolvers: dict[int, tuple[Module, list[Match]]] = field(default_factory=dict)
    # Functions that have been found, and are yet to become entries.
    waiting: list[tuple[Module, Match]] = field(default_factory=list)
    # The loader is adding or removing libraries, so the list of modules cannot be relied on.
    is_loading: bool = False
    # Its probes have been removed, and nothing in it is counted any more.
    is_leaving: bool = False
    # Probes count its every syscall.
    is_surveyed: bool = False
    # It has a Python whose functions are traced. Each gets its entry only as it is first called.
    has_python: bool = False
    # It has its descriptors or its current folder in common with a process in another space.
    shares_files: bool = False
    # The engine's answer to where it has probes now, each with the bytes that should stand there.
    probes_in_place: Callable[[], Iterable[tuple[int, bytes]]] = tuple
    # Probes that the engine came to take out, and did not find.
    lost_probes: set[int] = field(default_factory=set)
    # When probes were last put in for the sake of its modules.
    probed_at: int = 0
    # When syscalls were last injected, and where their code stood in place of which bytes.
    last_injection: tuple[int, int, bytes] | None = None
    # The thread that will stop as it ends, for a last look at the probes.
    exit_watcher: "Thread | None" = None
    # Its program is ending, and has had that look. The kernel may now take uprobes out of it at any time.
    has_had_last_look: bool = False

    def __post_init__(self) -> None:
        self.memory.traced_thread = self.live_thread

    def forked(self, memory: Memory) -> "Space":
        copies = (dict(self.entries), dict(self.watches), dict(self.resolvers), list(self.waiting))
        return Space(
            memory, self.modules, [], *copies, self.is_loading, self.is_leaving, self.is_surveyed, self.has_python
        )

    def forget_probes(self) -> None:
        """Have its modules found, and probed, anew."""
        self.modules, self.entries, self.watches, self.resolvers = ModuleMap([]), {}, {}, {}
        self.waiting = []

    @property
    def is_traced(self) -> bool:
        return bool(self.processes) and not self.is_leaving

    @property
    def is_counted(self) -> bool:
        """Say whether the calls of any of its processes are counted."""
        return not self.is_leaving and any(process.is_counted for process in self.processes)

    @property
    def has_syscalls_counted(self) -> bool:
        """Say whether it is surveyed, or any function is traced in it or is about to be."""
        return bool(self.entries or self.waiting) or self.is_surveyed or self.has_python

    @property
    def threads(self) -> Iterator["Thread"]:
        return (thread for process in self.processes for thread in process.threads.values())

    def live_thread(self) -> int:
        """Return a traced thread through which to look at it, or 0. A leader that has exited shows nothing."""
        return next((thread.tid for thread in self.threads if not procfs.is_ending(thread.tid)), 0)


@dataclass(eq=False, slots=True)
class Process:
    """Holds the traced threads of one thread group."""

    pid: int
    space: Space
    # False for one that nobody chose, but that must be traced while it shares the probes of another.
    is_counted: bool = True
    # It descends from c2sys, so its first seccomp filters are those of c2sys.
    is_descendant: bool = False
    threads: dict[int, "Thread"] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{procfs.name(self.pid)} ({self.pid})"


@dataclass(eq=False, slots=True, weakref_slot=True)
class Thread:
    """Holds what is known of a traced thread and its last stop. Times are CLOCK_MONOTONIC."""

    tid: int
    process: Process
    space: Space
    life: Life = Life.TRACED
    stop: Stop = Stop.INTERRUPT
    stopped_at: int = 0
    resumed_at: int = 0
    # FOR_ENGINE and the other reasons.
    syscall_stops: int = 0
    # When it entered the syscall that it is in, if that was seen; otherwise 0.
    syscall_start: int = 0
    # An interrupt has been sent, and has not yet had its effect.
    is_interrupted: bool = False
    # The syscall in which it slept just before that.
    slept_in: procfs.BlockedSyscall | None = None
    # For how long, in all, the tracer has held it at stops, and the estimate of what the stops cost besides.
    held: int = 0
    trips: int = 0
    # The part of `trips` that lies between its last resume and its next stop.
    trip: int = 0
    options: int = ptrace.OPTIONS
    _status: tuple[int, dict[str, str]] | None = None

    def set_options(self, options: int) -> None:
        """Set the ptrace options of a thread that is stopped."""
        ptrace.set_options(self.tid, options)
        self.options = options

    def status(self) -> dict[str, str]:
        """Return the fields of its /proc/TID/status, which is read only once in a stop."""
        if self._status is None or self._status[0] != self.stopped_at or self.stopped_at <= self.resumed_at:
            self._status = (self.stopped_at, procfs.status(self.tid))
        return self._status[1]

    def has_own_filter(self) -> bool:
        """Say whether it may be under a seccomp filter that c2sys is not under."""
        return procfs.has_own_filter(self.tid, self.status(), self.process.is_descendant)

    @property
    def delay(self) -> int:
        """Estimate the time for which stops have kept it from running."""
        return self.held + self.trips


class Tasks:
    """Holds every thread and process that is traced, and resumes the threads."""

    def __init__(self) -> None:
        self.threads: dict[int, Thread] = {}
        self.processes: dict[int, Process] = {}
        # From a resume to the sight of the next stop, when the thread does nothing between. It is longer
        # after a long stop, because the thread's CPU has gone to sleep.
        self.quick_trip = self.slow_trip = 0
        self.total_delay = 0
        self.jobs = Jobs()
        # What `resume` does with a thread that is leaving. `Detacher` sets it.
        self.resume_leaving: Callable[[Thread, int], None] = self.run
        # A trap has led to more than counting, so the tracer must look at its deadlines again.
        self.needs_attention = False
        self._held_signals: dict[Thread, int] = {}

    @property
    def spaces(self) -> list[Space]:
        return list(dict.fromkeys(process.space for process in self.processes.values()))

    def resume(self, thread: Thread, signal: int = 0) -> None:
        """Be done with a stop: the thread goes on, unless it is held or leaving."""
        if thread.life is _TRACED:
            self.run(thread, signal)
        elif thread.life is Life.HELD:
            self._held_signals[thread] = signal
            ptrace.forget_stop(thread.tid)
        elif thread.life is Life.LEAVING:
            self.resume_leaving(thread, signal)

    def run(self, thread: Thread, signal: int = 0) -> None:
        # Read the clock first: the thread may take this CPU as soon as it is resumed.
        thread.resumed_at = now = monotonic_ns()
        if thread.stop is _GROUP_STOP:
            request(LISTEN, thread.tid)
        elif thread.syscall_stops:
            request(SYSCALL, thread.tid, 0, signal)
        else:
            request(CONT, thread.tid, 0, signal)
            thread.syscall_start = 0
        held = now - thread.stopped_at
        thread.trip = trip = self.quick_trip if held < QUICK_STOP else self.slow_trip
        thread.held += held
        thread.trips += trip
        self.total_delay += held + trip

    def release_hold(self, thread: Thread) -> None:
        """Let a thread that was held go on as it would have."""
        signal = self._held_signals.pop(thread, None)
        if thread.life is Life.HELD:
            thread.life = Life.LEAVING if thread.space.is_leaving else Life.TRACED
            thread.stopped_at = monotonic_ns()
            if signal is not None:
                with suppress(ptrace.Vanished):
                    self.resume(thread, signal)

    def interrupt(self, thread: Thread) -> None:
        """Make a thread stop. This breaks a syscall as a signal would, so the caller must know that it may."""
        thread.is_interrupted = True
        thread.slept_in = procfs.blocked_syscall(thread.tid)
        with suppress(ptrace.Vanished):
            request(ptrace.INTERRUPT, thread.tid)
