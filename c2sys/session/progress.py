"""How far a run has come, and what each message from the tracer does to that."""

import os
from collections.abc import Callable
from dataclasses import replace
from posix import uname  # A test that is counted may have replaced those of os and time.
from time import gmtime, monotonic_ns, strftime
from typing import TYPE_CHECKING

from c2sys.arch import cpu
from c2sys.base.debug import log
from c2sys.base.text import from_system
from c2sys.base.units import counted
from c2sys.engines.catalog import AUTO, INLINE
from c2sys.linux import procfs
from c2sys.output import notices
from c2sys.protocol.focus import Tallied
from c2sys.protocol.messages import (
    Events,
    Finished,
    Log,
    Message,
    Part,
    Programs,
    Ready,
    Seized,
    Slow,
    Snapshot,
    Stopped,
)
from c2sys.protocol.request import Mode, Request
from c2sys.python import python_functions
from c2sys.report.commands import with_command
from c2sys.report.model import Caveat, Report, Run, RunOptions
from c2sys.report.stripped import with_one_for_stripped
from c2sys.report.warnings import Code
from c2sys.session.options import Options
from c2sys.session.outputs import Outputs
from c2sys.version import VERSION

if TYPE_CHECKING:
    from c2sys.sampling.profiler import Profiler


class RunRecord:
    """Notes when tracing begins and ends, and in which processes."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self.ended: int | None = None
        self._programs = sorted({procfs.name(pid) for pid in options.pids} - {""})
        self.engines: dict[str, int] = {}
        self.begin(list(options.pids))

    def begin(self, pids: list[int]) -> None:
        self.pids = pids
        self._date = gmtime()
        self._began = monotonic_ns()

    @property
    def elapsed_ns(self) -> int:
        return max((self.ended or monotonic_ns()) - self._began, 0)

    def _main_engine(self) -> str:
        """Name the engine that traced the most programs, or with none the one that would have."""
        asked = self._options.resolved_engine
        return max(sorted(self.engines), key=self.engines.__getitem__, default=INLINE if asked == AUTO else asked)

    def describe(self, exit_status: int | None = None) -> Run:
        options = self._options
        functions = [from_system(name) for name in dict.fromkeys(options.functions)]
        run = Run(
            version=VERSION,
            engine=self._main_engine(),
            engines=self.engines,
            arch=cpu.name,
            kernel=uname().release,
            host=from_system(uname().nodename),
            command=None,
            programs=self._programs or None,
            pids=self.pids,
            started=strftime("%Y-%m-%dT%H:%M:%SZ", self._date),
            duration_ns=self.elapsed_ns,
            exit_status=exit_status,
            options=RunOptions(
                functions=functions,
                syscalls=options.syscalls,
                paths=[from_system(glob) for glob in options.path] or None,
                label=options.label and from_system(options.label),
                follow=options.follow,
                overhead=options.overhead,
                label_mask=options.label_mask and from_system(options.label_mask),
                until=[from_system(name) for name in options.until] or None,
                spawned=options.spawned,
                debuginfod=options.debuginfod,
                children=options.children,
                stops_for=options.stops_for(),
                slowest=options.most_slowest,
                duration_ns=options.duration_ns,
            ),
        )
        return with_command(run, options.command_words) if options.command else run


def _children_left_out(pids: list[int]) -> list[str]:
    """Name the living descendants of these processes that their tracer does not hold. c2sys's own are none."""
    tracers = {procfs.status(procfs.live_thread(pid)).get("TracerPid") for pid in pids} - {"0"}
    others = [procfs.live_thread(pid) for pid in procfs.descendants(pids) if pid != os.getpid()]
    untraced = [tid for tid in others if procfs.status(tid).get("TracerPid") not in tracers]
    names = [procfs.name(tid) for tid in untraced if not procfs.is_ending(tid)]
    return [name for name in names if name not in ("", "c2sys-tracer")]


