"""Counting a thread's syscalls from its stops, so that one which the kernel or c2sys runs again counts once.

The ptrace engine counts every syscall with this, and the inline engine those that have no probes.
"""

import errno
from collections.abc import Sequence
from dataclasses import dataclass

from c2sys.engines.rules import MOST_INTERRUPTED
from c2sys.linux.ptrace import SyscallInfo
from c2sys.records import Call, Sink, Stack, Syscalls, TimedSyscall
from c2sys.report.model import Signed
from c2sys.report.sums import SyscallCount
from c2sys.syscalls.files import File
from c2sys.syscalls.results import LARGEST_ERRNO
from c2sys.tracee.restarts import RESTARTING
from c2sys.tracee.tasks import Thread

SIGRETURNS = ("rt_sigreturn", "sigreturn")


@dataclass(eq=False, slots=True)
class OpenSyscall:
    """Follows one syscall from its first attempt to its final result."""

    name: str
    # Where it was made, by which it is known when the kernel runs it again.
    pc: int
    sp: int
    # The calls that it counts for, and its row in each, which its result and its time go to.
    calls: Sequence[Call] = ()
    rows: Sequence[SyscallCount] = ()
    # What is sent once it has ended, if any analysis wants that.
    record: Syscalls | None = None
    # When its present attempt began, and the time of the earlier ones.
    running_since: int = 0
    elapsed: int = 0
    # When its first attempt began, once that has ended.
    began: int = 0
    # The time of attempts that were taken for its last, and has been counted.
    earlier: int = 0
    # This names the file of a slow one. On aarch64 the result takes its register.
    first_argument: int = 0
    # If it has been slow, its stack in each of its calls, and its file.
    stacks: Sequence[Stack] = ()
    file: File | None = None
    # A signal handler has broken it, and has not returned.
    is_under_handler: bool = False
    # What stands as its result if it is interrupted, and does not run again.
    result: int | None = -errno.EINTR
    is_settled: bool = False

    def add_attempt(self, end: int) -> None:
        """Count the time of the present attempt, which has ended then."""
        self.began = self.began or self.running_since
        self.elapsed += end - self.running_since


def counted_syscall(name: str, pc: int, sp: int, calls: Sequence[Call]) -> OpenSyscall:
    """Count a new syscall for these calls. It belongs to them from its entry, even if it never returns."""
    rows = []
    for call in calls:
        row = call.syscalls.get(name) or call.syscalls.setdefault(name, SyscallCount())
        row.count += 1
        rows.append(row)
    return OpenSyscall(name, pc, sp, calls, rows)


def amend(calls: Sequence[Call], name: str, count: int, result: int, sign: int, time_ns: int = 0) -> None:
    """Correct what the core has of a syscall: add to its count, and add its result, or with -1 take that back."""
    for call in calls:
        row = call.syscalls.setdefault(name, SyscallCount())
        row.count += count
        row.time_ns += time_ns
        row.add_result(name, -errno.EINTR if result in RESTARTING else result, sign)


