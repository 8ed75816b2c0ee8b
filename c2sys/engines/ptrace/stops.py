"""What the ptrace engine does when a thread stops: at a breakpoint, at a syscall, or for a signal."""

import mmap
from collections.abc import Callable, Sequence
from functools import partial
from signal import SIGTRAP
from time import monotonic_ns
from typing import NamedTuple

from c2sys.arch import cpu
from c2sys.arch.code import Displaced
from c2sys.arch.interface import Registers
from c2sys.engines import caveats
from c2sys.engines.attempts import SIGRETURNS, OpenSyscall, counted_syscall
from c2sys.engines.interface import Run
from c2sys.engines.ptrace.breakpoints import Site
from c2sys.engines.ptrace.calls import Calls
from c2sys.engines.ptrace.copies import Builder, Placed
from c2sys.engines.ptrace.delays import RoundTrips
from c2sys.engines.ptrace.space import SpaceState
from c2sys.engines.ptrace.spawned import Spawned
from c2sys.engines.ptrace.syscalls import SyscallHooks
from c2sys.engines.ptrace.throttle import CallThrottle
from c2sys.linux import procfs, ptrace
from c2sys.linux.memory import MAP_FIXED_NOREPLACE, PAGE_SIZE
from c2sys.linux.ptrace import SyscallInfo
from c2sys.linux.stops import Stop
from c2sys.lookup import watches
from c2sys.protocol.journal import restore
from c2sys.records import SLOW_SYSCALL, Call, Needs, Samples, Stack
from c2sys.report.warnings import Warnings
from c2sys.runtimes.interface import Hit, Spawn, Watch
from c2sys.tracee.inject import Forbidden, injecting
from c2sys.tracee.inspection import expect_exit
from c2sys.tracee.tasks import FOR_ENGINE, Life, Thread

_PC, _TRAP_ADVANCE, _TRAP = cpu.pc, cpu.trap_advance, int(SIGTRAP)
# After these, the thread's stack may be gone or overwritten, so they are counted before it is resumed.
_DESTRUCTIVE = frozenset({"exit", "exit_group", "execve", "execveat", "vfork", "clone", "clone3", "munmap"})
_LOWEST_ADDRESS = 1 << 20


class Shared(NamedTuple):
    """Holds what the threads of a run have in common."""

    run: Run
    round_trips: RoundTrips
    spawned: Spawned
    throttle: CallThrottle | None


