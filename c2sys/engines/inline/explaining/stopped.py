"""Explaining the syscalls that the agent cannot see through: those with no probe, and those that a signal breaks."""

import errno
import signal
from collections.abc import Callable
from ctypes import addressof, c_uint64, memmove, sizeof
from itertools import groupby
from typing import NamedTuple

from c2sys.arch import cpu, syscall_numbers
from c2sys.arch.interface import Registers
from c2sys.engines.attempts import Attempts, OpenSyscall
from c2sys.engines.capture import EXECS
from c2sys.engines.core import layout as core
from c2sys.engines.frames import Root
from c2sys.engines.inline.agent.counters import OpenCall
from c2sys.engines.inline.explaining import layout
from c2sys.engines.inline.explaining.results import ExplainedResults
from c2sys.engines.inline.patching.patches import Patches
from c2sys.engines.interface import Run
from c2sys.engines.stacks import CallFrame, ThreadStacks
from c2sys.linux import procfs, ptrace
from c2sys.records import EMPTY_STACK, Needs, Stack, Syscalls
from c2sys.report.model import INCOMPLETE_STACK
from c2sys.symbols.scripts import SIGNAL_FRAME
from c2sys.syscalls.files import descriptor_path
from c2sys.syscalls.waits import SHORTEST_WAIT, is_wait
from c2sys.tracee.restarts import RESTARTING
from c2sys.tracee.tasks import Thread

_EXITS = (syscall_numbers.NUMBERS["exit"], syscall_numbers.NUMBERS["exit_group"])


class Aside(NamedTuple):
    """Holds what the agent had noted of a thread's syscall, while a signal handler runs."""

    # It is sent as it stands if the handler never returns.
    syscall: OpenSyscall
    pending: layout.Pending
    # Each call that it counts for, with its ticket and the hash of its stack.
    calls: list[tuple[core.Call, int, int]]


