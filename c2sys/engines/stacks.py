"""The stack of a stopped thread as a record, with the frames of Python and of JITs.

A thread is unwound at each of its syscalls, so that must be cheap. An earlier walk is reused while the words that it
read are unchanged, and a new walk keeps the outer frames of the last one. A *script* is code that lies in no binary:
Python's, or what a JIT has made.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple, TypeVar

from c2sys.arch import cpu
from c2sys.arch.interface import Registers
from c2sys.engines.frames import FrameNamer, Root
from c2sys.linux.memory import PAGE_SIZE, Memory, Readable
from c2sys.records import EMPTY_STACK, Frame, Stack
from c2sys.report.model import INCOMPLETE_STACK
from c2sys.symbols.cpython.builds import is_readable_python
from c2sys.symbols.modules import Module, ModuleMap
from c2sys.symbols.scripts import MixedFrame, NativeStack, Scripts, ThreadScripts, may_run_scripts
from c2sys.symbols.unwind import StackFrame, StackReader, Walk, WalkInputs
from c2sys.tracee.tasks import Space

_MOST_PLACES, _WALKS_PER_PLACE = 20_000, 8
INCOMPLETE = Stack((Frame(INCOMPLETE_STACK),))
_MOST_INPUTS = 256
_NOWHERE = 1 << 64
_RED_ZONE, _COPIED = 128, 32 << 10
_Found = TypeVar("_Found")


class _UnwoundFrame(NamedTuple):
    """Holds a frame of a walk, the words that unwinding it read, and whether it needed a live register."""

    frame: StackFrame
    words: dict[int, int]
    needs_register: bool


class _Reader(StackReader):
    """Unwinds a stack, and tells which frame each word was read for."""

    def __init__(self, registers: Registers, memory: Readable) -> None:
        super().__init__(registers, memory)
        self._words: dict[int, int] = {}
        self._needs_register = self.reached_the_end = False

    def unwind(self, modules: ModuleMap, in_program: Callable[[int], int]) -> Iterator[_UnwoundFrame]:
        walk = Walk(_unwindable(self._registers[cpu.pc], modules), self._register, self._word)
        walk.in_program = in_program
        for frame in walk.frames(modules):
            self.reached_the_end = walk.reached_the_end
            yield _UnwoundFrame(frame, self._words, self._needs_register)
            self._words, self._needs_register = {}, False

    def _register(self, number: int) -> int:
        self._needs_register = True
        return super()._register(number)

    def _word(self, address: int) -> int | None:
        word = super()._word(address)
        self._words[address] = word or 0
        return word

    def inputs_with(self, addresses: list[int], words: list[int]) -> WalkInputs | None:
        if len(addresses) > _MOST_INPUTS:
            return None
        self._words_used.update(zip(addresses, words, strict=True))
        return self.inputs()


def _unwindable(pc: int, modules: ModuleMap) -> int:
    """Return a pc with unwind data. glibc ends that of clone before its syscall, which returns on two stacks."""
    module = modules.at(pc)
    before = pc - len(cpu.syscall_instruction) - 1
    if module is None or module.binary.frame_rules.rule(pc - module.bias, False):
        return pc
    return before if module.binary.frame_rules.rule(before - module.bias, False) else pc


class _Step:
    """Holds a frame of the last walk, with what it and the frames further out depended on."""

    __slots__ = ("frame", "highest", "lowest", "may_end_walk", "script_depth", "stacks", "word_count")

    def __init__(self, unwound: _UnwoundFrame, outer: "_Step | None", sp: int) -> None:
        self.frame = unwound.frame
        # Whether a later walk may end here and keep the outer frames, as they needed nothing from further in.
        self.may_end_walk: bool = outer is not None and 0 < sp <= outer.lowest
        is_unchecked = (
            unwound.needs_register or self.frame.is_trampoline or any(address % 8 for address in unwound.words)
        )
        # Where the words lie that it and the outer frames have read, and how many they are. The lowest is 0 if one of
        # those frames cannot be checked by its words alone.
        self.lowest: int = 0 if is_unchecked else min([*unwound.words, outer.lowest if outer else _NOWHERE])
        self.highest: int = max([*unwound.words, outer.highest if outer else 0])
        self.word_count: int = len(unwound.words) + (outer.word_count if outer else 0)
        # The depth of the innermost frame, from here out, that may run scripts; or -1.
        self.script_depth: int = outer.script_depth if outer else -1
        # The stacks that end here, by their root.
        self.stacks: dict[Hashable, Stack] = {}


class StackWalker:
    """Walks one thread's stack, and keeps the frames for the next walk, the outermost first."""

    def __init__(self, in_program: Callable[[int], int] = int) -> None:
        self._in_program = in_program
        self._steps: list[_Step] = []
        self._depths: dict[tuple[int, int], int] = {}
        # Every word that the walk read, in the order of the frames.
        self._addresses: list[int] = []
        self._words: list[int] = []
        # The end of the stack, its bytes when they were last read, and how many of the words held then.
        self._checked = (0, b"", 0)
        # The modules and the last frame with which the steps were found. With others, they are of no use.
        self._setting: tuple[ModuleMap, tuple[int, int] | None] | None = None
        # Whether the outermost frame is the one with which the thread began.
        self.is_whole = False

    def follow(
        self, registers: Registers, memory: Readable, modules: ModuleMap, last: tuple[int, int] | None = None
    ) -> WalkInputs | None:
        """Walk the stack to its end, or to the frame whose CFA and return address are `last`."""
        if self._setting != (modules, last):
            self._setting = (modules, last)
            self._keep(0)
        reader = _Reader(registers, memory)
        fresh = list[_UnwoundFrame]()
        unchanged: int | None = None
        for unwound in reader.unwind(modules, self._in_program):
            fresh.append(unwound)
            place = (unwound.frame.cfa, unwound.frame.return_address)
            depth = self._depths.get(place, 0)
            if depth and self._steps[depth].may_end_walk and self._steps[depth].frame == unwound.frame:
                unchanged = self._unchanged_words(depth, memory) if unchanged is None else unchanged
                if unchanged >= self._steps[depth - 1].word_count:
                    return self._join(depth, fresh, reader, modules)
            if place == last:
                break
        self.is_whole = reader.reached_the_end
        return self._join(0, fresh, reader, modules)

    def _unchanged_words(self, depth: int, memory: Readable) -> int:
        """Count the words that the frames outside this one depended on, from the outermost in, that still hold."""
        outer = self._steps[depth - 1]
        size = outer.highest + 8 - outer.lowest
        raw = memory.read(outer.lowest, size) if 0 < size <= PAGE_SIZE * (depth + 4) else b""
        if not raw or len(raw) < size:
            return 0
        highest, before, count = self._checked
        shared = min(len(before), size)
        if highest != outer.highest or raw[size - shared :] != before[len(before) - shared :]:
            count = 0
        stack = memoryview(raw).cast("Q")
        count = min(count, outer.word_count)
        while count < outer.word_count and stack[self._addresses[count] - outer.lowest >> 3] == self._words[count]:
            count += 1
        self._checked = (outer.highest, raw, count)
        return count

    def _keep(self, depth: int) -> None:
        for step in self._steps[depth:]:
            self._depths.pop((step.frame.cfa, step.frame.return_address), None)
        del self._steps[depth:]
        words = self._steps[-1].word_count if self._steps else 0
        del self._addresses[words:], self._words[words:]
        self._checked = (*self._checked[:2], min(self._checked[2], words))

    def _join(self, depth: int, fresh: list[_UnwoundFrame], reader: _Reader, modules: ModuleMap) -> WalkInputs | None:
        self._keep(depth)
        for index, unwound in reversed(list(enumerate(fresh))):
            self._depths[unwound.frame.cfa, unwound.frame.return_address] = len(self._steps)
            sp = fresh[index - 1].frame.cfa if index else 0
            self._steps.append(_Step(unwound, self._steps[-1] if self._steps else None, sp))
            if may_run_scripts(unwound.frame, modules):
                self._steps[-1].script_depth = len(self._steps) - 1
            self._addresses += unwound.words
            self._words += unwound.words.values()
        return reader.inputs_with(self._addresses, self._words)

    def depth_of(self, cfa: int, return_address: int) -> int | None:
        return self._depths.get((cfa, return_address))

    def address(self, depth: int) -> int:
        """Return where a frame is in the code, or 0 for the one that the kernel makes for a signal handler."""
        frame = self._steps[depth].frame
        return 0 if frame.is_trampoline else frame.address

    def scripted_stack(self, start: int, is_cut_short: bool = False) -> NativeStack | None:
        """Return the frames from this depth in, if any of them may run scripts."""
        if self._setting is None or self._steps[-1].script_depth < start:
            return None
        return NativeStack([step.frame for step in self._steps[start:]], self._setting[0], is_cut_short)

    def stack(self, root: Stack, start: int, extend: Callable[[Stack, int], Stack]) -> Stack:
        """Extend `root` by the address of each frame from this depth in. Each frame keeps its result."""
        steps = self._steps
        key = (root, start)
        depth = len(steps)
        while depth > start and key not in steps[depth - 1].stacks:
            depth -= 1
        stack = steps[depth - 1].stacks[key] if depth > start else root
        for inner in range(depth, len(steps)):
            stack = steps[inner].stacks[key] = extend(stack, self.address(inner))
        return stack


