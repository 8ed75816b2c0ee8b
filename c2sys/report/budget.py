"""Limits on the syscalls of each call. A budget never passes by accident."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from c2sys.base.text import alternatives, from_system, printable
from c2sys.base.units import counted
from c2sys.errors import UsageError
from c2sys.report import culprits, whole_run
from c2sys.report.merge import counted_syscalls
from c2sys.report.model import THE_RUN, Caveat, Check, Function, Report
from c2sys.report.sums import commonest_first, describe_syscalls
from c2sys.report.warnings import INEXACT, Code
from c2sys.syscalls.files import LAYOUTS
from c2sys.syscalls.selection import Selection, parse_selection

TOTAL = "total"
_MOST_KINDS = 6
_NEVER_RETURN = Selection(frozenset({"exit", "exit_group"}), negated=False)
# Each of these was once the way to do its job. Today's C libraries make one of the others in its place.
_SUCCESSORS = {
    "stat": ("newfstatat", "statx"),
    "lstat": ("newfstatat", "statx"),
    "fstat": ("newfstatat",),
    "open": ("openat",),
    "fork": ("clone", "clone3"),
}


@dataclass(frozen=True)
class Budget:
    """A limit on each call of `function`, or of every entry. `rule` is a set of syscalls as typed, or TOTAL."""

    rule: str
    limit: int
    function: str | None = None

    @property
    def selection(self) -> Selection:
        return parse_selection(None if self.rule == TOTAL else self.rule)

    def __str__(self) -> str:
        rule, function = "" if self.rule == TOTAL else f"{self.rule}=", f"@{self.function}" if self.function else ""
        return f"--max {rule}{self.limit}{function}"

    def is_for(self, entry: str) -> bool:
        """The entry's MODULE may be left out. Only * and ? are wildcards."""
        if self.function in (None, entry):
            return True
        glob = re.sub(r"(?<=\()\*|(?<=operator)\*|\[", lambda plain: f"[{plain[0]}]", self.function or "")
        return any(fnmatchcase(name, glob) for name in (entry, re.sub(r"^[^:<(\[]+:(?!:)", "", entry)))

    def spent(self, syscalls: dict[str, int]) -> int:
        return sum(count for name, count in syscalls.items() if name in self.selection)

    def require_counted(self, selection: Selection) -> None:
        """A total is a total of what -e selects; a budget that names syscalls needs them all."""
        if selection.is_empty or (self.rule != TOTAL and not selection.covers(self.selection)):
            raise UsageError(f"cannot decide {self}: -e leaves out syscalls that it limits; widen or drop -e")

    def require_fit_for_a_run(self, has_paths: bool) -> None:
        """Refuse what a survey could never fail."""
        if self.function:
            raise UsageError(f"cannot decide {self}: with no FUNC the whole run is judged; drop the @, or name a FUNC")
        if _NEVER_RETURN.covers(self.selection):
            raise UsageError(f"cannot decide {self}: a survey counts a syscall when it returns; limit clone or execve")
        if has_paths and not any(name in self.selection for name in LAYOUTS):
            raise UsageError(f"cannot decide {self}: its syscalls name no file, so -P leaves them out; drop -P")


def parse_budget(text: str | int) -> Budget:
    match = re.fullmatch(r"(?:([^@]+)=)?\s*([0-9]{1,18})(?:@(.+))?", str(text).strip())
    if not match:
        raise UsageError(f"{text!r} is not a budget; try 7, fsync=0 or %net=2@FUNC")
    budget = Budget((match[1] or TOTAL).strip(), int(match[2]), match[3] and from_system(match[3]))
    if budget.selection.is_empty:
        raise UsageError(f"{budget} limits no syscall, so it could not fail; try fsync=0 or %net=2")
    return budget


def require_exact(report: Report, what: object) -> None:
    if any(run.options.overhead is not None for run in report.runs):
        raise UsageError(f"cannot decide {what}: the calls are a sample; trace without --overhead")
    for caveat in report.warnings:
        if caveat.code in INEXACT:
            raise UsageError(f"cannot decide {what}: {caveat.message}")


def check_budgets(report: Report, budgets: list[Budget]) -> list[Check]:
    checks = []
    entries = whole_run.judged(report) if budgets else []
    for budget in budgets:
        budget.require_counted(counted_syscalls(report.runs))
        require_exact(report, budget)
        if report.survey:
            budget.require_fit_for_a_run(bool(report.runs[0].options.paths))
            checks.append(_check_run(entries[0], budget))
            continue
        found = [_check(function, budget) for function in entries if budget.is_for(function.name)]
        found += [_never_ran(name, budget) for name in absent_functions(report) if budget.is_for(name)]
        checks += found or [_never_ran(budget.function or "", budget, "it never ran, or no FUNC covers it")]
    return whole_run.decided(report, checks, budgets[0]) if budgets else []


