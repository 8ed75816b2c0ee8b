"""The `syscall_budget` fixture. pytest imports this at every start, so it imports the rest only when used."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pytest

import c2sys

if TYPE_CHECKING:
    from c2sys import Report, Tracing


class SyscallBudget:
    """Budgets are written as for --max: 7, "fsync=0", "%net=2"."""

    def run(
        self,
        function: str,
        budget: str | int,
        *budgets: str | int,
        command: Sequence[str | os.PathLike[str]],
        **options: Any,
    ) -> "Report":
        """Run the command; fail if it fails, or if any call of the function breaks a budget."""
        __tracebackhide__ = True
        try:
            report = c2sys.trace(function, command=command, max=[budget, *budgets], **options)
        except c2sys.BudgetError as error:
            assert error.report is not None
            report = error.report
        if status := report.runs[0].exit_status:
            pytest.fail(f"{os.fspath(command[0])} exited with status {status}")
        report.check()
        return report

    def attach(
        self, function: str, budget: str | int, *budgets: str | int, pid: int | None = None, **options: Any
    ) -> "Tracing":
        """Hold the calls made during a with block to the budgets; in this process unless `pid` is given."""
        return c2sys.attach(pid or os.getpid(), function, max=[budget, *budgets], **options)


@pytest.fixture
def syscall_budget() -> SyscallBudget:
    """Limit the system calls that each call of a native function makes."""
    return SyscallBudget()