class ScriptedStack(NamedTuple):
    """Holds a walk through an interpreter or JIT code, whose frames can change while the native ones stay."""

    root: Stack
    native: NativeStack
    # How many of the native frames the root stands for.
    in_root: int


# What a walk has found. It holds for as long as the registers and the words that it read are the same.
Walked = Stack | ScriptedStack


class CallFrame(NamedTuple):
    """Says where on the stack a call was made."""

    cfa: int
    return_address: int
    root: Root


def begins_processes(module: Module | None) -> bool:
    """Say whether a module is glibc's loader, in which a process begins with code that has no unwind data."""
    return module is not None and module.name.startswith("ld-") and "musl" not in module.name


class SpaceStacks:
    """Keeps the walks that have been made in one address space, for all its threads."""

    def __init__(self, space: Space, namer: FrameNamer, parent: "SpaceStacks | None" = None) -> None:
        self.space = space
        self.namer = namer
        self.scripts = Scripts(space.memory, space.live_thread)
        self._walks: dict[Hashable, list[tuple[WalkInputs, list[Walked]]]] = dict(parent._walks) if parent else {}
        # The namer's own cache goes by named frames. This one saves naming an address, which holds only in this space.
        self._longer: dict[tuple[Stack, MixedFrame], Stack] = {}

    def recall(self, key: Hashable, registers: Registers, memory: Readable) -> list[Walked] | None:
        """Return what an earlier walk from this place found, if walking again would read the same."""
        for inputs, found in self._walks.get(key, ()):
            if inputs.are_unchanged(registers, memory):
                return found
        return None

    def remember(self, key: Hashable, inputs: WalkInputs | None, found: list[Walked]) -> None:
        if inputs:
            if len(self._walks) > _MOST_PLACES:
                self._walks.clear()
            self._walks[key] = [(inputs, found), *self._walks.get(key, ())[: _WALKS_PER_PLACE - 1]]

    def extend(self, stack: Stack, frame: MixedFrame) -> Stack:
        """Return the stack with one more frame, which is a script's or an address."""
        longer = self._longer.get((stack, frame))
        if longer is None:
            if len(self._longer) > _MOST_PLACES:
                self._longer.clear()
            named = self.namer.frame_at(self.space.modules, frame) if isinstance(frame, int) else frame
            longer = self._longer[stack, frame] = self.namer.with_frame(stack, named)
        return longer

    def forget(self) -> None:
        """Drop the walks, since modules have come or gone."""
        self._walks.clear()
        self._longer.clear()


