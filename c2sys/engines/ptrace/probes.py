"""The ptrace engine's probes in one address space: breakpoints, and the gate on syscall()."""

from collections.abc import Callable, Iterator
from time import monotonic_ns

from c2sys.arch import cpu
from c2sys.base.debug import log
from c2sys.engines import caveats
from c2sys.engines.code.writing import Change, replace_instructions
from c2sys.engines.interface import Call, Run
from c2sys.engines.own_stacks import StackCheck
from c2sys.engines.ptrace.calls import flow_end
from c2sys.engines.ptrace.gate import place_gate
from c2sys.engines.ptrace.space import CallStack, SpaceState
from c2sys.engines.ptrace.stops import PtraceHooks
from c2sys.lookup import watches
from c2sys.lookup.entries import Entry
from c2sys.protocol.messages import UNFINISHED
from c2sys.runtimes.interface import Watch
from c2sys.symbols.modules import Module
from c2sys.tracee.libraries import is_permanent
from c2sys.tracee.probing import Probes, StopHooks
from c2sys.tracee.tasks import Life, Process, Space, Thread


class PtraceProbes(Probes):
    """Keeps a breakpoint at each entry and watch of a space."""

    signals: tuple[int, ...] = (5,)  # SIGTRAP
    uses_traps = True

    def __init__(
        self,
        state: SpaceState,
        run: Run,
        make_hooks: Callable[[Thread, SpaceState], PtraceHooks],
        registry: dict[Space, "PtraceProbes"],
        on_end: Callable[[SpaceState], None],
    ) -> None:
        self.state, self._run, self._make_hooks, self._registry, self._on_end = state, run, make_hooks, registry, on_end
        self._hooks: dict[Thread, PtraceHooks] = {}
        self._is_removed = False
        registry[state.space] = self

    def wants(self, watch: Watch) -> bool:
        return True

    def install(self, entries: dict[int, Entry], watched: dict[int, Watch], modules: list[Module]) -> None:
        self.state.walks.clear()
        if not self.state.space.is_loading:
            self.state.breakpoints.catch_up()
        # The watches go first: a trap may need them to have seen what came before it.
        for address, watch in watched.items():
            if watch is watches.SYSCALL:
                self._place_gate(address, watch)
            elif self._has_expected_code(address):
                site = self.state.breakpoints.site(address)
                site.watch = watch
                self.state.breakpoints.update(site)
        for address, entry in entries.items():
            self._place_entry(address, entry)
        log("breakpoints: %d entries and %d watches", len(entries), len(watched))

    def _has_expected_code(self, address: int) -> bool:
        """The program itself may have patched its code. In a library, other bytes may mean that it has gone."""
        module, memory = self.state.space.modules.at(address), self.state.space.memory
        if address in self.state.breakpoints.sites:
            return True
        found = memory.read(address, len(cpu.trap))
        if module is None or found == module.binary.elf.read(address - module.bias, len(cpu.trap)):
            return module is not None
        return found != cpu.trap and is_permanent(module)

    def _place_entry(self, address: int, entry: Entry) -> None:
        breakpoints, memory = self.state.breakpoints, self.state.space.memory
        if not self._has_expected_code(address):
            reason = "another tool has a probe at its entry, or the program has changed it; stop that tool"
        else:
            site = breakpoints.site(address)
            site.entry = entry
            if breakpoints.update(site) or not breakpoints.are_entries_wanted:
                return
            reason = f"the code of {entry.module.name} cannot be written"
        if memory.read(address, 1):  # Otherwise the process has ended.
            caveats.unprobed(self._run.warnings, entry.names[0], reason)

    def _place_gate(self, function: int, watch: Watch) -> None:
        state, space = self.state, self.state.space
        module = space.modules.at(function)
        gate = module and place_gate(function, module, watch.only_if_first, space.memory, state.copies, space.modules)
        if gate:
            state.gates.append(gate)
            replace_instructions(space.memory, [(Change(gate.address, gate.original, gate.jump),)])
        else:
            log("syscall() at %#x cannot take a gate", function)

    def unwatch(self, address: int) -> None:
        site = self.state.breakpoints.site(address)
        site.watch = None
        self.state.breakpoints.update(site)

    def forget(self, module: Module) -> None:
        state = self.state
        state.breakpoints.forget(module)
        state.copies.forget(module)
        state.gates[:] = [gate for gate in state.gates if gate.address not in module]
        state.paths.clear()
        state.walks.clear()

    def remove(self) -> None:
        was_removed, self._is_removed = self._is_removed, True
        try:
            if not was_removed:
                self._abandon_calls(monotonic_ns())
        finally:
            for gate in self.state.gates:
                gate.remove(self.state.space.memory)
            self.state.breakpoints.withdraw()

    def _abandon_calls(self, now: int) -> None:
        for call in self.open_calls():
            self._run.sink.abandon(call, now)
        if self._run.request.flow:  # Every entry that was shown still gets its end.
            for stack in self._stacks():
                while stack.frames and stack.runner:
                    self._run.sink.events.append(flow_end(stack.runner.tid, stack, stack.frames.pop(), UNFINISHED, now))

    def clean_up(self) -> None:
        self.state.copies.restore()

    def _stacks(self) -> list[CallStack]:
        running = [hooks.calls.stack for hooks in self._hooks.values()]
        return [*running, *self.state.context_stacks.values(), *self.state.parked.values()]

    def open_calls(self) -> Iterator[Call]:
        return (call for stack in self._stacks() for call in (*stack.marked, *stack.own_calls))

    def forked(self, space: Space, parent: Thread, is_exact: bool) -> Probes:
        old = self.state
        breakpoints = old.breakpoints.forked(space, is_exact and self._run.request.overhead is None)
        copies, stack_check = (
            old.copies.forked(space.memory),
            StackCheck(self._run.warnings, old.stack_check.has_fibers),
        )
        state = SpaceState(space, breakpoints, copies, old.frame_watches, stack_check, old.are_frames_watched)
        state.gates = list(old.gates)
        if not is_exact:  # The copy may have been made while a gate's jump was being written.
            for gate in state.gates:
                if space.memory.read(gate.address, len(cpu.trap)) == cpu.trap:
                    space.memory.write(gate.address, gate.original)
        return type(self)(state, self._run, self._make_hooks, self._registry, self._on_end)

    def add_thread(self, thread: Thread, parent: Thread | None) -> StopHooks:
        parents_probes = parent and self._registry.get(parent.space)
        if parent and parents_probes and parent in parents_probes.state.placed:
            self.state.placed[thread] = parents_probes.state.placed[parent]
        if len(self._hooks) > 2 * len(thread.process.threads) + 2 * len(thread.space.processes):
            self._hooks = {known: hooks for known, hooks in self._hooks.items() if known.life is not Life.GONE}
        hooks = self._hooks[thread] = self._make_hooks(thread, self.state)
        hooks.births.begin(parents_probes._hooks[parent].births if parent and parents_probes else None)
        return hooks

    def end_process(self, process: Process) -> None:
        if process.space.processes == [process]:
            del self._registry[process.space]
            self._on_end(self.state)
            self.state.breakpoints.forget()
