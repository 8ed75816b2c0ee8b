"""Programs that cannot work while they are traced. They are let go first, with a warning.

One that uses ptrace is found by a watch, a set-user-ID one at its exec, and one with too fast a timer by its signals.
"""

import os
import signal
import stat
import struct
from contextlib import closing
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from c2sys.arch import cpu, syscall_numbers
from c2sys.arch.interface import Registers
from c2sys.base.units import SECOND
from c2sys.base.words import signed
from c2sys.linux import procfs, ptrace
from c2sys.linux.memory import Memory
from c2sys.linux.ptrace import SyscallInfo
from c2sys.lookup import watches
from c2sys.runtimes.interface import Hit
from c2sys.tracee.detach import Detacher
from c2sys.tracee.family import CLONE_UNTRACED, FORKING, clone_flags
from c2sys.tracee.refusals import foreign_program
from c2sys.tracee.tasks import FOR_HAZARD, FOR_STARVATION, Tasks, Thread

_TRACEME, _ATTACH = 0, 16
# About a second's worth, when they come as fast as they can be passed on.
_MOST_SIGNALS = 20_000
# A streak of slow handlers is judged by its time, and then so many more are followed to their ends.
_LONGEST_TIME, _FEWEST_SIGNALS, _FOLLOWED_HANDLERS = 2 * SECOND, 10, 5


class Hazards:
    """Serves the watches on ptrace, prctl, clone and the leak check, and lets go of a process that needs that."""

    def __init__(self, tasks: Tasks, detacher: Detacher) -> None:
        self._tasks = tasks
        self._detacher = detacher
        # Threads that will start a leak check, and whether that is the one at exit.
        self._checking: WeakKeyDictionary[Thread, bool] = WeakKeyDictionary()

    def on_hit(self, thread: Thread, hit: Hit) -> None:
        watch = hit.watch
        first, second = (signed(argument, 32) for argument in hit.arguments[:2])
        if watch in (watches.EXIT, watches.LEAK_CHECK):
            self._checking.setdefault(thread, watch is watches.EXIT)
            thread.syscall_stops |= FOR_HAZARD
        elif watch in (watches.CLONE, watches.SYSCALL, watches.RAW_CLONE):
            thread.syscall_stops |= FOR_HAZARD
        elif watch is watches.PRCTL and (first, second) == (watches.PR_SET_DUMPABLE, 0):
            reason = "makes itself not dumpable, which would hide its children's memory; run c2sys as root"
            self._detacher.give_up(thread, reason)
        elif watch is watches.PTRACE and first == _TRACEME:
            self._detacher.give_up(thread, "uses ptrace itself, and can have only one tracer")
        elif watch is watches.PTRACE and first in (_ATTACH, ptrace.SEIZE) and second in self._tasks.threads:
            reason = f"is wanted by {thread.process}, which uses ptrace itself"
            self._detacher.give_up(self._tasks.threads[second], reason, held=thread)

    def on_syscall(self, thread: Thread, info: SyscallInfo) -> None:
        """Let go before a CLONE_UNTRACED, such as a leak check's: the child would have the probes, and no tracer."""
        if info.phase != ptrace.SYSCALL_ENTRY:
            return
        if thread not in self._checking:
            thread.syscall_stops &= ~FOR_HAZARD
        name = syscall_numbers.name_of(info.value)
        if name not in FORKING:
            return
        if clone_flags(name, ptrace.syscall_arguments(thread.tid), thread.space.memory) & CLONE_UNTRACED:
            is_at_exit = self._checking.pop(thread, None)
            if is_at_exit is None:
                self._detacher.give_up(thread, "makes a child that no tracer may follow (CLONE_UNTRACED)", held=thread)
            elif is_at_exit:
                self._detacher.hold_until_free(thread, thread.space)
            else:
                self._detacher.give_up(thread, "starts a leak check, which uses ptrace itself", held=thread)


def untraceable(tid: int) -> str | None:
    """Say why a program that has just been executed must go on untraced, if it must, and make it ready for that."""
    if problem := foreign_program(tid):
        return problem
    try:
        memory = Memory(tid)
    except PermissionError:
        return "is not readable, so it was not traced, and had no set-user-ID privilege; run c2sys as root"
    except (ProcessLookupError, FileNotFoundError):
        raise ptrace.Vanished from None
    with closing(memory):
        if not _was_denied_privilege(tid):
            return None
        outcome = "was left to run untraced" if _exec_again(tid, memory) else "ran without it"
        return f"is set-user-ID or has a like privilege, which tracing would deny it, and {outcome}; run c2sys as root"


def _was_denied_privilege(tid: int) -> bool:
    path = f"/proc/{tid}/exe"
    try:
        details = os.stat(path)
        mode = details.st_mode
        is_privileged = bool(mode & (stat.S_ISUID | stat.S_ISGID)) or "security.capability" in os.listxattr(path)
        is_privileged = is_privileged and not os.statvfs(path).f_flag & os.ST_NOSUID
    except OSError:
        return False
    if not is_privileged or procfs.has_capability(procfs.CAP_SYS_PTRACE):
        return False
    fields = procfs.status(tid)
    if not fields:
        raise ptrace.Vanished
    gains_nothing = (
        (not mode & stat.S_ISUID or str(details.st_uid) == fields["Uid"].split()[1])
        and (not mode & stat.S_ISGID or str(details.st_gid) == fields["Gid"].split()[1])
        and mode & (stat.S_ISUID | stat.S_ISGID)
    )
    return not gains_nothing and fields.get("NoNewPrivs") != "1"


