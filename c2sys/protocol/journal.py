"""Every breakpoint that may be in place, in memory shared with the front process.

If the tracer is killed, this is how the front process knows what to undo.
"""

import io
import mmap
import socket
import struct
from contextlib import closing, suppress
from functools import partial

from c2sys.arch import cpu
from c2sys.base.resources import advice_on
from c2sys.base.unpatched import Socket
from c2sys.errors import Error
from c2sys.linux import libc, procfs
from c2sys.linux.memory import Memory

_RECORD = struct.Struct("=QI4s")
_DESCRIPTOR = struct.Struct("i")
_PTRACE_SEIZE = 0x4206
_CAPACITY = 1 << 22  # Only the pages in use take memory.


def create_and_send(connection: Socket) -> "Journal":
    """Make a journal, and send it to the tracer before any message."""
    try:
        with io.FileIO(libc.memfd_create("c2sys-journal"), "r+") as file:  # A block's test may have mocked open.
            file.truncate(_CAPACITY * _RECORD.size)
            rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, _DESCRIPTOR.pack(file.fileno()))
            with suppress(ConnectionError):  # The tracer has died, and what it has printed says why.
                connection.sendmsg([b"j"], [rights], socket.MSG_NOSIGNAL)
            return Journal(file.fileno())
    except OSError as error:
        advice = advice_on(error, "let this process call memfd_create, which a sandbox may forbid")
        raise Error(f"cannot make the tracer's journal in memory: {error.strerror}; {advice}") from None


def receive_journal(connection: Socket) -> "Journal | None":
    """Return the journal that the front process has sent, or None if that has gone."""
    rights = connection.recvmsg(1, socket.CMSG_LEN(_DESCRIPTOR.size))[1]
    return Journal(*_DESCRIPTOR.unpack(rights[0][2])) if rights and rights[0][2] else None


class Journal:
    """A list of the traps in each process, with the bytes that they replaced."""

    def __init__(self, descriptor: int) -> None:
        self._records = mmap.mmap(descriptor, 0)
        self._used = 0
        self._free: list[int] = []

    def add(self, pid: int, address: int, original: bytes) -> int | None:
        """Note a trap before it is written. Returns its index, or None if the journal is full."""
        if not self._free and self._used + 1 < _CAPACITY:
            self._free.append(self._used)
            self._used += 1
        if not self._free:
            return None
        index = self._free.pop()
        _RECORD.pack_into(self._records, index * _RECORD.size, address, pid, original)
        return index

    def remove(self, index: int) -> None:
        _RECORD.pack_into(self._records, index * _RECORD.size, 1, 0, b"")
        self._free.append(index)

    def close(self) -> None:
        self._records.close()

    def undo(self) -> None:
        patches: dict[int, list[tuple[int, bytes]]] = {}
        for offset in range(0, len(self._records), _RECORD.size):
            address, pid, original = _RECORD.unpack_from(self._records, offset)
            if not address:
                break
            if pid:
                patches.setdefault(pid, []).append((address, original[: len(cpu.trap)]))
        for pid, rows in patches.items():
            _undo_in(pid, rows)


def _undo_in(pid: int, patches: list[tuple[int, bytes]]) -> None:
    tid = procfs.live_thread(pid)
    try:
        memory = Memory(tid)
    except OSError:
        return
    memory.traced_thread = partial(_seize, tid)
    with closing(memory):
        for address, original in patches:
            restore(memory, address, original)


def _seize(tid: int) -> int | None:
    """Trace the thread until the calling one ends, for a kernel that lets only a tracer write code."""
    try:
        libc.syscall("ptrace", _PTRACE_SEIZE, tid, 0, 0)
    except OSError:
        return None
    return tid


def restore(memory: Memory, address: int, original: bytes) -> bool:
    """Take our trap out, and say whether it was there. The page may have been unmapped, or rewritten."""
    is_there = memory.read(address, len(cpu.trap)) == cpu.trap
    if is_there:
        memory.write(address, original)
    return is_there
