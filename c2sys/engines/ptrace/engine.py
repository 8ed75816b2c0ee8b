"""The ptrace engine's answers to the supervisor, and what it does at a breakpoint."""

import signal
from collections.abc import Callable, Iterator

from c2sys.arch import cpu
from c2sys.arch.interface import Registers
from c2sys.engines import caveats
from c2sys.engines.interface import SUPERVISED, Engine, Entry, Hit, OpenCall, Role
from c2sys.engines.ptrace.breakpoints import Breakpoints, Site
from c2sys.engines.ptrace.calls import WATCHED_IN_CALLS, open_calls
from c2sys.engines.ptrace.copies import Copies
from c2sys.engines.ptrace.escapes import Escapes
from c2sys.engines.ptrace.round_trips import RoundTrips
from c2sys.engines.ptrace.state import CallStack, SpaceState, ThreadState
from c2sys.engines.ptrace.stepping import step_past
from c2sys.engines.ptrace.syscalls import Syscalls
from c2sys.linux import procfs, ptrace
from c2sys.linux.ptrace import SyscallInfo
from c2sys.linux.stops import Stop
from c2sys.protocol.journal import Journal, restore
from c2sys.symbols.binary import Binary
from c2sys.symbols.modules import Module
from c2sys.tracee.sigtrap import SigtrapGuard
from c2sys.tracee.tasks import Process, Space, Tasks, Thread
from c2sys.tracer.recorder import Caller, Recorder

_GO_ROLES = (Role.GO_EXECUTE, Role.GO_SIGACTION)


