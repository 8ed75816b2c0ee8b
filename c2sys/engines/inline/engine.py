"""The inline engine as a whole: giving each process the agent, or else the ptrace engine."""

from collections.abc import Iterator

from c2sys.arch import cpu
from c2sys.base.debug import log
from c2sys.base.units import MILLISECOND
from c2sys.engines.core.numbering import Numbering
from c2sys.engines.inline import fitness
from c2sys.engines.inline.counters import FILTERED
from c2sys.engines.inline.image import Agent, Unfit, find_agent, image, map_agent
from c2sys.engines.inline.probes import InlineProbes, Shared
from c2sys.engines.inline.region import Lifeline
from c2sys.engines.inline.scan import prepare
from c2sys.engines.inline.stops import InlineHooks
from c2sys.engines.interface import Call, Engine, Run
from c2sys.linux import procfs
from c2sys.linux.stops import Stop
from c2sys.report.warnings import Code
from c2sys.symbols.modules import Module
from c2sys.tracee.inject import Forbidden, injecting
from c2sys.tracee.probing import Probes
from c2sys.tracee.tasks import Space, Thread

_POLL_PERIOD = 20 * MILLISECOND


class InlineEngine(Engine):
    """Counts inside the target. A thread stops only to have a new place probed, and for signals."""

    needs_stopped_thread = True

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        image()
        self._spaces: dict[Space, InlineProbes] = {}
        self._shared = Shared(run, Numbering(run.request), Lifeline(), self._spaces, InlineHooks, self._fall_back)
        self._fallback: Engine | None = None
        # The agent summons the tracer when its sums are crowded, so only lines and -n need looking after.
        self.deadline = 0 if run.request.lines or run.request.count else None

    @staticmethod
    def warm_up() -> None:
        cpu.instructions.effect(cpu.trap, 0)

    def prepare(self, modules: list[Module], has_entries: bool) -> None:
        if has_entries:
            for module in modules:
                prepare(module.binary)

    def instrument(self, space: Space, stopped: Thread | None) -> Probes:
        assert stopped is not None
        is_attaching = stopped.stop is not Stop.EXEC  # Asked first: an injected syscall ends in another kind of stop.
        try:
            probes = InlineProbes(space, self._shared, _agent_for(stopped))
            probes.start(stopped)
            probes.is_attaching = is_attaching
        except Unfit as unfit:
            self._spaces.pop(space, None)
            return self._fall_back(space, str(unfit))
        log("the agent of process %d is at %#x", stopped.process.pid, probes.agent.base)
        return probes

    def _fall_back(self, space: Space, reason: str) -> Probes:
        from c2sys.engines.ptrace.engine import PtraceEngine  # For start-up time.

        name = procfs.name(space.processes[0].pid)
        self.run.warnings.add(Code.FALLBACK, f"{name} was traced by the ptrace engine, which is slower: it {reason}")
        self._fallback = self._fallback or PtraceEngine(self.run)
        return self._fallback.instrument(space, None)

    def scrub(self, space: Space, modules: list[Module]) -> None:
        if self._fallback:
            self._fallback.scrub(space, modules)
        if agent := find_agent(procfs.mappings(space.live_thread()), space.memory):
            InlineProbes(space, self._shared, agent).clean_up()  # It takes out every jump that it finds.
            del self._spaces[space]

    def open_calls(self) -> Iterator[Call]:
        for probes in self._spaces.values():
            if probes.counters and not probes.space.is_leaving:
                yield from probes.counters.results.open_calls()
        if self._fallback:
            yield from self._fallback.open_calls()

    def tick(self, now: int) -> None:
        if self.deadline is None or now < self.deadline:
            return
        self.deadline = now + _POLL_PERIOD
        for probes in self._spaces.values():
            if probes.counters and self.run.request.count:
                probes.counters.results.collect()
            elif probes.counters:
                probes.counters.results.deliver_lines()

    def drain(self) -> None:
        for probes in self._spaces.values():
            probes.report()
            if probes.counters:
                probes.counters.drain(is_last=probes.space.is_leaving)

    def close(self) -> None:
        for probes in self._spaces.values():
            if probes.counters:
                probes.counters.free()


def _agent_for(thread: Thread) -> Agent:
    """The one that the process has, or a new one. Raises Unfit."""
    memory, mappings = thread.space.memory, procfs.mappings(thread.tid)
    if agent := find_agent(mappings, memory):
        agent.switch(memory, None)
    fitness.check_code(thread)
    if agent:
        return agent
    fitness.check_limits(thread)
    try:
        with injecting(thread) as injector:
            return map_agent(injector, memory, mappings)
    except Forbidden:
        raise Unfit(FILTERED) from None


ENGINE = InlineEngine
