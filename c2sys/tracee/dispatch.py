"""What is done at each kind of stop."""

import os
from collections.abc import Callable
from contextlib import suppress
from time import monotonic_ns

from c2sys.base.text import from_system
from c2sys.engines.interface import Engine, Hit, Role
from c2sys.errors import AttachError
from c2sys.linux import ptrace
from c2sys.linux.memory import Memory
from c2sys.linux.stops import Stop, classify
from c2sys.probes.search import Search
from c2sys.tracee.family import Family
from c2sys.tracee.hazards import Hazards, untraceable
from c2sys.tracee.loader import Loader
from c2sys.tracee.refusals import foreign_program
from c2sys.tracee.release import POLL_PERIOD, Release
from c2sys.tracee.restarts import EINTR, Restarts
from c2sys.tracee.tasks import Space, Tasks, Thread


class Dispatcher:
    def __init__(self, tasks: Tasks, engine: Engine, search: Search, announce: Callable[[Thread | None], None]) -> None:
        self._tasks, self._engine, self._announce = tasks, engine, announce
        self._request = engine.recorder.request
        self.family = Family(tasks, engine, self.handle)
        self.release = Release(tasks, engine, self.family)
        self.loader = Loader(engine, search)
        self._restarts = Restarts(tasks, engine)
        self._hazards = Hazards(tasks, engine.recorder, self.release)
        self._command = self._request.pids[0] if self._request.is_command else None
        self._has_command_begun = self._has_command_ended = False
        self._next_poll = 0
        self._handlers = {
            Stop.SYSCALL: self._on_syscall,
            Stop.SIGNAL: self._on_signal,
            Stop.CLONE: self._on_clone,
            Stop.INTERRUPT: self._on_interrupt,
            Stop.GROUP: self._on_interrupt,
        }

    @property
    def has_targets(self) -> bool:
        return bool(self._tasks.threads or self.family.newcomers) and not self._has_command_ended

    @property
    def deadline(self) -> int | None:
        times = (
            self._restarts.deadline,
            self.family.deadline,
            self._engine.deadline,
            self._next_poll if self.release.is_busy else None,
        )
        return min((time for time in times if time is not None), default=None)

    def is_due(self, now: int) -> bool:
        """Of the deadlines, those that cannot wait for the next tick."""
        deadline = self._engine.deadline
        return (deadline is not None and now >= deadline) or self._restarts.is_due(now)

    def tick(self, now: int) -> None:
        self._next_poll = now + POLL_PERIOD
        self._restarts.tick(now)
        for orphan in self.family.adopt_orphans(now):
            self._engine.scrub(orphan.space, self.loader.library.scan(orphan.tid, orphan.space.memory).modules)
            self._admit(orphan, needs_scan=True)
        self.release.tick(now)
        self._engine.tick(now)

    def handle(self, tid: int, status: int, was_waiting: bool = False) -> int:
        """Returns the time of the stop."""
        now = monotonic_ns()
        stop, number = classify(status)
        thread, handler = self._tasks.threads.get(tid), self._handlers.get(stop)
        try:
            if thread and handler:
                thread.stop, thread.stopped_at = stop, now
                # The tracer was late, by more than the trip allows for. Beyond a point it was the thread's own work.
                if was_waiting and 0 < (lateness := now - thread.resumed_at - thread.trip) < 2 * thread.trip:
                    thread.delay += lateness
                    self._tasks.total_delay += lateness
                # Any stop uses up an interrupt, but at a syscall's entry its effect is still to come.
                if thread.is_interrupted:
                    thread.is_interrupted = stop is Stop.SYSCALL
                handler(thread, number)
            elif stop is Stop.EXEC:
                self._on_exec(tid, now)
            elif stop is Stop.DEATH:
                self._on_death(tid, thread, now)
            else:
                self.family.newcomers[tid] = (status, now)
        except ptrace.Vanished:
            pass
        except Exception:
            self._rescue(tid)
            raise
        return now

    def _rescue(self, tid: int) -> None:
        """After a fault in the tracer, a thread that it left stopped would never be heard of again."""
        with suppress(Exception):
            self.release.everything()
        with suppress(Exception):
            ptrace.registers(tid)
            thread = self._tasks.threads[tid]
            is_signalled = thread.stop is Stop.SIGNAL
            number = ptrace.stop_signal(tid) if is_signalled else 0
            self._tasks.resume(thread, 0 if number == self._engine.signal else number)

    def on_hit(self, thread: Thread, hit: Hit) -> None:
        if hit.role is Role.LOADER:
            if self.loader.on_library_event(thread, hit) and thread.tid == self._command:
                self._announce(thread)
        elif hit.role is Role.RESOLVER:
            self.loader.on_resolver(thread, hit)
        elif hit.role is Role.RESOLVED:
            self.loader.on_resolved(thread, hit)
        else:
            self._hazards.on_hit(thread, hit)

    def _on_syscall(self, thread: Thread, number: int) -> None:
        info = ptrace.syscall_info(thread.tid)
        if thread.wait or info.value == EINTR:
            self._restarts.on_syscall(thread, info)
        if thread.is_guarded:
            self._hazards.on_syscall(thread, info)
        if info.phase == ptrace.SYSCALL_ENTRY:
            thread.syscall_start = thread.stopped_at
        else:
            thread.is_interrupted = False
        self._engine.on_syscall(thread, info)

    def _on_signal(self, thread: Thread, number: int) -> None:
        registers = ptrace.registers(thread.tid)
        if number != self._engine.signal or not self._engine.claim(thread, registers):
            self._restarts.on_signal(thread, registers, number)
            if self._engine.endangers(thread, number):
                self._hazards.on_endangered_trap(thread)
            self._tasks.resume(thread, self._engine.on_signal(thread, registers, number))

    def _on_interrupt(self, thread: Thread, number: int) -> None:
        if thread.stop is Stop.GROUP:
            self._restarts.on_due_stop(thread, ptrace.registers(thread.tid))
        elif not thread.probes_left:
            self._restarts.on_needless_stop(thread, ptrace.registers(thread.tid))
        self._engine.on_interrupt(thread)

    def _on_clone(self, parent: Thread, number: int) -> None:
        child = self.family.add_child(parent, self._request.follow)
        if child:
            # Another thread of the parent may have loaded a library while the memory was being copied.
            self._admit(
                child,
                child.space is not parent.space
                and len(parent.process.threads) > 1
                and bool(parent.space.modules.modules),
            )
        self._tasks.resume(parent)

    def _admit(self, thread: Thread, needs_scan: bool) -> None:
        space = thread.space
        if space.is_leaving or self.release.is_final or not any(process.is_counted for process in space.processes):
            self.release.space(space)
        elif needs_scan:
            self.loader.update(space, thread.tid)
        self.family.greet(thread)

    def _on_death(self, tid: int, thread: Thread | None, now: int) -> None:
        self.family.newcomers.pop(tid, None)
        if thread:
            thread.stopped_at = now
            self.family.end_thread(thread)
        if tid == self._command:
            self._has_command_ended = True
            if self._has_command_begun:
                self._announce(None)

    def _on_exec(self, pid: int, now: int) -> None:
        """Every other thread has gone, and the one that called exec has taken the leader's id."""
        old = self._tasks.processes.get(pid)
        is_wanted = old is not None and old.is_counted and not self.release.is_final
        if old:
            for thread in old.threads.values():
                thread.stopped_at = now
            self.family.end_process(old)
        is_first = pid == self._command and not self._has_command_begun
        self._has_command_begun |= is_first
        if problem := untraceable(pid):
            self._leave_alone(pid, problem, is_first)
        if problem or not is_wanted or (old and old.space.is_leaving):
            ptrace.request(ptrace.DETACH, pid)
            return
        try:
            space = Space(Memory(pid))
        except OSError:
            raise ptrace.Vanished from None
        thread = self.family.add_thread(pid, self.family.add_process(pid, space))
        thread.stop, thread.stopped_at = Stop.EXEC, now
        self.loader.update(space, pid)
        if is_first and not self.loader.awaits_libraries(space):
            self._announce(thread)
        self._tasks.resume(thread)

    def _leave_alone(self, pid: int, problem: str, is_command: bool) -> None:
        try:
            path = os.readlink(f"/proc/{pid}/exe")
        except OSError:
            path = f"the program of process {pid}"
        if is_command:
            if foreign_program(pid):
                raise AttachError(f"cannot trace {from_system(path)}: it {problem}")
            self._announce(None)
        self._engine.recorder.warn("untraced", f"{from_system(path)} {problem}")
        self.loader.library.problems[path] = problem
