"""The report as one HTML file that needs no network."""

import json
from collections.abc import Callable, Iterator, Sequence
from html import escape
from pathlib import Path
from string import Template
from typing import Any

from c2sys.base.shell import typed
from c2sys.base.text import printable
from c2sys.base.units import counted, format_duration
from c2sys.output import call_tree, listings, summary
from c2sys.output.call_tree import Node
from c2sys.output.leads import Leads
from c2sys.output.listings import Listing
from c2sys.output.next_step import next_step
from c2sys.output.survey import survey_commands, survey_functions, survey_headline, survey_syscalls
from c2sys.output.tables import framed_buckets
from c2sys.report.commands import command_words
from c2sys.report.compare import Change
from c2sys.report.histogram import Histogram
from c2sys.report.model import FileRow, Finding, Function, Profile, Report, Run, Survey

_MOST_ROWS, _LONGEST_TABLE = 25, 100
_NARROW_COLUMNS = 5


def render(report: Report, changes: Sequence[Change] = ()) -> str:
    names = ", ".join(list(report)[:3]) + (", ..." if len(report.functions) > 3 else "")
    title = names or ("survey" if report.survey else "profile")
    parts = [
        f"<header><h1>{_text(title)}</h1><p class='quiet'>{_text(_provenance(report.runs))}</p></header>",
        *_notes(report),
        _listed(listings.comparison(changes)),
        *(_survey(report.survey, report.runs) if report.survey else ()),
        *(_profile(report.profile) if report.profile else ()),
        *(part for function in report.functions for part in _function(function, report.runs)),
    ]
    page, style, script = (Path(__file__).with_suffix(suffix).read_text() for suffix in (".html", ".css", ".js"))
    return Template(page).substitute(title=_text(title), style=style, script=script, body="\n".join(parts))


def _text(value: object) -> str:
    return escape(printable(str(value)))


def _notes(report: Report) -> Iterator[str]:
    """The warnings, and the verdicts with what they do not cover."""
    reservations = report.reservations
    notes = [("warning", caveat.message) for caveat in report.warnings if caveat not in reservations]
    notes += [("passed" if check.passed else "failed", summary.check_text(check)) for check in report.checks]
    notes += [("warning", caveat.message) for caveat in reservations]
    return (f"<p class='{kind}'>{_text(message)}</p>" for kind, message in notes)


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
    facts += [f"only on {', '.join(run.options.paths)}"] if run.options.paths else []
    return " · ".join(facts + ([f"and {counted(len(runs) - 1, 'more run')}"] if len(runs) > 1 else []))


def _survey(survey: Survey, runs: list[Run]) -> Iterator[str]:
    leads = Leads(survey, runs)
    yield f"<section><h2>{_text(survey_headline(survey, leads, runs))}</h2>"
    if step := next_step(leads, runs[0]):
        yield _card(step[0], f"<pre>{_text(step[1].strip())}</pre>")
    yield _listed(survey_functions(leads, _MOST_ROWS // 2))
    if survey.stacks:
        yield _flame_graph("Where the syscalls come from", call_tree.build(survey.stacks), "syscalls")
    yield from _files(survey.files, survey.findings)
    yield "<div class='cards'>" + _listed(survey_syscalls(survey, leads, _MOST_ROWS))
    yield _listed(survey_commands(survey, _MOST_ROWS))
    yield from map(_listed, listings.callers(survey.threads, [], _MOST_ROWS, has_calls=False))
    yield "</div></section>"


def _function(function: Function, runs: list[Run]) -> Iterator[str]:
    yield f"<section><h2>{_text(summary.headline(function))}</h2><div class='cards'>"
    if function.calls:
        yield _card("Syscalls per call", _histogram(function.syscalls_per_call, _count_range))
        notes = "".join(f"<p class='quiet'>{_text(line)}</p>" for line in summary.latency_notes(function, runs))
        yield _card("Latency", _histogram(function.latency_ns, lambda low, _: format_duration(low)) + notes)
    yield from _tables(function)
    yield "</div>"
    if function.stacks:
        yield _flame_graph("Where the syscalls come from", call_tree.build(function.stacks), "syscalls")
    yield from _files(function.files, function.findings)
    yield "</section>"


def _tables(function: Function) -> Iterator[str]:
    if function.syscall_count:
        yield _listed(listings.syscalls(function))
        patterns, unlisted = listings.patterns(function, _MOST_ROWS)
        rows = [(listings.pattern_text(row.syscalls), row.calls) for row in patterns]
        yield _listed(Listing("Patterns", ("syscalls", "calls"), rows, unlisted=unlisted))
    yield from map(_listed, listings.breakdowns(function, _MOST_ROWS, _MOST_ROWS))
    unfinished = [
        (listings.pattern_text(call.syscalls), call.tid, format_duration(call.elapsed_ns))
        for call in function.unfinished
    ]
    yield _listed(Listing("Unfinished calls", ("syscalls so far", "thread", "elapsed"), unfinished))


def _files(files: list[FileRow] | None, findings: list[Finding] | None) -> Iterator[str]:
    if files is not None:
        items = "".join(f"<li>{_text(finding.message)}</li>" for finding in findings or [])
        yield _card("Findings", f"<ul>{items}</ul>" if items else "<p class='quiet'>None.</p>")
        yield _listed(listings.files(files, _MOST_ROWS))


def _profile(profile: Profile) -> Iterator[str]:
    yield f"<section><h2>{_text(summary.profile_headline(profile))}</h2>"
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
        yield _listed(Listing(f"Top {title} functions", summary.PROFILE_HEADER[::-1], cells))
    yield "</div></section>"


def _card(title: str, content: str, is_wide: bool = False) -> str:
    return f"<div class='card{' wide' * is_wide}'><h3>{_text(title)}</h3>{content}</div>"


def _listed(listing: Listing) -> str:
    def row(cells: Sequence[object], tag: str) -> str:
        kinds = [" class='text'" * (index in listing.left) for index in range(len(cells))]
        return "".join(f"<{tag}{kind}>{_text(cell)}</{tag}>" for kind, cell in zip(kinds, cells, strict=True))

    if not listing.rows:
        return ""
    body = "".join(f"<tr>{row(cells, 'td')}</tr>" for cells in listing.rows[:_LONGEST_TABLE])
    table = f"<div class='scroll'><table><tr>{row(listing.header, 'th')}</tr>{body}</table></div>"
    if listing.unlisted:
        table += f"<p class='quiet'>The last row takes in {listing.unlisted} more.</p>"
    elif unshown := listing.rows[_LONGEST_TABLE:]:
        table += f"<p class='quiet'>And {len(unshown)} more.</p>"
    return _card(listing.title, table, len(listing.header) > _NARROW_COLUMNS)


def _count_range(low: int, high: int) -> str:
    return str(low) if low == high else f"{low}-{high}"


def _histogram(histogram: Histogram, show: Callable[[int, int], str]) -> str:
    buckets = framed_buckets(histogram)
    tallest = max(bucket.count for bucket in buckets)
    rows = ""
    for bucket in buckets:
        bar = f"<div class='bar' style='width:max({bucket.count / tallest:.1%}, {min(bucket.count, 2)}px)'></div>"
        rows += f"<tr><td>{show(bucket.low, bucket.high)}</td><td>{bar}</td><td>{bucket.count}</td></tr>"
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
