"""The tracer's life: attach, serve stops until told to end, and let go."""

import os
import signal
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic_ns

from c2sys.base.units import MILLISECOND, SECOND
from c2sys.engines.interface import Engine, Hit
from c2sys.errors import Error
from c2sys.linux import procfs, ptrace
from c2sys.probes.search import Search
from c2sys.protocol.channel import Channel
from c2sys.protocol.journal import Journal
from c2sys.protocol.messages import GO, STOP, Finished, Ready, Seized, Slow, Snapshot, Stopped
from c2sys.protocol.request import Request
from c2sys.report.model import Report
from c2sys.tracee import attach
from c2sys.tracee.dispatch import Dispatcher
from c2sys.tracee.release import POLL_PERIOD
from c2sys.tracee.tasks import Space, Tasks, Thread
from c2sys.tracee.waiting import Waiter
from c2sys.tracer.outbox import BATCH, Outbox
from c2sys.tracer.recorder import Recorder, unfinished_call

_TICK = 20 * MILLISECOND
_PACE_PERIOD = SECOND // 2


class Supervisor:
    def __init__(self, channel: Channel, messages: list[object], journal: Journal) -> None:
        request = messages[0]
        assert isinstance(request, Request)
        self._request, self._channel, self._front = request, channel, os.getppid()
        self._tasks, self._waiter, self._search = Tasks(), Waiter(), Search(request.functions)
        self._outbox = Outbox(channel)
        self._recorder = Recorder(request, self._outbox, self._search)
        self.engine = _make_engine(request.engine, self._tasks, self._recorder, self._on_hit, journal)
        self._dispatcher = Dispatcher(self._tasks, self.engine, self._search, self._announce)
        self.has_stopped_counting = threading.Event()
        self._must_stop = STOP in messages
        self._is_ready = False
        self._held: tuple[Thread, int] | None = None
        self._error: Error | None = None
        self._end: int | None = None
        self._next_snapshot: int | None = None
        self._next_tick = 0
        # The time and the total delay when the pace was last judged, for as long as a hint may be due.
        self._pace: tuple[int, int] | None = None

    def _on_hit(self, thread: Thread, hit: Hit) -> None:
        self._dispatcher.on_hit(thread, hit)

    def run(self) -> None:
        """Whatever goes wrong, the targets are let go."""
        try:
            self._guarded(self._trace)
            if self._error and self._request.is_command and not self._is_ready:
                self._guarded(self._cancel_command)
            self._guarded(self._stop_counting)
        finally:
            self.has_stopped_counting.set()
        while not self._guarded(self._let_go):
            pass

    def result(self) -> Finished:
        if not self._is_ready and self._error:
            return Finished(None, self._error)
        self._guarded(self._recorder.consult_dwarf)
        if self._search.missing() and not self._error:
            self._error = self._search.error(self._dispatcher.loader.library.problems)
        return Finished(self._recorder.report([]), self._error)

    def _guarded(self, step: Callable[[], None]) -> bool:
        try:
            step()
        except Exception as error:
            self._error = self._error or (error if isinstance(error, Error) else _internal(error))
            return False
        return True

    def _trace(self) -> None:
        if self._request.is_command:
            (pid,) = self._request.pids
            attach.seize(pid, attach.open_memory(pid), self._tasks, self._dispatcher.family)
            self._channel.post(Seized())
        else:
            self._attach()
        self._serve(self._is_over)
        self._reap_the_dead()

    def _reap_the_dead(self) -> None:
        """The front process may hear of a command's end first. Its open calls have exited, and are not unfinished."""
        pid = self._request.pids[0]
        while pid in self._tasks.processes and procfs.is_dead(procfs.live_thread(pid)) and self._waiter.has_stop():
            if stop := self._waiter.next_stop(len(self._tasks.threads), monotonic_ns):
                self._dispatcher.handle(*stop)

    def _is_over(self) -> bool:
        return self._must_stop or self._recorder.calls_left == 0 or not self._dispatcher.has_targets

    def _attach(self) -> None:
        loader = self._dispatcher.loader
        targets = attach.choose_targets(self._request.pids, self._request.children, self._recorder)
        for pid, memory in targets.items():
            loader.preview(Space(memory), procfs.live_thread(pid))
        if not all(map(self._search.may_yet_appear, self._search.missing())):
            raise self._search.error(loader.library.problems)
        attach.seize_all(targets, self.engine, self._dispatcher.family, self._serve_briefly)
        for space in self._tasks.spaces:
            loader.update(space, procfs.live_thread(space.processes[0].pid))
        self._announce(None)

    def _announce(self, command: Thread | None) -> None:
        """The command is held until the front process has said that tracing has begun."""
        if self._is_ready or self._error:
            return
        self._is_ready, self._dispatcher.loader.is_strict, now = True, False, monotonic_ns()
        if command and not command.detour:
            command.detour = self._hold
        self._end = None if self._request.duration_ns is None else now + self._request.duration_ns
        self._next_snapshot = self._request.interval_ns and now + self._request.interval_ns
        if self._request.engine == "ptrace" and self._request.overhead is None:
            self._pace = (now, self._tasks.total_delay)
        self._channel.post(
            Ready(
                list(self._tasks.processes) or list(self._request.pids),
                self._recorder.places,
                [spec.text for spec in self._search.missing()],
            )
        )

    def _hold(self, thread: Thread, number: int) -> None:
        self._held = (thread, number)

    def _unhold(self, before_resuming: Callable[[], None] = lambda: None) -> None:
        held, self._held = self._held, None
        if held:
            held[0].detour, held[0].stopped_at = None, monotonic_ns()
        before_resuming()
        if held:
            with suppress(ptrace.Vanished):
                self._tasks.resume(*held)

    def _cancel_command(self) -> None:
        """None of the command's own code has run yet."""
        if self._request.pids[0] in self._tasks.processes or ptrace.is_ours(self._request.pids[0]):
            os.kill(self._request.pids[0], signal.SIGKILL)

    def _stop_counting(self) -> None:
        self._unhold(self._dispatcher.release.everything)
        self.engine.collect()
        self._outbox.send(monotonic_ns(), always=True)
        self._channel.post(Stopped(monotonic_ns()))

    def _let_go(self) -> None:
        dispatcher, waiter = self._dispatcher, self._waiter
        next_poll = 0
        while waiter.has_stop() or (waiter.has_tracees and (dispatcher.release.is_busy or dispatcher.family.newcomers)):
            if monotonic_ns() >= next_poll:
                dispatcher.tick(monotonic_ns())
                next_poll = monotonic_ns() + POLL_PERIOD
            if stop := waiter.next_stop(len(self._tasks.threads), partial(int, next_poll)):
                dispatcher.handle(*stop)

    def _serve_briefly(self) -> bool:
        """Returns whether to go on."""
        end = monotonic_ns() + POLL_PERIOD
        self._serve(lambda: monotonic_ns() >= end, end)
        return not self._must_stop

    def _serve(self, is_done: Callable[[], bool], end: int | None = None) -> None:
        next_stop, handle = self._waiter.next_stop, self._dispatcher.handle
        threads, events = self._tasks.threads, self._outbox.events
        deadline = partial(self._deadline, end)
        while not is_done():
            stop = next_stop(len(threads), deadline)
            now = handle(*stop) if stop else monotonic_ns()
            if stop is None or now >= self._next_tick or len(events) >= BATCH or self._dispatcher.is_due(now):
                self._tick(now)

    def _deadline(self, end: int | None) -> int | None:
        has_news = self._outbox.events or self._request.windows
        times = (end, self._end, self._next_snapshot, self._dispatcher.deadline, self._next_tick if has_news else None)
        return min((time for time in times if time is not None), default=None)

    def _tick(self, now: int) -> None:
        self._next_tick = now + _TICK
        self._waiter.take_signals()
        messages = self._channel.receive()
        if GO in messages:
            self._unhold()
        self._dispatcher.tick(now)
        self._outbox.send(now, always=self._request.windows)
        if self._pace and now >= self._pace[0] + _PACE_PERIOD:
            self._judge_pace(now - self._pace[0], self._tasks.total_delay - self._pace[1])
        self._must_stop |= (
            STOP in messages
            or self._channel.is_closed
            or self._waiter.was_told_to_end
            or os.getppid() != self._front
            or (self._end is not None and now >= self._end)
            or not self._waiter.has_tracees
        )
        if self._next_snapshot and self._request.interval_ns and now >= self._next_snapshot and not self._must_stop:
            if not self._outbox.is_congested:
                self._channel.post(Snapshot(self._snapshot(now)))
            # However long the snapshot took, the targets get as long again before the next.
            self._next_snapshot = max(self._next_snapshot + self._request.interval_ns, 2 * monotonic_ns() - now)

    def _judge_pace(self, elapsed: int, delay: int) -> None:
        self._pace = (monotonic_ns(), self._tasks.total_delay) if 2 * delay < elapsed else None
        if self._pace is None:
            self._channel.post(Slow(delay, elapsed))

    def _snapshot(self, now: int) -> Report:
        self.engine.collect()
        return self._recorder.report(
            [
                (call.function, unfinished_call(call, caller, now - start))
                for space in self._tasks.spaces
                if not space.is_leaving
                for call, caller, start, _ in self.engine.open_calls(space)
            ]
        )


def _make_engine(
    name: str, tasks: Tasks, recorder: Recorder, on_hit: Callable[[Thread, Hit], None], journal: Journal
) -> Engine:
    if name == "bpf":
        from c2sys.engines.bpf.engine import BpfEngine

        return BpfEngine(tasks, recorder, on_hit)
    from c2sys.engines.ptrace.engine import PtraceEngine

    return PtraceEngine(tasks, recorder, on_hit, journal)


def _internal(error: Exception) -> Error:
    place = traceback.extract_tb(error.__traceback__)[-1]
    return Error(
        f"the tracer failed and let go of its targets: {error!r} at {os.path.basename(place.filename)}:"
        f"{place.lineno}; please report this as a bug"
    )