class CallHooks(SyscallHooks):
    """Serves the stops of one thread, and counts its syscalls for the calls that are open."""

    def __init__(self, thread: Thread, state: SpaceState, shared: Shared) -> None:
        super().__init__(thread, shared.run)
        self._state = state
        self._round_trips = shared.round_trips
        self._spawned = shared.spawned
        self.calls = Calls(self, state, shared.spawned, shared.throttle)
        self._needs_records = bool(shared.run.sink.needs or shared.run.request.paths)
        self._needs_stacks = Needs.STACKS in shared.run.sink.needs
        self._paths = None
        if state.stacks:
            from c2sys.engines.ptrace.call_paths import CallPaths  # Here, for start-up time.

            self._paths = CallPaths(state.stacks, state)
        # Interrupts still to be made only to measure them.
        self._timings_left = 0

    def on_syscall_entry(self, name: str, pc: int, sp: int) -> None:
        thread, calls = self.thread, self.calls
        self._round_trips.stops += 2
        if thread.stopped_at > calls.cpu_clock.due:
            calls.read_cpu_clock()
        if name == "rt_sigreturn":
            calls.end_handler(pc, sp)
        if not thread.syscall_stops & FOR_ENGINE:  # That handler was the last call.
            self.tasks.resume(thread)
        elif self._needs_records or calls.context_stack or name in _DESTRUCTIVE:
            # Slow work after the resume would be taken for the syscall's own time.
            syscall = self.attempts.current = self._begin(name, pc, sp)
            if name == "exit":  # A leader's death is reported only after that of all its threads.
                calls.end_all(calls.stack)
            self.tasks.resume(thread)
            syscall.running_since = thread.resumed_at
        else:
            self.tasks.resume(thread)  # It must stop again before it runs any code, so the counting can follow.
            syscall = self.attempts.current = self._begin(name, pc, sp)
            syscall.running_since = thread.resumed_at
        if calls.ended:
            calls.deliver()

    def _begin(self, name: str, pc: int, sp: int) -> OpenSyscall:
        attempts, stack = self.attempts, self.calls.stack
        if attempts.interrupted and (again := attempts.run_again(name, pc, sp)):
            return again
        # Reading the stack is dear. A frame that goes unnoticed now is warned of later.
        if attempts.last is None or attempts.last.sp != sp:
            self.calls.check_frames(sp)
        calls = stack.calls
        if self.calls.context_stack and (context_stack := self.calls.running_context()):
            stack, calls = context_stack, context_stack.calls + calls
        is_counted = self.capture.counts_all or self.capture.is_counted(name, self.thread)
        syscall = counted_syscall(name, pc, sp, calls if is_counted else ())
        syscall.first_argument = self.first_argument_at_entry
        if self._needs_records and syscall.calls:
            stacks = self._stacks_of(calls, ptrace.registers(self.thread.tid)) if self._needs_stacks else ()
            caller = self.names.last._replace(goroutine=stack.context) if stack.context else self.names.last
            self.capture.begin(syscall, self.thread, caller, stacks, stack.depth)
        return syscall

    def _stacks_of(self, calls: Sequence[Call], registers: Registers) -> list[Stack]:
        stacks = {self.calls.stack, self.calls.context_stack or self.calls.stack}
        return self._paths.to_syscall(calls, stacks, registers) if self._paths else []

    def take_sample(self, span: int) -> Callable[[], None] | None:
        registers, stack = ptrace.registers(self.thread.tid), self.calls.stack
        context_stack = self.calls.context_stack and self.calls.running_context()
        calls = [*stack.running_calls, *(context_stack.own_calls if context_stack else ())]
        if not (calls and self._paths) or self.is_in_engine_code(registers[_PC]):
            return None
        stacks = self._paths.sample(registers, partial(self._stacks_of, calls))
        self.calls.leave_out(monotonic_ns() - self.thread.stopped_at)
        return partial(_add_samples, calls, stacks)

    def _after_slow_syscall(self, syscall: OpenSyscall) -> None:
        if syscall.name not in SIGRETURNS:
            tid = self.thread.tid
            self.capture.explain_if_slow(
                syscall, self.thread, lambda: self._stacks_of(syscall.calls, ptrace.registers(tid))
            )

    def on_syscall_exit(self, syscall: OpenSyscall | None, info: SyscallInfo) -> None:
        thread, clock = self.thread, self.calls.cpu_clock
        time = thread.stopped_at - thread.resumed_at
        clock.in_syscalls += time
        if thread.stopped_at > clock.due:
            self.calls.read_cpu_clock()
        is_slow = syscall and time + syscall.elapsed + syscall.earlier >= SLOW_SYSCALL
        if syscall and is_slow:
            self._after_slow_syscall(syscall)
        if syscall and syscall.record:
            self.capture.end(syscall, thread, info.value)
        self.tasks.resume(thread)
        if syscall:
            self.attempts.end_attempt(syscall, info)
            if syscall.name in SIGRETURNS:
                self.calls.stack.leave_handler()
            elif is_slow and syscall.stacks and not self._needs_stacks:
                self.calls.leave_out(thread.resumed_at - thread.stopped_at)

    def syscall_rewound(self, name: str, result: int) -> None:
        if not self.calls.stack.calls:  # The thread may have made syscalls that were not seen.
            self.attempts.last = None
        super().syscall_rewound(name, result)

    def claim(self, number: int, registers: Registers) -> bool:
        if number != _TRAP:
            return False
        thread, state = self.thread, self._state
        site = state.breakpoints.sites.get(registers[_PC] - _TRAP_ADVANCE)
        if site is None:
            return self._claim_gate(registers)
        pending = 0 if ptrace.signal_is_from_kernel(thread.tid) else _TRAP
        if pending and not self._hides_trap(site):
            return False
        state.placed.pop(thread, None)
        registers[_PC] = site.address
        try:
            pending = self.run.sigtrap.after_trap(thread, pending)
            if not state.space.is_leaving:
                self._at_site(registers, site)
            if not state.space.is_leaving:
                _step_past(thread, state, registers, site, self.run.warnings)
        finally:
            # Even after a fault of ours, the thread is never left in the middle of an instruction.
            if pending and thread in state.placed and not ptrace.signal_mask(thread.tid) >> pending - 1 & 1:
                state.placed.pop(thread).step_out(registers)
            ptrace.set_registers(thread.tid, registers)
        self._round_trips.stops += 1
        if self.calls.beginning and not pending:
            self._timings_left = self._round_trips.take_batch()
        self._resume(pending)
        if self.calls.ended:
            self.calls.deliver()
        return True

    def _hides_trap(self, site: Site) -> bool:
        """Say whether a trap may have been merged into a SIGTRAP that the program already had pending."""
        if self.run.sigtrap.seems_blocked(self.thread, ptrace.signal_mask(self.thread.tid)):
            return site.is_armed
        displaced = cpu.instructions.displace(self._state.breakpoints.original_code(site.address), site.address)
        return displaced is not None and 0 < _TRAP_ADVANCE < displaced.length

    def _claim_gate(self, registers: Registers) -> bool:
        """Serve a gate's own trap, or the one that stands while its jump is written, and say whether it was either."""
        address = registers[_PC] - _TRAP_ADVANCE
        gate = next((gate for gate in self._state.gates if address in (gate.trap, gate.address)), None)
        if gate is None or not ptrace.signal_is_from_kernel(self.thread.tid):
            return False
        registers[_PC] = address + len(cpu.trap) if address == gate.trap else address
        ptrace.set_registers(self.thread.tid, registers)
        self.run.sigtrap.after_trap(self.thread, 0)
        if address == gate.trap and not self._state.space.is_leaving:
            self.run.targets.on_hit(self.thread, Hit(watches.SYSCALL, address, (0, 0), 0, 0))
        self.tasks.resume(self.thread)
        return True

    def _at_site(self, registers: Registers, site: Site) -> None:
        if site.holds:
            self.calls.arrive(registers, site)
        elif not (site.entry or site.watch):
            site.has_fired_needlessly = site.has_fired_needlessly or self._state.breakpoints.are_entries_wanted
            self._state.breakpoints.update(site)
        if site.entry and site.is_armed and self.is_counted:
            self.calls.enter(registers, site.entry, site.address)
        if site.watch:
            self._at_watch(registers, site.watch, site.address)

    def _at_watch(self, registers: Registers, watch: Watch, address: int) -> None:
        state = self._state
        arguments = tuple(registers[index] for index in watch.arguments[:3])
        hit = Hit(watch, address, arguments, registers[cpu.result], cpu.return_address(registers, state.space.memory))
        if isinstance(watch, Spawn):
            self.calls.on_spawn(watch, hit)
        if watch in state.frame_watches:
            self.calls.on_hit(registers, hit)
        elif watch in watches.PYTHON_EVENTS:
            self.calls.on_python_event(watch, arguments[0], arguments[1] | 1, bool(arguments[2]))
        elif not self.run.targets.on_hit(self.thread, hit):
            state.breakpoints.pause(frozenset({watch}), True)
        elif watch is watches.LOADER and not state.space.is_loading:
            state.breakpoints.catch_up()

    def _resume(self, pending: int = 0) -> None:
        thread = self.thread
        if self._timings_left and (thread.life is not Life.TRACED or thread.stop is Stop.GROUP):
            self._timings_left = 0
        self.is_being_timed = self._timings_left > 0
        if self.is_being_timed:
            ptrace.request(ptrace.INTERRUPT, thread.tid)
        self.tasks.resume(thread, pending)
        if self.calls.beginning:
            self.calls.start_clock(self.is_being_timed)
        if self.is_being_timed:
            self._round_trips.on_timing(thread)
        else:
            self.calls.beginning = None

    def on_interrupt(self) -> None:
        if self._timings_left:
            self._timings_left -= 1
            self._round_trips.note(self.thread)
        elif not self.thread.resumed_at:
            self.step_out()  # Its parent may have run the clone instruction from a copy.
        self._resume()
        if not self._timings_left:
            self._round_trips.estimate()

    def on_signal(self, number: int, registers: Registers, runs_handler: bool) -> int:
        if runs_handler:
            self._step_out(registers)
            self.calls.stack.enter_handler(registers[cpu.sp])
        return super().on_signal(number, registers, runs_handler)

    def step_out(self) -> None:
        if self.thread in self._state.placed or self._state.gates:
            self._step_out(ptrace.registers(self.thread.tid))

    def _step_out(self, registers: Registers) -> None:
        placed = self._state.placed.pop(self.thread, None)
        copies = [*([placed] if placed else []), *(gate.stub for gate in self._state.gates)]
        if any(copy.step_out(registers) for copy in copies):
            ptrace.set_registers(self.thread.tid, registers)

    def is_in_engine_code(self, pc: int) -> bool:
        placed = self._state.placed.get(self.thread)
        return placed is not None and pc - placed.address in placed.copy.exits

    def end(self) -> None:
        thread, state, calls = self.thread, self._state, self.calls
        state.placed.pop(thread, None)
        if state.contexts:
            state.contexts.forget_thread(thread.tid)
        self._spawned.remove_child(calls.stack)
        if state.space.is_leaving:
            return
        if self.attempts.current and calls.context_stack:
            calls.end_all(calls.context_stack)
        calls.end_all(calls.stack)
        if len(thread.process.threads) == len(state.space.processes) == 1:
            for stack in [*state.context_stacks.values(), *state.parked.values()]:
                calls.end_all(stack)
        calls.deliver()


