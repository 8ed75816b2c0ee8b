"""Which mappings of a process have ever been writable."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise

from c2sys.base.resources import raise_if_shortage
from c2sys.linux import procfs
from c2sys.linux.memory import PAGE_SIZE
from c2sys.linux.procfs import Mapping

# The kernel walks the page tables for smaps, and an mmap in the process waits meanwhile.
_MOST_RESIDENT = 1 << 30
_SMALL_READ = 1024


def once_writable(tid: int, addresses: list[int]) -> list[Mapping]:
    """Find the mappings of code that have been writable, and that hold any of these sorted addresses."""
    found = once_writable_code(tid, addresses[-1]) if addresses else []
    return [each for each in found if bisect_left(addresses, each.start) < bisect_left(addresses, each.end)]


def once_writable_code(tid: int, last: int = 1 << 64) -> list[Mapping]:
    """Find the mappings of code that have been writable.

    The kernel charges for a private mapping when it becomes writable, and keeps the mark `ac` on it afterwards.
    In a large process that is too dear to read. There it shows only in that the mapping stays apart from the rest.
    """
    sizes = procfs.read(f"/proc/{tid}/statm").split()
    if not sizes:
        return []
    is_large = int(sizes[1]) * PAGE_SIZE > _MOST_RESIDENT
    return [each for each in (_split_off(procfs.mappings(tid)) if is_large else _charged(tid, last)) if each.executable]


def _charged(tid: int, last: int) -> Iterator[Mapping]:
    try:
        with open(f"/proc/{tid}/smaps", "rb", buffering=_SMALL_READ) as lines:
            for heading in lines:
                flags = next((line for line in lines if line.startswith(b"VmFlags:")), b"")
                mapping = procfs.parse_mapping(heading.removesuffix(b"\n"))
                if b"ac" in flags.split():
                    yield mapping
                if mapping.end > last:
                    return
    except OSError as error:
        raise_if_shortage(error)


def _split_off(mappings: list[Mapping]) -> Iterator[Mapping]:
    for first, second in pairwise(each for each in mappings if each.executable and each.inode):
        if (first.end, first.inode) == (second.start, second.inode):
            yield from (first, second)
