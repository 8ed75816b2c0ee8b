"""Counting the syscalls of a thread that is in a call."""

import errno
from collections.abc import Callable
from dataclasses import dataclass

from c2sys.arch import syscall_numbers
from c2sys.arch.interface import Registers
from c2sys.base.words import signed
from c2sys.engines.interface import Call, Run
from c2sys.engines.ptrace.calls import Calls
from c2sys.engines.ptrace.space import CallStack, Frame, SpaceState
from c2sys.engines.rules import MOST_INTERRUPTED
from c2sys.linux import ptrace
from c2sys.linux.ptrace import SyscallInfo
from c2sys.protocol.messages import SyscallEnded
from c2sys.report.tally import SyscallCount
from c2sys.syscalls import arguments
from c2sys.syscalls.selection import parse_selection
from c2sys.tracee.restarts import RESTARTING
from c2sys.tracee.tasks import Thread

MOST_DETAILS = 1000
_LARGEST_ERRNO = 4095
# After these, the thread's stack may be gone or overwritten, so they are counted before it is resumed.
_DESTRUCTIVE = frozenset({"exit", "exit_group", "execve", "execveat", "vfork", "clone", "clone3", "munmap"})
_SIGRETURNS = ("rt_sigreturn", "sigreturn")

# For --tree: the row of each open call for the path that leads to this syscall.
TreeRows = Callable[[SpaceState, set[CallStack], str, Registers], list[SyscallCount]]


@dataclass(eq=False, slots=True)
class Syscall:
    """A syscall that has begun."""

    name: str
    # Where it was made, by which it is known when the kernel runs it again.
    pc: int
    sp: int
    calls: list[Call]
    # Each row that it has been counted in, and that its error and time go to.
    rows: list[SyscallCount]
    running_since: int
    elapsed: int = 0
    # Only if it is to be shown: all but its result and time.
    event: SyscallEnded | None = None


