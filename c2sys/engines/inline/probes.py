"""How an address space comes to have the agent: at an attach, after an exec, or as the copy that a fork makes."""

from copy import copy

from c2sys.engines.catalog import INLINE
from c2sys.engines.inline.agent import fitness
from c2sys.engines.inline.agent.counters import find_clock
from c2sys.engines.inline.agent.image import find_agent, injecting_or_unfit, map_agent
from c2sys.engines.inline.space import AgentSpace, Shared
from c2sys.engines.inline.stops.hooks import InlineHooks
from c2sys.linux import procfs
from c2sys.linux.procfs import Mapping
from c2sys.linux.stops import Stop
from c2sys.symbols.modules import Module
from c2sys.tracee.probing import Probes, StopHooks
from c2sys.tracee.tasks import Space, Thread


class InlineProbes(AgentSpace):
    """Passes the agent on to the children of an address space, and gives each of its threads hooks."""

    def forked(self, space: Space, parent: Thread, is_exact: bool) -> Probes:
        if not (space.is_leaving or self._postponed) and self.patches.areas.is_copied_to(space.memory):
            return self._copy_for(space)
        # It has only some of the changes, so it starts afresh.
        child = without_leftovers(space, self._shared, procfs.mappings(space.processes[0].pid), space.modules.modules)
        space.forget_probes()
        return child or self._shared.fallback.fall_back(space, "was forked just before its parent got the agent")

    def _copy_for(self, space: Space) -> "InlineProbes":
        child = InlineProbes(space, self._shared, copy(self.agent))
        child.inherit(self)
        child.patches.inherit(self.patches)
        child.coverage.inherit(self.coverage)
        child.stragglers.is_stub_needed = self.stragglers.is_stub_needed
        return child

    def add_thread(self, thread: Thread, parent: Thread | None) -> StopHooks:
        return InlineHooks(thread, self, parent)


def new_probes(thread: Thread, shared: Shared) -> InlineProbes:
    """For a program that has been attached to, or has just begun. It may have the agent already. Raises Unfit."""
    space, mappings = thread.space, procfs.mappings(thread.tid)
    is_new = thread.stop is Stop.EXEC  # Asked first: an injected syscall ends in another kind of stop.
    if agent := find_agent(mappings, space.memory):
        agent.switch(space.memory, None)
    fitness.check_code(thread)
    if not agent:
        fitness.check_limits(thread)
    clock = find_clock(mappings, space.memory)
    try:
        with injecting_or_unfit(thread) as injector:
            probes = InlineProbes(space, shared, agent or map_agent(injector, space.memory, mappings))
            counters = probes.new_counters(injector, mappings, clock)
    except BaseException:
        shared.spaces.pop(space, None)
        raise
    if agent:
        probes.patches.areas.load(mappings)
    probes.is_new = is_new
    probes.start(thread, counters)
    probes.count_as(INLINE)
    return probes


def without_leftovers(
    space: Space, shared: Shared, mappings: list[Mapping], modules: list[Module]
) -> InlineProbes | None:
    """For a child that has yet to run, and has inherited the agent with patches that are not known."""
    agent = find_agent(mappings, space.memory)
    if agent is None:
        return None
    probes = InlineProbes(space, shared, agent)
    probes.patches.areas.load(mappings)
    for module in modules:
        probes.patches.remove_leftovers(module, is_idle=True)
    probes.patches.areas.leftovers.clear()
    probes.patches.areas.note_patched(False)
    return probes
