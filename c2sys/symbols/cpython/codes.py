"""From a code object and a place in it to a frame's name, file and line."""

import ctypes
import os
import re
import struct
from collections.abc import Callable

from c2sys.linux import libc
from c2sys.linux.memory import Memory
from c2sys.symbols.cpython.layouts import CODE_SIZE, Layout
from c2sys.symbols.cpython.objects import Objects, Unreadable
from c2sys.symbols.script_frame import ScriptFrame

_CACHED_CODES = 20_000
# The count of references and the type come before this.
_HEAD = 16
_IMPORTLIB = re.compile(r"<frozen (importlib\..+)>")
# The second is a script's name in a worker that multiprocessing has spawned.
_SCRIPT_NAMES = ("__main__", "__mp_main__")
# c2sys's own code, and that of the frame, with no globals, that the interpreter puts around a call of __init__.
_HIDDEN = re.compile(r"/c2sys/(python/hook/|blocks\.py$)|^__init__$")
# In a line table, an entry is a byte with its top bit set, which holds a kind and a count of instructions, and the
# bytes up to the next such.
_ENTRY = re.compile(rb"[\x80-\xff][\0-\x7f]{0,24}")
_ONE_LINE_KINDS = range(10, 13)
_NO_COLUMNS, _LONG, _NO_LINE = 13, 14, 15
_IOVEC = struct.Struct("QQ")

# The addresses of a code object, and of the globals that it runs with.
CodeKey = tuple[int, int]


class _Snapshot:
    """The bytes that some pieces of memory held, by which to tell later that they have not changed."""

    def __init__(self, pieces: list[tuple[int, bytes]]) -> None:
        self._pieces = pieces
        self.iovecs = b"".join(_IOVEC.pack(address, len(data)) for address, data in pieces)
        self.data = b"".join(data for _, data in pieces)

    def holds(self, memory: Memory) -> bool:
        return all(memory.read(address, len(data)) == data for address, data in self._pieces)


class Code:
    """A code object as it was read, with the module that it ran in."""

    def __init__(self, memory: Memory, layout: Layout, address: int, module_globals: int) -> None:
        objects = Objects(memory, layout)
        raw = objects.read(address, CODE_SIZE)
        if not objects.is_a(address, b"code"):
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
        self._name = "" if self.is_hidden else f"py:{_module_name(objects, module_globals, self._file)}.{qualname}"
        self._frames: dict[int, ScriptFrame] = {}
        first = address + layout.code_instructions
        self.instructions = range(first, first + 2 * words[_HEAD // 8])

    def frame_at(self, instruction: int) -> ScriptFrame:
        frame = self._frames.get(instruction)
        if frame is None:
            if not self.instructions.start - 2 <= instruction <= self.instructions.stop:
                raise Unreadable
            line = line_of(self._line_table, self._first_line, (instruction - self.instructions.start) // 2)
            frame = self._frames[instruction] = ScriptFrame(self._name, self._file, line)
        return frame


def _module_name(objects: Objects, module_globals: int, file: str) -> str:
    """A script goes by its stem, and a module that -m runs by the name that it would be imported under."""
    if frozen := _IMPORTLIB.fullmatch(file):  # importlib renames its frozen modules when it is first imported.
        return frozen[1]
    name = objects.text_in(module_globals, "__name__")
    if name and (name not in _SCRIPT_NAMES or file.startswith("<")):
        return name
    package, stem = objects.text_in(module_globals, "__package__"), os.path.splitext(os.path.basename(file))[0]
    return f"{package}.{stem}" if package else stem


class Codes:
    """The code objects of one address space that have been seen."""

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
        iovecs = b"".join([each.iovecs for each in snapshots])
        data = b"".join([each.data for each in snapshots])
        buffer = ctypes.create_string_buffer(len(data))
        into = _IOVEC.pack(ctypes.addressof(buffer), len(data))
        self._tid = self._tid or self._live_thread()
        try:
            size = libc.syscall("process_vm_readv", self._tid, into, 1, iovecs, len(iovecs) // _IOVEC.size, 0)
        except OSError:
            return False
        return size == len(data) and buffer.raw == data


def line_of(table: bytes, first_line: int, instruction: int) -> int | None:
    """Look an instruction up in co_linetable, as that is since 3.11.

    `instruction` counts units of two bytes. It is -1 in a frame that has not begun.
    """
    if instruction < 0:
        return first_line
    line, end = first_line, 0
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
