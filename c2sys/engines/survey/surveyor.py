"""The survey as a whole. To the tracer it is an engine whose only probe is the stop at each syscall."""

from collections.abc import Callable, Iterator

from c2sys.engines.interface import Call, Engine, Run
from c2sys.engines.survey.bursts import Bursts
from c2sys.engines.survey.counts import Counts
from c2sys.engines.survey.routes import Route, Routes
from c2sys.engines.survey.stops import Shared, SpaceView, SurveyHooks, Syscall
from c2sys.linux.stops import Stop
from c2sys.lookup.entries import Entry
from c2sys.report.model import Caveat, Report
from c2sys.report.warnings import Code
from c2sys.runtimes.interface import Watch
from c2sys.symbols.modules import Module
from c2sys.syscalls.selection import parse_selection
from c2sys.tracee.events import Events
from c2sys.tracee.jobs import Steps
from c2sys.tracee.probing import NoProbes, Probes, StopHooks
from c2sys.tracee.tasks import FOR_ENGINE, Process, Space, Thread

# The stack of the exec that starts a command is c2sys's own.
_LAUNCH = Route(("[exec]",))
# A stripped module is warned of if one of its functions causes this share of the syscalls.
_NOTABLE_SHARE, _MOST_STRIPPED = 0.05, 3


class Surveyor(Engine):
    """Stops every thread at each of its syscalls, and unwinds its stack."""

    uses_traps = False

    def __init__(self, run: Run, events: Callable[[], Events]) -> None:
        """`events` gives the tracer's, which is made after its engine."""
        super().__init__(run)
        request, self._events = run.request, events
        self._bursts = None if request.overhead is None else Bursts(request.overhead, run, self._wake_at)
        self._shared = Shared(
            run=run,
            selection=parse_selection(request.syscalls),
            counts=Counts(request.files),
            routes=Routes(),
            bursts=self._bursts,
            execs={},
            find_modules=self._find_modules,
            hold_until_free=lambda thread, space: events().detacher.hold_until_free(thread, space),
        )
        self._views: dict[Space, SpaceView] = {}
        self._awaits_command = request.is_command
        if request.is_command and "execve" in self._shared.selection:
            self._shared.execs[request.pids[0]] = Syscall("execve", 0, 0, route=_LAUNCH)

    def _wake_at(self, deadline: int | None) -> None:
        self.deadline = deadline

    def prepare(self, modules: list[Module], probed: list[Module]) -> Steps:
        for module in modules:
            module.binary.prepare_unwinding()
            yield

    def instrument(self, space: Space, stopped: Thread | None) -> Probes:
        return _SyscallStops(SpaceView(space), self._shared, self._views, stopped, self._on_modules)

    def _on_modules(self, stopped: Thread | None) -> None:
        """A survey has no library to wait for, so a command is ready as soon as it has called exec."""
        if self._awaits_command and stopped:
            self._awaits_command = False
            self._events().on_command_ready(stopped)

    def _find_modules(self, space: Space, tid: int) -> None:
        """A survey watches no function, so it spares itself the search for them in each new library."""
        before, space.is_loading = space.modules.modules, False
        space.modules = self._events().libraries.files.scan(tid, space.memory, space.modules)
        if space.modules.modules != before:
            self._views[space].on_new_modules(self._bursts is not None)

    def open_calls(self) -> Iterator[Call]:
        return iter(())

    def tick(self, now: int) -> None:
        if self._bursts and self.deadline is not None and now >= self.deadline:
            was_open = self._bursts.is_open
            self._bursts.tick(now)
            if self._bursts.is_open and not was_open:
                for view in self._views.values():
                    view.is_stale = True

    def drain(self) -> Steps:
        if self._bursts:
            self._bursts.report()
        return iter(())

    def add_to(self, report: Report) -> None:
        counts, stripped = self._shared.counts, self._shared.routes.stripped
        counts.flush()
        report.survey = counts.tally.finish()
        report.warnings += counts.tally.caveats()
        heavy = [
            row for row in report.survey.functions if row.syscall_count >= _NOTABLE_SHARE * report.survey.syscall_count
        ]
        advice = dict.fromkeys(stripped[row.module] for row in heavy if row.module in stripped)
        report.warnings += [Caveat(Code.STRIPPED.value, each) for each in list(advice)[:_MOST_STRIPPED]]
        report.warnings += [Caveat(Code.SCRIPT_FRAMES.value, each) for each in self._shared.routes.script_advice]


class _SyscallStops(NoProbes):
    """Makes each thread of an address space stop at its syscalls."""

    def __init__(
        self,
        view: SpaceView,
        shared: Shared,
        views: dict[Space, SpaceView],
        stopped: Thread | None,
        on_modules: Callable[[Thread | None], None],
    ) -> None:
        super().__init__(shared.run.tasks)
        self._view, self._shared, self._views = view, shared, views
        self._stopped, self._on_modules = stopped, on_modules
        # An attach finds only some of the modules if the loader is busy.
        view.is_stale = stopped is None and not view.space.modules.modules
        views[view.space] = view

    def install(self, entries: dict[int, Entry], watched: dict[int, Watch], modules: list[Module]) -> None:
        self._view.on_new_modules(self._shared.bursts is not None)
        self._on_modules(self._stopped)

    def forked(self, space: Space, parent: Thread, is_exact: bool) -> Probes:
        view = SpaceView(space, dict(self._view.known_walks), needs_watching=self._view.needs_watching)
        probes = _SyscallStops(view, self._shared, self._views, None, self._on_modules)
        view.is_stale = self._view.is_stale or self._shared.bursts is not None
        return probes

    def add_thread(self, thread: Thread, parent: Thread | None) -> StopHooks:
        hooks, run = SurveyHooks(thread, self._view, self._shared), self._shared.run
        exec_under_way = self._shared.execs.pop(thread.process.pid, None)
        if thread.stop is Stop.EXEC:
            hooks.syscalls.current = exec_under_way
        if thread.process.is_counted and not thread.space.is_leaving and thread.tid not in run.request.own_threads:
            thread.syscall_stops |= FOR_ENGINE
            if parent is None and thread is not self._stopped:
                run.tasks.interrupt(thread)  # Only from a stop can it be told to stop at syscalls.
        return hooks

    def end_process(self, process: Process) -> None:
        if process.space.processes == [process]:
            del self._views[process.space]
