"""The tables that the text and the page both show, as cells. A short one sums its light rows into one."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from c2sys.base.units import format_duration
from c2sys.output.tables import format_bytes, syscall_list
from c2sys.report.compare import Change
from c2sys.report.files import FileSums
from c2sys.report.histogram import Histogram
from c2sys.report.model import CommandRow, FileRow, Function, LabelRow, Pattern, SyscallTotal, ThreadRow
from c2sys.report.sums import describe_syscalls

OTHER = "(other)"


class Listing(NamedTuple):
    """A table. The columns in `left` hold text, and `unlisted` rows of the report are summed in the last one."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    left: Sequence[int] = (0,)
    unlisted: int = 0


def without_empty_columns(listing: Listing) -> Listing:
    used = [index for index in range(len(listing.header)) if any(row[index] != "" for row in listing.rows)]
    return listing._replace(
        header=[listing.header[index] for index in used],
        rows=[[row[index] for index in used] for row in listing.rows],
        left=[used.index(index) for index in listing.left if index in used],
    )


def syscalls(function: Function) -> Listing:
    rows = [
        (name, row.count, f"{row.count / function.calls:.2f}", row.errors, format_duration(row.time_ns), *results(row))
        for name, row in function.syscalls.items()
    ]
    header = ("syscall", "count", "per call", "errors", "time", "bytes", "failed with")
    return without_empty_columns(Listing("Syscalls", header, rows, (0, 6)))


def results(row: SyscallTotal) -> tuple[str, str]:
    return format_bytes(row.bytes) if row.bytes else "", _errors(row.errnos or {}, row.errors)


def _errors(errnos: dict[str, int], total: int | None = None) -> str:
    """Beside a total, the only name needs no count."""
    return next(iter(errnos)) if list(errnos.values()) == [total] else syscall_list(errnos, 3)


def pattern_text(counts: dict[str, int] | None) -> str:
    return "other patterns" if counts is None else describe_syscalls(counts) or "no syscalls"


def patterns(function: Function, most: int) -> tuple[list[Pattern], int]:
    """The commonest and those with the most syscalls, then one for the others; and how many rows that one sums."""
    named = [row for row in function.patterns if row.syscalls is not None]
    weights = [row.calls * sum((row.syscalls or {}).values()) for row in named]
    heaviest = sorted(range(len(named)), key=lambda index: -weights[index])
    chosen = sorted(list(dict.fromkeys([*range(min(most // 3, len(named))), *heaviest]))[:most])
    shown = [named[index] for index in chosen]
    rest = function.calls - sum(row.calls for row in shown)
    return [*shown, *([Pattern(rest, None, other=True)] if rest else [])], len(named) - len(shown)


def breakdowns(function: Function, most: int, most_labels: int) -> Iterator[Listing]:
    """The tables by label, thread and command that say something."""
    if function.labels:
        yield _labels(function.labels, most_labels)
    yield from callers(function.threads, function.commands, most, has_calls=True)


def callers(threads: list[ThreadRow], commands: list[CommandRow], most: int, has_calls: bool) -> Iterator[Listing]:
    by_thread = [
        CommandRow(None if row.other else f"{row.tid} {row.name}", row.calls, row.syscall_count) for row in threads
    ]
    for what, rows in (("thread", by_thread), ("command", commands)):
        if len(rows) > 1:
            shown = sorted((row for row in rows if row.name is not None), key=_weight, reverse=True)
            rest = [*shown[most:], *(row for row in rows if row.name is None)]
            summed = [CommandRow(OTHER, sum(row.calls for row in rest), sum(row.syscall_count for row in rest))]
            cells = [
                (row.name or '""', *(per_call(row) if has_calls else ("", row.syscall_count, "")))
                for row in (*shown[:most], *(summed if rest else []))
            ]
            header = (what, "calls", "syscalls", "per call")
            yield without_empty_columns(Listing(f"By {what}", header, cells, unlisted=len(shown[most:])))


def _weight(row: CommandRow | LabelRow) -> tuple[int, int]:
    return row.syscall_count, row.calls


def per_call(row: CommandRow | LabelRow | Function) -> tuple[object, ...]:
    return row.calls, row.syscall_count, f"{row.syscall_count / (row.calls or 1):.2f}"


def _labels(rows: list[LabelRow], most: int) -> Listing:
    shown = sorted((row for row in rows if row.label is not None), key=_weight, reverse=True)
    rest = [*shown[most:], *(row for row in rows if row.label is None)]
    cells = [
        (row.label or '""', *per_call(row), *_latency(row.latency_ns), syscall_list(row.syscalls or {}, 4))
        for row in (*shown[:most], *([_summed_labels(rest)] if rest else []))
    ]
    header = ("label", "calls", "syscalls", "per call", "p50", "p99", "which")
    return without_empty_columns(Listing("By label", header, cells, (0, 6), len(shown[most:])))


def _latency(latency: Histogram | None) -> tuple[str, str]:
    return (format_duration(latency.p50 or 0), format_duration(latency.p99 or 0)) if latency else ("", "")


def _summed_labels(rows: list[LabelRow]) -> LabelRow:
    counts = Counter[str]()
    latency = Histogram()
    for row in rows:
        counts.update(row.syscalls)
        latency.add(row.latency_ns or Histogram())
    calls, syscall_count = sum(row.calls for row in rows), sum(row.syscall_count for row in rows)
    return LabelRow(OTHER, calls, syscall_count, counts, latency if latency.count == calls else None)


def files(rows: list[FileRow], most: int) -> Listing:
    """List the files, with the sockets of one listener, or else of one peer, as one."""
    sums: dict[str, FileSums] = defaultdict(FileSums)
    rest = FileSums()
    for row in rows:
        (rest if row.path is None else sums[_file_title(row)]).absorb(row)
    named = sorted(sums.items(), key=lambda item: item[1].weight, reverse=True)
    for _, each in named[most:]:
        rest.absorb(each)
    cells = [_file(*item) for item in named[:most]] + ([_file(OTHER, rest)] if rest.syscalls else [])
    header = ("file", "syscalls", "read", "written", "time", "which")
    return without_empty_columns(Listing("By file", header, cells, (0, 5), len(named[most:])))


def _file_title(row: FileRow) -> str:
    if row.listener:
        return f"sockets at {row.listener}"
    return f"sockets to {row.endpoint}" if row.endpoint else row.path or ""


def _file(name: str, row: FileSums) -> tuple[object, ...]:
    moved = (format_bytes(amount) if amount else "" for amount in (row.bytes_read, row.bytes_written))
    which = syscall_list(row.syscalls, 3) + (f"; failed: {_errors(row.errnos)}" if row.errnos else "")
    return name, sum(row.syscalls.values()), *moved, format_duration(row.time_ns), which


def comparison(changes: Sequence[Change]) -> Listing:
    rows = [
        (indent + each.name, _mean(each.before), _mean(each.after), _verdict(each))
        for change in changes
        for each, indent in ((change, ""), *((row, "  ") for row in change.syscalls if row.before != row.after))
    ]
    return Listing("Syscalls per call, against the baseline", ("function", "before", "now", "change"), rows)


def _mean(mean: Fraction | None) -> str:
    return "-" if mean is None else f"{float(mean):.2f}"


def _verdict(change: Change) -> str:
    if change.before == change.after:
        return "same"
    if change.growth is None:
        return "vanished" if change.after is None else "new"
    return f"{float(change.growth):+.1f}%"