def _exec_again(tid: int, memory: Memory) -> bool:
    """Make the program's first act, once detached, an exec of itself, since only an exec grants the privilege."""
    name = procfs.auxiliary_vector(tid).get(procfs.AT_EXECFN, 0)
    path = memory.string(name, 4096) or b""
    base = "root" if path.startswith(b"/") else "cwd"
    try:
        if not os.path.samefile(f"/proc/{tid}/{base}/{os.fsdecode(path)}", f"/proc/{tid}/exe"):
            return False
    except OSError:
        return False
    registers = ptrace.registers(tid)
    sp = registers[cpu.sp]
    (count,) = struct.unpack("Q", memory.read(sp, 8))
    for register, value in zip(cpu.exec_stub_arguments, (name, sp + 8, sp + 8 * (count + 2)), strict=True):
        registers[register] = value
    if not memory.write(registers[cpu.pc], cpu.exec_stub):
        return False
    ptrace.set_registers(tid, registers)
    return True


@dataclass(slots=True)
class _Streak:
    """Counts the signals of one number in a row that found a thread with the very same registers."""

    registers: list[int]
    start: int
    delay_before: int
    signals: int = 0
    # How many had the next one waiting already. A thread that merely spins in one place has next to none.
    overtaken: int = 0
    # The time from its last resume to each signal. There is next to none if it goes from handler to handler.
    free_time: int = 0

    def is_long(self, now: int) -> bool:
        return self.signals >= _MOST_SIGNALS or (self.signals >= _FEWEST_SIGNALS and now - self.start > _LONGEST_TIME)

    def has_outrun_stops(self, was_at_syscall: bool) -> bool:
        """Say whether signals come faster than their stops. An idle thread's registers at a syscall prove little."""
        return self.overtaken > (0.9 if was_at_syscall else 0.25) * self.signals

    def is_mostly_stopped(self, thread: Thread, was_at_syscall: bool) -> bool:
        return self.free_time < (0.1 if was_at_syscall else 0.5) * (thread.delay - self.delay_before)


@dataclass(slots=True)
class _Suspicion:
    """Follows a thread that may merely stop often. It is starved if each handler ends with the signal pending."""

    number: int
    # A handler may never return, so the thread is followed no longer than this.
    deadline: int
    late_handlers: int = 0


class StarvationWatch:
    """Sees every signal that runs a handler, and tells when a timer keeps a thread from running.

    Every signal costs a traced thread a stop, and its handler may cost more. If the timer fires again before they are
    over, the thread goes from one handler straight into the next, and runs none of its own code while it is traced.
    """

    def __init__(self) -> None:
        self._streaks: WeakKeyDictionary[Thread, dict[int, _Streak]] = WeakKeyDictionary()
        self._suspicions: WeakKeyDictionary[Thread, _Suspicion] = WeakKeyDictionary()

    def is_starved(self, thread: Thread, number: int, registers: Registers, status: dict[str, str]) -> bool:
        suspicion = self._suspicions.get(thread)
        if suspicion and suspicion.late_handlers >= _FOLLOWED_HANDLERS:
            return True
        streak = self._extend_streak(thread, number, registers, status)
        now = thread.stopped_at
        if not streak.is_long(now):
            return False
        del self._streaks[thread][number]
        if not _is_from_timer(thread, number):
            return False
        was_at_syscall = is_at_syscall(thread, registers)
        if not suspicion and streak.is_mostly_stopped(thread, was_at_syscall):
            self._suspicions[thread] = _Suspicion(number, deadline=now + 4 * (now - streak.start))
            thread.syscall_stops |= FOR_STARVATION
        return streak.has_outrun_stops(was_at_syscall)

    def _extend_streak(self, thread: Thread, number: int, registers: Registers, status: dict[str, str]) -> _Streak:
        values = registers[:]
        streaks = self._streaks.setdefault(thread, {})
        streak = streaks.get(number)
        if streak is None or streak.registers != values:
            streak = streaks[number] = _Streak(values, thread.stopped_at, thread.delay)
        else:
            streak.free_time += thread.stopped_at - thread.resumed_at
        streak.signals += 1
        streak.overtaken += _is_pending(status, number)
        return streak

    def on_syscall(self, thread: Thread, info: SyscallInfo) -> None:
        """Clear a thread of suspicion once a handler ends with no signal pending, or the time is up."""
        suspicion = self._suspicions[thread]
        is_cleared = thread.stopped_at > suspicion.deadline
        if info.phase == ptrace.SYSCALL_ENTRY and syscall_numbers.name_of(info.value) == "rt_sigreturn":
            suspicion.late_handlers += 1
            is_cleared |= not _is_pending(procfs.status(thread.tid), suspicion.number)
        if is_cleared:
            del self._suspicions[thread]
            thread.syscall_stops &= ~FOR_STARVATION


def _is_pending(status: dict[str, str], number: int) -> bool:
    return procfs.has_signal(status, "ShdPnd", number) or procfs.has_signal(status, "SigPnd", number)


def _is_from_timer(thread: Thread, number: int) -> bool:
    """Say whether a timer has sent the signal. Those that a program sends may be its very work, and come to an end."""
    if number == signal.SIGALRM and ptrace.signal_is_from_kernel(thread.tid):
        return True
    return ptrace.signal_is_from_posix_timer(thread.tid)


def is_at_syscall(thread: Thread, registers: Registers) -> bool:
    memory = thread.space.memory
    return cpu.restarting_syscall(registers, memory) is not None or cpu.left_syscall(registers, memory) is not None
