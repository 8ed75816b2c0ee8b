"""The ptrace engine as a whole: breakpoints where calls are wanted, and none where every syscall is."""

from collections.abc import Iterator
from importlib import import_module
from typing import TYPE_CHECKING

from c2sys.engines.catalog import PTRACE
from c2sys.engines.interface import Engine, Run
from c2sys.engines.ptrace.syscalls import is_in_own_code
from c2sys.lookup.watches import raw_clones_in
from c2sys.records import Call, Needs
from c2sys.symbols.modules import VDSO, Module
from c2sys.syscalls import arguments
from c2sys.tracee.jobs import Steps
from c2sys.tracee.probing import Probes
from c2sys.tracee.tasks import Space, Thread

if TYPE_CHECKING:  # A run needs only one of the two, and each takes a while to load.
    from c2sys.engines.ptrace.every_syscall import EverySyscall
    from c2sys.engines.ptrace.probes import AllBreakpoints


class PtraceEngine(Engine):
    """Stops a thread at each entry and return and at each syscall between them, or else at every syscall."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._calls: AllBreakpoints | None = None
        self._capture: AllBreakpoints | EverySyscall
        if Needs.EVERY_SYSCALL in run.sink.needs:
            from c2sys.engines.ptrace import every_syscall

            self._capture = every_syscall.EverySyscall(run)
        else:
            from c2sys.engines.ptrace import block, probes

            kind = block.BlockProbes if run.request.thread else probes.PtraceProbes
            self._capture = self._calls = probes.AllBreakpoints(run, kind)
        self.uses_traps = self._calls is not None and not run.request.thread
        if Needs.ARGUMENTS in run.sink.needs:
            arguments.prepare()

    @staticmethod
    def warm_up() -> None:
        Engine.warm_up()
        import_module("c2sys.engines.ptrace.probes")

    @property
    def deadline(self) -> int | None:
        return self._capture.throttle.deadline if self._capture.throttle else None

    def prepare(self, modules: list[Module], probed: list[Module]) -> Steps:
        for module in modules:
            if self._calls and module.path != VDSO:
                raw_clones_in(module.binary)
            yield

    def instrument(self, space: Space, stopped: Thread | None) -> Probes:
        self.run.capture.count_first_exec(stopped, self.run.sink)
        self.run.sink.engines[PTRACE] += 1
        return self.probes_for(space, stopped)

    def probes_for(self, space: Space, stopped: Thread | None = None) -> Probes:
        """Instrument a space whose program the report has counted already."""
        return self._capture.probes_for(space, stopped)

    def scrub(self, space: Space, modules: list[Module]) -> None:
        if self._calls:
            self._calls.scrub(space, modules)

    def open_calls(self) -> Iterator[Call]:
        return self._calls.open_calls() if self._calls else iter(())

    def tick(self, now: int) -> None:
        if (throttle := self._capture.throttle) and throttle.deadline is not None and now >= throttle.deadline:
            throttle.tick(now)

    def stretches(self) -> dict[Thread, int]:
        return {thread: thread.resumed_at for thread in self.run.tasks.threads.values() if is_in_own_code(thread)}

    def drain(self) -> Steps:
        if self._capture.throttle:
            self._capture.throttle.report()
        return iter(())


ENGINE = PtraceEngine
