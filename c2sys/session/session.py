"""One run, from the start of its processes to the finished report."""

import math
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from posix import getpid  # A test that is counted may have replaced those of os and time.
from time import monotonic, monotonic_ns

from c2sys.base.debug import log
from c2sys.base.unpatched import readable
from c2sys.errors import Error, FunctionNotFoundError
from c2sys.linux import libc, procfs
from c2sys.protocol.focus import Tallied
from c2sys.protocol.messages import GO, STOP, Finished, Ready, Snapshot, Stopped, Take
from c2sys.protocol.request import Mode, Request
from c2sys.report.model import Report
from c2sys.report.warnings import INEXACT
from c2sys.session.command import Command, Inheritance, find_program
from c2sys.session.options import DEFAULT_HZ, Options
from c2sys.session.outputs import Outputs
from c2sys.session.progress import Progress
from c2sys.session.tracer import Tracer, TracerLink

_PROFILE_PERIOD_MILLISECONDS = 50
_CANCEL_CHECK_MILLISECONDS = 50
# Python runs no handler for a signal that comes just before a wait begins, until that wait ends.
_SIGNAL_CHECK_MILLISECONDS = 500
_LINGERING_SECONDS = 0.2
# A run that is judged as a whole includes what its command has left to finish, if that takes no longer than this.
_STRAGGLER_SECONDS = 2

_Wait = Callable[[list[int], int], list[int]]


class Cancelled(Exception):
    """`Session.cancel` was called in time, so nothing was traced."""


