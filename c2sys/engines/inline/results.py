"""Reading one agent's region."""

import ctypes
from collections.abc import Iterator

from c2sys.engines.core import layout as core
from c2sys.engines.core.numbering import Numbering
from c2sys.engines.core.results import Results
from c2sys.engines.inline import layout
from c2sys.engines.inline.threads import Threads
from c2sys.engines.interface import Caller, Run


class AgentResults(Results):
    """The core's tables as a region holds them. Every index in it comes from the target, and is wrapped."""

    def __init__(self, run: Run, numbering: Numbering, state: layout.Region, threads: Threads) -> None:
        super().__init__(run, numbering, state.core, state.pool)
        self._state, self._threads = state, threads

    def caller_of(self, record: core.Call) -> Caller:
        return self._threads.caller(record.tid)

    @property
    def is_crowded(self) -> bool:
        return super().is_crowded or self._threads.has_many_ended

    def take_groups(self, epoch: int) -> Iterator[core.Call]:
        sums = self._state.sums[epoch]
        self._threads.refresh_names()
        for used in sums.used_groups[: min(sums.group_count, layout.GROUP_INDEX)]:
            place = used % layout.GROUP_INDEX
            yield core.Call.from_buffer_copy(sums.groups[place])
            sums.groups[place].calls = sums.group_keys[place] = 0
        sums.group_count = 0
        self._threads.forget_ended()

    def take_latencies(self, epoch: int) -> Iterator[tuple[int, core.Latency]]:
        sums, size = self._state.sums[epoch], ctypes.sizeof(core.Latency)
        keys, buckets = sums.latency_keys, sums.latencies
        for used in sums.used_latencies[: min(self.shared.buckets[epoch], core.LATENCY_INDEX)]:
            place = used % core.LATENCY_INDEX
            yield keys[place] >> layout.SERIES_SHIFT, core.Latency.from_buffer_copy(buckets, place * size)
            ctypes.memset(ctypes.addressof(buckets) + place * size, 0, size)
            keys[place] = 0

    def take_lines(self) -> Iterator[core.Line]:
        state = self._state
        for position in range(state.line_tail, state.line_tail + layout.MOST_LINES):
            slot = state.lines[position % layout.MOST_LINES]
            if not slot.is_ready:
                break
            yield core.Line.from_buffer_copy(slot.line)
            slot.is_ready, state.line_tail = 0, position + 1
