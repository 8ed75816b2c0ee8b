"""What passes between the tracer and the front process. Times are CLOCK_MONOTONIC, in nanoseconds."""

from typing import NamedTuple

from c2sys.errors import Error
from c2sys.report.model import Report

# In place of an outcome, for a call that was still running when tracing stopped.
UNFINISHED = "unfinished"


class SyscallEnded(NamedTuple):
    pid: int
    tid: int
    depth: int
    name: str
    arguments: str
    result: int | None  # None if it never returned.
    start: int
    elapsed: int
    goroutine: int = 0


class CallEnded(NamedTuple):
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
    pids: list[int]
    places: int
    awaited: list[str]


class Events(NamedTuple):
    events: list[Event]
    dropped: int
    # No later message holds an event from before this time.
    complete_until: int


class Snapshot(NamedTuple):
    report: Report


class Slow(NamedTuple):
    """Stops are taking most of the target's time."""

    delay: int
    elapsed: int


class Stopped(NamedTuple):
    """Nothing more is counted. The final report follows."""

    time: int


class Finished(NamedTuple):
    report: Report | None
    error: Error | None


Message = Seized | Ready | Events | Snapshot | Slow | Stopped | Finished

# From the front process, after the request.
GO, STOP = b"g", b"s"
