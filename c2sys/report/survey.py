"""Running totals of a survey, for a live run and for saved reports."""

from collections.abc import Iterator

from c2sys.report.files import FileTally, merged
from c2sys.report.model import THE_SURVEY, Caveat, FunctionId, Survey, SurveyFunction
from c2sys.report.sums import CallerTally, Cost, Stacks, SyscallTotals, add_counts, commonest_first
from c2sys.report.table import CAPS, ROOM, Table


class Caused:
    """The syscalls that were made while one function was on the stack."""

    __slots__ = ("syscalls", "time_ns", "wait_ns")

    def __init__(self) -> None:
        self.syscalls: dict[str, int] = {}
        self.time_ns = self.wait_ns = 0

    @property
    def weight(self) -> tuple[int, int]:
        return sum(self.syscalls.values()), 0

    def add(self, syscall: str, cost: Cost) -> None:
        self.syscalls[syscall] = self.syscalls.get(syscall, 0) + cost.count
        self.time_ns += cost.time_ns
        self.wait_ns += cost.wait_ns

    def absorb(self, other: "Caused | SurveyFunction") -> None:
        add_counts(self.syscalls, other.syscalls)
        self.time_ns += other.time_ns
        self.wait_ns += other.wait_ns


class SurveyTally(CallerTally):
    """The totals so far. `finish` makes the Survey, and may be called at any time."""

    def __init__(self, files: bool = False, room: int = ROOM) -> None:
        super().__init__(room)
        self.syscalls = SyscallTotals()
        self.files = FileTally(room) if files else None
        self._stacks = Stacks(room)
        self.functions: Table[FunctionId, Caused] = Table(CAPS["functions"], Caused, room)

    def absorb(self, survey: Survey, first_run: int) -> None:
        self.syscalls.absorb(survey.syscalls)
        self.absorb_callers(survey.threads, survey.commands, first_run)
        self.files = merged(self.files, survey.files, survey.findings)
        self._stacks.absorb_rows(survey.stacks)
        for row in survey.functions:
            key = FunctionId(row.name, row.module, row.func) if row.name and row.module and row.func else None
            self.functions.row(key).absorb(row)

    def caveats(self) -> Iterator[Caveat]:
        yield from self.threads.caveats(THE_SURVEY, "threads")
        yield from self.commands.caveats(THE_SURVEY, "commands")
        yield from self._stacks.caveats(THE_SURVEY, "stacks")
        yield from self.functions.caveats(THE_SURVEY, "functions")
        if self.files:
            yield from self.files.caveats(THE_SURVEY, None)

    def finish(self) -> Survey:
        return Survey(
            syscall_count=sum(self.syscalls.counts.values()),
            syscalls=self.syscalls.finish(),
            functions=[_function(key, row) for key, row in self.functions.ranked()],
            threads=self.thread_rows(),
            commands=self.command_rows(),
            stacks=self._stacks.finish(),
            files=self.files.finish() if self.files else None,
            findings=self.files.findings.finish() if self.files else None,
        )


def _function(key: FunctionId | None, row: Caused) -> SurveyFunction:
    name, module, func = key or (None, None, None)
    syscalls = commonest_first(row.syscalls)
    return SurveyFunction(name, module, func, row.weight[0], syscalls, row.time_ns, row.wait_ns, other=key is None)
