"""What the inline engine does when a thread stops: for the agent's upcall, at a breakpoint, or for a signal."""

import errno
import signal
from collections.abc import Callable

from c2sys.arch import cpu
from c2sys.arch.interface import Registers
from c2sys.base.debug import log
from c2sys.base.words import WORD_MASK
from c2sys.engines.inline.agent.counters import Counters
from c2sys.engines.inline.agent.image import Unfit
from c2sys.engines.inline.agent.layout import Reason, Workspace
from c2sys.engines.inline.space import AgentSpace
from c2sys.engines.inline.stops.upcalls import Upcalls
from c2sys.engines.inline.stops.visits import FAULTS, Visits
from c2sys.linux import procfs, ptrace
from c2sys.linux.ptrace import SyscallInfo
from c2sys.linux.stops import Stop
from c2sys.tracee.inject import ALL_BUT_SIGSYS
from c2sys.tracee.probing import StopHooks
from c2sys.tracee.tasks import FOR_ENGINE, Thread

_ASKED_ONCE = (Reason.WIDEN, Reason.FOR_SAMPLER)


class InlineHooks(StopHooks):
    """Serves the stops of one thread."""

    def __init__(self, thread: Thread, space: AgentSpace, parent: Thread | None) -> None:
        super().__init__(thread, space.run.tasks)
        self._space = space
        self._agent = space.agent
        self._visits = Visits(thread, space.agent, space.patches)
        self._rewinder = self._visits.rewinder
        self._parents_pointer = ptrace.thread_pointer(parent.tid) if parent and parent.space is thread.space else None
        self._known_upcalls: Upcalls | None = None
        # The same visit, made again, might make the thread's last upcall again.
        self._may_ask_again = False

    @property
    def _upcalls(self) -> Upcalls | None:
        """Return what serves the thread's upcalls, or None while nothing is counted in the process."""
        counters = self._space.counters
        if counters is None or self.thread.space.is_leaving:
            return None
        self._known_upcalls = self._known_upcalls or Upcalls(self, self._space, counters)
        return self._known_upcalls

    def on_interrupt(self) -> None:
        self._move_if_caught()
        if self.thread.space.is_leaving:
            pass
        elif self._space.counters is None:
            try:
                self._space.start_child(self.thread)
            except Unfit as unfit:
                self._space.retire(self, str(unfit))
        elif self._parents_pointer is not None:
            self._introduce(self._space.counters)
        self._parents_pointer = None
        self._go_on(may_retire=True)

    def _introduce(self, counters: Counters) -> None:
        """Keep the agent from taking a new thread for another that has, or had, the same thread pointer."""
        pointer = ptrace.thread_pointer(self.thread.tid)
        if pointer and pointer == self._parents_pointer:
            counters.threads.share(pointer, self.thread)
        else:
            counters.threads.pass_on(pointer, self.thread)
        counters.threads.introduce(self.thread, pointer)
        self._space.make_room_for_threads(self.thread)

    def _go_on(self, may_retire: bool) -> None:
        """Resume the thread. Only from some stops can it be made to unmap the agent, so it may have to stop again."""
        upcalls = self._upcalls
        self._update_interest()
        if upcalls and (reason := upcalls.reason_to_retire):
            if not may_retire:
                self.tasks.interrupt(self.thread)
            elif self._space.can_retire and not self._visits.awaits_hand_over:
                self.thread.syscall_stops &= ~FOR_ENGINE
                self._space.retire(self, reason)
            else:
                upcalls.reason_to_retire = None
        self.tasks.resume(self.thread)

    def _update_interest(self) -> None:
        if upcalls := self._upcalls:
            is_needed = upcalls.slow_path.is_needed() or upcalls.awaited
            self.thread.syscall_stops = self.thread.syscall_stops & ~FOR_ENGINE | (FOR_ENGINE if is_needed else 0)

    def _move_if_caught(self, registers: Registers | None = None, has_trapped: bool = False) -> None:
        """Send the thread where its code has gone, if that has been changed under it."""
        tid = self.thread.tid
        patches = self._space.patches
        runs = self._space.stragglers.take_runs(self.thread)
        if runs is None:
            return
        registers = registers or ptrace.registers(tid)
        pc = registers[cpu.pc]
        self._space.stragglers.redirect_handlers(registers[cpu.sp], runs)
        if has_trapped or ptrace.awaits_signal(tid, (signal.SIGTRAP,)):  # After a trap, its pc is just past that.
            return
        if place := patches.moved_to(pc) if any(pc in run for run in runs) else patches.former_islands.get(pc):
            registers[cpu.pc] = place
            ptrace.set_registers(tid, registers)

    def claim(self, number: int, registers: Registers) -> bool:
        pc = registers[cpu.pc]
        is_forced = number in (*FAULTS, signal.SIGTRAP, signal.SIGSYS) and ptrace.signal_is_from_kernel(self.thread.tid)
        has_trapped = is_forced and number == signal.SIGTRAP
        self._move_if_caught(registers, has_trapped)
        if has_trapped:
            return self._on_trap(registers, pc - cpu.trap_advance)
        if pc == self._agent.unblocked and self._answer(registers, number):
            return True
        return is_forced and self._hide_fault(number, registers)

    def is_at_upcall(self) -> bool:
        return bool(ptrace.registers(self.thread.tid)[cpu.pc] == self._agent.unblocked)

    def _on_trap(self, registers: Registers, address: int) -> bool:
        """Serve a trap of ours: an upcall, a breakpoint, a run's guard, or one that stood while a jump was written."""
        patches = self._space.patches
        if address == self._agent.trapped - len(cpu.trap):
            log("thread %d has stopped by a trap, since the agent may make no syscall", self.thread.tid)
            self._go_to(registers, self._agent.trapped)
            if not self._answer(registers, None):
                self.tasks.resume(self.thread)
            return True
        place = patches.moved_to(address) or (patches.has_had_trap(address) and address)
        if place:
            self._go_to(registers, place)
            self.tasks.resume(self.thread)
        return bool(place)

    def _go_to(self, registers: Registers, pc: int) -> None:
        """Move a thread that has just trapped to `pc`, and restore its SIGTRAP action."""
        registers[cpu.pc] = pc
        cpu.clear_branch_state(registers)
        ptrace.set_registers(self.thread.tid, registers)
        self._space.run.sigtrap.after_trap(self.thread, 0)

    def _hide_fault(self, number: int, registers: Registers) -> bool:
        """Keep a fault in the agent from the program, and resume the thread. Return False for any other fault."""
        pc = registers[cpu.pc]
        if pc in self._agent.loads:
            registers[cpu.pc] = self._agent.load_failed
            ptrace.set_registers(self.thread.tid, registers)
        elif number == signal.SIGSYS and pc in self._agent.code and (counters := self._space.counters):
            counters.check_sandbox(self.thread, is_certain=True)
            registers[cpu.result] = -errno.ENOSYS & WORD_MASK
            ptrace.set_registers(self.thread.tid, registers)
        elif self._rewinder.working_workspace(registers):
            reason = "has overwritten the agent's memory, or forbidden reading the clock"
            self._space.run.targets.give_up(self.thread, reason)
            self._visits.step_out(registers)
        elif self._rewinder.is_entering(pc):
            self._visits.lend_stack(registers)
        else:
            return False
        self.tasks.resume(self.thread)
        return True

    def _answer(self, registers: Registers, number: int | None) -> bool:
        """Serve the thread's upcall, if it is making one. `number` is the signal of its stop, or None after a trap."""
        thread = self.thread
        address = self._agent.workspace_at(registers[cpu.sp])
        workspace = self._agent.read_workspace(address or 0)
        if address is None or not workspace.reason or number not in (None, workspace.signal):
            return False
        if number:  # The program may have this signal pending too, for sigwait. The agent restores the mask.
            ptrace.set_signal_mask(thread.tid, ALL_BUT_SIGSYS)
        if workspace.reason == Reason.HAND_OVER:
            self.tasks.resume(
                thread, self._hand_over(registers, has_upcall=workspace.stopped > 0 and self._may_ask_again)
            )
            return True
        self._may_ask_again = workspace.reason not in _ASKED_ONCE
        thread.space.memory.write(address + Workspace.reason.offset, bytes(4))
        if upcalls := self._upcalls:
            self._space.lend(thread)
            upcalls.serve(workspace, address)
            self._space.cover_pending()
        self._go_on(may_retire=True)
        return True

    def stretch(self) -> int:
        upcalls = self._upcalls
        return upcalls.samples.stretch() if upcalls else 0

    def expect_sample(self, is_expected: bool) -> bool:
        upcalls = self._upcalls
        return upcalls is not None and upcalls.samples.expect(is_expected)

    def take_sample(self, span: int) -> Callable[[], None] | None:
        upcalls = self._upcalls
        return upcalls.samples.take(span) if upcalls else None

    def send_open_wait(self, began: int) -> None:
        if upcalls := self._upcalls:
            upcalls.slow_path.send_open_wait(began)

    def on_exit(self) -> None:
        if (counters := self._space.counters) and counters.threads.record_of(self.thread):
            counters.threads.refresh_name(self.thread)

    def makes_own_syscall(self, pc: int) -> bool:
        return pc in self._agent.code

    def on_syscall(self, info: SyscallInfo) -> None:
        self._move_if_caught()
        upcalls = self._upcalls
        if not upcalls or not self.thread.syscall_stops & FOR_ENGINE or info.pc in self._agent.code:
            self.tasks.resume(self.thread)
            return
        if info.phase == ptrace.SYSCALL_ENTRY:
            upcalls.on_syscall_entry(info)
        else:
            upcalls.on_syscall_exit(info)
        self._go_on(may_retire=False)

    def first_argument(self, registers: Registers) -> int | None:
        upcalls = self._upcalls  # None once the probes are going, when the agent's note may be an old one.
        return upcalls.slow_path.first_argument(registers) if upcalls else None

    def syscall_rewound(self, name: str, result: int) -> None:
        if upcalls := self._upcalls:
            upcalls.slow_path.rewind(name, result)

    def syscall_settled(self, name: str, result: int) -> None:
        if upcalls := self._upcalls:
            upcalls.slow_path.attempts.settle_interrupted(name, result)

    def on_signal(self, number: int, registers: Registers, runs_handler: bool) -> int:
        if not runs_handler:
            return number
        address = self._rewinder.working_workspace(registers)
        if address and (self._visits.awaits_hand_over or not self.thread.space.is_leaving):
            return self._visits.hold(number, address)
        was_at_probe = self._rewinder.is_at_probe(registers[cpu.pc])
        self._visits.step_out(registers)
        self._enter_handler(number, registers, was_at_probe)
        return number

    def _hand_over(self, registers: Registers, has_upcall: bool) -> int:
        def prepare(number: int) -> None:
            if procfs.has_signal(procfs.status(self.thread.tid), "SigCgt", number):
                self._enter_handler(number, registers, was_at_probe=True)

        return self._visits.hand_over(registers, has_upcall, prepare)

    def _enter_handler(self, number: int, registers: Registers, was_at_probe: bool) -> None:
        self._space.stragglers.is_stub_needed |= registers[cpu.pc] in self._space.patches.areas
        if upcalls := self._upcalls:
            upcalls.slow_path.enter_handler(number, registers, was_at_probe)
            self._update_interest()

    def on_fatal_signal(self, number: int, registers: Registers) -> None:
        """Step out, and count a syscall that has raised the signal, since no probe will see its result."""
        was_at_probe = self._rewinder.is_at_probe(registers[cpu.pc])
        self._visits.step_out(registers, is_final=True)
        self._enter_handler(number, registers, was_at_probe)

    def step_out(self) -> None:
        self._visits.step_out(ptrace.registers(self.thread.tid))

    def is_unfinished(self) -> bool:
        """Say whether a signal is held back from the thread, or it is about to stop for one."""
        if self.thread.stop is Stop.GROUP:
            return False
        address = self._rewinder.working_workspace(ptrace.registers(self.thread.tid))
        return self._visits.awaits_hand_over or bool(address and self._agent.read_workspace(address).reason)

    def is_in_engine_code(self, pc: int) -> bool:
        return pc in self._agent.code or self._space.patches.short_jump_through(pc) is not None

    def end(self) -> None:
        thread = self.thread
        counters = self._space.counters
        self._space.stragglers.forget(thread)
        if counters is None:
            return
        if upcalls := self._known_upcalls:
            upcalls.slow_path.end()
        if not thread.space.is_leaving and (len(thread.process.threads) == 1 or counters.threads.record_of(thread)):
            counters.results.finish_thread(thread, thread.process.pid if len(thread.space.processes) > 1 else None)
        counters.threads.end(thread)
        if counters.threads.has_many_ended:
            counters.collect_soon()
