"""The ptrace engine's probes in one address space: breakpoints, and the gate on syscall()."""

import signal
from collections.abc import Iterator
from functools import lru_cache, partial
from time import monotonic_ns
from weakref import WeakKeyDictionary

from c2sys.arch import cpu
from c2sys.arch.code import COPY_SIZE, Copy, Flow
from c2sys.base.debug import log
from c2sys.engines import caveats
from c2sys.engines.code.writing import Change, replace_instructions
from c2sys.engines.interface import Run
from c2sys.engines.own_stacks import StackCheck
from c2sys.engines.ptrace.breakpoints import Breakpoints
from c2sys.engines.ptrace.calls import flow_end
from c2sys.engines.ptrace.copies import Copies
from c2sys.engines.ptrace.delays import RoundTrips
from c2sys.engines.ptrace.space import CallStack, Gate, SpaceState
from c2sys.engines.ptrace.spawned import Spawned
from c2sys.engines.ptrace.stops import CallHooks, Shared
from c2sys.engines.ptrace.throttle import CallThrottle
from c2sys.lookup import watches
from c2sys.lookup.entries import Entry
from c2sys.lookup.functions import has_text_relocations
from c2sys.protocol.journal import restore
from c2sys.protocol.messages import UNFINISHED
from c2sys.records import Call, Needs
from c2sys.runtimes.catalog import runtimes
from c2sys.runtimes.interface import Watch
from c2sys.symbols.binary import Binary
from c2sys.symbols.modules import Module
from c2sys.tracee.libraries import is_permanent
from c2sys.tracee.probing import Probes, StopHooks
from c2sys.tracee.tasks import Life, Process, Space, Thread

_GATE_SEARCH_BYTES = 128


class AllBreakpoints:
    """Holds the breakpoints of every address space of a run, and what those spaces share."""

    def __init__(self, run: Run, kind: type["PtraceProbes"]) -> None:
        percent = run.request.overhead
        self.throttle = None if percent is None else CallThrottle(percent, run, self._want_entries)
        self.shared = Shared(run, RoundTrips(run.tasks), Spawned(run), self.throttle)
        self.spaces: dict[Space, PtraceProbes] = {}
        self._kind = kind
        # The places that have had a trap or a jump in any process, as nm prints them.
        self._ever_patched: WeakKeyDictionary[Binary, set[int]] = WeakKeyDictionary()
        self._namer = None
        if Needs.STACKS in run.sink.needs or run.request.explains_time:
            from c2sys.engines.frames import FrameNamer  # Here, for start-up time: unwinding loads pyelftools.

            self._namer = FrameNamer(by_function=Needs.STACKS not in run.sink.needs)

    def probes_for(self, space: Space, stopped: Thread | None) -> Probes:
        run = self.shared.run
        frame_watches = frozenset(watch for runtime in runtimes() for watch in runtime.watches)
        breakpoints = Breakpoints(space, run.journal)
        state = SpaceState(space, breakpoints, Copies(space.memory), frame_watches, StackCheck(run.warnings))
        state.watch_frames(False)
        state.breakpoints.want_entries(self.throttle is None or self.throttle.is_open)
        return self.add(state)

    def add(self, state: SpaceState) -> Probes:
        if self._namer:
            from c2sys.engines.stacks import SpaceStacks

            state.stacks = SpaceStacks(state.space, self._namer)
        self.spaces[state.space] = self._kind(state, self)
        return self.spaces[state.space]

    def remember_sites(self, state: SpaceState) -> None:
        for address in (*state.breakpoints.sites, *(gate.address for gate in state.gates)):
            if module := state.space.modules.at(address):
                self._ever_patched.setdefault(module.binary, set()).add(address - module.bias)

    def scrub(self, space: Space, modules: list[Module]) -> None:
        for probes in self.spaces.values():
            self.remember_sites(probes.state)
        for module in modules:
            for address in self._ever_patched.get(module.binary, ()):
                restore(space.memory, module.bias + address, module.binary.elf.read(address, len(cpu.trap)))

    def open_calls(self) -> Iterator[Call]:
        return (call for space, probes in self.spaces.items() if not space.is_leaving for call in probes.open_calls())

    def _want_entries(self, are_wanted: bool) -> None:
        for probes in self.spaces.values():
            probes.state.breakpoints.want_entries(are_wanted)


