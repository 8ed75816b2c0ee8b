"""What changed since a baseline, in mean syscalls per call."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

from c2sys.base.text import printable
from c2sys.errors import UsageError
from c2sys.report import culprits, whole_run
from c2sys.report.budget import absent_functions, require_exact
from c2sys.report.merge import counted_syscalls, require_same_syscalls
from c2sys.report.model import THE_RUN, Caveat, Check, Function, Report
from c2sys.report.sums import describe_syscalls
from c2sys.report.warnings import Code

GROWTH_RULE, NEW_SYSCALLS_RULE = "growth", "new-syscalls"
_VANISHED = "it ran in the baseline, but never ran now, or was not traced; if that is right, record a new baseline"
_UNKNOWN = "the baseline has no call of it; record a new baseline"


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
    whole_run.require_same_kind(report.survey is not None, baseline, source)
    require_same_syscalls(report.runs, baseline.runs, f"compare with {source}")
    old, new = _by_name(baseline), _by_name(report)
    return [_change(name, old.get(name), new.get(name)) for name in new | old]


def _by_name(report: Report) -> dict[str, Function]:
    return {function.name: function for function in whole_run.judged(report)}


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
    _require_decidable(baseline, report, f"--max-growth {limit:g}")
    if report.survey:
        whole_run.require_same_span(baseline.runs + report.runs, f"--max-growth {limit:g}")
    old, new = _by_name(baseline), _by_name(report)
    judged = [change for change in changes if change.name in new or change.before is not None]
    judged += [Change(name, None, None) for name in absent_functions(report) if name not in baseline]
    checks = [_check(change, limit, change.name in new) for change in judged]
    for check in checks:
        check.paths = None if check.passed else culprits.grown(old.get(check.function), new.get(check.function))
    return whole_run.decided(report, checks, f"--max-growth {limit:g}")


def _check(change: Change, limit: float, is_traced: bool) -> Check:
    growth = change.growth
    observed = None if growth is None else float(growth)
    if growth is not None and growth <= Fraction(str(limit)):
        return Check(change.name, GROWTH_RULE, limit, observed, True)
    if change.before is not None and not is_traced:
        reason = _VANISHED
    elif change.after is None:
        reason = "it never ran to its end"
    elif change.before is None:
        reason = _UNKNOWN
    else:
        subject = "its syscalls" if change.name == THE_RUN else "syscalls per call"
        before, after = (mean_text(mean, change.name) for mean in (change.before, change.after))
        reason = f"{subject} grew from {before} to {after}"
        reason += "" if growth is None else f" ({float(growth):+.1f}%)"
    message = printable(f"{change.name} broke --max-growth {limit:g}: {reason}")
    return Check(change.name, GROWTH_RULE, limit, observed, False, message)


def mean_text(mean: Fraction, entry: str) -> str:
    return str(mean) if entry == THE_RUN and mean.denominator == 1 else f"{float(mean):.2f}"


def check_new_syscalls(baseline: Report, report: Report) -> list[Check]:
    _require_decidable(baseline, report, "--no-new-syscalls")
    old, new = _by_name(baseline), _by_name(report)
    names = [*new, *(name for name, function in old.items() if function.calls), *absent_functions(report)]
    excused = whole_run.made_by_chance(report)
    checks = [_check_kinds(name, old.get(name), new.get(name), excused) for name in dict.fromkeys(names)]
    return whole_run.decided(report, checks, "--no-new-syscalls")


def excused_kinds(baseline: Report, report: Report) -> Iterator[Caveat]:
    """Name the new kinds of syscall that fail no check."""
    if baseline.survey and (kinds := whole_run.made_by_chance(report) - baseline.survey.syscalls.keys()):
        reason = "timing decides whether a run makes them; limit them with --max"
        yield Caveat(Code.BUDGET.value, f"--no-new-syscalls allows new calls of {', '.join(sorted(kinds))}: {reason}")


def _check_kinds(name: str, old: Function | None, new: Function | None, excused: set[str]) -> Check:
    before, after = _all_syscalls(old), _all_syscalls(new)
    observed, paths = None, None
    if after is None:
        reason = "it never ran" if before is None or new else _VANISHED
    elif before is None:
        reason = _UNKNOWN
    elif fresh := {syscall: count for syscall, count in after.items() if syscall not in {*before, *excused}}:
        reason, observed = f"the baseline never made {describe_syscalls(fresh)}", len(fresh)
        paths = culprits.heaviest(new, fresh) if new else None
    else:
        return Check(name, NEW_SYSCALLS_RULE, 0, 0, True)
    return Check(
        name, NEW_SYSCALLS_RULE, 0, observed, False, printable(f"{name} broke --no-new-syscalls: {reason}"), paths
    )


def _all_syscalls(function: Function | None) -> Counter[str] | None:
    """With those of unfinished calls. None if it never ran."""
    if function is None or not (function.calls or function.unfinished):
        return None
    counts = Counter({name: row.count for name, row in function.syscalls.items()})
    for call in function.unfinished:
        counts.update(call.syscalls)
    return counts


def _require_decidable(baseline: Report, report: Report, option: str) -> None:
    for each in (baseline, report):
        require_exact(each, option)
    if counted_syscalls(report.runs).is_empty:
        raise UsageError(f"cannot decide {option}: -e leaves out every syscall; widen or drop -e")
