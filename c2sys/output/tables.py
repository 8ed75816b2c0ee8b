"""Aligned columns for the terminal, and the cells that several tables have."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from c2sys.output.fitting import (
    WIDEST_COLUMN,
    WIDTH,
    Wordings,
    choices,
    first_to_fit,
    padded,
    shortened,
    width,
    wrapped,
)
from c2sys.report.sums import commonest_first, describe_syscalls

_GAP = "  "
# A column of text gives way to the others only down to this width.
_NARROWEST_NAME, _NARROWEST_LAST = 12, 36

Row = Sequence[object]


def table(
    header: Sequence[str],
    rows: Iterable[Row],
    left: Sequence[int] = (0,),
    room: int = WIDTH,
    keeps_names: bool = False,
) -> list[str]:
    """Align the columns to the right, except those in `left`, which give way until the table fits the room.

    The last column is put more briefly, or wrapped. Another is cut; but with `keeps_names`, a first cell that is too
    wide stands whole on a line above its row.
    """
    all_rows = [header, *rows]
    widths = _fitted_widths(all_rows, left, room, keeps_names)
    return [line for row in all_rows for line in _lines(row, widths, left, room, keeps_names)]


def spare_room(header: Sequence[str], rows: Iterable[Row]) -> int:
    """Count the columns that are left over when the last cells are put most briefly. Below 0, names give way."""
    return WIDTH - _spanned(_wanted_widths([header, *rows]))


def _spanned(widths: Sequence[int]) -> int:
    return sum(widths) + len(_GAP) * len(widths)


def _wanted_widths(rows: Sequence[Row]) -> list[int]:
    """The last column asks only for the room of its briefest wordings."""
    *others, last = (max(min(map(width, choices(cell))) for cell in column) for column in zip(*rows, strict=True))
    return [*(min(each, WIDEST_COLUMN) for each in others), min(last, _NARROWEST_LAST)]


def _fitted_widths(rows: Sequence[Row], left: Sequence[int], room: int, keeps_names: bool) -> list[int]:
    widths = _wanted_widths(rows)
    last = len(widths) - 1
    while _spanned(widths) > room and (wide := [at for at in left if at < last and widths[at] > _NARROWEST_NAME]):
        widths[max(wide, key=widths.__getitem__)] -= 1
    if keeps_names:
        names = (width(choices(row[0])[0]) for row in rows)
        widths[0] = max((name for name in names if name <= widths[0]), default=widths[0])
    if last in left:
        widths[last] = max(room - _spanned(widths[:last]) - len(_GAP), widths[last])
    return widths


def _lines(row: Row, widths: list[int], left: Sequence[int], room: int, keeps_names: bool) -> Iterator[str]:
    cells = [first_to_fit(choices(cell), each) for cell, each in zip(row, widths, strict=True)]
    if keeps_names and width(cells[0]) > widths[0]:
        yield from wrapped(_GAP + cells[0], room)
        cells[0] = ""
    start = "".join(
        _GAP + padded(shortened(cell, widths[at]), widths[at], at in left) for at, cell in enumerate(cells[:-1])
    )
    if len(cells) - 1 in left:
        first, *others = wrapped(cells[-1], widths[-1], hang=4)
    else:
        first, others = padded(cells[-1], widths[-1], is_left=False), []
    yield (start + _GAP + first).rstrip()
    yield from (" " * width(start) + _GAP + line for line in others)


def syscall_list(counts: Mapping[str, int], most: int) -> Wordings:
    """Name the commonest, and sum the others. A table that is short of room names fewer."""
    rows = list(commonest_first(counts).items())
    return Wordings(
        describe_syscalls(counts)
        if len(rows) <= named + 1
        else f"{describe_syscalls(dict(rows[:named]))}, others {sum(count for _, count in rows[named:])}"
        for named in range(most, 0, -1)
    )


def format_bytes(amount: int) -> str:
    for unit, size in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if amount >= 10 * size:
            return f"{amount / size:.0f} {unit}"
    return f"{amount} B"
