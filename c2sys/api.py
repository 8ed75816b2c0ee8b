"""c2sys from Python. It works from any thread, sets no signal handler, and reaps only its own children."""

import os
import threading
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import fields
from typing import Any

from c2sys.errors import UsageError
from c2sys.front.options import Options, PathLike
from c2sys.front.session import Session
from c2sys.front.tracer import start_thread
from c2sys.loading import load_reports
from c2sys.report.model import Report

_KEYWORDS = frozenset(field.name for field in fields(Options)) - {"functions", "pids"}


def trace(
    *functions: str, pid: int | Iterable[int] = (), command: Iterable[PathLike] | None = None, **options: Any
) -> Report:
    """Run a command to its end, or attach until `duration` or `count` is reached or the process ends.

    The keywords are the command line's long options. A broken budget raises BudgetError.
    """
    __tracebackhide__ = True
    words = command if command is None or isinstance(command, str) else list(command)
    with Session(_options(functions, pid, {"command": words, **options})) as session:
        session.start()
        session.follow()
        return _judged(session.conclude())


def attach(pid: int | Iterable[int], *functions: str, **options: Any) -> "Tracing":
    """A context manager, inside which the probes are in place. `pid` may be os.getpid()."""
    return Tracing(_options(functions, pid, options))


def load(*paths: PathLike) -> Report:
    """Read a saved report, or merge several."""
    return load_reports(paths)


class Tracing:
    """What `attach` returns. `report` is there once the block has ended."""

    def __init__(self, options: Options) -> None:
        self._session = Session(options)
        self._follower: threading.Thread | None = None
        self._failure: BaseException | None = None
        self._report: Report | None = None
        self._owner = os.getpid()

    @property
    def report(self) -> Report:
        if self._report is None:
            raise UsageError("there is no report yet; read it after the with block")
        return self._report

    def __enter__(self) -> "Tracing":
        with ExitStack() as unless_started:
            unless_started.enter_context(self._session).start()
            unless_started.pop_all()
        if self._session.needs_following:
            self._follower = start_thread(self._follow)
        return self

    def _follow(self) -> None:
        try:
            self._session.follow()
        except BaseException as failure:
            self._failure = failure

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        __tracebackhide__ = True
        if os.getpid() != self._owner:
            return  # A child forked inside the block.
        with self._session:
            self._session.stop()
            if self._follower:
                self._follower.join()
            else:
                self._follow()
            try:
                if self._failure:
                    raise self._failure
                self._report = self._session.conclude()
                _judged(self._report)
            except Exception:
                if kind is None:  # Otherwise the block's own exception is the one to see.
                    raise


def _options(functions: tuple[str, ...], pid: int | Iterable[int], keywords: dict[str, Any]) -> Options:
    for name in keywords.keys() - _KEYWORDS:
        raise UsageError(f"there is no option {name!r}; try one of {', '.join(sorted(_KEYWORDS))}")
    if not all(isinstance(function, str) for function in functions):
        raise UsageError('each function is a string of its own; try c2sys.trace("read", "write", pid=41)')
    if isinstance(keywords.get("syscalls"), list | tuple | set):
        keywords["syscalls"] = ",".join(keywords["syscalls"])
    return Options(functions, [pid] if isinstance(pid, int) else list(pid or ()), **keywords)


def _judged(report: Report) -> Report:
    __tracebackhide__ = True
    report.check()
    return report
