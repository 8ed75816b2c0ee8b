"""Counting the syscalls of threads that are in a call."""

import errno
from functools import lru_cache
from typing import TYPE_CHECKING

from c2sys.arch import syscall_numbers
from c2sys.base.words import signed
from c2sys.engines.ptrace.calls import Calls
from c2sys.engines.ptrace.state import Frame, Syscall, ThreadState
from c2sys.linux import ptrace
from c2sys.linux.ptrace import SyscallInfo
from c2sys.protocol.messages import SyscallEnded
from c2sys.report.tally import SyscallCount
from c2sys.syscalls.selection import parse_selection
from c2sys.tracee.tasks import Tasks
from c2sys.tracer.recorder import Recorder

if TYPE_CHECKING:
    from c2sys.engines.ptrace.tree import Tree

MOST_DETAILS = 1000
_LARGEST_ERRNO = 4095
# The kernel's own results for a syscall that it will run again, unless a handler prevents that.
_RESTARTING = (-512, -513, -514, -516)
_MOST_INTERRUPTED = 32
# After these, the thread's stack may be gone or overwritten, so they are counted before it is resumed.
_DESTRUCTIVE = frozenset({"exit", "exit_group", "execve", "execveat", "vfork", "clone", "clone3", "munmap"})


@lru_cache(1024)
def _name_of(number: int, architecture: int) -> str:
    return syscall_numbers.name_of(signed(number, 32), architecture == syscall_numbers.AUDIT_ARCH_I386)


class Syscalls:
    def __init__(self, tasks: Tasks, recorder: Recorder) -> None:
        self._resume = tasks.resume
        self._request, self._events = recorder.request, recorder.outbox.events
        self.calls = Calls(recorder, self._settle_within)
        self._selection = parse_selection(self._request.syscalls)
        self._is_streamed = self._request.flow or self._request.timeline
        self._is_described = self._request.verbose or self._is_streamed
        self._tree: Tree | None = None
        if self._request.tree:
            from c2sys.engines.ptrace import tree

            self._tree = tree.Tree()
        if self._is_described:
            from c2sys.syscalls.arguments import capture

            self._describe = capture

    def on_entry(self, state: ThreadState, info: SyscallInfo) -> None:
        """The thread must stop again before it runs any code, so most of this can follow its resume."""
        thread = state.thread
        name = _name_of(info.value, info.architecture)
        # Slow work after the resume would be taken for the syscall's own time.
        if self._is_described or self._tree or state.goroutine or name in _DESTRUCTIVE:
            self._begin(state, info, name)
            if name == "exit":  # A leader's death is reported only after that of all its threads.
                self.calls.end_all(state, state.stack)
            self._resume(thread)
        else:
            self._resume(thread)
            self._begin(state, info, name)
        if state.syscall:
            state.syscall.running_since = thread.resumed_at
        if self.calls.ended:
            self.calls.add_up()

    def on_exit(self, state: ThreadState, info: SyscallInfo) -> None:
        thread, syscall = state.thread, state.syscall
        self._resume(thread)
        if syscall is None:
            return
        if syscall.name in ("rt_sigreturn", "sigreturn"):
            self._leave_handler(state, syscall, info)
        elif info.value in _RESTARTING:
            self.suspend(state)
        else:
            state.syscall = None
            syscall.elapsed += thread.stopped_at - syscall.running_since
            self._settle(state, syscall, info.value)

    def suspend(self, state: ThreadState) -> None:
        """The syscall has been interrupted, and may run again."""
        syscall, state.syscall = state.syscall, None
        if syscall:
            syscall.elapsed += state.thread.stopped_at - syscall.running_since
            state.interrupted.append(syscall)
            if len(state.interrupted) > _MOST_INTERRUPTED:
                self._settle(state, state.interrupted.pop(0), -errno.EINTR)

    def settle_interrupted(self, state: ThreadState, name: str, result: int) -> None:
        if state.interrupted and state.interrupted[-1].name == name:
            self._settle(state, state.interrupted.pop(), result)

    def _begin(self, state: ThreadState, info: SyscallInfo, name: str) -> None:
        last = state.interrupted[-1] if state.interrupted else None
        if last and (last.pc, last.sp) == (info.pc, info.sp) and name in (last.name, "restart_syscall"):
            state.syscall = state.interrupted.pop()
            return
        self.calls.check_frames(state, info.sp)
        stack, calls = state.stack, state.stack.calls
        if state.goroutine and (goroutine := self.calls.running_goroutine(state)):
            stack, calls = goroutine, goroutine.calls + calls
        if self._request.syscalls is not None and name not in self._selection:
            calls = []
        rows = [call.syscalls.get(name) or call.syscalls.setdefault(name, SyscallCount()) for call in calls]
        if calls and self._tree:
            rows += self._tree.rows(state, stack, name, ptrace.registers(state.thread.tid))
        for row in rows:
            row.count += 1
        now = state.thread.stopped_at
        state.syscall = Syscall(name, info.pc, info.sp, calls, rows, now, now)
        if calls and self._is_described:
            state.syscall.stack = stack
            state.syscall.arguments = self._describe(
                name, ptrace.syscall_arguments(state.thread.tid), state.thread.tid, state.thread.space.memory
            )

    def _leave_handler(self, state: ThreadState, syscall: Syscall, info: SyscallInfo) -> None:
        """sigreturn has no result of its own: the register holds whatever the interrupted code had."""
        state.syscall = None
        syscall.elapsed += state.thread.stopped_at - syscall.running_since
        self._settle(state, syscall, 0)
        stack = state.stack
        stack.handlers = max(stack.handlers - 1, 0)
        state.signal_time = 0
        if state.interrupted and (state.interrupted[-1].pc, state.interrupted[-1].sp) == (info.pc, info.sp):
            self._settle(state, state.interrupted.pop(), info.value)

    def _settle_within(self, state: ThreadState, frame: Frame) -> None:
        """A call is ending with a syscall under way: its thread has gone, or a handler has jumped out."""
        for syscall in [each for each in state.interrupted if any(call in each.calls for call in frame.calls)]:
            state.interrupted.remove(syscall)
            self._settle(state, syscall, -errno.EINTR)
        if (running := state.syscall) and any(call in running.calls for call in frame.calls):
            state.syscall = None
            running.elapsed += max(state.thread.stopped_at - running.running_since, 0)
            self._settle(state, running, None)

    def _settle(self, state: ThreadState, syscall: Syscall, result: int | None) -> None:
        failed = result is not None and -_LARGEST_ERRNO <= result < 0
        for row in syscall.rows:
            row.errors += failed
            row.time_ns += syscall.elapsed
        if syscall.stack:
            event = SyscallEnded(
                state.thread.process.pid,
                state.thread.tid,
                len(syscall.stack.frames),
                syscall.name,
                syscall.arguments,
                result,
                syscall.start,
                syscall.elapsed,
                syscall.stack.goroutine,
            )
            if self._is_streamed:
                self._events.append(event)
            for call in syscall.calls if self._request.verbose else ():
                if len(call.details) < MOST_DETAILS:
                    call.details.append(event)
