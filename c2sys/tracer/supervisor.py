"""The tracer's life: attach, serve stops until told to end, and let go."""

import os
import signal
import threading
from collections.abc import Callable
from functools import partial
from time import monotonic_ns

from c2sys.base.debug import log, log_fault
from c2sys.base.resources import ran_out_of
from c2sys.base.units import MILLISECOND, SECOND
from c2sys.engines.capture import Capture
from c2sys.engines.interface import Engine, Run
from c2sys.errors import Error
from c2sys.linux import procfs, ptrace
from c2sys.lookup.entries import Entries
from c2sys.lookup.search import Search
from c2sys.protocol.channel import Channel
from c2sys.protocol.journal import Journal
from c2sys.protocol.messages import GO, STOP, Finished, Ready, Seized, Snapshot, Stopped
from c2sys.protocol.request import Mode, Request
from c2sys.report.warnings import Code, Warnings
from c2sys.tracee.attach import Attacher, open_memory
from c2sys.tracee.detach import POLL_PERIOD
from c2sys.tracee.dispatch import Dispatcher
from c2sys.tracee.jobs import SLICE, TURN, Steps
from c2sys.tracee.tasks import Life, Thread
from c2sys.tracee.waiting import Waiter
from c2sys.tracer.lifetimes import Lifetimes
from c2sys.tracer.loop import StopLoop
from c2sys.tracer.outbox import Outbox
from c2sys.tracer.recorder import Recorder
from c2sys.tracer.reporter import Reporter

_TICK = 20 * MILLISECOND
# How long to wait for the loader to finish a change, and for the last thread to be clear.
_LOADER_PATIENCE, _DETACH_PATIENCE = SECOND, 30 * SECOND
_MOST_FAILED_DETACHES = 100


