"""The inline engine in one address space: the agent, its region, and the jumps that lead to it."""

import signal
from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from c2sys.arch import cpu
from c2sys.base.debug import log
from c2sys.base.units import counted
from c2sys.engines.catalog import PTRACE
from c2sys.engines.code.writing import is_sigreturn
from c2sys.engines.core.layout import Returning
from c2sys.engines.core.numbering import Numbering
from c2sys.engines.core.probes import CoreProbes, Placement, ProbeSpec
from c2sys.engines.inline.agent.counters import AgentResults, Counters, find_clock, line_size
from c2sys.engines.inline.agent.image import Agent, Unfit, injecting_or_unfit, try_in
from c2sys.engines.inline.agent.layout import Control, Table
from c2sys.engines.inline.agent.region import Annex, RobustList, map_region, unmapping_regions
from c2sys.engines.inline.patching.areas import Areas
from c2sys.engines.inline.patching.coverage import Coverage, needed_patches
from c2sys.engines.inline.patching.patches import Patches
from c2sys.engines.inline.patching.plan import Patch, patch_for, plan_of
from c2sys.engines.interface import Run
from c2sys.linux import procfs
from c2sys.linux.procfs import Mapping
from c2sys.lookup import watches
from c2sys.lookup.entries import Entry
from c2sys.lookup.functions import is_past_function
from c2sys.report.warnings import Code
from c2sys.runtimes.interface import Watch
from c2sys.symbols.modules import Module
from c2sys.tracee.inject import Injector, Syscall
from c2sys.tracee.jobs import Steps, advance
from c2sys.tracee.libraries import awaits_libraries, is_loader
from c2sys.tracee.probing import StopHooks
from c2sys.tracee.tasks import FOR_ENGINE, Life, Process, Space, Thread

if TYPE_CHECKING:  # Most runs have no use for it, and it takes a while to load.
    from c2sys.engines.inline.explaining.explainer import Explainer, Explaining

# The agent sees the syscalls themselves, and its own signal needs no mask kept.
_NEEDLESS = frozenset({watches.CLONE, watches.SYSCALL, watches.RAW_CLONE, watches.SIGMASK})
_SPARE_SITES, _SLOTS_IN_SANDBOX, _SLOTS_FOR_LIBC = 256, 2048, 1280


class Fallback(Protocol):
    """Takes over the address spaces in which the agent cannot be used. A reason completes a sentence after "it"."""

    def switch_engine(self, thread: Thread, reason: str) -> None:
        """Have another engine begin afresh in the space of a stopped thread, whose probes have been taken out."""


@dataclass
class Shared:
    """Holds what the spaces of one run have in common."""

    run: Run
    numbering: Numbering
    fallback: Fallback
    explaining: "Explaining | None"
    robust_list: RobustList = field(default_factory=RobustList)
    spaces: dict[Space, "AgentSpace"] = field(default_factory=dict)
    # The counters of processes that have gone, until their sums have been delivered.
    closing: set[Counters] = field(default_factory=set)

    @property
    def annex(self) -> Annex:
        return self.explaining.annex if self.explaining else Annex()