class _StackCopy:
    """Holds the inner end of a stack. The frames further out are read where they are, and seldom change meanwhile."""

    def __init__(self, memory: Memory, sp: int) -> None:
        self._memory = memory
        self._start = sp - _RED_ZONE & -PAGE_SIZE
        self._copy = memory.read(self._start, _COPIED)

    def read(self, address: int, size: int) -> bytes:
        copied = self._copy[address - self._start :][:size] if address >= self._start else b""
        return copied if len(copied) == size else copied + self._memory.read(address + len(copied), size - len(copied))


class ThreadStacks:
    """Finds the stacks of one thread, at moments when it is stopped."""

    def __init__(self, known: SpaceStacks, in_program: Callable[[int], int] = int) -> None:
        self.known = known
        self._walker = StackWalker(in_program)
        # This one stops at the outermost open call.
        self._call_walker = StackWalker(in_program)
        self._scripts = ThreadScripts(known.scripts)
        self.memory: Readable = known.space.memory

    def sample(self, registers: Registers, walk: Callable[[Registers], _Found]) -> Callable[[], _Found]:
        """Copy the stack, and return a way to `walk` that copy once the thread is running again.

        Python's frames lie elsewhere, so where there may be any, the walk is made now.
        """
        if any(is_readable_python(module.binary) for module in self.known.space.modules.modules):
            found = walk(registers)
            return lambda: found
        return partial(
            self._walk_copy, _StackCopy(self.known.space.memory, registers[cpu.sp]), partial(walk, registers)
        )

    def _walk_copy(self, copy: Readable, walk: Callable[[], _Found]) -> _Found:
        self.memory = copy
        try:
            return walk()
        finally:
            self.memory = self.known.space.memory

    def whole(self, registers: Registers, root: Stack | None = None) -> Stack:
        """Return every frame, after those of `root`. With none, a stack that cannot be followed to its end says so."""
        known = self.known
        key = (registers[cpu.pc], registers[cpu.sp], root)
        found = known.recall(key, registers, self.memory)
        if found is None:
            inputs = self._walker.follow(registers, self.memory, known.space.modules)
            outermost = known.space.modules.at(self._walker.address(0))
            is_whole = self._walker.is_whole or (root is None and begins_processes(outermost))
            found = [self.walked(self._walker, root or (EMPTY_STACK if is_whole else INCOMPLETE), 0, 0, not is_whole)]
            known.remember(key, inputs, found)
        return self.finish(found[0])

    def after_return(self, registers: Registers, root: Root) -> Stack:
        """Return the path from a call that --until has carried on past its function's return."""
        return self.whole(registers, self.known.namer.stack_after_return(root))

    def from_calls(self, registers: Registers, calls: Sequence[CallFrame]) -> tuple[WalkInputs | None, list[Walked]]:
        """Return what a walk has read, and the path from each of these calls. The outermost must come first."""
        inputs = self._call_walker.follow(registers, self.memory, self.known.space.modules, calls[0][:2])
        return inputs, list(map(self._walked_from, calls))

    def _walked_from(self, call: CallFrame) -> Walked:
        walker, namer = self._call_walker, self.known.namer
        depth = walker.depth_of(call.cfa, call.return_address)
        start = self._past_lost_frames() if depth is None else depth
        first = namer.frame_at(self.known.space.modules, walker.address(start))
        root, in_root = namer.stack_at_call(call.root, first, is_reached=depth is not None)
        return self.walked(walker, root, start, in_root)

    def _past_lost_frames(self) -> int:
        """Return the depth from which frames are surely in the call.

        Where generated code keeps no frame pointer, a walk can leap over a call, to frames that are outside it.
        """
        native = self._call_walker.scripted_stack(0) if self._call_walker.is_whole else None
        return min(native.generated, default=0) if native else 0

    def walked(self, walker: StackWalker, root: Stack, start: int, in_root: int, is_cut_short: bool = False) -> Walked:
        """Return the walker's frames from depth `start` in, after `root`, which stands for the first `in_root`."""
        if native := walker.scripted_stack(start, is_cut_short):
            return ScriptedStack(root, native, in_root)
        return walker.stack(root, start + in_root, self.known.extend)

    def finish(self, walked: Walked) -> Stack:
        """Read the frames of the scripts that are running now, if the walk went through any."""
        if isinstance(walked, Stack):
            return walked
        return reduce(self.known.extend, self._scripts.frames(walked.native)[walked.in_root :], walked.root)
