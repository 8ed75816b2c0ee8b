"""The report as one HTML file that needs no network."""

import json
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path
from string import Template
from typing import Any

from c2sys.base.shell import typed
from c2sys.base.text import printable
from c2sys.base.units import counted, format_duration
from c2sys.output import call_tree, histograms, listings, overview, summary
from c2sys.output.call_tree import Node
from c2sys.output.findings import sentences
from c2sys.output.listings import Listing
from c2sys.output.page import times
from c2sys.output.page.markup import card, count_bar, listed, note, text
from c2sys.output.survey.leads import Leads
from c2sys.output.survey.next_step import next_step
from c2sys.output.survey.text import still_waiting, survey_commands, survey_functions, survey_headline, survey_syscalls
from c2sys.report.commands import command_words
from c2sys.report.compare import Change
from c2sys.report.model import FileRow, Finding, Function, Profile, Report, Run, Survey

_MOST_ROWS = 25


def render(report: Report, changes: Sequence[Change] = ()) -> str:
    names = ", ".join(list(report)[:3]) + (", ..." if len(report.functions) > 3 else "")
    title = names or ("survey" if report.survey else "profile")
    parts = [
        f"<header><h1>{text(title)}</h1><p class='quiet'>{text(_provenance(report.runs))}</p></header>",
        *_notes(report),
        listed(listings.comparison(changes)),
        *(_survey(report.survey, report.runs) if report.survey else ()),
        *(_profile(report.profile) if report.profile else ()),
        *_functions(report.functions, report.runs),
    ]
    page, style, script = (Path(__file__).with_suffix(suffix).read_text() for suffix in (".html", ".css", ".js"))
    return Template(page).substitute(title=text(title), style=style, script=script, body="\n".join(parts))


def _notes(report: Report) -> Iterator[str]:
    """The warnings, and the verdicts with what they do not cover."""
    reservations = report.reservations
    notes = [("warning", caveat.message) for caveat in report.warnings if caveat not in reservations]
    notes += [("passed" if check.passed else "failed", summary.check_text(check)) for check in report.checks]
    notes += [("warning", caveat.message) for caveat in reservations]
    return (f"<p class='{kind}'>{text(message)}</p>" for kind, message in notes)


def _provenance(runs: list[Run]) -> str:
    run = runs[0]
    target = typed(command_words(run)) if run.command else "process " + ", ".join(map(str, run.pids))
    facts = [
        target,
        run.started,
        format_duration(run.duration_ns),
        f"Linux {run.kernel} on {run.arch}",
        f"c2sys {run.version}, {run.engine} engine",
    ]
    facts += [f"counting only {run.options.syscalls}"] if run.options.syscalls else []
    facts += [f"until {' or '.join(run.options.until)} returned"] if run.options.until else []
    facts += [f"only on {', '.join(run.options.paths)}"] if run.options.paths else []
    return " · ".join(facts + ([f"and {counted(len(runs) - 1, 'more run')}"] if len(runs) > 1 else []))


