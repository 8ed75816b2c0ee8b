"""What happened between two reports of one run, each of which counts from the run's start."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from c2sys.report.causes import split_time
from c2sys.report.histogram import Histogram
from c2sys.report.model import Function, LabelRow, Report, StackRow, Survey, SurveyFunction, SyscallTotal
from c2sys.report.sums import add_counts, commonest_first
from c2sys.report.table import CAPS

_Row = TypeVar("_Row", LabelRow, StackRow, SurveyFunction)
_Sums = TypeVar("_Sums", StackRow, SurveyFunction, SyscallTotal)
# The fields that only grow, in whichever of those records has them.
_SUMS = ("count", "syscall_count", "errors", "time_ns", "wait_ns", "own_ns")


@dataclass
class Calls:
    """The calls of one function, or those of them that have one label. `other` marks the rest of its labels."""

    function: str
    count: int = 0
    syscall_count: int = 0
    # None if a capped table has lost some of them.
    latency: Histogram | None = field(default_factory=Histogram)
    syscalls_ns: dict[str, int] = field(default_factory=dict)
    label: str | None = None
    other: bool = False

    def without(self, part: "Calls") -> "Calls":
        return replace(
            self,
            count=self.count - part.count,
            syscall_count=self.syscall_count - part.syscall_count,
            latency=self.latency and part.latency and self.latency.without(part.latency),
            syscalls_ns=_growth(part.syscalls_ns, self.syscalls_ns),
        )

    def times(self) -> tuple[int, dict[str, int]]:
        """Return the own time, and the time of each kind of syscall."""
        return split_time(self.latency.sum if self.latency else 0, self.syscalls_ns)


def calls_between(earlier: Report | None, later: Report) -> list[Calls]:
    """List each function, or if it has labels, each one that was seen meanwhile."""
    known = {function.name: function for function in earlier.functions} if earlier else {}
    return [row for function in later.functions for row in _rows(known.get(function.name), function)]


def _rows(earlier: Function | None, later: Function) -> list[Calls]:
    name = later.name
    whole = _whole(later).without(_whole(earlier)) if earlier else _whole(later)
    if not (later.labels and whole.count):
        return [whole]
    known = earlier.labels if earlier else None
    pairs = _pairs(known, later.labels, CAPS["labels"], lambda row: row.label, _label_weight)
    rows = [
        _labelled(name, new).without(_labelled(name, old)) if old else _labelled(name, new)
        for old, new in pairs
        if new.calls > (old.calls if old else 0)
    ]
    rest = replace(whole, other=True).without(_total(name, rows))
    return [*rows, rest] if rest.count else rows


def _whole(function: Function) -> Calls:
    times: dict[str, int] = {}
    for row in function.causes or ():
        add_counts(times, row.syscalls)
    return Calls(function.name, function.calls, function.syscall_count, function.latency_ns, times)


def _labelled(function: str, row: LabelRow) -> Calls:
    return Calls(function, row.calls, row.syscall_count, row.latency_ns, row.syscalls_ns or {}, row.label)


def _label_weight(row: LabelRow) -> tuple[int, int]:
    return row.syscall_count, row.calls


def _total(function: str, rows: Iterable[Calls]) -> Calls:
    total = Calls(function)
    for row in rows:
        total.count += row.count
        total.syscall_count += row.syscall_count
        add_counts(total.syscalls_ns, row.syscalls_ns)
        if total.latency and row.latency:
            total.latency.add(row.latency)
        else:
            total.latency = None
    return total


def survey_between(earlier: Survey | None, later: Survey) -> Survey:
    """Return the syscalls, functions and stacks of the interval, as if it were a run of its own."""
    earlier = earlier or Survey(0, {}, [], [], [], [])
    syscalls = {name: _grown(earlier.syscalls.get(name), row) for name, row in later.syscalls.items()}
    functions = _pairs(earlier.functions, later.functions, CAPS["functions"], _function_key, _function_weight)
    stacks = _pairs(earlier.stacks, later.stacks, CAPS["stacks"], _stack_key, lambda row: (row.count, 0))
    grown = [_grown_function(old, new) for old, new in functions if old != new]
    return Survey(
        syscall_count=later.syscall_count - earlier.syscall_count,
        syscalls={name: row for name, row in syscalls.items() if row.count},
        functions=sorted(grown, key=lambda row: -row.syscall_count),
        threads=[],
        commands=[],
        stacks=[_grown(old, new) for old, new in stacks if old != new],
    )


def _function_key(row: SurveyFunction) -> Hashable:
    return row.name, row.module, row.func


def _function_weight(row: SurveyFunction) -> tuple[int, int]:
    return row.syscall_count, 0


def _stack_key(row: StackRow) -> Hashable:
    return *(row.frames or ()), row.syscall


def _grown_function(earlier: SurveyFunction | None, later: SurveyFunction) -> SurveyFunction:
    return replace(_grown(earlier, later), syscalls=_growth(earlier.syscalls if earlier else {}, later.syscalls))


def _grown(earlier: _Sums | None, later: _Sums) -> _Sums:
    sums = {name: value for name in _SUMS if (value := getattr(later, name, None))}
    return replace(later, **{name: value - (getattr(earlier, name, None) or 0) for name, value in sums.items()})


def _growth(earlier: Mapping[str, int], later: Mapping[str, int]) -> dict[str, int]:
    """Times that were scaled down to fit a latency can shrink a little from one report to the next."""
    return commonest_first({name: max(value - earlier.get(name, 0), 0) for name, value in later.items()})


def _pairs(
    earlier: Sequence[_Row] | None,
    later: Sequence[_Row],
    cap: int,
    key: Callable[[_Row], Hashable],
    weight: Callable[[_Row], tuple[int, int]],
) -> list[tuple[_Row | None, _Row]]:
    """Pair each row of a capped table with its earlier self, if their difference is sure to be the interval's.

    In a full table, a row may have been unlisted before, or dropped and begun anew. But a row is dropped only if `cap`
    others weigh as much, and those only grow. So one that outweighed even today's lightest has been kept throughout.
    """
    listed = [row for row in later if not row.other]
    known = {key(row): row for row in earlier or () if not row.other}
    pairs = [(known.get(key(row)), row) for row in listed]
    if len(listed) < cap or len(listed) == len(later):
        return pairs
    lightest = min(map(weight, listed))
    return [(old, new) for old, new in pairs if old and weight(old) > lightest]
