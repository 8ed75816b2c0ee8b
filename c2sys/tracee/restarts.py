"""Undoing what a spurious wake-up does to a syscall.

A traced thread is woken by signals that it ignores, and by PTRACE_INTERRUPT. `syscalls/waits.py` and
`syscalls/transfers.py` list what that breaks. Such a syscall is run again, or given what is left of its work, and
watched until it has the result that it would have had. If a handler runs after all, it is broken after all.
"""

import errno
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from c2sys.arch import cpu, syscall_numbers
from c2sys.arch.interface import Registers
from c2sys.base.words import WORD_MASK, signed
from c2sys.linux import procfs, ptrace
from c2sys.linux.ptrace import SyscallInfo
from c2sys.linux.stops import Stop
from c2sys.report.warnings import Code, Warnings
from c2sys.syscalls import transfers, waits
from c2sys.syscalls.waits import Invocation
from c2sys.tracee.probing import StopHooks
from c2sys.tracee.tasks import FOR_RESTART, Life, Tasks, Thread

EINTR = -errno.EINTR
# The kernel's own results for a syscall that it will run again, unless a handler prevents that.
RESTARTING = (-512, -513, -514, -516)
# A seccomp filter or a driver can answer EINTR with no signal at all, for ever.
_MOST_BLIND_RETRIES = 16
_MOST_HANDLER_SYSCALLS = 16
_RED_ZONE = 128


@dataclass(slots=True)
class _Rerun:
    """Follows a syscall that was woken for nothing, until it has its final result."""

    name: str
    call: Invocation
    # The instruction after it.
    pc: int
    deadline: int | None = None
    expired_result: int = 0
    # How far the deadline lies after each piece of a transfer, if that moves it.
    renewal: int = 0
    # How much of a transfer has been done.
    done: int = 0
    # c2sys has put the pc back, and the thread has not yet entered the syscall again.
    is_rewound: bool = False
    # The kernel is about to run restart_syscall, which must be turned back into this one.
    awaits_restart: bool = False
    blind_retries: int = 0

    def has_expired(self, now: int) -> bool:
        return self.deadline is not None and now >= self.deadline

    def may_retry(self, result: int) -> bool:
        return result in RESTARTING or (result == EINTR and self.blind_retries < _MOST_BLIND_RETRIES)


