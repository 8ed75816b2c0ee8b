"""The memory in which one agent counts, shared with the tracer and with nobody else."""

import ctypes
import fcntl
import mmap
import os
import threading
from contextlib import suppress

from c2sys.engines.inline import layout
from c2sys.engines.inline.image import ANONYMOUS, Agent, Unfit, checked, out_of_the_way
from c2sys.linux import libc
from c2sys.linux.memory import PAGE_SIZE
from c2sys.linux.procfs import Mapping
from c2sys.tracee.inject import Injector

SIZE = ctypes.sizeof(layout.Region) + -ctypes.sizeof(layout.Region) % PAGE_SIZE
# The memfd takes its name from the agent's signature, which is the only text at hand in the target.
_NAME_IN_MAPS = "/memfd:c2sys agent "
_CLOSE_ON_EXEC, _ALLOW_SEALING = 1, 2
_ADD_SEALS, _NO_SHRINKING, _FIXED_SIZE = 1033, 2, 1 | 2 | 4
_MAP_FIXED, _READ_WRITE = 0x10, mmap.PROT_READ | mmap.PROT_WRITE
# The kernel walks no longer a list of robust futexes.
_MOST_REGIONS = 2048


class Region:
    """The tracer's view of a region. The page before it is the tracer's own, and holds the link of its robust futex."""

    def __init__(self, descriptor: int, address_in_target: int) -> None:
        self.address_in_target = address_in_target
        self.link = libc.syscall("mmap", 0, PAGE_SIZE + SIZE, _READ_WRITE, ANONYMOUS, -1, 0)
        libc.syscall("mmap", self.link + PAGE_SIZE, SIZE, _READ_WRITE, mmap.MAP_SHARED | _MAP_FIXED, descriptor, 0)
        self.state = layout.Region.from_address(self.link + PAGE_SIZE)

    def close(self) -> None:
        """Its pages go back to the kernel, though the target still has it mapped. `state` must not be used again."""
        with suppress(OSError):
            libc.syscall("madvise", self.link + PAGE_SIZE, SIZE, mmap.MADV_REMOVE)
        libc.syscall("munmap", self.link, PAGE_SIZE + SIZE)


class Lifeline:
    """Holds a robust futex in each region. However the tracing thread ends, the kernel clears them all."""

    def __init__(self) -> None:
        # struct robust_list_head: the first link, the distance from a link to its futex, and a link in transit.
        self._head = (ctypes.c_uint64 * 3)(0, PAGE_SIZE + layout.Region.tracer.offset, 0)
        self._head[0] = ctypes.addressof(self._head)
        self._links = [ctypes.addressof(self._head)]

    @property
    def is_full(self) -> bool:
        return len(self._links) >= _MOST_REGIONS

    def hold(self, region: Region) -> None:
        libc.syscall("set_robust_list", self._head, ctypes.sizeof(self._head))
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
    ctypes.c_uint64.from_address(source).value = target


def is_region(mapping: Mapping) -> bool:
    return mapping.path.startswith(_NAME_IN_MAPS)


def map_region(injector: Injector, tid: int, agent: Agent, mappings: list[Mapping]) -> Region:
    """In place of any that an earlier attach has left, or that a fork has copied before it could be kept from it."""
    for old in filter(is_region, mappings):
        injector.call("munmap", old.start, old.end - old.start)
    theirs = checked(injector, "memfd_create", agent.base, _CLOSE_ON_EXEC | _ALLOW_SEALING)
    try:
        ours = _open_sealed(f"/proc/{tid}/fd/{theirs}")
        try:
            place = out_of_the_way([each for each in mappings if not is_region(each)], SIZE)
            address = checked(injector, "mmap", place, SIZE, _READ_WRITE, mmap.MAP_SHARED, theirs, 0)
            for advice in (mmap.MADV_DONTFORK, mmap.MADV_DONTDUMP):
                injector.call("madvise", address, SIZE, advice)
            return Region(ours, address)
        finally:
            os.close(ours)
    finally:
        injector.call("close", theirs)


def _open_sealed(path: str) -> int:
    """If the target could shrink the file, it could kill the tracer with SIGBUS; so could a file that is no memfd."""
    try:
        descriptor = (
            os.open(path, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
            if os.readlink(path).startswith(_NAME_IN_MAPS)
            else -1
        )
    except (PermissionError, FileNotFoundError):
        descriptor = -1
    try:
        fcntl.fcntl(descriptor, _ADD_SEALS, _NO_SHRINKING)
        os.ftruncate(descriptor, SIZE)
        fcntl.fcntl(descriptor, _ADD_SEALS, _FIXED_SIZE)
    except (OSError, ValueError):
        if descriptor >= 0:
            os.close(descriptor)
        raise Unfit("has descriptors that c2sys cannot open") from None
    return descriptor
