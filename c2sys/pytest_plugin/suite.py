"""`--syscall-report` and `--syscall-baseline` as a whole: their checks, the saved file and the summary."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any

import pytest

from c2sys.base.text import from_system, printable
from c2sys.base.units import counted
from c2sys.errors import Error, UsageError
from c2sys.output.files import Destination, identity
from c2sys.pytest_plugin.baseline import Baseline
from c2sys.pytest_plugin.entries import COUNTED
from c2sys.pytest_plugin.names import Names
from c2sys.pytest_plugin.recording import RESULT, Recorder, Result
from c2sys.report import codec
from c2sys.report.model import Caveat, Report
from c2sys.report.warnings import Code
from c2sys.session.options import Options
from c2sys.session.progress import RunRecord

_MOST_LISTED = 10
_SPAWNED = "started threads or processes, or woke threads, whose syscalls are not counted"
_MOVED_ROOT = "pytest took the report's path for a test's, and chose another rootdir; write --syscall-baseline=FILE"


def register(config: pytest.Config, report: str | None, baseline: str | None, growth: str | None) -> None:
    try:
        most_growth = _percentage(growth, baseline)
        known = None if baseline is None else Baseline(os.path.join(config.invocation_params.dir, baseline))
        names = Names(config)
        if not hasattr(config, "workerinput"):
            config.pluginmanager.register(Suite(report, baseline, known, names), "c2sys-suite")
        recorder = Recorder(names, report is not None, known, most_growth)
        recorder.warm_up()
    except Error as error:
        raise pytest.UsageError(printable(str(error).replace("--json", "--syscall-report"))) from None
    config.pluginmanager.register(recorder, "c2sys-recorder")


def _percentage(text: str | None, baseline: str | None) -> Fraction | None:
    if text is None:
        return None
    if baseline is None:
        raise UsageError("--syscall-max-growth has nothing to compare with; add --syscall-baseline FILE")
    with suppress(ValueError, OverflowError):
        if (percent := float(text.removesuffix("%"))) >= 0:
            return Fraction(str(percent))
    raise UsageError(f"{text!r} is not a percentage of 0 or more; try --syscall-max-growth 10")


class Suite:
    """Gathers the results of all tests, saves their entries, and sums them up."""

    def __init__(self, report: str | None, baseline: str | None, known: Baseline | None, names: Names) -> None:
        self._destination = None if report is None else Destination(report)
        if self._destination:
            self._destination.check()
        self._baseline = baseline
        self._known = known.tests.keys() if known else set[str]()
        self._renews_baseline = report is not None and baseline is not None and identity(report) == identity(baseline)
        self._run = RunRecord(Options(("tests",), thread=os.getpid(), syscalls=COUNTED, follow=False, slowest=0))
        # In the order in which they ran. Of a test that is run again, the last result stands.
        self._results: dict[str, Result] = {}
        self._last_lines = [_MOVED_ROOT] if names.has_root_moved else []

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if result := vars(report).pop(RESULT, None):
            self._results[result["name"]] = result

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if not self._destination:
            return
        name, entries = from_system(self._destination.name), self._having("entry")
        if not entries:
            self._last_lines.append(f"{name} was not written, since no test was counted")
        elif exitstatus == pytest.ExitCode.INTERRUPTED or (exitstatus and self._renews_baseline):
            self._last_lines.append(f"{name} was not written, since this run failed or was cut short")
        else:
            try:
                self._save(self._destination, entries, int(exitstatus))
                self._last_lines.append(f"saved the syscalls of {counted(len(entries), 'test')} in {name}")
                if self._renews_baseline and (lost := self._known - {result["name"] for result in entries}):
                    self._last_lines.append(f"it no longer has {counted(len(lost), 'test')} that this run left out")
            except Error as error:
                self._last_lines.append(str(error))
                session.exitstatus = exitstatus or pytest.ExitCode.INTERNAL_ERROR

    def _save(self, destination: Destination, results: list[Result], status: int) -> None:
        """The entries are JSON already, and each gets a line."""
        run = self._run.describe(status)
        run.pids, run.options.functions = sorted({result["pid"] for result in results}), []
        spawning = [result["name"] for result in results if result["has_spawned"]]
        warnings = [Caveat(Code.SPAWNED.value, f"{name} {_SPAWNED}", name) for name in spawning]
        head = codec.to_json(Report([run], warnings, []))
        del head["functions"]
        destination.write(json.dumps(head).removesuffix("}") + ', "functions": [')
        for index, result in enumerate(results):
            destination.write(f"{',' * bool(index)}\n{result['entry']}")
        destination.write("\n]}\n")
        destination.commit()

    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> None:
        terminalreporter.write_sep("=", "syscalls")
        for line in (*self._summary(config.option.verbose > 0), *self._last_lines):
            terminalreporter.write_line(printable(line))

    def _summary(self, is_verbose: bool) -> Iterator[str]:
        if self._baseline is not None:
            judged, failed = counted(len(self._having("is_judged")), "test"), len(self._having("has_failed"))
            yield f"held {judged} to {from_system(self._baseline)}: {failed or 'none'} failed"
        new = self._having("is_new")
        for results, what, detail in (
            (new, f"{'has' if len(new) == 1 else 'have'} no baseline", ""),
            (self._having("excused"), "made more syscalls, which the order of tests or chance may explain", "excused"),
            (self._having("has_begun_to_spawn"), "used other threads or processes, unlike in the baseline", ""),
            (self._having("gap"), "could not be counted", "gap"),
        ):
            if results:
                yield f"{counted(len(results), 'test')} {what}:"
                yield from _listed(results, detail, is_verbose)
        if spawning := self._having("has_spawned"):
            yield f"{counted(len(spawning), 'test')} {_SPAWNED}"
            yield from _listed(spawning, "", is_verbose) if is_verbose else ()

    def _having(self, key: str) -> list[Result]:
        return [result for result in self._results.values() if result.get(key)]


def _listed(results: list[Result], detail: str, is_verbose: bool) -> Iterator[str]:
    shown = results if is_verbose else results[:_MOST_LISTED]
    for result in shown:
        yield f"  {result['name']}" + (f": {result.get(detail)}" if detail else "")
    if len(shown) < len(results):
        yield f"  and {len(results) - len(shown)} more, which -v lists"
