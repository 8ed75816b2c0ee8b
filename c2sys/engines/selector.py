"""Choosing an engine for each address space: the inline engine wherever it can be used, and otherwise ptrace."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from c2sys.engines.catalog import PTRACE
from c2sys.engines.inline.agent.image import Unfit
from c2sys.engines.inline.engine import InlineEngine
from c2sys.engines.interface import Engine, Run
from c2sys.linux import procfs
from c2sys.records import Call, Needs
from c2sys.report.warnings import Code
from c2sys.symbols.modules import Module
from c2sys.tracee.jobs import Steps
from c2sys.tracee.probing import Probes
from c2sys.tracee.tasks import Space, Thread

if TYPE_CHECKING:
    from c2sys.engines.ptrace.engine import PtraceEngine


class Selector(Engine):
    """Stands for both engines. The front process has already chosen ptrace if an option needs it."""

    needs_stopped_thread = True

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._inline = InlineEngine(run, self)
        self._in_use: list[Engine] = [self._inline]
        # Why the inline engine has given up a space that is about to be instrumented again.
        self._given_up: dict[Space, str] = {}
        # A warning for each space on the ptrace engine, which is given only once a function is traced there.
        self._warnings: dict[Space, str] = {}

    @property
    def deadline(self) -> int | None:
        return self._inline.deadline

    @cached_property
    def _ptrace(self) -> "PtraceEngine":
        from c2sys.engines.ptrace.engine import PtraceEngine  # For start-up time.

        engine = PtraceEngine(self.run)
        self._in_use.append(engine)
        return engine

    def prepare(self, modules: list[Module], probed: list[Module]) -> Steps:
        return self._inline.prepare(modules, probed)

    def instrument(self, space: Space, stopped: Thread | None) -> Probes:
        self.run.capture.count_first_exec(stopped, self.run.sink)
        if reason := self._given_up.pop(space, None):
            return self._fall_back(space, reason, stopped)
        try:
            return self._inline.instrument(space, stopped)
        except Unfit as unfit:
            self.run.sink.engines[PTRACE] += 1
            return self._fall_back(space, str(unfit), stopped)

    def _fall_back(self, space: Space, reason: str, stopped: Thread | None) -> Probes:
        name = procfs.name(space.processes[0].pid)
        self._warnings[space] = f"{name} was traced by the ptrace engine, which adds to its times: it {reason}"
        space.is_surveyed = False
        return self._ptrace.probes_for(space, stopped)

    def switch_engine(self, thread: Thread, reason: str) -> None:
        self._given_up[thread.space] = reason
        self.run.targets.begin_anew(thread)

    def _warn(self) -> None:
        for space, message in list(self._warnings.items()):
            if is_due := bool(space.entries) or Needs.EVERY_SYSCALL in self.run.sink.needs:
                self.run.warnings.add(Code.FALLBACK, message)
            if is_due or not space.processes:
                del self._warnings[space]

    def scrub(self, space: Space, modules: list[Module]) -> None:
        for engine in self._in_use:
            engine.scrub(space, modules)

    def open_calls(self) -> Iterator[Call]:
        for engine in self._in_use:
            yield from engine.open_calls()

    def tick(self, now: int) -> None:
        self._warn()
        self._inline.tick(now)

    def drain(self) -> Steps:
        for engine in self._in_use:
            yield from engine.drain()
        self._warn()

    def stretches(self) -> dict[Thread, int]:
        # The inline engine has the last word on its own threads, which may stop at syscalls too.
        return {thread: number for engine in self._in_use[::-1] for thread, number in engine.stretches().items()}

    def wake_for_stretches(self, is_wanted: bool) -> bool:
        return self._inline.wake_for_stretches(is_wanted)

    def forget_slowest(self) -> None:
        self._inline.forget_slowest()

    def close(self) -> None:
        for engine in self._in_use:
            engine.close()


ENGINE = Selector
