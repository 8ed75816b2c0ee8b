"""Holding a report to its budgets and its baseline."""

import os

from c2sys.base.text import from_system
from c2sys.errors import UsageError
from c2sys.report.budget import blind_spots, check_budgets
from c2sys.report.compare import Change, check_growth, check_new_syscalls, compare
from c2sys.report.merge import require_same_syscalls
from c2sys.report.model import Report, Run
from c2sys.report.warnings import Code
from c2sys.session.options import Options


class Judge:
    """Applies the budgets and the baseline. What cannot be decided raises an Error, and never passes."""

    def __init__(self, options: Options) -> None:
        self._options, self._budgets = options, options.budgets()
        self._baseline_name = from_system(os.fspath(options.baseline or ""))
        self._baseline: Report | None = None
        if options.baseline is not None:
            from c2sys.session.loading import load_reports  # Here, for start-up time.

            self._baseline = load_reports([options.baseline])

    def require_comparable(self, run: Run) -> None:
        """Refuse a run that could not be compared with the baseline."""
        if self._baseline and self._baseline.survey:
            raise UsageError(f"cannot compare with {self._baseline_name}: it is a survey; record it with a FUNC")
        if self._baseline:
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
        report.warnings += blind_spots(report, self._budgets)
        report.checks += check_budgets(report, self._budgets)
        if self._baseline and self._options.max_growth is not None:
            report.checks += check_growth(self._baseline, report, changes, self._options.max_growth)
        if self._baseline and self._options.no_new_syscalls:
            report.checks += check_new_syscalls(self._baseline, report)