def blind_spots(report: Report, budgets: list[Budget]) -> Iterator[Caveat]:
    """Warn of budgets that name a syscall but not the one that is made in its place, and so could hardly fail."""
    counted_set = report.runs[0].options.syscalls
    if report.survey and budgets and (paths := report.runs[0].options.paths):
        yield Caveat(Code.BUDGET.value, f"only the syscalls on {alternatives(paths)} are counted, because of -P")
    for budget in budgets:
        is_total = budget.rule == TOTAL
        selection = parse_selection(counted_set) if is_total else budget.selection
        missed = {new for old, news in _SUCCESSORS.items() if old in selection for new in news if new not in selection}
        if missed and not selection.negated:
            wider = "%%stat, which has every kind of stat" if missed & set(_SUCCESSORS["stat"]) else "naming those too"
            subject = f"{budget} with -e {counted_set}" if is_total else budget
            message = f"{subject} does not count {alternatives(sorted(missed))}, which programs make instead"
            yield Caveat(Code.BUDGET.value, f"{message}; try {wider}")


def absent_functions(report: Report) -> list[str]:
    """Globs that no call matched. A report with no functions at all has nothing that could pass."""
    names = set(report)
    absent = [
        caveat.function
        for caveat in report.warnings
        if caveat.code == Code.NO_CALLS and caveat.function and caveat.function not in names
    ]
    return absent or ([] if names or report.survey else ["(no function)"])


def _never_ran(name: str, budget: Budget, reason: str = "it never ran") -> Check:
    return Check(name, budget.rule, budget.limit, None, False, printable(f"{name} broke {budget}: {reason}"))


def _check(function: Function, budget: Budget) -> Check:
    seen = [(pattern.syscalls, pattern.calls) for pattern in function.patterns if pattern.syscalls is not None]
    seen += [(call.syscalls, 1) for call in function.unfinished]
    calls = function.calls + len(function.unfinished)
    if not calls:
        return _never_ran(function.name, budget)
    worst = max(
        (syscalls for syscalls, _ in seen),
        key=lambda syscalls: (budget.spent(syscalls), sum(syscalls.values())),
        default={},
    )
    capped = any(pattern.syscalls is None for pattern in function.patterns)
    observed = max(budget.spent(worst), _worst_beyond_patterns(function, budget) if capped else 0)
    if observed <= budget.limit:
        return Check(function.name, budget.rule, budget.limit, observed, True)
    broken = sum(times for syscalls, times in seen if budget.spent(syscalls) > budget.limit)
    message = (
        f"{function.name} broke {budget} in {f'at least {max(broken, 1)}' if capped else broken} of "
        f"{counted(calls, 'call')}; the worst made {observed}"
    )
    if observed == budget.spent(worst):
        message += f": {describe_syscalls(worst)}"
    paths = culprits.heaviest(function, budget.selection)
    return Check(function.name, budget.rule, budget.limit, observed, False, printable(message), paths)


def _check_run(runs: Function, budget: Budget) -> Check:
    spent = [
        {name: count for name, count in (run.syscalls or {}).items() if name in budget.selection}
        for run in runs.patterns
    ]
    worst = commonest_first(max(spent, key=budget.spent))
    observed = budget.spent(worst)
    if observed <= budget.limit:
        return Check(THE_RUN, budget.rule, budget.limit, observed, True)
    broken = sum(budget.spent(each) > budget.limit for each in spent)
    who = f" in {broken} of {runs.calls} runs; the worst" if runs.calls > 1 else "; it"
    kinds = describe_syscalls(dict(list(worst.items())[:_MOST_KINDS])) + ", ..." * (len(worst) > _MOST_KINDS)
    message = f"{THE_RUN} broke {budget}{who} made {observed}: {kinds}"
    paths = culprits.heaviest(runs, budget.selection)
    return Check(THE_RUN, budget.rule, budget.limit, observed, False, printable(message), paths)


def _worst_beyond_patterns(function: Function, budget: Budget) -> int:
    """The patterns are capped, but the maximum of the total and of each syscall is still exact."""
    maxima = [row.max_per_call for name, row in function.syscalls.items() if name in budget.selection]
    if len(maxima) == len(function.syscalls):
        return function.syscalls_per_call.max or 0
    if max(maxima, default=0) <= budget.limit < sum(maxima):
        raise UsageError(
            f"cannot decide {budget}: {function.name} has too many patterns to tell which "
            "syscalls came together; limit each syscall by itself, or select them with -e"
        )
    return max(maxima, default=0)
