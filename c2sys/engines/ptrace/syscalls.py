"""Counting the syscalls of a thread that is in a call."""

import errno
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from c2sys.arch import syscall_numbers
from c2sys.base.words import signed
from c2sys.engines.attempts import SIGRETURNS, Attempts, Begun
from c2sys.engines.interface import Call, Path, Run
from c2sys.engines.ptrace.calls import Calls
from c2sys.engines.ptrace.space import CallStack, Frame, SpaceState
from c2sys.linux import ptrace
from c2sys.linux.ptrace import SyscallInfo
from c2sys.protocol.messages import SyscallEnded
from c2sys.report.files import FileSyscall, FileTally
from c2sys.report.sums import Cost, Costs, SyscallCount
from c2sys.report.table import CAPS
from c2sys.syscalls import arguments, files
from c2sys.syscalls.results import is_error
from c2sys.syscalls.selection import parse_selection
from c2sys.tracee.tasks import FOR_ENGINE, Thread

if TYPE_CHECKING:  # For start-up time.
    from c2sys.engines.ptrace.tree import CallPaths

MOST_DETAILS = 1000
# After these, the thread's stack may be gone or overwritten, so they are counted before it is resumed.
_DESTRUCTIVE = frozenset({"exit", "exit_group", "execve", "execveat", "vfork", "clone", "clone3", "munmap"})

# For --tree: makes, for one thread, what finds the path from each of its open calls to a syscall.
TreeRows = Callable[[SpaceState], "CallPaths"]


@dataclass(eq=False, slots=True)
class Syscall(Begun):
    """A syscall that has begun in a call."""

    calls: Sequence[Call] = ()
    # Each row that it has been counted in, and that its result and time go to.
    rows: Sequence[SyscallCount] = ()
    # With --tree, its path from each call. With --files, what it is about, and what it has opened.
    paths: Sequence[Path] = ()
    accesses: list[files.Access] | None = None
    opened: str = ""
    # Only if it is to be shown: all but its result and time.
    event: SyscallEnded | None = None


