"""From a code object and a place in it to a frame's name, file and line."""

import os
import re
import struct
from collections.abc import Callable, Iterator
from itertools import chain

from c2sys.base.text import decode
from c2sys.linux.memory import Memory, gather
from c2sys.symbols.cpython.layouts import CODE_SIZE, Layout
from c2sys.symbols.script_frame import ScriptFrame

_CACHED_CODES = 20_000
# The count of references and the type come before this.
_HEAD = 16
_IMPORTLIB = re.compile(r"<frozen (importlib\..+)>")
# What two of its modules are called until it is first imported.
FROZEN_NAMES = ("_frozen_importlib", "_frozen_importlib_external")
# The second is a script's name in a worker that multiprocessing has spawned.
SCRIPT_NAMES = ("__main__", "__mp_main__")
# c2sys's own code, and that of the frame, with no globals, that the interpreter puts around a call of __init__.
_HIDDEN = re.compile(r"/c2sys/blocks\.py$|^__init__$")
# In a line table, an entry is a byte with its top bit set, which holds a kind and a count of instructions, and the
# bytes up to the next such.
_ENTRY = re.compile(rb"[\x80-\xff][\0-\x7f]{0,24}")
_ONE_LINE_KINDS = range(10, 13)
_NO_COLUMNS, _LONG, _NO_LINE = 13, 14, 15
# These are the same in every version that is read.
_TYPE, _SIZE, _TYPE_NAME, _STRING_STATE, _BYTES_DATA, _DICT_KEYS = 8, 16, 24, 32, 32, 32
_IS_COMPACT, _IS_ASCII = 1 << 5, 1 << 6
_LETTER_FORMATS = {1: "B", 2: "H", 4: "I"}
_KEYS_HEAD = struct.Struct("<9xBB13xQ")

_LONGEST_STRING, _LONGEST_BYTES, _LONGEST_TYPE_NAME = 4096, 4 << 20, 256
# A module's own attributes come first in its dictionary.
_ENTRIES_SEARCHED, _MOST_ENTRIES = 32, 1 << 16
_SURROGATE = re.compile("[\ud800-\udfff]")

# The addresses of a code object, and of the globals that it runs with.
CodeKey = tuple[int, int]


class Unreadable(Exception):
    """The memory does not hold what it should."""


class Objects:
    """Reads the few kinds of Python object that name a frame. Any pointer may be stale, so each is checked.

    It keeps in `contents` the address and bytes of each string that it has read.
    """

    def __init__(self, memory: Memory, layout: Layout) -> None:
        self._memory = memory
        self.layout = layout
        self.contents: list[tuple[int, bytes]] = []

    def read(self, address: int, size: int) -> bytes:
        raw = self._memory.read(address, size)
        if len(raw) < size:
            raise Unreadable
        return raw

    def word(self, address: int) -> int:
        return int.from_bytes(self.read(address, 8), "little")

    def type_name(self, address: int) -> str:
        return self.text_in_c(self.word(self.word(address + _TYPE) + _TYPE_NAME))

    def text_in_c(self, address: int) -> str:
        return decode(self._memory.string(address, _LONGEST_TYPE_NAME) or b"")

    def bytes_at(self, address: int) -> bytes:
        size = self.word(address + _SIZE)
        if size > _LONGEST_BYTES or self.type_name(address) != "bytes":
            raise Unreadable
        return self._keep(address + _BYTES_DATA, size)

    def string(self, address: int) -> str:
        length = self.word(address + _SIZE)
        state = self.word(address + _STRING_STATE)
        width = state >> 2 & 7
        if not (state & _IS_COMPACT and width in _LETTER_FORMATS and self.type_name(address) == "str"):
            raise Unreadable
        start = address + (self.layout.ascii_text if state & _IS_ASCII else self.layout.other_text)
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

    def text_at(self, address: int) -> str | None:
        """Return an object's text, if it is a string."""
        return self.string(address) if address and self.type_name(address) == "str" else None

    def text_in(self, dictionary: int, key: str) -> str | None:
        """Return the value of one of a dictionary's first keys, if it is a string."""
        return self.text_at(self.value_in(dictionary, key, _ENTRIES_SEARCHED))

    def value_in(self, dictionary: int, key: str, most: int = _MOST_ENTRIES) -> int:
        """Return the value of a key, or 0."""
        entries = self.entries(dictionary, most)
        return next(
            (value for name, value in entries if self.word(name + _SIZE) == len(key) and self.text_at(name) == key), 0
        )

    def values_in(self, dictionary: int, keys: set[str]) -> dict[str, int]:
        """Return the entries that have these keys, with one pass over the dictionary."""
        sizes = set(map(len, keys))
        likely = [(name, value) for name, value in self.entries(dictionary) if self.word(name + _SIZE) in sizes]
        return {key: value for name, value in likely if (key := self.text_at(name)) and key in keys}

    def entries(self, dictionary: int, most: int = _MOST_ENTRIES) -> Iterator[tuple[int, int]]:
        if not dictionary:
            return iter(())
        keys = self.word(dictionary + _DICT_KEYS)
        index_bits, has_only_strings, count = _KEYS_HEAD.unpack(self.read(keys, _KEYS_HEAD.size))
        entry = struct.Struct("<QQ" if has_only_strings else "<8xQQ")
        raw = self.read(keys + _KEYS_HEAD.size + (1 << index_bits), entry.size * min(count, most))
        return ((name, value) for name, value in entry.iter_unpack(raw) if name and value)


