"""The numbers by which agents know frames, and the way back from those to a stack. They hold for a whole run."""

from collections.abc import Hashable, Sequence
from functools import reduce
from typing import NamedTuple

from c2sys.base.words import signed
from c2sys.engines.frames import FrameNamer, Root
from c2sys.engines.inline.explaining.layout import HAS_RETURNED, Ending, Mark
from c2sys.engines.stacks import INCOMPLETE
from c2sys.records import EMPTY_STACK, Frame, Stack
from c2sys.symbols.cpython.codes import Code, Unreadable
from c2sys.symbols.script_frame import ScriptFrame
from c2sys.symbols.scripts import FrameKind, folded, generated_frame

_MOST_NUMBERS, _MOST_STACKS = 200_000, 50_000
# The number of every native frame that has come after the last that had room.
_NO_ROOM = _MOST_NUMBERS
_GENERATED = (FrameKind.GENERATED, FrameKind.DOUBTFUL)

_Named = tuple[FrameKind, Frame | ScriptFrame]


class _CodeObject(NamedTuple):
    """Holds a code object of Python's, and its address in the process in which it was first seen."""

    code: Code
    address: int


class StackNames:
    """Gives numbers to native frames and to code objects, and makes stacks of the words that an agent has written."""

    def __init__(self, namer: FrameNamer, roots: list[Root]) -> None:
        self.namer = namer
        self._roots = roots
        self._numbers: dict[Hashable, int] = {}
        self._frames: dict[int, _Named] = {}
        self._codes: dict[int, _CodeObject] = {}
        # By its hash, each stack that some process has defined. Forked workers define the same ones.
        self._stacks: dict[int, Stack] = {}
        self.unnamed = self.of_generated(None)

    def _number(self, key: Hashable) -> int:
        if key not in self._numbers and len(Mark) + len(self._numbers) < _MOST_NUMBERS:
            self._numbers[key] = len(Mark) + len(self._numbers)
        return self._numbers.get(key, _NO_ROOM)

    def of_frame(self, kind: FrameKind, frame: Frame | ScriptFrame) -> int:
        if (number := self._number((kind, frame))) != _NO_ROOM:
            self._frames[number] = (kind, frame)
        return number

    def of_generated(self, name: str | None) -> int:
        return self.of_frame(FrameKind.GENERATED, generated_frame(name))

    def of_code(self, code: Code, address: int) -> int:
        if (number := self._number((code.identity, len(code.instructions)))) == _NO_ROOM:
            return Mark.UNREADABLE_CODE
        self._codes.setdefault(number, _CodeObject(code, address))
        return number

    def stack(self, key: int, raw: bytes, ending: int, entry: int) -> Stack:
        """Return the stack that an entry of the log defines, or the empty one if that makes no sense."""
        if key not in self._stacks:
            if len(self._stacks) > _MOST_STACKS:
                self._stacks.clear()
            words = memoryview(raw[: len(raw) & -8]).cast("Q")[::-1]
            self._stacks[key] = (
                self._new_stack(words, ending, entry) if ending and _NO_ROOM not in words else EMPTY_STACK
            )
        return self._stacks[key]

    def _new_stack(self, words: Sequence[int], ending: int, entry: int) -> Stack:
        try:
            frames, has_python = self._with_python(words), Mark.RUN_BEGINS in words
        except Unreadable:
            frames, has_python = [self._frames[word] for word in words if word in self._frames], False
        has_returned, entry = entry & HAS_RETURNED, entry & ~HAS_RETURNED
        if not frames or entry > len(self._roots):
            return EMPTY_STACK
        outermost = self._frames.get(next((word for word in words if word in self._frames), 0))
        if outermost and outermost[0] is FrameKind.GENERATED and ending != Ending.REACHED_CALL:
            frames[frames.index(outermost)] = (FrameKind.DOUBTFUL, outermost[1])
        if entry and not has_returned:
            return self._from_call(self._roots[entry - 1], frames, has_python, ending)
        is_whole = ending == Ending.WHOLE
        shown = folded(frames, has_python, is_cut_short=not is_whole)
        if entry:
            return reduce(self.namer.with_frame, shown, self.namer.stack_after_return(self._roots[entry - 1]))
        return reduce(self.namer.with_frame, shown, EMPTY_STACK if is_whole else INCOMPLETE)

    def _with_python(self, words: Sequence[int]) -> list[_Named]:
        frames = []
        for word in words:
            if word in self._frames:
                frames.append(self._frames[word])
            elif word > Mark.RUN_BEGINS:
                if (found := self._codes.get(word & 0xFFFFFFFF)) is None:
                    raise Unreadable
                if not found.code.is_hidden:
                    frames.append((FrameKind.PLAIN, found.code.frame_at(found.address + signed(word >> 32, 32))))
        return frames

    def _from_call(self, root: Root, frames: list[_Named], has_python: bool, ending: int) -> Stack:
        """Do as `ThreadStacks.from_calls`."""
        if ending == Ending.WHOLE:
            frames = frames[next((index for index, (kind, _) in enumerate(frames) if kind in _GENERATED), 0) :]
        first = frames[0][1] if isinstance(frames[0][1], Frame) else Frame("")
        stack, in_root = self.namer.stack_at_call(root, first, is_reached=ending == Ending.REACHED_CALL)
        return reduce(self.namer.with_frame, folded(frames, has_python, is_cut_short=False)[in_root:], stack)