class Progress:
    """Acts on a run's messages, and completes the tracer's reports with what only the front process knows."""

    def __init__(self, options: Options, request: Request, outputs: Outputs, notify: Callable[[str], None]) -> None:
        self._options = options
        self._request = request
        self._outputs = outputs
        self._notify = notify
        self._dropped_events = 0
        # What the survey of an attach misses, and when its -d is over.
        self._unseen: list[str] = []
        self._due = 0
        self.run = RunRecord(options)
        self._view = outputs.view
        self.profiler: Profiler | None = None
        self.is_seized = self.is_ready = False
        self.result: Finished | None = None
        self.parts: list[Report] = []
        self.tallies: list[Tallied] = []

    def handle(self, message: Message) -> None:
        match message:
            case Events():
                self._on_events(message)
            case Seized():
                self.is_seized = True
            case Ready():
                self._on_ready(message)
            case Programs(by_engine):
                self.run.engines = by_engine
            case Snapshot():
                self._on_snapshot(message)
            case Part(report):
                self.parts.append(report)
            case Tallied():
                self.tallies.append(message)
            case Slow():
                self._notify(notices.slow_hint(message, self._options.avoidable_stops(), self._options.may_sample))
            case Log(line):
                notices.print_debug(line)
            case Stopped(time):
                self._on_stopped(time)
            case Finished():
                log("the result has come; its error: %s", message.error)
                self.result = message
                if self._view and message.report and self.run.ended:
                    self._view.finish(replace(message.report, runs=[self.run.describe()]), self.run.ended)

    def complete(self, report: Report, exit_status: int | None = None) -> Report:
        """Add the run, the profile and their warnings to a report of the tracer's."""
        report.runs = [self.run.describe(exit_status)]
        if report.survey:
            report.survey.unseen = [*(report.survey.unseen or ()), *self._unseen]
        if self.profiler:
            report.profile, caveats = self.profiler.result()
            report.warnings += caveats
        report.warnings = with_one_for_stripped(report.warnings + self._usage_caveats())
        if self._dropped_events:
            message = (
                f"{counted(self._dropped_events, 'live event')} could not be shown in time "
                "and are missing from the lines or the timeline; the totals are exact"
            )
            report.warnings.append(Caveat(Code.DROPPED.value, message))
        return report

    def _usage_caveats(self) -> list[Caveat]:
        if not self._options.earlier_labels:
            return []
        labels = [*self._options.earlier_labels, self._options.label or ""]
        message = f"only the last --label is used, {labels[-1]}; to use them all, write --label '{','.join(labels)}'"
        return [Caveat(Code.LABEL.value, from_system(message))]

    def _on_events(self, message: Events) -> None:
        self._dropped_events += message.dropped
        self._outputs.show_events(message, self._request)
        if self.profiler:
            self.profiler.add_windows(message)

    def _on_snapshot(self, snapshot: Snapshot) -> None:
        report = self.complete(snapshot.report)
        if self._view:
            self._view.add(report, snapshot.recent, snapshot.time)
            self._outputs.exports.write_interim(report)
        else:
            self._outputs.show_interim(report)

    def _on_ready(self, ready: Ready) -> None:
        self.is_ready = True
        self.run.begin(ready.pids)
        if self._request.mode is Mode.SURVEY and not self._request.is_command:
            self._due = ready.time + (self._request.duration_ns or 0)
            if left_out := _children_left_out(ready.pids):
                self._unseen.append(f"{left_out[0]}, a child from before the attach, was not traced; add --children")
        if self._view:
            self._view.begin(ready.time)
        program = os.fspath(self._options.command[0]) if self._options.command else None
        self._notify(notices.announcement(self._request, program, ready))
        for caveat in self._usage_caveats():
            self._notify(f"warning: {caveat.message}")
        if self._may_lack_a_name(ready):
            from c2sys.symbols.stripped import stripped_notices  # Here, for start-up time.

            for notice in stripped_notices(ready.pids):
                self._notify(f"hint: {notice}")

    def _may_lack_a_name(self, ready: Ready) -> bool:
        """Say whether a native function is awaited, which a stripped program would never bring."""
        has_name = any("+0x" not in func for func in ready.awaited)
        return has_name and not (self._request.thread or python_functions(self._request.all_functions))

    def _on_stopped(self, time: int) -> None:
        self.run.ended = time
        if time < self._due and not all(procfs.is_ending(procfs.live_thread(pid)) for pid in self.run.pids):
            self._unseen.append("the survey was stopped before the end of its -d; let it run")
        if self.profiler:
            self.profiler.stop(time)
