"""Everything that a run can be asked, checked before anything is touched."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any, TextIO, TypeAlias

from c2sys.base.text import alternatives, from_system
from c2sys.base.units import MILLISECOND, SECOND, parse_duration
from c2sys.engines.catalog import AUTO, BPF, INLINE, PTRACE, Capabilities, choices, engines
from c2sys.errors import UsageError
from c2sys.labels.syntax import parse_label
from c2sys.protocol.request import Mode, Request
from c2sys.python import python_functions
from c2sys.report.budget import Budget, parse_budget
from c2sys.report.model import DEFAULT_SLOWEST, MOST_SLOWEST
from c2sys.symbols.spec import Spec
from c2sys.syscalls.selection import parse_selection

PathLike: TypeAlias = str | os.PathLike[str]
Stream: TypeAlias = int | IO[Any] | None

DEFAULT_HZ, HIGHEST_HZ = 997, 20_000
SHORTEST_INTERVAL = 10 * MILLISECOND
LARGEST_PID = 1 << 22
_ABOUT_LINES = ("flow", "verbose", "failed_only", "timeline")
_ABOUT_CALLS = ("count", "label", "until", "spawned")
_ABOUT_SYSCALLS = ("syscalls", "path", "tree", "files", "overhead", "baseline", "max")


@dataclass
class Options:
    """Holds what a run is asked. The fields are the command line's long options, and the keywords of c2sys.trace."""

    functions: Sequence[str] = ()
    pids: Sequence[int] = ()
    command: Sequence[PathLike] | None = None
    # For a block, the thread that runs it.
    thread: int | None = None
    children: bool = False
    follow: bool = True
    until: Sequence[str] = ()
    spawned: bool = False
    duration: str | float | None = None
    count: int | None = None
    syscalls: str | None = None
    path: Sequence[str] = ()
    label: str | None = None
    label_mask: str | None = None
    # Each --label that a later one has replaced.
    earlier_labels: Sequence[str] = ()
    tree: bool = False
    files: bool = False
    slowest: int | None = None
    profile: bool = False
    hz: int | None = None
    engine: str = AUTO
    overhead: float | None = None
    debuginfod: bool = False
    debug: bool = False

    output: PathLike | TextIO | int | None = None
    quiet: bool = False
    verbose: bool = False
    failed_only: bool = False
    flow: bool = False
    min_syscalls: int | None = None
    min_latency: str | float | None = None
    interval: str | float | None = None
    top: bool = False
    json: PathLike | None = None
    folded: PathLike | None = None
    html: PathLike | None = None
    timeline: PathLike | None = None
    metrics: PathLike | None = None

    max: str | int | Sequence[str | int] = ()
    baseline: PathLike | None = None
    max_growth: float | None = None
    no_new_syscalls: bool = False

    # For the command, as in subprocess.
    stdin: Stream = None
    stdout: Stream = None
    stderr: Stream = None
    cwd: PathLike | None = None
    env: Mapping[str, str] | None = None

    def budgets(self) -> list[Budget]:
        return [parse_budget(each) for each in ([self.max] if isinstance(self.max, str | int) else self.max)]

    @property
    def command_words(self) -> list[str]:
        return [os.fspath(word) for word in self.command or ()]

    @property
    def mode(self) -> Mode:
        return Mode.CALLS if self.functions else Mode.PROFILE if self.profile else Mode.SURVEY

    @property
    def most_slowest(self) -> int:
        return DEFAULT_SLOWEST if self.slowest is None else self.slowest

    @property
    def shows_top(self) -> bool:
        """Like all text, the live view is made only if it has somewhere to go."""
        return self.top and self.output is not None

    @property
    def has_budgets(self) -> bool:
        """Whether the run can fail a check, by --max or against its baseline."""
        return bool(self.budgets()) or self.is_held_to_baseline

    @property
    def judges_the_run(self) -> bool:
        return self.mode is Mode.SURVEY and self.has_budgets

    @property
    def duration_ns(self) -> int | None:
        return None if self.duration is None else parse_duration(self.duration)

    @property
    def is_held_to_baseline(self) -> bool:
        return self.max_growth is not None or self.no_new_syscalls

    @property
    def may_sample(self) -> bool:
        """Whether --overhead could be added."""
        is_refused = self.has_budgets or self.top or self.until or python_functions(self.functions)
        return self.overhead is None and not is_refused and "overhead" not in self._ablest_engine.refusals

    @property
    def resolved_engine(self) -> str:
        """The engine that the tracer is asked for. It is "auto" only if the inline engine can honour the options."""
        return PTRACE if self.engine == AUTO and self.stops_for() != [] else self.engine

    def stops_for(self) -> list[str] | None:
        """Name the options without which no thread need stop at each syscall, or return None if it must anyway."""
        if self.mode is Mode.PROFILE or self.thread:
            return None
        if not self._ablest_engine.stops_threads:
            return []
        names = self._refused_by(engines()[INLINE])
        return [*map(_option, names), *([] if self.engine == AUTO else [f"--engine {self.engine}"])]

    def avoidable_stops(self) -> list[str] | None:
        """Return `stops_for`, for a hint. No option at all means that the bpf engine would do without stops."""
        is_refused = self.mode is Mode.SURVEY or python_functions(self.functions) or self._refused_by(engines()[BPF])
        return self.stops_for() or (None if is_refused else self.stops_for())

    @property
    def _ablest_engine(self) -> Capabilities:
        """The default can do whatever the ptrace engine can."""
        return engines()[PTRACE if self.engine == AUTO else self.engine]

    def _refused_by(self, engine: Capabilities) -> list[str]:
        """Return the options given that the engine cannot honour. With --profile, --folded shows the samples."""
        given = [name for name in engine.refusals if getattr(self, name, None) not in (None, False, (), [])]
        return [name for name in given if not (name == "folded" and self.profile)]

    def _has_tree(self) -> bool:
        """A picture needs stacks: the profile's, or else the tree's. A page does without if it must."""
        wants_picture = self.folded is not None or (
            self.html is not None and "tree" not in self._ablest_engine.refusals
        )
        return self.tree or self.files or (wants_picture and not self.profile)

    def request(self) -> Request:
        """Check every option, and return what the tracer needs of them. Raises UsageError."""
        self._check_target()
        self._check_numbers()
        self._check_top()
        self._check_engine()
        self._check_functions()
        self._check_label()
        self._check_python()
        return Request(
            functions=tuple(dict.fromkeys(self.functions)),
            mode=self.mode,
            debug=self.debug,
            pids=tuple(self.pids),
            is_command=self.command is not None,
            outlasts_command=self.judges_the_run,
            thread=self.thread,
            children=self.children,
            follow=self.follow,
            count=self.count,
            syscalls=self.syscalls,
            paths=self._globs(),
            label=self.label,
            label_mask=self.label_mask,
            until=tuple(dict.fromkeys(self.until)),
            spawned=self.spawned,
            debuginfod=self.debuginfod,
            duration_ns=self.duration_ns,
            tree=self.mode is Mode.CALLS and self._has_tree(),
            files=self.files,
            engine=self.resolved_engine,
            overhead=self.overhead,
            interval_ns=self._interval(),
            slowest=self.most_slowest,
            top=self.shows_top,
            lines=bool(self.functions) and self.output is not None and not (self.quiet or self.flow or self.top),
            min_syscalls=int(self.min_latency is None) if self.min_syscalls is None else self.min_syscalls,
            min_latency_ns=parse_duration(self.min_latency or 0),
            verbose=(self.verbose or self.failed_only) and not self.flow,
            failed_only=self.failed_only,
            flow=self.flow,
            timeline=self.timeline is not None,
            windows=self.profile,
        )

    def _globs(self) -> tuple[str, ...]:
        """Return each glob of -P also without its links, since a descriptor's path has none."""
        _require(all(self.path), "-P needs a path or a glob; try -P '*.log'")
        anchored = [os.path.join(self.cwd or "", glob) for glob in self.path if glob.startswith(("/", "./", "../"))]
        return tuple(dict.fromkeys([*self.path, *map(os.path.abspath, anchored), *map(os.path.realpath, anchored)]))

    def _interval(self) -> int | None:
        default = SECOND if self.top else None
        interval = default if self.interval is None else parse_duration(self.interval)
        _require(interval is None or interval >= SHORTEST_INTERVAL, "--interval must be at least 10ms; try 1s")
        return interval

    def _check_target(self) -> None:
        _require(
            bool(self.pids) or self.command is not None,
            "nothing to trace; try c2sys -- COMMAND or c2sys -p PID for a survey, or c2sys -p PID FUNC",
        )
        _require(not self.pids or self.command is None, "cannot both attach and run a command; give -p or --, not both")
        _require(
            self.command is None or (len(self.command) > 0 and not isinstance(self.command, str)),
            "the command must be a program and its arguments; try c2sys FUNC -- ./program",
        )
        _require(self.follow or not self.spawned, "--spawned counts children, which --no-follow lets go; drop one")
        _require(not self.children or bool(self.pids), "--children needs -p; a command's children are followed anyway")
        for pid in self.pids:
            _require(
                0 < pid <= LARGEST_PID, f"cannot attach to {pid}: there is no such process; find its id with pgrep"
            )

    def _check_numbers(self) -> None:
        _require(self.count is None or self.count > 0, "--count must be at least 1")
        self.check_slowest()
        _require((self.min_syscalls or 0) >= 0, "--min-syscalls must be 0 or more")
        _require(self.hz is None or self.profile, "--hz sets the rate of --profile; add that")
        _require(self.hz is None or 0 < self.hz <= HIGHEST_HZ, f"--hz must be from 1 to {HIGHEST_HZ}; try {DEFAULT_HZ}")
        _require(self.overhead is None or 0 < self.overhead < math.inf, "--overhead must be above 0 percent; try 5")
        _require(
            not (self.quiet and (self.verbose or self.failed_only or self.flow)),
            "-q prints no lines, so -v, -Z and -F would show nothing",
        )
        _require(
            not self.flow or (self.min_syscalls is None and self.min_latency is None),
            "-F prints a call before its end is known, so --min-syscalls and --min-latency cannot apply; try -v",
        )
        self.check_growth()

    def check_slowest(self) -> None:
        _require(0 <= self.most_slowest <= MOST_SLOWEST, f"--slowest must be from 0 to {MOST_SLOWEST}; try 20")

    def _check_top(self) -> None:
        if not self.top:
            return
        for name in ("flow", "verbose", "failed_only", "min_syscalls"):
            is_absent = getattr(self, name) is None or getattr(self, name) is False
            _require(is_absent, f"--top prints no line per call, so {_option(name)} would show nothing; drop one")
        _require(self.mode is not Mode.PROFILE, "--top has no rows for a profile alone; name a FUNC, or drop --profile")
        _require(self.overhead is None, "--top cannot tell rates from a sample of calls; drop --overhead")

    def check_growth(self) -> None:
        _require(self.max_growth is None or self.baseline is not None, "--max-growth needs --baseline FILE; add that")
        _require(
            not self.no_new_syscalls or self.baseline is not None, "--no-new-syscalls needs --baseline FILE; add that"
        )
        _require(self.max_growth is None or 0 <= self.max_growth < math.inf, "--max-growth must be 0 or more; try 10")

    def _check_engine(self) -> None:
        _require(self.engine in choices(), f"there is no engine {self.engine!r}; try {alternatives(choices())}")
        engine = self._ablest_engine
        if self.mode is Mode.SURVEY and (reason := engine.refusals.get("survey")):
            raise UsageError(f"--engine {self.engine} cannot make a survey: {reason}; drop --engine, or name a FUNC")
        if self.mode is not Mode.PROFILE and (refused := self._refused_by(engine)):
            name = refused[0]
            able = PTRACE if self._refused_by(engines()[INLINE]) else INLINE
            advice = f"drop --engine, and the {able} engine will do it"
            raise UsageError(f"--engine {self.engine} cannot honour {_option(name)}: {engine.refusals[name]}; {advice}")

    def _check_functions(self) -> None:
        for name in (*_ABOUT_CALLS, *_ABOUT_LINES, *(() if self.mode is Mode.SURVEY else _ABOUT_SYSCALLS)):
            is_absent = getattr(self, name) in (None, (), []) or getattr(self, name) is False
            _require(self.mode is Mode.CALLS or is_absent, f"{_option(name)} is about a function's calls; name a FUNC")
        for function in (*self.functions, *self.until):
            Spec(function)
        _require(self.overhead is None or not self.until, "--overhead would miss the ends that --until names; drop one")
        selection = parse_selection(self.syscalls)
        for budget in self.budgets():
            budget.require_counted(selection)
            if self.mode is Mode.SURVEY:
                budget.require_fit_for_a_run(bool(self.path))
        _require(
            self.follow or not self.judges_the_run,
            "cannot judge a whole run with --no-follow, which leaves out its children; drop that, or name a FUNC",
        )
        _require(
            self.overhead is None or not self.has_budgets,
            "cannot decide a budget from a sample of calls; drop --overhead",
        )

    def _check_python(self) -> None:
        if self.thread or not (named := python_functions(self.functions)):
            return
        cannot = f"cannot trace {from_system(named[0])}"
        _require(self.engine != BPF, f"{cannot} with --engine {self.engine}; drop --engine")
        for name in ("label", "overhead"):
            _require(getattr(self, name) is None, f"{cannot} with {_option(name)}, which needs a native function")

    def _check_label(self) -> None:
        if self.label is not None:
            parse_label(self.label)
        if self.label_mask is not None:
            _require(self.label is not None, "--label-mask folds the labels that --label gives; add that")
            from c2sys.labels.mask import Mask  # Here, for start-up time.

            Mask(self.label_mask)


def _option(name: str) -> str:
    return "--" + name.replace("_", "-")


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise UsageError(message)
