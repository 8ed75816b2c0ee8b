"""Giving back what a breakpoint takes from the program's own SIGTRAP.

When a thread that blocks or ignores SIGTRAP hits a trap, the kernel unblocks the signal and resets its
handler before the tracer hears of it. So both must be known beforehand, from watching libc's sigaction
and sigprocmask. The second watch retires in a program that blocks all signals or none, as nearly all do.
"""

import signal
from dataclasses import dataclass, replace

from c2sys.arch import cpu
from c2sys.base.words import signed
from c2sys.linux import procfs, ptrace
from c2sys.lookup import watches
from c2sys.report.warnings import Code, Warnings
from c2sys.runtimes.interface import Hit
from c2sys.tracee.inject import Forbidden, injecting
from c2sys.tracee.tasks import Process, Space, Thread

_DEFAULT, _IGNORE, _UNKNOWABLE = 0, 1, -1
_ACTION_SIZE = 32
_BELOW_RED_ZONE = 128 + _ACTION_SIZE
_FLAGS_OFFSET, _RESET_AFTER_USE = 136, 0x80000000


def _bits(*numbers: int) -> int:
    return sum(1 << number - 1 for number in numbers)


_TRAP = _bits(signal.SIGTRAP)
# A thread that blocks these has blocked everything.
_SIBLINGS = _bits(signal.SIGILL, signal.SIGBUS, signal.SIGFPE)
# The kernel and libc quietly leave these out of a mask.
_COMPARED = ~_bits(signal.SIGTRAP, signal.SIGKILL, signal.SIGSTOP, 32, 33, 34)


@dataclass(slots=True)
class _Disposition:
    """Records what a process does with SIGTRAP."""

    handler: int | None  # None: there is one, at an address not yet known.
    is_one_shot: bool = False
    has_run: bool = False
    last_reset_by: Thread | None = None
    masks_left: int = 64


