"""Letting go of an address space: the probes come out first, and then no thread may have a trap on its way.

A thread is detached at its next stop. One that makes none is not interrupted, which would break a syscall as a signal
does: the end of the tracing thread frees it without waking it, once it has been seen asleep or has run for a while.
"""

from dataclasses import dataclass
from itertools import islice
from time import monotonic_ns

from c2sys.arch import syscall_numbers
from c2sys.base.debug import log
from c2sys.base.units import MILLISECOND, SECOND
from c2sys.linux import procfs, ptrace
from c2sys.linux.stops import Stop
from c2sys.report.warnings import Code, Warnings
from c2sys.tracee.family import CLONE_VM, FORKING, Family, clone_flags
from c2sys.tracee.inspection import Inspector
from c2sys.tracee.restarts import Restarts
from c2sys.tracee.tasks import FOR_RESTART, Life, Space, Tasks, Thread

POLL_PERIOD = MILLISECOND // 2
# After this, a thread that has neither slept nor run is interrupted, and a long transfer is cut short.
_PATIENCE = 3 * SECOND
_THREADS_PER_TICK = 24
_ENOUGH_CPU_TIME = 2 * MILLISECOND


def asleep_at(thread: Thread) -> int | None:
    """Return the pc of a thread asleep in a syscall that is not copying its memory. It has no trap on its way."""
    syscall = procfs.blocked_syscall(thread.tid)
    if syscall is None:
        return None
    name = syscall_numbers.name_of(syscall.number)
    is_copying = name in FORKING and not clone_flags(name, syscall.arguments, thread.space.memory) & CLONE_VM
    return None if is_copying else syscall.pc


class Progress:
    """Tells by its CPU time, without a stop, that a thread has got past what it was doing when first asked."""

    def __init__(self, thread: Thread) -> None:
        self._tid = thread.tid
        self._last: int | None = None
        self._counted_from: int | None = None

    def has_run(self) -> bool:
        """Say whether it has surely run for some milliseconds. The first increase may be for earlier time."""
        time = procfs.cpu_time(self._tid)
        if self._counted_from is None and self._last is not None and time > self._last:
            self._counted_from = time
        self._last = time
        return self._counted_from is not None and time >= self._counted_from + _ENOUGH_CPU_TIME


@dataclass(slots=True)
class _PendingDetach:
    """Follows a thread that may still have a trap on its way, or be in the engine's code."""

    since: int
    progress: Progress
    # It would stop at its next syscall, and the end of the tracing thread at just that moment would break it.
    stops_at_syscalls: bool
    # Another tracer wants it, so it must be stopped and detached.
    is_urgent: bool = False


