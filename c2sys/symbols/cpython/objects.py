"""Reading the few kinds of Python object that name a frame. Any pointer may be stale, so each is checked."""

import re
import struct
from collections.abc import Iterator

from c2sys.linux.memory import Memory
from c2sys.symbols.cpython.layouts import Layout

# These are the same in every version that is read.
_TYPE, _SIZE, _TYPE_NAME, _STRING_STATE, _BYTES_DATA, _DICT_KEYS = 8, 16, 24, 32, 32, 32
_IS_COMPACT, _IS_ASCII = 1 << 5, 1 << 6
_LETTER_FORMATS = {1: "B", 2: "H", 4: "I"}
_KEYS_HEAD = struct.Struct("<9xBB13xQ")

_LONGEST_STRING, _LONGEST_BYTES = 4096, 4 << 20
# A module's own attributes come first in its dictionary.
_ENTRIES_SEARCHED = 32
_SURROGATE = re.compile("[\ud800-\udfff]")


class Unreadable(Exception):
    """The memory does not hold what it should."""


class Objects:
    """Reads objects, and keeps in `contents` the address and bytes of each string that it has read."""

    def __init__(self, memory: Memory, layout: Layout) -> None:
        self._memory, self._layout = memory, layout
        self.contents: list[tuple[int, bytes]] = []

    def read(self, address: int, size: int) -> bytes:
        raw = self._memory.read(address, size)
        if len(raw) < size:
            raise Unreadable
        return raw

    def word(self, address: int) -> int:
        return int.from_bytes(self.read(address, 8), "little")

    def is_a(self, address: int, type_name: bytes) -> bool:
        return self._memory.string(self.word(self.word(address + _TYPE) + _TYPE_NAME), 8) == type_name

    def bytes_at(self, address: int) -> bytes:
        size = self.word(address + _SIZE)
        if size > _LONGEST_BYTES or not self.is_a(address, b"bytes"):
            raise Unreadable
        return self._keep(address + _BYTES_DATA, size)

    def string(self, address: int) -> str:
        length, state = self.word(address + _SIZE), self.word(address + _STRING_STATE)
        width = state >> 2 & 7
        if not (state & _IS_COMPACT and width in _LETTER_FORMATS and self.is_a(address, b"str")):
            raise Unreadable
        start = address + (self._layout.ascii_text if state & _IS_ASCII else self._layout.other_text)
        # The zero at the end is read too, so that a longer string at this address differs.
        raw = self._keep(start, (min(length, _LONGEST_STRING) + 1) * width)
        try:
            text = "".join(map(chr, memoryview(raw).cast(_LETTER_FORMATS[width])[:-1]))  # type: ignore[call-overload]
        except (ValueError, OverflowError):
            raise Unreadable from None
        # A surrogate is how Python keeps a byte of a path that is not UTF-8.
        return _SURROGATE.sub(lambda match: f"\\x{ord(match[0]) & 0xFF:02x}", text)

    def _keep(self, address: int, size: int) -> bytes:
        self.contents.append((address, self.read(address, size)))
        return self.contents[-1][1]

    def text_in(self, dictionary: int, key: str) -> str | None:
        """The value of one of a dictionary's first keys, if it is a string."""
        for name, value in self._entries(dictionary):
            if self.word(name + _SIZE) == len(key) and self.is_a(name, b"str") and self.string(name) == key:
                return self.string(value) if self.is_a(value, b"str") else None
        return None

    def _entries(self, dictionary: int) -> Iterator[tuple[int, int]]:
        keys = self.word(dictionary + _DICT_KEYS)
        index_bits, has_only_strings, count = _KEYS_HEAD.unpack(self.read(keys, _KEYS_HEAD.size))
        entry = struct.Struct("<QQ" if has_only_strings else "<8xQQ")
        raw = self.read(keys + _KEYS_HEAD.size + (1 << index_bits), entry.size * min(count, _ENTRIES_SEARCHED))
        return ((name, value) for name, value in entry.iter_unpack(raw) if name and value)
