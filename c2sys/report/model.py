"""A report, field for field as in its JSON form."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NewType

from c2sys.report.histogram import Histogram
from c2sys.report.warnings import Code

SCHEMA = "c2sys/1"
OUTCOMES = ("returned", "unwound", "exited")
INCOMPLETE_STACK = "[incomplete stack]"
# In a deep stack, it stands for frames of functions that are further out too.
RECURSION = "[recursion]"
THE_SURVEY = "the survey"
# The `function` of a check on a survey.
THE_RUN = "the run"
DEFAULT_SLOWEST, MOST_SLOWEST = 10, 1000

# Every other whole number in a report is 0 or more.
Signed = NewType("Signed", int)


def _omitted(default: Any) -> Any:
    """A field that JSON leaves out while it has its default."""
    return field(default=default, metadata={"omitted": True})


@dataclass
class RunOptions:
    """The options that decide what a run counted."""

    functions: list[str]
    syscalls: str | None = None
    label: str | None = None
    follow: bool = True
    overhead: float | None = None
    label_mask: str | None = None
    spawned: bool | None = None
    debuginfod: bool | None = None
    children: bool | None = None
    # The options that made threads stop at each syscall. None where they stop whatever the options, as for a block.
    stops_for: list[str] | None = None
    # The globs of -P.
    paths: list[str] | None = None
    # How many of the slowest calls each function keeps.
    slowest: int | None = None
    # The FUNCs of --until.
    until: list[str] | None = None
    # The time of -d.
    duration_ns: int | None = None


@dataclass
class Run:
    """Where, when and how one run was made."""

    version: str
    engine: str
    arch: str
    kernel: str
    host: str
    command: list[str] | None
    pids: list[int]
    started: str
    duration_ns: int
    exit_status: int | None
    options: RunOptions
    # The words of `command`, percent-encoded, if one is not UTF-8: its \xNN could also have been typed so.
    command_bytes: list[str] | None = _omitted(None)
    # For an attach, the names of the processes that were asked for.
    programs: list[str] | None = _omitted(None)
    # How many programs each engine traced. `engine` is the one with the most.
    engines: dict[str, int] | None = None

    @property
    def stops_every_call(self) -> bool:
        """Whether it was the ptrace engine's from the start, and not just for programs that could have no other."""
        return self.engine == "ptrace" and self.options.stops_for != []


@dataclass(frozen=True)
class Caveat:
    """An entry of `warnings`."""

    code: str
    message: str
    function: str | None = None


@dataclass(frozen=True)
class Location:
    """One place where a function was found. The address is as nm prints it."""

    module: str
    symbol: str | None
    address: str


@dataclass
class SyscallTotal:
    """One kind of syscall, summed over all of a function's calls."""

    count: int = 0
    errors: int = 0
    time_ns: int = 0
    max_per_call: int = 0
    # The errors by name, and the bytes that were read or written.
    errnos: dict[str, int] | None = None
    bytes: int | None = None
    # In a survey, the parts of time_ns that were spent waiting, and with nothing to do.
    wait_ns: int = _omitted(0)
    idle_ns: int = _omitted(0)


@dataclass
class Pattern:
    """How many calls made exactly these syscalls."""

    calls: int
    syscalls: dict[str, int] | None
    other: bool = _omitted(False)


@dataclass
class ThreadRow:
    """The calls of one thread. `run` is an index into the report's runs."""

    run: int | None
    pid: int | None
    tid: int | None
    name: str | None
    calls: int
    syscall_count: int
    other: bool = _omitted(False)


@dataclass
class CommandRow:
    """The calls of the threads that have one name."""

    name: str | None
    calls: int
    syscall_count: int
    other: bool = _omitted(False)


@dataclass
class LabelRow:
    """The calls that have one label."""

    label: str | None
    calls: int
    syscall_count: int
    syscalls: dict[str, int] | None = None
    latency_ns: Histogram | None = None
    other: bool = _omitted(False)
    # The time of each kind of syscall. The rest of the latency is own time.
    syscalls_ns: dict[str, int] | None = None


@dataclass
class CauseRow:
    """What the time went on, in the calls whose latency is from `low` to `high`."""

    low: int
    high: int
    calls: int
    own_ns: int
    syscalls: dict[str, int]

    @property
    def time_ns(self) -> int:
        return self.own_ns + sum(self.syscalls.values())