class Syscalls(Attempts[Syscall]):
    """Charges each syscall of one thread to the calls that are open."""

    def __init__(self, thread: Thread, state: SpaceState, calls: Calls, run: Run, tree_rows: TreeRows | None) -> None:
        super().__init__(thread)
        self._calls, self._find_paths = calls, tree_rows(state) if tree_rows else None
        request = self._request = run.request
        self._resume, self._events = run.tasks.resume, run.sink.events
        self._selection = None if request.syscalls is None else parse_selection(request.syscalls)
        self._is_streamed = request.flow or request.timeline
        self._is_shown = request.verbose or self._is_streamed
        self._is_slow = self._is_shown or tree_rows is not None
        calls.before_end = self._settle_within

    def on_entry(self, info: SyscallInfo) -> None:
        """The thread must stop again before it runs any code, so most of this can follow its resume."""
        thread, calls, (_, architecture, pc, sp, number) = self._thread, self._calls, info
        name = syscall_numbers.NATIVE.get(number) if architecture != syscall_numbers.AUDIT_ARCH_I386 else None
        name = name or syscall_numbers.name_of(signed(number, 32), architecture == syscall_numbers.AUDIT_ARCH_I386)
        if name == "rt_sigreturn" and self._ends_last_call(pc, sp):
            return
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

    def _ends_last_call(self, pc: int, sp: int) -> bool:
        """At a sigreturn. If so, the thread has been resumed."""
        self._calls.end_handler(pc, sp)
        if self._thread.syscall_stops & FOR_ENGINE:
            return False
        self._resume(self._thread)
        self._calls.deliver()
        return True

    def on_exit(self, info: SyscallInfo) -> None:
        syscall = self.current
        if syscall and syscall.accesses and syscall.name in files.OPENS and info.value >= 0:
            syscall.opened = files.descriptor_path(self._thread.tid, info.value)
        self._resume(self._thread)
        if syscall:
            self._end_attempt(syscall, info)
            if syscall.name in SIGRETURNS:
                self._calls.stack.leave_handler()

    def frame_names(self) -> tuple[str, ...]:
        """The stopped thread's stack, if there is to be a tree."""
        return self._find_paths.whole_path(ptrace.registers(self._thread.tid)).names if self._find_paths else ()

    def rewind(self, name: str, result: int) -> None:
        if not self._calls.stack.calls:  # The thread may have made syscalls that were not seen.
            self._last = None
        super().rewind(name, result)

    def _begin(self, name: str, pc: int, sp: int) -> Syscall:
        if self._interrupted and (again := self._run_again(name, pc, sp)):
            return again
        # Reading the stack is dear. A frame that goes unnoticed now is warned of later.
        if self._last is None or self._last.sp != sp:
            self._calls.check_frames(sp)
        stack = self._calls.stack
        calls = stack.calls
        if self._calls.context_stack and (context_stack := self._calls.running_context()):
            stack, calls = context_stack, context_stack.calls + calls
        if self._selection is not None and name not in self._selection:
            calls = []
        rows = []
        for call in calls:
            row = call.syscalls.get(name) or call.syscalls.setdefault(name, SyscallCount())
            row.count += 1
            rows.append(row)
        syscall = Syscall(name, pc, sp, 0, 0, calls, rows)
        if calls and self._is_slow:
            self._explain(syscall, calls, stack)
        return syscall

    def _explain(self, syscall: Syscall, calls: list[Call], stack: CallStack) -> None:
        thread, name, memory = self._thread, syscall.name, self._thread.space.memory
        if self._find_paths:
            syscall.paths = self._find_paths(calls, {stack, self._calls.stack}, ptrace.registers(thread.tid))
            for call, path in zip(calls, syscall.paths, strict=True):
                call.paths = call.paths or Costs(CAPS["stacks"], Cost)
                call.paths.add((path, name), 1)
        if self._request.files and files.is_about_files(name):
            syscall.accesses = files.accesses(name, ptrace.syscall_arguments(thread.tid), thread.tid, memory)
        if self._is_shown:
            syscall.event = SyscallEnded(
                pid=thread.process.pid,
                tid=thread.tid,
                depth=stack.depth,
                name=name,
                arguments=arguments.capture(name, ptrace.syscall_arguments(thread.tid), thread.tid, memory),
                result=None,
                start=thread.stopped_at,
                elapsed=0,
                goroutine=stack.context,
            )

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
        for row in syscall.rows:
            row.time_ns += syscall.elapsed
            if result:
                row.add_result(syscall.name, result)
        if syscall.paths:
            self._add_to_paths(syscall, result, 1)
        if syscall.event:
            self._show(syscall.event._replace(result=result, elapsed=syscall.elapsed), syscall.calls)

    def _unsettle(self, syscall: Syscall, result: int) -> None:
        syscall.event = None  # Its line has been delivered.
        for row in syscall.rows:
            row.add_result(syscall.name, result, -1)
        if syscall.paths:
            self._add_to_paths(syscall, result, -1)

    def _add_to_paths(self, syscall: Syscall, result: int | None, times: int) -> None:
        name, pid = syscall.name, self._thread.process.pid
        for call, path in zip(syscall.calls, syscall.paths, strict=True):
            if call.paths:
                call.paths.add((path, name) if (path, name) in call.paths.rows else None, 0, syscall.elapsed)
            if syscall.accesses:
                call.files = call.files or FileTally()
                ended = FileSyscall(pid, name, syscall.accesses, result, syscall.elapsed, syscall.opened)
                call.files.add(ended, path.names, times)

    def _show(self, event: SyscallEnded, calls: Sequence[Call]) -> None:
        if self._is_streamed:
            self._events.append(event)
        if self._request.verbose and (not self._request.failed_only or is_error(event.result or 0)):
            for call in calls:
                if len(call.details) < MOST_DETAILS:
                    call.details.append(event)
