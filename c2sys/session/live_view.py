"""--top: from each snapshot to the rows of its interval, on a screen or as lines."""

import io
import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress

from c2sys.base.units import SECOND, parse_duration
from c2sys.engines.catalog import PTRACE
from c2sys.output.notices import STDOUT
from c2sys.output.top.calls import Outlier, outliers
from c2sys.output.top.rows import QUIT_KEY, Interval, Lines, interval_between
from c2sys.protocol.request import Mode
from c2sys.report.model import Report, SlowCall
from c2sys.report.warnings import INEXACT, Code
from c2sys.session.options import Options
from c2sys.session.screen import Screen, SharedScreen, can_draw, prints_to

# The warnings that bear on the rows, and so cannot wait for the summary.
_URGENT = INEXACT | {Code.CAPPED, Code.FALLBACK, Code.LABEL}


class LiveView:
    """Turns cumulative reports into intervals, and writes each as lines. Times are CLOCK_MONOTONIC."""

    # How often `tend` is to be called, if at all.
    period_milliseconds: int | None = None

    def __init__(self, options: Options, write: Callable[[str], None], notify: Callable[[str], None]) -> None:
        self._write = write
        self._notify = notify
        self._shortest = None if options.min_latency is None else parse_duration(options.min_latency)
        self._lines = Lines()
        self._earlier: Report | None = None
        self._since = 0
        self._told: set[str] = set()

    def begin(self, now: int) -> None:
        self._since = now

    def notify(self, line: str) -> None:
        self._notify(line)

    def showing(self) -> AbstractContextManager[None]:
        """Hold whatever the view needs of the terminal."""
        return nullcontext()

    def tend(self) -> bool:
        """Say whether the user has asked to leave."""
        return False

    def add(self, report: Report, recent: dict[str, list[SlowCall]], now: int) -> None:
        self._warn(report)
        self._show(self._advance(report, now), outliers(report, recent, self._shortest), report)

    def finish(self, report: Report, now: int) -> None:
        """Show what is left since the last snapshot. Of its slow calls, those among the run's slowest are known."""
        known = {each.name: each.slowest or [] for each in self._earlier.functions} if self._earlier else {}
        recent = {
            each.name: [call for call in each.slowest or () if call not in known.get(each.name, ())]
            for each in report.functions
        }
        ended = [each for each in outliers(report, recent, self._shortest) if not each.is_running]
        self._write_lines(self._lines.render(self._advance(report, now), is_last=True), ended)

    def _advance(self, report: Report, now: int) -> Interval:
        ended = time.time() - (time.monotonic_ns() - now) / SECOND
        interval = interval_between(self._earlier, report, now - self._since, ended)
        self._earlier, self._since = report, now
        return interval

    def _show(self, interval: Interval, slow: list[Outlier], report: Report) -> None:
        self._write_lines(self._lines.render(interval), slow)

    def _write_lines(self, rows: list[str], slow: list[Outlier]) -> None:
        self._write("".join(f"{line}\n" for line in (*rows, *(each.line() for each in slow))))

    def _warn(self, report: Report) -> None:
        for caveat in report.warnings:
            if caveat.code in _URGENT and caveat.code not in self._told:
                self._told.add(caveat.code)
                self.notify(f"warning: {caveat.message}")


class ScreenView(LiveView):
    """Shows the last interval as a table on a terminal."""

    period_milliseconds = 40

    def __init__(
        self, options: Options, write: Callable[[str], None], notify: Callable[[str], None], terminal: int
    ) -> None:
        from c2sys.output.top.table import TopTable  # Here, for start-up time: it loads rich.

        super().__init__(options, write, notify)
        self._table = TopTable(is_survey=options.mode is Mode.SURVEY)
        has_command = options.command is not None
        self._is_shared = has_command or options.debug or prints_to(terminal, options.pids)
        shares_keys = has_command or os.getpid() in options.pids
        self._screen = (SharedScreen if self._is_shared else Screen)(terminal, self._table.render, shares_keys)

    def notify(self, line: str) -> None:
        """The alternate screen is not kept, so a notice goes behind it, and the table repeats the last hint."""
        if not self._is_shared:
            self._screen.erase()
            self._table.notice = line if line.startswith(("hint", "warning")) else ""
        self._notify(line)

    def showing(self) -> AbstractContextManager[None]:
        if self._screen.is_in_background:
            self._notify("hint: --top shows its table only in the foreground; for lines, add -o FILE")
        return self._screen.opened()

    def tend(self) -> bool:
        keys = self._screen.tend().lower()
        for key in keys:
            self._table.sort_by(key)
            self._screen.is_stale = True
        return QUIT_KEY in keys

    def finish(self, report: Report, now: int) -> None:
        """The summary takes the table's place."""

    def _show(self, interval: Interval, slow: list[Outlier], report: Report) -> None:
        self._table.interval = interval
        self._table.outliers.add(slow, self._since)
        self._table.caveat = "; times include ptrace's stops" * (PTRACE in (report.runs[0].engines or ()))
        self._screen.is_stale = True


def live_view(options: Options, write: Callable[[str], None], notify: Callable[[str], None]) -> LiveView:
    """Choose by where the text goes. A path gets lines, even if it leads to a terminal."""
    output = STDOUT if options.output == "-" else options.output
    if isinstance(output, io.IOBase):
        with suppress(OSError):
            output = output.fileno()
    if isinstance(output, int) and can_draw(output):
        return ScreenView(options, write, notify, output)
    return LiveView(options, write, notify)