def _add_samples(calls: list[Call], stacks: Callable[[], list[Stack]]) -> None:
    for call, stack in zip(calls, stacks(), strict=True):
        call.samples = call.samples or Samples()
        call.samples.add(stack)


def _step_past(thread: Thread, state: SpaceState, registers: Registers, site: Site, warnings: Warnings) -> None:
    """Change registers whose pc is at a breakpoint so as to get past it. It stays in for the other threads."""
    if state.space.exit_watcher is None:
        expect_exit(thread)
    if not site.is_armed and site.original != cpu.trap:
        # A program that has saved a trap with the code around it may put it back after the site was disarmed.
        restore(state.space.memory, site.address, site.original)
        return
    displaced = site.displaced or _decode(thread, state, site)
    if displaced and displaced.emulate:
        displaced.emulate(registers, state.space.memory)
    elif displaced and (placed := state.copies.find(site.address) or _place(thread, state, site, displaced.copy_to)):
        state.placed[thread] = placed
        registers[cpu.pc] = placed.address
    else:
        site.is_unusable = True
        state.breakpoints.update(site)
        reason = "there is no room to run it elsewhere" if displaced else "it cannot be run elsewhere"
        message = f"the instruction at {site.address:#x} was left without a breakpoint, since {reason}"
        caveats.unprobed(warnings, site.entry.first_name if site.entry else None, message)
        return
    cpu.clear_branch_state(registers)


