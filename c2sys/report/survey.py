"""Running totals of a survey, for a live run and for saved reports."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from c2sys.report.files import FileTally, merged
from c2sys.report.model import Caveat, Survey, SurveyFunction
from c2sys.report.sums import CallerTally, Cost, StackKey, Stacks, SyscallTotals, add_counts, commonest_first
from c2sys.report.table import CAPS, ROOM, Table

_OWNER = "the survey"


class Identity(NamedTuple):
    """A function: its name as a frame, its module's path, and a FUNC that means it."""

    name: str
    module: str
    func: str


class Caused:
    """The syscalls that were made while one function was on the stack."""

    __slots__ = ("syscalls", "time_ns", "wait_ns")

    def __init__(self) -> None:
        self.syscalls: dict[str, int] = {}
        self.time_ns = self.wait_ns = 0

    @property
    def weight(self) -> tuple[int, int]:
        return sum(self.syscalls.values()), 0

    def absorb(self, other: "Caused | SurveyFunction") -> None:
        add_counts(self.syscalls, other.syscalls)
        self.time_ns += other.time_ns
        self.wait_ns += other.wait_ns


class SurveyTally(CallerTally):
    """The totals so far. `finish` makes the Survey, and may be called at any time."""

    def __init__(self, files: bool, room: int = ROOM) -> None:
        super().__init__(room)
        self.syscalls = SyscallTotals()
        self.files = FileTally(room) if files else None
        self._stacks = Stacks(room)
        self._functions: Table[Identity, Caused] = Table(CAPS["functions"], Caused, room)

    def add_stack(self, frames: tuple[str, ...], functions: Iterable[Identity], syscall: str, cost: Cost) -> None:
        """`functions` has each function of the stack once."""
        self._stacks.row((frames, syscall)).absorb(cost)
        self.syscalls.add_wait(syscall, cost.wait_ns)
        for function in functions:
            row = self._functions.row(function)
            row.syscalls[syscall] = row.syscalls.get(syscall, 0) + cost.count
            row.time_ns += cost.time_ns
            row.wait_ns += cost.wait_ns

    def add_sources(self, key: StackKey, sources: list[list[str]]) -> None:
        self._stacks.add_sources(key, sources)

    def absorb(self, survey: Survey, first_run: int) -> None:
        self.syscalls.absorb(survey.syscalls)
        self.absorb_callers(survey.threads, survey.commands, first_run)
        self.files = merged(self.files, survey.files, survey.findings)
        self._stacks.absorb_rows(survey.stacks)
        for row in survey.functions:
            key = Identity(row.name, row.module, row.func) if row.name and row.module and row.func else None
            self._functions.row(key).absorb(row)

    def caveats(self) -> Iterator[Caveat]:
        yield from self.threads.caveats(_OWNER, "threads")
        yield from self.commands.caveats(_OWNER, "commands")
        yield from self._stacks.caveats(_OWNER, "stacks")
        yield from self._functions.caveats(_OWNER, "functions")
        if self.files:
            yield from self.files.caveats(_OWNER, None)

    def finish(self) -> Survey:
        return Survey(
            syscall_count=sum(self.syscalls.counts.values()),
            syscalls=self.syscalls.finish(),
            functions=[_function(key, row) for key, row in self._functions.ranked()],
            threads=self.thread_rows(),
            commands=self.command_rows(),
            stacks=self._stacks.finish(),
            files=self.files.finish() if self.files else None,
            findings=self.files.findings.finish() if self.files else None,
        )


def _function(key: Identity | None, row: Caused) -> SurveyFunction:
    name, module, func = key or (None, None, None)
    syscalls = commonest_first(row.syscalls)
    return SurveyFunction(name, module, func, row.weight[0], syscalls, row.time_ns, row.wait_ns, other=key is None)
