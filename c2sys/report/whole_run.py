"""A survey as budgets and baselines see it: each run is one call, with all its processes."""

import re
import signal
from collections import Counter
from collections.abc import Iterator

from c2sys.errors import UsageError
from c2sys.report.histogram import Histogram
from c2sys.report.merge import counted_syscalls
from c2sys.report.model import THE_RUN, Caveat, Check, Function, Pattern, Report, Run, StackRow, Survey, SyscallTotal
from c2sys.report.standing import PYTHON, Standing, standing
from c2sys.report.sums import Stacks
from c2sys.report.survey import counts_by_run, counts_of
from c2sys.report.warnings import Code

# The outer frames of a whole program say little, so a path has only so many of the inner ones.
_MOST_FRAMES = 5
_INSTALLED = re.compile(r"/(site|dist)-packages/")
_LEFT_OUT = -1
_KILLED = 128
# Whether these are made at all depends on which thread or signal comes first.
_OF_TIMING = ("futex", "restart_syscall", "rt_sigreturn")
# Go's scheduler and collector have stubs of their own. The program's syscalls go through another package.
_GO_RUNTIME = "runtime."


def judged(report: Report) -> list[Function]:
    """Return the entries that checks are about."""
    return [_as_function(report.survey, len(report.runs))] if report.survey else report.functions


def _as_function(survey: Survey, runs: int) -> Function:
    counts = counts_of(survey)
    return Function(
        name=THE_RUN,
        locations=[],
        calls=runs,
        outcomes={},
        syscall_count=sum(counts.values()),
        syscalls={name: SyscallTotal(count) for name, count in counts.items()},
        syscalls_per_call=Histogram(),
        latency_ns=Histogram(),
        corrected_latency_ns=None,
        patterns=[Pattern(1, each) for each in counts_by_run(survey)],
        threads=[],
        commands=[],
        unfinished=[],
        stacks=_paths(survey),
    )


def _paths(survey: Survey) -> list[StackRow]:
    """Shorten the stacks, and add up those that then read the same."""
    modules = {row.name: row.module for row in reversed(survey.functions)}
    paths = Stacks(keeps_slow=True)
    for row in (*survey.stacks, *(survey.open_waits or ())):
        frames, sources = row.frames or [], row.sources or []
        shown = _shown(frames, modules)
        names = ["..." if depth == _LEFT_OUT else frames[depth] for depth in shown]
        short = StackRow(names, row.syscall, row.count, row.time_ns)
        short.sources = [sources[depth] if 0 <= depth < len(sources) else [] for depth in shown]
        short.commands = row.commands if len(survey.commands) > 1 else None
        paths.absorb_rows([short])
    return paths.finish()


def _shown(frames: list[str], modules: dict[str | None, str | None]) -> list[int]:
    """Choose the depths to show: Python's frames if there are any, and none further out than the program's own."""
    depths = [depth for depth, name in enumerate(frames) if name.startswith(PYTHON)] or list(range(len(frames)))
    own = [depth for depth in depths if standing(frames[depth], modules.get(frames[depth])) is Standing.OWN]
    if not own:
        return depths[-_MOST_FRAMES:]
    outer = [depth for depth in depths if own[0] <= depth <= own[-1]]
    inner = [depth for depth in depths if depth > own[-1]]
    shown = [*outer, *inner[:1], *inner[1:][-1:]][-_MOST_FRAMES:]
    # The line that a user can change may lie far outside the package that has made the syscall.
    written = [depth for depth in own if not _INSTALLED.search(modules.get(frames[depth]) or "")]
    if written and written[-1] < shown[0]:
        return [written[-1], _LEFT_OUT, *shown[2:]]
    return shown[next((index for index, depth in enumerate(shown) if depth in written), 0) :]


def made_by_chance(report: Report) -> set[str]:
    """Return the kinds of syscall that the next run of the same code may well lack, unless -e asks for them."""
    if report.survey is None or not counted_syscalls(report.runs).negated:
        return set()
    by_go = Counter[str | None]()
    for row in (*report.survey.stacks, *(report.survey.open_waits or ())):
        by_go[row.syscall] += row.count * bool(row.frames and row.frames[-1].startswith(_GO_RUNTIME))
    return {name for name, count in counts_of(report.survey).items() if name in _OF_TIMING or by_go[name] == count}


def failed_commands(report: Report) -> Iterator[Caveat]:
    """Warn that a run which failed may have stopped short of the syscalls that a check is about."""
    if report.survey and (status := next((run.exit_status for run in report.runs if run.exit_status), None)):
        yield Caveat(Code.BUDGET.value, f"the command failed with status {status}, so it may have left work undone")


def note_killed_commands(report: Report) -> None:
    """A live run ends with its command's status. A saved one has only this to keep it from passing."""
    is_killed = any(0 < (run.exit_status or 0) - _KILLED < signal.NSIG for run in report.runs)
    if is_killed and report.survey and report.survey.unseen == []:
        report.survey.unseen.append("a signal ended the command; record a run that comes to its end")


def decided(report: Report, checks: list[Check], what: object) -> list[Check]:
    """Let no check pass if a survey has missed a part of its run. One that has failed stays so, whatever that held."""
    if not (gap := _gap(report)):
        return checks
    if failed := [check for check in checks if not check.passed]:
        return failed
    raise UsageError(f"cannot decide {what}: {gap}")


def _gap(report: Report) -> str | None:
    survey = report.survey
    if survey is None:
        return None
    if survey.unseen is None:
        return "the survey does not say whether it saw the whole run; record it again with this version"
    if not all(run.options.follow for run in report.runs):
        return "--no-follow left out the children, which are a part of the run; record it without"
    untraced = [caveat.message for caveat in report.warnings if caveat.code == Code.UNTRACED]
    return next(iter(survey.unseen + [f"a part of the run was not traced: {each}" for each in untraced]), None)


def require_same_kind(is_survey: bool, baseline: Report, source: str) -> None:
    if is_survey and not baseline.survey:
        advice = "name its FUNC, or record it again without one"
        raise UsageError(f"cannot compare with {source}: it is no survey, and this is a whole run; {advice}")
    if baseline.survey and not is_survey:
        raise UsageError(f"cannot compare with {source}: it is a survey; record it with a FUNC, or name none now")


def require_same_span(runs: list[Run], what: str) -> None:
    """A shorter look at a process finds fewer syscalls, which would hide their growth."""
    if len({(run.command is None, None if run.command else run.options.duration_ns) for run in runs}) > 1:
        advice = "run the command both times, or attach with the same -d"
        raise UsageError(f"cannot decide {what}: the baseline covers another span of time; {advice}")
