"""The hot loop: wait for a stop, and hand it to whoever it is for.

Nearly every stop is at a breakpoint or at a syscall in a call. Those go straight to the engine's hooks.
"""

from collections.abc import Callable
from signal import SIGTRAP
from time import monotonic_ns

from c2sys.linux import ptrace
from c2sys.linux.ptrace import SYSCALL_ENTRY
from c2sys.linux.stops import INTERRUPT_STATUS, SYSCALL_STATUS, TRAP_STATUS, Stop
from c2sys.tracee.dispatch import Dispatcher
from c2sys.tracee.restarts import EINTR
from c2sys.tracee.tasks import FOR_ENGINE
from c2sys.tracee.waiting import Waiter
from c2sys.tracer.recorder import Recorder

# Python 3.11 is slow to look up an enum's members.
_SYSCALL, _SIGNAL, _INTERRUPT, _TRAP = Stop.SYSCALL, Stop.SIGNAL, Stop.INTERRUPT, int(SIGTRAP)


class StopLoop:
    """Serves stops until something else needs doing."""

    def __init__(self, targets: Dispatcher, waiter: Waiter, recorder: Recorder) -> None:
        self._targets = targets
        self._waiter = waiter
        self._recorder = recorder

    def serve(self, until: int, wake_at: Callable[[], int | None]) -> None:
        """Serve stops until one is past `until` or is uncommon, or until none has come by `wake_at`."""
        targets = self._targets
        tasks, hooks_of, next_stop = targets.tasks, targets.family.hooks, self._waiter.next_stop
        threads, syscall_info, get_registers = tasks.threads, ptrace.syscall_info, ptrace.registers
        while stop := next_stop(len(threads), wake_at):
            tid, status, was_waiting = stop
            now, hooks = monotonic_ns(), hooks_of.get(tid)
            try:
                if hooks is None or status not in (SYSCALL_STATUS, TRAP_STATUS) or hooks.thread.is_interrupted:
                    if hooks and hooks.is_being_timed and status == INTERRUPT_STATUS:
                        # It stands for a syscall stop, so it must be served as quickly as one.
                        hooks.thread.stop, hooks.thread.stopped_at = _INTERRUPT, now
                        hooks.thread.is_interrupted = False
                        hooks.on_interrupt()
                        continue
                    targets.handle(tid, status, now)
                    return
                thread = hooks.thread
                thread.stopped_at = now
                # The tracer was late, by more than the trip allows for. Beyond a point it was the thread's own work.
                if was_waiting and 0 < (lateness := now - thread.resumed_at - thread.trip) < 2 * thread.trip:
                    thread.held += lateness
                    tasks.total_delay += lateness
                if status == TRAP_STATUS:
                    thread.stop, registers = _SIGNAL, get_registers(tid)
                    if not hooks.claim(_TRAP, registers):
                        targets.on_signal(thread, _TRAP, registers)
                    if tasks.needs_attention or self._recorder.calls_left == 0:
                        return
                else:
                    thread.stop, info = _SYSCALL, syscall_info(tid)
                    if thread.syscall_stops != FOR_ENGINE or info.value == EINTR:
                        targets.on_syscall(thread, info)
                        return
                    thread.syscall_start = now if info.phase == SYSCALL_ENTRY else 0
                    hooks.on_syscall(info)
            except ptrace.Vanished:
                pass
            except Exception:
                targets.rescue(tid)
                raise
            if now >= until:
                return
