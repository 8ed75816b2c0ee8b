"""What an engine is given, and what the tracer asks of it. `tracee/probing.py` has its part in each process."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from c2sys.lookup.marked import Marked
from c2sys.protocol.journal import Journal
from c2sys.protocol.messages import Event, SyscallEnded
from c2sys.protocol.request import Request
from c2sys.report.files import FileTally
from c2sys.report.histogram import Histogram
from c2sys.report.sums import Costs, SyscallCount
from c2sys.report.warnings import Warnings
from c2sys.runtimes.interface import Hit
from c2sys.symbols.binary import Binary
from c2sys.symbols.script_frame import ScriptFrame
from c2sys.tracee.jobs import Steps
from c2sys.tracee.probing import Instrumenter
from c2sys.tracee.sigtrap import SigtrapGuard
from c2sys.tracee.tasks import Tasks, Thread


class Caller(NamedTuple):
    """Who makes a call."""

    pid: int
    tid: int
    thread_name: str
    command: str
    # The goroutine, or 0.
    context: int = 0


# Where a frame's code lies: at an address in a binary, or in a script.
Place = tuple[Binary, int] | ScriptFrame | None


class Path:
    """A stack under a traced function, outermost frame first, with where each frame's code lies."""

    __slots__ = ("names", "places")

    def __init__(self, names: tuple[str, ...], places: tuple[Place, ...]) -> None:
        self.names, self.places = names, places


class Call:
    """One call of one report entry, and the syscalls that it has made so far."""

    __slots__ = ("caller", "details", "files", "function", "label", "paths", "start", "syscalls")

    def __init__(self, function: str, caller: Caller, start: int) -> None:
        self.function, self.caller, self.start = function, caller, start
        self.label: str | None = None
        self.syscalls: dict[str, SyscallCount] = {}
        # With --tree: by stack and syscall. With --files: by file. With -v: each syscall.
        self.paths: Costs[tuple[Path, str]] | None = None
        self.files: FileTally | None = None
        self.details: list[SyscallEnded] = []


class CallSink(Protocol):
    """Where an engine delivers what it has counted."""

    # Events for the front process, which an engine may append to, and how many it has had to drop.
    events: list[Event]
    dropped_events: int
    # With -n, how many more calls are wanted.
    calls_left: int | None
    # How many programs each engine has traced, by its name.
    engines: Counter[str]

    def finish(self, call: Call, outcome: str, end: int, delay: int | None = 0) -> None:
        """A stopped call has ended. `delay` is the part of its time that tracing caused, or None if that is unknown."""

    def finish_unstopped(self, call: Call, outcome: str, end: int) -> None:
        """A call has ended that was counted without stops."""

    def add_tracing_time(self, function: str, ns: int) -> None:
        """Stops have added this much to the latency of calls that are delivered as unstopped."""

    def add_alike(self, call: Call, outcome: str, calls: int) -> None:
        """So many calls with the same syscalls have ended. The errors, bytes and times in `call` are of all."""

    def add_latencies(self, function: str, latencies: Histogram) -> None:
        """The latencies of calls that were given to `add_alike`."""

    def add_label_latencies(self, function: str, label: str | None, latencies: Histogram) -> None:
        """The same latencies again, by the label of their calls. A label's row has none unless it is given them all."""

    def abandon(self, call: Call, now: int) -> None:
        """Tracing has stopped while this call was running."""


class Run(NamedTuple):
    """What an engine has to work with."""

    request: Request
    tasks: Tasks
    sink: CallSink
    warnings: Warnings
    journal: Journal
    sigtrap: SigtrapGuard
    # Takes a stopped thread's hit of a watch from `probes.watches`. Says whether that is still worth watching.
    on_hit: Callable[[Thread, Hit], bool]
    # Lets go of a stopped thread's process, with a warning that ends in "it" and this reason.
    give_up: Callable[[Thread, str], None]
    # Has the space of a stopped thread instrumented again. Its probes must have been taken out.
    begin_anew: Callable[[Thread], None]
    marked: Marked


class Engine(Instrumenter):
    """A way of counting calls. Its package's `engine.py` exports the class as `ENGINE`."""

    # When it next needs `tick`.
    deadline: int | None = None

    def __init__(self, run: Run) -> None:
        self.run = run

    @staticmethod
    def warm_up() -> None:
        """Do what is slow and needs no request, while the front process is still starting."""

    @abstractmethod
    def open_calls(self) -> Iterator[Call]:
        """The calls that are running now, for an interim report."""

    @abstractmethod
    def drain(self) -> Steps:
        """Deliver every call that has ended, and every warning that is due."""

    def tick(self, now: int) -> None:
        """Do what is due. This is called often, and by `deadline` at the latest."""

    def close(self) -> None:
        """Give back what the engine holds in the kernel. Every target has been let go."""
