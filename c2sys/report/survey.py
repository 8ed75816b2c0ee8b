"""Running totals of a survey, for a live run and for saved reports."""

from collections import Counter
from collections.abc import Iterator
from operator import attrgetter

from c2sys.report.files import FileTally, merged
from c2sys.report.model import THE_SURVEY, Caveat, FunctionId, Survey, SurveyCommand, SurveyFunction, SurveySample
from c2sys.report.sums import CallerTally, Cost, Costs, Stacks, SyscallTotals, add_counts, commonest_first
from c2sys.report.table import CAPS, ROOM, Table


def counts_of(survey: Survey) -> dict[str, int]:
    """Return the syscalls that a budget counts. Those still under way are among them, as in an unfinished call."""
    counts = Counter({name: row.count for name, row in survey.syscalls.items()})
    return dict(counts + Counter(survey.unfinished))


def counts_by_run(survey: Survey) -> list[dict[str, int]]:
    return survey.by_run or [counts_of(survey)]


class Caused:
    """The syscalls that were made, and the samples that were taken, while one function was on the stack."""

    __slots__ = ("idle_ns", "own_ns", "syscalls", "time_ns", "wait_ns")

    def __init__(self) -> None:
        self.syscalls: dict[str, int] = {}
        self.time_ns = self.wait_ns = self.idle_ns = self.own_ns = 0

    @property
    def weight(self) -> tuple[int, int]:
        return sum(self.syscalls.values()), self.own_ns

    def add(self, syscall: str, cost: Cost) -> None:
        self.syscalls[syscall] = self.syscalls.get(syscall, 0) + cost.count
        self.time_ns += cost.time_ns
        self.wait_ns += cost.wait_ns

    def absorb(self, other: "Caused | SurveyFunction") -> None:
        add_counts(self.syscalls, other.syscalls)
        self.time_ns += other.time_ns
        self.wait_ns += other.wait_ns
        self.idle_ns += other.idle_ns or 0
        self.own_ns += other.own_ns or 0


class SurveyTally(CallerTally):
    """The totals so far. `finish` makes the Survey, and may be called at any time."""

    def __init__(self, files: bool = False, room: int = ROOM) -> None:
        super().__init__(room)
        self.syscalls = SyscallTotals()
        self.files = FileTally(room) if files else None
        self._stacks = Stacks(room, keeps_slow=True)
        self.open_waits = Stacks(room, keeps_slow=True)
        self.samples: Costs[tuple[str, ...]] = Costs(CAPS["samples"], Cost, room, attrgetter("time_ns"))
        self.functions: Table[FunctionId, Caused] = Table(
            CAPS["functions"], Caused, room, lambda row: row.time_ns + row.own_ns
        )
        self.commands.time_of = attrgetter("wall_ns")
        # A report from before samples, idle time and lifetimes leaves all three unknown in a merge.
        self._knows_times = True
        self.unfinished = Counter[str]()
        self.unseen: dict[str, None] = {}
        self._by_run: list[dict[str, int]] = []
        # An older report tells neither what it has missed, nor its runs apart.
        self._knows_runs = True

    def absorb(self, survey: Survey, first_run: int) -> None:
        self._knows_times &= survey.samples is not None
        self._knows_runs &= survey.unseen is not None
        self.unseen |= dict.fromkeys(survey.unseen or ())
        self.unfinished.update(survey.unfinished)
        self._by_run += counts_by_run(survey)
        self.syscalls.absorb(survey.syscalls)
        self.absorb_callers(survey.threads, [], first_run)
        for command in survey.commands:
            self.commands.add(command.name, 0, command.syscall_count).wall_ns += command.wall_ns or 0
        self.files = merged(self.files, survey.files, survey.findings)
        self._stacks.absorb_rows(survey.stacks)
        self.open_waits.absorb_rows(survey.open_waits or ())
        for sample in survey.samples or ():
            self.samples.add(tuple(sample.frames) if sample.frames else None, sample.count, sample.time_ns)
        for row in survey.functions:
            key = FunctionId(row.name, row.module, row.func) if row.name and row.module and row.func else None
            self.functions.row(key).absorb(row)

    def caveats(self) -> Iterator[Caveat]:
        yield from self.threads.caveats(THE_SURVEY, "threads")
        yield from self.commands.caveats(THE_SURVEY, "commands")
        yield from self._stacks.caveats(THE_SURVEY, "stacks")
        yield from self.samples.caveats(THE_SURVEY, "samples")
        yield from self.functions.caveats(THE_SURVEY, "functions")
        if self.files:
            yield from self.files.caveats(THE_SURVEY, None)

    def finish(self) -> Survey:
        syscalls = self.syscalls.finish()
        survey = Survey(
            syscall_count=sum(self.syscalls.counts.values()),
            syscalls=syscalls,
            functions=[_function(key, row) for key, row in self.functions.ranked()],
            threads=self.thread_rows(),
            commands=[
                SurveyCommand(name, 0, row.syscall_count, name is None, row.wall_ns)
                for name, row in self.commands.ranked()
            ],
            stacks=self._stacks.finish(),
            files=self.files.finish() if self.files else None,
            findings=self.files.findings.finish() if self.files else None,
            samples=[
                SurveySample(None if key is None else list(key), row.count, row.time_ns, key is None)
                for key, row in self.samples.ranked(attrgetter("time_ns"))
            ],
            idle_ns=sum(row.idle_ns for row in syscalls.values()),
            open_waits=self.open_waits.finish(),
            unfinished=commonest_first(self.unfinished) if self._knows_runs else None,
            unseen=sorted(self.unseen) if self._knows_runs else None,
            by_run=self._by_run if self._knows_runs and len(self._by_run) > 1 else None,
        )
        return survey if self._knows_times else _without_times(survey)


def _function(key: FunctionId | None, row: Caused) -> SurveyFunction:
    name, module, func = key or (None, None, None)
    times = (row.time_ns, row.wait_ns, row.idle_ns, row.own_ns)
    return SurveyFunction(name, module, func, row.weight[0], commonest_first(row.syscalls), *times, other=key is None)


def _without_times(survey: Survey) -> Survey:
    survey.samples = survey.idle_ns = survey.open_waits = None
    survey.functions = [row for row in survey.functions if row.syscall_count]
    survey.commands = [row for row in survey.commands if row.syscall_count]
    for function in survey.functions:
        function.idle_ns = function.own_ns = None
    for command in survey.commands:
        command.wall_ns = None
    for stack in survey.stacks:
        stack.idle_ns = 0
    for total in survey.syscalls.values():
        total.idle_ns = 0
    return survey
