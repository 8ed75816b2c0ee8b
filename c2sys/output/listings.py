"""The tables that the text and the page both show, as cells. A short one sums its light rows into one."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple, TypeVar

from c2sys.base.units import format_duration
from c2sys.output.fitting import Wordings, shorter_lists
from c2sys.output.shares import counts_and_shares
from c2sys.output.tables import format_bytes, syscall_list
from c2sys.report.compare import Change, mean_text
from c2sys.report.files import FileSums
from c2sys.report.histogram import Histogram
from c2sys.report.model import THE_RUN, CommandRow, FileRow, Function, LabelRow, Pattern, SyscallTotal, ThreadRow
from c2sys.report.sums import describe_syscalls

OTHER = "(other)"
TIME_HEADER = ("total", "p50", "p99", "max")
_MOST_PARTS = 6

Item = TypeVar("Item")


class Listing(NamedTuple):
    """A table. The columns in `left` hold text, and `unlisted` rows of the report are summed in the last one."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    left: Sequence[int] = (0,)
    unlisted: int = 0
    # Whether it ranks functions or labels, whose names matter whole.
    is_by_time: bool = False


def without_empty_columns(listing: Listing) -> Listing:
    empty = [name for index, name in enumerate(listing.header) if all(row[index] == "" for row in listing.rows)]
    return without_columns(listing, empty)


def without_columns(listing: Listing, names: Sequence[str]) -> Listing:
    used = [index for index, name in enumerate(listing.header) if name not in names]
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


def _errors(errnos: dict[str, int], total: int) -> str:
    """Beside a total, the only name needs no count."""
    return next(iter(errnos)) if list(errnos.values()) == [total] else syscall_list(errnos, 3)


def pattern_text(counts: dict[str, int] | None) -> str:
    return "other patterns" if counts is None else describe_syscalls(counts) or "no syscalls"


def patterns(function: Function, most: int) -> tuple[list[Pattern], int]:
    """The commonest and those with the most syscalls, then one for the others; and how many rows that one sums."""
    named = [row for row in function.patterns if row.syscalls is not None]
    weights = [row.calls * sum((row.syscalls or {}).values()) for row in named]
    by_weight = sorted(range(len(named)), key=lambda index: -weights[index])
    chosen = sorted(list(dict.fromkeys([*range(min(most // 3, len(named))), *by_weight]))[:most])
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


def heaviest(
    items: Sequence[Item], most: int, time: Callable[[Item], int], weight: Callable[[Item], tuple[int, int]]
) -> list[Item]:
    """Choose in turns those with the most time and those with the most syscalls, and sort them by time."""
    by_time = sorted(range(len(items)), key=lambda at: (time(items[at]), weight(items[at])), reverse=True)
    by_syscalls = sorted(by_time, key=lambda at: weight(items[at])[0], reverse=True)
    turns = dict.fromkeys(at for pair in zip(by_time, by_syscalls, strict=True) for at in pair)
    chosen = set(list(turns)[:most])
    return [items[at] for at in by_time if at in chosen]


def times(latency: Histogram | None) -> tuple[str, ...]:
    """Return the cells under TIME_HEADER."""
    if not latency or not latency.count:
        return ("",) * len(TIME_HEADER)
    return tuple(format_duration(time or 0) for time in (latency.sum, latency.p50, latency.p99, latency.max))


def _labels(rows: list[LabelRow], most: int) -> Listing:
    named = [row for row in rows if row.label is not None]
    shown = heaviest(named, most, lambda row: row.latency_ns.sum if row.latency_ns else 0, _weight)
    listed = set(map(id, shown))
    rest = [row for row in rows if id(row) not in listed]
    cells = [
        (row.label or '""', *per_call(row), *times(row.latency_ns), _label_parts(row))
        for row in (*shown, *([_summed_labels(rest)] if rest else []))
    ]
    last = "which" if all(row.syscalls_ns is None for row in rows) else "time went on"
    header = ("label", "calls", "syscalls", "per call", *TIME_HEADER, last)
    return without_empty_columns(Listing("By label", header, cells, (0, 8), len(named) - len(shown), is_by_time=True))


def _label_parts(row: LabelRow) -> Wordings:
    if row.syscalls_ns is None or row.latency_ns is None or row.syscalls is None:
        return syscall_list(row.syscalls or {}, 4)
    counts = dict.fromkeys(row.syscalls_ns, 0) | row.syscalls
    kinds = [(name, count, row.syscalls_ns.get(name, 0)) for name, count in counts.items()]
    parts = counts_and_shares(row.latency_ns.sum, kinds)
    return Wordings(list(shorter_lists(parts[: _MOST_PARTS + 1]))[len(parts) > _MOST_PARTS :])


def _summed_labels(rows: list[LabelRow]) -> LabelRow:
    counts, spent = Counter[str](), Counter[str]()
    latency = Histogram()
    for row in rows:
        counts.update(row.syscalls)
        spent.update(row.syscalls_ns)
        latency.add(row.latency_ns or Histogram())
    calls, syscall_count = sum(row.calls for row in rows), sum(row.syscall_count for row in rows)
    summed = LabelRow(OTHER, calls, syscall_count, counts, latency if latency.count == calls else None)
    summed.syscalls_ns = None if any(row.syscalls_ns is None for row in rows) else spent
    return summed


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
    lists, errors = syscall_list(row.syscalls, 3).choices, syscall_list(row.errnos, 3).choices
    failed = [f"; failed: {errors[0]}", f"; failed: {errors[-1]}", f"; {sum(row.errnos.values())} failed"]
    which = Wordings(names + ending for ending in (failed if row.errnos else [""]) for names in lists)
    return name, sum(row.syscalls.values()), *moved, format_duration(row.time_ns), which


def comparison(changes: Sequence[Change]) -> Listing:
    rows = [
        (indent + each.name, _mean(each.before, change), _mean(each.after, change), _verdict(each))
        for change in changes
        for each, indent in ((change, ""), *((row, "  ") for row in change.syscalls if row.before != row.after))
    ]
    if [change.name for change in changes] == [THE_RUN]:
        return Listing("Syscalls, against the baseline", ("", "before", "now", "change"), rows)
    return Listing("Syscalls per call, against the baseline", ("function", "before", "now", "change"), rows)


def _mean(mean: Fraction | None, entry: Change) -> str:
    return "-" if mean is None else mean_text(mean, entry.name)


def _verdict(change: Change) -> str:
    if change.before == change.after:
        return "same"
    if change.growth is None:
        return "vanished" if change.after is None else "new"
    return f"{float(change.growth):+.1f}%"
