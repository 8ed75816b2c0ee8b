"""The `syscall_budget` fixture and marker, and their warnings."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import pytest

from c2sys.api import Report, Tracing, trace
from c2sys.blocks import Block, block, block_options
from c2sys.errors import BudgetError
from c2sys.protocol.focus import Focus
from c2sys.pytest_plugin import BUDGET, SyscallBudgetWarning, threads
from c2sys.pytest_plugin.body import Body, run_within
from c2sys.report.budget import parse_budget
from c2sys.report.model import Caveat
from c2sys.report.warnings import Code
from c2sys.session.keywords import make_options
from c2sys.session.options import Options

# The warnings that bear on what a budget has covered.
_SHOWN = (Code.SPAWNED, Code.BUDGET, Code.ASYNC, Code.FOLDED, Code.INLINED, Code.UNTRACED)
# A thread that hands work to another wakes it with one of these.
_WAKING = {"futex", "write", "writev", "sendto", "sendmsg"}


def _show_warnings(report: Report, item: pytest.Item) -> None:
    __tracebackhide__ = True
    file, line, _ = item.location
    for caveat in report.warnings:
        if caveat.code in _SHOWN:
            message = caveat.message.replace("--spawned", "spawned=True")
            warnings.warn_explicit(message, SyscallBudgetWarning, file, (line or 0) + 1)


class _TestBlock(Block):
    """Shows its warnings through pytest, with one more if it may have handed work to a thread that was there before."""

    def __init__(self, options: Options, item: pytest.Item, focus: Focus | None = None) -> None:
        super().__init__(options, focus=focus)
        self._item = item
        self._cpu_times: dict[int, int] = {}

    def _another(self, options: Options) -> Block:
        return _TestBlock(options, self._item)

    def _start(self, outer: list[Block], cleanup: ExitStack) -> None:
        self._cpu_times = threads.cpu_times()
        super()._start(outer, cleanup)

    def _judge(self) -> None:
        __tracebackhide__ = True
        super()._judge()
        (entry,) = self.report.functions
        may_have_woken = self._options.syscalls or self._options.path or _WAKING & entry.syscalls.keys()
        if may_have_woken and (names := threads.have_run(self._cpu_times)):
            message = (
                f"the thread {', '.join(names)} ran during {entry.name}, and its syscalls are not counted; "
                "if it works for the test, start it within the budget, and give that spawned=True"
            )
            self.report.warnings.append(Caveat(Code.SPAWNED.value, message, entry.name))
        _show_warnings(self.report, self._item)


class _TestTracing(Tracing):
    """Shows its warnings through pytest."""

    def __init__(self, options: Options, item: pytest.Item) -> None:
        super().__init__(options)
        self._item = item

    @property
    def _was_entered(self) -> bool:
        return self._worker is not None

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        __tracebackhide__ = True
        super().__exit__(kind, *details)
        if kind is None and self._report:
            _show_warnings(self._report, self._item)


class SyscallBudget:
    """Is what the fixture gives a test. Budgets are written as for --max: 7, "fsync=0", "%net=2"."""

    def __init__(self, item: pytest.Item) -> None:
        self._item = item
        # What is yet to be entered, with how it was asked for.
        self._unentered: dict[_TestBlock | _TestTracing, str] = {}

    def __call__(self, budget: str | int, *budgets: str | int, name: str = "block", **options: Any) -> Block:
        """Hold this thread's syscalls in a with block to the budgets. The keywords are those of `c2sys.block`."""
        made = _TestBlock(block_options(name, {"max": [budget, *budgets], **options}), self._item)
        self._expect(made, BUDGET)
        return made

    def run(
        self,
        function: str,
        budget: str | int,
        *budgets: str | int,
        command: Sequence[str | os.PathLike[str]],
        **options: Any,
    ) -> Report:
        """Run the command; fail if it fails, or if any call of the function breaks a budget."""
        __tracebackhide__ = True
        try:
            report = trace(function, command=command, max=[budget, *budgets], **options)
        except BudgetError as error:
            assert error.report is not None
            report = error.report
        if status := report.runs[0].exit_status:
            pytest.fail(f"{os.fspath(command[0])} exited with status {status}")
        report.check()
        _show_warnings(report, self._item)
        return report

    def attach(
        self, function: str, budget: str | int, *budgets: str | int, pid: int | None = None, **options: Any
    ) -> Tracing:
        """Hold the calls made during a with block to the budgets; in this process unless `pid` is given."""
        checked = make_options((function,), pid or os.getpid(), {"max": [budget, *budgets], **options})
        made = _TestTracing(checked, self._item)
        self._expect(made, f"{BUDGET}.attach")
        return made

    def _expect(self, made: _TestBlock | _TestTracing, words: str) -> None:
        self._unentered = {each: its for each, its in self._unentered.items() if not each._was_entered}
        self._unentered[made] = words

    def require_all_entered(self) -> None:
        __tracebackhide__ = True
        unentered, self._unentered = self._unentered, {}
        for words in [words for each, words in unentered.items() if not each._was_entered]:
            pytest.fail(f"a budget held nothing; put the code under `with {words}(...):`", pytrace=False)


@contextmanager
def under_budgets(item: pytest.Item) -> Iterator[None]:
    """Have a test's body held to its markers, and the test fail if one of its budgets holds nothing."""
    is_marked = item.get_closest_marker(BUDGET) is not None
    body = Body(item, partial(_marker_block, item))

    @contextmanager
    def whole() -> Iterator[None]:
        __tracebackhide__ = True
        if is_marked:
            _warm_up()
        yield
        if fixture := getattr(item, "funcargs", {}).get(BUDGET):
            fixture.require_all_entered()
        # unittest raises nothing for a test that is skipped, or whose setUp fails.
        if is_marked and not body.calls and not getattr(item, "_excinfo", None):
            pytest.fail(f"the marker held nothing, since the test's function was not called; use the {BUDGET} fixture")

    with body.wrapped(whole) if is_marked else run_within(item, whole):
        yield


@cache
def _warm_up() -> None:
    """Start the tracer, which takes longer than Hypothesis allows an example, or asyncio a step."""
    with block(tree=True):
        pass


def _marker_block(item: pytest.Item, focus: Focus) -> Block:
    budgets, options = _merge_markers(item)
    name = options.pop("name", item.name.partition("[")[0])
    return _TestBlock(block_options(name, {"max": budgets, **options}), item, focus)


def _merge_markers(item: pytest.Item) -> tuple[list[str | int], dict[str, Any]]:
    """Every marker holds, except that a test's own budget replaces its class's or module's for the same syscalls."""
    budgets: list[str | int] = []
    options: dict[str, Any] = {}
    owners: dict[str, object] = {}
    for node, marker in item.iter_markers_with_node(BUDGET):
        if not marker.args:
            pytest.fail('the marker needs a budget; try syscall_budget(10), or syscall_budget("fsync=0")', False)
        budgets += [each for each in marker.args if owners.setdefault(parse_budget(each).rule, node) is node]
        options = dict(marker.kwargs) | options
    return budgets, options
