"""Counting with ptrace, for a while, the syscalls that the agent cannot see.

Those are the sigreturn that ends a handler, whose code must stay as it is, and any syscall instruction that has no
probe. They go into the tracer's own rows for each call. No probe runs as a signal handler begins or returns, either,
so the tracer then does to the stopped thread's record what the kernel does to its registers: it sets the syscall
under way aside, and later puts it back. For a read that has probes, and that a signal breaks:

1. The probe before it has counted it.
2. `enter_handler` sets it aside, and charges it with EINTR, which stands if the handler jumps out. If the read was yet
   to begin, its count is taken back instead.
3. The handler's own syscalls pass the probes, and `on_syscall_entry` counts its sigreturn.
4. `_go_on_with_syscall` undoes step 2, and the probe after the read sees its true result.

Where syscalls are explained, the read's stack and files are set aside and put back in the same steps. In a survey all
of this holds outside calls too.
"""

import errno
import signal
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from c2sys.arch import cpu, syscall_numbers
from c2sys.arch.interface import Registers
from c2sys.base.words import WORD_MASK, signed
from c2sys.engines.attempts import SIGRETURNS, Attempts, OpenSyscall, amend, counted_syscall
from c2sys.engines.core import layout as core
from c2sys.engines.core.numbering import syscall_name
from c2sys.engines.inline.agent.counters import NO_FUNCTION, Counters, OpenCall, calls_on
from c2sys.engines.inline.agent.layout import BEFORE_SWITCH, NOBODY
from c2sys.engines.inline.space import AgentSpace
from c2sys.linux import ptrace
from c2sys.linux.ptrace import SyscallInfo
from c2sys.records import Call, TimedSyscall
from c2sys.report.model import Signed
from c2sys.tracee.restarts import RESTARTING
from c2sys.tracee.tasks import Thread

if TYPE_CHECKING:
    from c2sys.engines.inline.explaining.stopped import Aside

_MOST_HANDLERS = 64
_GO_STACK_TOP = 8
# No probe tells a survey that a handler has jumped out. So after this many syscalls in one, the stack is looked at.
_SYSCALLS_BETWEEN_LOOKS = 16


class _Handler(NamedTuple):
    """Describes a signal handler that is running."""

    # The thread's last syscall. If the handler has broken it: the result that it has been charged with for now.
    syscall: core.Syscall | None = None
    result: int | None = None
    # How many handlers the core then knew of, with this one.
    level: int = 0
    # Where the thread was when the signal came.
    pc: int = 0
    # The syscall had been counted and was yet to begin, so that has been taken back.
    is_uncounted: bool = False
    # What explains the syscall.
    aside: "Aside | None" = None
    # How much time had been left out of the open calls' latency by then.
    left_out: int = 0
    # The tickets of the calls that were open then.
    tickets: frozenset[int] = frozenset()


