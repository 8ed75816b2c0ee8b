"""Memory for stubs, within reach of the code that jumps to them.

A stub is never unmapped, and is used again only for the same instructions: a thread may sleep in one for ever.
"""

import resource
import struct
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from time import monotonic_ns
from typing import NamedTuple
from zlib import crc32

from c2sys.arch import cpu
from c2sys.engines.inline.agent import layout
from c2sys.engines.inline.agent.image import RUNNABLE, Agent, mapping_at
from c2sys.engines.inline.agent.layout import STUB_SIZE, Directory
from c2sys.engines.inline.patching.plan import Patch
from c2sys.engines.inline.patching.stubs import OldStub, Slots, read_stub
from c2sys.linux import procfs
from c2sys.linux.memory import PAGE_SIZE, Memory
from c2sys.linux.procfs import Mapping
from c2sys.symbols.modules import Module
from c2sys.tracee.inject import Forbidden, injecting
from c2sys.tracee.tasks import Thread

# Each area has this many slots more than were asked for, for the return addresses that are still to be met.
_SPARE_SLOTS = 384
_LOWEST_ADDRESS = 1 << 16
# Left free for the heap to grow into, and at least for the stack.
_HEAP_ROOM, _STACK_ROOM = 1 << 40, 128 << 20
# The sanitizers map their shadow memory at fixed addresses in here, over whatever there is.
_SHADOW = range(0x7FFF_0000, 0x1000_8000_0000)


class _Wanted(NamedTuple):
    """Describes an area that is to be mapped."""

    module: Module
    reach: range
    size: int


