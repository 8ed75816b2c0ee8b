"""The `syscall_budget` fixture and marker. pytest imports this at every start, so the rest waits until it is used."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import pytest

import c2sys

if TYPE_CHECKING:
    from c2sys import Block, Report, Tracing

# A marked test's own runtest. A plugin may run a test again.
_RUN_TEST = pytest.StashKey[Callable[[], None]]()


class SyscallBudget:
    """Budgets are written as for --max: 7, "fsync=0", "%net=2"."""

    def __init__(self) -> None:
        self._blocks: list[Block] = []

    def __call__(self, budget: str | int, *budgets: str | int, name: str = "block", **options: Any) -> "Block":
        """Hold this thread's syscalls in a with block to the budgets. The keywords are those of `c2sys.block`."""
        self._blocks = [each for each in self._blocks if not each._was_entered]
        self._blocks.append(c2sys.block(name, max=[budget, *budgets], **options))
        return self._blocks[-1]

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
def syscall_budget() -> Iterator[SyscallBudget]:
    """Limit the system calls of a with block, or of each call of a function."""
    budget = SyscallBudget()
    yield budget
    if not all(each._was_entered for each in budget._blocks):
        pytest.fail("a budget held nothing; put the code under `with syscall_budget(...):`", pytrace=False)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "syscall_budget(*budgets, **options): limit the system calls of a test's body")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    """Put a marked test under its budgets. By now the fixtures have added their markers too."""
    if item.get_closest_marker("syscall_budget") and _RUN_TEST not in item.stash:
        item.stash[_RUN_TEST] = item.runtest
        vars(item)["runtest"] = partial(_run_within, item)


def _run_within(item: pytest.Item) -> None:
    __tracebackhide__ = True
    budgets, options = _merge_markers(item)
    with SyscallBudget()(*budgets, **{"name": item.name.partition("[")[0]} | options):
        item.stash[_RUN_TEST]()


def _merge_markers(item: pytest.Item) -> tuple[list[str | int], dict[str, Any]]:
    """Every marker holds, except that a test's own budget replaces its class's or module's for the same syscalls."""
    from c2sys.report.budget import parse_budget  # For start-up time.

    budgets: list[str | int] = []
    options: dict[str, Any] = {}
    owners: dict[str, object] = {}
    for node, marker in item.iter_markers_with_node("syscall_budget"):
        if not marker.args:
            pytest.fail('the marker needs a budget; try syscall_budget(10), or syscall_budget("fsync=0")', False)
        budgets += [each for each in marker.args if owners.setdefault(parse_budget(each).rule, node) is node]
        options = dict(marker.kwargs) | options
    return budgets, options
