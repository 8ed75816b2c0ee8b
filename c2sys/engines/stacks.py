"""The stack of a stopped thread as a record, with the frames of Python and of JITs, and seldom by walking it."""

from collections.abc import Hashable
from functools import partial, reduce
from typing import NamedTuple

from c2sys.arch import cpu
from c2sys.arch.interface import Registers
from c2sys.engines.frames import FrameNamer
from c2sys.engines.walks import StackWalker
from c2sys.records import EMPTY_STACK, Frame, Stack
from c2sys.report.model import INCOMPLETE_STACK
from c2sys.symbols.live_stack import WalkInputs
from c2sys.symbols.scripts import NativeStack, Scripts, ThreadScripts
from c2sys.tracee.tasks import Space

_MOST_PLACES, _WALKS_PER_PLACE = 20_000, 8
_INCOMPLETE = Stack((Frame(INCOMPLETE_STACK),))


class ScriptedStack(NamedTuple):
    """A walk through an interpreter or a JIT's code, whose frames can change while the native stack stays the same."""

    root: Stack
    native: NativeStack
    # How many of the native frames the root stands for.
    in_root: int


# What a walk has found. It holds for as long as the registers and the words that it read are the same.
Walked = Stack | ScriptedStack


class SpaceStacks:
    """Keeps the walks that have been made in one address space, for all its threads."""

    def __init__(self, space: Space, namer: FrameNamer, parent: "SpaceStacks | None" = None) -> None:
        self.space = space
        self.namer = namer
        self.scripts = Scripts(space.memory, space.live_thread)
        self._walks: dict[Hashable, list[tuple[WalkInputs, list[Walked]]]] = dict(parent._walks) if parent else {}

    def recall(self, key: Hashable, registers: Registers) -> list[Walked] | None:
        """Return what an earlier walk from this place found, if walking again would read the same."""
        for inputs, found in self._walks.get(key, ()):
            if inputs.are_unchanged(registers, self.space.memory):
                return found
        return None

    def remember(self, key: Hashable, inputs: WalkInputs | None, found: list[Walked]) -> None:
        if inputs:
            if len(self._walks) > _MOST_PLACES:
                self._walks.clear()
            self._walks[key] = [(inputs, found), *self._walks.get(key, ())[: _WALKS_PER_PLACE - 1]]

    def forget(self) -> None:
        """Drop the walks, since modules have come or gone."""
        self._walks.clear()


class ThreadStacks:
    """Finds the stacks of one thread, at moments when it is stopped."""

    def __init__(self, known: SpaceStacks) -> None:
        self.known = known
        self._walker = StackWalker()
        self._scripts = ThreadScripts(known.scripts)

    def whole(self, registers: Registers, root: Stack | None = None) -> Stack:
        """Return every frame, after those of `root`. With none, a stack that cannot be followed to its end says so."""
        known, key = self.known, (registers[cpu.pc], registers[cpu.sp], root)
        found = known.recall(key, registers)
        if found is None:
            inputs = self._walker.follow(registers, known.space.memory, known.space.modules)
            is_whole = self._walker.is_whole or (root is None and self._began_in_loader())
            found = [self.walked(self._walker, root or (EMPTY_STACK if is_whole else _INCOMPLETE), 0, 0, not is_whole)]
            known.remember(key, inputs, found)
        return self.finish(found[0])

    def _began_in_loader(self) -> bool:
        """Say whether the walk ended in the loader, where a process begins in code that has no unwind data."""
        module = self.known.space.modules.at(self._walker.address(0))
        return module is not None and module.name.startswith("ld-")

    def walked(self, walker: StackWalker, root: Stack, start: int, in_root: int, is_cut_short: bool = False) -> Walked:
        """Return the walker's frames from depth `start` in, after `root`, which stands for the first `in_root`."""
        if native := walker.scripted_stack(start, is_cut_short):
            return ScriptedStack(root, native, in_root)
        return walker.stack(root, start + in_root, partial(self.known.namer.extend, self.known.space.modules))

    def finish(self, walked: Walked) -> Stack:
        """Read the frames of the scripts that are running now, if the walk went through any."""
        if isinstance(walked, Stack):
            return walked
        extend = partial(self.known.namer.extend, self.known.space.modules)
        return reduce(extend, self._scripts.frames(walked.native)[walked.in_root :], walked.root)
