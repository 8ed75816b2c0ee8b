"""The bpf engine as a whole: the loaded programs, and emptying their maps."""

import time
from collections.abc import Iterator
from contextlib import suppress
from weakref import WeakSet

from c2sys.base.units import MILLISECOND
from c2sys.engines.bpf.maps import KernelResults
from c2sys.engines.bpf.probes import BpfProbes, Kernel
from c2sys.engines.bpf.program import start_loading
from c2sys.engines.bpf.uprobes import Closer
from c2sys.engines.core.numbering import Numbering
from c2sys.engines.interface import Engine, Run
from c2sys.linux import ptrace
from c2sys.records import Call
from c2sys.tracee.jobs import Steps, finish
from c2sys.tracee.probing import Probes
from c2sys.tracee.tasks import Space, Thread

_POLL_PERIOD, _COLLECT_PERIOD = 20 * MILLISECOND, 250 * MILLISECOND


class BpfEngine(Engine):
    """Counts in the kernel. Threads stop only to have a new place probed."""

    uses_traps = takes_samples = False

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        program = start_loading()()
        numbering = Numbering(run.request)
        self._results = KernelResults(run, numbering, program)
        self._kernel = Kernel(program, numbering, self._results, Closer(), WeakSet())
        self._next_poll = self._next_collection = 0

    @staticmethod
    def warm_up() -> None:
        start_loading()
        Engine.warm_up()

    def instrument(self, space: Space, stopped: Thread | None) -> Probes:
        self.run.sink.engines["bpf"] += 1
        if stopped:
            with suppress(ptrace.Vanished):
                stopped.set_options(ptrace.OPTIONS | ptrace.TRACE_EXIT)
        return BpfProbes(space, self.run, self._kernel)

    def open_calls(self) -> Iterator[Call]:
        return self._results.open_calls()

    @property
    def deadline(self) -> int:
        return self._next_poll

    def tick(self, now: int) -> None:
        if now < self._next_poll:
            return
        if now >= self._next_collection:
            for probes in list(self._kernel.spaces):
                probes.check_anchors()
        if now >= self._next_collection or self.run.request.count or self._results.is_crowded:
            self._next_collection = now + _COLLECT_PERIOD
            self._results.collect()
        finish(self._results.sending_slow_calls())
        finish(self._results.sending_single_calls())
        self._next_poll = now + _POLL_PERIOD

    def drain(self) -> Steps:
        while not self._results.collect():  # The kernel always finishes a program that it has begun.
            time.sleep(0.0001)
        return iter(())

    def forget_slowest(self) -> None:
        self._results.forget_rankings()

    def close(self) -> None:
        self._kernel.closer.wait()


ENGINE = BpfEngine
