"""The memory in which one agent counts, shared with the tracer and with nobody else."""

import fcntl
import mmap
import os
import threading
from contextlib import suppress
from ctypes import addressof, c_uint64, sizeof
from typing import NamedTuple

from c2sys.base.words import WORD_MASK
from c2sys.engines.core import layout as core
from c2sys.engines.inline.agent import layout
from c2sys.engines.inline.agent.image import ANONYMOUS, WRITABLE, Agent, Unfit, run_or_undo, try_in
from c2sys.engines.inline.agent.layout import KnownGoroutine, KnownSite, KnownThread, Table
from c2sys.linux import libc
from c2sys.linux.memory import MAP_FIXED_NOREPLACE, PAGE_SIZE
from c2sys.linux.procfs import Mapping
from c2sys.tracee.inject import Injector, Syscall
from c2sys.tracee.tasks import Thread

_MAIN_SIZE = sizeof(layout.Region) + -sizeof(layout.Region) % layout.TABLE_ALIGNMENT
# The memfd takes its name from the agent's signature, which is the only text at hand in the target.
_NAME_IN_MAPS = "/memfd:c2sys agent "
_CLOSE_ON_EXEC, _ALLOW_SEALING = 1, 2
_ADD_SEALS, _NO_SHRINKING, _FIXED_SIZE = 1033, 2, 1 | 2 | 4
_MAP_FIXED = 0x10
# The kernel walks no longer a list of robust futexes.
_MOST_REGIONS = 2048


def home_of(key: int) -> int:
    """Return where the search for a key begins, in an index of any size. It is as in host.h."""
    return (key * layout.THREAD_POINTER_MIX & WORD_MASK) >> 40


class Extent(NamedTuple):
    """Says where a table lies in a region, and how many of its records the target gets at first."""

    offset: int
    record_size: int
    most: int = 0
    first: int = 0
    # How many bytes of other things come before its first record.
    head: int = 0

    def bytes_for(self, records: int) -> int:
        size = self.head + records * self.record_size
        return size + -size % PAGE_SIZE


_EXTENTS = {
    Table.THREADS: Extent(layout.Region.threads.offset, sizeof(KnownThread), layout.MOST_THREADS, 16),
    Table.CALLS: Extent(layout.Region.pool.offset, sizeof(core.Call), core.POOL_SIZE, 64),
    Table.GROUPS: Extent(layout.Region.groups.offset, sizeof(core.Call), 2 * layout.GROUP_INDEX, 128),
    Table.GOROUTINES: Extent(layout.Region.goroutines.offset, sizeof(KnownGoroutine), layout.MOST_GOROUTINES, 4),
    Table.SITES: Extent(layout.Region.sites.offset, sizeof(KnownSite), layout.MOST_SITES, 512),
    Table.LINES: Extent(layout.Region.lines.offset, 1),
}


class Annex(NamedTuple):
    """Describes what follows a region in a run that explains any syscall. Its tables grow with those of the region."""

    size: int = 0
    extents: tuple[tuple[Table, Extent], ...] = ()

    @property
    def whole_size(self) -> int:
        """Return its size with the region's."""
        return _MAIN_SIZE + self.size + -self.size % layout.TABLE_ALIGNMENT

    def spans(self, table: Table, records: int) -> list[range]:
        """Return the offsets that are mapped for a table. The threads' include the parts that do not grow."""
        placed = [(0, _EXTENTS[table]), *[(_MAIN_SIZE, extent) for each, extent in self.extents if each is table]]
        return [
            range(base + extent.offset * (table is not Table.THREADS), base + extent.offset + extent.bytes_for(records))
            for base, extent in placed
        ]

    @property
    def first_size(self) -> int:
        """Return how much of the region and of this a target has mapped at first, with the shortest lines."""
        lines = layout.MOST_LINES * core.Line.label.offset
        return lines + sum(len(span) for table, extent in _EXTENTS.items() for span in self.spans(table, extent.first))