class PtraceEngine(Engine):
    signal = signal.SIGTRAP
    roles = frozenset(Role) - {Role.THREAD_EXIT}

    def __init__(
        self, tasks: Tasks, recorder: Recorder, on_hit: Callable[[Thread, Hit], None], journal: Journal
    ) -> None:
        super().__init__(tasks, recorder, on_hit)
        self._journal, self._own_threads = journal, recorder.request.own_threads
        self._homes: dict[Space, SpaceState] = {}
        self._states: dict[Thread, ThreadState] = {}
        self._syscalls = Syscalls(tasks, recorder)
        self._calls = self._syscalls.calls
        self._escapes = Escapes(self._calls, recorder)
        self._guard, self._round_trips = SigtrapGuard(recorder), RoundTrips(tasks)
        self._ever_patched: dict[Binary, set[int]] = {}
        self._throttle = None
        if recorder.request.overhead is not None:
            from c2sys.engines.ptrace.throttle import Throttle

            self._throttle = Throttle(recorder.request.overhead, tasks, recorder, self._want_entries)

    def add_process(self, process: Process, parent: Process | None) -> None:
        space = process.space
        if space in self._homes:
            return
        if parent:
            old = self._homes[parent.space]
            is_exact = len(parent.threads) == len(parent.space.processes) == 1 and not (
                self._throttle or space.is_leaving
            )
            self._homes[space] = SpaceState(
                space,
                old.breakpoints.forked(process.pid, space.memory, is_exact),
                old.copies.forked(space.memory),
                are_escapes_watched=old.are_escapes_watched,
                current_goroutine_offset=old.current_goroutine_offset,
            )
        else:
            self._homes[space] = SpaceState(
                space, Breakpoints(process.pid, space.memory, self._journal), Copies(space.memory)
            )
            self._homes[space].breakpoints.want(WATCHED_IN_CALLS, False)
            self._homes[space].breakpoints.want_entries(self._throttle is None or self._throttle.is_open)

    def end_process(self, process: Process) -> None:
        if len(process.space.processes) > 1:
            return
        home = self._homes.pop(process.space)
        for address in home.breakpoints.sites:
            if module := process.space.modules.at(address):
                self._ever_patched.setdefault(module.binary, set()).add(address - module.bias)
        home.breakpoints.forget()

    def add_thread(self, thread: Thread, parent: Thread | None) -> None:
        stack = CallStack(Caller(thread.process.pid, thread.tid, "", ""))
        self._states[thread] = ThreadState(
            thread, self._homes[thread.space], stack, placed=self._states[parent].placed if parent else None
        )
        self._guard.add_thread(thread, parent)

    def end_thread(self, thread: Thread) -> None:
        state = self._states.pop(thread)
        self._guard.end_thread(thread)
        if not thread.space.is_leaving:
            is_last = len(thread.process.threads) == len(thread.space.processes) == 1
            if state.syscall and state.goroutine:
                self._calls.end_all(state, state.goroutine)
            for stack in (state.stack, *(state.home.goroutines.values() if is_last else ())):
                self._calls.end_all(state, stack)
            self._calls.add_up()

    def place(self, space: Space, entries: dict[int, Entry], watches: dict[int, Role]) -> None:
        breakpoints = self._homes[space].breakpoints
        self._homes[space].walks.clear()
        # The watches go first: a trap may need them to have seen what came before it.
        for address, role in watches.items():
            breakpoints.site(address).role = role
            breakpoints.update(breakpoints.site(address))
        for address, entry in entries.items():
            site = breakpoints.site(address)
            site.entry = entry
            if site.original == cpu.trap != entry.module.binary.elf.read(entry.symbol.address, len(cpu.trap)):
                site.is_unusable = True
                caveats.unprobed(self.recorder, entry.names[0], "another tool has a probe at its entry; stop that tool")
            elif not breakpoints.update(site) and breakpoints.are_entries_wanted and space.memory.read(address, 1):
                caveats.unprobed(self.recorder, entry.names[0], f"the code of {entry.module.name} cannot be written")

    def unwatch(self, space: Space, address: int) -> None:
        breakpoints = self._homes[space].breakpoints
        breakpoints.site(address).role = None
        breakpoints.update(breakpoints.site(address))

    def forget(self, space: Space, module: Module) -> None:
        home = self._homes[space]
        home.breakpoints.forget(module)
        home.copies.forget(module)
        home.paths.clear()
        home.walks.clear()

    def withdraw(self, space: Space) -> None:
        self._homes[space].breakpoints.withdraw()
        if self.recorder.request.flow:
            self._calls.close_flow(self._homes[space], [self._states[thread] for thread in space.threads])

    def clean_up(self, space: Space) -> None:
        if home := self._homes.get(space):
            home.copies.restore()

    def scrub(self, space: Space, modules: list[Module]) -> None:
        for module in modules if not space.modules.modules else ():
            addresses = self._ever_patched.get(module.binary, set()) | {
                address - other.bias
                for home in self._homes.values()
                for address in home.breakpoints.sites
                if (other := home.space.modules.at(address)) and other.binary is module.binary
            }
            for address in addresses:
                restore(space.memory, module.bias + address, module.binary.elf.read(address, len(cpu.trap)))

    def open_calls(self, space: Space) -> Iterator[OpenCall]:
        return open_calls(self._homes[space], [self._states[thread] for thread in space.threads])

    def wants_to_stop(self, process: Process) -> bool:
        return self._guard.is_handler_unknown(process)

    def claim(self, thread: Thread, registers: Registers) -> bool:
        state = self._states[thread]
        site = state.home.breakpoints.sites.get(registers[cpu.pc] - cpu.trap_advance)
        if site is None:
            return False
        pending = 0 if ptrace.signal_is_from_kernel(thread.tid) else self.signal
        if pending and not self._hides_trap(thread, site):
            return False
        state.placed, registers[cpu.pc] = None, site.address
        try:
            pending = self._guard.after_trap(thread, pending)
            if not thread.space.is_leaving:
                self._at_site(state, registers, site)
            if not thread.space.is_leaving:
                step_past(state, registers, site, (self._states[peer] for peer in thread.space.threads), self.recorder)
        finally:
            # Even after a fault of ours, the thread is never left in the middle of an instruction.
            if pending and state.placed and not ptrace.signal_mask(thread.tid) >> pending - 1 & 1:
                state.placed.step_out(registers)
            ptrace.set_registers(thread.tid, registers)
        self._round_trips.stops += 1
        if state.beginning and not pending:
            thread.probes_left = self._round_trips.take_due()
        self._go_on(state, pending)
        self._calls.add_up()
        return True

    def _hides_trap(self, thread: Thread, site: Site) -> bool:
        """A trap is merged into a SIGTRAP that the program already has pending."""
        if self._guard.seems_blocked(thread, ptrace.signal_mask(thread.tid)):
            return site.is_armed
        displaced = cpu.displace(self._homes[thread.space].breakpoints.original_code(site.address), site.address)
        return displaced is not None and 0 < cpu.trap_advance < displaced.length

    def _at_site(self, state: ThreadState, registers: Registers, site: Site) -> None:
        thread, breakpoints = state.thread, state.home.breakpoints
        if site.holds:
            if state.stack.landings or state.home.goroutines:
                self._escapes.arrive(state, registers, site.address)
            self._calls.arrive(state, registers, site.address)
        elif not (site.entry or site.role):
            site.is_busy = site.is_busy or breakpoints.are_entries_wanted
            breakpoints.update(site)
        if site.entry and site.is_armed and thread.process.is_counted and thread.tid not in self._own_threads:
            self._calls.enter(state, registers, site.entry, self._throttle.admit if self._throttle else None)
        if site.role:
            self._at_watch(state, registers, site.role, site.address)

    def _at_watch(self, state: ThreadState, registers: Registers, role: Role, address: int) -> None:
        arguments = tuple(registers[index] for index in (cpu.go_arguments if role in _GO_ROLES else cpu.arguments)[:3])
        hit = Hit(
            role, address, arguments, registers[cpu.result], cpu.return_address(registers, state.home.space.memory)
        )
        if role in SUPERVISED:
            self.on_hit(state.thread, hit)
        elif role in WATCHED_IN_CALLS:
            self._escapes.on_hit(state, registers, hit)
        elif not self._guard.on_hit(state.thread, hit):
            state.home.breakpoints.want(frozenset({role}), False)

    def _go_on(self, state: ThreadState, pending: int = 0) -> None:
        thread = state.thread
        if thread.probes_left and (thread.detour or thread.stop is Stop.GROUP):
            thread.probes_left = 0
        if thread.probes_left:
            ptrace.request(ptrace.INTERRUPT, thread.tid)
        self.tasks.resume(thread, pending)
        if state.beginning:
            self._calls.start_clock(state)
        if thread.probes_left:
            self._round_trips.on_probe(thread)
        else:
            state.beginning = None

    def on_interrupt(self, thread: Thread) -> None:
        state = self._states[thread]
        if thread.probes_left:
            thread.probes_left -= 1
            self._round_trips.note(thread)
        elif self._guard.is_handler_unknown(thread.process):
            self._guard.learn_handler(thread)
        elif not thread.resumed_at:
            self.steady(thread)  # Its parent may have run the clone instruction from a copy.
        self._go_on(state)
        if not thread.probes_left:
            self._round_trips.estimate()

    def on_syscall(self, thread: Thread, info: SyscallInfo) -> None:
        self._round_trips.stops += 1
        if thread.space.is_leaving or not thread.in_call:
            self._states[thread].syscall = None
            self.tasks.resume(thread)
        elif info.phase == ptrace.SYSCALL_ENTRY:
            self._syscalls.on_entry(self._states[thread], info)
        else:
            self._syscalls.on_exit(self._states[thread], info)

    def syscall_rewound(self, thread: Thread, name: str) -> None:
        self._syscalls.suspend(self._states[thread])

    def syscall_settled(self, thread: Thread, name: str, result: int) -> None:
        self._syscalls.settle_interrupted(self._states[thread], name, result)

    def endangers(self, thread: Thread, number: int) -> bool:
        return number == self.signal and self._guard.may_lose_handler(thread)

    def on_signal(self, thread: Thread, registers: Registers, number: int) -> int:
        state = self._states[thread]
        self._step_out(state, registers)
        state.signal_time, state.signal_sp = thread.stopped_at, registers[cpu.sp]
        if state.stack.frames and procfs.has_signal(procfs.status(thread.tid), "SigCgt", number):
            state.stack.handlers += 1
        return self._guard.on_program_trap(thread) if number == self.signal else number

    def steady(self, thread: Thread) -> None:
        if self._states[thread].placed:
            self._step_out(self._states[thread], ptrace.registers(thread.tid))

    def _step_out(self, state: ThreadState, registers: Registers) -> None:
        if state.placed and state.placed.step_out(registers):
            ptrace.set_registers(state.thread.tid, registers)
        state.placed = None

    def may_be_unsteady(self, thread: Thread, pc: int) -> bool:
        placed = self._states[thread].placed
        return placed is not None and pc - placed.address in placed.copy.exits

    def _want_entries(self, are_wanted: bool) -> None:
        for home in self._homes.values():
            home.breakpoints.want_entries(are_wanted)
        self.deadline = self._throttle.deadline if self._throttle else None

    def tick(self, now: int) -> None:
        if self._throttle:
            self._throttle.tick(now)
            self.deadline = self._throttle.deadline

    def collect(self) -> None:
        self._calls.add_up()
        if self._throttle:
            self._throttle.report()