class Detacher:
    """Takes threads from `Life.LEAVING` to `Life.GONE`."""

    def __init__(self, tasks: Tasks, family: Family, restarts: Restarts, warnings: Warnings) -> None:
        self._tasks = tasks
        self._family = family
        self._restarts = restarts
        self._warnings = warnings
        self.inspector = Inspector(warnings)
        self._pending: dict[Thread, _PendingDetach] = {}
        # Each thread that is held, and the space that it waits to see free.
        self._waiting: dict[Thread, Space] = {}
        self.is_final = False
        tasks.resume_leaving = self._at_stop

    @property
    def is_busy(self) -> bool:
        return bool(self._pending or self._waiting)

    def let_all_go(self) -> None:
        self.is_final = True
        failures = []
        for space in self._tasks.spaces:
            try:
                self.let_go(space)
            except Exception as failure:  # One space's trouble must not leave traps in the others.
                failures.append(failure)
        if failures:
            raise failures[0]

    def let_go(self, space: Space) -> None:
        log("letting go of %s", [process.pid for process in space.processes])
        try:
            self.inspector.before_detach(space)
        finally:
            space.is_leaving = True
            for thread in space.threads:
                if thread.life is Life.TRACED:
                    thread.life = Life.LEAVING
                    self._expect(thread)
                thread.syscall_stops &= FOR_RESTART
            self._family.probes[space].remove()

    def hold_until_free(self, thread: Thread, space: Space) -> None:
        """Keep a stopped thread from going on until no other thread of the space is traced."""
        self.let_go(space)
        self._pending.pop(thread, None)
        thread.life = Life.HELD
        self._waiting[thread] = space
        for other in space.threads:
            if other.life is Life.LEAVING:
                self._expect(other).is_urgent = True

    def give_up(self, thread: Thread, reason: str, held: Thread | None = None) -> None:
        """Let go of a thread's space early, with a warning. `held` does not go on until that is free."""
        if not thread.space.is_leaving:
            self._warnings.add(Code.RELEASED, f"c2sys let go of {thread.process} early: it {reason}")
        if held:
            self.hold_until_free(held, thread.space)
        else:
            self.let_go(thread.space)

    def await_stop(self, thread: Thread) -> None:
        """Keep tracing a thread that has been interrupted until it has stopped, even if it was clear before."""
        if thread.life is Life.LEAVING and thread not in self._pending:
            self._expect(thread)

    def _expect(self, thread: Thread) -> _PendingDetach:
        """Start to watch the thread afresh."""
        is_urgent = thread in self._pending and self._pending[thread].is_urgent
        self._pending[thread] = _PendingDetach(monotonic_ns(), Progress(thread), bool(thread.syscall_stops), is_urgent)
        return self._pending[thread]

    def tick(self, now: int) -> None:
        # A few at a time and in turn, so that a thread that has stopped need not wait for a thousand others.
        for thread, pending in list(islice(self._pending.items(), _THREADS_PER_TICK)):
            del self._pending[thread]
            if thread.life is Life.GONE or self._is_clear(thread, pending, now):
                self._clean_up_after(thread)
            else:
                self._pending[thread] = pending
        for thread, space in list(self._waiting.items()):
            if not any(other.space is space for other in self._pending):
                del self._waiting[thread]
                if thread.space.is_leaving:
                    self._expect(thread).is_urgent = True
                self._tasks.release_hold(thread)

    def _is_clear(self, thread: Thread, pending: _PendingDetach, now: int) -> bool:
        """Say whether a thread could do without a tracer from now on. If only a stop will tell, interrupt it."""
        if procfs.is_dead(thread.tid):
            return True
        if thread.is_interrupted:
            return False
        is_overdue = now > pending.since + _PATIENCE
        if pending.is_urgent or is_overdue:
            self._restarts.give_up(thread)
            self._tasks.interrupt(thread)
        elif self._restarts.is_unfinished(thread):
            pass
        elif (pc := asleep_at(thread)) is not None:
            if not self._family.hooks[thread.tid].is_in_engine_code(pc):
                return self._has_no_stop_pending(thread)
            self._tasks.interrupt(thread)
        elif pending.progress.has_run():
            if not pending.stops_at_syscalls or thread.syscall_start:
                return self._has_no_stop_pending(thread)
            self._tasks.interrupt(thread)  # It is known to be outside any syscall.
        elif thread.stop is Stop.GROUP:
            self._tasks.interrupt(thread)
        return False

    def _has_no_stop_pending(self, thread: Thread) -> bool:
        """Say whether it neither has a trap on its way nor waits at a stop, where it would look asleep."""
        if self._awaits_probe_signal(thread):
            return False
        return thread.stop is Stop.GROUP or procfs.statistics(thread.tid)[:1] != [b"t"]

    def _awaits_probe_signal(self, thread: Thread) -> bool:
        return ptrace.awaits_signal(thread.tid, self._family.probes[thread.space].signals)

    def _clean_up_after(self, thread: Thread) -> None:
        others = [*self._pending, *self._waiting]
        if thread.space.processes and not any(other.space is thread.space for other in others):
            self._family.probes[thread.space].clean_up()

    def _at_stop(self, thread: Thread, signal: int) -> None:
        if self._restarts.is_unfinished(thread) or self._family.hooks[thread.tid].is_unfinished():
            self._pending.setdefault(thread, _PendingDetach(monotonic_ns(), Progress(thread), True))
            self._tasks.run(thread, signal)
        elif thread.stop is Stop.SYSCALL and thread.syscall_start and not self._must_stop_again(thread):
            # PTRACE_DETACH marks a signal as pending, which would break the syscall that it is entering.
            thread.syscall_stops = 0
            self._expect(thread)
            self._tasks.run(thread)
        elif thread.stop is Stop.SYSCALL and thread.syscall_start:
            # An interrupt marks one too, but makes the thread stop afterwards, for the syscall to be repaired.
            self._expect(thread)
            self._tasks.interrupt(thread)
            ptrace.request(ptrace.SYSCALL if thread.syscall_stops & FOR_RESTART else ptrace.CONT, thread.tid)
        elif self._awaits_probe_signal(thread):
            # It hit a probe just before that was removed. Untraced, it would die of the trap.
            self._expect(thread)
            ptrace.request(ptrace.CONT, thread.tid, 0, signal)
        else:
            self._detach(thread, signal)

    def _must_stop_again(self, thread: Thread) -> bool:
        return thread.is_interrupted or (thread in self._pending and self._pending[thread].is_urgent)

    def _detach(self, thread: Thread, signal: int) -> None:
        self._family.hooks[thread.tid].step_out()
        self._pending.pop(thread, None)
        self._clean_up_after(thread)
        ptrace.request(ptrace.DETACH, thread.tid, 0, signal)
        log("detached thread %d", thread.tid)
        self._family.end_thread(thread)
