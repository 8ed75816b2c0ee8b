"""Tallying each test where it runs, which under xdist is a worker. What comes of that travels on the test's report."""

from __future__ import annotations

import json
import warnings
from collections.abc import Generator, Iterator
from contextlib import contextmanager, nullcontext
from fractions import Fraction
from typing import Any, TypedDict

import pytest

from c2sys.errors import Error
from c2sys.protocol.focus import Focus, Tallied
from c2sys.pytest_plugin import UNRECORDED, threads
from c2sys.pytest_plugin.baseline import Baseline
from c2sys.pytest_plugin.body import Body, focus
from c2sys.pytest_plugin.entries import entry_of, path_of, steady
from c2sys.pytest_plugin.names import Names
from c2sys.pytest_plugin.verdicts import Judge
from c2sys.report import codec
from c2sys.session.tally import Tally, unseen

# The attribute of a test's report that holds its `Result`.
RESULT = "c2sys_result"
_encode = json.JSONEncoder().encode


class Result(TypedDict, total=False):
    """Holds what the process that saves the report and prints the summary needs to know of one test."""

    name: str
    pid: int
    # As JSON.
    entry: str
    # Whether it has used other threads or processes, and whether its baseline had not.
    has_spawned: bool
    has_begun_to_spawn: bool
    is_judged: bool
    has_failed: bool
    is_new: bool
    # Why it could not be counted, and the new syscalls that were let pass.
    gap: str
    excused: str


class _Running:
    """Follows one run of a test."""

    def __init__(self, item: pytest.Item) -> None:
        self.item = item
        self.tally = Tally()
        self.body = Body(item, self._counting)
        self.is_over = self.has_failed_subtest = self.has_woken_thread = False

    @contextmanager
    def _counting(self, within: Focus) -> Iterator[None]:
        with self.tally.tracing(steady(within)), self.tally.counting():
            yield

    @contextmanager
    def whole(self) -> Iterator[None]:
        """The examples of a random test share one stretch of tracing, which costs as much to begin as they take."""
        __tracebackhide__ = True
        with self.tally.tracing(steady(focus())) if self.body.is_random else nullcontext():
            yield

    @property
    def gap(self) -> str | None:
        if self.body.is_random and not hasattr(getattr(self.item, "obj", None), "hypothesis"):
            return "its steps are random"
        return self.tally.result.gap if self.body.calls else "its function was not called"


class Recorder:
    """Counts the body of each test, and holds it to the baseline if there is one."""

    def __init__(self, names: Names, is_saved: bool, baseline: Baseline | None, most_growth: Fraction | None) -> None:
        self._names = names
        self._is_saved = is_saved
        self._baseline = baseline
        self._judge = Judge(baseline, most_growth) if baseline else None
        self._running: dict[pytest.Item, _Running] = {}

    def warm_up(self) -> None:
        """Start the tracer and import what is needed, before any fixture's mocks are in the way."""
        tally = Tally()
        with tally.tracing(steady(focus())):
            pass
        if tally.result.gap:
            raise Error(f"cannot count the syscalls of tests: {tally.result.gap}")
        if self._is_saved:
            with warnings.catch_warnings(action="ignore"):  # The histograms' library has some of its own.
                codec.encode(entry_of("", tally.result, True, 0))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, None]:
        if item.get_closest_marker(UNRECORDED):
            yield
            return
        running = self._running[item] = _Running(item)
        with unseen():
            cpu_times = threads.cpu_times()
        with running.body.wrapped(running.whole):
            yield
        with unseen():
            running.has_woken_thread = bool(threads.have_run(cpu_times))
        running.is_over = True

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, None]:
        report = (yield).get_result()
        running = self._running.get(item)
        if running and not running.is_over:
            running.has_failed_subtest |= report.failed
        elif running:
            del self._running[item]
            if running.body.calls or report.passed:
                setattr(report, RESULT, self._conclude(running, report))

    def _conclude(self, running: _Running, report: pytest.TestReport) -> Result:
        name, tallied, pid = self._names.of(running.item), running.tally.result, running.tally.pid
        has_passed = report.passed and not running.has_failed_subtest
        result = Result(name=name, pid=pid, has_spawned=tallied.has_spawned or running.has_woken_thread)
        if running.gap:
            result["gap"] = running.gap
        elif self._is_saved:
            entry = entry_of(name, tallied, has_passed, pid, len(running.item.session.items))
            result["entry"] = _encode(codec.encode(entry))
        if has_passed and (failure := self._failure(running, tallied, result)):
            result["has_failed"] = True
            report.outcome, report.longrepr = "failed", failure
            vars(report).pop("wasxfail", None)
        if self._baseline:
            self._baseline.note_run(name, map(path_of, tallied.origins))
        return result

    def _failure(self, running: _Running, tallied: Tallied, result: Result) -> str | None:
        if not (self._baseline and self._judge):
            return None
        known = self._baseline.tests.get(result["name"])
        if not (known and known.has_passed):
            result["is_new"] = not running.gap
            return None
        if running.gap:
            return f"cannot hold it to its baseline: {running.gap}; if that stays so, mark it {UNRECORDED}"
        result["is_judged"] = True
        result["has_begun_to_spawn"] = result["has_spawned"] and known.name not in self._baseline.spawning
        self._baseline.collected = len(running.item.session.items)
        failure, excused = self._judge.verdict(known, tallied, running.body.calls if running.body.is_random else None)
        if excused:
            result["excused"] = excused
        return failure
