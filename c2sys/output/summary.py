"""The summary, for people."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

from c2sys.base.text import printable
from c2sys.base.units import counted, format_duration
from c2sys.engines.catalog import PTRACE
from c2sys.output import call_tree, listings, pruning
from c2sys.output.blocks import MOST_ROWS, MOST_TREE_LINES, Block, file_blocks, listed, some, summed
from c2sys.output.leads import Leads
from c2sys.output.listings import pattern_text
from c2sys.output.next_step import next_step
from c2sys.output.notices import way_without_stops
from c2sys.output.survey import survey_blocks
from c2sys.output.tables import distribution, table
from c2sys.report.compare import Change
from c2sys.report.delays import SWAMPED_BELOW
from c2sys.report.histogram import Histogram
from c2sys.report.model import Check, Function, Pattern, Profile, ProfileRow, Report, Run
from c2sys.report.warnings import Code

MOST_LABELS = 20
MOST_PROFILE_ROWS = 15
PROFILE_HEADER = ("share", "samples", "command", "module", "function")


def render(report: Report, changes: Sequence[Change] = (), long_tree: bool = False, command: Sequence[str] = ()) -> str:
    """Return the summary. A survey's suggestion repeats `command`, or else the masked one of the report."""
    leads = report.survey and Leads(report.survey, report.runs)
    blocks = chain(
        [_warnings(report, leading=True)],
        survey_blocks(report.survey, leads, report.runs, long_tree) if report.survey and leads else (),
        [_overview(report.functions)],
        *(_function(function, report.runs) for function in report.functions),
        _profile(report.profile) if report.profile else (),
        [listed(listings.comparison(changes)), _warnings(report), _verdicts(report)],
        [next_step(leads, report.runs[0], command)] if leads else (),
    )
    return "\n".join("".join(printable(line) + "\n" for line in block) for block in blocks if block)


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
    """Give the percentiles, and as much as is known of tracing's part in them."""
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


def _overview(functions: list[Function]) -> Block:
    rows = [
        (each.name, *listings.per_call(each), format_duration(each.latency_ns.p50 or 0))
        for each in sorted(functions, key=lambda each: -each.syscall_count)
    ]
    return table(("function", "calls", "syscalls", "per call", "p50"), rows) if len(rows) > 3 else []


def _function(function: Function, runs: list[Run]) -> Iterator[Block]:
    yield [headline(function)]
    if function.syscall_count:
        yield ["Total syscalls witnessed:"]
        yield listed(listings.syscalls(function))[1:]
    if function.calls:
        yield distribution("syscalls per invocation", function.syscalls_per_call)
        yield distribution("latency", function.latency_ns, format_duration)
        yield [f"  {line}" for line in latency_notes(function, runs)]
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
    return [f"warning: {caveat.message}" for caveat in chosen if caveat not in reservations]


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
    return f"{check.function} made at most {check.observed} {subject}per call, against a budget of {check.limit}"