@dataclass
class SyscallTime:
    """One kind of syscall in one call."""

    count: int
    time_ns: int


@dataclass
class SampleRow:
    """How often a long stretch of own code was found on one stack."""

    frames: list[str]
    count: int


@dataclass
class LongSyscall:
    """One of a call's longest syscalls, `offset_ns` after its start. A quick one has no path and no frames."""

    syscall: str
    offset_ns: int
    time_ns: int
    # None if it never returned.
    result: Signed | None
    path: str | None
    frames: list[str] | None
    # For a socket, the address at its other end.
    endpoint: str | None = _omitted(None)


@dataclass
class SlowCall:
    """One of a function's slowest calls. `cpu_ns` is the part of its own time in which it was on a CPU."""

    run: int
    pid: int
    tid: int
    started: str
    latency_ns: int
    own_ns: int
    cpu_ns: int | None
    label: str | None
    outcome: str
    syscalls: dict[str, SyscallTime]
    samples: list[SampleRow]
    longest: list[LongSyscall]


@dataclass
class UnfinishedCall:
    """A call that was still running when tracing stopped. It is in no total."""

    run: int
    pid: int
    tid: int
    elapsed_ns: int
    syscalls: dict[str, int]


@dataclass
class StackRow:
    """The syscalls of one kind that one call path made. Frames run from the outermost in."""

    frames: list[str] | None
    syscall: str | None
    count: int
    time_ns: int
    # For each frame, the lines (FILE:LINE) from which it made the next call.
    sources: list[list[str]] | None = _omitted(None)
    # In a survey, the parts of time_ns that were spent waiting, and with nothing to do.
    wait_ns: int = _omitted(0)
    idle_ns: int = _omitted(0)
    other: bool = _omitted(False)
    # In a survey, the names of some of the processes that took this path.
    commands: list[str] | None = _omitted(None)


@dataclass
class FileRow:
    """What was done to one file, socket or pipe."""

    path: str | None
    syscalls: dict[str, int]
    errnos: dict[str, int]
    bytes_read: int
    bytes_written: int
    time_ns: int
    other: bool = _omitted(False)
    # For a socket: the address at its other end, and its own if it listens there or was accepted there.
    endpoint: str | None = None
    listener: str | None = None


@dataclass
class Finding:
    """Syscalls that look like waste, with the commonest file and call path among them."""

    kind: str | None
    count: int
    path: str | None
    frames: list[str] | None
    message: str
    # What small reads or writes moved, in all.
    bytes: int = _omitted(0)
    other: bool = _omitted(False)


@dataclass
class Function:
    """Everything that was counted under one name. In each table, a row marked `other` sums what is past the cap."""

    name: str
    locations: list[Location]
    calls: int
    outcomes: dict[str, int]
    syscall_count: int
    syscalls: dict[str, SyscallTotal]
    syscalls_per_call: Histogram
    latency_ns: Histogram
    corrected_latency_ns: Histogram | None
    patterns: list[Pattern]
    threads: list[ThreadRow]
    commands: list[CommandRow]
    unfinished: list[UnfinishedCall]
    # The estimated part of latency_ns.sum that tracing added.
    tracing_ns: int | None = None
    causes: list[CauseRow] | None = None
    slowest: list[SlowCall] | None = None
    labels: list[LabelRow] | None = _omitted(None)
    stacks: list[StackRow] | None = _omitted(None)
    files: list[FileRow] | None = None
    findings: list[Finding] | None = None

    def __post_init__(self) -> None:
        self.syscalls = _commonest_first(self.syscalls)
        self.outcomes = dict.fromkeys(OUTCOMES, 0) | self.outcomes


class FunctionId(NamedTuple):
    """What tells a survey's functions apart: the name as a frame, the module's path, and a FUNC that means it."""

    name: str
    module: str
    func: str


@dataclass
class SurveyFunction:
    """The syscalls that were made while a function was on the stack. `func` names it on the command line."""

    name: str | None
    module: str | None
    func: str | None
    syscall_count: int
    syscalls: dict[str, int]
    time_ns: int = 0
    wait_ns: int = 0
    idle_ns: int | None = None
    # The time of the samples that had it on their stack. It is no part of time_ns.
    own_ns: int | None = None
    other: bool = _omitted(False)