class PtraceProbes(Probes):
    """Keeps a breakpoint at each entry and watch of a space."""

    signals: tuple[int, ...] = (signal.SIGTRAP,)
    uses_traps = True
    hooks_class = CallHooks

    def __init__(self, state: SpaceState, owner: AllBreakpoints) -> None:
        self.state = state
        self._owner = owner
        self._run = owner.shared.run
        self._hooks: dict[Thread, CallHooks] = {}
        self._is_removed = False

    def wants(self, watch: Watch) -> bool:
        return True

    def install(self, entries: dict[int, Entry], watched: dict[int, Watch], modules: list[Module]) -> None:
        if self.state.stacks:
            self.state.stacks.forget()
        if not self.state.space.is_loading:
            self.state.breakpoints.catch_up()
        # The watches go first: a trap may need them to have seen what came before it.
        for address, watch in watched.items():
            if watch is watches.SYSCALL:
                self._place_gate(address, watch)
            elif self._has_expected_code(address):
                self.state.breakpoints.set_watch(address, watch)
        for address, entry in entries.items():
            self._place_entry(address, entry)
        log("breakpoints: %d entries and %d watches", len(entries), len(watched))

    def _has_expected_code(self, address: int) -> bool:
        """Say whether a trap may go here. A program may patch itself, but in a library other bytes may mean it left."""
        module = self.state.space.modules.at(address)
        if address in self.state.breakpoints.sites:
            return True
        found = self.state.space.memory.read(address, len(cpu.trap))
        if module is None or found == module.binary.elf.read(address - module.bias, len(cpu.trap)):
            return module is not None
        return found != cpu.trap and is_permanent(module)

    def _place_entry(self, address: int, entry: Entry) -> None:
        breakpoints = self.state.breakpoints
        if not self._has_expected_code(address):
            reason = "another tool has a probe at its entry, or the program has changed it; stop that tool"
        else:
            site = breakpoints.site(address)
            site.entry = entry
            if breakpoints.update(site) or not breakpoints.are_entries_wanted:
                return
            reason = f"the code of {entry.module.name} cannot be written"
        if self.state.space.memory.read(address, 1):  # Otherwise the process has ended.
            caveats.unprobed(self._run.warnings, entry.first_name, reason)

    def _make_gate(self, function: int, watch: Watch) -> Gate | None:
        """Write a gate's stub. Return None if the function has no instruction that will do, or there is no room."""
        modules = self.state.space.modules
        module = modules.at(function)
        if module is None:
            return None
        code = module.binary.elf.read(function - module.bias, _GATE_SEARCH_BYTES)
        if has_text_relocations(module.binary.elf) or (found := _find_gate_place(code)) is None:
            return None
        offset, length, register = found
        address = function + offset
        original = code[offset : offset + length]
        test, trap_offset = cpu.instructions.gate(register, watch.only_if_first)
        stub = self.state.copies.reserve(address, partial(_build_stub, test, original, address), modules)
        jump = stub and cpu.instructions.jump(address, stub.address)
        return Gate(address, original[: len(jump)], jump, stub, stub.address + trap_offset) if stub and jump else None

    def _place_gate(self, function: int, watch: Watch) -> None:
        if gate := self._make_gate(function, watch):
            self.state.gates.append(gate)
            replace_instructions(self.state.space.memory, [(Change(gate.address, gate.original, gate.jump),)])
        else:
            log("syscall() at %#x cannot take a gate", function)

    def unwatch(self, address: int) -> None:
        self.state.breakpoints.set_watch(address, None)

    def forget(self, module: Module) -> None:
        state = self.state
        state.breakpoints.forget(module)
        state.copies.forget(module)
        state.gates[:] = [gate for gate in state.gates if gate.address not in module]
        if state.stacks:
            state.stacks.forget()

    def remove(self) -> None:
        try:
            if not self._is_removed:
                self._is_removed = True
                self._abandon_calls(monotonic_ns())
        finally:
            for gate in self.state.gates:
                replace_instructions(self.state.space.memory, [(Change(gate.address, gate.jump, gate.original),)])
            self.state.breakpoints.withdraw()

    def _abandon_calls(self, now: int) -> None:
        for call in self.open_calls():
            self._run.sink.add_unfinished(call.end(UNFINISHED, now))
        if self._run.request.flow:  # Every entry that was shown still gets its end.
            for stack in self._stacks():
                while (frames := stack.frames or stack.carriers) and stack.runner:
                    if not (frame := frames.pop()).is_hidden:
                        self._run.sink.add_event(flow_end(stack.runner.tid, stack, frame, UNFINISHED, now))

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
        copies = old.copies.forked(space.memory)
        stack_check = StackCheck(self._run.warnings, old.stack_check.has_fibers)
        state = SpaceState(space, breakpoints, copies, old.frame_watches, stack_check, old.are_frames_watched)
        state.gates = list(old.gates)
        if not is_exact:  # The copy may have been made while a gate's jump was being written.
            for gate in state.gates:
                if space.memory.read(gate.address, len(cpu.trap)) == cpu.trap:
                    space.memory.write(gate.address, gate.original)
        return self._owner.add(state)

    def add_thread(self, thread: Thread, parent: Thread | None) -> StopHooks:
        parents_probes = parent and self._owner.spaces.get(parent.space)
        if parent and parents_probes and parent in parents_probes.state.placed:
            self.state.placed[thread] = parents_probes.state.placed[parent]
        if len(self._hooks) > 2 * len(thread.process.threads) + 2 * len(thread.space.processes):
            self._hooks = {known: hooks for known, hooks in self._hooks.items() if known.life is not Life.GONE}
        hooks = self._hooks[thread] = self.hooks_class(thread, self.state, self._owner.shared)
        hooks.calls.inherit(parents_probes._hooks[parent].calls if parent and parents_probes else None)
        return hooks

    def end_process(self, process: Process) -> None:
        if process.space.processes == [process]:
            del self._owner.spaces[process.space]
            self._owner.remember_sites(self.state)
            self.state.breakpoints.forget()