class AgentSpace(CoreProbes):
    """Keeps the agent, its region and the patches of one address space in step with what is to be probed.

    A forked child has this from its birth, but gets its counters only at its first stop.
    """

    signals = (signal.SIGTRAP,)
    uses_traps = True
    sigreturn_kind = Returning.SIGRETURN

    def __init__(self, space: Space, shared: Shared, agent: Agent) -> None:
        super().__init__(space, shared.run, shared.numbering)
        self._shared = shared
        self.agent = agent
        self.heartbeat = agent.control + Control.tracer.offset
        self.counters: Counters | None = None
        self.explainer: Explainer | None = None
        self.annex = shared.annex
        # What a forked child's agent is to know of Python's code objects, which are its parent's.
        self.inherited_codes = b""
        self.patches = Patches(space, self.run, agent, Areas(agent, space.memory, self._find_stopped))
        self.stragglers = self.patches.stragglers
        self.coverage = Coverage(space, self.run.warnings, agent, self.patches)
        # The engine under whose name the report counts this program. A forked child is no program of its own.
        self._counted_as: str | None = None
        # The program has just begun, and none of its own code has run.
        self.is_new = False
        self._is_planning = False
        # Threads that may be made to map memory, as long as they were last resumed at this time.
        self._lent: dict[Thread, int] = {}
        # The patch for each probe that has been chosen. None where no thread can get to.
        self._chosen: dict[int, Patch | None] = {}
        self._postponed: list[tuple[dict[int, Entry], dict[int, Watch], list[Module]]] = []
        shared.spaces[space] = self
        space.probes_in_place = self.patches.in_place

    def new_counters(self, injector: Injector, mappings: list[Mapping], clock: int) -> Counters:
        """Map a new region for the agent, and return its counters. Raises Unfit."""
        if self._shared.robust_list.is_full:
            raise Unfit("is one of too many at once")
        region = map_region(injector, self.agent, mappings, line_size(self.numbering), self.annex)
        if explaining := self._shared.explaining:
            self.explainer = explaining.explainer_for(self, region, self.patches)
            self.explainer.begin(injector.thread, mappings, self.inherited_codes)
        results = self.explainer.results if self.explainer else AgentResults(self.run, self.numbering, region)
        counters = Counters(region, results, self.run, self._shared.robust_list)
        counters.use_clock(clock, injector.thread.tid)
        return counters

    def start_child(self, thread: Thread) -> None:
        """Give a forked child a region of its own, at its first stop. Raises Unfit."""
        mappings = procfs.mappings(thread.tid)
        clock = find_clock(mappings, self.space.memory)
        with injecting_or_unfit(thread) as injector:
            counters = self.new_counters(injector, mappings, clock)
        self.start(thread, counters)

    def start(self, thread: Thread, counters: Counters) -> None:
        """Turn the agent on, with the help of a stopped thread."""
        self.lend(thread)
        self.counters = counters
        self.make_room_for_threads(thread)
        counters.region.reserve(Table.SITES, len(self.sites) + 1, thread)
        for address in self.sites:
            self.publish(address)
        # A parent's jumps, or a killed tracer's, lead to the agent as soon as it is on.
        has_jumps = self.coverage.has_begun or bool(self.patches.areas.leftovers)
        self._note_modules(counters, may_have_missed_sandbox=has_jumps)
        self.agent.switch(counters.region.address_in_target)
        while self._postponed:
            self.install(*self._postponed.pop(0))

    def count_as(self, engine: str) -> None:
        if engine != self._counted_as:
            engines = self.run.sink.engines
            engines[engine] += 1
            if self._counted_as:
                engines -= Counter([self._counted_as])
            self._counted_as = engine

    def lend(self, thread: Thread) -> None:
        """Note that the thread is at a stop from which it can be made to run a syscall."""
        self._lent = {other: since for other, since in self._lent.items() if other.resumed_at == since}
        self._lent[thread] = thread.resumed_at

    def _find_stopped(self) -> Thread | None:
        stopped = (thread for thread, since in self._lent.items() if thread.resumed_at == since)
        return next((thread for thread in stopped if thread.life is not Life.GONE), None)

    @property
    def thread_count(self) -> int:
        return sum(len(process.threads) for process in self.space.processes)

    @property
    def _is_idle(self) -> bool:
        """Say whether no thread can be running."""
        return self.thread_count <= 1 and (self.counters is None or self._find_stopped() is not None)

    def make_room(self, needs: dict[Module, int]) -> None:
        """Reserve stubs and sites for so many entries. Each gets two stubs, since it may need a donor."""
        wants_all = any(needs.values()) or self.space.is_surveyed
        self.patches.areas.reserve_all(
            {module: len(needed_patches(module, wants_all)) * 9 // 8 + 2 * count for module, count in needs.items()}
        )
        if self.counters:
            self.counters.region.reserve(Table.SITES, sum(needs.values()) + _SPARE_SITES, self._find_stopped())

    def _make_room_at_start(self) -> None:
        """Reserve stubs for the program's own functions, and for the C library that its loader is about to map."""
        needs = Counter(module for module, _ in self.space.waiting)
        for module in self.space.modules.modules:
            count = 2 * needs[module] + len(needed_patches(module, self.space.has_syscalls_counted))
            needs[module] = count + _SLOTS_FOR_LIBC * is_loader(module)
        self.patches.areas.reserve_all(+needs)

    def make_room_for_threads(self, stopped: Thread) -> None:
        if self.agent.make_room_for(self.thread_count, stopped):
            self.patches.areas.note_change()
        if self.counters and self.space.is_surveyed:  # One may need its record at a signal, when nothing can be mapped.
            self.counters.region.reserve(Table.THREADS, self.thread_count + 1, stopped)

    def make_room_for_sandbox(self) -> None:
        """Reserve spare stubs, since nothing can be mapped once the process is in a sandbox."""
        modules = self.space.modules.modules
        needs = {module: _SLOTS_IN_SANDBOX * (module.is_executable or is_loader(module)) for module in modules}
        self.patches.areas.reserve_all(needs)

    def wants(self, watch: Watch) -> bool:
        # A survey has no calls for a jump or a switch to end, and so needs only the plain watches.
        is_needless = watch in _NEEDLESS or (self.space.is_surveyed and type(watch) is not Watch)
        return not is_needless and super().wants(watch)

    def install(self, entries: dict[int, Entry], watched: dict[int, Watch], modules: list[Module]) -> None:
        """Probe the syscalls and then the entries, so that no call can begin before its syscalls are seen."""
        if self.counters is None:
            self._postponed.append((entries, watched, modules))
            return
        is_first = not self.coverage.has_begun
        is_running = self._find_stopped() is None
        if is_first and not is_running:
            self._make_room_at_start()
        self.coverage.cover(modules, self._is_idle)
        is_due = self.space.has_syscalls_counted if self.is_new else entries or self._is_due_unasked
        if is_due and not self.coverage.has_looked:
            self.counters.state.watches_code = True  # Before the look, so that nothing is mapped unseen after it.
            self.coverage.look_for_unknown_code(self.is_new)
        self.is_new &= is_first and awaits_libraries(self.space)
        self.counters.state.awaits_libraries = self.is_new and self.space.is_surveyed
        self._note_modules(self.counters, may_have_missed_sandbox=bool(modules) and (is_first or is_running))
        super().install(entries, watched, [])

    @property
    def _is_due_unasked(self) -> bool:
        """Say whether syscalls are to be seen by now, with no entry. An attach comes to the libraries last."""
        return (
            (self.space.is_surveyed or self.space.has_python)
            and self.coverage.has_begun
            and self.space.modules.maps is not None
        )

    def probe_early(self, thread: Thread) -> None:
        """Probe the libraries that a new program's loader has mapped. glibc makes syscalls before it says so."""
        self.coverage.is_early = True
        if self.counters:
            self.counters.state.awaits_libraries = False
        self.run.targets.catch_up(thread)

    def _note_modules(self, counters: Counters, may_have_missed_sandbox: bool) -> None:
        counters.state.is_go = self.space.modules.has_go
        if may_have_missed_sandbox:
            self.run.tasks.jobs.start(counters.looking_for_sandbox(self.space))
        self.update_counters()
        if self.coverage.pending and not self._is_planning:
            self._is_planning = True
            self.run.tasks.jobs.add(self._plan_pending())

    def _plan_pending(self) -> Steps:
        while self.counters and self.space.is_traced:
            plans = [plan_of(module.binary) for module in self.coverage.pending]
            if all(plan.is_ready for plan in plans):
                self.cover_pending()
                break
            advance(next(plan for plan in plans if not plan.is_ready).prepare())
            yield
        self._is_planning = False

    def cover_pending(self) -> None:
        if self.counters and (count := len(self.coverage.pending)) and not self.space.is_loading:
            self.coverage.cover_pending(self._is_idle, may_map=self._find_stopped() is not None)
            if len(self.coverage.pending) < count:
                self._note_modules(self.counters, may_have_missed_sandbox=True)

    def update_counters(self) -> None:
        if counters := self.counters:
            state = counters.state
            did_follow, did_survey = state.follows_calls, state.surveys
            state.core.has_go = self.has_go
            state.identifies_all |= self.has_go or bool(state.explains and self.space.has_syscalls_counted)
            state.surveys = self.space.is_surveyed and self._is_due_unasked
            state.follows_calls = self.coverage.gap is not None
            state.watches_code = self.coverage.watches_code
            if self.explainer:
                self.explainer.note_gap(bool(state.follows_calls) or self.space.shares_files)
                self.explainer.follow_modules()
            if state.follows_calls and state.surveys and not (did_follow and did_survey):
                self._follow_every_thread()
            elif state.follows_calls and not did_follow and counters.results.records():
                self.stragglers.catch([])  # A thread that is in a call may meet no probe before the new code.

    def _follow_every_thread(self) -> None:
        """Have each thread stop at its syscalls. One that sleeps between two probes asks for that when it wakes."""
        for thread in self.space.threads:
            thread.syscall_stops |= FOR_ENGINE
            sleep = procfs.blocked_syscall(thread.tid)
            will_ask = sleep is not None and self.coverage.probe_before(self.patches.in_program(sleep.pc)) is not None
            if not (will_ask or thread.is_interrupted or thread.stopped_at > thread.resumed_at):
                self.run.tasks.interrupt(thread)

    def note_following(self) -> None:
        """Warn that a call is being followed with ptrace, and count the program as ptrace's if that will last."""
        if self._counted_as != PTRACE and (gap := self.coverage.gap):
            if self.coverage.is_gap_lasting:
                self.count_as(PTRACE)
            what = "syscalls" if self.space.is_surveyed else "calls"
            message = f"{what} are followed with ptrace, which adds to their times, since {gap}"
            self.run.warnings.add(Code.FALLBACK, message)

    def choose(self, spec: ProbeSpec, module: Module) -> Placement:
        plan = plan_of(module.binary)
        address = spec.address - module.bias
        if not spec.is_start and plan.is_dead_end(address):
            self._chosen.setdefault(spec.address, None)
            return Placement(spec.address)
        patch, growth = plan.patch_for_spec(spec._replace(address=address)) or (None, 0)
        is_fresh = spec.is_start and self.is_new
        if patch and not is_fresh and self.patches.is_rewritten(module, address, patch):
            patch, growth = patch_for(address, self.space.memory.read(spec.address, cpu.longest_instruction)), 0
        if patch is None:
            return Placement(spec.address)
        self._chosen[module.bias + patch.address] = patch
        return Placement(module.bias + patch.address, growth)

    def probe_caller(self, address: int) -> bool:
        """Probe the address to which a syscall's wrapper returns, since the wrapper has no room for a jump."""
        module = self.space.modules.at(address)
        if not module or is_sigreturn(self.space.memory, address):
            return False
        if is_past_function(module.binary, address - module.bias):
            return False
        probe = self.choose(ProbeSpec(address, self.kept_at_arrival() | {cpu.result}, is_start=False), module).address
        site = self.site(probe)
        if self.activate([probe]):
            return False
        # Other threads rely on the probe as soon as they see this. The agent asks for it under the address itself.
        site.ends_syscall = self.site(address).ends_syscall = 1
        return self.publish(probe) and self.publish(address)

    def publish(self, address: int) -> bool:
        return not self.counters or self.counters.publish(address, self.sites[address], self._find_stopped())

    def activate(self, addresses: list[int]) -> dict[int, str]:
        self.update_counters()
        failures = {}
        wanted: dict[Module, list[Patch]] = {}
        for address in addresses:
            module = self.space.modules.at(address)
            if module is None or address not in self._chosen:
                failures[address] = "an instruction can take neither a jump nor a breakpoint; add --engine ptrace"
            elif not self.publish(address):
                failures[address] = "the agent's table of probes is full"
            elif patch := self._chosen[address]:
                wanted.setdefault(module, []).append(patch)
        for module, patches in wanted.items():
            for address in self._place(module, patches):
                if self.space.memory.read(module.bias + address, 1):  # Otherwise the process has ended.
                    failures[module.bias + address] = "the code in memory differs from its file; add --engine ptrace"
        return failures

    def _place(self, module: Module, patches: list[Patch]) -> set[int]:
        """Make patches as planned, or else as breakpoints. Return the addresses of those that could be neither."""
        failed = self.patches.place(module, tuple(patches), True, self._is_idle)
        rest = tuple(patch for patch in patches if patch.address in failed)
        return self.patches.place(module, rest, True, self._is_idle, may_jump=False) if rest else set()

    def forget(self, module: Module) -> None:
        self.patches.forget(module)
        self.coverage.forget(module)
        self._chosen = {address: patch for address, patch in self._chosen.items() if address not in module}
        super().forget(module)
        self.update_counters()

    def remove(self) -> None:
        if self.patches.is_removed:
            return
        try:
            if self.counters:
                self.close_entries()
                self.counters.abandon()
        finally:
            # The agent stays on and the loader goes last, so that no library is unloaded under these writes.
            self.patches.remove(next(filter(is_loader, self.space.modules.modules), None), self._is_idle)
            self.agent.switch(None)

    def clean_up(self) -> None:
        self.patches.restore_padding()

    @property
    def can_retire(self) -> bool:
        has_calls = self.counters and self.counters.results.records()
        return self.thread_count == 1 and not (has_calls or self.stragglers.is_stub_needed or self.space.is_loading)

    def retire(self, hooks: StopHooks, reason: str) -> None:
        """Take everything out of a process whose only thread is stopped, and leave it to the ptrace engine."""
        thread = hooks.thread
        self.lend(thread)
        self.remove()
        hooks.step_out()
        self.clean_up()
        if not self.stragglers.is_stub_needed:
            spans = [range(self.agent.base, self.agent.workspaces.stop), *self.patches.areas.ranges]
            unmapping = [Syscall("munmap", (span.start, len(span))) for span in spans]
            try_in(thread, *unmapping, *unmapping_regions(procfs.mappings(thread.tid)))
        if self.space.has_syscalls_counted:
            self.count_as(PTRACE)
        self._close()
        self._shared.fallback.switch_engine(thread, reason)

    def report(self) -> None:
        """Give the warnings that are due."""
        if count := self.patches.breakpoint_count:
            reason = "no jump fits there, or no stub could be mapped; each costs a stop, and is fatal with no tracer"
            rest = f"{counted(count, 'place')} of {len(self.patches)} in one process, since {reason}"
            self.run.warnings.renew(Code.FALLBACK, "breakpoints stand in for jumps at ", rest)

    def end_process(self, process: Process) -> None:
        if process.space.processes == [process]:
            self._close()

    def _close(self) -> None:
        log("%d probes, of which %d are breakpoints", len(self.patches), self.patches.breakpoint_count)
        del self._shared.spaces[self.space]
        self.report()
        self.patches.forget()
        if self.counters:
            counters, self.counters, self.explainer = self.counters, None, None
            self._shared.closing.add(counters)
            self.run.tasks.jobs.start(self._closing(counters))

    def _closing(self, counters: Counters) -> Steps:
        try:
            yield from counters.closing()
        finally:
            if counters in self._shared.closing:
                self._shared.closing.remove(counters)
                counters.free()
