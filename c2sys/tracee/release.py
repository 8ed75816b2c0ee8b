"""Letting go of an address space: probes out first, then each thread as soon as it is safe."""

from contextlib import suppress
from itertools import chain, islice
from time import monotonic_ns

from c2sys.arch import syscall_numbers
from c2sys.base.units import MILLISECOND
from c2sys.engines.interface import Engine
from c2sys.linux import procfs, ptrace
from c2sys.linux.stops import Stop
from c2sys.tracee.family import Family
from c2sys.tracee.tasks import Space, Tasks, Thread

_FORKING = ("clone", "clone3", "fork", "vfork")
# An interrupt can cut a read or a write short, so a running thread first gets this long to fall asleep.
PATIENCE = 2 * MILLISECOND
POLL_PERIOD = MILLISECOND // 2
_THREADS_PER_TICK = 24


def asleep_at(tid: int) -> int | None:
    """Where a thread sleeps, if in a syscall that makes no child. It cannot have a trap on its way."""
    syscall = procfs.blocked_syscall(tid)
    return syscall.pc if syscall and syscall_numbers.name_of(syscall.number) not in _FORKING else None


class Release:
    def __init__(self, tasks: Tasks, engine: Engine, family: Family) -> None:
        self._tasks, self._engine, self._family = tasks, engine, family
        # Each with the time when it was first seen awake.
        self._unsettled: dict[Thread, int | None] = {}
        self._queued: list[tuple[Thread, int, Space]] = []
        self.is_final = False

    @property
    def is_busy(self) -> bool:
        return bool(self._unsettled or self._queued)

    def everything(self) -> None:
        """Sleeping threads are left attached: the end of the tracing thread frees them unwoken."""
        self.is_final = True
        failures = []
        for space in self._tasks.spaces:
            try:
                self.space(space)
            except Exception as failure:  # One space's trouble must not leave traps in the others.
                failures.append(failure)
        if failures:
            raise failures[0]

    def space(self, space: Space) -> None:
        was_leaving, space.is_leaving, now = space.is_leaving, True, monotonic_ns()
        for thread in space.threads:
            thread.in_call = thread.is_guarded = False
            if thread.detour is None:
                thread.detour = self._detach
                self._unsettled[thread] = None
        try:
            for call, caller, start, goroutine in () if was_leaving else list(self._engine.open_calls(space)):
                self._engine.recorder.abandon(call, caller, start, now, goroutine)
        finally:
            self._engine.withdraw(space)

    def hold_until_free(self, thread: Thread, space: Space) -> None:
        """Keep a stopped thread from going on until no other thread of the space is traced."""
        self.space(space)
        self._unsettled.pop(thread, None)
        thread.detour = lambda thread, signal: self._queued.append((thread, signal, space))

    def tick(self, now: int) -> None:
        # A few at a time and in turn, so that a thread that has stopped need not wait for a thousand others.
        for thread, since in list(islice(self._unsettled.items(), _THREADS_PER_TICK)):
            if self._tasks.threads.get(thread.tid) is not thread or self._needs_no_stop(thread):
                self._settled(thread)
                continue
            del self._unsettled[thread]
            self._unsettled[thread] = since = since or now
            if not thread.is_interrupted and (now > since + PATIENCE or not self.is_final):
                self._tasks.interrupt(thread)
        for row in list(self._queued):
            thread, signal, space = row
            if not any(other.space is space for other in self._unsettled):
                self._queued.remove(row)
                thread.detour = self._detach if thread.space.is_leaving else None
                if thread.detour:
                    self._unsettled[thread] = now
                with suppress(ptrace.Vanished):
                    self._tasks.resume(thread, signal)

    def _needs_no_stop(self, thread: Thread) -> bool:
        pc = asleep_at(thread.tid) if self.is_final and not thread.is_interrupted else None
        return procfs.is_dead(thread.tid) if pc is None else not self._engine.may_be_unsteady(thread, pc)

    def _settled(self, thread: Thread) -> None:
        self._unsettled.pop(thread, None)
        others = chain(self._unsettled, (row[0] for row in self._queued))
        if not any(other.space is thread.space for other in others):
            self._engine.clean_up(thread.space)

    def _detach(self, thread: Thread, signal: int) -> None:
        if thread.stop is Stop.SYSCALL and ptrace.syscall_info(thread.tid).phase == ptrace.SYSCALL_ENTRY:
            # PTRACE_DETACH marks a signal as pending, which would break the syscall with nobody to mend it.
            if thread.is_interrupted or not self.is_final:
                self._tasks.interrupt(thread)
            self._unsettled[thread] = monotonic_ns()
            ptrace.request(ptrace.CONT, thread.tid)
        elif ptrace.awaits_signal(thread.tid, self._engine.signal):
            # It hit a probe just before that was removed. Untraced, it would die of the trap.
            self._unsettled[thread] = monotonic_ns()
            ptrace.request(ptrace.CONT, thread.tid, 0, signal)
        else:
            self._engine.steady(thread)
            self._settled(thread)
            ptrace.request(ptrace.DETACH, thread.tid, 0, signal)
            self._family.end_thread(thread)
