"""The text for people: lines as calls end, and summaries."""

from collections.abc import Sequence
from typing import TextIO

from c2sys.output import live
from c2sys.output.files import Destination, TextSink
from c2sys.protocol.messages import Events
from c2sys.protocol.request import Request
from c2sys.report.compare import Change
from c2sys.report.model import Report


class Display:
    """Writes the text to one place. With no place, which is the API's default, it makes no text."""

    def __init__(self, target: int | TextIO | Destination | None, long_tree: bool, command: Sequence[str]) -> None:
        """`command` is the one that was run, with the secrets that the report lacks and the next command needs."""
        self._long_tree = long_tree
        self._command = command
        self._sink = None if target is None else TextSink(target)
        self._has_written = False

    @property
    def has_lost_its_reader(self) -> bool:
        return self._sink is not None and isinstance(self._sink.failure, BrokenPipeError)

    def show_events(self, message: Events, request: Request) -> None:
        if self._sink and (request.lines or request.flow):
            self._write(live.render(message, request))

    def show_summary(self, report: Report, changes: Sequence[Change] = ()) -> None:
        if self._sink:
            from c2sys.output import summary  # Here, for start-up time.

            text = summary.render(report, changes, self._long_tree, self._command)
            self._write(("\n" if self._has_written else "") + text)

    def close(self) -> None:
        """Raise ReportError if text was lost."""
        if self._sink:
            self._sink.close()

    def _write(self, text: str) -> None:
        if self._sink and text:
            self._has_written = True
            self._sink.write(text)
