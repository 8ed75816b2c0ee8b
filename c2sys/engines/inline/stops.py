"""What the inline engine does when a thread stops: for the agent's summons, at a breakpoint, or for a signal."""

import signal
import struct
from contextlib import suppress
from time import monotonic_ns

from c2sys.arch import cpu, syscall_numbers
from c2sys.arch.interface import Registers
from c2sys.base.words import WORD_MASK
from c2sys.engines.core.layout import Returning
from c2sys.engines.inline import whereabouts
from c2sys.engines.inline.counters import Counters
from c2sys.engines.inline.detours import Detours
from c2sys.engines.inline.image import Unfit
from c2sys.engines.inline.layout import Context, Reason
from c2sys.engines.inline.patches import Method
from c2sys.engines.inline.probes import InlineProbes
from c2sys.linux import libc, procfs, ptrace
from c2sys.linux.ptrace import SyscallInfo
from c2sys.probes import watches
from c2sys.report.warnings import Code
from c2sys.runtimes.interface import Hit
from c2sys.tracee.probing import StopHooks
from c2sys.tracee.tasks import FOR_ENGINE, Thread

_FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)
# While one signal is kept back, the others wait in their queues. The kernel would reset a fault that is blocked.
_HOLDING_MASK = WORD_MASK & ~sum(1 << number - 1 for number in (*_FAULTS, signal.SIGTRAP))
_NO_MASK, _PR_SET_SYSCALL_USER_DISPATCH = WORD_MASK, 59


