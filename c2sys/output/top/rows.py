"""The rows and columns of --top, and their form as lines, for where there is no terminal."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from c2sys.base.text import printable
from c2sys.base.units import SECOND, format_duration
from c2sys.output.causes import share_wordings
from c2sys.output.fitting import WIDTH, first_to_fit, padded, width
from c2sys.output.listings import OTHER
from c2sys.output.survey.leads import Leads
from c2sys.report.interval import Calls, calls_between, survey_between
from c2sys.report.model import Report

QUIT_KEY = "q"
CAUSE_TITLE = "time went on"
_MOST_SURVEY_ROWS = 50
# Of a survey, and of functions that were not called, an interval gets so many lines at most.
_FEW_LINES = 10
_WIDEST_PADDING = 32


class Column(NamedTuple):
    """A column of numbers. `key` sorts by it, and a narrow window keeps those of the greatest `worth`."""

    title: str
    key: str
    worth: int
    is_time: bool = True

    @property
    def width(self) -> int:
        return max(len(self.title), len("999 ms"))

    def text(self, value: float | None) -> str:
        if value is None:
            return "-"
        return format_duration(value) if self.is_time else _amount(value)


CALL_COLUMNS = (
    Column("calls/s", "c", 5, is_time=False),
    Column("sys/call", "s", 2, is_time=False),
    Column("time", "t", 0),
    Column("p50", "", 1),
    Column("p99", "p", 4),
    Column("max", "m", 3),
)
SURVEY_COLUMNS = (Column("syscalls/s", "s", 2, is_time=False), Column("time", "t", 1))


class Row(NamedTuple):
    """A function or one of its labels, with a value for each column, and what its time went on."""

    function: str
    label: str | None
    values: tuple[float | None, ...]
    # Ways to put it, the fullest first.
    causes: list[str]

    @property
    def name(self) -> str:
        return call_name(self.function, self.label)


class Interval(NamedTuple):
    """The rows of one interval, in order of time. It ended at `ended`, in seconds since the epoch."""

    ended: float
    duration_ns: int
    is_survey: bool
    rows: list[Row]

    @property
    def columns(self) -> Sequence[Column]:
        return SURVEY_COLUMNS if self.is_survey else CALL_COLUMNS

    @property
    def time_of_day(self) -> str:
        return time.strftime("%H:%M:%S", time.localtime(self.ended))


def call_name(function: str, label: str | None) -> str:
    return printable(function if label is None else f"{function} [{label}]")


def interval_between(earlier: Report | None, later: Report, duration_ns: int, ended: float) -> Interval:
    seconds = max(duration_ns, 1) / SECOND
    if later.survey:
        survey = survey_between(earlier.survey if earlier else None, later.survey)
        rows = _survey_rows(Leads(survey, later.runs), seconds)
    else:
        rows = [_call_row(calls, seconds) for calls in sorted(calls_between(earlier, later), key=_weight, reverse=True)]
    return Interval(ended, duration_ns, later.survey is not None, rows)


def _weight(calls: Calls) -> tuple[int, int]:
    return calls.latency.sum if calls.latency else 0, calls.count


def _call_row(calls: Calls, seconds: float) -> Row:
    latency = calls.latency if calls.count else None
    times = (latency.sum, latency.p50, latency.p99, latency.max) if latency else (None,) * 4
    values = (calls.count / seconds, calls.syscall_count / calls.count if calls.count else None, *times)
    return Row(calls.function, OTHER if calls.other else calls.label, values, share_wordings(*calls.times()))


def _survey_rows(leads: Leads, seconds: float) -> list[Row]:
    return [
        Row(lead.name, None, (lead.syscall_count / seconds, lead.time_ns), lead.shares)
        for lead in leads.ranked(_MOST_SURVEY_ROWS)
    ]


def _amount(value: float) -> str:
    if value >= 1e6:
        return f"{value / 1e6:.1f}M"
    return f"{value:.0f}" if value >= 99.95 or not value else f"{value:.1f}" if value >= 9.995 else f"{value:.2f}"


class Lines:
    """Gives each row a line that starts with the time of day. A heading comes first, and again if the columns move."""

    def __init__(self) -> None:
        self._name_width = 0
        # Long names have cost the lines their least column, and a space between the others.
        self._is_tight = False

    def render(self, interval: Interval, is_last: bool = False) -> list[str]:
        rows = _worth_a_line(interval, is_last)
        if not rows:
            return [] if is_last else [f"{interval.time_of_day} (nothing to show)"]
        widest = min(max(len("function"), *(width(row.name) for row in rows)), _WIDEST_PADDING)
        before = (self._name_width, self._is_tight)
        self._name_width = max(self._name_width, widest)
        if not self._is_tight:
            self._is_tight = any(width(line) > WIDTH for line in self._lines(interval, rows))
        return self._lines(interval, rows)[before == (self._name_width, self._is_tight) :]

    def _lines(self, interval: Interval, rows: list[Row]) -> list[str]:
        titles = [column.title for column in interval.columns]
        lines = [self._line(interval, "ended", "function", titles, [CAUSE_TITLE])]
        for row in rows:
            cells = list(map(Column.text, interval.columns, row.values))
            lines.append(self._line(interval, interval.time_of_day, row.name, cells, row.causes))
        return lines

    def _line(self, interval: Interval, start: str, name: str, cells: list[str], causes: list[str]) -> str:
        """A name is never cut, since a program may look for it."""
        numbers = [
            cell.rjust(column.width)
            for cell, column in zip(cells, interval.columns, strict=True)
            if column.worth or not self._is_tight
        ]
        head = (" " if self._is_tight else "  ").join([f"{start:8} {padded(name, self._name_width)}", *numbers, ""])
        return (head + first_to_fit(causes, WIDTH - width(head))).rstrip()


def _worth_a_line(interval: Interval, is_last: bool) -> list[Row]:
    """The last interval may be a mere moment, in which it means nothing that a function was not called."""
    if interval.is_survey:
        return interval.rows[:_FEW_LINES]
    return [row for index, row in enumerate(interval.rows) if row.values[0] or (index < _FEW_LINES and not is_last)]