class Areas:
    """Hands out slots, each for a stub's header and its code. It gives them less the bias of their module."""

    def __init__(self, agent: Agent, memory: Memory, find_stopped: Callable[[], Thread | None]) -> None:
        """Start with no areas. `find_stopped` gives a thread that may be made to map memory, if there is one."""
        self._directory = agent.directory
        self._memory = memory
        self._find_stopped = find_stopped
        self.agent_entry = agent.labels.entry
        self._free: dict[range, list[int]] = {}
        self._listed_count = 0
        self._is_patched = False
        self._version = 0
        # The slots of earlier attaches, by the address and the checksum of the instructions that they serve.
        self._reusable: dict[tuple[int, int], int] = {}
        # Their stubs, if a jump may still lead to one.
        self.leftovers: list[OldStub] = []

    def inherit(self, parent: "Areas") -> None:
        self._free = {area: slots.copy() for area, slots in parent._free.items()}
        self._reusable = parent._reusable.copy()
        self._listed_count = parent._listed_count
        self._is_patched = parent._is_patched
        self._version = parent._version

    def load(self, mappings: list[Mapping]) -> None:
        """Take over the areas that the agent's directory lists, unless the program has put something in their place."""
        self._is_patched = bool(self._memory.word(self._directory + Directory.is_patched.offset))
        count = self._memory.word(self._directory + Directory.area_count.offset) or 0
        self._listed_count = min(count, layout.MOST_AREAS)
        listed = self._memory.read(self._directory + Directory.areas.offset, 16 * self._listed_count)
        anonymous = [range(each.start, each.end + 1) for each in mappings if each.executable and not each.inode]
        for start, size in struct.iter_unpack("QQ", listed[: len(listed) // 16 * 16]):
            if any(start in mapping and start + size in mapping for mapping in anonymous):
                self._load_area(start, self._memory.read(start, size // STUB_SIZE * STUB_SIZE))

    def _load_area(self, start: int, contents: bytes) -> None:
        area = range(start, start + len(contents))
        agents = memoryview(contents).cast("Q")[:: STUB_SIZE // 8]
        if set(agents) <= {0, self.agent_entry}:
            slots = list(zip(area[::STUB_SIZE], agents, strict=True))
            used = [read_stub(slot, contents, slot - start) for slot, agent in slots if agent]
            self._free[area] = [slot for slot, agent in slots if not agent]
            self._reusable |= {(stub.address, stub.checksum): stub.slot for stub in used}
            self.leftovers += used if self._is_patched else []

    def note_patched(self, is_patched: bool) -> None:
        if is_patched != self._is_patched:
            self._is_patched = is_patched
            self._memory.write(self._directory + Directory.is_patched.offset, struct.pack("Q", is_patched))

    def note_change(self) -> None:
        """Record that the code or the mappings of the process have changed, for `is_copied_to`."""
        self._version = monotonic_ns()
        self._memory.write(self._directory + Directory.version.offset, struct.pack("Q", self._version))

    def is_copied_to(self, child: Memory) -> bool:
        """Say whether a fork has copied every change. The kernel lets no write through /proc in while it copies."""
        return child.word(self._directory + Directory.version.offset) == self._version

    @property
    def ranges(self) -> list[range]:
        return list(self._free)

    def __contains__(self, address: int) -> bool:
        return any(address in area for area in self._free)

    def take_near(self, module: Module, patches: tuple[Patch, ...]) -> Slots:
        """Take a slot within a jump's reach for each patch, or none at all."""
        reach = _within_reach(module, patches[0].address)
        keys = [(module.bias + each.address, crc32(each.original)) for each in patches] if self._reusable else []
        old = {index: slot for index, key in enumerate(keys) if (slot := self._reusable.get(key, -1)) in reach}
        count = len(patches) - len(old)
        free = self.reserve(module, count, reach) if count else []
        if free is None:
            return ()
        slots = free[:count]
        del free[:count]
        for index, slot in old.items():
            del self._reusable[keys[index]]
            slots.insert(index, slot)
        in_a_row = range(slots[0], slots[0] + len(slots) * STUB_SIZE, STUB_SIZE)
        if slots == list(in_a_row):  # As in every program that has just begun, for a thousand patches.
            return range(in_a_row.start - module.bias, in_a_row.stop - module.bias, STUB_SIZE)
        return tuple([slot - module.bias for slot in slots])

    def take_any(self, module: Module, count: int) -> tuple[int, ...]:
        """Take slots for breakpoints, whose stubs may be anywhere."""
        free = self.reserve(module, count) or max(self._free.values(), key=len, default=[])
        return tuple(free.pop() - module.bias for _ in range(count)) if len(free) >= count else ()

    def reserve(self, module: Module, count: int, reach: range | None = None) -> list[int] | None:
        """Return the free slots of an area near the module that has at least so many. Map one, if need be."""
        reach = reach or _within_reach(module, module.binary.elf.span[0])
        if self._near(reach, count) is None:
            self._map([_Wanted(module, reach, _size_for(count))])
        return self._near(reach, count)

    def _near(self, reach: range, count: int) -> list[int] | None:
        near = (free for area, free in self._free.items() if area.start in reach and area.stop in reach)
        return next((free for free in near if len(free) >= count), None)

    def reserve_all(self, needs: dict[Module, int]) -> None:
        """Map one area for each group of modules that lie near each other, with so many slots for each module."""
        groups: dict[Module, int] = {}
        first = None
        served = sorted(address for address, _ in self._reusable)
        for module in sorted(needs, key=lambda module: module.ranges[0]):
            if first is None or module.ranges[-1][1] - first.ranges[0][0] > cpu.instructions.jump_reach // 2:
                first = module
            span = range(module.ranges[0][0], module.ranges[-1][1])
            reusable = bisect_left(served, span.stop) - bisect_left(served, span.start)
            groups[first] = groups.get(first, 0) + max(needs[module] - reusable, 0)
        reaches = {module: _within_reach(module, module.binary.elf.span[0]) for module in groups}
        lacking = [module for module, count in groups.items() if self._near(reaches[module], count) is None]
        self._map([_Wanted(module, reaches[module], _size_for(groups[module])) for module in lacking])

    def give_back(self, slots: Iterable[int]) -> None:
        """Free slots that no thread can be in."""
        for slot in slots:
            self._memory.write(slot, bytes(8))
            self._free[next(area for area in self._free if slot in area)].append(slot)

    def _map(self, wanted: list[_Wanted]) -> None:
        """Map these areas in one injection. Another thread may take a place first, so each has a second."""
        thread = self._find_stopped()
        if thread is None or not wanted or self._listed_count + len(wanted) > layout.MOST_AREAS:
            return
        mappings = procfs.mappings(thread.tid)
        choices = [[range(at, at + each.size) for at in _places(thread, mappings, *each)] for each in wanted]
        with suppress(Forbidden), injecting(thread) as injector:
            while choices := [places for places in choices if places]:
                areas = [places.pop(0) for places in choices]
                count = injector.call_all([mapping_at(area.start, len(area), RUNNABLE) for area in areas]).successes
                for area in areas[:count]:
                    self._list(area)
                for area, places in zip(areas[count + 1 :], choices[count + 1 :], strict=True):
                    places.insert(0, area)  # It has not been tried.
                del choices[:count]

    def _list(self, area: range) -> None:
        entry = self._directory + Directory.areas.offset + 16 * self._listed_count
        self._memory.write(entry, struct.pack("QQ", area.start, len(area)))
        self._listed_count += 1
        self._memory.write(self._directory + Directory.area_count.offset, struct.pack("Q", self._listed_count))
        self._free[area] = list(area[::STUB_SIZE])
        self.note_change()


def _size_for(count: int) -> int:
    size = (count + _SPARE_SLOTS) * STUB_SIZE
    return size + -size % PAGE_SIZE


def _within_reach(module: Module, address: int) -> range:
    """Return where a stub reaches all the module, for displaced operands; or in a huge one, around this address."""
    reach = cpu.instructions.jump_reach
    low, high = module.binary.elf.span
    if high - low > reach * 3 // 4:
        low, high = address - reach // 2, address + reach // 2
    return range(max(module.bias + high - reach, _LOWEST_ADDRESS), module.bias + low + reach)


def _places(thread: Thread, mappings: list[Mapping], module: Module, reach: range, size: int) -> list[int]:
    """Return the best two addresses for an area, since another thread may take one first.

    Far below the module is nearly always free. Its stubs then have the same bytes in every process that maps it.
    """
    low = module.bias + module.binary.elf.span[0]
    ideal = low - size - cpu.instructions.jump_reach // 4 & -PAGE_SIZE
    ideal = ideal if ideal > _LOWEST_ADDRESS else low - size & -PAGE_SIZE
    ends = [reach.start + -reach.start % PAGE_SIZE, *(each.end for each in mappings)]
    gaps = [
        range(max(end, ends[0]), min(each.start, reach.stop - 1 & -PAGE_SIZE))
        for end, each in zip(ends, mappings, strict=False)
    ]
    gaps = [gap for gap in gaps if gap.stop - gap.start >= size]
    for kept in _kept_free(thread, mappings, uses_heap=not module.binary.go or low > size + _LOWEST_ADDRESS):
        gaps = [part for gap in gaps for part in _without(gap, kept) if len(part) >= size]
    starts = [min(max(ideal, gap.start), gap.stop - size) if gap.start < low else gap.stop - size for gap in gaps]
    return sorted(starts, key=lambda start: (start > low, abs(start - ideal)))[:2]


def _kept_free(thread: Thread, mappings: list[Mapping], uses_heap: bool) -> Iterator[range]:
    """Yield the ranges that no area may take. Go may leave no room below its code, and never uses the brk heap."""
    yield _SHADOW
    statistics = procfs.statistics(thread.tid)
    heap = int(statistics[44]) & -PAGE_SIZE if len(statistics) > 44 and uses_heap else 0
    if heap:
        above = next((each.start for each in mappings if each.start > heap and each.path != "[heap]"), heap)
        yield range(heap, max(heap, min(heap + _HEAP_ROOM, above - cpu.instructions.jump_reach)) & -PAGE_SIZE)
    room = _STACK_ROOM
    with suppress(OSError):
        limit = resource.prlimit(thread.process.pid, resource.RLIMIT_STACK)[0]
        room += 1 << 36 if limit == resource.RLIM_INFINITY else limit & -PAGE_SIZE
    yield from (range(mapping.end - room, mapping.end) for mapping in mappings if mapping.path == "[stack]")


def _without(gap: range, taken: range) -> list[range]:
    return [range(gap.start, min(gap.stop, taken.start)), range(max(gap.start, taken.stop), gap.stop)]
