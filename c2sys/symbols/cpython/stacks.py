"""The Python frames of a thread.

Each call of the interpreter's loop runs one or more Python frames: a run. The loop keeps a record of its run among its
own local variables: a _PyCFrame in 3.11, and an entry frame since. The address of that record, the anchor, says which
native frame the run belongs in. It also says which thread it belongs to, after a fork and in any pid namespace.
"""

from collections.abc import Callable, Container, Iterator
from typing import NamedTuple

from c2sys.linux.memory import PAGE_SIZE, Memory
from c2sys.symbols.cpython.codes import CodeKey, Codes, Unreadable
from c2sys.symbols.cpython.layouts import FRAME_SIZE, Layout
from c2sys.symbols.script_frame import ScriptFrame

# A list that is read while it changes may have no end.
_MOST_LINKS = 1 << 15
# An entry frame has this owner, or a later one.
_OWNED_BY_THE_LOOP = 3
# From 3.14, the lowest bits of a frame's reference to its code are flags.
_FLAG_BITS = 3

# A frame's address, its code and its instruction.
RawFrame = tuple[int, CodeKey, int]


class RawRun(NamedTuple):
    """A run whose frames, the innermost first, are yet to be named."""

    anchor: int
    frames: list[RawFrame]


class Run(NamedTuple):
    """The frames that one call of the interpreter's loop is running, the outermost first."""

    anchor: int
    frames: list[ScriptFrame]
    # The address of the innermost frame, and those of its code's instructions.
    innermost: int
    instructions: range


def chain_of(memory: Memory, head: int, link: int) -> Iterator[int]:
    """Yield the members of a linked list, given where its head is and the offset of each one's link."""
    seen: set[int] = set()
    address = memory.word(head)
    while address and address not in seen and len(seen) < _MOST_LINKS:
        seen.add(address)
        yield address
        address = memory.word(address + link)


class Interpreter:
    """Reads the stacks of CPython in one address space."""

    def __init__(self, memory: Memory, layout: Layout, runtime: int, live_thread: Callable[[], int]) -> None:
        self._memory = memory
        self._layout = layout
        self._runtime = runtime
        self._codes = Codes(memory, layout, live_thread)

    def thread_states(self) -> Iterator[int]:
        """Yield the thread states of every interpreter, the newest first."""
        layout = self._layout
        for interpreter in chain_of(self._memory, self._runtime + layout.runtime_interpreters, layout.interpreter_next):
            yield from chain_of(self._memory, interpreter + layout.interpreter_threads, layout.thread_next)

    def raw_runs(self, thread_state: int) -> Iterator[RawRun]:
        """Yield a thread's runs, the innermost first, as far as they can be followed."""
        layout = self._layout
        pages = _Pages(self._memory)
        try:
            current = self._memory.word(thread_state + layout.thread_frame) or 0
            if layout.cframe_frame is None:
                yield from self._runs_by_entry(pages, current)
            elif layout.frame_owner is None:
                yield from self._runs_by_cframe(pages, current, layout.cframe_frame)
            else:
                yield from self._runs_by_entry(pages, pages.word(current + layout.cframe_frame))
        except Unreadable:
            return

    def frames_within(self, thread_state: int, codes: Container[int]) -> tuple[RawFrame, ...]:
        """Return a thread's frames, the innermost first, up to one that runs any of these codes. Raises Unreadable."""
        layout, found = self._layout, []
        address = self._memory.word(thread_state + layout.thread_frame) or 0
        if layout.cframe_frame is not None:
            address = self._memory.word(address + layout.cframe_frame) or 0
        for frame, is_entry in self._frames(_Pages(self._memory), address):
            if frame[1][0] in codes:
                break
            if not is_entry:
                found.append(frame)
        return tuple(found)

    def _runs_by_entry(self, pages: "_Pages", address: int) -> Iterator[RawRun]:
        frames: list[RawFrame] = []
        for frame, is_entry in self._frames(pages, address):
            if is_entry:
                yield RawRun(frame[0], frames)
                frames = []
            else:
                frames.append(frame)

    def _runs_by_cframe(self, pages: "_Pages", cframe: int, current: int) -> Iterator[RawRun]:
        """A _PyCFrame holds its innermost frame, and then the _PyCFrame before it."""
        frames = self._frames(pages, pages.word(cframe + current))
        frame = next(frames, None)
        for _ in range(_MOST_LINKS):
            if frame is None:
                return
            outer = pages.word(cframe + current + 8)
            run = RawRun(cframe, [])
            end = pages.word(outer + current)
            while frame and frame[0][0] != end:
                run.frames.append(frame[0])
                frame = next(frames, None)
            yield run
            cframe = outer

    def _frames(self, pages: "_Pages", address: int) -> Iterator[tuple[RawFrame, bool]]:
        layout = self._layout
        owner = layout.frame_owner
        previous, code = layout.frame_previous // 8, layout.frame_code // 8
        module_globals, instruction = layout.frame_globals // 8, layout.frame_instruction // 8
        for _ in range(_MOST_LINKS):
            if not address:
                return
            words, at = pages.around(address)
            is_entry = owner is not None and words[at + owner // 8] >> owner % 8 * 8 & 0xFF >= _OWNED_BY_THE_LOOP
            key = (words[at + code] & ~_FLAG_BITS, words[at + module_globals])
            yield (address, key, words[at + instruction]), is_entry
            address = words[at + previous]
        raise Unreadable

    def named(self, raw_runs: list[RawRun]) -> list[Run]:
        """Give the frames their names and lines. Raises Unreadable if any is not what it should be."""
        codes = self._codes.current({key for run in raw_runs for _, key, _ in run.frames})
        runs = []
        for anchor, raw in raw_runs:
            frames = [code.frame_at(at) for _, key, at in reversed(raw) if not (code := codes[key]).is_hidden]
            innermost, instructions = (raw[0][0], codes[raw[0][1]].instructions) if raw else (0, range(0))
            runs.append(Run(anchor, frames, innermost, instructions))
        return runs


class _Pages:
    """Reads memory a page at a time, since most frames lie side by side."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._pages: dict[int, memoryview] = {}

    def around(self, address: int) -> tuple[memoryview, int]:
        """Return words that include a frame at the address, and the index of its first."""
        offset = address % PAGE_SIZE
        words = self._pages.get(address - offset)
        if words is None:
            raw = self._memory.read(address - offset, PAGE_SIZE + FRAME_SIZE)
            # A frame is shorter in some versions, and may end where its mapping does.
            padded = raw.ljust(PAGE_SIZE + FRAME_SIZE, b"\0") if raw else raw
            words = self._pages[address - offset] = memoryview(padded).cast("Q")
        if offset % 8 or not words:
            raise Unreadable
        return words, offset // 8

    def word(self, address: int) -> int:
        words, at = self.around(address)
        return words[at]
