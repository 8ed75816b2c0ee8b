"""The table of --top, laid out for a window of any size. Only this file imports rich."""

import io
import time
from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from c2sys.base.text import printable
from c2sys.base.units import format_duration
from c2sys.output.fitting import first_to_fit, shortened
from c2sys.output.top.calls import LatestOutliers, Outlier
from c2sys.output.top.rows import CAUSE_TITLE, QUIT_KEY, Column, Interval, Row, call_name

_BY_TIME, _BY_NAME = "t", "n"
_GAP = "  "
# Columns of numbers give way before names and causes are cut to less than this.
_NAME_ROOM, _CAUSE_ROOM = 14, 13
_CAUSE_WISH, _SLOW_CAUSE_ROOM = 28, 18
# A window needs so many lines to have a title and keys, and slow calls.
_ROOM_FOR_FRAME, _ROOM_FOR_CALLS = 4, 8
_WIDE_ENOUGH_FOR_MILLISECONDS, _WIDE_ENOUGH_FOR_THREADS = 70, 100


class TopTable:
    """Holds the last interval, the latest slow calls and the order that the user has chosen."""

    def __init__(self, is_survey: bool) -> None:
        self.interval = Interval(time.time(), 0, is_survey, [])
        self.outliers = LatestOutliers()
        # What the title says of the numbers, and a notice that the table would hide.
        self.caveat = self.notice = ""
        self._key = _BY_TIME
        self._console = Console(file=io.StringIO(), force_terminal=True, force_jupyter=False, color_system="standard")

    def sort_by(self, key: str) -> None:
        """A key that has no meaning changes nothing."""
        self._key = key if key in self._orders() else self._key

    def _orders(self) -> dict[str, str]:
        by_column = {column.key: column.title for column in self.interval.columns if column.key}
        return by_column | {_BY_TIME: "time", _BY_NAME: "name"}

    def render(self, width: int, height: int, has_keys: bool) -> list[str]:
        """Return `height` lines, with their styles. None is wider than `width`."""
        if height < _ROOM_FOR_FRAME:
            lines = self._table(width, max(height - 1, 1))[-height:]
        else:
            foot = [*self._notice(width, height // _ROOM_FOR_CALLS), self._keys(width, has_keys)]
            room = height - 1 - len(foot)
            body = self._body(width, room)
            lines = [self._title(), *body, *(Text() for _ in range(room - len(body))), *foot]
        return [self._styled(line, width) for line in lines] + [""] * (height - len(lines))

    def _styled(self, line: Text, width: int) -> str:
        line.truncate(width, overflow="crop")
        with self._console.capture() as capture:
            self._console.print(line, end="", soft_wrap=True)
        return capture.get().rstrip()

    def _body(self, width: int, height: int) -> list[Text]:
        """The slow calls get what the table leaves, and a third of the lines in any case."""
        spare = max(height - len(self.interval.rows) - 3, height // 3) if height + 2 >= _ROOM_FOR_CALLS else 0
        listed = self.outliers.listed(spare)
        calls = [Text(), Text("Latest slow calls:", "bold"), *self._calls(listed, width)] if listed else []
        return [*self._table(width, height - len(calls) - 1), *calls]

    def _title(self) -> Text:
        interval = self.interval
        span = f"the last {format_duration(interval.duration_ns)}" if interval.duration_ns else "starting"
        return Text(f"{interval.time_of_day}  {span}, by {self._orders()[self._key]}{self.caveat}", "bold")

    def _notice(self, width: int, most: int) -> list[Text]:
        return list(Text(printable(self.notice)).wrap(self._console, width))[:most] if self.notice else []

    def _keys(self, width: int, has_keys: bool) -> Text:
        if not has_keys:
            return Text("Keys go to the command. Ctrl-C ends it.", "dim")
        line = Text.assemble((QUIT_KEY, "bold"), " quit  sort:")
        is_brief = width < len(line) + sum(len(f" k {title} ") for title in self._orders().values())
        for key, title in self._orders().items():
            line.append_text(Text.assemble(" ", (key, "bold"), "" if is_brief else f" {title} "))
        return line

    def _sorted_rows(self) -> list[Row]:
        rows = self.interval.rows
        if self._key == _BY_TIME:
            return rows
        if self._key == _BY_NAME:
            return sorted(rows, key=lambda row: row.name)
        index = [column.key for column in self.interval.columns].index(self._key)
        return sorted(rows, key=lambda row: row.values[index] or 0, reverse=True)

    def _table(self, width: int, most: int) -> list[Text]:
        """Return the heading, and `most` lines below it at most."""
        rows = self._sorted_rows()
        shown = rows[: most - 1] if len(rows) > most > 2 else rows[:most]
        names = [self._name(row.function, row.label) for row in shown]
        title = printable(self._only_function() or "function")
        widest = max(map(cell_len, [title, *names]))
        needed = min(widest, _name_room(width))
        columns = self._fitting_columns(width - needed)
        room = width - _width_of(columns)
        room = max(min(widest, max(room - _CAUSE_WISH, needed), room), 1)
        heading = _line(title, room, columns, [column.title for column in columns], CAUSE_TITLE)
        heading.align("left", width)
        heading.stylize("reverse")
        left = width - room - _width_of(columns) - len(_GAP)
        lines = [
            _line(name, room, columns, self._cells(row, columns), _cause(row, left))
            for name, row in zip(names, shown, strict=True)
        ]
        more = [Text(f"... and {len(rows) - len(shown)} more", "dim")] if len(shown) < min(len(rows), most) else []
        return [heading, *lines, *more]

    def _cells(self, row: Row, columns: Sequence[Column]) -> list[str]:
        return [column.text(row.values[self.interval.columns.index(column)]) for column in columns]

    def _fitting_columns(self, room: int) -> list[Column]:
        """The column that the rows were sorted by on request goes last, and two others outlast the causes."""
        columns = list(self.interval.columns)
        while columns and _width_of(columns) + (len(_GAP) + _CAUSE_ROOM) * (len(columns) > 2) > room:
            columns.remove(min(columns, key=lambda column: (column.key == self._key != _BY_TIME, column.worth)))
        return columns

    def _only_function(self) -> str | None:
        """If all the rows are labels of one function, its name heads them and need not be repeated."""
        rows = self.interval.rows
        is_one = rows and all(row.label is not None and row.function == rows[0].function for row in rows)
        return rows[0].function if is_one else None

    def _name(self, function: str, label: str | None) -> str:
        return printable(label) if label and function == self._only_function() else call_name(function, label)

    def _calls(self, calls: Sequence[Outlier], width: int) -> Iterable[Text]:
        names = [self._name(each.function, each.label) for each in calls]
        room = min(max(map(cell_len, names)), _name_room(width))
        digits = max(len(str(each.call.tid)) for each in calls)
        for name, each in zip(names, calls, strict=True):
            thread = f"thread {each.call.tid:<{digits}}{_GAP}" if width >= _WIDE_ENOUGH_FOR_THREADS else ""
            start = f"{each.start:12}" if width >= _WIDE_ENOUGH_FOR_MILLISECONDS else f"{each.start:8.8}"
            line = Text.assemble(f"{format_duration(each.latency_ns):>6}{_GAP}{start}{_GAP}{thread}", _cell(name, room))
            left = width - line.cell_len - len(_GAP)
            yield line + _GAP + each.cause(left) if left >= _SLOW_CAUSE_ROOM else line


def _name_room(width: int) -> int:
    return max(width // 4, _NAME_ROOM)


def _width_of(columns: Iterable[Column]) -> int:
    return sum(len(_GAP) + column.width for column in columns)


def _line(name: str, room: int, columns: Sequence[Column], cells: Sequence[str], cause: str) -> Text:
    numbers = [Text(cell.rjust(column.width)) for cell, column in zip(cells, columns, strict=True)]
    return Text(_GAP).join([_cell(name, room), *numbers, Text(cause)])


def _cell(text: str, room: int) -> Text:
    """Text, unlike a string, is never read as markup."""
    cell = Text(shortened(text, room) if room > len("a...z") else text)
    cell.truncate(room, overflow="crop", pad=True)
    return cell


def _cause(row: Row, room: int) -> str:
    """A share that was cut short would be a wrong number, so the last resort has none."""
    return first_to_fit([*row.causes, *(each.rpartition(" ")[0] for each in row.causes[-1:])], room)