class SigtrapGuard:
    """Knows each process's action for SIGTRAP and each thread's mask, and restores them after a trap."""

    def __init__(self, warnings: Warnings) -> None:
        self._warnings = warnings
        self._dispositions: dict[Process, _Disposition] = {}
        self._masks: dict[Thread, int] = {}

    def add_thread(self, thread: Thread, parent: Thread | None) -> None:
        # libc blocks everything around clone, so the parent's usual mask is the better guide.
        fields = {} if parent else procfs.status(thread.tid)
        self._masks[thread] = self._masks[parent] if parent else int(fields.get("SigBlk", "0"), 16)
        if thread.process in self._dispositions:
            return
        if parent:
            self._dispositions[thread.process] = replace(self._dispositions[parent.process])
        elif procfs.has_signal(fields, "SigCgt", signal.SIGTRAP):
            self._dispositions[thread.process] = _Disposition(None)
        else:
            self._dispositions[thread.process] = _Disposition(int(procfs.has_signal(fields, "SigIgn", signal.SIGTRAP)))

    def end_thread(self, thread: Thread) -> None:
        self._masks.pop(thread, None)
        if len(thread.process.threads) == 1:
            self._dispositions.pop(thread.process, None)

    def is_trap_harmless(self, space: Space) -> bool:
        """Say whether no thread is known to block or ignore SIGTRAP."""
        is_ignored = any(self._dispositions[process].handler == _IGNORE for process in space.processes)
        return not is_ignored and not any(self._masks[thread] & _TRAP for thread in space.threads)

    def must_learn_first(self, space: Space) -> bool:
        """Say whether the very first trap could reset a handler whose address is not yet known."""
        is_unknown = any(self._dispositions[process].handler is None for process in space.processes)
        return is_unknown and not self.is_trap_harmless(space)

    def learn_handler(self, thread: Thread, pending: int = 0) -> int:
        """Read the handler's address, if it is not known. Return `pending` if that is still to be passed on."""
        disposition = self._dispositions[thread.process]
        if disposition.handler is not None:
            return pending
        try:
            disposition.handler = _exchange_handler(thread, None, pending)
        except Forbidden:
            disposition.handler = _UNKNOWABLE
            return pending
        return 0

    def before_handler(self, thread: Thread, number: int) -> int:
        """Learn SIGTRAP's handler before any handler blocks it. Return the signal, or 0 if it was queued again."""
        if self._dispositions[thread.process].handler is not None:
            return number
        # Borrowing the thread would end a mask that only lasts for one wait, as ppoll's does.
        is_own_mask = int(procfs.status(thread.tid).get("SigBlk", "0"), 16) == ptrace.signal_mask(thread.tid)
        return self.learn_handler(thread, number) if is_own_mask else number

    def seems_blocked(self, thread: Thread, mask: int) -> bool:
        known = self._masks[thread]
        if not (mask ^ known) & _COMPARED:
            return bool(known & _TRAP)
        return mask & _SIBLINGS == _SIBLINGS or (bool(known & _TRAP) and not known & ~mask & _COMPARED)

    def after_trap(self, thread: Thread, pending: int) -> int:
        """Restore the mask and action that a trap has reset. Return `pending`, the program's SIGTRAP, if still owed."""
        mask = ptrace.signal_mask(thread.tid)
        disposition = self._dispositions[thread.process]
        if not (mask or self._masks[thread] or disposition.handler != _DEFAULT):
            return pending
        was_blocked = self.seems_blocked(thread, mask)
        was_reset = disposition.handler == _IGNORE
        is_caught = disposition.handler not in (_DEFAULT, _IGNORE)
        if is_caught and (mask or was_blocked or disposition.has_run or disposition.handler is None):
            # A handler that the kernel has reset is missing from /proc, so here there is no need to guess.
            was_blocked = was_reset = not procfs.has_signal(procfs.status(thread.tid), "SigCgt", signal.SIGTRAP)
        if was_reset:
            disposition.last_reset_by = thread
        if was_blocked:
            ptrace.set_signal_mask(thread.tid, mask | _TRAP)
        return self._restore_handler(thread, disposition, pending) if was_reset else self.learn_handler(thread, pending)

    def _restore_handler(self, thread: Thread, disposition: _Disposition, pending: int) -> int:
        try:
            if disposition.handler in (None, _UNKNOWABLE):
                raise Forbidden
            _exchange_handler(thread, disposition.handler, pending)
        except Forbidden:
            self._warnings.add(
                Code.SIGTRAP,
                f"a breakpoint reset the SIGTRAP action of {thread.process}, and its "
                "seccomp filter kept c2sys from restoring it; as root, c2sys can",
            )
            if disposition.handler != _IGNORE:
                disposition.handler = _DEFAULT
            return pending
        return 0

    def may_lose_handler(self, thread: Thread) -> bool:
        """Say whether another thread's trap may reset the handler just as this one's own SIGTRAP is delivered."""
        disposition = self._dispositions[thread.process]
        threads = thread.process.threads
        if disposition.handler in (_DEFAULT, _IGNORE) or len(threads) == 1:
            return False
        other = disposition.last_reset_by
        is_caught = procfs.has_signal(procfs.status(thread.tid), "SigCgt", signal.SIGTRAP)
        return not is_caught or (other is not None and other is not thread and other.tid in threads)

    def on_program_trap(self, thread: Thread) -> int:
        """Take note of a SIGTRAP of the program's own, and return the signal to deliver."""
        disposition = self._dispositions[thread.process]
        disposition.has_run = True
        if disposition.is_one_shot:
            disposition.handler, disposition.is_one_shot = _DEFAULT, False
        # Another thread's trap may have reset the action a moment ago.
        is_ignored = disposition.handler == _IGNORE and not ptrace.signal_is_from_kernel(thread.tid)
        return 0 if is_ignored else signal.SIGTRAP

    def on_hit(self, thread: Thread, hit: Hit) -> bool:
        """Note what a call of sigaction or sigprocmask sets, and say whether the function is still worth watching."""
        disposition = self._dispositions[thread.process]
        memory = thread.space.memory
        first, new = signed(hit.arguments[0], 32), memory.word(hit.arguments[1])
        if hit.watch is watches.SIGMASK:
            before = self._masks[thread] = ptrace.signal_mask(thread.tid)
            if new is not None:
                choices = {signal.SIG_BLOCK: before | new, signal.SIG_UNBLOCK: before & ~new, signal.SIG_SETMASK: new}
                self._masks[thread] = choices.get(signal.Sigmasks(first), before) if 0 <= first <= 2 else before
            is_predictable = all(
                bool(mask & _TRAP) == (mask & _SIBLINGS == _SIBLINGS) for mask in (before, self._masks[thread])
            )
            disposition.masks_left = disposition.masks_left - 1 if is_predictable else 1000
            return disposition.masks_left > 0
        if first == signal.SIGTRAP and new is not None:
            flags = memory.word(hit.arguments[1] + _FLAGS_OFFSET, 4) if hit.watch is watches.SIGACTION else 0
            disposition.handler = new
            disposition.is_one_shot = bool((flags or 0) & _RESET_AFTER_USE) and new > _IGNORE
        return True


def _exchange_handler(thread: Thread, handler: int | None, pending: int) -> int:
    """Read the handler, and replace it if one is given. The kernel has kept the action's flags and mask."""
    memory = thread.space.memory
    buffer = (ptrace.registers(thread.tid)[cpu.sp] - _BELOW_RED_ZONE) & ~15
    with injecting(thread, pending) as injector:
        saved = memory.read(buffer, _ACTION_SIZE)
        if injector.call("rt_sigaction", signal.SIGTRAP, 0, buffer, 8) < 0:
            raise Forbidden
        found = memory.word(buffer) or 0
        if handler is not None and found == _DEFAULT:
            memory.write(buffer, handler.to_bytes(8, "little"))
            injector.call("rt_sigaction", signal.SIGTRAP, buffer, 0, 8)
        memory.write(buffer, saved)
    return found
