"""The memory of a traced process."""

import ctypes
import os
from array import array
from collections.abc import Callable, Iterable
from typing import Protocol

from c2sys.linux import libc

PAGE_SIZE = os.sysconf("SC_PAGE_SIZE")
MAP_FIXED_NOREPLACE = 0x100000


class Readable(Protocol):
    """Reads a process's memory, or a copy of a part of that."""

    def read(self, address: int, size: int) -> bytes:
        """Return as many of the bytes as there are."""


class Memory:
    """Reads and writes /proc/PID/mem. It stays bound to one address space, and outlives the thread that it names."""

    def __init__(self, tid: int | None, writable: bool = True) -> None:
        """Without a thread, nothing can be read or written."""
        self.descriptor = -1
        # Names a thread of the process that the caller traces now.
        self.traced_thread: Callable[[], int | None] = lambda: None
        if tid is not None:
            self.descriptor = os.open(f"/proc/{tid}/mem", os.O_RDWR if writable else os.O_RDONLY)

    @property
    def is_alive(self) -> bool:
        """Whether any process still has this address space. One that is gone reads as empty, with no error."""
        try:
            return bool(os.pread(self.descriptor, 1, 0))
        except OSError:
            return self.descriptor >= 0

    def reopen(self, tid: int) -> None:
        """Switch to the address space that this thread has now."""
        descriptor = os.open(f"/proc/{tid}/mem", os.O_RDWR)
        self.close()
        self.descriptor = descriptor

    def read(self, address: int, size: int) -> bytes:
        """Return as many of the bytes as are mapped."""
        try:
            return os.pread(self.descriptor, size, address)
        except (OSError, OverflowError):
            return b""

    def word(self, address: int, size: int = 8) -> int | None:
        raw = self.read(address, size)
        return int.from_bytes(raw, "little") if len(raw) == size else None

    def string(self, address: int, limit: int) -> bytes | None:
        raw = self.read(address, limit)
        return raw.partition(b"\0")[0] if raw else None

    def write(self, address: int, data: bytes) -> bool:
        """Write the bytes, and tell whether that worked.

        Under proc_mem.force_override=ptrace, code can be written only through a thread that is still traced.
        """
        try:
            return os.pwrite(self.descriptor, data, address) == len(data)
        except OSError:
            tid = self.traced_thread() if self.read(address, 1) else None
        try:
            if tid:
                self.reopen(tid)
            return bool(tid) and os.pwrite(self.descriptor, data, address) == len(data)
        except OSError:
            return False

    def close(self) -> None:
        descriptor, self.descriptor = self.descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)


def gather(tid: int, places: Iterable[int]) -> bytes:
    """Read many pieces with one syscall, given the address and then the size of each.

    This ends at the first that the thread itself may not read, unlike /proc/PID/mem. With too many, it reads nothing.
    """
    theirs = array("Q", places)
    buffer = ctypes.create_string_buffer(sum(theirs[1::2]))
    ours = array("Q", (ctypes.addressof(buffer), len(buffer)))
    try:
        size = libc.syscall("process_vm_readv", tid, ours.tobytes(), 1, theirs.tobytes(), len(theirs) // 2, 0)
    except OSError:
        return b""
    return buffer.raw[:size]
