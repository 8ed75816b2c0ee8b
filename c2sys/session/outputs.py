"""Where a report goes, live or loaded: to the judge, the display and the exports."""

import os
from collections.abc import Callable, Sequence

from c2sys.errors import Error, ReportError
from c2sys.report.compare import Change
from c2sys.report.model import Report
from c2sys.session.destinations import checked_destinations
from c2sys.session.display import Display
from c2sys.session.exports import Exports
from c2sys.session.judge import Judge
from c2sys.session.options import Options


class Outputs:
    """Takes a report through its last steps. A step that fails stops no other; `failure` is the first such error."""

    def __init__(
        self, options: Options, notify: Callable[[str], None], inputs: Sequence[str] = (), program: str | None = None
    ) -> None:
        """`inputs` and `program` are files that the run reads, and that no output may replace."""
        self.failure: Error | None = None
        files = checked_destinations(options, inputs, program)
        self.judge = Judge(options)
        target = files["output"] if isinstance(options.output, str | os.PathLike) else options.output
        self.display = Display(target, long_tree=options.tree, command=options.command_words)
        self.exports = Exports(options, files, notify, self._fail)

    def show_interim(self, report: Report) -> None:
        self.display.show_summary(report)
        self.exports.write_interim(report)

    def judge_and_show(self, report: Report) -> None:
        changes: list[Change] = []
        try:
            changes = self.exports.changes = self.judge.changes(report)
            self.judge.add_checks(report, changes)
        except Error as error:
            self._fail(error)
        self.display.show_summary(report, changes)

    def export(self, report: Report) -> None:
        self.exports.write_final(report, bool(self.failure or not report.passed or report.runs[-1].exit_status))

    def close(self) -> None:
        self.exports.close()
        try:
            self.display.close()
        except ReportError as error:
            self._fail(error)

    def _fail(self, error: Error) -> None:
        self.failure = self.failure or error
