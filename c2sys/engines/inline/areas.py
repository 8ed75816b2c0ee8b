"""Memory for stubs, within reach of the code that jumps to them.

A stub is never unmapped, and is used again only for the same instruction: a thread may sleep in one for ever.
"""

import ctypes
import resource
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from c2sys.engines.inline import layout
from c2sys.engines.inline.image import ANONYMOUS, RUNNABLE, Agent
from c2sys.engines.inline.layout import STUB_SIZE, Tables
from c2sys.linux import procfs
from c2sys.linux.memory import MAP_FIXED_NOREPLACE, PAGE_SIZE, Memory
from c2sys.tracee.inject import Forbidden, Injector, injecting
from c2sys.tracee.tasks import Thread

HEADER_SIZE = ctypes.sizeof(layout.Stub)
USUAL_AREA = 256 << 10
_SPARE_SLOTS = 256
_LOWEST_ADDRESS = 1 << 20
# Left free for the heap to grow into, and at least for the stack.
_HEAP_ROOM, _STACK_ROOM = 256 << 20, 128 << 20
# The sanitizers map their shadow memory at fixed addresses in here, over whatever there is.
_SHADOW = range(0x7FFF_0000, 0x1000_8000_0000)


class Areas:
    """Hands out slots. A slot holds a stub's header, and then its code."""

    def __init__(self, agent: Agent, memory: Memory) -> None:
        self._directory, self._memory = agent.tables, memory
        self._thread: Thread | None = None
        self._injector: Injector | None = None
        self._borrowing = ExitStack()
        self.ranges: list[range] = []
        self._free: dict[range, list[int]] = {}
        self._gaps: list[range] | None = None

    def forked(self, agent: Agent, memory: Memory) -> "Areas":
        child = Areas(agent, memory)
        child.ranges, child._free = list(self.ranges), {area: list(slots) for area, slots in self._free.items()}
        return child

    def load(self) -> Iterator[tuple[int, bytes]]:
        """Take over the areas that the agent's directory lists. Gives each slot that is in use, with its bytes."""
        count = min(self._memory.word(self._directory + Tables.area_count.offset) or 0, layout.MOST_AREAS)
        listed = self._memory.read(self._directory + Tables.areas.offset, 16 * count)
        for start, size in struct.iter_unpack("QQ", listed[: len(listed) // 16 * 16]):
            contents = self._memory.read(start, min(size, 64 * USUAL_AREA))
            area, free = range(start, start + len(contents) // STUB_SIZE * STUB_SIZE), []
            for slot in area[::STUB_SIZE]:
                if contents.startswith(bytes(8), slot - start):
                    free.append(slot)
                else:
                    yield slot, contents[slot - start :][:STUB_SIZE]
            self.ranges.append(area)
            self._free[area] = free[::-1]

    def __contains__(self, address: int) -> bool:
        return any(address in area for area in self.ranges)

    def take(self, targets: range, size: int = USUAL_AREA) -> int | None:
        """A slot whose code starts in this range. If there is none, an area of this size is mapped, if that can be."""
        for area in self._free:  # The large ones come first, since they were mapped first.
            if area.start < targets.stop and targets.start < area.stop and (slot := self._take_from(area, targets)):
                return slot
        new = self._map(targets, size) if size else None
        return self._take_from(new, targets) if new else None

    def reserve(self, targets: range, slots: int) -> None:
        """Map an area among the targets, unless there are this many free slots and some to spare."""
        within = (free for area, free in self._free.items() if area.start in targets and area.stop in targets)
        if sum(map(len, within)) < slots + _SPARE_SLOTS:
            self._map(targets, USUAL_AREA * (1 + (slots + _SPARE_SLOTS) * STUB_SIZE // USUAL_AREA))

    def _take_from(self, area: range, targets: range) -> int | None:
        free = self._free[area]
        for index in reversed(range(len(free))):
            if free[index] + HEADER_SIZE in targets:
                return free.pop(index)
        return None

    def give_back(self, slot: int) -> None:
        """For a slot that no thread can be in."""
        self._memory.write(slot, bytes(8))
        self._free[next(area for area in self.ranges if slot in area)].append(slot)

    @contextmanager
    def mapping_through(self, thread: Thread | None) -> Iterator[None]:
        """Within this, new areas are mapped by this stopped thread. It is made ready for that only once."""
        if self._thread or thread is None:
            yield
            return
        self._thread = thread
        try:
            with self._borrowing:
                yield
        finally:
            self._thread = self._gaps = self._injector = None

    def _map(self, targets: range, size: int) -> range | None:
        thread = self._thread
        if thread is None or len(self.ranges) >= layout.MOST_AREAS:
            return None
        if self._gaps is None:
            self._gaps = _usable_gaps(thread)
        start = _choose(self._gaps, targets, size)
        if start is None:
            return None
        area, found = range(start, start + size), -1
        self._gaps = [part for gap in self._gaps for part in _without(gap, area)]
        with suppress(Forbidden):
            self._injector = self._injector or self._borrowing.enter_context(injecting(thread))
            found = self._injector.call("mmap", start, size, RUNNABLE, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0)
        if found != start:
            return None
        self._memory.write(
            self._directory + Tables.areas.offset + 16 * len(self.ranges), struct.pack("QQ", start, size)
        )
        self.ranges.append(area)
        self._memory.write(self._directory + Tables.area_count.offset, struct.pack("Q", len(self.ranges)))
        self._free[area] = list(area[::STUB_SIZE])[::-1]
        return area


def _choose(gaps: list[range], targets: range, size: int) -> int | None:
    """As near to the middle of the targets as may be, and with at least two slots among them."""
    middle, choices = (targets.start + targets.stop) // 2, []
    for gap in gaps:
        start = min(max(middle & -PAGE_SIZE, gap.start), gap.stop - size)
        if len(gap) >= size and min(start + size, targets.stop) - max(start, targets.start) >= min(
            STUB_SIZE, len(targets)
        ):
            choices.append(start)
    return min(choices, key=lambda start: abs(start - middle), default=None)


def _usable_gaps(thread: Thread) -> list[range]:
    mappings = [mapping for mapping in procfs.mappings(thread.tid) if mapping.path != "[vsyscall]"]
    ends = [_LOWEST_ADDRESS, *(mapping.end for mapping in mappings)]
    gaps = [range(end, mapping.start) for end, mapping in zip(ends, mappings, strict=False) if mapping.start > end]
    for kept in _kept_free(thread, mappings):
        gaps = [part for gap in gaps for part in _without(gap, kept)]
    return gaps


def _kept_free(thread: Thread, mappings: list[procfs.Mapping]) -> Iterator[range]:
    yield _SHADOW
    statistics = procfs.statistics(thread.tid)
    heap_start = int(statistics[44]) if len(statistics) > 44 else 0
    heap_end = max([heap_start, *(mapping.end for mapping in mappings if mapping.path == "[heap]")])
    yield range(heap_start & -PAGE_SIZE, (heap_end & -PAGE_SIZE) + _HEAP_ROOM)
    room = _STACK_ROOM
    with suppress(OSError):
        limit = resource.prlimit(thread.process.pid, resource.RLIMIT_STACK)[0]
        room += 1 << 36 if limit == resource.RLIM_INFINITY else limit & -PAGE_SIZE
    yield from (range(mapping.end - room, mapping.end) for mapping in mappings if mapping.path == "[stack]")


def _without(gap: range, taken: range) -> list[range]:
    parts = (range(gap.start, min(gap.stop, taken.start)), range(max(gap.start, taken.stop), gap.stop))
    return [part for part in parts if part]
