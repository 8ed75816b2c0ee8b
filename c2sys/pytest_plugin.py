"""The `syscall_budget` fixture and marker. pytest imports this at every start, so the rest waits until it is used."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import pytest

import c2sys

if TYPE_CHECKING:
    from c2sys import Block, Report, Tracing


class SyscallBudget:
    """Budgets are written as for --max: 7, "fsync=0", "%net=2"."""

    def __call__(self, budget: str | int, *budgets: str | int, name: str = "block", **options: Any) -> "Block":
        """Hold this thread's syscalls in a with block to the budgets. The keywords are those of `c2sys.block`."""
        return c2sys.block(name, max=[budget, *budgets], **options)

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
    """Limit the system calls of a with block, or of each call of a function."""
    return SyscallBudget()


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "syscall_budget(*budgets, **options): limit the system calls of a test's body")


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if marker := item.get_closest_marker("syscall_budget"):
            vars(item)["runtest"] = partial(_run_within, marker, item.name.partition("[")[0], item.runtest)


def _run_within(marker: pytest.Mark, name: str, run_test: Callable[[], None]) -> None:
    __tracebackhide__ = True
    if not marker.args:
        pytest.fail('the marker needs a budget; try syscall_budget(10), or syscall_budget("fsync=0")', pytrace=False)
    with SyscallBudget()(*marker.args, **{"name": name} | dict(marker.kwargs)):
        run_test()
