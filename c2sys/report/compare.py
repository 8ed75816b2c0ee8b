"""What changed since a baseline, in mean syscalls per call."""

from collections import Counter
from dataclasses import dataclass
from fractions import Fraction

from c2sys.base.text import printable
from c2sys.errors import UsageError
from c2sys.report.budget import absent_functions, require_exact
from c2sys.report.merge import counted_syscalls, require_same_syscalls
from c2sys.report.model import Check, Function, Report

GROWTH_RULE = "growth"


@dataclass(frozen=True)
class Change:
    """`before` or `after` is None where there were no calls, or none of this syscall."""

    name: str
    before: Fraction | None
    after: Fraction | None
    syscalls: tuple["Change", ...] = ()

    @property
    def growth(self) -> Fraction | None:
        """In percent; None where that has no meaning."""
        if self.before is None or self.after is None or (self.after and not self.before):
            return None
        return 100 * (self.after - self.before) / self.before if self.before else Fraction(0)


def compare(baseline: Report, report: Report, source: str) -> list[Change]:
    if report.survey:
        raise UsageError(f"cannot compare with {source}: a survey has no calls to compare; record both with a FUNC")
    require_same_syscalls(report.runs, baseline.runs, f"compare with {source}")
    old, new = ({function.name: function for function in each.functions} for each in (baseline, report))
    return [_change(name, old.get(name), new.get(name)) for name in new | old]


def _change(name: str, old: Function | None, new: Function | None) -> Change:
    before, after = _means(old), _means(new)
    syscalls = (Change(each, before.get(each), after.get(each)) for each in after | before if each)
    return Change(name, before.get(""), after.get(""), tuple(syscalls))


def _means(function: Function | None) -> dict[str, Fraction]:
    """By syscall, with the total under the empty name.

    An unfinished call can only make more syscalls, so it is taken in once it has passed the mean.
    """
    if function is None or not function.calls:
        return {}
    counts = Counter({name: row.count for name, row in function.syscalls.items()})
    long_calls = [
        call for call in function.unfinished if sum(call.syscalls.values()) * function.calls > function.syscall_count
    ]
    for call in long_calls:
        counts.update(call.syscalls)
    calls = function.calls + len(long_calls)
    return {name: Fraction(count, calls) for name, count in ({"": counts.total()} | counts).items()}


def check_growth(baseline: Report, report: Report, changes: list[Change], limit: float) -> list[Check]:
    for each in (baseline, report):
        require_exact(each, f"--max-growth {limit:g}")
    if counted_syscalls(report.runs).is_empty:
        raise UsageError(f"cannot decide --max-growth {limit:g}: -e leaves out every syscall; widen or drop -e")
    traced = set(report)
    judged = [change for change in changes if change.name in traced or change.before is not None]
    judged += [Change(name, None, None) for name in absent_functions(report) if name not in baseline]
    return [_check(change, limit, change.name in traced) for change in judged]


def _check(change: Change, limit: float, is_traced: bool) -> Check:
    growth = change.growth
    observed = None if growth is None else float(growth)
    if growth is not None and growth <= Fraction(str(limit)):
        return Check(change.name, GROWTH_RULE, limit, observed, True)
    if change.before is not None and not is_traced:
        reason = "it ran in the baseline, but never ran now, or was not traced; if that is right, record a new baseline"
    elif change.after is None:
        reason = "it never ran to its end"
    elif change.before is None:
        reason = "the baseline has no call of it; record a new baseline"
    else:
        reason = f"syscalls per call grew from {float(change.before):.2f} to {float(change.after):.2f}"
        reason += "" if growth is None else f" ({float(growth):+.1f}%)"
    message = printable(f"{change.name} broke --max-growth {limit:g}: {reason}")
    return Check(change.name, GROWTH_RULE, limit, observed, False, message)
