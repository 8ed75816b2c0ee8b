"""Several functions at a glance, and which of them are then shown in full."""

from collections import Counter

from c2sys.output.causes import share_wordings
from c2sys.output.fitting import Wordings
from c2sys.output.listings import TIME_HEADER, Listing, heaviest, per_call, times, without_empty_columns
from c2sys.report.model import Function

# Up to so many functions are all shown in full. Of more, only the first few are.
_FEW, _IN_FULL = 6, 3


def ranked(functions: list[Function], most: int) -> list[Function]:
    return heaviest(functions, most, lambda each: each.latency_ns.sum, lambda each: (each.syscall_count, each.calls))


def in_full(functions: list[Function]) -> list[Function]:
    active = [each for each in functions if each.calls or each.unfinished]
    if len(functions) <= _FEW:
        return ranked(functions, _FEW)
    return ranked(active, _FEW if len(active) <= _FEW else _IN_FULL)


def listing(functions: list[Function], most: int) -> Listing:
    """Each function includes those that it calls, so no row sums the ones that are left out."""
    rows = [
        (each.name, *per_call(each), len(each.unfinished) or "", *times(each.latency_ns), _time_went_on(each))
        for each in (ranked(functions, most) if len(functions) > 1 else ())
    ]
    header = ("function", "calls", "syscalls", "per call", "unfinished", *TIME_HEADER, "time went on")
    return without_empty_columns(Listing("Functions", header, rows, (0, 9), is_by_time=True))


def _time_went_on(function: Function) -> Wordings:
    syscalls: Counter[str] = Counter()
    for row in function.causes or ():
        syscalls.update(row.syscalls)
    return Wordings(share_wordings(sum(row.own_ns for row in function.causes or ()), syscalls))