def _decode(thread: Thread, state: SpaceState, site: Site) -> Displaced | None:
    displaced = cpu.instructions.displace(state.breakpoints.original_code(site.address), site.address)
    # A moved call does not reach the shadow stack, and its return would then be fatal.
    if displaced and displaced.is_call and procfs.has_shadow_stack(thread.status()):
        return None
    site.displaced = displaced
    return displaced


def _place(thread: Thread, state: SpaceState, site: Site, build: Builder) -> Placed | None:
    copies, modules = state.copies, state.space.modules
    placed = copies.place(site.address, build, modules, (each.address for each in state.placed.values()))
    if placed is None and (page := _map_page_near(thread, site.address)):
        copies.add_page(page)
        placed = copies.place(site.address, build, modules, [each.address for each in copies.by_site.values()])
    return placed


def _map_page_near(thread: Thread, address: int) -> int | None:
    """Map a page for copies just below a mapping, where neither the heap nor the stack will want to grow."""
    mappings = [mapping for mapping in procfs.mappings(thread.tid) if mapping.start <= address]
    ends = [_LOWEST_ADDRESS, *(mapping.end for mapping in mappings)]
    gaps = [mapping.start - PAGE_SIZE for end, mapping in zip(ends, mappings, strict=False) if mapping.start > end]
    if not gaps:
        return None
    try:
        with injecting(thread) as injector:
            flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_FIXED_NOREPLACE
            page = injector.call("mmap", gaps[-1], PAGE_SIZE, mmap.PROT_READ | mmap.PROT_EXEC, flags, -1, 0)
    except Forbidden:
        return None
    return page if page > 0 else None
