"""What passes between the tracer and the front process. Times are CLOCK_MONOTONIC, in nanoseconds."""

from typing import NamedTuple

from c2sys.errors import Error
from c2sys.protocol.focus import Tallied
from c2sys.report.model import Report, SlowCall
from c2sys.syscalls.arguments import Argument

# In place of an outcome, for a call that was still running when tracing stopped.
UNFINISHED = "unfinished"
# With -v, so many syscalls are shown under the line of one call.
MOST_SHOWN = 1000


class SyscallEnded(NamedTuple):
    """A syscall made during a call has ended. `depth` is its indent in the flow."""

    pid: int
    tid: int
    depth: int
    name: str
    arguments: tuple[Argument, ...]  # Empty unless the request shows them.
    result: int | None  # None if it never returned.
    start: int
    elapsed: int
    goroutine: int = 0


class CallEnded(NamedTuple):
    """A call has ended, or tracing has stopped while it ran."""

    pid: int
    tid: int
    function: str
    outcome: str
    syscall_count: int
    start: int
    latency: int
    label: str | None = None
    syscalls: tuple[SyscallEnded, ...] = ()
    thread_name: str = ""
    goroutine: int = 0
    # How many of its syscalls failed, where they are shown.
    errors: int = 0
    # For how long c2sys worked in the call. Its start is later by that much, and its latency shorter.
    left_out: int = 0
    # The name, count and time of each kind of syscall. One with no name sums those that took the least time.
    kinds: tuple[tuple[str, int, int], ...] = ()


class Flow(NamedTuple):
    """A frame begins, or, with an outcome, ends."""

    tid: int
    depth: int
    function: str
    outcome: str | None = None
    latency: int = 0
    goroutine: int = 0
    label: str | None = None


class Window(NamedTuple):
    """A thread enters its first call, or leaves its last."""

    tid: int
    time: int
    is_open: bool


Event = SyscallEnded | CallEnded | Flow | Window


class Seized(NamedTuple):
    """The launcher may now run the command."""


class Ready(NamedTuple):
    """The probes are in place, in `places` functions. `awaited` are the FUNCs whose library is still to come."""

    pids: list[int]
    places: int
    awaited: list[str]
    time: int = 0


class Events(NamedTuple):
    """A batch of events, and the number that were dropped before it because the front process fell behind."""

    events: list[Event]
    dropped: int
    # No later message holds an event from before this time.
    complete_until: int


class Programs(NamedTuple):
    """How many programs each engine has traced so far. It comes before any report that it bears on."""

    by_engine: dict[str, int]


class Snapshot(NamedTuple):
    """The report so far, for --interval."""

    report: Report
    # For --top, each function's slowest calls since the last of these.
    recent: dict[str, list[SlowCall]]
    # The moment up to which it counts.
    time: int = 0


class Part(NamedTuple):
    """The answer to `Take`."""

    report: Report


class Slow(NamedTuple):
    """Stops are taking most of the target's time."""

    delay: int
    elapsed: int


class Log(NamedTuple):
    """One line of the tracer's --debug log, which the front process prints."""

    line: str


class Stopped(NamedTuple):
    """Nothing more is counted. The final report follows."""

    time: int


class Finished(NamedTuple):
    """The last message: the report, the error, or both."""

    report: Report | None
    error: Error | None


Message = Seized | Ready | Events | Programs | Snapshot | Part | Tallied | Slow | Log | Stopped | Finished


class Take(NamedTuple):
    """From the front process: a block within another has ended, and wants its report under this name."""

    key: str
    name: str


# From the front process, after the request.
GO, STOP = b"g", b"s"
