"""The summary, for people."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

from c2sys.base.text import printable
from c2sys.base.units import counted, format_duration
from c2sys.engines.catalog import PTRACE
from c2sys.output import call_tree, histograms, listings, overview, pruning, slow_calls
from c2sys.output.blocks import MOST_ROWS, MOST_TREE_LINES, Block, file_blocks, left_out, listed, some, summed
from c2sys.output.fitting import wrapped
from c2sys.output.listings import pattern_text
from c2sys.output.notices import way_without_stops
from c2sys.output.survey.leads import Leads
from c2sys.output.survey.next_step import next_step
from c2sys.output.survey.text import survey_blocks
from c2sys.output.tables import table
from c2sys.report.compare import Change
from c2sys.report.delays import SWAMPED_BELOW
from c2sys.report.histogram import Histogram
from c2sys.report.model import THE_RUN, Caveat, Check, Function, Pattern, Profile, ProfileRow, Report, Run
from c2sys.report.standing import PYTHON
from c2sys.report.warnings import Code

MOST_LABELS, MOST_FUNCTIONS = 20, 40
# Of the warnings that many functions have alike, the text shows so many.
_MOST_ALIKE = 5
MOST_PROFILE_ROWS = 15
PROFILE_HEADER = ("share", "samples", "command", "module", "function")


def render(report: Report, changes: Sequence[Change] = (), long_tree: bool = False, command: Sequence[str] = ()) -> str:
    """Return the summary. A survey's suggestion repeats `command`, or else the masked one of the report."""
    leads = report.survey and Leads(report.survey, report.runs)
    until = report.runs[0].options.until if report.runs else None
    blocks = chain(
        [_warnings(report, leading=True)],
        survey_blocks(report.survey, leads, report.runs, long_tree) if report.survey and leads else (),
        [[f"Each call lasts until {' or '.join(until)} returns."]] if until else (),
        _functions(report.functions, report.runs),
        _profile(report.profile) if report.profile else (),
        [listed(listings.comparison(changes)), _warnings(report), _verdicts(report)],
    )
    fitted = [[piece for line in block for piece in wrapped(line)] for block in blocks]
    # A command is never wrapped, so that it can be copied.
    fitted += [next_step(leads, report.runs[0], command)] if leads and not report.checks else []
    return "\n".join("".join(printable(line) + "\n" for line in block) for block in fitted if block)


def dateline(report: Report) -> str:
    """Return the line that tells the reports of -i apart."""
    elapsed = format_duration(sum(run.duration_ns for run in report.runs))
    return f"--- {time.strftime('%H:%M:%S')}, after {elapsed} ---\n"


def headline(function: Function) -> str:
    if not function.calls:
        return f"{function.name}: no {'finished ' if function.unfinished else ''}calls"
    abrupt = "".join(f", {calls} {name}" for name, calls in function.outcomes.items() if calls and name != "returned")
    return (
        f"{function.name}: {counted(function.calls, 'call')}, {counted(function.syscall_count, 'syscall')} "
        f"({function.syscall_count / function.calls:.2f} per call){abrupt}"
    )


def percentiles(histogram: Histogram) -> str:
    return ", ".join(
        f"{name} {format_duration(getattr(histogram, name) or 0)}" for name in ("p50", "p90", "p99", "max")
    )


def latency_notes(function: Function, runs: list[Run]) -> list[str]:
    """Give the percentiles, which say nothing new of a single call, and what is known of tracing's part in them."""
    return [*_measures(function, runs)[function.calls == 1 :], *_own_code_notes(function, runs)]