class Supervisor:
    """Takes one request from start to end. `run` is the whole work of the tracing thread."""

    def __init__(self, channel: Channel, request: Request, engine: Callable[[Run], Engine], journal: Journal) -> None:
        self._request = request
        self._channel = channel
        self._front = os.getppid()
        warnings = self._warnings = Warnings()
        search = Search(() if request.thread else request.functions, request.until)
        entries = self._entries = Entries(search, request.label, warnings, request.label_mask is not None)
        targets = self._targets = Dispatcher(request, entries, journal, warnings)
        targets.on_command_ready = self._announce
        self._tasks = targets.tasks
        self._recorder = Recorder(request, warnings)
        self._lifetimes = targets.family.onlooker = Lifetimes(targets.tasks, self._recorder)
        self._reporter = Reporter(request, self._recorder, entries, warnings)
        sink, capture = self._recorder, Capture(request, self._recorder.needs)
        run = Run(
            request,
            sink,
            warnings,
            journal,
            entries.blocks,
            targets.tasks,
            targets.sigtrap,
            targets,
            capture,
            entries.is_end,
        )
        self.engine = targets.family.instrumenter = engine(run)
        self._outbox = Outbox(channel, request, self._recorder, targets.tasks)
        self._waiter = Waiter(targets.is_upcall)
        self._loop = StopLoop(targets, self._waiter, self._recorder)
        self.has_stopped_counting = threading.Event()
        self.must_stop = self._is_ready = False
        self._held_command: Thread | None = None
        self._error: Error | None = None
        self._end: int | None = None
        self._next_snapshot: int | None = None
        self._next_tick = 0

    def run(self) -> None:
        """Trace until it is time to stop, and then let the targets go, whatever has gone wrong."""
        try:
            self._guarded(self._trace)
            if self._error and self._request.is_command and not self._is_ready:
                self._guarded(self._cancel_command)
            self._guarded(self._await_loaders)
            self._guarded(self._stop_counting)
        finally:
            self.has_stopped_counting.set()
        deadline = monotonic_ns() + _DETACH_PATIENCE
        for _ in range(_MOST_FAILED_DETACHES):
            if self._guarded(partial(self._see_all_off, deadline)):
                break

    @property
    def has_tracees(self) -> bool:
        """Say, after `run`, whether some are left for the end of the tracing thread to free."""
        return self._waiter.has_tracees

    def result(self) -> Finished:
        if not self._is_ready and self._error:
            return Finished(None, self._error)
        self._guarded(self._reporter.consult_dwarf)
        search = self._entries.search
        if search.missing() and not self._error:
            self._error = search.error(self._targets.libraries.files.problems)
        return Finished(self._reporter.report(), self._error)

    def close(self) -> None:
        """Give back the descriptors of processes that were freed without a stop."""
        self._targets.reserve.spend()
        for space in self._tasks.spaces:
            space.memory.close()

    def _guarded(self, step: Callable[[], None]) -> bool:
        try:
            step()
        except Exception as error:
            log_fault()
            self._targets.reserve.spend()
            self._note_failure(error)
            return False
        return True

    def _note_failure(self, error: Exception) -> None:
        lacking = ran_out_of(error)
        if lacking and self._is_ready:
            self._warnings.add(Code.RELEASED, f"c2sys let go of its targets early: it ran out of {lacking}")
        elif lacking:
            self._error = self._error or Error(f"cannot trace: c2sys ran out of {lacking}; raise the limit")
        else:
            self._error = self._error or (error if isinstance(error, Error) else _internal(error))

    def _trace(self) -> None:
        attacher = Attacher(self._targets, self._waiter, self._serve_briefly)
        if self._request.is_command:
            open_memory(self._request.pids[0]).close()
            attacher.seize(self._request.pids[0])
            self._channel.post(Seized())
        else:
            self._attach(attacher)
        self._targets.sampler.deadline = 0 if self._request.explains_time and self.engine.takes_samples else None
        try:
            self._serve(lambda: self.must_stop or self._recorder.calls_left == 0 or not self._targets.has_targets)
        finally:
            self._targets.sampler.stop()
        self._reap_the_dead()

    def _attach(self, attacher: Attacher) -> None:
        attacher.attach(self._request.pids, self._request.children, self._entries.search)
        self._await_loaders()
        self._targets.libraries.previewed.clear()
        self._announce(None)

    def _await_loaders(self) -> None:
        """Wait a little for libraries that are coming or going, whose code can be neither probed nor restored."""
        deadline = monotonic_ns() + _LOADER_PATIENCE
        while any((space.is_loading or space.waiting) and not space.is_leaving for space in self._tasks.spaces):
            if monotonic_ns() > deadline or self._error:
                return
            self._serve_briefly()

    def _announce(self, command: Thread | None) -> None:
        """Tell the front process that tracing has begun, and hold the command until that has told the user."""
        if self._is_ready or self._error:
            return
        request, now = self._request, monotonic_ns()
        self._is_ready = True
        self._entries.is_strict = False
        if request.mode is Mode.SURVEY:
            self._lifetimes.start(request.is_command)
        if command and command.life is Life.TRACED:
            self._held_command = command
            command.life = Life.HELD
        self._end = None if request.duration_ns is None else now + request.duration_ns
        self._next_snapshot = request.interval_ns and now + request.interval_ns
        pids = [pid for pid, process in self._tasks.processes.items() if process.is_counted] or list(request.pids)
        awaited = [spec.text for spec in self._entries.search.missing()]
        self._outbox.announce(
            Ready(
                pids,
                sum(map(len, [*self._entries.found.values(), *self._entries.python.locations.values()])),
                awaited,
                now,
            )
        )

    def _release_command(self) -> None:
        command, self._held_command = self._held_command, None
        if command:
            self._tasks.release_hold(command)

    def _cancel_command(self) -> None:
        """Kill a command that cannot be traced, before any of its own code has run."""
        if self._request.pids[0] in self._tasks.processes or ptrace.is_ours(self._request.pids[0]):
            os.kill(self._request.pids[0], signal.SIGKILL)

    def _reap_the_dead(self) -> None:
        """Serve the end of a command that the front process has heard of first, so that its calls count as exited."""
        pid = self._request.pids[0]
        while pid in self._tasks.processes and procfs.is_dead(procfs.live_thread(pid)) and self._waiter.has_stop():
            self._loop.serve(0, monotonic_ns)

    def _stop_counting(self) -> None:
        try:
            self._send_open_waits()
            self._lifetimes.stop()
            self._let_go_in_turn()
        finally:
            try:
                self._targets.let_all_go()
            finally:
                self._release_command()
        end = monotonic_ns()
        self._tasks.jobs.add(self.engine.drain())
        while self._tasks.jobs:
            self._tasks.jobs.work()
            self._serve_those_waiting()
        self._outbox.send(monotonic_ns(), always=True)
        self._channel.post(Stopped(end))

    def _send_open_waits(self) -> None:
        if self._lifetimes.began and not self._error:
            for hooks in self._targets.family.hooks.values():
                if not hooks.thread.space.is_leaving:
                    hooks.send_open_wait(self._lifetimes.began)

    def _let_go_in_turn(self) -> None:
        self._targets.detacher.is_final = True
        for space in self._tasks.spaces if not self._error else ():
            if space.is_traced and not space.is_loading:
                self._targets.borrower.cancel(space)
                self._targets.detacher.let_go(space)
                self._serve_those_waiting()

    def _serve_those_waiting(self, longest: int = TURN) -> None:
        end = monotonic_ns() + longest
        while monotonic_ns() < end and self._waiter.has_stop():
            self._loop.serve(0, monotonic_ns)

    def _see_all_off(self, deadline: int) -> None:
        targets, waiter = self._targets, self._waiter
        next_poll = 0
        while waiter.has_stop() or (
            waiter.has_tracees and (targets.detacher.is_busy or targets.family.early_stops or self._tasks.jobs)
        ):
            now = monotonic_ns()
            if now > deadline:
                log("some threads are stuck, and are left as they are")
                return
            self._tasks.jobs.work()
            if now >= next_poll:
                targets.tick(now)
                next_poll = monotonic_ns() + POLL_PERIOD
            self._loop.serve(next_poll, partial(int, next_poll))

    def _serve_briefly(self) -> bool:
        """Serve stops for a moment, and say whether to go on."""
        end = monotonic_ns() + POLL_PERIOD
        self._serve(lambda: monotonic_ns() >= end, end)
        return not self.must_stop

    def _serve(self, is_done: Callable[[], bool], end: int | None = None) -> None:
        sampler = self._targets.sampler
        while not is_done():
            sampler.tick(self.engine)
            if self._tasks.jobs:
                self._take_turns()
                continue
            deadline = self._wake_at(end)
            self._tasks.needs_attention = False
            until = _earliest(deadline, self._next_tick, sampler.deadline) if sampler.paused_at_delay is None else 0
            self._loop.serve(until or 0, lambda: _earliest(self._wake_at(end), sampler.deadline))
            now = monotonic_ns()
            if now >= self._next_tick or self._waiter.was_woken or (deadline is not None and now >= deadline):
                self._tick(now)

    def _take_turns(self) -> None:
        """Do a slice of the jobs, and then serve stops for about as long."""
        start = monotonic_ns()
        self._tasks.jobs.work()
        now = monotonic_ns()
        self._serve_those_waiting(min(max(now - start, SLICE), TURN))
        if now >= self._next_tick or now >= (self._wake_at(None) or self._next_tick):
            self._tick(monotonic_ns())

    def _wake_at(self, end: int | None) -> int | None:
        has_news = self._outbox.has_news or self._request.windows
        times = [end, self._end, self._next_snapshot, self._targets.deadline, self.engine.deadline]
        times += [self._next_tick] if has_news else []
        return _earliest(*times)

    def _tick(self, now: int) -> None:
        self._next_tick = now + _TICK
        self._waiter.take_signals()
        self._waiter.keeps_signals = not self._outbox.counts_by_stops
        messages = self._channel.receive()
        self._on_messages(messages)
        self._targets.tick(now)
        self.engine.tick(now)
        self._lifetimes.tick()
        self._outbox.send(now, always=self._request.windows)
        self._outbox.hint_if_slow(now)
        self.must_stop |= (
            STOP in messages
            or self._channel.is_closed
            or self._waiter.was_told_to_end
            or os.getppid() != self._front
            or (self._end is not None and now >= self._end)
            or (self._is_ready and not self._waiter.has_tracees)
        )
        if self._next_snapshot and now >= self._next_snapshot and not self.must_stop:
            self._tasks.jobs.start(self._send_snapshot(self._next_snapshot))

    def _on_messages(self, messages: list[object]) -> None:
        if GO in messages:
            self._release_command()

    def _send_snapshot(self, due: int) -> Steps:
        start = monotonic_ns()
        self._next_snapshot = None
        if not self._outbox.is_congested:
            yield from self.engine.drain()
            if not self._targets.detacher.is_final:
                self._lifetimes.send_all()
                report = self._reporter.report(self.engine.open_calls(), monotonic_ns())
                self._channel.post(Snapshot(report, self._recorder.take_recent(report), start))
                if self._request.top:
                    self.engine.forget_slowest()
        # However long the snapshot took, the targets get as long again before the next.
        self._next_snapshot = max(due + (self._request.interval_ns or 0), 2 * monotonic_ns() - start)


def _earliest(*times: int | None) -> int | None:
    return min([time for time in times if time is not None], default=None)


def _internal(error: Exception) -> Error:
    place = error.__traceback__
    while place and place.tb_next:
        place = place.tb_next
    where = f" at {os.path.basename(place.tb_frame.f_code.co_filename)}:{place.tb_lineno}" if place else ""
    return Error(f"the tracer failed and let go of its targets: {error!r}{where}; please report this, with --debug")
