"""The inline engine's part in sampling a long stretch of own code. `own_time.h` has the agent's."""

from collections.abc import Callable, Mapping
from functools import partial
from time import monotonic_ns

from c2sys.arch import cpu
from c2sys.base.units import MILLISECOND
from c2sys.engines.inline.agent.counters import Counters, OpenCall
from c2sys.engines.inline.space import AgentSpace
from c2sys.engines.inline.stops.slow_path import SlowPath
from c2sys.engines.interface import Run
from c2sys.linux import procfs, ptrace
from c2sys.protocol.request import Mode
from c2sys.records import Sample, Stack
from c2sys.tracee.tasks import Life, Space, Thread

_BETWEEN_LOOKS, _MOST_AT_ONCE = 20 * MILLISECOND, 64


class Samples:
    """Takes the samples of one thread, for its open calls or for a survey."""

    def __init__(self, thread: Thread, space: AgentSpace, counters: Counters, slow_path: SlowPath) -> None:
        self._thread = thread
        self._space = space
        self._counters = counters
        self._slow_path = slow_path
        self._is_survey = space.space.is_surveyed

    def stretch(self) -> int:
        """Return the agent's number for it. The agent does not see a syscall that the tracer counts, or puts back."""
        known = self._counters.threads.known(self._thread)
        return 0 if known is None or known.thread.in_syscall or self._thread.syscall_start else int(known.stretch)

    def expect(self, is_expected: bool) -> bool:
        """Have the thread stop before its next syscall, or no longer. Say whether it is worth a sample."""
        known = self._counters.threads.known(self._thread)
        is_wanted = is_expected and (self._is_survey or bool(self._slow_path.running_calls()))
        if known:
            known.is_awaited = is_wanted
        return is_wanted

    def take(self, span: int) -> Callable[[], None] | None:
        registers, agent = ptrace.registers(self._thread.tid), self._space.agent
        pc, walker = registers[cpu.pc], self._slow_path.walker
        if pc in agent.code or pc in self._space.patches.areas or registers[cpu.sp] in agent.workspaces or not walker:
            return None
        if self._is_survey:
            return partial(self._send, walker.stacks.sample(registers, walker.stacks.whole), span) if span else None
        calls = self._slow_path.running_calls()
        stacks = walker.stacks.sample(registers, lambda registers: walker.from_calls(registers, calls))
        for call in calls:  # The stop is no part of their latency.
            call.record.start += monotonic_ns() - self._thread.stopped_at
        return partial(self._add, calls, stacks)

    def _send(self, stack: Callable[[], Stack], span: int) -> None:
        self._space.run.sink.add_sample(Sample(self._counters.threads.caller(self._thread.tid), stack(), span))

    def _add(self, calls: list[OpenCall], stacks: Callable[[], list[Stack]]) -> None:
        for call, stack in zip(calls, stacks(), strict=True):
            self._counters.results.add_sample(call.record, call.frame.function, call.frame.ticket, stack)


class SilentThreads:
    """Finds the threads that have run their own code since before a survey's attach, unknown to the agent."""

    def __init__(self, run: Run) -> None:
        self._tasks = run.tasks
        # Each one's user and system time, in ticks, when it was last looked at. None until the first look.
        self._times: dict[Thread, list[bytes]] | None = None if run.request.mode is Mode.SURVEY else {}
        self._next_look = 0

    def __bool__(self) -> bool:
        return bool(self._times)

    def look(self, spaces: Mapping[Space, AgentSpace]) -> None:
        """Begin a stretch for each that has run only its own code since the last look."""
        if self._times is None:
            self._times = {thread: [] for thread in self._tasks.threads.values()}
        if not self._times or monotonic_ns() < self._next_look:
            return
        self._next_look = monotonic_ns() + _BETWEEN_LOOKS
        for thread in list(self._times)[:_MOST_AT_ONCE]:
            before, space = self._times.pop(thread), spaces.get(thread.space)
            counters = space and space.counters
            if not counters or counters.threads.known(thread) or procfs.blocked_syscall(thread.tid):
                continue  # The probe after that syscall will tell of it.
            now = procfs.statistics(thread.tid)[11:13]
            if before and now and now[0] != before[0] and now[1] == before[1] and counters.state.surveys:
                counters.threads.begin_stretch(thread)
            elif now and thread.life is Life.TRACED:
                self._times[thread] = now