class Syscalls:
    """Charges each syscall of one thread to the calls that are open."""

    def __init__(self, thread: Thread, state: SpaceState, calls: Calls, run: Run, tree_rows: TreeRows | None) -> None:
        self._thread, self._state, self._calls, self._tree_rows = thread, state, calls, tree_rows
        request = self._request = run.request
        self._resume, self._events = run.tasks.resume, run.sink.events
        self._selection = None if request.syscalls is None else parse_selection(request.syscalls)
        self._is_streamed = request.flow or request.timeline
        self._is_shown = request.verbose or self._is_streamed
        self._is_slow = self._is_shown or tree_rows is not None
        self.current: Syscall | None = None
        self._last: Syscall | None = None
        self._interrupted: list[Syscall] = []
        calls.before_end = self._settle_within

    def on_entry(self, info: SyscallInfo) -> None:
        """The thread must stop again before it runs any code, so most of this can follow its resume."""
        thread, calls, (_, architecture, pc, sp, number) = self._thread, self._calls, info
        name = syscall_numbers.NATIVE.get(number) if architecture != syscall_numbers.AUDIT_ARCH_I386 else None
        name = name or syscall_numbers.name_of(signed(number, 32), architecture == syscall_numbers.AUDIT_ARCH_I386)
        # Slow work after the resume would be taken for the syscall's own time.
        if self._is_slow or calls.context_stack or name in _DESTRUCTIVE:
            syscall = self.current = self._begin(name, pc, sp)
            if name == "exit":  # A leader's death is reported only after that of all its threads.
                calls.end_all(calls.stack)
            self._resume(thread)
        else:
            self._resume(thread)
            syscall = self.current = self._begin(name, pc, sp)
        syscall.running_since = thread.resumed_at
        if calls.ended:
            calls.deliver()

    def on_exit(self, info: SyscallInfo) -> None:
        thread, syscall, result = self._thread, self.current, info.value
        self._resume(thread)
        if syscall is None:
            return
        self.current, self._last = None, syscall
        syscall.elapsed += thread.stopped_at - syscall.running_since
        if syscall.name in _SIGRETURNS:
            self._leave_handler(syscall, info)
        elif result in RESTARTING:
            self._keep_for_restart(syscall)
        else:
            self._settle(syscall, result)

    def rewind(self, name: str, result: int) -> None:
        """A syscall that has ended is to run again."""
        syscall, self.current = self.current, None
        if syscall:
            syscall.elapsed += self._thread.stopped_at - syscall.running_since
        elif (
            self._last and self._last.name == name and self._last not in self._interrupted and self._calls.stack.frames
        ):
            syscall = self._last  # Its time so far, and its line, have been delivered.
            syscall.elapsed, syscall.event = 0, None
            for row in syscall.rows:
                row.errors -= result < 0
        if syscall:
            self._keep_for_restart(syscall)

    def settle_interrupted(self, name: str, result: int) -> None:
        if self._interrupted and self._interrupted[-1].name == name:
            self._settle(self._interrupted.pop(), result)

    def _keep_for_restart(self, syscall: Syscall) -> None:
        self._interrupted.append(syscall)
        if len(self._interrupted) > MOST_INTERRUPTED:
            self._settle(self._interrupted.pop(0), -errno.EINTR)

    def _begin(self, name: str, pc: int, sp: int) -> Syscall:
        if self._interrupted:
            last = self._interrupted[-1]
            if last.pc == pc and last.sp == sp and name in (last.name, "restart_syscall"):
                return self._interrupted.pop()
        # Reading the stack is dear. A frame that goes unnoticed now is warned of later.
        if self._last is None or self._last.sp != sp:
            self._calls.check_frames(sp)
        stack = self._calls.stack
        calls = stack.calls
        if self._calls.context_stack and (context_stack := self._calls.running_context()):
            stack, calls = context_stack, context_stack.calls + calls
        if self._selection is not None and name not in self._selection:
            calls = []
        syscall = Syscall(name, pc, sp, calls, [], 0)
        for call in calls:
            row = call.syscalls.get(name) or call.syscalls.setdefault(name, SyscallCount())
            row.count += 1
            syscall.rows.append(row)
        if calls and self._is_slow:
            self._explain(syscall, stack)
        return syscall

    def _explain(self, syscall: Syscall, stack: CallStack) -> None:
        thread, name = self._thread, syscall.name
        if self._tree_rows:
            for row in self._tree_rows(self._state, {stack, self._calls.stack}, name, ptrace.registers(thread.tid)):
                row.count += 1
                syscall.rows.append(row)
        if self._is_shown:
            syscall.event = SyscallEnded(
                pid=thread.process.pid,
                tid=thread.tid,
                depth=len(stack.frames),
                name=name,
                arguments=arguments.capture(
                    name, ptrace.syscall_arguments(thread.tid), thread.tid, thread.space.memory
                ),
                result=None,
                start=thread.stopped_at,
                elapsed=0,
                goroutine=stack.context,
            )

    def _leave_handler(self, syscall: Syscall, info: SyscallInfo) -> None:
        """sigreturn has no result of its own: the register holds whatever the interrupted code had."""
        self._settle(syscall, 0)
        self._calls.stack.leave_handler()
        if self._interrupted and (self._interrupted[-1].pc, self._interrupted[-1].sp) == (info.pc, info.sp):
            self._settle(self._interrupted.pop(), info.value)

    def _settle_within(self, frame: Frame) -> None:
        """A call may end with a syscall under way: its thread has gone, or a handler has jumped out."""
        self._last = None
        if self._interrupted:
            for syscall in [each for each in self._interrupted if any(call in each.calls for call in frame.calls)]:
                self._interrupted.remove(syscall)
                self._settle(syscall, -errno.EINTR)
        if (running := self.current) and any(call in running.calls for call in frame.calls):
            self.current = None
            running.elapsed += max(self._thread.stopped_at - running.running_since, 0) if running.running_since else 0
            self._settle(running, None)

    def _settle(self, syscall: Syscall, result: int | None) -> None:
        has_failed = result is not None and -_LARGEST_ERRNO <= result < 0
        for row in syscall.rows:
            row.errors += has_failed
            row.time_ns += syscall.elapsed
        if syscall.event:
            self._show(syscall.event._replace(result=result, elapsed=syscall.elapsed), syscall.calls)

    def _show(self, event: SyscallEnded, calls: list[Call]) -> None:
        if self._is_streamed:
            self._events.append(event)
        if self._request.verbose:
            for call in calls:
                if len(call.details) < MOST_DETAILS:
                    call.details.append(event)
