"""One run, from the start of the tracer to the finished report."""

import os
import select
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from c2sys.arch import cpu
from c2sys.base.text import from_system
from c2sys.base.units import MILLISECOND, SECOND, counted, format_duration
from c2sys.errors import Error, FunctionNotFoundError
from c2sys.linux import libc, procfs
from c2sys.protocol.messages import GO, STOP, Events, Finished, Message, Ready, Seized, Slow, Snapshot, Stopped
from c2sys.report.model import Caveat, Report, Run, RunOptions
from c2sys.session.command import Command, Inheritance, find_program
from c2sys.session.options import DEFAULT_HZ, Options
from c2sys.session.outputs import Outputs
from c2sys.session.tracer import Tracer
from c2sys.version import VERSION

if TYPE_CHECKING:
    from c2sys.sampling.profiler import Profiler

_PROFILE_PERIOD = 50 * MILLISECOND
_LINGERING_SECONDS = 0.2
# Python runs no handler for a signal that comes just before a wait begins, until that wait ends.
_SIGNAL_CHECK_MILLISECONDS = 500


class Session:
    """`start`, then `follow` until tracing ends, then `conclude`. `stop` may come from a signal handler."""

    def __init__(
        self,
        options: Options,
        notify: Callable[[str], None] = lambda line: None,
        inheritance: Inheritance | None = None,
        tracer: Tracer | None = None,
    ) -> None:
        self._options, self._request, self._notify = options, options.request(), notify
        self._inheritance = inheritance or Inheritance()
        self._program = find_program(options) if self._request.is_command else None
        self._pids, self._started, self._began = list(self._request.pids), time.time(), time.monotonic_ns()
        self._ended: int | None = None
        self._outputs = Outputs(options, notify, program=self._program)
        self._outputs.require_comparable(self._run(None))
        self._cleanup = ExitStack()
        self._tracer = tracer if self._request.functions else None
        self._profiler: Profiler | None = None
        self.command: Command | None = None
        self._result: Finished | None = None
        self._is_seized = self._is_ready = self._must_stop = False
        self._dropped = 0

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()
        self._outputs.close()

    def start(self, own_threads: tuple[int, ...] = ()) -> None:
        """Returns when the probes are in place."""
        self._request = replace(self._request, own_threads=own_threads)
        if self._request.functions:
            self._tracer = self._tracer or Tracer(self._request.engine)
            self._cleanup.callback(self._tracer.close)
        if self._program:
            self.command = Command(
                self._options, self._program, self._inheritance, self._tracer.pid if self._tracer else 0
            )
            self._cleanup.callback(self.command.close)
            self._pids = [self.command.pid]
        try:
            self._begin()
        except Error:
            if self.command:
                self.command.cancel()
            raise

    def _begin(self) -> None:
        if self._options.profile:
            from c2sys.sampling.profiler import Profiler

            self._profiler = Profiler(replace(self._request, pids=tuple(self._pids)), self._options.hz or DEFAULT_HZ)
            self._cleanup.callback(self._profiler.close)
        if self._tracer:
            if os.getpid() in self._pids:
                libc.prctl(libc.PR_SET_PTRACER, self._tracer.pid)
            self._tracer.channel.post(replace(self._request, pids=tuple(self._pids)))
            self._receive_until(lambda: self._is_seized or self._is_ready)
        if self.command:
            self.command.run()
        if self._tracer:
            self._receive_until(lambda: self._is_ready)
        else:
            self._on_ready(Ready(self._pids, 0, []))

    def _receive_until(self, condition: Callable[[], bool]) -> None:
        while self._tracer and not condition() and not self._result:
            self._receive(self._tracer, wait=True)
        if self._result and self._result.error and not condition():
            raise self._result.error

    def stop(self) -> None:
        self._must_stop = True
        if self._tracer and (self._is_ready or self._is_seized):
            self._tracer.channel.post(STOP)

    def follow(self) -> None:
        if self._tracer:
            self._follow_tracer(self._tracer)
        elif self._profiler:
            self._follow_profile(self._profiler)

    def _follow_tracer(self, tracer: Tracer) -> None:
        poller = select.poll()
        for source in (tracer.channel.connection.fileno(), *([self.command.descriptor] if self.command else [])):
            poller.register(source, select.POLLIN)
        while not self._result:
            for descriptor, _ in poller.poll(_SIGNAL_CHECK_MILLISECONDS):
                if descriptor == tracer.channel.connection.fileno():
                    self._receive(tracer, wait=False)
                else:
                    poller.unregister(descriptor)
                    self.stop()
            if self._outputs.has_lost_its_reader and not self.command and not self._must_stop:
                self.stop()

    def _follow_profile(self, profiler: "Profiler") -> None:
        """With no FUNC there is no tracer, and the targets are never stopped."""
        request, snapshots = self._request, 0
        while not self._must_stop and not all(procfs.is_dead(procfs.live_thread(pid)) for pid in self._pids):
            elapsed = time.monotonic_ns() - self._began
            if request.duration_ns is not None and elapsed >= request.duration_ns:
                break
            if request.interval_ns and elapsed // request.interval_ns > snapshots:
                snapshots = elapsed // request.interval_ns
                self._outputs.show_interim(self._complete(Report([], [], []), None))
            profiler.catch_up(time.monotonic_ns())
            select.select([self.command.descriptor] if self.command else [], [], [], _PROFILE_PERIOD / SECOND)
        self._on_message(Stopped(time.monotonic_ns()))
        self._result = Finished(Report([], [], []), None)

    def _receive(self, tracer: Tracer, wait: bool) -> None:
        for message in tracer.channel.receive(wait):
            self._on_message(message)
        if tracer.channel.is_closed and not self._result:
            self._result = Finished(None, tracer.failure())

    def _on_message(self, message: Message) -> None:
        if isinstance(message, Events):
            self._dropped += message.dropped
            self._outputs.show_events(message.events, message.dropped, self._request)
            if self._profiler:
                self._profiler.add_windows(message)
        elif isinstance(message, Snapshot):
            self._outputs.show_interim(self._complete(message.report, None))
        elif isinstance(message, Ready):
            self._on_ready(message)
        elif isinstance(message, Slow):
            self._notify(_hint(message))
        elif isinstance(message, Seized):
            self._is_seized = True
        elif isinstance(message, Stopped):
            self._ended = message.time
            if self._profiler:
                self._profiler.stop(message.time)
        else:
            self._result = message

    def _on_ready(self, ready: Ready) -> None:
        self._is_ready, self._pids, self._started, self._began = (True, ready.pids, time.time(), time.monotonic_ns())
        self._notify(_announcement(self._options, ready))
        if self._tracer:
            self._tracer.channel.post(STOP if self._must_stop else GO)

    def conclude(self) -> Report:
        """Write everything, wait for the command, and then raise whatever went wrong."""
        assert self._result is not None
        report, error = self._result
        if report and isinstance(error, FunctionNotFoundError) and not any(each.locations for each in report.functions):
            report = None
        status = self.command.wait(_LINGERING_SECONDS) if self.command else None
        if report:
            report = self._complete(report, status)
            self._outputs.show_summary(report, self._outputs.judge(report))
        if self.command and status is None:
            if report:
                self._outputs.export_interim(report)
            status = self.command.wait()
        if report:
            report.runs[0].exit_status = status
            self._outputs.export(report)
        self._outputs.close()
        if error := error or self._outputs.failure:
            error.report = report
            raise error
        assert report is not None
        return report

    def _complete(self, report: Report, status: int | None) -> Report:
        report.runs = [self._run(status)]
        if self._profiler:
            report.profile, caveats = self._profiler.result()
            report.warnings += caveats
        if self._dropped:
            report.warnings.append(
                Caveat(
                    "dropped",
                    f"{counted(self._dropped, 'live event')} could not be shown in time "
                    "and are missing from the lines or the timeline; the totals are exact",
                )
            )
        return report

    def _run(self, status: int | None) -> Run:
        options, system = self._options, os.uname()
        return Run(
            version=VERSION,
            engine=options.engine,
            arch=cpu.name,
            kernel=system.release,
            host=from_system(system.nodename),
            command=[from_system(os.fspath(word)) for word in options.command] if options.command else None,
            pids=self._pids,
            started=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self._started)),
            duration_ns=max((self._ended or time.monotonic_ns()) - self._began, 0),
            exit_status=status,
            options=RunOptions(
                [from_system(name) for name in self._request.functions],
                options.syscalls,
                options.label,
                options.follow,
                options.overhead,
            ),
        )


def _hint(slow: Slow) -> str:
    return (
        f"hint: stops cost the target {format_duration(slow.delay)} in the last {format_duration(slow.elapsed)}; "
        "--engine bpf (as root) or --overhead 5 costs far less"
    )


def _announcement(options: Options, ready: Ready) -> str:
    what = ", ".join(dict.fromkeys(options.functions)) or "CPU samples"
    places = f" ({ready.places} functions)" if ready.places > len(options.functions) else ""
    if options.command:
        return from_system(f"tracing {what}{places} in {os.fspath(options.command[0])}")
    where = f"process {ready.pids[0]}" if len(ready.pids) == 1 else counted(len(ready.pids), "process")
    awaited = f"; waiting for a library that has {', '.join(ready.awaited)}" if ready.awaited else ""
    return from_system(f"tracing {what}{places} in {where}{awaited}; Ctrl-C to stop")
