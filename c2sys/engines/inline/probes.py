"""The inline engine's probes in one address space: the agent, its region, and the jumps that lead to it."""

import signal
import struct
import time
from collections.abc import Callable
from dataclasses import dataclass

from c2sys.arch import cpu
from c2sys.base.debug import log
from c2sys.base.units import counted
from c2sys.engines.core.layout import Returning
from c2sys.engines.core.numbering import Numbering
from c2sys.engines.core.probes import CoreProbes, Point, Wish
from c2sys.engines.inline import layout
from c2sys.engines.inline.areas import Areas
from c2sys.engines.inline.counters import Counters
from c2sys.engines.inline.coverage import Coverage
from c2sys.engines.inline.image import Agent
from c2sys.engines.inline.patches import Method, Patches
from c2sys.engines.inline.placing import Placer
from c2sys.engines.inline.region import Lifeline
from c2sys.engines.inline.tables import AgentTables
from c2sys.engines.interface import Run
from c2sys.engines.sigreturn import is_sigreturn
from c2sys.probes import watches
from c2sys.probes.entries import Entry
from c2sys.probes.functions import has_text_relocations, is_past_function
from c2sys.report.warnings import Code
from c2sys.runtimes.interface import Watch
from c2sys.symbols.modules import Module
from c2sys.tracee.probing import Probes, StopHooks
from c2sys.tracee.tasks import Process, Space, Thread

# The agent sees the syscalls themselves, and its own signal needs no mask kept.
_NEEDLESS = frozenset({watches.CLONE, watches.SYSCALL, watches.RAW_CLONE, watches.SIGMASK})


@dataclass
class Shared:
    """What the spaces of one run have in common."""

    run: Run
    numbering: Numbering
    lifeline: Lifeline
    spaces: dict[Space, "InlineProbes"]
    make_hooks: Callable[[Thread, "InlineProbes", Thread | None], StopHooks]
    # Gives a space the ptrace engine's probes, and says why.
    fall_back: Callable[[Space, str], Probes]


