"""The report as one HTML file that needs no network."""

import json
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from html import escape
from pathlib import Path
from string import Template
from typing import Any

from c2sys.base.text import printable
from c2sys.base.units import counted, format_duration
from c2sys.output import call_tree, summary
from c2sys.output.call_tree import Node
from c2sys.output.tables import framed_buckets
from c2sys.report.histogram import Histogram
from c2sys.report.model import Function, Profile, Report, Run

_MOST_ROWS = 50


def render(report: Report) -> str:
    title = ", ".join(list(report)[:3]) + (", ..." if len(report.functions) > 3 else "") or "profile"
    parts = [
        f"<header><h1>{_text(title)}</h1><p class='quiet'>{_text(_provenance(report.runs))}</p></header>",
        *(f"<p class='warning'>{_text(caveat.message)}</p>" for caveat in report.warnings),
        *(
            f"<p class='{'passed' if check.passed else 'failed'}'>{_text(summary.check_text(check))}</p>"
            for check in report.checks
        ),
        *(_profile(report.profile) if report.profile else ()),
        *(part for function in report.functions for part in _function(function, report.runs)),
    ]
    page, style, script = (Path(__file__).with_suffix(suffix).read_text() for suffix in (".html", ".css", ".js"))
    return Template(page).substitute(title=_text(title), style=style, script=script, body="\n".join(parts))


def _text(value: object) -> str:
    return escape(printable(str(value)))


def _provenance(runs: list[Run]) -> str:
    run = runs[0]
    target = shlex.join(run.command) if run.command else "process " + ", ".join(map(str, run.pids))
    facts = [
        target,
        run.started,
        format_duration(run.duration_ns),
        f"Linux {run.kernel} on {run.arch}",
        f"c2sys {run.version}, {run.engine} engine",
    ]
    facts += [f"counting only {run.options.syscalls}"] if run.options.syscalls else []
    return " · ".join(facts + ([f"and {counted(len(runs) - 1, 'more run')}"] if len(runs) > 1 else []))


def _function(function: Function, runs: list[Run]) -> Iterator[str]:
    yield f"<section><h2>{_text(summary.headline(function))}</h2><div class='cards'>"
    if function.calls:
        yield _card("Syscalls per call", _histogram(function.syscalls_per_call, _count_range))
        notes = "".join(f"<p class='quiet'>{_text(line)}</p>" for line in summary.latency_notes(function, runs))
        yield _card("Latency", _histogram(function.latency_ns, lambda low, _: format_duration(low)) + notes)
    yield from _tables(function)
    yield "</div>"
    if function.stacks:
        yield _flame_graph("Where the syscalls come from", call_tree.build(function), "syscalls")
    yield "</section>"


def _tables(function: Function) -> Iterator[str]:
    if function.syscall_count:
        yield _card(
            "Syscalls",
            _table(
                ("syscall", "count", "per call", "errors", "time"),
                [
                    (name, row.count, f"{row.count / function.calls:.2f}", row.errors, format_duration(row.time_ns))
                    for name, row in function.syscalls.items()
                ],
            ),
        )
        yield _card(
            "Patterns",
            _table(
                ("syscalls", "calls"), [(summary.pattern_text(row.syscalls), row.calls) for row in function.patterns]
            ),
        )
    for title, rows, _ in summary.shares(function):
        yield _card(f"By {title}", _table((title, "calls", "syscalls", "per call"), rows))
    if function.unfinished:
        yield _card(
            "Unfinished calls",
            _table(
                ("syscalls so far", "thread", "elapsed"),
                [
                    (summary.pattern_text(call.syscalls), call.tid, format_duration(call.elapsed_ns))
                    for call in function.unfinished
                ],
            ),
        )


def _profile(profile: Profile) -> Iterator[str]:
    yield f"<section><h2>{_text(summary.profile_headline(profile))}</h2>"
    root = Node("", profile.samples)
    for row in profile.stacks:
        node, frames = root, row.frames or []
        for name in (row.command or call_tree.OTHER, *(frames[index] for index, _ in call_tree.fold_recursion(frames))):
            node = node.child(name)
            node.count += row.samples
    yield _flame_graph("Where the CPU time goes", root, "samples") + "<div class='cards'>"
    for title, rows in (("user", profile.user), ("kernel", profile.kernel)):
        if rows:
            yield _card(
                f"Top {title} functions",
                _table(
                    ("function", "module", "command", "samples", "share"),
                    [summary.profile_cells(row, profile)[::-1] for row in rows],
                ),
            )
    yield "</div></section>"


def _card(title: str, content: str) -> str:
    return f"<div class='card'><h3>{_text(title)}</h3>{content}</div>"


def _table(header: Sequence[str], rows: Sequence[Iterable[object]]) -> str:
    body = "".join("<tr>" + "".join(f"<td>{_text(cell)}</td>" for cell in row) + "</tr>" for row in rows[:_MOST_ROWS])
    more = f"<p class='quiet'>and {len(rows) - _MOST_ROWS} more</p>" if len(rows) > _MOST_ROWS else ""
    return f"<table><tr>{''.join(f'<th>{name}</th>' for name in header)}</tr>{body}</table>{more}"


def _count_range(low: int, high: int) -> str:
    return str(low) if low == high else f"{low}-{high}"


def _histogram(histogram: Histogram, show: Callable[[int, int], str]) -> str:
    buckets = framed_buckets(histogram)
    tallest = max(bucket.count for bucket in buckets)
    return (
        "<table class='histogram'>"
        + "".join(
            f"<tr><td>{show(bucket.low, bucket.high)}</td>"
            f"<td><div class='bar' style='width:max({bucket.count / tallest:.1%}, {min(bucket.count, 2)}px)'></div>"
            "</td>"
            f"<td>{bucket.count}</td></tr>"
            for bucket in buckets
        )
        + "</table>"
    )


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
    """Name, count, whether it is a syscall, children."""
    leaves = [[printable(name), count, 1, []] for name, count in sorted(node.syscalls.items())]
    return [printable(node.name or "all"), node.count, 0, [*map(_branches, node.ordered()), *leaves]]
