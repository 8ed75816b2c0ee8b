"""What the ptrace engine does at a syscall, whether it traces calls or every syscall."""

from abc import ABC, abstractmethod

from c2sys.arch import syscall_numbers
from c2sys.arch.interface import Registers
from c2sys.base.units import MILLISECOND
from c2sys.base.words import signed
from c2sys.engines.attempts import Attempts, OpenSyscall
from c2sys.engines.interface import Run
from c2sys.linux import procfs
from c2sys.linux.ptrace import SYSCALL_ENTRY, SyscallInfo
from c2sys.records import Caller
from c2sys.tracee.probing import StopHooks
from c2sys.tracee.tasks import FOR_ENGINE, Thread

_NAME_LIFETIME = 100 * MILLISECOND


def is_in_own_code(thread: Thread) -> bool:
    """Say whether its syscalls are being counted, and it is between two of them."""
    return bool(thread.syscall_stops & FOR_ENGINE) and not thread.syscall_start


class CallerNames:
    """Keeps the names of one thread and its process, and reads them again only now and then."""

    def __init__(self, thread: Thread) -> None:
        self._thread = thread
        self.last = Caller(thread.process.pid, thread.tid, "", "")
        self.uses = self._read_at = 0

    def current(self, may_have_changed: bool = False) -> Caller:
        self.uses += 1
        now = self._thread.stopped_at
        # Threads are often named just after they start, and seldom later.
        if self.uses & (self.uses - 1) == 0 or may_have_changed or now > self._read_at + _NAME_LIFETIME:
            pid, tid, thread_name, command, _ = self.last
            self.last = Caller(pid, tid, procfs.name(tid) or thread_name, procfs.name(pid) or command)
            self._read_at = now
        return self.last


class SyscallHooks(StopHooks, ABC):
    """Follows the syscalls of one thread, and captures of each what the analyses need."""

    def __init__(self, thread: Thread, run: Run) -> None:
        super().__init__(thread, run.tasks)
        self.run = run
        self.attempts = Attempts(thread, run.sink)
        self.names = CallerNames(thread)
        self.is_counted = thread.process.is_counted and thread.tid not in run.request.own_threads
        self.capture = run.capture
        self.first_argument_at_entry = 0

    def on_syscall(self, info: SyscallInfo) -> None:
        if not self.thread.syscall_stops & FOR_ENGINE:
            self.attempts.current = None
            self.tasks.resume(self.thread)
        elif info.phase != SYSCALL_ENTRY:
            self.on_syscall_exit(self.attempts.current, info)
        else:
            self.first_argument_at_entry = info.first_argument
            is_32_bit = info.architecture == syscall_numbers.AUDIT_ARCH_I386
            name = None if is_32_bit else syscall_numbers.NATIVE.get(info.value)
            self.on_syscall_entry(name or syscall_numbers.name_of(signed(info.value, 32), is_32_bit), info.pc, info.sp)

    @abstractmethod
    def on_syscall_entry(self, name: str, pc: int, sp: int) -> None:
        """Make this the current syscall, and resume the thread."""

    @abstractmethod
    def on_syscall_exit(self, syscall: OpenSyscall | None, info: SyscallInfo) -> None:
        """Resume the thread, and end the attempt at its current syscall, if it has one."""

    def on_signal(self, number: int, registers: Registers, runs_handler: bool) -> int:
        if runs_handler:
            self.attempts.enter_handler()
        return number

    def stretch(self) -> int:
        return self.thread.resumed_at if is_in_own_code(self.thread) else 0

    def syscall_rewound(self, name: str, result: int) -> None:
        self.attempts.rewind(name, result)

    def syscall_settled(self, name: str, result: int) -> None:
        self.attempts.settle_interrupted(name, result)