@lru_cache(8)
def _find_gate_place(code: bytes) -> tuple[int, int, int] | None:
    """Find the last instruction before the syscall that can hold a jump, and a register that has the number there."""
    holders = [cpu.arguments[0]]
    found = None
    for instruction in cpu.instructions.decode(code, 0):
        if instruction.flow > Flow.PADDING or not holders:
            return found if instruction.flow == Flow.SYSCALL else None
        rest = code[instruction.address :]
        is_long = instruction.length >= cpu.instructions.jump_length and not cpu.instructions.is_landing_pad(rest)
        if is_long and instruction.address:
            found = (instruction.address, instruction.length, holders[-1])
        effect = cpu.instructions.effect(rest, instruction.address)
        copied = list(effect.written) if effect.source in holders else []
        holders = [register for register in holders if register not in effect.written] + copied
    return None


def _build_stub(test: bytes, original: bytes, site: int, address: int) -> Copy | None:
    displaced = cpu.instructions.displace(original, site)
    copy = displaced and displaced.copy_to(address + len(test))
    if not copy or len(test) + len(copy.code) > COPY_SIZE:
        return None
    exits = dict.fromkeys(range(len(test)), (site, 0)) | {len(test) + at: place for at, place in copy.exits.items()}
    return Copy(test + copy.code, exits)
