"""What an engine has seen, in the form in which every analysis takes it.

A record has a count. The ptrace engine sends one call or syscall at a time, and an engine that counts in the target
sends the sum of many that were alike. Times are nanoseconds of CLOCK_MONOTONIC.
"""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from c2sys.base.units import MICROSECOND, MILLISECOND
from c2sys.protocol.messages import Flow, Window
from c2sys.report.histogram import Histogram
from c2sys.report.model import Caveat, FunctionId, Signed
from c2sys.report.sums import SyscallCount
from c2sys.symbols.binary import Binary
from c2sys.symbols.script_frame import ScriptFrame
from c2sys.syscalls.arguments import Argument
from c2sys.syscalls.files import Access, File

# As in the core. A syscall is slow if it takes so long that explaining it adds next to nothing.
MOST_LONGEST, SLOW_SYSCALL = 4, 200 * MICROSECOND
_MOST_SAMPLED_STACKS = 500
_SHORTEST_OPEN_WAIT = 20 * MILLISECOND


class Needs(enum.Flag):
    """What an analysis wants captured beyond the calls, which it always gets. Each adds to the cost of tracing."""

    NOTHING = 0
    # A record of each syscall of a call, with its stack, with its files, or with its `Invocation`.
    STACKS = enum.auto()
    FILES = enum.auto()
    ARGUMENTS = enum.auto()
    # The same for every syscall of every thread, in place of any calls.
    EVERY_SYSCALL = enum.auto()


class Caller(NamedTuple):
    """The thread that has made a call or a syscall."""

    pid: int
    tid: int
    thread_name: str
    command: str
    # The goroutine that it was running, or 0.
    goroutine: int = 0


class Frame(NamedTuple):
    """One function on a stack."""

    name: str
    # Where it is in the code, for looking up its line. A survey's native frames have none.
    place: tuple[Binary, int] | ScriptFrame | None = None
    # In a survey, the function as it could be traced.
    function: FunctionId | None = None
    # Why its name says less than it might, and what to do about that.
    caveats: tuple[Caveat, ...] = ()


class Stack:
    """A call path, the outermost frame first. Engines reuse the object for a path, so it is a quick key."""

    __slots__ = ("frames", "names")

    def __init__(self, frames: tuple[Frame, ...], names: tuple[str, ...] | None = None) -> None:
        self.frames = frames
        self.names = names or tuple([frame.name for frame in frames])


EMPTY_STACK = Stack(())


class TimedSyscall(NamedTuple):
    """One of a call's longest syscalls. Only a slow one has its stack taken, and its file named."""

    time: int
    name: str
    # From the call's start to its own.
    offset: int
    result: Signed | None
    stack: Stack | None = None
    file: File | None = None


_TIME = attrgetter("time")


class Samples(dict[tuple[str, ...], int]):
    """Counts the samples of one call by the names of their frames."""

    def add(self, stack: Stack) -> None:
        """Once there are too many stacks, a new one counts for the traced function itself."""
        if names := stack.names if stack.names in self or len(self) < _MOST_SAMPLED_STACKS else stack.names[:1]:
            self[names] = self.get(names, 0) + 1


class Sample(NamedTuple):
    """Where a survey has found a thread that had made no syscall for a while."""

    caller: Caller
    stack: Stack
    # The time in its own code that this sample stands for.
    time_ns: int


def is_long_wait(unfinished: "Syscalls") -> bool:
    """Say whether a syscall that has not ended tells where a thread was held up."""
    return unfinished.time_ns >= _SHORTEST_OPEN_WAIT and bool(unfinished.stacks[0].frames)


class Lifetime(NamedTuple):
    """A piece of the life of one of a survey's processes, under one name. The first piece has no time."""

    pid: int
    command: str
    time_ns: int
    # This life has just begun with an exec.
    is_command: bool = False
    has_ended: bool = False
    # The survey of a command has ended, and the process has not.
    lives_on: bool = False


@dataclass(eq=False, slots=True, weakref_slot=True)
class Call:
    """One call of a traced function, or `count` calls that made the same syscalls. It is filled in while it runs."""

    function: str
    caller: Caller
    start: int
    label: str | None = None
    # By name. A row has the count in one call, and the errors, bytes and time in all of them.
    syscalls: dict[str, SyscallCount] = field(default_factory=dict)
    # The syscalls that are in those rows already, but whose own records have not been sent, since they are under way.
    unsettled: set["Syscalls"] = field(default_factory=set)
    count: int = 1
    outcome: str = ""
    # None in a sum, whose latencies follow as a histogram.
    latency: int | None = None
    # How many bits the latency has, which is its row of the histogram. The calls of a sum all have as many.
    latency_bits: int = 0
    # Whether the thread was stopped at each syscall, and then how much of the latency that caused, if it is known.
    was_stopped: bool = False
    delay: int | None = None
    # When it truly began, if `start` has been moved on to leave c2sys's own work out of the latency.
    began: int | None = None
    # It has been sent, so a syscall that ends later is no longer its own.
    is_sent: bool = False
    # What explains it, should it be among the slowest. A syscall must take longer than `shortest` to be in `longest`.
    longest: Sequence[TimedSyscall] = ()
    shortest: int = 0
    samples: Samples | None = None
    # The part of its own time in which it was on a CPU, if that is known.
    on_cpu: int | None = None

    def note_longest(self, syscall: TimedSyscall) -> None:
        self.longest = longest = sorted([*self.longest, syscall], key=_TIME, reverse=True)[:MOST_LONGEST]
        self.shortest = longest[-1].time if len(longest) == MOST_LONGEST else 0

    def drop_longest(self, name: str, time: int) -> None:
        """Take back a syscall that was thought to have ended, and goes on."""
        self.longest = [each for each in self.longest if (each.name, each.time) != (name, time)]
        self.shortest *= len(self.longest) == MOST_LONGEST

    @property
    def syscall_times(self) -> dict[str, int]:
        return {name: row.time_ns for name, row in self.syscalls.items()}

    @property
    def syscall_count(self) -> int:
        return sum([row.count for row in self.syscalls.values()])

    def end(self, outcome: str, now: int) -> "Call":
        self.outcome = outcome
        self.latency = max(now - self.start, 0)
        self.latency_bits = self.latency.bit_length()
        return self


