"""Where a report goes, live or loaded: through its budgets, to the text and to the exported files."""

import os
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING

from c2sys.base.debug import log
from c2sys.base.text import from_system
from c2sys.errors import Error, ReportError, UsageError
from c2sys.output import live
from c2sys.output.files import Destination, TextSink, identity
from c2sys.output.timeline import Timeline
from c2sys.protocol.messages import Event, Events
from c2sys.protocol.request import Request
from c2sys.report.budget import blind_spots, check_budgets
from c2sys.report.compare import Change, check_growth, check_new_syscalls, compare, excused_kinds
from c2sys.report.merge import require_same_syscalls
from c2sys.report.model import Report, Run
from c2sys.report.warnings import Code
from c2sys.report.whole_run import failed_commands, require_same_kind
from c2sys.session.options import Options

if TYPE_CHECKING:
    from c2sys.session.live_view import LiveView

_BEING_READ = "a report that is being read"
# Each option's module in c2sys.output. They are imported when they are needed, for start-up time.
_FORMATS = {"json": "json_file", "metrics": "metrics", "folded": "folded", "html": "page.document"}
_EXPORTS = (*_FORMATS, "timeline")


class Exports:
    """Writes every export that was asked for. One that fails is passed to `fail`, and costs none of the others."""

    def __init__(
        self,
        options: Options,
        files: dict[str, Destination],
        notify: Callable[[str], None],
        fail: Callable[[ReportError], None],
    ) -> None:
        self._notify = notify
        self._fail = fail
        self._files = {name: files[name] for name in _FORMATS if name in files}
        self._timeline = Timeline(files["timeline"], shows_data=options.verbose) if "timeline" in files else None
        # Against the baseline, for the page.
        self.changes: list[Change] = []
        self._complaints: set[str] = set()
        self._baseline_name = os.fspath(options.baseline or "")
        # Replacing the baseline with a run that failed against it would let the next run pass.
        self._renews_baseline = (
            options.is_held_to_baseline and "json" in files and files["json"].identity == identity(self._baseline_name)
        )

    def add_events(self, events: list[Event]) -> None:
        if self._timeline:
            try:
                self._timeline.add(events)
            except ReportError as error:
                self._timeline = None
                self._fail(error)

    def write_interim(self, report: Report) -> None:
        """Replace the files so far. A failed write is told once; the last good file stays until the next try."""
        for name, destination in self._files.items():
            if destination.is_stream or (name == "json" and self._renews_baseline):
                continue
            try:
                self._write(name, report)
            except ReportError as error:
                if str(error) not in self._complaints:
                    self._complaints.add(str(error))
                    self._notify(f"warning: {error}")

    def write_final(self, report: Report, has_failed: bool) -> None:
        if self._renews_baseline and has_failed:
            self._notify(f"{from_system(self._baseline_name)} is left as it was, since this run failed")
            del self._files["json"]
        if self._timeline:
            self._attempt(self._timeline.finish)
        for name in self._files:
            self._attempt(self._write, name, report)

    def close(self) -> None:
        """Drop a timeline that was never finished."""
        if self._timeline:
            self._timeline.destination.discard()

    def _attempt(self, step: Callable[..., None], *arguments: object) -> None:
        try:
            step(*arguments)
        except ReportError as error:
            self._fail(error)

    def _write(self, name: str, report: Report) -> None:
        destination = self._files[name]
        log("writing --%s to %s", name, destination.name)
        render = import_module(f"c2sys.output.{_FORMATS[name]}").render
        file_name = "" if destination.is_stream else from_system(os.path.basename(destination.name))
        details = {"html": (self.changes,), "metrics": (file_name,)}
        destination.replace(render(report, *details.get(name, ())))