class Attempts:
    """Joins the attempts at each syscall of one thread, and settles the syscall with its final result."""

    def __init__(self, thread: Thread, sink: Sink) -> None:
        self._thread = thread
        self._sink = sink
        # The syscall that the thread is in, and the one before, unless it may have made others unseen since.
        self.current: OpenSyscall | None = None
        self.last: OpenSyscall | None = None
        # Those that have been broken and may run again, the outermost first.
        self.interrupted: list[OpenSyscall] = []

    def run_again(self, name: str, pc: int, sp: int) -> OpenSyscall | None:
        """Return the interrupted syscall of which this entry is another attempt, if it is one."""
        last = self.interrupted[-1] if self.interrupted else None
        if not (last and last.pc == pc and last.sp == sp and name in (last.name, "restart_syscall")):
            return None
        self.interrupted.pop()
        if last.is_under_handler:  # That has jumped out, and the program makes a new syscall from the same place.
            self._settle(last, -errno.EINTR)
            return None
        return last

    def end_attempt(self, syscall: OpenSyscall, info: SyscallInfo) -> None:
        """Settle the syscall that the thread is leaving, unless the kernel may run it again."""
        self.current, self.last = None, syscall
        syscall.add_attempt(self._thread.stopped_at)
        if syscall.name in SIGRETURNS:
            # It has no result of its own: the register holds whatever the interrupted code had.
            self._settle(syscall, 0)
            self._leave_handler(info)
        elif info.value in RESTARTING:
            self._keep_for_restart(syscall)
        else:
            self._settle(syscall, info.value)

    def enter_handler(self) -> None:
        for syscall in self.interrupted:
            syscall.is_under_handler = True

    def _leave_handler(self, info: SyscallInfo) -> None:
        """Settle the syscall that a handler has broken, unless its sigreturn has put the pc back on it."""
        broken = next((each for each in reversed(self.interrupted) if each.sp == info.sp), None)
        if broken is None:
            return
        while self.interrupted[-1] is not broken:  # The handler made these, and a jump has left them.
            self.give_up(self.interrupted[-1])
        broken.is_under_handler = False
        if broken.pc == info.pc:
            self._settle(self.interrupted.pop(), info.value)

    def rewind(self, name: str, result: int) -> None:
        """Expect another attempt at a syscall that has just given this result, since c2sys will run it again."""
        syscall, self.current = self.current, None
        if syscall:
            syscall.add_attempt(self._thread.stopped_at)
        elif self.last and self.last.name == name and self.last not in self.interrupted:
            syscall = self.last
            self._take_back(syscall, result)
        if syscall:
            self._keep_for_restart(syscall)

    def settle_interrupted(self, name: str, result: int) -> None:
        """Settle a syscall that was to run again, and has been given this result instead."""
        if self.interrupted and self.interrupted[-1].name == name:
            self._settle(self.interrupted.pop(), result)

    def settle_within(self, calls: Sequence[Call]) -> None:
        """Settle the syscalls of calls that end while those are under way: the thread has gone, or has jumped out."""
        self.last = None
        for syscall in self.interrupted.copy():
            if any(call in syscall.calls for call in calls):
                self.give_up(syscall)
        if (running := self.current) and any(call in running.calls for call in calls):
            self.current = None
            running.elapsed += max(self._thread.stopped_at - running.running_since, 0) if running.running_since else 0
            self._settle(running, None)

    def fail_interrupted(self) -> None:
        """Settle every interrupted syscall as failed, since none of them can run again."""
        while self.interrupted:
            self.give_up(self.interrupted[-1])

    def give_up(self, syscall: OpenSyscall) -> None:
        """Settle an interrupted syscall that will not run again, unless that has been done."""
        if syscall in self.interrupted:
            self.interrupted.remove(syscall)
            self._settle(syscall, syscall.result)

    def _keep_for_restart(self, syscall: OpenSyscall) -> None:
        self.interrupted.append(syscall)
        if len(self.interrupted) > MOST_INTERRUPTED:
            self.give_up(self.interrupted[0])

    def _settle(self, syscall: OpenSyscall, result: int | None) -> None:
        """Count how the syscall ended. The result is None if it never returned."""
        syscall.is_settled = True
        for row in syscall.rows:
            row.time_ns += syscall.elapsed
            if result:
                row.add_result(syscall.name, result)
        for call in syscall.calls if syscall.rows else ():
            if syscall.earlier + syscall.elapsed > call.shortest:
                self._note_longest(syscall, call, result)
        if record := syscall.record:
            for call in syscall.calls:
                call.unsettled.discard(record)
            self._send(record, 1, syscall.elapsed, result)

    def _note_longest(self, syscall: OpenSyscall, call: Call, result: int | None) -> None:
        time = syscall.earlier + syscall.elapsed
        offset = max((syscall.began or self._thread.stopped_at - time) - call.start, 0)
        stack = syscall.stacks[syscall.calls.index(call)] if syscall.stacks else None
        signed = None if result is None else Signed(result)
        call.note_longest(TimedSyscall(time, syscall.name, offset, signed, stack, syscall.file))

    def _take_back(self, syscall: OpenSyscall, result: int) -> None:
        """Undo what `_settle` has counted, but for the time."""
        for call in syscall.calls if syscall.rows else ():
            call.drop_longest(syscall.name, syscall.earlier + syscall.elapsed)
        syscall.earlier += syscall.elapsed
        syscall.elapsed = 0
        for row in syscall.rows:
            row.add_result(syscall.name, result, -1)
        if record := syscall.record:
            record.invocation = None  # Its line has been shown.
            self._send(record, -1, 0, result)
            for call in syscall.calls:
                call.unsettled.add(record)

    def _send(self, record: Syscalls, count: int, time_ns: int, result: int | None) -> None:
        record.count = count
        record.time_ns = time_ns
        record.error = -result if result and -LARGEST_ERRNO <= result < 0 else 0
        record.result = None if result is None or record.error else count * result
        if not self._thread.space.is_leaving:
            self._sink.add_syscalls(record)
