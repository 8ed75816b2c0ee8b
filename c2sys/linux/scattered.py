"""Checking many small pieces of a process's memory with one syscall."""

import ctypes
import struct
from collections.abc import Callable, Sequence

from c2sys.linux import libc
from c2sys.linux.memory import Memory

_IOVEC = struct.Struct("QQ")


class Pieces:
    """What some pieces of memory held, each given as its address and its bytes."""

    def __init__(self, pieces: list[tuple[int, bytes]]) -> None:
        self._pieces = pieces
        self.iovecs = b"".join(_IOVEC.pack(address, len(data)) for address, data in pieces)
        self.data = b"".join(data for _, data in pieces)

    def hold(self, memory: Memory) -> bool:
        return all(memory.read(address, len(data)) == data for address, data in self._pieces)


class ScatteredMemory:
    """An address space, as process_vm_readv sees it through one of its threads."""

    def __init__(self, live_thread: Callable[[], int]) -> None:
        self._live_thread, self._tid = live_thread, 0

    def surely_holds(self, groups: Sequence[Pieces]) -> bool:
        """False too if the kernel will not say: there are too many pieces, or the thread has gone."""
        iovecs, data = b"".join([each.iovecs for each in groups]), b"".join([each.data for each in groups])
        buffer = ctypes.create_string_buffer(len(data))
        into = _IOVEC.pack(ctypes.addressof(buffer), len(data))
        self._tid = self._tid or self._live_thread()
        try:
            size = libc.syscall("process_vm_readv", self._tid, into, 1, iovecs, len(iovecs) // _IOVEC.size, 0)
        except OSError:
            size = -1
        if size == len(data) and buffer.raw == data:
            return True
        self._tid = 0
        return False
