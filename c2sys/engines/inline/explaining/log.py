"""Reading the agent's log, and keeping what its hashes stand for. A target can write anything there."""

import struct
from collections.abc import Callable, Iterable
from ctypes import sizeof

from c2sys.engines.inline.explaining import layout
from c2sys.engines.inline.explaining.layout import SLOT_SIZE, EntryKind
from c2sys.engines.inline.explaining.naming import StackNames
from c2sys.records import EMPTY_STACK, Stack
from c2sys.syscalls import sockets
from c2sys.syscalls.files import File, joined, link_text
from c2sys.tracee.jobs import Steps, finish

_HEADER = struct.Struct("=IIQQQ")
_LONGEST_ENTRY = 8 * layout.LONGEST_STACK + SLOT_SIZE
_NO_FILE = File("")
_STACK, _LINK_TEXT, _PATH, _SOCKET, _CONNECTED, _ACCEPTED, *_ = map(int, EntryKind)

# It is given an entry about a call: its kind, the call's ticket and index, and the data.
CallListener = Callable[[int, int, int, bytes], None]


class Log:
    """Reads one agent's log. Definitions are kept in two generations, so that memory does not grow with the run."""

    def __init__(self, tables: layout.Explaining, names: StackNames, on_call: CallListener) -> None:
        self._tables = tables
        self._names = names
        self._on_call = on_call
        self._memory = memoryview(tables.log).cast("B")
        self._is_ready = memoryview(tables.is_ready).cast("B")
        self._slots = tables.log_slots  # The target could change that later.
        self._tail = 0
        # The size in slots of each entry that has been read while one before it was unfinished, by its position.
        self._read_ahead: dict[int, int] = {}
        self._newer: dict[int, Stack | File] = {}
        self._older: dict[int, Stack | File] = {}
        self.call_entries = 0
        # Something has been asked for that was never defined.
        self.has_gaps = False

    def __len__(self) -> int:
        return len(self._newer)

    @property
    def has_news(self) -> bool:
        return bool(self._tables.log_head != self._tail)

    def reading(self) -> Steps:
        """Read the entries that are whole. Several of these may be under way."""
        position = self._tail
        head = min(self._tables.log_head, position + self._slots)
        while (position := max(position, self._tail)) < head:
            if position not in self._read_ahead and self._is_ready[position % self._slots]:
                self._read_ahead[position] = self._read_entry(position % self._slots)
            position += self._read_ahead.get(position, 1)
            while self._tail in self._read_ahead:
                self._tail += self._read_ahead.pop(self._tail)
                self._tables.log_tail = self._tail
            yield

    def _read_entry(self, slot: int) -> int:
        """Act on an entry, and return how many slots it takes."""
        self._is_ready[slot] = 0
        kind, size, key, first, second = _HEADER.unpack_from(self._memory, slot * SLOT_SIZE)
        start, size = slot * SLOT_SIZE + _HEADER.size, min(size, _LONGEST_ENTRY)
        data = bytes(self._memory[start : start + size])
        if kind > _ACCEPTED:
            self.call_entries += 1
            self._on_call(kind, key, first, data)
        elif kind == _STACK:
            self._newer[key] = self._names.stack(key, data, first, second)
        else:
            self._newer[key] = self._defined_file(kind, first, second, data)
        return -(-(_HEADER.size + size) // SLOT_SIZE)

    def _defined_file(self, kind: int, first: int, second: int, data: bytes) -> File:
        if kind == _LINK_TEXT:
            return File(link_text(data))
        if kind == _SOCKET:
            return _socket(layout.Socket.from_buffer_copy(data.ljust(sizeof(layout.Socket), b"\0")))
        base = self._known_file(first)
        if kind == _PATH:
            return joined(self._known_file(second).path, base.path, data)
        if kind == _ACCEPTED:
            return sockets.shared_row(base)
        connected = sockets.Ends(peer=data).file(base.path) if base.path.startswith("socket:") else base
        return connected if connected is base or sockets.has_own_row(base.path) else sockets.shared_row(connected)

    def _known_file(self, key: int) -> File:
        found = self._newer.get(key) or self._older.get(key)
        return found if isinstance(found, File) else _NO_FILE

    def _look_up(self, key: int) -> Stack | File | None:
        found = self._newer.get(key) or self._older.get(key)
        if found is None:
            finish(self.reading())
            found = self._newer.get(key)
            self.has_gaps |= found is None
        return found

    def stack(self, key: int) -> Stack:
        found = self._look_up(key) if key else None
        return found if isinstance(found, Stack) else EMPTY_STACK

    def file(self, key: int) -> File:
        """Return a file, whose path is empty if there is none."""
        found = self._look_up(key) if key else None
        return found if isinstance(found, File) else _NO_FILE

    def age(self, in_use: Iterable[int]) -> None:
        """Have the agent define everything anew, and forget the older generation but for what is still in use."""
        self._older = {key: self._older[key] for key in self._older.keys() & in_use} | self._newer
        self._newer = {}
        self._tables.generation += 1


def _socket(socket: layout.Socket) -> File:
    local, peer = bytes(socket.local)[: socket.local_size], bytes(socket.peer)[: socket.peer_size]
    file = sockets.Ends(local, peer, bool(socket.is_served)).file(f"socket:[{socket.inode}]")
    return file if socket.inode else sockets.shared_row(file)
