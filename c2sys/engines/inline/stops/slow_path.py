"""Following a thread's syscalls with ptrace for a while, where the agent cannot see them.

That is so for the sigreturn that ends a handler, whose code must stay as it is, and for any syscall instruction
that has no probe. The thread is stopped throughout, so its record in the region is the tracer's to change.
"""

import errno
from typing import NamedTuple

from c2sys.arch import cpu, syscall_numbers
from c2sys.arch.interface import Registers
from c2sys.base.words import signed
from c2sys.engines.core import charging
from c2sys.engines.core import layout as core
from c2sys.engines.core.numbering import syscall_name
from c2sys.engines.inline.agent.counters import Counters
from c2sys.engines.inline.probes import InlineProbes
from c2sys.linux.ptrace import SyscallInfo
from c2sys.syscalls.selection import parse_selection
from c2sys.tracee.restarts import RESTARTING
from c2sys.tracee.tasks import Thread

_MOST_HANDLERS = 64


class _Handler(NamedTuple):
    """A signal handler that is running."""

    # The thread's last syscall. If the handler has broken it: the result that it has been charged with for now.
    syscall: core.Syscall | None = None
    result: int | None = None
    # How many handlers the core then knew of, with this one.
    level: int = 0
    # Where the thread was when the signal came.
    pc: int = 0
    # The syscall had been counted and was yet to begin, so that has been taken back.
    is_uncounted: bool = False