@dataclass
class SurveyCommand(CommandRow):
    """The processes that have one name. `wall_ns` sums their lifetimes."""

    wall_ns: int | None = None


@dataclass
class SurveySample:
    """How often, and for how long, threads were found on one stack in a long stretch of their own code."""

    frames: list[str] | None
    count: int
    time_ns: int
    other: bool = _omitted(False)


@dataclass
class Survey:
    """Every syscall of a run that named no function. It knows no calls, so `calls` and `max_per_call` are 0."""

    syscall_count: int
    syscalls: dict[str, SyscallTotal]
    functions: list[SurveyFunction]
    threads: list[ThreadRow]
    commands: list[SurveyCommand]
    stacks: list[StackRow]
    files: list[FileRow] | None = None
    findings: list[Finding] | None = None
    samples: list[SurveySample] | None = None
    # The time of the syscalls in which threads had nothing to do.
    idle_ns: int | None = None
    # Long syscalls that were still under way at the end. They are in no total.
    open_waits: list[StackRow] | None = None
    # How many syscalls of each kind never returned, long or not. Budgets count them.
    unfinished: dict[str, int] | None = None
    # A sentence for each part of the run that went on out of sight, so that no budget can pass.
    unseen: list[str] | None = None
    # After a merge, the syscalls of each run, with the unfinished ones.
    by_run: list[dict[str, int]] | None = _omitted(None)

    def __post_init__(self) -> None:
        self.syscalls = _commonest_first(self.syscalls)


def _commonest_first(syscalls: dict[str, SyscallTotal]) -> dict[str, SyscallTotal]:
    """The order of keys in a file means nothing."""
    return dict(sorted(syscalls.items(), key=lambda item: (-item[1].count, item[0])))


@dataclass
class Check:
    """The verdict of one budget on one function."""

    function: str
    rule: str
    limit: float
    observed: float | None
    passed: bool
    message: str | None = _omitted(None)
    # For one that failed, if there are stacks: the call paths to look at.
    paths: list[str] | None = _omitted(None)

    @property
    def failure(self) -> list[str]:
        """The lines that say why it failed."""
        return [self.message or self.rule, *(f"    {path}" for path in self.paths or ())]


@dataclass
class ProfileRow:
    """The samples whose innermost frame was in one function."""

    command: str | None
    module: str | None
    function: str | None
    samples: int
    other: bool = _omitted(False)


@dataclass
class ProfileStack:
    """The samples that had one stack."""

    command: str | None
    frames: list[str] | None
    samples: int
    other: bool = _omitted(False)
    # For each frame, the lines that it was at, if it is Python's.
    sources: list[list[str]] | None = _omitted(None)


@dataclass
class Profile:
    """The CPU samples of --profile."""

    hz: int
    samples: int
    lost: int
    user: list[ProfileRow]
    kernel: list[ProfileRow]
    stacks: list[ProfileStack]


@dataclass
class Report:
    """What one or more runs found. `report["name"]` is the entry of one function. c2sys.Report builds on it."""

    runs: list[Run]
    warnings: list[Caveat]
    functions: list[Function]
    checks: list[Check] = field(default_factory=list)
    profile: Profile | None = _omitted(None)
    survey: Survey | None = None

    def __getitem__(self, name: str) -> Function:
        for function in self.functions:
            if function.name == name:
                return function
        raise KeyError(f"the report has no function {name!r}; it has {', '.join(self) or 'none'}")

    def __iter__(self) -> Iterator[str]:
        return (function.name for function in self.functions)

    def entries(self) -> Iterator[tuple[str | None, str, Function | Survey]]:
        """Yield each part that can have stacks and files: its function's name, what a warning calls it, and itself."""
        yield from ((function.name, function.name, function) for function in self.functions)
        if self.survey:
            yield None, THE_SURVEY, self.survey

    @property
    def reservations(self) -> list[Caveat]:
        """The warnings that say what the checks did not cover, and so belong beside their verdicts."""
        judged = {None, *(check.function for check in self.checks)} if self.checks else set()
        return [each for each in self.warnings if each.code in (Code.SPAWNED, Code.BUDGET) and each.function in judged]

    @property
    def passed(self) -> bool:
        """Whether every entry of `checks` passed."""
        return all(check.passed for check in self.checks)