class SlowPath:
    """Follows one thread through its signal handlers, and where it must, through each syscall of its calls."""

    def __init__(self, thread: Thread, space: AgentSpace, counters: Counters) -> None:
        self._thread = thread
        self._space = space
        self._counters = counters
        self._capture = space.run.capture
        self._is_survey = space.space.is_surveyed
        self.attempts = Attempts(thread, space.run.sink)
        self.walker = space.explainer.for_thread(thread, self.attempts) if space.explainer else None
        self._explainer = self.walker if counters.state.explains else None
        self._syscalls_in_handlers = 0
        self._handlers: list[_Handler] = []
        # One that has broken a syscall, while its sigreturn runs.
        self._returning: _Handler | None = None
        # When a syscall that had been broken last went on.
        self._restarted_at = 0
        self._is_following = False
        # How much of the thread's delay by stops has been reported.
        self._delay = 0
        # The agent has left its next syscall to the tracer, though that has a probe before it.
        self._is_taken_over = False
        # Its open calls are needed several times in a stop. They were found at this stop, with this many frames.
        self._found_calls: list[OpenCall] = []
        self._found_at = (0, 0)

    def is_needed(self) -> bool:
        """Say whether the thread must go on stopping at syscalls."""
        self._follow_if_needed()
        self._forget_left_handlers()
        awaits_result = self.attempts.current and self.attempts.current.record
        return bool(self._handlers or self._returning or awaits_result) or self._is_following

    @property
    def _follows_every_handler(self) -> bool:
        """Say whether a call may begin in a handler and outlast it, as with --until. A goroutine's never does."""
        return bool(self._space.run.request.until) and not self._space.has_go

    def _follow_if_needed(self) -> None:
        if self._counters.state.follows_calls and not self._is_following and self._is_counting():
            self.follow()

    def _is_counting(self) -> bool:
        """Say whether the thread's syscalls count just now. If so, it has a record."""
        if self._is_survey:
            state, threads = self._counters.state, self._counters.threads
            return bool(state.surveys) and threads.identify(self._thread, set(), may_map=False) != NOBODY
        return any(stack.depth for stack, _ in self.stacks())

    def follow(self) -> None:
        """Count the syscalls that have no probes, until the thread stops outside any call."""
        if not self._is_following:
            self._is_following = True
            self._delay = self._thread.delay
            self._counters.threads.set_followed(self._thread, True)
            self._space.note_following()

    def _forget_left_handlers(self) -> None:
        record = self._counters.threads.record_of(self._thread)
        if not (self._handlers or self._is_following):
            return
        if record and self._is_counting():
            left = 0
            while self._handlers and self._handlers[-1].level > record.stack.handler_count:
                self._give_up(self._handlers.pop())  # A jump has left it, or --until has ended its calls within it.
                left += 1
            if self._follows_every_handler and not record.stack.handler_count:
                self._handlers += [_Handler()] * left
            if self._is_survey and not (self._counters.state.follows_calls or self._has_syscall_of_its_own):
                self._stop_following()
        else:
            self._handlers = [_Handler()] * len(self._handlers) * self._follows_every_handler
            self.attempts.fail_interrupted()
            self.attempts.last = None
            self._is_taken_over = False
            self._stop_following()

    @property
    def _has_syscall_of_its_own(self) -> bool:
        """Say whether the tracer is counting a syscall of the thread, or is about to."""
        return bool(self._is_taken_over or self.attempts.current or self.attempts.interrupted)

    def _stop_following(self) -> None:
        self._is_following = False
        self._counters.threads.set_followed(self._thread, False)

    def _give_up(self, handler: _Handler) -> None:
        """Let the result stand that the syscall had as this handler began."""
        if handler.aside:
            self.attempts.give_up(handler.aside.syscall)

    def enter_handler(self, number: int, registers: Registers, was_at_probe: bool) -> None:
        """Set the syscall under way aside, with its result so far, which stands if the handler never returns."""
        # One that is dispatched to a SIGSYS handler never runs.
        is_dispatched = number == signal.SIGSYS and ptrace.is_dispatch(self._thread.tid)
        self._forget_left_handlers()
        self.attempts.enter_handler()
        if self._is_survey and len(self._handlers) >= _MOST_HANDLERS:
            self._give_up(self._handlers.pop(0))
        record = self._counters.threads.record_of(self._thread) if self._is_counting() else None
        if len(self._handlers) >= _MOST_HANDLERS:
            return
        if record is None:
            self._handlers += [_Handler()] * self._follows_every_handler
            return
        stack = record.stack
        syscall = core.Syscall.from_buffer_copy(record.syscall)
        if stack.depth and stack.handler_count < core.MOST_HANDLERS:
            stack.handlers[stack.handler_count] = signed(registers[cpu.sp])
            stack.handler_count += 1
        tickets = frozenset(call.frame.ticket for call in self._open_calls())
        handler = _Handler(
            syscall, None, stack.handler_count, registers[cpu.pc], left_out=self._left_out(), tickets=tickets
        )
        if record.in_syscall:
            record.in_syscall = 0
            result = None if is_dispatched else self._result_so_far(syscall, registers, was_at_probe)
            if result is None:
                self._amend(syscall, count=-1)
            else:
                self._amend(syscall, result=result, time_ns=self._cut_short(syscall, result))
            handler = handler._replace(result=result, is_uncounted=result is None and not is_dispatched)
            if result is not None and self._is_rewound(syscall, registers):  # If it fails, the kernel undoes that.
                handler = handler._replace(pc=handler.pc + len(cpu.syscall_instruction))
            if explainer := self._explainer:
                handler = handler._replace(aside=explainer.set_aside(self._open_calls(), syscall.start, result, number))
        self._handlers.append(handler)

    def _cut_short(self, syscall: core.Syscall, result: int | None) -> int:
        """Note the attempt that the thread was making among the longest syscalls, and return its time."""
        time = max(self._thread.stopped_at - syscall.start, 0)
        syscall.began = syscall.began if syscall.earlier else syscall.start
        syscall.earlier += time
        shown = None if result is None else Signed(-errno.EINTR if result in RESTARTING else result)
        for call in self._tracers_calls() if syscall.is_counted else ():
            offset = max(syscall.began - call.start, 0)
            call.note_longest(TimedSyscall(syscall.earlier, syscall_name(syscall.id), offset, shown))
        return time

    def _result_so_far(self, syscall: core.Syscall, registers: Registers, was_at_probe: bool) -> int | None:
        """Return the syscall's result, or None if it is yet to begin. It stays in its register up to the next probe."""
        pc = self._space.patches.in_program(registers[cpu.pc])
        if not (self._space.coverage.probe_before(syscall.pc) or syscall.pc) <= pc < syscall.pc:
            return signed(registers[cpu.result])
        is_broken = self._is_rewound(syscall, registers) and not was_at_probe
        return -errno.EINTR if is_broken or syscall.start == self._restarted_at else None

    def _is_rewound(self, syscall: core.Syscall, registers: Registers) -> bool:
        """Only aarch64 puts the pc back on a broken syscall before the signal's stop."""
        pc = self._space.patches.in_program(registers[cpu.pc])
        return cpu.syscall_register_set is not None and bool(pc == syscall.pc - len(cpu.syscall_instruction))

    def spill(self, call: core.Call) -> None:
        """Make room in a call's rows, unless one of them waits for the result of a syscall that is set aside."""
        if not self._handlers:
            self._counters.results.spill(call)

    def expect_sigreturn(self) -> None:
        """Await the sigreturn of a traced function that is itself a handler, and whose signal came outside any call."""
        self._forget_left_handlers()
        if not self._handlers:
            self._handlers.append(_Handler())

    def take_over_syscall(self) -> None:
        self._is_taken_over = True
        self.follow()

    def on_syscall_entry(self, info: SyscallInfo) -> None:
        self._follow_if_needed()
        name = syscall_numbers.name_of(signed(info.value, 32), info.architecture == syscall_numbers.AUDIT_ARCH_I386)
        record = self._counters.threads.record_of(self._thread)
        attempts = self.attempts
        attempts.current = attempts.last = None
        self._report_delay()
        if record and name == "rt_sigreturn":
            self._forget_left_handlers()
            self._leave_handler(record, info.sp)
            attempts.current = self._counted(name, info)
        elif record and self._is_following:
            self._count_if_unprobed(record, name, info)
        elif name == "rt_sigreturn":
            del self._handlers[-1:]
        if self._handlers and (self._is_survey or self._follows_every_handler):
            self._look_for_handlers()

    def _count_if_unprobed(self, record: core.Thread, name: str, info: SyscallInfo) -> None:
        attempts = self.attempts
        end = self._space.patches.in_program(info.pc)
        attempts.current = attempts.run_again(name, info.pc, info.sp)
        is_taken_over, self._is_taken_over = self._is_taken_over and not record.in_syscall, False
        if attempts.current or is_taken_over or self._space.coverage.probe_before(end) is None:
            if attempts.current is None and name != "restart_syscall":
                attempts.current = self._counted(name, info)
            if not record.in_syscall:  # A probe after it must not take it for one that was missed.
                record.syscall.pc = end

    def _counted(self, name: str, info: SyscallInfo) -> OpenSyscall:
        """Count the syscall that the thread is entering, if it is selected."""
        if not (self._is_counting() and self._capture.is_counted(name, self._thread)):
            return OpenSyscall(name, info.pc, info.sp)
        syscall = counted_syscall(name, info.pc, info.sp, self._tracers_calls())
        syscall.first_argument = info.first_argument
        if self._explainer:
            self._explainer.begin(syscall, self._open_calls())
        return syscall

    def _look_for_handlers(self) -> None:
        self._syscalls_in_handlers += 1
        is_due = self._syscalls_in_handlers % _SYSCALLS_BETWEEN_LOOKS == 0
        if is_due and self.walker and not self.walker.may_be_in_handler():
            while self._handlers:
                self._give_up(self._handlers.pop())

    def _report_delay(self) -> None:
        if self._is_following:
            delay, self._delay = self._thread.delay - self._delay, self._thread.delay
            for call in self._open_calls():
                for name in self._counters.results.names_of(call.record):
                    self._space.run.sink.add_tracing_time(name, delay)

    def on_syscall_exit(self, info: SyscallInfo) -> None:
        if self._returning:
            self._go_on_with_syscall(self._returning, info.pc)
            self._returning = None
        if syscall := self.attempts.current:
            syscall.running_since = self._thread.resumed_at
            self._capture.end(syscall, self._thread, info.value)
            if self.walker and syscall.name not in SIGRETURNS:
                self._capture.explain_if_slow(
                    syscall, self._thread, partial(self.walker.stacks_now, self._open_calls())
                )
            self.attempts.end_attempt(syscall, info)

    def send_open_wait(self, began: int) -> None:
        record = self._counters.threads.record_of(self._thread)
        if self._explainer and record and record.in_syscall:
            self._explainer.send_open_wait(max(record.syscall.start, began))
        elif self._explainer and not (record and record.syscall.start):
            self._explainer.send_wait_from_before(began)

    def end(self) -> None:
        """Settle the syscalls of a thread that has gone."""
        record = self._counters.threads.record_of(self._thread)
        if record is None or self._thread.space.is_leaving:
            return
        if record.in_syscall and self._is_survey:
            self.send_open_wait(0)
        if record.in_syscall:
            syscall = core.Syscall.from_buffer_copy(record.syscall)
            self._amend(syscall, time_ns=self._cut_short(syscall, None))
        if self._explainer:
            self._explainer.end(self._open_calls(), record.syscall.start if record.in_syscall else None)

    def first_argument(self, registers: Registers) -> int | None:
        pc = self._space.patches.in_program(registers[cpu.pc])
        return self._counters.threads.first_argument(self._thread, pc, registers[cpu.sp])

    def rewind(self, name: str, result: int) -> None:
        """Count only once a syscall with no probes that c2sys will run again. One that has probes lies between them."""
        if self.attempts.current:
            self.attempts.current.running_since = self._thread.resumed_at
        self.attempts.rewind(name, result)

    def _leave_handler(self, record: core.Thread, sp: int) -> None:
        """At a sigreturn, end a call of the handler itself, and put back the syscall that was set aside."""
        stack = record.stack
        while 0 < stack.depth <= core.MOST_FRAMES and _is_handler_frame(stack.frames[stack.depth - 1], stack, sp):
            self._end_top_frame(stack)
        handler = self._handlers.pop() if self._handlers else _Handler()
        # Handlers that are nested deeper than the core can note share its last level.
        level = handler.level - (not self._handlers or self._handlers[-1].level < handler.level)
        stack.handler_count = max(min(stack.handler_count, level), 0) if stack.depth else 0
        if handler.syscall:  # The thread may take the jump after it once more, and must be expected there.
            record.syscall = handler.syscall
        elif stack.depth:  # The call has begun in the handler, which may have broken a syscall that is not the call's.
            record.syscall.pc = BEFORE_SWITCH
        self._returning = handler if handler.result is not None or handler.is_uncounted else None

    def _end_top_frame(self, stack: core.Stack) -> None:
        """Do as `end_frame` in frames.h, for a frame that has returned."""
        results, frames = self._counters.results, stack.frames[: stack.depth]
        top = frames.pop()
        for frame in [top, *reversed(frames)] if top.role == core.FrameRole.CLOSING else [top]:
            if (record := results.pool[frame.call % core.POOL_SIZE]).ticket == frame.ticket:
                results.finish(record, "returned", self._thread.stopped_at)
            frame.function, frame.ticket = NO_FUNCTION, WORD_MASK
        while frames and frames[-1].role == core.FrameRole.CARRIER and frames[-1].function == NO_FUNCTION:
            frames.pop()
        stack.depth = len(frames)

    def _go_on_with_syscall(self, handler: _Handler, pc: int) -> None:
        """Leave a syscall's result to the probe after it, unless the handler has sent the thread elsewhere."""
        record = self._counters.threads.record_of(self._thread)
        if record and pc in (handler.pc, handler.pc - len(cpu.syscall_instruction)):
            # A call that has begun in the handler has not been charged with the result.
            tickets = None if handler.is_uncounted else handler.tickets
            calls = self._tracers_calls(tickets) if record.syscall.is_counted else []
            amend(calls, syscall_name(record.syscall.id), handler.is_uncounted, handler.result or 0, -1)
            for call in calls:
                call.drop_longest(syscall_name(record.syscall.id), record.syscall.earlier)
            record.in_syscall = 1
            record.syscall.start = self._thread.stopped_at
            record.syscall.began += self._left_out() - handler.left_out  # The calls' starts have moved on as far.
            self._restarted_at = record.syscall.start if handler.result is not None else 0
            if self._explainer and handler.aside:
                self._explainer.put_back(handler.aside)
        else:
            self._give_up(handler)

    def _left_out(self) -> int:
        return next((call.record.start - call.frame.ticket for call in self._open_calls()), 0)

    def _open_calls(self) -> list[OpenCall]:
        record = self._counters.threads.record_of(self._thread)
        if record is None or self._is_survey:
            return []
        if self._found_at != (self._thread.stopped_at, record.stack.depth):
            self._found_at = (self._thread.stopped_at, record.stack.depth)
            self._found_calls = self.running_calls()
        return self._found_calls

    def running_calls(self) -> list[OpenCall]:
        """Return the calls that the thread is in just now, with copies of their frames. It need not be stopped."""
        return [call for stack, top in self.stacks() for call in calls_on(stack, self._counters.results.pool, top)]

    def stacks(self) -> Iterator[tuple[core.Stack, int]]:
        """Yield the thread's frames and then its goroutine's, each with where their positions are counted from."""
        record = self._counters.threads.record_of(self._thread)
        if record is None:
            return
        yield record.stack, 0
        memory, offset = self._thread.space.memory, self._counters.state.go_offset
        if record.machine and offset:
            running = memory.word(record.machine + offset)
            goroutine = record.goroutine.goroutine if running is None else running  # None once the process has gone.
            if goroutine and (stack := self._counters.results.goroutine_stack(record.pid, goroutine)):
                yield stack, memory.word(goroutine + _GO_STACK_TOP) or 0

    def _tracers_calls(self, tickets: frozenset[int] | None = None) -> list[Call]:
        """Return the tracer's part of each open call, or of those with these tickets."""
        records = [each.record for each in self._open_calls() if tickets is None or each.frame.ticket in tickets]
        return [call for record in records for call in self._counters.results.tracers_calls(record, self.attempts)]

    def _amend(self, syscall: core.Syscall, count: int = 0, result: int = 0, time_ns: int = 0) -> None:
        if syscall.is_counted:
            amend(self._tracers_calls(), syscall_name(syscall.id), count, result, 1, time_ns)


def _is_handler_frame(frame: core.Frame, stack: core.Stack, sp: int) -> bool:
    """Say whether the frame is the handler's own. At a sigreturn, sp is just where its return has left it."""
    return bool(frame.level == stack.handler_count and frame.position == sp and frame.role != core.FrameRole.CARRIER)