class InlineHooks(StopHooks):
    """Serves the stops of one thread."""

    def __init__(self, thread: Thread, probes: InlineProbes, parent: Thread | None) -> None:
        super().__init__(thread, probes.run.tasks)
        self._probes, self._agent, self._memory, self._run = probes, probes.agent, thread.space.memory, probes.run
        self._parents_pointer = ptrace.thread_pointer(parent.tid) if parent and parent.space is thread.space else None
        self._known_detours: Detours | None = None
        # Signals that came while the thread was in the agent, each with its siginfo, and the mask that it then had.
        self._held: list[tuple[int, bytes]] = []
        self._held_mask = 0
        # The thread's next syscall may change what the agent can do or see: its name, and whether it has begun.
        self._awaited: str | None = None
        self._first_argument: int | None = None

    def _detours(self, counters: Counters) -> Detours:
        self._known_detours = self._known_detours or Detours(self.thread, counters, self._run)
        return self._known_detours

    def on_interrupt(self) -> None:
        thread, probes = self.thread, self._probes
        if probes.counters is None and not thread.space.is_leaving:
            try:
                probes.start(thread)
            except Unfit as unfit:
                self._run.give_up(thread, str(unfit))
        elif probes.counters and self._parents_pointer is not None:
            self._introduce(probes.counters)
        self._parents_pointer = None
        self.tasks.resume(thread)

    def _introduce(self, counters: Counters) -> None:
        """Keep the agent from taking a new thread for another that has, or had, the same thread pointer."""
        pointer = ptrace.thread_pointer(self.thread.tid)
        if pointer and pointer == self._parents_pointer:
            counters.threads.share(pointer, self.thread)
        else:
            counters.threads.pass_on(pointer, self.thread)

    def claim(self, number: int, registers: Registers) -> bool:
        pc, agent = registers[cpu.pc], self._agent
        if number == signal.SIGWINCH and pc == agent.killed:
            return self._answer(registers)
        if number not in (*_FAULTS, signal.SIGTRAP) or not ptrace.signal_is_from_kernel(self.thread.tid):
            return False
        if number != signal.SIGTRAP:
            return self._hide_fault(registers)
        if pc - cpu.trap_advance == agent.trapped - len(cpu.trap):
            self._go_to(registers, agent.trapped)
            return self._answer(registers)
        return self._pass_trap(registers, pc - cpu.trap_advance)

    def _go_to(self, registers: Registers, pc: int) -> None:
        """After a trap."""
        registers[cpu.pc] = pc
        cpu.clear_branch_state(registers)
        ptrace.set_registers(self.thread.tid, registers)
        self._run.sigtrap.after_trap(self.thread, 0)

    def _pass_trap(self, registers: Registers, address: int) -> bool:
        """A breakpoint stands in for a jump, or stood for a moment while one was written."""
        patches = self._probes.patches
        patch = patches.by_address.get(address)
        if patch is None and address not in patches.former:
            return False
        is_in = patch is not None and patch.method is Method.TRAP and not patches.is_removed
        if not is_in and self._memory.read(address, len(cpu.trap)) == cpu.trap:
            return False
        self._go_to(registers, patch.stub if patch and is_in else address)
        self.tasks.resume(self.thread)
        return True

    def _hide_fault(self, registers: Registers) -> bool:
        """A fault in the agent never reaches the program."""
        if registers[cpu.pc] in self._agent.loads:
            registers[cpu.pc] = self._agent.load_failed
            ptrace.set_registers(self.thread.tid, registers)
        elif whereabouts.working_context(self._agent, registers):
            self._run.give_up(self.thread, "has overwritten the agent's memory, or forbidden reading the clock")
            self._step_out(registers)
        else:
            return False
        self.tasks.resume(self.thread)
        return True

    def _answer(self, registers: Registers) -> bool:
        thread, address = self.thread, self._agent.context_at(registers[cpu.sp])
        context = whereabouts.read_context(self._memory, address or 0)
        if address is None or not context.reason:
            return False
        self._restore_mask(address, context)
        if context.reason == Reason.HAND_OVER:
            self.tasks.resume(thread, self._hand_over(registers))
            return True
        self._memory.write(address + Context.reason.offset, bytes(4))
        if (counters := self._probes.counters) and not thread.space.is_leaving:
            self._probes.stopped = thread
            self._serve(context, address, counters)
            self._update_interest(counters)
        self.tasks.resume(thread)
        return True

    def _restore_mask(self, address: int, context: Context) -> None:
        """The agent has blocked every other signal for its summons."""
        if context.mask != _NO_MASK:
            ptrace.set_signal_mask(self.thread.tid, context.mask)
            self._memory.write(address + Context.mask.offset, struct.pack("Q", _NO_MASK))

    def _serve(self, context: Context, address: int, counters: Counters) -> None:
        thread = self.thread
        if context.reason == Reason.AT_SITE:
            self._at_site(context, counters)
        elif context.reason == Reason.IDENTIFY:
            # A thread with no thread pointer yet may get one in the middle of a call.
            counters.state.identifies_all |= not context.thread_pointer
            if len(thread.space.processes) > 1 and context.key and context.key == context.thread_pointer:
                counters.threads.share(context.key, thread)  # One from before the attach may have this pointer too.
            number = counters.threads.identify(thread, {context.key, context.thread_pointer} - {0})
            self._memory.write(address + Context.answer.offset, struct.pack("Q", number))
        elif context.reason == Reason.COLLISION:
            counters.threads.share(context.thread_pointer, thread)
            cause = f"threads of {thread.process} share one thread pointer, and were taken for one for a while"
            self._run.warnings.add(Code.LOST, f"some counts may be wrong: {cause}; use the ptrace engine")
        elif context.reason == Reason.AT_SYSCALL:
            self._before_syscall(syscall_numbers.name_of(context.key), counters)
        elif context.reason == Reason.NEW_CALLER:
            self._at_new_caller(context, counters)
        else:
            counters.results.collect()

    def _at_new_caller(self, context: Context, counters: Counters) -> None:
        if not self._probes.probe_caller(context.key):
            self._detours(counters).take_over_syscall(context.registers[cpu.sp])
            reason = "a syscall returns to code that cannot take a probe"
            self._run.warnings.add(
                Code.FALLBACK, f"some calls are also followed with ptrace, which is slow, since {reason}"
            )
        counters.results.leave_out(self.thread.tid, monotonic_ns() - self.thread.stopped_at)

    def _at_site(self, context: Context, counters: Counters) -> None:
        probes, summons = self._probes, context.summons
        watch = probes.watch_at(summons.address) if summons.is_watch else None
        arguments = tuple(context.registers[index] for index in watch.arguments[:3]) if watch else None
        probes.answer(self, summons, arguments)
        if summons.new_return and probes.site(summons.new_return).returning == Returning.SIGRETURN:
            self._detours(counters).expect_sigreturn()
        if summons.ticket and counters.state.audits:
            self._detours(counters).is_auditing = True
        counters.results.restart_clock(self.thread.tid, summons.ticket)

    def _before_syscall(self, name: str, counters: Counters) -> None:
        if name.startswith("clone"):
            self._run.on_hit(self.thread, Hit(watches.CLONE, 0, (0, 0), 0, 0))
            return
        if name == "munmap":  # Of its own stack, in a call that it will never leave.
            self._detours(counters).is_auditing = True
            return
        self._awaited, self._first_argument = name, None
        if name in ("prctl", "seccomp"):
            counters.expect_filter(self.thread)

    def _after_awaited(self, counters: Counters) -> None:
        name, self._awaited = self._awaited, None
        if name in ("prctl", "seccomp"):
            counters.check_filter(
                self.thread, name == "prctl" and self._first_argument == _PR_SET_SYSCALL_USER_DISPATCH
            )
            if counters.threads.record_of(self.thread):
                counters.threads.refresh_name(self.thread)
        else:
            self._probes.coverage.look_for_unknown_code()
            counters.follow(self._probes.has_go, self._probes.coverage)

    def on_syscall(self, info: SyscallInfo) -> None:
        thread, counters = self.thread, self._probes.counters
        if counters and thread.syscall_stops & FOR_ENGINE and info.pc not in self._agent.code:
            if info.phase == ptrace.SYSCALL_ENTRY:
                has_probes = info.pc in self._probes.placer.syscall_ends or info.pc in self._probes.patches.areas
                self._detours(counters).on_entry(info, has_probes)
                if self._awaited == syscall_numbers.name_of(info.value):
                    self._first_argument = ptrace.syscall_arguments(thread.tid)[0] & 0xFFFFFFFF
            else:
                self._detours(counters).on_exit(info, thread.stopped_at - thread.resumed_at)
                if self._first_argument is not None and self._awaited:
                    self._after_awaited(counters)
            self._update_interest(counters)
        self.tasks.resume(thread)

    def _update_interest(self, counters: Counters) -> None:
        thread = self.thread
        is_needed = self._awaited or (self._known_detours and self._known_detours.is_needed())
        thread.syscall_stops &= ~FOR_ENGINE
        thread.syscall_stops |= FOR_ENGINE if is_needed and not thread.space.is_leaving else 0

    def on_signal(self, number: int, registers: Registers, runs_handler: bool) -> int:
        """A handler must find the program's own code and stack, and the core's records whole."""
        address = whereabouts.working_context(self._agent, registers)
        is_held = address and not self.thread.space.is_leaving
        # A summons unblocks SIGWINCH, so one that the program has pending must go back into its queue.
        if not runs_handler and not (is_held and number == signal.SIGWINCH):
            return number
        if address and is_held:
            self._hold(number, address)
            return 0
        self._step_out(registers)
        self._enter_handler(registers)
        return number

    def _hold(self, number: int, address: int) -> None:
        tid, context = self.thread.tid, whereabouts.read_context(self._memory, address)
        if not self._held:
            is_summoning = context.reason and context.mask != _NO_MASK
            self._held_mask = context.mask if is_summoning else ptrace.signal_mask(tid)
            if is_summoning:
                self._memory.write(address + Context.mask.offset, struct.pack("Q", _HOLDING_MASK))
            else:
                ptrace.set_signal_mask(tid, _HOLDING_MASK)
            self._memory.write(address + Context.held_mask.offset, struct.pack("Q", self._held_mask))
            self._memory.write(address + Context.hold.offset, struct.pack("I", 1))
        self._held.append((number, ptrace.signal_details(tid)))

    def _hand_over(self, registers: Registers) -> int:
        """The agent is done. Returns the signal that was kept back, which this stop can deliver."""
        first, self._held = self._held[:1], self._held[1:]
        self._step_out(registers)
        if not first:
            return 0
        ptrace.set_signal_mask(self.thread.tid, self._held_mask)
        number, details = first[0]
        ptrace.set_signal_details(self.thread.tid, details)
        is_blocked = self._held_mask >> number - 1 & 1
        if is_blocked:
            self._pass_probe(registers)
        elif procfs.has_signal(procfs.status(self.thread.tid), "SigCgt", number):
            self._enter_handler(registers)
        return number

    def _pass_probe(self, registers: Registers) -> None:
        """The signal stays pending. If the thread took the jump again, its next summons would let that in again."""
        patches = self._probes.patches
        if (patch := patches.by_address.get(registers[cpu.pc])) and not patches.is_removed:
            registers[cpu.pc] = patch.stub + patches.call_length
            ptrace.set_registers(self.thread.tid, registers)

    def _enter_handler(self, registers: Registers) -> None:
        if (counters := self._probes.counters) and not self.thread.space.is_leaving:
            self._detours(counters).enter_handler(registers, monotonic_ns())
            self._update_interest(counters)

    def step_out(self) -> None:
        self._step_out(ptrace.registers(self.thread.tid))

    def _step_out(self, registers: Registers) -> None:
        thread, address = self.thread, whereabouts.working_context(self._agent, registers)
        if address and (context := whereabouts.read_context(self._memory, address)).reason:
            self._restore_mask(address, context)
        if whereabouts.step_out(self._agent, self._probes.patches, self._memory, registers):
            ptrace.set_registers(thread.tid, registers)
        if self._held:
            ptrace.set_signal_mask(thread.tid, self._held_mask)
        while self._held:  # These lose their siginfo, but it takes two signals in one visit, or a detach.
            with suppress(ProcessLookupError):
                libc.syscall("tgkill", thread.process.pid, thread.tid, self._held.pop(0)[0])

    def end(self) -> None:
        thread, counters = self.thread, self._probes.counters
        if counters is None:
            return
        is_last = len(thread.process.threads) == 1
        if not thread.space.is_leaving and (is_last or counters.threads.record_of(thread)):
            pid = thread.process.pid if len(thread.space.processes) > 1 else None
            for record in reversed(counters.results.records(pid)):
                if is_last or (record.tid == thread.tid and not record.owner.goroutine):
                    counters.results.finish(record, "exited", thread.stopped_at)
        counters.threads.end(thread)