def _measures(function: Function, runs: list[Run]) -> list[str]:
    measured = percentiles(function.latency_ns)
    if function.tracing_ns is None:
        return [measured, *_unknown_delay(runs)]
    if not function.latency_ns.sum:
        return [measured]
    part = function.tracing_ns / function.latency_ns.sum
    share = "tracing is nearly all of this" if part > 0.95 else f"tracing is about {part:.0%} of this"
    if function.corrected_latency_ns is not None:
        return [measured, f"{share}; without it, an estimated", percentiles(function.corrected_latency_ns)]
    if not all(run.stops_every_call for run in runs):
        return [measured, f"{share if part >= 0.01 else 'tracing is part of this'}, since {_stopped_programs(runs)}"]
    # The estimate is left out for the median's sake, while a few long calls can make up most of the sum.
    if part < 1 - SWAMPED_BELOW:
        share = "tracing is most of a typical call"
    return [measured, f"{share}, too much to tell the latency without it", *_remedy(runs)]


def _was_stopped(function: Function, runs: list[Run]) -> bool:
    return function.tracing_ns is not None or any(run.stops_every_call for run in runs)


def _own_code_notes(function: Function, runs: list[Run]) -> list[str]:
    """Say what else passes for own code, wherever the report speaks of that."""
    was_stopped = _was_stopped(function, runs)
    is_filtered = any(run.options.syscalls or run.options.paths for run in runs)
    parts = ["the stops that tracing causes"] * was_stopped + ["the syscalls that -e or -P leaves out"] * is_filtered
    # A call that has been suspended has no time on a CPU.
    if function.name.startswith(PYTHON) and any(call.cpu_ns is None for call in function.slowest or ()):
        parts.append("the time for which a call awaited, or its greenlet waited")
    return [f"own code includes {part}" for part in parts if function.causes]


def _unknown_delay(runs: list[Run]) -> list[str]:
    if not runs or not all(run.stops_every_call for run in runs):
        return []
    return ["tracing's part of this is unknown: the machine was too busy to time the stops", *_remedy(runs)]


def _stopped_programs(runs: list[Run]) -> str:
    programs = sum((Counter(run.engines or [run.engine]) for run in runs), Counter[str]())
    if 0 < programs[PTRACE] < programs.total():
        return f"{programs[PTRACE]} of {programs.total()} programs had to be stopped at each syscall"
    return "calls had to be stopped at each syscall"


def _remedy(runs: list[Run]) -> list[str]:
    stops_for = list(dict.fromkeys(option for run in runs for option in run.options.stops_for or ()))
    return [f"{way_without_stops(stops_for)} measures latency without stopping threads"] if stops_for else []


def _functions(functions: list[Function], runs: list[Run]) -> Iterator[Block]:
    shown = overview.in_full(functions)
    yield listed(overview.listing(functions, MOST_FUNCTIONS))[1:] + left_out(len(functions) - MOST_FUNCTIONS)
    for function in shown:
        yield from _function(function, runs)
    names = {function.name for function in shown}
    if others := sum(bool(each.calls or each.unfinished) for each in functions if each.name not in names):
        yield [f"For {others} more functions in full, name fewer, or see --html or --json."]


def _function(function: Function, runs: list[Run]) -> Iterator[Block]:
    yield [headline(function)]
    if function.syscall_count:
        yield ["Total syscalls witnessed:"]
        yield listed(listings.syscalls(function))[1:]
    if function.calls:
        yield histograms.syscalls_per_call(function)
        yield histograms.latency(function)
        yield [f"  {line}" for line in latency_notes(function, runs)]
        yield slow_calls.render(function.slowest or [], _was_stopped(function, runs))
        yield from _breakdowns(function)
    if function.unfinished:
        lines = [
            f"  thread {call.tid}, {format_duration(call.elapsed_ns)} so far: {pattern_text(call.syscalls)}"
            for call in function.unfinished
        ]
        yield ["Unfinished calls, which are in no total:", *some(lines)]


def _pattern(row: Pattern) -> str:
    size = "" if row.syscalls is None else f" x {sum(row.syscalls.values())}"
    return f"  {counted(row.calls, 'call')}{size}: {pattern_text(row.syscalls)}"


