"""Reading one agent's region."""

import ctypes
from collections.abc import Iterator

from c2sys.engines.core import layout as core
from c2sys.engines.core.numbering import Numbering
from c2sys.engines.core.results import Results
from c2sys.engines.inline.agent import layout
from c2sys.engines.inline.agent.layout import Table
from c2sys.engines.inline.agent.region import Region
from c2sys.engines.inline.agent.threads import Threads
from c2sys.engines.interface import Run
from c2sys.records import Caller


class AgentResults(Results):
    """The core's tables as a region holds them. Every index in it comes from the target, and is wrapped."""

    def __init__(self, run: Run, numbering: Numbering, region: Region, threads: Threads) -> None:
        super().__init__(run, numbering, region.state.core, region.state.pool)
        self._state = region.state
        self._sizes = region.sizes
        self._threads = threads

    @property
    def pool_size(self) -> int:
        return self._sizes[Table.CALLS]

    def caller_of(self, record: core.Call) -> Caller:
        return self._threads.caller(record.tid)

    def take_groups(self, epoch: int) -> Iterator[core.Call | None]:
        sums, groups = self._state.sums[epoch], self._state.groups
        yield from self._threads.refresh_names()
        for rank, place in enumerate(sums.used_groups[: min(sums.group_count, layout.GROUP_INDEX)]):
            sums.group_keys[place % layout.GROUP_INDEX] = 0
            if 2 * rank + epoch < self._sizes[Table.GROUPS]:
                yield groups[2 * rank + epoch]
                groups[2 * rank + epoch].calls = 0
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
        for position in range(state.line_tail, state.line_tail + self._sizes.get(Table.LINES, 0)):
            slot = state.lines[position % layout.MOST_LINES]
            if not slot.is_ready:
                break
            yield core.Line.from_buffer_copy(slot.line)
            slot.is_ready, state.line_tail = 0, position + 1
