"""The inline engine as a whole, and how an address space gets the agent: at an attach, an exec or a fork."""

from collections.abc import Iterator

from c2sys.base.debug import log
from c2sys.base.threads import fence
from c2sys.base.units import MILLISECOND
from c2sys.engines.catalog import INLINE
from c2sys.engines.code import jump_targets
from c2sys.engines.core.numbering import Numbering
from c2sys.engines.inline.agent import fitness
from c2sys.engines.inline.agent.counters import Counters, find_clock
from c2sys.engines.inline.agent.image import find_agent, image, injecting_or_unfit, map_agent
from c2sys.engines.inline.patching.plan import plan_of
from c2sys.engines.inline.space import AgentSpace, Fallback, Shared
from c2sys.engines.inline.stops.hooks import InlineHooks
from c2sys.engines.inline.stops.samples import SilentThreads
from c2sys.engines.interface import Engine, Run
from c2sys.linux import procfs
from c2sys.linux.stops import Stop
from c2sys.records import Call, Needs
from c2sys.symbols.modules import Module
from c2sys.tracee.jobs import Steps, advance, finish
from c2sys.tracee.probing import Probes, StopHooks
from c2sys.tracee.tasks import Space, Thread

_POLL_PERIOD = 20 * MILLISECOND


class InlineEngine(Engine):
    """Counts inside the target. A thread stops only to have a new place probed, and for signals.

    Some processes cannot take it, so it is used only through the selector, which provides for them.
    """

    needs_stopped_thread = True

    def __init__(self, run: Run, fallback: Fallback) -> None:
        super().__init__(run)
        image()
        numbering, explaining = Numbering(run.request), None
        if run.sink.needs or run.request.paths or run.request.keeps_slowest or run.request.until:
            from c2sys.engines.inline.explaining.explainer import Explaining  # Here, for start-up time.

            explaining = Explaining(run, numbering)
        self._shared = Shared(run, numbering, fallback, explaining)
        self._silent = SilentThreads(run)
        self._stretch_count = -1
        # The agent makes an upcall when its sums are crowded, so only lines and -n need looking after.
        self._next_poll = 0 if run.request.lines or run.request.count or run.request.timeline else None

    def prepare(self, modules: list[Module], probed: list[Module]) -> Steps:
        for module in probed:
            yield from jump_targets.search_ahead(module.binary)
        for module in modules:
            yield from plan_of(module.binary).prepare()

    def instrument(self, space: Space, stopped: Thread | None) -> Probes:
        """Give the agent to a program that has been attached to or has just begun, unless it has one. Raises Unfit."""
        assert stopped is not None
        mappings = procfs.mappings(stopped.tid)
        is_new = stopped.stop is Stop.EXEC  # Asked first: an injected syscall ends in another kind of stop.
        if agent := find_agent(mappings, space.memory):
            agent.switch(None)
        fitness.check_code(stopped)
        if not agent:
            fitness.check_limits(stopped, self._shared.annex)
        clock = find_clock(mappings, space.memory)
        try:
            with injecting_or_unfit(stopped) as injector:
                inline = InlineProbes(space, self._shared, agent or map_agent(injector, space.memory, mappings))
                counters = inline.new_counters(injector, mappings, clock)
        except BaseException:
            self._shared.spaces.pop(space, None)
            raise
        if agent:
            inline.patches.areas.load(mappings)
        inline.is_new = is_new
        space.is_surveyed = Needs.EVERY_SYSCALL in self.run.sink.needs
        inline.start(stopped, counters)
        if is_new:
            counters.threads.introduce(stopped, 0)
        inline.count_as(INLINE)
        log("the agent of process %d is at %#x", stopped.process.pid, inline.agent.base)
        return inline

    def scrub(self, space: Space, modules: list[Module]) -> None:
        if _without_leftovers(space, self._shared, space.live_thread(), modules):
            del self._shared.spaces[space]

    def _counters(self) -> list[Counters]:
        return [inline.counters for inline in self._shared.spaces.values() if inline.counters]

    def open_calls(self) -> Iterator[Call]:
        for space, inline in self._shared.spaces.items():
            if inline.counters and not space.is_leaving:
                yield from inline.counters.results.open_calls()

    @property
    def deadline(self) -> int | None:
        return self._next_poll

    def tick(self, now: int) -> None:
        if self._next_poll is None or now < self._next_poll:
            return
        self._next_poll = now + _POLL_PERIOD
        for counters in self._counters():
            if self.run.request.count:
                counters.results.collect()
            else:
                finish(counters.results.sending_single_calls())

    def drain(self) -> Steps:
        for space, inline in list(self._shared.spaces.items()):
            inline.report()
            if inline.counters:
                yield from inline.counters.draining(is_last=space.is_leaving)
            yield
        for counters in list(self._shared.closing):
            yield from counters.closing()
        # What has been begun meanwhile must not be left half done.
        for counters in self._shared.closing:
            finish(counters.closing())
        for counters in self._counters():
            finish(counters.results.finish_delivery())

    def stretches(self) -> dict[Thread, int]:
        found: dict[Thread, int] = {}
        for space, inline in self._shared.spaces.items():
            if inline.counters and not space.is_leaving:
                inline.counters.results.keep_up()
                if not inline.counters.state.may_call:  # A sandbox does not ask for its pool to be emptied.
                    advance(inline.counters.results.sending_slow_calls())
                found |= inline.counters.threads.stretches()
        self._silent.look(self._shared.spaces)
        return found

    def wake_for_stretches(self, is_wanted: bool) -> bool:
        """A sandbox would have to wake the tracer with a trap, which is fatal if that has just been killed."""
        regions, before = self._counters(), self._stretch_count
        self._stretch_count = sum(counters.threads.stretch_count for counters in regions)
        is_idle = (
            self._stretch_count == before
            and not self._silent
            and all(each.state.may_call or not each.threads.has_records for each in regions)
        )
        for counters in regions:
            counters.state.wakes_tracer = is_wanted and is_idle
        fence()  # A thread that has missed the flag must be seen to have begun its stretch.
        return is_idle and self._stretch_count == sum(counters.threads.stretch_count for counters in regions)

    def forget_slowest(self) -> None:
        for counters in self._counters():
            counters.results.forget_rankings()

    def close(self) -> None:
        for counters in [*self._counters(), *self._shared.closing]:
            counters.free()
        self._shared.closing.clear()