def _survey(survey: Survey, runs: list[Run]) -> Iterator[str]:
    leads = Leads(survey, runs)
    yield f"<section><h2>{text(survey_headline(survey, leads, runs))}</h2>"
    if step := next_step(leads, runs[0]):
        yield card(step[0], f"<pre>{text(step[1].strip())}</pre>")
    yield listed(survey_functions(leads, _MOST_ROWS // 2))
    yield from map(note, still_waiting(leads))
    if survey.stacks:
        yield _flame_graph("Where the syscalls come from", call_tree.build(survey.stacks), "syscalls")
    yield from _files(survey.files, survey.findings)
    yield "<div class='cards'>" + listed(survey_syscalls(survey, leads, _MOST_ROWS))
    yield listed(survey_commands(survey, _MOST_ROWS))
    yield from map(listed, listings.callers(survey.threads, [], _MOST_ROWS, has_calls=False))
    yield "</div></section>"


def _functions(functions: list[Function], runs: list[Run]) -> Iterator[str]:
    """Those that the text leaves out are folded."""
    yield listed(overview.listing(functions, len(functions)))
    unfolded = {function.name for function in overview.in_full(functions)}
    for function in overview.ranked(functions, len(functions)):
        yield f"<details class='function'{' open' * (function.name in unfolded)}>"
        yield f"<summary><h2>{text(summary.headline(function))}</h2></summary>"
        yield from _function(function, runs)
        yield "</details>"


def _function(function: Function, runs: list[Run]) -> Iterator[str]:
    yield "<div class='cards'>"
    if function.calls:
        yield from times.cards(function, summary.latency_notes(function, runs))
        yield card("Syscalls per call", _syscalls_per_call(function))
    yield from _tables(function)
    yield "</div>"
    if function.stacks:
        yield _flame_graph("Where the syscalls come from", call_tree.build(function.stacks), "syscalls")
    yield from _files(function.files, function.findings)


def _tables(function: Function) -> Iterator[str]:
    if function.syscall_count:
        patterns, unlisted = listings.patterns(function, _MOST_ROWS)
        rows = [(listings.pattern_text(row.syscalls), row.calls) for row in patterns]
        yield listed(Listing("Patterns", ("syscalls", "calls"), rows, unlisted=unlisted))
        yield listed(listings.syscalls(function))
    yield from map(listed, listings.breakdowns(function, _MOST_ROWS, _MOST_ROWS))
    unfinished = [
        (listings.pattern_text(call.syscalls), call.tid, format_duration(call.elapsed_ns))
        for call in function.unfinished
    ]
    yield listed(Listing("Unfinished calls", ("syscalls so far", "thread", "elapsed"), unfinished))


def _files(files: list[FileRow] | None, findings: list[Finding] | None) -> Iterator[str]:
    if files is not None:
        items = "".join(f"<li>{text(sentence)}</li>" for sentence in sentences(findings or []))
        yield card("Findings", f"<ul>{items}</ul>" if items else "<p class='quiet'>None.</p>")
        yield listed(listings.files(files, _MOST_ROWS))


def _profile(profile: Profile) -> Iterator[str]:
    yield f"<section><h2>{text(summary.profile_headline(profile))}</h2>"
    root = Node("", profile.samples)
    for row in profile.stacks:
        node = root
        frames = row.frames or []
        for name in (row.command or call_tree.OTHER, *(frames[index] for index, _ in call_tree.fold_recursion(frames))):
            node = node.child(name)
            node.count += row.samples
    yield _flame_graph("Where the CPU time goes", root, "samples") + "<div class='cards'>"
    for title, rows in (("user", profile.user), ("kernel", profile.kernel)):
        cells = [summary.profile_cells(row, profile)[::-1] for row in rows]
        yield listed(Listing(f"Top {title} functions", summary.PROFILE_HEADER[::-1], cells))
    yield "</div></section>"


def _syscalls_per_call(function: Function) -> str:
    if sentence := histograms.syscalls_sentence(function):
        return f"<p>{text(sentence)}</p>"
    buckets = histograms.framed_buckets(function.syscalls_per_call)
    tallest = max(bucket.count for bucket in buckets)
    rows = "".join(
        f"<tr><td>{each.low}{f'-{each.high}' * (each.high > each.low)}</td>"
        f"<td>{count_bar(each.count, tallest)}</td><td>{each.count}</td></tr>"
        for each in buckets
    )
    return f"<table class='histogram'>{rows}</table>"


def _flame_graph(title: str, root: Node, unit: str) -> str:
    """The data is an attribute, so that no name can end a script."""
    tree = escape(json.dumps(_branches(root), separators=(",", ":")))
    return (
        f"<div class='card flame' data-unit='{unit}' data-tree=\"{tree}\"><div class='controls'><h3>{title}</h3>"
        "<span class='matches quiet'></span><input type='search' placeholder='Search' aria-label='Search frames'>"
        "<button>Reset zoom</button></div><div class='frames'></div>"
        "<p class='detail quiet'>Click a frame to zoom in.</p></div>"
    )


def _branches(node: Node) -> list[Any]:
    """A node as the page's script takes it: name, count, whether it is a syscall, children."""
    leaves = [[printable(name), count, 1, []] for name, count in sorted(node.syscalls.items())]
    return [printable(node.name or "all"), node.count, 0, [*map(_branches, node.ordered()), *leaves]]