class Restarts:
    """Keeps the syscalls of traced threads from noticing their stops."""

    def __init__(self, tasks: Tasks, hooks: Mapping[int, StopHooks], warnings: Warnings) -> None:
        self._tasks = tasks
        self._hooks = hooks
        self._warnings = warnings
        self._reruns: dict[Thread, _Rerun] = {}
        self.deadlines: dict[Thread, int] = {}
        # Threads whose EINTR would have come untraced too, with how many syscalls may pass before they surely see it.
        self._genuine_eintr: dict[Thread, int] = {}

    def is_unfinished(self, thread: Thread) -> bool:
        """Say whether the program would notice if the thread lost its tracer now."""
        rerun = self._reruns.get(thread)
        return rerun is not None and bool(rerun.done or rerun.awaits_restart)

    def give_up(self, thread: Thread) -> None:
        """End a transfer at the thread's next stop, with what has been done."""
        if (rerun := self._reruns.get(thread)) and rerun.done:
            rerun.deadline = rerun.renewal = 0

    def forget(self, thread: Thread) -> None:
        for table in (self._reruns, self.deadlines, self._genuine_eintr):
            table.pop(thread, None)
        thread.syscall_stops &= ~FOR_RESTART

    def tick(self, now: int) -> list[Thread]:
        """Interrupt the waits whose first timeout is up, and return their threads.

        A wait that runs again has its whole timeout again, so it must be cut short.
        """
        for thread in [thread for thread in (*self._reruns, *self._genuine_eintr) if thread.life is Life.GONE]:
            self.forget(thread)
        expired = [thread for thread, deadline in self.deadlines.items() if now >= deadline]
        for thread in expired:
            del self.deadlines[thread]
            self._tasks.interrupt(thread)
        return expired

    def on_syscall(self, thread: Thread, info: SyscallInfo) -> None:
        rerun = self._reruns.get(thread)
        is_entry = info.phase == ptrace.SYSCALL_ENTRY
        if thread in self._genuine_eintr:
            if is_entry:
                self._count_down(thread, syscall_numbers.name_of(info.value))
        elif rerun is None:
            if not is_entry:
                self._repair(thread, ptrace.registers(thread.tid))
        elif is_entry:
            self._on_entry(thread, rerun, syscall_numbers.name_of(info.value))
        elif not rerun.awaits_restart:
            self._on_exit(thread, rerun, info.value)

    def on_spurious_stop(self, thread: Thread, registers: Registers) -> None:
        """Repair the syscall that an ignored signal or an interrupt has broken, if there is one."""
        rerun = self._reruns.get(thread)
        if rerun is None and thread not in self._genuine_eintr:
            self._repair(thread, registers)
        elif rerun:
            thread.syscall_stops |= FOR_RESTART  # One that was about to be let go has had that turned off.
            rerun.blind_retries = 0
            rerun.awaits_restart = rerun.name in waits.CONTINUED
            if rerun.is_rewound and rerun.has_expired(thread.stopped_at):
                self._settle(thread, rerun, registers, rerun.expired_result)

    def on_genuine_stop(self, thread: Thread, registers: Registers, runs_handler: bool = False) -> None:
        """Leave the thread's syscall broken, since a handler or a stop signal breaks it untraced too."""
        rerun = self._reruns.get(thread)
        if rerun and rerun.is_rewound:
            self._settle(thread, rerun, registers, EINTR)
        self.forget(thread)
        # After a handler, only aarch64 gives no sign that the result in the registers is an old one.
        is_ambiguous = not runs_handler or cpu.syscall_register_set is not None
        if is_ambiguous and (registers[cpu.result] == EINTR & WORD_MASK or rerun):
            self._genuine_eintr[thread] = _MOST_HANDLER_SYSCALLS if runs_handler else 0
            thread.syscall_stops |= FOR_RESTART

    def _count_down(self, thread: Thread, name: str) -> None:
        left = self._genuine_eintr[thread]
        self._genuine_eintr[thread] = 0 if name == "rt_sigreturn" and left else left - 1
        if self._genuine_eintr[thread] < 0:
            self.forget(thread)

    def _repair(self, thread: Thread, registers: Registers) -> None:
        memory = thread.space.memory
        if (number := cpu.restarting_syscall(registers, memory)) is not None:
            self._follow_restart(thread, syscall_numbers.name_of(number), registers)
        elif (number := cpu.left_syscall(registers, memory)) is not None and not _has_left_handler(thread):
            name, result = syscall_numbers.name_of(number), signed(registers[cpu.result])
            if result == EINTR and name in waits.FAILING:
                self._run_again(thread, name, registers)
            elif result > 0 and name in transfers.TRANSFERS:
                self._continue_transfer(thread, name, registers, result)

    def _follow_restart(self, thread: Thread, name: str, registers: Registers) -> None:
        call = _invocation(thread, registers, registers[cpu.syscall_arguments[0]])
        if name in waits.POSTPONED and (timeout := waits.POSTPONED[name](call)):
            self._watch(thread, _Rerun(name, call, 0), timeout)
        elif name in waits.CONTINUED and thread.has_own_filter():
            self._watch(thread, _Rerun(name, call, 0, awaits_restart=True), waits.CONTINUED[name](call))

    def _run_again(self, thread: Thread, name: str, registers: Registers) -> None:
        first = _first_argument(self._hooks[thread.tid], name, registers)
        if first is None:
            failure = f"tracing made {name} fail with EINTR in {thread.process}"
            self._warnings.add(Code.INTERRUPTED, f"{failure}, and this kernel hides what is needed to run it again")
            return
        rerun = _Rerun(name, _invocation(thread, registers, first), registers[cpu.pc])
        self._watch(thread, rerun, waits.FAILING[name](rerun.call))
        self._rewind(thread, rerun, registers, list(rerun.call.arguments))

    def _continue_transfer(self, thread: Thread, name: str, registers: Registers, done: int) -> None:
        first = _first_argument(self._hooks[thread.tid], name, registers)
        if first is None:
            return
        rerun = _Rerun(name, _invocation(thread, registers, first), registers[cpu.pc], done=done)
        if rest := transfers.remainder(name, rerun.call, done, _scratch(registers)):
            find_timeout = waits.FAILING.get(name) or waits.POSTPONED.get(name)
            self._watch(thread, rerun, find_timeout(rerun.call) if find_timeout else None)
            self._renew(thread, rerun)
            self._rewind(thread, rerun, registers, rest)

    def _watch(self, thread: Thread, rerun: _Rerun, timeout: waits.Timeout | None) -> None:
        self._reruns[thread] = rerun
        thread.syscall_stops |= FOR_RESTART
        if timeout:
            rerun.deadline = self.deadlines[thread] = (thread.syscall_start or thread.stopped_at) + timeout.length
            rerun.expired_result = timeout.result
            rerun.renewal = timeout.length * timeout.is_renewed

    def _renew(self, thread: Thread, rerun: _Rerun) -> None:
        if rerun.renewal:
            rerun.deadline = self.deadlines[thread] = thread.stopped_at + rerun.renewal

    def _on_entry(self, thread: Thread, rerun: _Rerun, name: str) -> None:
        if name == "restart_syscall" and rerun.awaits_restart:
            ptrace.change_syscall(thread.tid, syscall_numbers.NUMBERS[rerun.name])
        elif name != rerun.name:
            self.forget(thread)
        rerun.is_rewound = rerun.awaits_restart = False
        if rerun.has_expired(thread.stopped_at) and thread in self._reruns:
            self._tasks.interrupt(thread)

    def _on_exit(self, thread: Thread, rerun: _Rerun, result: int) -> None:
        registers = ptrace.registers(thread.tid)
        rerun.pc = registers[cpu.pc]
        if rerun.done:
            self._on_piece(thread, rerun, registers, result)
        elif result in RESTARTING and not rerun.has_expired(thread.stopped_at):
            rerun.awaits_restart = rerun.name in waits.CONTINUED
        elif rerun.may_retry(result):
            self._rewind(thread, rerun, registers, list(rerun.call.arguments))
        elif (rerun.name, result) in waits.SECOND_RESULTS:
            self._hooks[thread.tid].syscall_rewound(rerun.name, result)
            self._settle(thread, rerun, registers, waits.SECOND_RESULTS[rerun.name, result])
        else:
            self.forget(thread)

    def _on_piece(self, thread: Thread, rerun: _Rerun, registers: Registers, result: int) -> None:
        if result > 0:
            rerun.done += result
            self._renew(thread, rerun)
        may_go_on = result > 0 or rerun.may_retry(result)
        rest = transfers.remainder(rerun.name, rerun.call, rerun.done, _scratch(registers)) if may_go_on else None
        if rest:
            self._rewind(thread, rerun, registers, rest)
        else:
            self._hooks[thread.tid].syscall_rewound(rerun.name, result)
            self._settle(thread, rerun, registers, 0)

    def _rewind(self, thread: Thread, rerun: _Rerun, registers: Registers, arguments: list[int]) -> None:
        self._hooks[thread.tid].syscall_rewound(rerun.name, signed(registers[cpu.result]))
        if rerun.has_expired(thread.stopped_at):
            self._settle(thread, rerun, registers, rerun.expired_result)
            return
        rerun.is_rewound = True
        rerun.blind_retries += 1
        _set_arguments(registers, arguments)
        registers[cpu.syscall_number] = syscall_numbers.NUMBERS[rerun.name]
        registers[cpu.pc] = rerun.pc - len(cpu.syscall_instruction)
        ptrace.set_registers(thread.tid, registers)

    def _settle(self, thread: Thread, rerun: _Rerun, registers: Registers, result: int) -> None:
        """Give a syscall its final result. A transfer that has done anything reports that, whatever ended it."""
        result = rerun.done or result
        _set_arguments(registers, list(rerun.call.arguments))
        registers[cpu.pc], registers[cpu.result] = rerun.pc, result & WORD_MASK
        cpu.forget_syscall(registers)
        ptrace.set_registers(thread.tid, registers)
        self.forget(thread)
        self._hooks[thread.tid].syscall_settled(rerun.name, result)


