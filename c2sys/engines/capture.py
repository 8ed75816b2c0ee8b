"""Reading what the analyses need of a syscall, while its thread is stopped at it."""

from collections.abc import Callable, Sequence
from functools import partial
from time import monotonic_ns

from c2sys.arch import cpu
from c2sys.base.words import signed
from c2sys.engines.attempts import OpenSyscall
from c2sys.linux import procfs, ptrace
from c2sys.protocol.request import Request
from c2sys.records import SLOW_SYSCALL, Caller, Frame, Invocation, Needs, Sink, Stack, Syscalls
from c2sys.syscalls import arguments, files
from c2sys.syscalls.files import Access, Files, PathFilter
from c2sys.syscalls.results import READS
from c2sys.syscalls.selection import parse_selection
from c2sys.syscalls.sockets import Sockets
from c2sys.syscalls.waits import SHORTEST_WAIT, WAIT_FOR_A_PEER, is_wait
from c2sys.tracee.tasks import Thread

EXECS = ("execve", "execveat")
_NO_WAITS = (*EXECS, "exit", "exit_group")


class Capture:
    """Makes the records of single syscalls, for the ptrace engine and for what the agent cannot see."""

    def __init__(self, request: Request, needs: Needs) -> None:
        self._selection = parse_selection(request.syscalls)
        self.path_filter = PathFilter(request.paths) if request.paths else None
        self.counts_all = request.syscalls is None and self.path_filter is None
        self._needs_files = Needs.FILES in needs
        self._needs_arguments = Needs.ARGUMENTS in needs
        self._explains_slow = request.explains_time
        self.sockets = Sockets()
        is_surveyed = request.is_command and Needs.EVERY_SYSCALL in needs
        self._awaits_exec = is_surveyed and not request.paths and "execve" in self._selection

    def count_first_exec(self, thread: Thread | None, sink: Sink) -> None:
        """Count the exec that has started a command, as strace does. Its stack is c2sys's own."""
        if thread and self._awaits_exec:
            self._awaits_exec = False
            sink.add_syscalls(Syscalls("execve", _after_exec(thread), stacks=[Stack((Frame("[exec]"),))], result=0))

    @staticmethod
    def count_exec(record: Syscalls | None, thread: Thread, start: int, sink: Sink) -> None:
        """Count a survey's syscall in which a thread has ended, if it is an exec. That returns, in the new program."""
        if record and record.name in EXECS and not thread.space.is_leaving:
            record.caller, record.time_ns, record.result = _after_exec(thread), max(thread.stopped_at - start, 0), 0
            sink.add_syscalls(record)

    def send_open_wait(self, record: Syscalls, thread: Thread, start: int, first_argument: int, sink: Sink) -> None:
        """Send a survey's syscall that has been under way since `start`. The thread may be gone."""
        elapsed = max(monotonic_ns() - start, 0)
        if record.name in _NO_WAITS:
            return
        wait = Syscalls(record.name, record.caller, (), record.stacks, time_ns=elapsed)
        path = files.descriptor_path(thread.tid, first_argument)
        wait.is_wait = is_wait(wait.name, path) or (wait.name in WAIT_FOR_A_PEER and not path)
        if path and wait.is_wait and wait.name in READS:
            wait.waited_on = self.sockets.describe(thread.process.pid, thread.tid, signed(first_argument, 32))
        sink.add_open_wait(wait)

    def is_counted(self, name: str, thread: Thread) -> bool:
        """Say whether -e and -P select the syscall that a thread is entering. Only -P needs it to be stopped."""
        if name not in self._selection or self.path_filter is None:
            return name in self._selection
        return any(self.path_filter.matches(access.file) for access in self._accesses(name, thread))

    def _accesses(self, name: str, thread: Thread) -> list[Access]:
        if name not in files.LAYOUTS:
            return []
        return self._files(thread).accesses(name, ptrace.syscall_arguments(thread.tid))

    def _files(self, thread: Thread) -> Files:
        return Files(thread.tid, thread.space.memory, partial(self.sockets.describe, thread.process.pid, thread.tid))

    def explain_if_slow(self, syscall: OpenSyscall, thread: Thread, stacks: Callable[[], Sequence[Stack]]) -> None:
        """Give a syscall that the thread is leaving its stacks and its file, if it is among a call's longest."""
        time = syscall.earlier + syscall.elapsed + thread.stopped_at - syscall.running_since
        if time >= SLOW_SYSCALL and self._explains_slow and any(time > call.shortest for call in syscall.calls):
            syscall.stacks = (syscall.record and syscall.record.stacks) or syscall.stacks or stacks()
            second = ptrace.registers(thread.tid)[cpu.syscall_arguments[1]]
            syscall.file = self._files(thread).subject(syscall.name, (syscall.first_argument, second))

    def begin(
        self, syscall: OpenSyscall, thread: Thread, caller: Caller, stacks: Sequence[Stack], depth: int = 0
    ) -> Syscalls:
        """Give a record to the syscall that the thread is entering."""
        syscall.record = record = Syscalls(syscall.name, caller, syscall.calls, stacks)
        if self._needs_files:
            record.files = self._accesses(syscall.name, thread)
        if self._needs_arguments:
            values = ptrace.syscall_arguments(thread.tid)
            captured = arguments.capture(syscall.name, values, thread.tid, thread.space.memory)
            record.invocation = Invocation(captured, thread.stopped_at, depth)
        for call in syscall.calls:
            call.unsettled.add(record)
        return record

    def note_opened(self, syscall: OpenSyscall, thread: Thread, result: int) -> None:
        record = syscall.record
        if record and record.files and record.name in files.OPENS and result >= 0:
            opened = self.sockets.describe(thread.process.pid, thread.tid, result)
            record.files = [record.files[0]._replace(opened=opened if opened.path else None)]

    def end(self, syscall: OpenSyscall, thread: Thread, result: int) -> None:
        """Look at the descriptors of a syscall that the thread is leaving, before it can close them."""
        record = syscall.record
        self.note_opened(syscall, thread, result)
        elapsed = syscall.elapsed + thread.stopped_at - syscall.running_since
        if record and not (syscall.calls or record.is_wait) and elapsed > SHORTEST_WAIT:
            record.is_wait = is_wait(syscall.name, files.descriptor_path(thread.tid, syscall.first_argument))
            if record.is_wait and syscall.name in READS:
                descriptor = signed(syscall.first_argument, 32)
                record.waited_on = self.sockets.describe(thread.process.pid, thread.tid, descriptor)


def _after_exec(thread: Thread) -> Caller:
    pid = thread.process.pid
    name = procfs.name(pid)
    return Caller(pid, pid, name, name)
