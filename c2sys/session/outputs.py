"""Judging a report, and writing it everywhere that it was asked for."""

import os
from collections.abc import Callable
from importlib import import_module

from c2sys.base.text import from_system
from c2sys.errors import Error, ReportError, UsageError
from c2sys.output import live
from c2sys.output.files import Destination, TextSink
from c2sys.output.timeline import Timeline
from c2sys.protocol.messages import Event
from c2sys.protocol.request import Request
from c2sys.report.budget import check_budgets
from c2sys.report.compare import Change, check_growth, compare
from c2sys.report.merge import require_same_syscalls
from c2sys.report.model import Report, Run
from c2sys.session.options import Options

# Option and module. They are imported when they are needed, since tracing should begin soon.
_FORMATS = {"json": "json_file", "metrics": "metrics", "folded": "folded", "html": "page"}


def takes_standard_output(options: Options) -> bool:
    paths = (getattr(options, name) for name in (*_FORMATS, "timeline"))
    return any(path is not None and Destination(path).is_standard_output for path in paths)


class Outputs:
    def __init__(
        self, options: Options, notify: Callable[[str], None], inputs: tuple[str, ...] = (), program: str | None = None
    ) -> None:
        self._options, self._notify = options, notify
        self._budgets = options.budgets()
        files = {
            name: Destination(path)
            for name in (*_FORMATS, "timeline", "output")
            if isinstance(path := getattr(options, name), str | os.PathLike)
        }
        _check_destinations(files, [*inputs, *([os.fspath(options.baseline)] if options.baseline else [])], program)
        self._exports = {name: files[name] for name in _FORMATS if name in files}
        # Replacing the baseline with a run that failed against it would let the next run pass.
        self._renews_baseline = (
            options.max_growth is not None
            and "json" in files
            and files["json"].path == os.path.realpath(options.baseline or "")
        )
        self._timeline_file = files.get("timeline")
        self._timeline = Timeline(self._timeline_file) if self._timeline_file else None
        target = files.get("output") if isinstance(options.output, str | os.PathLike) else options.output
        self._text = None if target is None else TextSink(target)
        self._baseline = None
        if options.baseline is not None:
            from c2sys.session.loading import load_reports

            self._baseline = load_reports([options.baseline])
        self._has_written = False
        self._complaints: set[str] = set()
        self.failure: Error | None = None

    @property
    def has_lost_its_reader(self) -> bool:
        return self._text is not None and isinstance(self._text.failure, BrokenPipeError)

    def require_comparable(self, run: Run) -> None:
        if self._baseline:
            require_same_syscalls([run], self._baseline.runs, f"compare with {self._baseline_name}")

    @property
    def _baseline_name(self) -> str:
        return from_system(os.fspath(self._options.baseline or ""))

    def show_events(self, events: list[Event], dropped: int, request: Request) -> None:
        if self._text and (request.lines or request.flow):
            gap = f"[{dropped} lines were dropped here: the reader fell behind]\n" if dropped else ""
            self._write(gap + live.render(events, request))
        if self._timeline:
            try:
                self._timeline.add(events)
            except ReportError as error:
                self._timeline, self.failure = None, self.failure or error

    def show_interim(self, report: Report) -> None:
        self.show_summary(report)
        self.export_interim(report)

    def export_interim(self, report: Report) -> None:
        """A failed write is told once; the last good file stays, and the next interval tries again."""
        for name, destination in self._exports.items():
            try:
                if not destination.is_stream and not (name == "json" and self._renews_baseline):
                    destination.replace(_render(name, report))
            except ReportError as error:
                if str(error) not in self._complaints:
                    self._complaints.add(str(error))
                    self._notify(f"warning: {error}")

    def judge(self, report: Report) -> list[Change]:
        """Add the checks to the report. One that cannot be decided is a failure of c2sys, not a pass."""
        changes: list[Change] = []
        try:
            if self._budgets or self._options.max_growth is not None:
                report.checks = []
            if self._baseline:
                changes = compare(self._baseline, report, self._baseline_name)
            report.checks += check_budgets(report, self._budgets)
            if self._baseline and self._options.max_growth is not None:
                report.checks += check_growth(self._baseline, report, changes, self._options.max_growth)
        except Error as error:
            self.failure = self.failure or error
        return changes

    def show_summary(self, report: Report, changes: list[Change] | None = None) -> None:
        if self._text:
            from c2sys.output import summary

            self._write("\n" * self._has_written + summary.render(report, changes or ()))

    def export(self, report: Report) -> None:
        """Each file is tried, whatever becomes of the others."""
        if self._renews_baseline and (self.failure or not report.passed or report.runs[-1].exit_status):
            self._notify(f"{self._baseline_name} is left as it was, since this run failed")
            del self._exports["json"]
        steps = [
            *([self._timeline.finish] if self._timeline else []),
            *(lambda name=name: self._exports[name].replace(_render(name, report)) for name in self._exports),
        ]
        for step in steps:
            try:
                step()
            except ReportError as error:
                self.failure = self.failure or error

    def close(self) -> None:
        if self._timeline_file:
            self._timeline_file.discard()
        try:
            if self._text:
                self._text.close()
        except ReportError as error:
            self.failure = self.failure or error

    def _write(self, text: str) -> None:
        if self._text and text:
            self._has_written = True
            self._text.write(text)


def _render(name: str, report: Report) -> str:
    return str(import_module(f"c2sys.output.{_FORMATS[name]}").render(report))


def _check_destinations(files: dict[str, Destination], inputs: list[str], program: str | None) -> None:
    owners = {os.path.realpath(path): "a report that is being read" for path in inputs}
    owners |= {os.path.realpath(program): "the program to be traced"} if program else {}
    for name, destination in files.items():
        destination.check()
        key = "-" if destination.is_standard_output else destination.path
        is_update = name == "json" and owners.get(key, "").startswith("a report")
        if key in owners and key != os.devnull and not is_update:
            raise UsageError(
                f"--{name} would write over {owners[key]}, {from_system(destination.name)}; choose another path"
            )
        owners[key] = f"the output of --{name}"