class InlineProbes(AgentSpace):
    """Passes the agent on to the children of an address space, and gives each of its threads hooks."""

    def forked(self, space: Space, parent: Thread, is_exact: bool) -> Probes | None:
        if space.shares_files:
            self.update_counters()
        if not (space.is_leaving or self._postponed) and self.patches.areas.is_copied_to(space.memory):
            return self._copy_for(space)
        # It has only some of the changes, so it starts afresh.
        child = _without_leftovers(space, self._shared, space.processes[0].pid, space.modules.modules)
        space.forget_probes()
        return child

    def _copy_for(self, space: Space) -> "InlineProbes":
        child = InlineProbes(space, self._shared, self.agent.copied_to(space.memory))
        child.inherit(self)
        child.patches.inherit(self.patches)
        child.coverage.inherit(self.coverage)
        child.inherited_codes = self.explainer.known_codes() if self.explainer else b""
        return child

    def add_thread(self, thread: Thread, parent: Thread | None) -> StopHooks:
        return InlineHooks(thread, self, parent)


def _without_leftovers(space: Space, shared: Shared, tid: int, modules: list[Module]) -> InlineProbes | None:
    """Take the unknown patches out of a child that has yet to run. Return its probes, if it has inherited the agent."""
    mappings = procfs.mappings(tid)
    agent = find_agent(mappings, space.memory)
    if agent is None:
        return None
    inline = InlineProbes(space, shared, agent)
    inline.patches.areas.load(mappings)
    for module in modules:
        inline.patches.remove_leftovers(module, is_idle=True)
    inline.patches.areas.leftovers.clear()
    inline.patches.areas.note_patched(False)
    return inline
