"""The bpf engine as a whole: the loaded programs, and emptying their maps."""

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from weakref import WeakSet

from c2sys.arch import cpu
from c2sys.base.units import MILLISECOND
from c2sys.engines.bpf.maps import KernelResults
from c2sys.engines.bpf.probes import BpfProbes
from c2sys.engines.bpf.program import start_loading
from c2sys.engines.bpf.stops import BpfHooks
from c2sys.engines.bpf.uprobes import Closer, Uprobes
from c2sys.engines.core.numbering import Numbering
from c2sys.engines.interface import Call, Engine, Run
from c2sys.linux import ptrace
from c2sys.tracee.jobs import Steps
from c2sys.tracee.probing import Probes, StopHooks
from c2sys.tracee.tasks import Space, Thread

_POLL_PERIOD, _COLLECT_PERIOD = 20 * MILLISECOND, 250 * MILLISECOND


class BpfEngine(Engine):
    """Counts in the kernel. Threads stop only to have a new place probed."""

    uses_traps = False

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._program, self._closer, self._numbering = start_loading()(), Closer(), Numbering(run.request)
        self._results = KernelResults(run, self._numbering, self._program)
        self._probes: WeakSet[BpfProbes] = WeakSet()
        self.deadline = self._next_collection = 0

    @staticmethod
    def warm_up() -> None:
        start_loading()
        cpu.instructions.effect(cpu.trap, 0)

    def instrument(self, space: Space, stopped: Thread | None) -> Probes:
        self.run.sink.engines["bpf"] += 1
        if stopped:
            with suppress(ptrace.Vanished):
                stopped.set_options(ptrace.OPTIONS | ptrace.TRACE_EXIT)
        make_uprobes = partial(Uprobes, program=self._program, closer=self._closer)
        return BpfProbes(space, self.run, self._numbering, self._results, make_uprobes, self._make_hooks)

    def _make_hooks(self, thread: Thread, probes: BpfProbes) -> StopHooks:
        self._probes.add(probes)
        return BpfHooks(thread, probes)

    def open_calls(self) -> Iterator[Call]:
        return self._results.open_calls()

    def tick(self, now: int) -> None:
        if self.deadline is not None and now < self.deadline:
            return
        if now >= self._next_collection:
            for probes in list(self._probes):
                probes.check_anchors()
        if now >= self._next_collection or self.run.request.count or self._results.is_crowded:
            self._next_collection = now + _COLLECT_PERIOD
            self._results.collect()
        self._results.deliver_lines()
        self.deadline = now + _POLL_PERIOD

    def drain(self) -> Steps:
        while not self._results.collect():  # The kernel always finishes a program that it has begun.
            time.sleep(0.0001)
        return iter(())

    def close(self) -> None:
        self._closer.wait()


ENGINE = BpfEngine
