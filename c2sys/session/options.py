"""Everything that a run can be asked, checked before anything is touched."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any, TextIO, TypeAlias

from c2sys.base.units import MILLISECOND, parse_duration
from c2sys.errors import UsageError
from c2sys.probes.labels.syntax import parse_label
from c2sys.protocol.request import Request
from c2sys.report.budget import Budget, parse_budget
from c2sys.symbols.spec import Spec
from c2sys.syscalls.selection import parse_selection

PathLike: TypeAlias = str | os.PathLike[str]
Stream: TypeAlias = int | IO[Any] | None

ENGINES = ("ptrace", "bpf")
DEFAULT_HZ, HIGHEST_HZ = 997, 20_000
SHORTEST_INTERVAL = 10 * MILLISECOND
LARGEST_PID = 1 << 22
_NEEDS_STOPS = {
    "tree": "it needs a stop at each syscall, to unwind the stack",
    "flow": "it needs every nested entry and syscall as an event",
    "verbose": "it needs a stop at each syscall, to read the arguments",
    "timeline": "it needs every syscall as an event",
    "overhead": "that engine is cheap enough to trace every call",
}


@dataclass
class Options:
    """The fields are the command line's long options, and the keywords of c2sys.trace."""

    functions: Sequence[str] = ()
    pids: Sequence[int] = ()
    command: Sequence[PathLike] | None = None
    children: bool = False
    follow: bool = True
    duration: str | float | None = None
    count: int | None = None
    syscalls: str | None = None
    label: str | None = None
    tree: bool = False
    profile: bool = False
    hz: int | None = None
    engine: str = "ptrace"
    overhead: float | None = None

    output: PathLike | TextIO | int | None = None
    quiet: bool = False
    verbose: bool = False
    flow: bool = False
    min_syscalls: int | None = None
    min_latency: str | float | None = None
    interval: str | float | None = None
    json: PathLike | None = None
    folded: PathLike | None = None
    html: PathLike | None = None
    timeline: PathLike | None = None
    metrics: PathLike | None = None

    max: str | int | Sequence[str | int] = ()
    baseline: PathLike | None = None
    max_growth: float | None = None

    # For the command, as in subprocess.
    stdin: Stream = None
    stdout: Stream = None
    stderr: Stream = None
    cwd: PathLike | None = None
    env: Mapping[str, str] | None = None

    def budgets(self) -> list[Budget]:
        return [parse_budget(each) for each in ([self.max] if isinstance(self.max, str | int) else self.max)]

    def request(self) -> Request:
        self._check_target()
        self._check_numbers()
        self._check_engine()
        self._check_functions()
        wants_picture = self.folded is not None or (self.html is not None and self.engine == "ptrace")
        return Request(
            functions=tuple(dict.fromkeys(self.functions)),
            pids=tuple(self.pids),
            is_command=self.command is not None,
            children=self.children,
            follow=self.follow,
            count=self.count,
            syscalls=self.syscalls,
            label=self.label,
            duration_ns=None if self.duration is None else parse_duration(self.duration),
            tree=self.tree or (wants_picture and not self.profile),
            engine=self.engine,
            overhead=self.overhead,
            interval_ns=self._interval(),
            lines=self.output is not None and not (self.quiet or self.flow),
            min_syscalls=int(self.min_latency is None) if self.min_syscalls is None else self.min_syscalls,
            min_latency_ns=parse_duration(self.min_latency or 0),
            verbose=self.verbose and not self.flow,
            flow=self.flow,
            timeline=self.timeline is not None,
            windows=self.profile,
        )

    def _interval(self) -> int | None:
        interval = None if self.interval is None else parse_duration(self.interval)
        _require(interval is None or interval >= SHORTEST_INTERVAL, "--interval must be at least 10ms; try 1s")
        return interval

    def _check_target(self) -> None:
        _require(
            bool(self.pids) or self.command is not None,
            "nothing to trace; try c2sys -p PID FUNC, or c2sys FUNC -- COMMAND",
        )
        _require(not self.pids or self.command is None, "cannot both attach and run a command; give -p or --, not both")
        _require(
            self.command is None or (len(self.command) > 0 and not isinstance(self.command, str)),
            "the command must be a program and its arguments; try c2sys FUNC -- ./program",
        )
        _require(not self.children or bool(self.pids), "--children needs -p; a command's children are followed anyway")
        for pid in self.pids:
            _require(
                0 < pid <= LARGEST_PID, f"cannot attach to {pid}: there is no such process; find its id with pgrep"
            )

    def _check_numbers(self) -> None:
        _require(self.count is None or self.count > 0, "--count must be at least 1")
        _require((self.min_syscalls or 0) >= 0, "--min-syscalls must be 0 or more")
        _require(self.hz is None or self.profile, "--hz sets the rate of --profile; add that")
        _require(self.hz is None or 0 < self.hz <= HIGHEST_HZ, f"--hz must be from 1 to {HIGHEST_HZ}; try {DEFAULT_HZ}")
        _require(self.overhead is None or 0 < self.overhead < math.inf, "--overhead must be above 0 percent; try 5")
        _require(
            not (self.quiet and (self.verbose or self.flow)), "-q prints no lines, so -v and -F would show nothing"
        )
        _require(
            not self.flow or (self.min_syscalls is None and self.min_latency is None),
            "-F prints a call before its end is known, so --min-syscalls and --min-latency cannot apply; try -v",
        )
        self.check_growth()

    def check_growth(self) -> None:
        _require(self.max_growth is None or self.baseline is not None, "--max-growth needs --baseline FILE; add that")
        _require(self.max_growth is None or 0 <= self.max_growth < math.inf, "--max-growth must be 0 or more; try 10")

    def _check_engine(self) -> None:
        _require(self.engine in ENGINES, f"there is no engine {self.engine!r}; try ptrace or bpf")
        reasons = _NEEDS_STOPS | (
            {"profile": "it needs every call's start and end as events"}
            if self.profile
            else {"folded": _NEEDS_STOPS["tree"]}
        )
        for name, reason in reasons.items() if self.engine == "bpf" and self.functions else ():
            _require(
                getattr(self, name) in (None, False),
                f"--engine bpf cannot honour --{name}: {reason}; use the ptrace engine for it",
            )

    def _check_functions(self) -> None:
        _require(bool(self.functions) or self.profile, "no function was named; try c2sys -p PID FUNC, or --profile")
        for name in (
            "count",
            "syscalls",
            "label",
            "tree",
            "flow",
            "verbose",
            "timeline",
            "overhead",
            "baseline",
            "max",
        ):
            _require(
                bool(self.functions) or getattr(self, name) in (None, False, (), []),
                f"--{name} is about a function's calls; name a FUNC",
            )
        for function in self.functions:
            Spec(function)
        if self.label is not None:
            parse_label(self.label)
        selection, budgets = parse_selection(self.syscalls), self.budgets()
        for budget in budgets:
            budget.require_counted(selection)
        _require(
            self.overhead is None or not (budgets or self.max_growth is not None),
            "cannot decide a budget from a sample of calls; drop --overhead",
        )


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise UsageError(message)
