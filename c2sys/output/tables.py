"""Aligned columns and DTrace's histogram, for the terminal."""

from collections.abc import Callable, Iterable, Sequence

from c2sys.base.text import printable
from c2sys.report.histogram import Bucket, Histogram

_BAR_WIDTH = 40
_WIDEST_PADDING = 44


def table(header: Sequence[str], rows: Iterable[Sequence[object]], left: Sequence[int] = (0,)) -> list[str]:
    """Columns are aligned to the right, except those in `left`."""
    cells = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [min(max(map(len, column)), _WIDEST_PADDING) for column in zip(*cells, strict=True)]
    return [
        "  "
        + "  ".join(
            cell.ljust(width) if index in left else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    ]


def framed_buckets(histogram: Histogram) -> list[Bucket]:
    """With an empty bucket at each end, as DTrace shows them."""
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