class Limits:
    """Holds a report to its budgets and its baseline. What cannot be decided raises an Error, and never passes."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._budgets = options.budgets()
        self._baseline_name = from_system(os.fspath(options.baseline or ""))
        self._baseline: Report | None = None
        if options.baseline is not None:
            from c2sys.session.loading import load_reports  # Here, for start-up time.

            self._baseline = load_reports([options.baseline])

    def require_comparable(self, run: Run) -> None:
        """Refuse a run that could not be compared with the baseline."""
        if self._baseline:
            require_same_kind(not run.options.functions, self._baseline, self._baseline_name)
            require_same_syscalls([run], self._baseline.runs, f"compare with {self._baseline_name}")

    def changes(self, report: Report) -> list[Change]:
        """Compare the report with the baseline, if there is one."""
        return compare(self._baseline, report, self._baseline_name) if self._baseline else []

    def add_checks(self, report: Report, changes: list[Change]) -> None:
        """Give the report a check for each limit. They replace any that it was saved with."""
        if not self._options.has_budgets:
            return
        report.checks = []
        report.warnings = [caveat for caveat in report.warnings if caveat.code != Code.BUDGET]
        report.warnings += [*blind_spots(report, self._budgets), *failed_commands(report)]
        report.checks += check_budgets(report, self._budgets)
        if self._baseline and self._options.max_growth is not None:
            report.checks += check_growth(self._baseline, report, changes, self._options.max_growth)
        if self._baseline and self._options.no_new_syscalls:
            report.warnings += excused_kinds(self._baseline, report)
            report.checks += check_new_syscalls(self._baseline, report)


class Outputs:
    """Takes a report through its last steps. A step that fails stops no other; `failure` is the first such error."""

    def __init__(
        self, options: Options, notify: Callable[[str], None], inputs: Sequence[str] = (), program: str | None = None
    ) -> None:
        """`inputs` and `program` are files that the run reads, and that no output may replace."""
        self._options = options
        self.failure: Error | None = None
        files = _checked_destinations(options, inputs, program)
        self.limits = Limits(options)
        self.view = self._live_view(notify) if options.shows_top else None
        self.notify = self.view.notify if self.view else notify
        self.exports = Exports(options, files, self.notify, self._fail)
        target = files["output"] if isinstance(options.output, str | os.PathLike) else options.output
        # With no place for the text, which is the API's default, none is made.
        self._sink = None if target is None else TextSink(target)
        self._has_written = False

    @property
    def has_lost_its_reader(self) -> bool:
        return self._sink is not None and isinstance(self._sink.failure, BrokenPipeError)

    def show_events(self, message: Events, request: Request) -> None:
        if self._sink and (request.lines or request.flow):
            self._write(live.render(message, request))
        self.exports.add_events(message.events)

    def _live_view(self, notify: Callable[[str], None]) -> "LiveView":
        from c2sys.session.live_view import live_view  # Here, for start-up time.

        return live_view(self._options, self._write, notify)

    def show_interim(self, report: Report) -> None:
        self._show_summary(report)
        self.exports.write_interim(report)

    def check_and_show(self, report: Report) -> None:
        try:
            self.exports.changes = self.limits.changes(report)
            self.limits.add_checks(report, self.exports.changes)
        except Error as error:
            self._fail(error)
        self._show_summary(report)

    def export(self, report: Report) -> None:
        self.exports.write_final(report, bool(self.failure or not report.passed or report.runs[-1].exit_status))

    def close(self) -> None:
        self.exports.close()
        try:
            if self._sink:
                self._sink.close()
        except ReportError as error:
            self._fail(error)

    def _show_summary(self, report: Report) -> None:
        if self._sink:
            from c2sys.output import summary  # Here, for start-up time.

            # The command has the secrets that the report lacks, and that the suggested next command needs.
            text = summary.render(report, self.exports.changes, self._options.tree, self._options.command_words)
            dateline = "" if self._options.interval is None else summary.dateline(report)
            self._write(("\n" if self._has_written else "") + dateline + text)

    def _write(self, text: str) -> None:
        if self._sink and text:
            self._has_written = True
            self._sink.write(text)

    def _fail(self, error: Error) -> None:
        self.failure = self.failure or error


def takes_standard_output(options: Options) -> bool:
    """Whether one of the exports goes to stdout."""
    paths = (getattr(options, name) for name in _EXPORTS)
    return any(path is not None and Destination(path).is_standard_output for path in paths)


def _checked_destinations(options: Options, inputs: Sequence[str], program: str | None) -> dict[str, Destination]:
    """Return each option's file, once it is known that it can be written and replaces nothing that the run needs."""
    paths = {name: getattr(options, name) for name in (*_EXPORTS, "output")}
    files = {name: Destination(path) for name, path in paths.items() if isinstance(path, str | os.PathLike)}
    owners = {identity(path): _BEING_READ for path in inputs}
    if options.baseline:
        owners[identity(options.baseline)] = _BEING_READ
    if program:
        owners[identity(program)] = "the program to be traced"
    for name, destination in files.items():
        destination.check()
        key = destination.identity
        is_update = name == "json" and owners.get(key) == _BEING_READ
        if key in owners and key != identity(os.devnull) and not is_update:
            raise UsageError(
                f"--{name} would write over {owners[key]}, {from_system(destination.name)}; choose another path"
            )
        owners[key] = f"the output of --{name}"
    return files