def _breakdowns(function: Function) -> Iterator[Block]:
    if function.syscall_count:
        patterns, unlisted = listings.patterns(function, MOST_ROWS)
        yield ["Patterns:", *map(_pattern, patterns), *summed(unlisted)]
    yield from map(listed, listings.breakdowns(function, MOST_ROWS, MOST_LABELS))
    if function.stacks:
        yield ["Call tree:", *pruning.render(call_tree.build(function.stacks), MOST_TREE_LINES)]
    yield from file_blocks(function.files, function.findings)


def profile_headline(profile: Profile) -> str:
    return f"Profile: {counted(profile.samples, 'sample')} at {profile.hz} Hz, {profile.lost} lost"


def _profile(profile: Profile) -> Iterator[Block]:
    yield [profile_headline(profile)]
    for title, rows in (("user", profile.user), ("kernel", profile.kernel)):
        if rows:
            share = sum(row.samples for row in rows) / (profile.samples or 1)
            cells = [profile_cells(row, profile) for row in rows[:MOST_PROFILE_ROWS]]
            yield [f"Top {title} functions ({share:.1%} of samples):", *table(PROFILE_HEADER, cells, left=(2, 3, 4))]


def profile_cells(row: ProfileRow, profile: Profile) -> tuple[object, ...]:
    return (
        f"{row.samples / (profile.samples or 1):.1%}",
        row.samples,
        row.command or "",
        row.module or "",
        "(other)" if row.other else row.function or "(no symbol)",
    )


def _warnings(report: Report, leading: bool = False) -> Block:
    """That stacks are incomplete is said first, since it changes how all the rest is to be read."""
    reservations = report.reservations
    chosen = [caveat for caveat in report.warnings if (caveat.code == Code.INCOMPLETE_STACKS) == leading]
    return _few_of_each_kind([caveat for caveat in chosen if caveat not in reservations])


def _few_of_each_kind(caveats: list[Caveat]) -> Block:
    """A glob can give dozens of functions the same warning."""
    functions: dict[str, dict[str | None, int]] = {}
    lines, unshown = [], Counter[str]()
    for caveat in caveats:
        places = functions.setdefault(caveat.code, {})
        if caveat.function is None or places.setdefault(caveat.function, len(places)) < _MOST_ALIKE:
            lines.append(f"warning: {caveat.message}")
        else:
            unshown[caveat.code] += 1
    return lines + [f"warning: and {more} more of the kind {code}, which --json has" for code, more in unshown.items()]


def _verdicts(report: Report) -> Block:
    """What a verdict does not cover comes right after it."""
    lines = []
    reservations = report.reservations
    for function in (*dict.fromkeys(check.function for check in report.checks), None):
        for check in [check for check in report.checks if check.function == function]:
            lines += [f"{'ok' if check.passed else 'FAILED'}: {check_text(check)}", *check.failure[1:]]
        lines += [f"  warning: {caveat.message}" for caveat in reservations if caveat.function == function]
    if len(report.checks) > 1:
        failed = sum(not check.passed for check in report.checks)
        total = len(report.checks)
        lines.append(f"FAILED: {failed} of {total} syscall budgets" if failed else f"ok: all {total} syscall budgets")
    return lines


def check_text(check: Check) -> str:
    if check.message:
        return check.message
    if check.rule == "growth":
        return f"{check.function} changed by {check.observed or 0:+.1f}%, against a limit of {check.limit:g}%"
    if check.rule == "new-syscalls":
        return f"{check.function} made no kind of syscall that its baseline did not"
    subject = "" if check.rule == "total" else f"{check.rule} "
    if check.function == THE_RUN:
        made = f"{check.observed} {'in all' if check.rule == 'total' else check.rule}"
        return f"{THE_RUN} made {made}, against a budget of {check.limit}"
    return f"{check.function} made at most {check.observed} {subject}per call, against a budget of {check.limit}"
