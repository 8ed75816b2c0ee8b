"""A function's two histograms for the terminal, in DTrace's form. One that would have a single row is a sentence."""

from collections.abc import Callable

from c2sys.base.units import counted, format_duration
from c2sys.output.causes import time_went_on
from c2sys.output.fitting import WIDTH
from c2sys.report.histogram import Bucket, Histogram
from c2sys.report.model import CauseRow, Function

_BAR_WIDTH, _LATENCY_BAR_WIDTH = 40, 26


def framed_buckets(histogram: Histogram) -> list[Bucket]:
    """List the buckets with an empty one at each end, as DTrace shows them."""
    buckets = histogram.log2
    if not buckets:
        return []
    first, last = buckets[0].low, buckets[-1].high
    return [*([Bucket(first // 2, first - 1, 0)] if first else []), *buckets, Bucket(last + 1, 2 * last + 1, 0)]


def causes_by_row(function: Function) -> dict[int, CauseRow]:
    """The key is the lowest latency of the row."""
    return {row.low: row for row in function.causes or () if row.calls}


def syscalls_sentence(function: Function) -> str | None:
    """Say how many syscalls the calls made, if they all lie in one row."""
    counts = function.syscalls_per_call
    if len(counts.log2) != 1:
        return None
    return f"{_subject(counts)} made {_range(counts, str, lambda most: counted(most, 'syscall'))}."


def latency_sentence(function: Function) -> str | None:
    """Say how long the calls took, and on what, if they all lie in one row."""
    latency = function.latency_ns
    if len(latency.log2) != 1:
        return None
    shares = "".join(time_went_on(row.own_ns, row.syscalls) for row in causes_by_row(function).values())
    took = f"{_subject(latency)} took {_range(latency, format_duration, format_duration)}"
    return f"{took}; the time went on {shares}." if shares else f"{took}."


def _subject(histogram: Histogram) -> str:
    return "The call" if histogram.count == 1 else "Every call"


def _range(histogram: Histogram, show: Callable[[int], str], show_last: Callable[[int], str]) -> str:
    least, most = histogram.min or 0, histogram.max or 0
    return show_last(most) if show(least) == show(most) else f"{show(least)} to {show_last(most)}"


def syscalls_per_call(function: Function) -> list[str]:
    if sentence := syscalls_sentence(function):
        return [f"  {sentence}"]
    counts = function.syscalls_per_call
    rows = [_row(str(each.low), each.count, counts.count, _BAR_WIDTH) for each in framed_buckets(counts)]
    return ["  syscalls per invocation", _header(_BAR_WIDTH), *rows]


def latency(function: Function) -> list[str]:
    """Show the rows that have calls, each with what its time went on."""
    if sentence := latency_sentence(function):
        return [f"  {sentence}"]
    buckets = [each for each in function.latency_ns.log2 if each.count]
    rows = [_row(format_duration(each.low), each.count, function.calls, _LATENCY_BAR_WIDTH) for each in buckets]
    header = _header(_LATENCY_BAR_WIDTH)
    if not (causes := causes_by_row(function)):
        return ["  latency", header, *rows]
    column = max(map(len, [header, *rows])) + 3
    shares = [time_went_on(causes[each.low].own_ns, causes[each.low].syscalls, WIDTH - column) for each in buckets]
    explained = zip([header, *rows], ["time went on", *shares], strict=True)
    return ["  latency", *(f"{row:<{column}}{share}".rstrip() for row, share in explained)]


def _header(bar_width: int) -> str:
    return f"{'value':>16}  {' Distribution '.center(bar_width, '-')} count"


def _row(value: str, count: int, total: int, bar_width: int) -> str:
    bar = "@" * ((2 * bar_width * count + total) // (2 * total))
    return f"{value:>16} |{bar:<{bar_width}} {count}"