class Session:
    """Owns a run's processes. Call `start`, then `follow` until tracing ends, then `conclude`.

    `stop` and `cancel` may be called from a signal handler or another thread.
    """

    def __init__(
        self,
        options: Options,
        notify: Callable[[str], None] = lambda line: None,
        inheritance: Inheritance | None = None,
        tracer: Callable[[], TracerLink] | None = None,
    ) -> None:
        """Check the options and the files, and start nothing. `tracer` gives one that is running already."""
        self._options = options
        self._request = options.request()
        self._notify = notify
        # Only the command line, which has a process to itself, hands anything on.
        self._is_guest = inheritance is None
        self._inheritance = inheritance or Inheritance()
        self._program = find_program(options) if self._request.is_command else None
        self._outputs = Outputs(options, notify, program=self._program)
        self._progress = Progress(options, self._request, self._outputs, self._outputs.notify)
        self._outputs.limits.require_comparable(self._progress.run.describe())
        self._cleanup = ExitStack()
        self._running_tracer = tracer
        self._tracer: TracerLink | None = None
        self._must_stop = self._is_cancelled = False
        self.command: Command | None = None

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()
        self._outputs.close()
        self._progress.profiler = None  # It has files open, which would be closed at some later time.

    @property
    def is_tracing(self) -> bool:
        """Whether start-up is over."""
        return self._progress.is_ready

    def cancel(self) -> None:
        """Make `start` raise Cancelled, unless the command has been told to run: it is never left half started."""
        self._is_cancelled = True

    def stop(self) -> None:
        """End the tracing, now or as soon as it has begun."""
        self._must_stop = True
        if self._tracer and (self._progress.is_ready or self._progress.is_seized):
            self._tracer.channel.post(STOP)

    def start(self, own_threads: tuple[int, ...] = ()) -> None:
        """Return when the probes are in place. The calls of `own_threads` are not counted."""
        log("%s", self._request)
        if self._request.debuginfod:
            from c2sys.session.target_modules import fetch_debug_files  # Here, for start-up time.

            fetch_debug_files(self._options, self._request, self._notify, lambda: not self._is_cancelled)
            self._raise_if_cancelled()
        if self._request.mode is not Mode.PROFILE:
            self._tracer = self._running_tracer() if self._running_tracer else self._new_tracer()
            self._cleanup.callback(self._tracer.close)
            log("the tracer is process %d", self._tracer.pid)
        request = replace(self._request, own_threads=own_threads)
        if self._program:
            request = replace(request, pids=(self._start_launcher(self._program),))
        try:
            self._begin(request)
        except Error:
            if self.command:
                self.command.cancel()
            raise

    def _new_tracer(self) -> Tracer:
        return Tracer(self._request.engine, leaves_nothing=self._is_guest)

    def _start_launcher(self, program: str) -> int:
        self.command = Command(self._options, program, self._inheritance, self._tracer.pid if self._tracer else 0)
        self._cleanup.callback(self.command.close)
        log("process %d will become %s", self.command.pid, program)
        return self.command.pid

    def _begin(self, request: Request) -> None:
        progress = self._progress
        progress.run.begin(list(request.pids))
        self._raise_if_cancelled()
        if self._options.profile:
            self._start_profiler(request)
        if self._tracer:
            if getpid() in request.pids:
                libc.prctl(libc.PR_SET_PTRACER, self._tracer.pid)
            self._tracer.ask(request)
            self._receive_until(self._tracer, lambda: progress.is_seized or progress.is_ready)
        self._raise_if_cancelled()
        if self.command:
            self.command.run()
        if self._tracer:
            self._receive_until(self._tracer, lambda: progress.is_ready)
            if self._must_stop or not request.thread:
                self._tracer.channel.post(STOP if self._must_stop else GO)
        else:
            progress.handle(Ready(list(request.pids), 0, []))

    def _start_profiler(self, request: Request) -> None:
        from c2sys.sampling.profiler import Profiler  # Here, for start-up time.

        self._progress.profiler = Profiler(request, self._options.hz or DEFAULT_HZ)
        self._cleanup.callback(self._progress.profiler.close)

    def _raise_if_cancelled(self) -> None:
        if self._is_cancelled and not (self.command and self.command.has_orders):
            raise Cancelled

    def _receive_until(self, tracer: TracerLink, condition: Callable[[], bool]) -> None:
        while not condition() and not self._progress.result:
            self._raise_if_cancelled()
            if readable([tracer.descriptor], _CANCEL_CHECK_MILLISECONDS):
                self._receive(tracer)
        if self._progress.result and self._progress.result.error and not condition():
            raise self._progress.result.error

    def _receive(self, tracer: TracerLink) -> None:
        for message in tracer.receive():
            self._progress.handle(message)

    def follow(self, lets_greenlets_run: bool = False) -> None:
        """Show what happens until tracing ends. The target may need the caller's other greenlets meanwhile."""
        wait = partial(readable, lets_greenlets_run=lets_greenlets_run)
        view = self._outputs.view
        if self._tracer:
            with view.showing() if view else nullcontext():
                self._follow_tracer(self._tracer, wait)
        else:
            self._follow_profile(wait)

    def _follow_tracer(self, tracer: TracerLink, wait: _Wait) -> None:
        sources = [tracer.descriptor, self.command.descriptor] if self.command else [tracer.descriptor]
        view, end = self._outputs.view, math.inf
        while not self._progress.result:
            if view and view.tend():
                log("stopping: q was pressed")
                self.stop()
            for descriptor in wait(sources, (view and view.period_milliseconds) or _SIGNAL_CHECK_MILLISECONDS):
                if descriptor == tracer.descriptor:
                    self._receive(tracer)
                else:
                    log("the command has ended")
                    sources.remove(descriptor)
                    end = monotonic() + _STRAGGLER_SECONDS * self._request.outlasts_command
            if monotonic() >= end and not self._must_stop:
                self.stop()
            if self._outputs.has_lost_its_reader and not self.command and not self._must_stop:
                log("stopping: nothing reads the text any more")
                self.stop()

    def _follow_profile(self, wait: _Wait) -> None:
        """A profile alone has no tracer, so the front process keeps the time and makes the messages itself."""
        request = self._request
        progress = self._progress
        snapshots = 0
        assert progress.profiler is not None
        while not self._must_stop and not all(procfs.is_dead(procfs.live_thread(pid)) for pid in progress.run.pids):
            elapsed = progress.run.elapsed_ns
            if request.duration_ns is not None and elapsed >= request.duration_ns:
                break
            if request.interval_ns and elapsed // request.interval_ns > snapshots:
                snapshots = elapsed // request.interval_ns
                progress.handle(Snapshot(Report([], [], []), {}))
            progress.profiler.catch_up(monotonic_ns())
            wait([self.command.descriptor] if self.command else [], _PROFILE_PERIOD_MILLISECONDS)
        progress.handle(Stopped(monotonic_ns()))
        progress.handle(Finished(Report([], [], []), None))

    def require_link(self) -> None:
        """Call this once the caller's own code has run, and before anything that talks to the tracer."""
        if self._tracer and not self._tracer.is_linked():
            raise Error("the code has closed c2sys's descriptor, so its syscalls are lost; have it close only its own")

    def take(self, key: str, name: str) -> Report:
        """Get the report of a block that has ended within this session's."""
        parts = self._progress.parts
        assert self._tracer is not None
        self._tracer.channel.post(Take(key, name))
        self._receive_until(self._tracer, lambda: bool(parts))
        if not parts:
            raise Error(f"tracing ended before the block {name} did, so there is no report; try again")
        return parts.pop()

    def take_tally(self) -> Tallied:
        """Get the tally that has just ended within this session."""
        tallies = self._progress.tallies
        assert self._tracer is not None
        self._receive_until(self._tracer, lambda: bool(tallies))
        if not tallies:
            report = self._progress.result and self._progress.result.report
            gaps = [caveat.message for caveat in report.warnings if caveat.code in INEXACT] if report else []
            raise Error(gaps[0] if gaps else "tracing ended before the test did")
        return tallies.pop()

    def adopt(self, report: Report) -> None:
        """Take another session's report for this one's result, in place of `start` and `follow`."""
        self._progress.handle(Finished(report, None))

    def conclude(self) -> Report:
        """Write everything, wait for the command, and then raise whatever went wrong."""
        assert self._progress.result is not None
        report, error = self._progress.result
        if report and isinstance(error, FunctionNotFoundError) and not any(each.locations for each in report.functions):
            report = None
        if report:
            self._publish(report)
        elif self.command:
            self.command.wait()
        self._outputs.close()
        if error := error or self._outputs.failure:
            error.report = report
            raise error
        assert report is not None
        return report

    def _publish(self, report: Report) -> None:
        """The command may run on for long after tracing has ended, so the report does not wait for its status."""
        status = self.command.wait(_LINGERING_SECONDS) if self.command else None
        self._outputs.check_and_show(self._progress.complete(report, status))
        if self.command and status is None:
            self._outputs.exports.write_interim(report)
            report.runs[0].exit_status = self.command.wait()
        self._outputs.export(report)
