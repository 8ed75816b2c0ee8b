"""The pytest plugin. pytest imports this at every start, in any version, so the rest waits until it is used."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from c2sys.pytest_plugin.budgets import SyscallBudget

BUDGET = "syscall_budget"
UNRECORDED = "no_syscall_baseline"


class SyscallBudgetWarning(UserWarning):
    """Says that a budget has passed, but may not have covered all that it was meant to."""


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("c2sys", "system calls of each test")
    group.addoption("--syscall-report", metavar="FILE", help="save a report with an entry for each test")
    group.addoption(
        "--syscall-baseline",
        metavar="FILE",
        help="fail a test that makes a kind of syscall which it did not make in this report",
    )
    group.addoption(
        "--syscall-max-growth",
        metavar="PERCENT",
        help="with --syscall-baseline, also fail a test whose syscalls grew by more than this",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{BUDGET}(*budgets, **options): limit the system calls of a test's body")
    config.addinivalue_line("markers", f"{UNRECORDED}: keep a test out of --syscall-report and --syscall-baseline")
    options = [config.getoption(f"syscall_{name}") for name in ("report", "baseline", "max_growth")]
    if any(each is not None for each in options) and not (config.option.collectonly or config.option.help):
        from c2sys.pytest_plugin import suite

        suite.register(config, *options)


@pytest.fixture
def syscall_budget(request: pytest.FixtureRequest) -> Iterator[SyscallBudget]:
    """Limit the system calls of a with block, or of each call of a function."""
    from c2sys.pytest_plugin.budgets import SyscallBudget

    budget = SyscallBudget(request.node)
    yield budget
    budget.require_all_entered()


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    """Put a test under its budgets. The fixtures have added their markers, and no plugin has wrapped it yet."""
    if item.get_closest_marker(BUDGET) or BUDGET in getattr(item, "fixturenames", ()):
        from c2sys.pytest_plugin.budgets import under_budgets

        with under_budgets(item):
            yield
    else:
        yield