def _invocation(thread: Thread, registers: Registers, first: int) -> Invocation:
    arguments = [first, *(registers[index] for index in cpu.syscall_arguments[1:])]
    return Invocation(thread.process.pid, thread.tid, thread.space.memory, arguments)


def _set_arguments(registers: Registers, arguments: list[int]) -> None:
    for index, value in zip(cpu.syscall_arguments, arguments, strict=True):
        registers[index] = value & WORD_MASK


def _scratch(registers: Registers) -> int:
    """Return the address of stack that only a signal handler could use. A handler ends the transfer first."""
    return int(registers[cpu.sp] - _RED_ZONE - transfers.SCRATCH_SIZE) & ~15


def _has_left_handler(thread: Thread) -> bool:
    """Say whether the thread is leaving sigreturn, whose registers show the genuine EINTR of an earlier syscall."""
    is_ambiguous = cpu.syscall_register_set is not None and thread.stop is Stop.SYSCALL
    return is_ambiguous and procfs.blocked_syscall(thread.tid) is None


def _first_argument(hooks: StopHooks, name: str, registers: Registers) -> int | None:
    """Find the first argument of a syscall that has just ended. On aarch64, the result has taken its register."""
    if cpu.syscall_register_set is None:
        return int(registers[cpu.syscall_arguments[0]])
    thread = hooks.thread
    earlier, thread.slept_in = thread.slept_in, None
    if (noted := hooks.first_argument(registers)) is not None:
        return noted
    syscall = procfs.blocked_syscall(thread.tid) or _syscall_while_set(thread.tid, cpu.syscall_register_set, registers)
    if syscall and syscall.arguments[0] != registers[cpu.result]:
        return syscall.arguments[0]
    if earlier and (earlier.number, earlier.pc, *earlier.arguments[1:]) == tuple(
        registers[index] for index in (cpu.syscall_number, cpu.pc, *cpu.syscall_arguments[1:])
    ):
        return earlier.arguments[0]
    return _only_epoll_descriptor(thread.tid) if name.startswith("epoll_") else None


def _syscall_while_set(tid: int, register_set: int, registers: Registers) -> procfs.BlockedSyscall | None:
    """Set the syscall for a moment, since only then does /proc show its first argument. Newer kernels lose it."""
    ptrace.set_syscall(tid, register_set, registers[cpu.syscall_number])
    syscall = procfs.blocked_syscall(tid)
    ptrace.set_syscall(tid, register_set, -1)
    return syscall


def _only_epoll_descriptor(tid: int) -> int | None:
    pollers = []
    with suppress(OSError):
        for entry in os.listdir(f"/proc/{tid}/fd"):
            with suppress(FileNotFoundError):
                if os.readlink(f"/proc/{tid}/fd/{entry}") == "anon_inode:[eventpoll]":
                    pollers.append(int(entry))
    return pollers[0] if len(pollers) == 1 else None