class InlineProbes(CoreProbes):
    """A forked child has these from its birth, but gets its counters only at its first stop."""

    signals = (signal.SIGTRAP, signal.SIGWINCH)
    uses_traps = True

    def __init__(self, space: Space, shared: Shared, agent: Agent, parent: "InlineProbes | None" = None) -> None:
        super().__init__(space, shared.run, shared.numbering)
        self._shared, self.agent, memory, pid = shared, agent, space.memory, space.processes[0].pid
        self.counters: Counters | None = None
        # A thread that may be made to map memory, as long as it has not been resumed.
        self.stopped: Thread | None = None
        self._points: dict[int, Point] = {}
        self._postponed: list[tuple[dict[int, Entry], dict[int, Watch], list[Module]]] = []
        self._changed_at = 0
        # A running thread has been stopped to map memory. Until it has been resumed, nothing else is done.
        self.is_attaching = False
        self._waiting_entries: dict[int, Entry] = {}
        if parent:
            self.inherit(parent)
            self._points = dict(parent._points)
            self._tables: AgentTables = parent._tables.forked(memory)
            areas = parent.patches.areas.forked(agent, memory)
            self.patches: Patches = parent.patches.forked(pid, memory, areas)
            self.placer: Placer = parent.placer.forked(self.patches)
        else:
            self._tables = AgentTables(agent.tables, memory, shared.numbering)
            self.patches = Patches(pid, memory, Areas(agent, memory), agent.labels.entry, self.run.journal)
            self.patches.adopt_leftovers()
            self._tables.reset(was_used=bool(self.patches.areas.ranges))
            self.placer = Placer(self.patches)
        self.coverage: Coverage = Coverage(
            space, self.run.warnings, agent, self.patches, self.placer, parent.coverage if parent else None
        )
        shared.spaces[space], space.probes_in_place = self, self.patches.in_place

    def start(self, thread: Thread) -> None:
        """Give the agent a region to count in, with the help of a stopped thread. Raises Unfit."""
        self.stopped = thread
        self.counters = Counters.create(thread, self.agent, self.run, self.numbering, self._shared.lifeline)
        self._update_counters()
        self.agent.switch(self.space.memory, self.counters.address_in_target)
        while self._postponed:
            self.install(*self._postponed.pop(0))

    def _find_stopped(self) -> Thread | None:
        thread = self.stopped
        return (
            thread
            if thread and thread.stopped_at > thread.resumed_at and thread.tid in self.run.tasks.threads
            else None
        )

    def _update_counters(self) -> None:
        if self.counters:
            self.counters.follow(self.has_go, self.coverage)

    def wants(self, watch: Watch) -> bool:
        return watch not in _NEEDLESS and super().wants(watch)

    def on_sigreturn_address(self) -> Returning:
        return Returning.SIGRETURN

    def install(self, entries: dict[int, Entry], watched: dict[int, Watch], modules: list[Module]) -> None:
        if self.counters is None:
            self._postponed.append((entries, watched, modules))
            return
        self._changed_at = time.monotonic_ns()
        with self.patches.areas.mapping_through(self._find_stopped()):
            if self.space.entries:  # A process with no entry needs no probes at its syscalls.
                self.coverage.prepare(modules)
            if self.is_attaching:
                self._plan_entries(entries)
                super().install({}, {at: watch for at, watch in watched.items() if at not in entries}, modules)
            else:
                self._complete(entries, watched)

    def _plan_entries(self, entries: dict[int, Entry]) -> None:
        self._waiting_entries |= entries
        for address in entries:
            self.start_point(address)

    def finish_attaching(self) -> None:
        if self.is_attaching and not self.patches.is_removed:
            entries, self._waiting_entries, self.is_attaching = self._waiting_entries, {}, False
            self._complete(entries, {at: watch for at, watch in self.space.watches.items() if at in entries})

    def _complete(self, entries: dict[int, Entry], watched: dict[int, Watch]) -> None:
        """Syscalls go first, so that no call can begin before they are seen."""
        if self.space.entries:
            self.coverage.complete()
            self._update_counters()
        super().install(entries, watched, [])

    def choose(self, wish: Wish, module: Module) -> Point:
        if wish.address not in self._points:
            if (point := self._place(wish, module)) is None:
                return Point(wish.address)
            self._points[wish.address] = point
        return self._points[wish.address]

    def _place(self, wish: Wish, module: Module) -> Point | None:
        with self.patches.areas.mapping_through(self._find_stopped()):
            return None if has_text_relocations(module.binary.elf) else self.placer.place_wish(wish, module)

    def probe_caller(self, address: int) -> bool:
        """Probe the address to which a syscall's wrapper returns, since the wrapper has no room for a jump."""
        module = self.space.modules.at(address)
        if (
            not module
            or is_sigreturn(self.space.memory, address)
            or is_past_function(module.binary, address - module.bias)
        ):
            return False
        point = self._place(Wish(address, self.kept_at_arrival() | {cpu.result}, is_start=False), module)
        if not point:
            return False
        site = self.site(point.address)
        if self.activate([point.address]):
            return False
        # Other threads rely on the probe as soon as they see this. The agent asks for it under the address itself.
        site.ends_syscall = self.site(address).ends_syscall = 1
        return self._publish(point.address) and self._publish(address)

    def publish(self, address: int) -> None:
        self._publish(address)

    def _publish(self, address: int) -> bool:
        self._changed_at = time.monotonic_ns()
        number, patch = self._tables.publish(address, self.sites[address]), self.patches.by_address.get(address)
        if number and patch:
            self.patches.describe(patch, layout.Stub.site.offset, struct.pack("I", number))
        return number is not None

    def activate(self, addresses: list[int]) -> dict[int, str]:
        self._update_counters()
        failures = {}
        for address in addresses:
            if address not in self.patches.by_address:
                failures[address] = "an instruction can take neither a jump nor a breakpoint; use the ptrace engine"
            elif not self._publish(address):
                failures[address] = "the agent's table of probes is full"
        for address in self.patches.apply():
            if self.space.memory.read(address, 1):  # Otherwise the process has ended.
                failures[address] = "the code in memory differs from its file; use the ptrace engine"
        return {address: reason for address, reason in failures.items() if address in addresses}

    def forget(self, module: Module) -> None:
        self.patches.forget(module)
        self.placer.forget(module)
        self.coverage.forget(module)
        self._points = {address: point for address, point in self._points.items() if address not in module}
        super().forget(module)

    def remove(self) -> None:
        if self.patches.is_removed:
            return
        try:
            if self.counters:
                self.close_entries()
                self.counters.abandon()
        finally:
            self.patches.remove(last=[point for point in self.sites if self.watch_at(point) is watches.LOADER])
            self.agent.switch(self.space.memory, None)

    def clean_up(self) -> None:
        self.patches.restore_padding()

    def report(self) -> None:
        """Give the warnings that are due."""
        self.coverage.warn_of_unknown_code()
        census = self.patches.census()
        log("%d probes: %s", census.total(), {method.value: count for method, count in census.items()})
        if census[Method.TRAP]:
            reason = "no jump fits there, or no stub could be mapped; each costs a stop, and is fatal with no tracer"
            rest = f"{counted(census[Method.TRAP], 'place')} of {census.total()} in one process, since {reason}"
            self.run.warnings.renew(Code.FALLBACK, "breakpoints stand in for jumps at ", rest)

    def forked(self, space: Space, parent: Thread, is_exact: bool) -> Probes:
        obstacle = self.counters.obstacle_for_child(parent) if self.counters else None
        if self._changed_at < parent.resumed_at and not (obstacle or space.is_leaving or self._postponed):
            return InlineProbes(space, self._shared, self.agent, self)
        # What was being changed as the memory was copied is not known, so the child starts afresh.
        space.forget_probes()
        if not self.agent.is_in(space.memory):
            return self._shared.fall_back(space, "was forked just before its parent got the agent")
        child = InlineProbes(space, self._shared, self.agent)
        if not obstacle or space.is_leaving:
            return child
        del self._shared.spaces[space]
        return self._shared.fall_back(space, obstacle)

    def add_thread(self, thread: Thread, parent: Thread | None) -> StopHooks:
        return self._shared.make_hooks(thread, self, parent)

    def end_process(self, process: Process) -> None:
        if process.space.processes == [process]:
            del self._shared.spaces[process.space]
            self.patches.forget()
            self.report()
            if self.counters:
                counters, self.counters = self.counters, None
                counters.close()