class ThreadExplainer(NamedTuple):
    """Explains syscalls of one thread. Each method finds it stopped, and is given its open calls."""

    thread: Thread
    attempts: Attempts
    stacks: ThreadStacks
    results: ExplainedResults
    patches: Patches
    run: Run
    # Finds the function whose entry has its probe at an address.
    root_at: Callable[[int], Root | None]

    def begin(self, syscall: OpenSyscall, calls: list[OpenCall]) -> None:
        """Give a record to a syscall that the tracer counts, as the thread enters it."""
        needs = self.run.sink.needs
        if Needs.EVERY_SYSCALL in needs:
            stacks = [self.stacks.whole(self._registers())]
        else:
            stacks = self.stacks_now(calls) if Needs.STACKS in needs else []
        self.results.keep_order([call.record for call in calls])
        caller = self.results.threads.caller(self.thread.tid)
        caller = caller._replace(goroutine=calls[-1].record.owner.goroutine if calls and calls[-1].top else 0)
        self.run.capture.begin(syscall, self.thread, caller, stacks, len(calls))

    def _registers(self) -> Registers:
        registers = ptrace.registers(self.thread.tid)
        registers[cpu.pc] = self.patches.in_program(registers[cpu.pc])
        return registers

    def stacks_now(self, calls: list[OpenCall]) -> list[Stack]:
        """Return a stack for each report entry of each call."""
        both = zip(calls, self.from_calls(self._registers(), calls), strict=True)
        return [stack for call, stack in both for _ in self.results.names_of(call.record)]

    def from_calls(self, registers: Registers, calls: list[OpenCall]) -> list[Stack]:
        stacks = []
        for top, group in groupby(calls, lambda call: call.top):
            on_stack = [(call, self.root_at(call.frame.address)) for call in group]
            frames = [
                CallFrame(call.frame.position + top, call.frame.return_address, root)
                for call, root in on_stack
                if root and not call.has_returned
            ]
            walks = iter(self.stacks.from_calls(registers, frames)[1] if frames else ())
            for call, root in on_stack:
                if root and call.has_returned:
                    stacks.append(self.stacks.after_return(registers, root))
                else:
                    stacks.append(self.stacks.finish(next(walks)) if root else EMPTY_STACK)
        return stacks

    def may_be_in_handler(self) -> bool:
        return not {SIGNAL_FRAME, INCOMPLETE_STACK}.isdisjoint(self.stacks.whole(self._registers()).names)

    @property
    def _pending(self) -> layout.Pending:
        pending: layout.Pending = self.results.tables.explainers[self.results.threads.number_of(self.thread)].pending
        return pending

    def set_aside(self, calls: list[OpenCall], start: int, result: int | None, number: int) -> Aside | None:
        """Take the thread's syscall from the agent. It has this result so far, or with None it has not begun.

        One that has ended is sent now, unless the signal's handler may stand in for it and give it another result.
        """
        aside = self._take_pending(calls, start)
        if aside and result is not None:
            aside.syscall.result = -errno.EINTR if result in RESTARTING else result
            self.attempts.interrupted.append(aside.syscall)
            if aside.syscall.result != -errno.EINTR and number != signal.SIGSYS:
                self.run.capture.note_opened(aside.syscall, self.thread, result)
                self.attempts.give_up(aside.syscall)
        elif aside:
            aside.syscall.elapsed = aside.pending.detail.time
        return aside

    def _take_pending(self, calls: list[OpenCall], start: int) -> Aside | None:
        results = self.results
        if not self._pending.is_open:
            return None
        pending = layout.Pending.from_buffer_copy(self._pending)
        pending.invocation.start = pending.invocation.start or start
        self._pending.is_open = False
        records = [call.record for call in calls if results.details_of(call.record).is_open]
        results.keep_order(records)
        opened = [(record, record.ticket, results.details_of(record).open_stack) for record in records]
        paths = [(call, key) for record, _, key in opened for call in results.tracers_calls(record, self.attempts)]
        for record in records:
            results.details_of(record).is_open = False
        noted = results.record_of_pending(pending, [call for call, _ in paths], [key for _, key in paths])
        elapsed = pending.detail.time + max(self.thread.stopped_at - start, 0)
        noted.is_wait = (
            not calls
            and elapsed > SHORTEST_WAIT
            and is_wait(noted.name, descriptor_path(self.thread.tid, pending.invocation.arguments[0]))
        )
        return Aside(OpenSyscall(noted.name, 0, 0, noted.calls, record=noted, elapsed=elapsed), pending, opened)

    def put_back(self, aside: Aside) -> None:
        """Leave the rest of the syscall to the agent, unless it has been sent."""
        if aside.syscall in self.attempts.interrupted:
            self.attempts.interrupted.remove(aside.syscall)
        elif aside.syscall.is_settled:
            return
        aside.pending.detail.time = aside.syscall.elapsed
        memmove(addressof(self._pending), addressof(aside.pending), sizeof(layout.Pending))
        for record, ticket, key in aside.calls:
            if record.ticket == ticket:
                details = self.results.details_of(record)
                details.open_stack, details.is_open = key, True

    def send_open_wait(self, start: int) -> None:
        """Send a survey the syscall that the agent has noted. The thread may be running."""
        pending = layout.Pending.from_buffer_copy(self._pending)
        if pending.is_open:
            record = self.results.record_of_pending(pending, [], [])
            record.caller = self.results.threads.caller(self.thread.tid)
            start -= pending.detail.time
            self.run.capture.send_open_wait(record, self.thread, start, pending.invocation.arguments[0], self.run.sink)

    def send_wait_from_before(self, began: int) -> None:
        """Send the syscall in which the thread has slept since before the attach. A stop might break that."""
        tid, capture = self.thread.tid, self.run.capture
        blocked = None if capture.path_filter else procfs.blocked_syscall(tid)
        if blocked and capture.is_counted(name := syscall_numbers.name_of(blocked.number), self.thread):
            registers = (c_uint64 * cpu.register_count)()
            registers[cpu.pc], registers[cpu.sp] = self.patches.in_program(blocked.pc), procfs.stack_pointer(tid)
            record = Syscalls(name, self.results.threads.caller(tid), (), [self.stacks.whole(registers)])
            capture.send_open_wait(record, self.thread, began, blocked.arguments[0], self.run.sink)

    def end(self, calls: list[OpenCall], start: int | None) -> None:
        """Send the syscalls that the thread's end has cut off. `start` is that of the agent's, if it has one."""
        is_exit = not calls and self._pending.detail.id in _EXITS
        aside = None if start is None or is_exit else self._take_pending(calls, start)
        if Needs.EVERY_SYSCALL in self.run.sink.needs:
            last = aside.syscall if aside else self.attempts.current
            if last and last.name in EXECS:
                self.results.threads.drop_name(self.thread)
            self.run.capture.count_exec(
                last.record if last else None, self.thread, start or self.thread.resumed_at, self.run.sink
            )
        elif aside:
            aside.syscall.result = None
            self.attempts.interrupted.append(aside.syscall)
        self.attempts.fail_interrupted()