class Region:
    """Maps all of a region in the tracer. It stays mapped for as long as anything refers to `state`."""

    def __init__(self, descriptor: int, address_in_target: int, sizes: dict[Table, int], annex: Annex) -> None:
        self.address_in_target = address_in_target
        self._annex = annex
        # The target could change the copy of these that the agent reads.
        self.sizes = sizes
        # The page before it is the tracer's own, and holds the link of its robust futex.
        whole = mmap.mmap(-1, PAGE_SIZE + annex.whole_size, ANONYMOUS)
        self.state = layout.Region.from_buffer(whole, PAGE_SIZE)
        self.annex = memoryview(whole)[PAGE_SIZE + _MAIN_SIZE :]
        self.link = addressof(self.state) - PAGE_SIZE
        flags = mmap.MAP_SHARED | _MAP_FIXED
        libc.syscall("mmap", self.link + PAGE_SIZE, annex.whole_size, WRITABLE, flags, descriptor, 0)
        self._publish_sizes()

    def _publish_sizes(self) -> None:
        self.state.sizes[:] = [self.sizes.get(table, 0) for table in Table]
        self.state.most_groups = min(self.sizes[Table.GROUPS] // 4, layout.GROUP_INDEX * 3 // 8)

    def reserve(self, table: Table, records: int, stopped: Thread | None) -> bool:
        """See to it that the target has so many records mapped, if that can be. A mapping grows where it is."""
        extent, size = _EXTENTS[table], self.sizes[table]
        wanted = min(max(records, 2 * size), extent.most)
        if size < records and size < wanted and stopped:
            spans = zip(self._annex.spans(table, size), self._annex.spans(table, wanted), strict=True)
            growths = [(self.address_in_target + old.start, len(old), len(new), 0) for old, new in spans]
            if try_in(stopped, *[Syscall("mremap", growth) for growth in growths]):
                self.sizes[table] = wanted
                self._publish_sizes()
        return self.sizes[table] >= records

    def empty(self) -> None:
        """Give the region's pages back to the kernel, though the target still has it mapped.

        The first stays, since a thread that is still in the agent may read the sizes there, and the clock's address.
        """
        with suppress(OSError):
            libc.syscall("madvise", self.link + 2 * PAGE_SIZE, self._annex.whole_size - PAGE_SIZE, mmap.MADV_REMOVE)


class RobustList:
    """Holds a robust futex in each region. However the tracing thread ends, the kernel clears them all."""

    def __init__(self) -> None:
        # struct robust_list_head: the first link, the distance from a link to its futex, and a link in transit.
        self._head = (c_uint64 * 3)(0, PAGE_SIZE + layout.Region.tracer.offset, 0)
        self._head[0] = addressof(self._head)
        self._links = [addressof(self._head)]

    @property
    def is_full(self) -> bool:
        return len(self._links) >= _MOST_REGIONS

    def hold(self, region: Region) -> None:
        libc.syscall("set_robust_list", self._head, sizeof(self._head))
        _link(region.link, self._links[0])
        _link(self._links[-1], region.link)
        self._links.append(region.link)
        region.state.tracer = threading.get_native_id()

    def let_go(self, region: Region) -> None:
        region.state.tracer = 0
        index = self._links.index(region.link)
        del self._links[index]
        _link(self._links[index - 1], self._links[index % len(self._links)])


def _link(source: int, target: int) -> None:
    c_uint64.from_address(source).value = target


def unmapping_regions(mappings: list[Mapping]) -> list[Syscall]:
    parts = [each for each in mappings if each.path.startswith(_NAME_IN_MAPS)]
    return [Syscall("munmap", (part.start, part.end - part.start)) for part in parts]


def map_region(injector: Injector, agent: Agent, mappings: list[Mapping], line_size: int, annex: Annex) -> Region:
    """Map a new region, in place of any that an earlier attach has left, or that a fork was in time to copy."""
    size = annex.whole_size
    within = [each for each in mappings if agent.base - size < each.end and each.start < agent.base]
    if not all(each.path.startswith(_NAME_IN_MAPS) for each in within):
        raise Unfit("has mapped something where the agent would count")
    creation = Syscall("memfd_create", (agent.base, _CLOSE_ON_EXEC | _ALLOW_SEALING))
    theirs = run_or_undo(injector, [*unmapping_regions(mappings), creation])
    sizes = {table: extent.first for table, extent in _EXTENTS.items() if extent.first}
    sizes |= {Table.LINES: layout.MOST_LINES * line_size} if line_size else {}
    try:
        region = _open_region(f"/proc/{injector.thread.tid}/fd/{theirs}", agent.base - size, sizes, annex)
        # The advice fails for the gaps between the tables, but is taken for the tables.
        advice = Syscall("madvise", (region.address_in_target, size, mmap.MADV_DONTFORK))
        run_or_undo(injector, [*_mapping(region, annex, theirs), Syscall("close", (theirs,))], advice)
    except Exception:
        injector.call("close", theirs)
        raise
    return region


def _mapping(region: Region, annex: Annex, descriptor: int) -> list[Syscall]:
    """Return the syscalls that map the start of each table."""
    manner = (WRITABLE, mmap.MAP_SHARED | MAP_FIXED_NOREPLACE, descriptor)
    spans = [span for table, records in region.sizes.items() for span in annex.spans(table, records)]
    return [Syscall("mmap", (region.address_in_target + span.start, len(span), *manner, span.start)) for span in spans]


def _open_region(path: str, address_in_target: int, sizes: dict[Table, int], annex: Annex) -> Region:
    descriptor = _open_sealed(path, annex.whole_size)
    try:
        return Region(descriptor, address_in_target, sizes, annex)
    except OSError:
        raise Unfit("needs more address space than c2sys may have") from None
    finally:
        os.close(descriptor)


def _open_sealed(path: str, size: int) -> int:
    """Open the target's memfd and fix its size. A file that can shrink could kill the tracer with SIGBUS."""
    descriptor = -1
    with suppress(PermissionError, FileNotFoundError):
        if os.readlink(path).startswith(_NAME_IN_MAPS):
            descriptor = os.open(path, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
    try:
        fcntl.fcntl(descriptor, _ADD_SEALS, _NO_SHRINKING)
        os.ftruncate(descriptor, size)
        fcntl.fcntl(descriptor, _ADD_SEALS, _FIXED_SIZE)
    except (OSError, ValueError):
        if descriptor >= 0:
            os.close(descriptor)
        raise Unfit("has descriptors that c2sys cannot open") from None
    return descriptor
