"""The summary, for people."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

from c2sys.base.masking import MASK
from c2sys.base.text import printable
from c2sys.base.units import counted, format_duration
from c2sys.engines.catalog import PTRACE
from c2sys.output import call_tree, listings, pruning
from c2sys.output.leads import Leads, next_command
from c2sys.output.listings import Listing, pattern_text
from c2sys.output.notices import way_without_stops
from c2sys.output.tables import distribution, table
from c2sys.report.commands import command_words
from c2sys.report.compare import Change
from c2sys.report.delays import SWAMPED_BELOW
from c2sys.report.histogram import Histogram
from c2sys.report.model import Check, FileRow, Finding, Function, Pattern, Profile, ProfileRow, Report, Run, Survey
from c2sys.report.warnings import Code

MOST_ROWS = 10
MOST_LABELS = 20
MOST_PROFILE_ROWS = 15
MOST_TREE_LINES = 50
PROFILE_HEADER = ("share", "samples", "command", "module", "function")
# A survey is to fit one screen.
_SURVEY_SYSCALLS, _SURVEY_FUNCTIONS, _SURVEY_TREE_LINES, _SURVEY_COMMANDS = 6, 8, 12, 3
Block = list[str]


def render(report: Report, changes: Sequence[Change] = (), long_tree: bool = False, command: Sequence[str] = ()) -> str:
    """Return the summary. A survey's suggestion repeats `command`, or else the masked one of the report."""
    leads = report.survey and Leads(report.survey)
    blocks = chain(
        [_warnings(report, leading=True)],
        _survey(report.survey, leads, report.runs, long_tree) if report.survey and leads else (),
        [_overview(report.functions)],
        *(_function(function, report.runs) for function in report.functions),
        _profile(report.profile) if report.profile else (),
        [_listed(listings.comparison(changes)), _warnings(report), _verdicts(report)],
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


def survey_headline(survey: Survey, runs: list[Run]) -> str:
    rows = survey.syscalls.values()
    threads = [row for row in survey.threads if not row.other]
    who = "over " * (len(threads) < len(survey.threads)) + counted(len(threads), "thread")
    processes = len({(row.run, row.pid) for row in threads})
    who += f" of {processes} processes" if processes > 1 else ""
    wait = sum(row.wait_ns for row in rows)
    work = max(sum(row.time_ns for row in rows) - wait, 0)
    duration = format_duration(sum(run.duration_ns for run in runs))
    if not survey.syscall_count:
        return f"Survey: no syscall ended in {duration}"
    times = (f"{format_duration(wait)} of waiting, " if wait else "") + f"{format_duration(work)} of work"
    times += " and tracing" * any(PTRACE in (run.engines or [run.engine]) for run in runs)
    return f"Survey: {counted(survey.syscall_count, 'syscall')} by {who} in {duration}; {times}"


def _survey(survey: Survey, leads: Leads, runs: list[Run], long_tree: bool) -> Iterator[Block]:
    yield [survey_headline(survey, runs)]
    yield _listed(listings.survey_syscalls(survey, _SURVEY_SYSCALLS))[1:]
    for listing in listings.callers([], survey.commands, _SURVEY_COMMANDS, has_calls=False):
        yield _listed(listing._replace(unlisted=0))[1:]
    yield _listed(listings.survey_functions(survey, leads, _SURVEY_FUNCTIONS))
    if survey.stacks and long_tree:
        yield ["Call tree:", *pruning.render(call_tree.build(survey.stacks), MOST_TREE_LINES)]
    elif survey.stacks:
        yield ["Call tree:", *pruning.render_briefly(call_tree.build(leads.stacks()), _SURVEY_TREE_LINES)]
    yield from _files(survey.files, survey.findings)


def next_step(leads: Leads, run: Run, command: Sequence[str] = ()) -> Block:
    if function := leads.next_function(is_attached=not run.command):
        words = command or command_words(run)
        gaps = f", with each {MASK} filled in" if not command and any(MASK in word for word in words) else ""
        return [f"Next, see what each call of {function.name} does{gaps}:", f"  {next_command(function, run, words)}"]
    if run.command or run.options.children:
        return []
    pids = ",".join(map(str, run.pids))
    return ["Next, give it work to do, and take in the children that it already has:", f"  c2sys --children -p {pids}"]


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
        yield _listed(listings.syscalls(function))[1:]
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
        yield ["Unfinished calls, which are in no total:", *_some(lines)]


def _pattern(row: Pattern) -> str:
    size = "" if row.syscalls is None else f" x {sum(row.syscalls.values())}"
    return f"  {counted(row.calls, 'call')}{size}: {pattern_text(row.syscalls)}"


def _breakdowns(function: Function) -> Iterator[Block]:
    if function.syscall_count:
        patterns, unlisted = listings.patterns(function, MOST_ROWS)
        yield ["Patterns:", *map(_pattern, patterns), *_summed(unlisted)]
    yield from map(_listed, listings.breakdowns(function, MOST_ROWS, MOST_LABELS))
    if function.stacks:
        yield ["Call tree:", *pruning.render(call_tree.build(function.stacks), MOST_TREE_LINES)]
    yield from _files(function.files, function.findings)


def _files(files: list[FileRow] | None, findings: list[Finding] | None) -> Iterator[Block]:
    if files is not None:
        yield _listed(listings.files(files, MOST_ROWS))
        yield ["Findings:", *_some([f"  {finding.message}" for finding in findings or []] or ["  none"])]


def _listed(listing: Listing) -> Block:
    if not listing.rows:
        return []
    return [f"{listing.title}:", *table(listing.header, listing.rows, listing.left), *_summed(listing.unlisted)]


def _summed(count: int) -> Block:
    return [f"  ... the last row takes in {count} more, which --json has"] if count else []


def _some(lines: list[str]) -> Block:
    more = len(lines) - MOST_ROWS
    return lines[:MOST_ROWS] + ([f"  ... and {more} more, which --json has"] if more > 0 else [])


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
