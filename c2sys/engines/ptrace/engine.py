"""The ptrace engine as a whole: what its address spaces share."""

from collections.abc import Iterator
from weakref import WeakKeyDictionary

from c2sys.arch import cpu
from c2sys.engines.catalog import PTRACE
from c2sys.engines.interface import Call, Engine, Run
from c2sys.engines.own_stacks import StackCheck
from c2sys.engines.ptrace.breakpoints import Breakpoints
from c2sys.engines.ptrace.copies import Copies
from c2sys.engines.ptrace.probes import PtraceProbes
from c2sys.engines.ptrace.round_trips import RoundTrips
from c2sys.engines.ptrace.space import SpaceState
from c2sys.engines.ptrace.spawned import Spawned
from c2sys.engines.ptrace.stops import PtraceHooks
from c2sys.engines.ptrace.syscalls import TreeRows
from c2sys.engines.ptrace.throttle import Throttle
from c2sys.lookup.watches import raw_clones_in
from c2sys.protocol.journal import restore
from c2sys.runtimes.catalog import runtimes
from c2sys.symbols.binary import Binary
from c2sys.symbols.modules import VDSO, Module
from c2sys.syscalls import arguments
from c2sys.tracee.jobs import Steps
from c2sys.tracee.tasks import Space, Thread


class PtraceEngine(Engine):
    """Stops a thread at each entry and return, and at each syscall between them."""

    probes_class, hooks_class = PtraceProbes, PtraceHooks

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._probes: dict[Space, PtraceProbes] = {}
        self._round_trips, self._spawned = RoundTrips(run.tasks), Spawned(run)
        self._ever_patched: WeakKeyDictionary[Binary, set[int]] = WeakKeyDictionary()
        self._tree_rows: TreeRows | None = None
        self._throttle: Throttle | None = None
        if run.request.verbose or run.request.flow or run.request.timeline:
            arguments.prepare()
        if run.request.tree or run.request.overhead is not None:
            from c2sys.engines.ptrace import tree  # For start-up time: unwinding loads pyelftools.

            self._tree_rows = tree.CallPaths if run.request.tree else None
            if run.request.overhead is not None:
                self._throttle = Throttle(run.request.overhead, run, self._want_entries, tree.is_nested)

    @staticmethod
    def warm_up() -> None:
        cpu.instructions.effect(cpu.trap, 0)

    def prepare(self, modules: list[Module], probed: list[Module]) -> Steps:
        for module in modules:
            if module.path != VDSO:
                raw_clones_in(module.binary)
                yield

    def instrument(self, space: Space, stopped: Thread | None) -> PtraceProbes:
        self.run.sink.engines[PTRACE] += 1
        return self.probes_for(space)

    def probes_for(self, space: Space) -> PtraceProbes:
        frame_watches = frozenset(watch for runtime in runtimes() for watch in runtime.watches)
        breakpoints, copies = Breakpoints(space, self.run.journal), Copies(space.memory)
        state = SpaceState(space, breakpoints, copies, frame_watches, StackCheck(self.run.warnings))
        state.watch_frames(False)
        state.breakpoints.want_entries(self._throttle is None or self._throttle.is_open)
        return self.probes_class(state, self.run, self._make_hooks, self._probes, self._remember_sites)

    def _make_hooks(self, thread: Thread, state: SpaceState) -> PtraceHooks:
        admit = self._throttle.admit if self._throttle else None
        return self.hooks_class(thread, state, self.run, self._round_trips, self._spawned, admit, self._tree_rows)

    def _remember_sites(self, state: SpaceState) -> None:
        for address in (*state.breakpoints.sites, *(gate.address for gate in state.gates)):
            if module := state.space.modules.at(address):
                self._ever_patched.setdefault(module.binary, set()).add(address - module.bias)

    def scrub(self, space: Space, modules: list[Module]) -> None:
        for probes in self._probes.values():
            self._remember_sites(probes.state)
        for module in modules:
            for address in self._ever_patched.get(module.binary, ()):
                restore(space.memory, module.bias + address, module.binary.elf.read(address, len(cpu.trap)))

    def open_calls(self) -> Iterator[Call]:
        for space, probes in self._probes.items():
            if not space.is_leaving:
                yield from probes.open_calls()

    def _want_entries(self, are_wanted: bool) -> None:
        for probes in self._probes.values():
            probes.state.breakpoints.want_entries(are_wanted)
        self.deadline = self._throttle.deadline if self._throttle else None

    def tick(self, now: int) -> None:
        if self._throttle:
            self._throttle.tick(now)
            self.deadline = self._throttle.deadline

    def drain(self) -> Steps:
        if self._throttle:
            self._throttle.report()
        return iter(())


ENGINE = PtraceEngine
