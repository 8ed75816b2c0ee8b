"""Aligned columns and DTrace's histogram, for the terminal."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate

from c2sys.base.text import printable
from c2sys.report.histogram import Bucket, Histogram
from c2sys.report.sums import commonest_first, describe_syscalls

_BAR_WIDTH = 40
_WIDEST_COLUMN = 48
_CUT = "..."


def table(header: Sequence[str], rows: Iterable[Sequence[object]], left: Sequence[int] = (0,)) -> list[str]:
    """Align the columns to the right, except those in `left`. Only the last may be of any width."""
    cells = [[*(shortened(str(cell)) for cell in row[:-1]), printable(str(row[-1]))] for row in (header, *rows)]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]
    return [
        "  " + "  ".join(_padded(cell, widths[index], index in left) for index, cell in enumerate(row)).rstrip()
        for row in cells
    ]


def _padded(cell: str, room: int, is_left: bool) -> str:
    padding = " " * (room - width(cell))
    return cell + padding if is_left else padding + cell


def width(text: str) -> int:
    """How many of a terminal's columns it takes."""
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.category(letter) in ("Mn", "Me") else 1 + (unicodedata.east_asian_width(letter) in "WF")
        for letter in text
    )


def shortened(text: str, widest: int = _WIDEST_COLUMN) -> str:
    """Make text printable, and cut its middle if it is too wide: names, paths and queries differ most at their ends."""
    text = printable(text)
    if width(text) <= widest:
        return text
    room = (widest - len(_CUT)) // 2
    head, tail = (sum(used <= room for used in accumulate(map(width, end))) for end in (text, text[::-1]))
    return text[:head] + _CUT + text[len(text) - tail :]


def syscall_list(counts: Mapping[str, int], most: int) -> str:
    """The commonest by name, and the sum of the others."""
    rows = list(commonest_first(counts).items())
    if len(rows) <= most + 1:
        return describe_syscalls(counts)
    return f"{describe_syscalls(dict(rows[:most]))}, others {sum(count for _, count in rows[most:])}"


def format_bytes(amount: int) -> str:
    for unit, size in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if amount >= 10 * size:
            return f"{amount / size:.0f} {unit}"
    return f"{amount} B"


def framed_buckets(histogram: Histogram) -> list[Bucket]:
    """The buckets with an empty one at each end, as DTrace shows them."""
    buckets = histogram.log2
    if not buckets:
        return []
    first, last = buckets[0].low, buckets[-1].high
    return [*([Bucket(first // 2, first - 1, 0)] if first else []), *buckets, Bucket(last + 1, 2 * last + 1, 0)]


def distribution(title: str, histogram: Histogram, show: Callable[[int], str] = str) -> list[str]:
    lines = [f"  {title}", f"{'value':>16}  {' Distribution '.center(_BAR_WIDTH, '-')} count"]
    for bucket in framed_buckets(histogram):
        bar = "@" * ((2 * _BAR_WIDTH * bucket.count + histogram.count) // (2 * histogram.count))
        lines.append(f"{show(bucket.low):>16} |{bar:<{_BAR_WIDTH}} {bucket.count}")
    return lines
