"""c2sys from Python. It works from any thread, sets no signal handler, and reaps only its own children."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from c2sys.base import debug
from c2sys.base.resources import advice_on, ran_out_of
from c2sys.base.threads import Flag, Thread
from c2sys.base.unpatched import thread_id
from c2sys.errors import BudgetError, Error, UsageError
from c2sys.output import json_file, summary
from c2sys.output.files import Destination
from c2sys.output.notices import print_debug
from c2sys.report import codec, model
from c2sys.report.budget import blind_spots, check_budgets, parse_budget
from c2sys.session.keywords import make_options
from c2sys.session.loading import load_reports
from c2sys.session.options import Options, PathLike
from c2sys.session.session import Session
from c2sys.session.tally import own_seat


class Report(model.Report):
    """Holds what one or more runs found, with the fields of the JSON. `report["name"]` is the entry of one function."""

    def __str__(self) -> str:
        return summary.render(self)

    def check(self, *budgets: str | int) -> None:
        """Hold the report to budgets as `--max` does, or with none to its `checks`. Raises BudgetError."""
        __tracebackhide__ = True
        checks = self.checks
        if budgets:
            parsed = [parse_budget(budget) for budget in budgets]
            checks = check_budgets(self, parsed)
            self.warnings += [caveat for caveat in blind_spots(self, parsed) if caveat not in self.warnings]
            self.checks += [check for check in checks if check not in self.checks]
        if failures := [line for check in checks if not check.passed for line in check.failure]:
            error = BudgetError("\n".join(failures))
            error.report = self
            raise error

    def to_json(self) -> dict[str, Any]:
        """Return the JSON form as a dictionary."""
        return codec.to_json(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the JSON form, as --json does."""
        Destination(path).replace(json_file.render(self))


def public(record: model.Report) -> Report:
    """Give a plain record the methods of the API."""
    return Report(**vars(record))


@contextmanager
def running(options: Options) -> Iterator[None]:
    """Keep the log on for a run that asks for it, and make the report that an error carries a public one."""
    if options.debug:
        debug.enable(print_debug)
    try:
        with _explaining_refusals():
            yield
    except Error as error:
        if error.report is not None:
            error.report = public(error.report)
        raise
    finally:
        if options.debug:
            debug.disable()


@contextmanager
def _explaining_refusals() -> Iterator[None]:
    """Turn what the system has refused into an Error. An OSError with no number is the caller's, as from a timeout."""
    try:
        yield
    except OSError as error:
        if not error.errno:
            raise
        advice = advice_on(error, "check the limits of this process, and any sandbox that it runs in")
        raise Error(f"the system refused a request of c2sys's ({error}); {advice}") from error
    except RuntimeError as error:
        if not (lacking := ran_out_of(error)):
            raise
        raise Error(f"c2sys ran out of {lacking}; raise the limit") from error


def trace(
    *functions: str, pid: int | Iterable[int] = (), command: Iterable[PathLike] | None = None, **options: Any
) -> Report:
    """Run a command to its end, or attach until `duration` or `count` is reached or the process ends.

    With no function, the report has a `survey`. The keywords are the command line's long options.
    A broken budget raises BudgetError.
    """
    __tracebackhide__ = True
    checked = make_options(functions, pid, {"command": command, **options})
    with running(checked), Session(checked) as session:
        session.start()
        session.follow(lets_greenlets_run=True)
        report = public(session.conclude())
    report.check()
    return report


def attach(pid: int | Iterable[int], *functions: str, **options: Any) -> "Tracing":
    """Return a context manager, inside which the probes are in place. `pid` may be os.getpid()."""
    return Tracing(make_options(functions, pid, options))


def load(*paths: PathLike) -> Report:
    """Read a saved report, or merge several."""
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise UsageError('each path is an argument of its own; try c2sys.load("a.json", "b.json")')
    with _explaining_refusals():
        return public(load_reports(paths))


class Tracing:
    """Keeps the probes in place inside a with block. `report` is there once that has ended.

    The caller may be the target, so threads of our own, whose calls are not counted, talk to the tracer.
    """

    def __init__(self, options: Options) -> None:
        self._options = options
        with _explaining_refusals():
            self._session = Session(options)
        self._worker: Thread | None = None
        self._has_begun, self._has_ended = Flag(), Flag()
        self._failure: BaseException | None = None
        self._report: Report | None = None
        self._owner = os.getpid()

    @property
    def report(self) -> Report:
        if self._report is None:
            raise UsageError("there is no report yet; read it after the with block")
        return self._report

    def __enter__(self) -> "Tracing":
        if self._worker:
            raise UsageError("this tracing has been used; call c2sys.attach again")
        if self._owner in self._options.pids and (tally := own_seat().tally):
            tally.give_up("it attaches to its own process")
        with _explaining_refusals():
            self._worker = Thread(self._work)
        try:
            self._has_begun.wait()
        except BaseException:
            self._has_ended.set()
            raise
        if self._has_ended.is_set and self._failure:
            self._worker.join()
            raise self._failure
        return self

    def _work(self) -> None:
        stopper = None
        try:
            with running(self._options), self._session as session:
                stopper = Thread(self._stop_at_end)
                session.start(own_threads=(thread_id(), stopper.tid))
                self._has_begun.set()
                session.follow()
                stopper.join()
                self._report = public(session.conclude())
        except BaseException as failure:
            self._failure = failure
        self._has_ended.set()
        if stopper:
            stopper.join()
        self._has_begun.set()

    def _stop_at_end(self) -> None:
        self._has_ended.wait()
        self._session.stop()

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        __tracebackhide__ = True
        if os.getpid() != self._owner or self._worker is None:
            return  # A child forked inside the block.
        self._has_ended.set()
        self._worker.join()
        if kind is None:  # Otherwise the block's own exception is the one to see.
            if self._failure:
                raise self._failure
            self.report.check()