class Invocation(NamedTuple):
    """What it takes to show a single syscall as a line, or on a timeline."""

    arguments: tuple[Argument, ...]
    start: int
    # How many traced frames were open around it.
    depth: int
    # It has been sent before, for another of the calls that it counts for.
    is_repeat: bool = False


@dataclass(eq=False, slots=True)
class Syscalls:
    """One syscall that has ended, or `count` that were alike in all but their times and results.

    A count of -1 takes an earlier record back, but for its time: tracing had broken that syscall, and it runs again.
    """

    name: str
    # A sum has only the pid. In a survey, `Sink.add_share` then says whose they were.
    caller: Caller
    # The open calls that it counts for, and the stack from each down to it. A survey has no calls, and one stack.
    calls: Sequence[Call] = ()
    stacks: Sequence[Stack] = ()
    files: Sequence[Access] = ()
    invocation: Invocation | None = None
    count: int = 1
    time_ns: int = 0
    # The errno that each failed with, or 0.
    error: int = 0
    # The sum of their results. None if they failed, or never returned.
    result: int | None = None
    # The time was spent waiting for something else to happen. Only a survey tells.
    is_wait: bool = False
    # The socket, pipe or terminal on which such a transfer has waited, if that is known.
    waited_on: File | None = None
    # In place of `calls`: they are summed over calls of this function that have ended, and have one stack.
    function: str | None = None
    # In such a sum, each of those calls has looked its file up three times or more.
    is_repeated: bool = False

    def paths(self) -> list[tuple[Call | None, Stack]]:
        """Return each call that is still open with its stack, or None with the stack of a sum or of a survey."""
        if len(self.stacks) == 1:  # As nearly always.
            call = self.calls[0] if self.calls else None
            return [] if call and call.is_sent else [(call, self.stacks[0])]
        return [(call, stack) for call, stack in zip(self.calls, self.stacks, strict=False) if not call.is_sent]


class Sink:
    """Takes the records of a run. As it stands it drops them, so a subclass overrides only what it has a use for."""

    def add_syscalls(self, syscalls: Syscalls) -> None:
        """Take syscalls that have ended, before their calls. They come only for `Needs`, and the record is reused."""

    def add_share(self, caller: Caller, count: int) -> None:
        """Take how many of a survey's syscalls one thread has made, of those that came as sums."""

    def add_open_wait(self, syscall: Syscalls) -> None:
        """Take a syscall that was under way when its thread or the survey ended. It is in no total."""

    def add_lifetime(self, lifetime: Lifetime) -> None:
        """Take time for which a process of a survey has lived."""

    def add_calls(self, calls: Call) -> None:
        """Take calls that have ended. Each call is in exactly one of these records."""

    def add_single_call(self, call: Call) -> None:
        """Take one call with its start and its latency, to show it. It is counted by `add_calls`, perhaps in a sum.

        The ptrace engine sends every call here. The others send only those that get a line, and may sum the kinds of
        syscall that took the least time in a row with no name.
        """

    def wants_slow_call(self, function: str, latency: int) -> bool:
        """Say whether such a call would be among the slowest, and so is worth all that explains it."""
        return False

    def add_slow_call(self, call: Call) -> None:
        """Take, with all that explains it, a call that is counted in a sum and may be among the slowest."""

    def add_sample(self, sample: Sample) -> None:
        """Take a sample of a survey. Those of a call come with the call."""

    def add_unfinished(self, call: Call) -> None:
        """Take a call that was still running when tracing stopped."""

    def add_latencies(self, function: str, latencies: Histogram) -> None:
        """Take the latencies of calls that came as sums. They all have the same number of bits."""

    def add_label_latencies(self, function: str, label: str | None, latencies: Histogram) -> None:
        """Take the same latencies again, by the label of their calls. An engine may lack room for some labels."""

    def add_tracing_time(self, function: str, ns: int) -> None:
        """Take the time that stops have added to calls which are not marked as stopped."""

    def add_event(self, event: Flow | Window) -> None:
        """Take the start or the end of a frame, for -F, or of a thread's time in calls, for --profile."""
