"""The inline engine as a whole: what its address spaces share."""

from collections.abc import Iterator

from c2sys.base.debug import log
from c2sys.base.units import MILLISECOND
from c2sys.engines.code import jump_targets
from c2sys.engines.core.numbering import Numbering
from c2sys.engines.inline.agent.counters import Counters
from c2sys.engines.inline.agent.image import image
from c2sys.engines.inline.patching.plan import plan_of
from c2sys.engines.inline.probes import new_probes, without_leftovers
from c2sys.engines.inline.space import Fallback, Shared
from c2sys.engines.interface import Engine, Run
from c2sys.linux import procfs
from c2sys.records import Call
from c2sys.symbols.modules import Module
from c2sys.tracee.jobs import Steps, finish
from c2sys.tracee.probing import Probes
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
        self._shared = Shared(run, Numbering(run.request), fallback)
        # The agent calls up the tracer when its sums are crowded, so only lines and -n need looking after.
        self._next_poll = 0 if run.request.lines or run.request.count else None

    def prepare(self, modules: list[Module], probed: list[Module]) -> Steps:
        for module in probed:
            yield from jump_targets.search_ahead(module.binary)
        for module in modules:
            yield from plan_of(module.binary).prepare()

    def instrument(self, space: Space, stopped: Thread | None) -> Probes:
        """Raises Unfit."""
        assert stopped is not None
        probes = new_probes(stopped, self._shared)
        log("the agent of process %d is at %#x", stopped.process.pid, probes.agent.base)
        return probes

    def scrub(self, space: Space, modules: list[Module]) -> None:
        if without_leftovers(space, self._shared, procfs.mappings(space.live_thread()), modules):
            del self._shared.spaces[space]

    def _counters(self) -> list[Counters]:
        return [probes.counters for probes in self._shared.spaces.values() if probes.counters]

    def open_calls(self) -> Iterator[Call]:
        for space, probes in self._shared.spaces.items():
            if probes.counters and not space.is_leaving:
                yield from probes.counters.results.open_calls()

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
                counters.results.deliver_single_calls()

    def drain(self) -> Steps:
        for space, probes in list(self._shared.spaces.items()):
            probes.report()
            if probes.counters:
                yield from probes.counters.draining(is_last=space.is_leaving)
            yield
        for counters in list(self._shared.closing):
            yield from counters.closing()
        # What has been begun meanwhile must not be left half done.
        for counters in self._shared.closing:
            finish(counters.closing())
        for counters in self._counters():
            finish(counters.results.finish_delivery())

    def close(self) -> None:
        for counters in [*self._counters(), *self._shared.closing]:
            counters.free()
        self._shared.closing.clear()