class _Snapshot:
    """Keeps the bytes that some pieces of memory held, to tell later that they have not changed."""

    def __init__(self, pieces: list[tuple[int, bytes]]) -> None:
        self._pieces = pieces
        self.places = [number for address, data in pieces for number in (address, len(data))]
        self.data = b"".join(data for _, data in pieces)

    def holds(self, memory: Memory) -> bool:
        return all(memory.read(address, len(data)) == data for address, data in self._pieces)


class Code:
    """Names the frames of one code object, as it was read and with the module that it ran in."""

    def __init__(self, memory: Memory, layout: Layout, address: int, module_globals: int) -> None:
        objects = Objects(memory, layout)
        raw = objects.read(address, CODE_SIZE)
        if objects.type_name(address) != "code":
            raise Unreadable
        words = memoryview(raw).cast("Q")
        self._file = objects.string(words[layout.code_file // 8])
        qualname = objects.string(words[layout.code_qualname // 8])
        self._line_table = objects.bytes_at(words[layout.code_line_table // 8])
        self._first_line = memoryview(raw).cast("i")[layout.code_first_line // 4]
        # Once it is freed, another can take its address, and the other's strings the addresses of its strings.
        contents = [] if layout.code_has_version else objects.contents
        self.snapshot = _Snapshot([(address + _HEAD, raw[_HEAD:]), *contents])
        self.is_hidden = bool(_HIDDEN.search(self._file))
        self._name = "" if self.is_hidden else f"py:{module_name(objects, module_globals, self._file)}.{qualname}"
        self._frames: dict[int, ScriptFrame] = {}
        first = address + layout.code_instructions
        self.instructions = range(first, first + 2 * words[_HEAD // 8])

    @property
    def identity(self) -> tuple[str, str, int, bytes]:
        """All that its frames' names and lines depend on."""
        return self._name, self._file, self._first_line, self._line_table

    def frame_at(self, instruction: int) -> ScriptFrame:
        frame = self._frames.get(instruction)
        if frame is None:
            if not self.instructions.start - 2 <= instruction <= self.instructions.stop:
                raise Unreadable
            line = line_of(self._line_table, self._first_line, (instruction - self.instructions.start) // 2)
            frame = self._frames[instruction] = ScriptFrame(self._name, self._file, line)
        return frame


def module_name(objects: Objects, module_globals: int, file: str) -> str:
    """A script goes by its stem, and a module that -m runs by the name that it would be imported under."""
    if frozen := _IMPORTLIB.fullmatch(file):  # importlib renames its frozen modules when it is first imported.
        return frozen[1]
    name = objects.text_in(module_globals, "__name__")
    if name in SCRIPT_NAMES and file.startswith("<"):  # The script has generated this code, as a dataclass does.
        file = objects.text_in(module_globals, "__file__") or file
    if name and (name not in SCRIPT_NAMES or file.startswith("<")):
        return name
    package, stem = objects.text_in(module_globals, "__package__"), os.path.splitext(os.path.basename(file))[0]
    return f"{package}.{stem}" if package else stem


class Codes:
    """Caches the code objects of one address space that have been seen."""

    def __init__(self, memory: Memory, layout: Layout, live_thread: Callable[[], int]) -> None:
        self._memory = memory
        self._layout = layout
        self._live_thread = live_thread
        self._tid = 0
        self._known: dict[CodeKey, Code] = {}

    def current(self, keys: set[CodeKey]) -> dict[CodeKey, Code]:
        """A table in which these, at least, are as they are now."""
        known = self._known
        if len(known) > _CACHED_CODES:
            known.clear()
        seen = [key for key in keys if key in known]
        if seen and not self._surely_hold([known[key].snapshot for key in seen]):
            self._tid = 0
            for key in seen:
                if not known[key].snapshot.holds(self._memory):
                    del known[key]
        for key in keys.difference(known):
            known[key] = Code(self._memory, self._layout, *key)
        return known

    def _surely_hold(self, snapshots: list[_Snapshot]) -> bool:
        """Check them all with one syscall. False too if there are too many pieces for that, or the thread has gone."""
        self._tid = self._tid or self._live_thread()
        found = gather(self._tid, chain.from_iterable([each.places for each in snapshots]))
        return found == b"".join([each.data for each in snapshots])


def line_of(table: bytes, first_line: int, instruction: int) -> int | None:
    """Look an instruction up in co_linetable, as that is since 3.11.

    `instruction` counts units of two bytes. It is -1 in a frame that has not begun.
    """
    if instruction < 0:
        return first_line
    line = first_line
    end = 0
    for match in _ENTRY.finditer(table):
        entry = match[0]
        kind = entry[0] >> 3 & 15
        if kind in _ONE_LINE_KINDS:
            line += kind - _ONE_LINE_KINDS.start
        elif kind in (_NO_COLUMNS, _LONG):
            line += _signed_number(entry[1:])
        end += (entry[0] & 7) + 1
        if instruction < end:
            return None if kind == _NO_LINE else line
    return None


def _signed_number(raw: bytes) -> int:
    """Six bits to a byte, the lowest first, with a seventh to say that more follow. The number ends in its sign."""
    number = 0
    for index, byte in enumerate(raw):
        number |= (byte & 63) << 6 * index
        if not byte & 64:
            break
    return -(number >> 1) if number & 1 else number >> 1
