"""What happened between two reports of one run, each of which counts from the run's start."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from c2sys.report.causes import split_time
from c2sys.report.histogram import Histogram
from c2sys.report.model import Function, LabelRow, Report, StackRow, Survey, SurveySample
from c2sys.report.sums import add_counts, commonest_first
from c2sys.report.table import CAPS

_Row = TypeVar("_Row", LabelRow, StackRow, SurveySample)
_Place = TypeVar("_Place", StackRow, SurveySample)
_SUMS = ("count", "time_ns", "wait_ns", "idle_ns")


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
    """Return the stacks and samples of the interval. Its functions, which say what frames mean, are the run's."""
    earlier = earlier or Survey(0, {}, [], [], [], [])
    return replace(
        later,
        syscall_count=later.syscall_count - earlier.syscall_count,
        stacks=_places_between(earlier.stacks, later.stacks, CAPS["stacks"]),
        samples=_places_between(earlier.samples or [], later.samples or [], CAPS["samples"]),
        open_waits=None,
    )


def _places_between(earlier: list[_Place], later: list[_Place], cap: int) -> list[_Place]:
    """What cannot be given to a stack for sure goes to the row for the rest."""
    pairs = _pairs(earlier, later, cap, _place_key, lambda row: (row.count, 0), lambda row: row.time_ns)
    rows: list[_Place] = [_less(new, [old]) if old else new for old, new in pairs if not old or new.count > old.count]
    if later and later[-1].other:
        everything: _Place = replace(later[-1], **_sums(later[-1], later))
        rows.append(_less(everything, earlier + rows))
    return [row for row in rows if row.count]


def _place_key(row: StackRow | SurveySample) -> Hashable:
    return *(row.frames or ()), getattr(row, "syscall", None)


def _sums(kind: _Place, rows: Sequence[_Place]) -> dict[str, Any]:
    return {name: sum(getattr(row, name) for row in rows) for name in _SUMS if hasattr(kind, name)}


def _less(whole: _Place, parts: Sequence[_Place]) -> _Place:
    """Each report judges anew which waits were idle, so that sum can fall, or rise by more than the time."""
    left: dict[str, Any] = {name: getattr(whole, name) - part for name, part in _sums(whole, parts).items()}
    if "idle_ns" in left:
        left["idle_ns"] = min(max(left["idle_ns"], 0), left["time_ns"])
    return replace(whole, **left)


def _growth(earlier: Mapping[str, int], later: Mapping[str, int]) -> dict[str, int]:
    """Times that were scaled down to fit a latency can shrink a little from one report to the next."""
    return commonest_first({name: max(value - earlier.get(name, 0), 0) for name, value in later.items()})


def _pairs(
    earlier: Sequence[_Row] | None,
    later: Sequence[_Row],
    cap: int,
    key: Callable[[_Row], Hashable],
    weight: Callable[[_Row], tuple[int, int]],
    time: Callable[[_Row], int] | None = None,
) -> list[tuple[_Row | None, _Row]]:
    """Pair each row of a capped table with its earlier self, if their difference is sure to be the interval's.

    In a full table, a row may have been unlisted before, or dropped and begun anew. But it is dropped only if enough
    others outdo it, and those only grow. So one that would have made even today's list has been kept throughout.
    `time` is for a table that gives a quarter of its cap to the slowest rows.
    """
    listed = [row for row in later if not row.other]
    known = {key(row): row for row in earlier or () if not row.other}
    pairs = [(known.get(key(row)), row) for row in listed]
    if len(listed) < cap or len(listed) == len(later):
        return pairs
    slow_places = cap // 4 if time else 0
    lightest = sorted(map(weight, listed))[slow_places]
    quickest = sorted(map(time, listed))[-slow_places] if time else 0
    return [(old, new) for old, new in pairs if old and (weight(old) > lightest or (time and time(old) > quickest))]
