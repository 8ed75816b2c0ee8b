"""From a code object and a place in it to a frame's name, file and line."""

import os
import re
from collections.abc import Callable

from c2sys.linux.memory import Memory
from c2sys.linux.scattered import Pieces, ScatteredMemory
from c2sys.symbols.cpython.layouts import CODE_SIZE, Layout
from c2sys.symbols.cpython.lines import line_of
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

# The addresses of a code object, and of the globals that it runs with.
CodeKey = tuple[int, int]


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
        self.evidence = Pieces([(address + _HEAD, raw[_HEAD:]), *contents])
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
        self._memory, self._layout, self._scattered = memory, layout, ScatteredMemory(live_thread)
        self._known: dict[CodeKey, Code] = {}

    def current(self, keys: set[CodeKey]) -> dict[CodeKey, Code]:
        """A table in which these, at least, are as they are now."""
        known = self._known
        if len(known) > _CACHED_CODES:
            known.clear()
        seen = [key for key in keys if key in known]
        if seen and not self._scattered.surely_holds([known[key].evidence for key in seen]):
            for key in seen:
                if not known[key].evidence.hold(self._memory):
                    del known[key]
        for key in keys.difference(known):
            known[key] = Code(self._memory, self._layout, *key)
        return known