class SlowPath:
    """The tracer's part in the counts of one thread. To *audit* it is to count the syscalls that have no probes."""

    def __init__(self, thread: Thread, probes: InlineProbes, counters: Counters) -> None:
        self._thread = thread
        self._probes = probes
        self._counters = counters
        self._selection = parse_selection(probes.run.request.syscalls)
        self._handlers: list[_Handler] = []
        # One that has broken a syscall, while its sigreturn runs.
        self._returning: _Handler | None = None
        # When a syscall that had been broken last went on.
        self._restarted_at = 0
        self._is_auditing = False
        # How much of the thread's delay by stops has been reported.
        self._delay = 0
        # The syscall that the tracer itself has counted, until it ends.
        self._counted: int | None = None
        # Those of them that a signal has broken, and that may run again, by their pc and sp.
        self._broken: dict[tuple[int, int], int] = {}
        # The sp of each syscall that has a probe before it, but that the agent has left to the tracer.
        self._taken_over: set[int] = set()

    def is_needed(self) -> bool:
        """Whether the thread must go on stopping at syscalls."""
        if self._counters.state.audits and not self._is_auditing and self._calls():
            self.audit()
        self._forget_left_handlers()
        return bool(self._handlers or self._returning) or self._is_auditing

    def audit(self) -> None:
        """Until the thread stops outside any call."""
        if not self._is_auditing:
            self._is_auditing, self._delay = True, self._thread.delay
            self._counters.threads.set_audited(self._thread, True)
            self._probes.note_audit()

    def _forget_left_handlers(self) -> None:
        record = self._counters.threads.record_of(self._thread)
        if not (self._handlers or self._is_auditing):
            return
        if record and self._open_calls(record):
            while self._handlers and self._handlers[-1].level > record.stack.handler_count:
                self._handlers.pop()  # A jump has left it.
        else:
            self._handlers.clear()
            self._broken.clear()
            self._taken_over.clear()
            self._is_auditing = False
            self._counters.threads.set_audited(self._thread, False)

    def enter_handler(self, registers: Registers, now: int, was_at_probe: bool, is_dispatched: bool) -> None:
        """The syscall is charged as it stands if the handler never returns. A dispatched one never runs."""
        self._forget_left_handlers()
        record = self._counters.threads.record_of(self._thread)
        if record is None or not self._open_calls(record) or len(self._handlers) >= _MOST_HANDLERS:
            return
        stack, syscall = record.stack, core.Syscall.from_buffer_copy(record.syscall)
        if stack.depth and stack.handler_count < core.MOST_HANDLERS:
            stack.handlers[stack.handler_count] = signed(registers[cpu.sp])
            stack.handler_count += 1
        handler = _Handler(syscall, None, stack.handler_count, registers[cpu.pc])
        if record.in_syscall:
            record.in_syscall = 0
            result = None if is_dispatched else self._result_so_far(syscall, registers, was_at_probe)
            if result is None:
                self._charge(syscall.id, count=-1)
            else:
                self._charge(syscall.id, result=result, time=max(now - syscall.start, 0))
            handler = handler._replace(result=result, is_uncounted=result is None and not is_dispatched)
        self._handlers.append(handler)

    def _result_so_far(self, syscall: core.Syscall, registers: Registers, was_at_probe: bool) -> int | None:
        """None if it is yet to begin. From its end to the probe after it, the result stays in its register."""
        pc = self._probes.rewinder.in_program(registers[cpu.pc])
        if not (self._probes.coverage.probe_before(syscall.pc) or syscall.pc) <= pc < syscall.pc:
            return signed(registers[cpu.result])
        # Only aarch64 rewinds a broken syscall before the stop.
        is_rewound = cpu.syscall_register_set is not None and pc == syscall.pc - len(cpu.syscall_instruction)
        return -errno.EINTR if (is_rewound and not was_at_probe) or syscall.start == self._restarted_at else None

    def spill(self, call: core.Call) -> None:
        """Make room in a call's rows, unless one of them may yet have its result taken back."""
        if not (self._handlers or self._broken):
            self._counters.results.spill(call)

    def expect_sigreturn(self) -> None:
        """A traced function is itself a handler, and the thread was in no call when its signal came."""
        self._forget_left_handlers()
        if not self._handlers:
            self._handlers.append(_Handler())

    def take_over_syscall(self, sp: int) -> None:
        self._taken_over.add(sp)
        self.audit()

    def on_entry(self, info: SyscallInfo) -> None:
        identity = info.value & 0xFFFFFFFF | core.COMPAT_FLAG * (info.architecture == syscall_numbers.AUDIT_ARCH_I386)
        name, record = syscall_name(identity), self._counters.threads.record_of(self._thread)
        self._counted = None
        self._report_delay()
        if record and name == "rt_sigreturn":
            self._forget_left_handlers()
            self._leave_handler(record, identity, info.sp)
        elif record and self._is_auditing:
            end = self._probes.rewinder.in_program(info.pc)
            is_taken_over = not record.in_syscall and info.sp in self._taken_over
            if is_taken_over or self._probes.coverage.probe_before(end) is None:
                self._counted = self._count_unless_rerun(identity, name, (info.pc, info.sp))
                if not record.in_syscall:  # A probe after it must not take it for one that was missed.
                    record.syscall.pc = end

    def _report_delay(self) -> None:
        if self._is_auditing:
            delay, self._delay = self._thread.delay - self._delay, self._thread.delay
            for call in self._calls():
                for name in self._counters.results.names_of(call):
                    self._probes.run.sink.add_tracing_time(name, delay)

    def _count_unless_rerun(self, identity: int, name: str, place: tuple[int, int]) -> int | None:
        """Returns the syscall that the result will be of."""
        broken = self._broken.pop(place, None)
        if broken is not None and (broken == identity or name == "restart_syscall"):
            self._charge(broken, result=-errno.EINTR, times=-1)
            return broken
        if name == "restart_syscall":
            return None
        self._charge(identity, count=1)
        return identity

    def on_exit(self, info: SyscallInfo) -> None:
        """A sigreturn that ends just after a broken syscall has made that fail for good."""
        self._broken.pop((info.pc, info.sp), None)
        if self._returning:
            self._go_on_with_syscall(self._returning, info.pc)
            self._returning = None
        if self._counted is not None:
            self._charge(self._counted, result=info.value, time=self._thread.stopped_at - self._thread.resumed_at)
            if info.value in RESTARTING:
                self._broken[info.pc, info.sp] = self._counted
            for call in self._calls():
                if call.row_count > core.MOST_ROWS * 3 // 4 or call.failure_count > core.MOST_FAILURES * 3 // 4:
                    self.spill(call)
        self._counted = None

    def _leave_handler(self, record: core.Thread, identity: int, sp: int) -> None:
        stack, now = record.stack, self._thread.stopped_at
        while 0 < stack.depth <= core.MOST_FRAMES and _is_handler_frame(stack.frames[stack.depth - 1], stack, sp):
            stack.depth -= 1
            if call := self._call_of(stack.frames[stack.depth]):
                self._counters.results.finish(call, "returned", now)
        self._charge(identity, count=1)
        handler = self._handlers.pop() if self._handlers else _Handler()
        # Handlers that are nested deeper than the core can note share its last level.
        level = handler.level - (not self._handlers or self._handlers[-1].level < handler.level)
        stack.handler_count = max(min(stack.handler_count, level), 0) if stack.depth else 0
        if handler.syscall:  # The thread may take the jump after it once more, and must be expected there.
            record.syscall = handler.syscall
        self._returning = handler if handler.result is not None or handler.is_uncounted else None

    def _go_on_with_syscall(self, handler: _Handler, pc: int) -> None:
        """The probe after it will see its result, unless the handler has sent the thread elsewhere, as to cancel it."""
        record = self._counters.threads.record_of(self._thread)
        if record and pc in (handler.pc, handler.pc - len(cpu.syscall_instruction)):
            self._charge(record.syscall.id, count=handler.is_uncounted, result=handler.result or 0, times=-1)
            record.in_syscall, record.syscall.start = 1, self._thread.stopped_at
            self._restarted_at = record.syscall.start if handler.result is not None else 0

    def _call_of(self, frame: core.Frame) -> core.Call | None:
        call = self._counters.results.pool[frame.call % core.POOL_SIZE]
        return call if call.ticket == frame.ticket else None

    def _calls(self) -> list[core.Call]:
        record = self._counters.threads.record_of(self._thread)
        return self._open_calls(record) if record else []

    def _open_calls(self, record: core.Thread) -> list[core.Call]:
        frames = record.stack.frames[: min(record.stack.depth, core.MOST_FRAMES)]
        calls = [call for call in map(self._call_of, frames) if call]
        if record.machine and (offset := self._counters.state.go_offset):
            goroutine = self._thread.space.memory.word(record.machine + offset)
            own = self._counters.results.records(self._thread.process.pid)
            calls += [call for call in own if goroutine and call.owner.goroutine == goroutine]
        return calls

    def _charge(self, identity: int, count: int = 0, result: int = 0, times: int = 1, time: int = 0) -> None:
        """As `charge_thread` in syscalls.h."""
        for call in self._calls() if syscall_name(identity) in self._selection else ():
            index = charging.find_row(call, identity, may_add=count > 0)
            if index is None:
                self._counters.results.shared.lost_syscalls += max(count, 0)
            else:
                call.rows[index].count += count
                call.rows[index].time += time
                charging.add_result(call, index, result, times)


def _is_handler_frame(frame: core.Frame, stack: core.Stack, sp: int) -> bool:
    """At a sigreturn, sp is just where the handler's return has left it."""
    return bool(frame.level == stack.handler_count and frame.position == sp)
