"""The files for programs and browsers: --json, --metrics, --folded, --html and --timeline."""

import os
from collections.abc import Callable, Sequence
from importlib import import_module

from c2sys.base.debug import log
from c2sys.base.text import from_system
from c2sys.errors import ReportError
from c2sys.output.files import Destination, identity
from c2sys.output.timeline import Timeline
from c2sys.protocol.messages import Event
from c2sys.report.compare import Change
from c2sys.report.model import Report
from c2sys.session.options import Options

# Each option's module in c2sys.output. They are imported when they are needed, for start-up time.
_FORMATS = {"json": "json_file", "metrics": "metrics", "folded": "folded", "html": "page"}


class Exports:
    """Writes every export that was asked for. One that fails is passed to `fail`, and costs none of the others."""

    def __init__(
        self,
        options: Options,
        files: dict[str, Destination],
        notify: Callable[[str], None],
        fail: Callable[[ReportError], None],
    ) -> None:
        self._notify, self._fail = notify, fail
        self._files = {name: files[name] for name in _FORMATS if name in files}
        self._timeline = Timeline(files["timeline"], shows_data=options.verbose) if "timeline" in files else None
        # Against the baseline, for the page.
        self.changes: Sequence[Change] = ()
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
            self._timeline.discard()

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
