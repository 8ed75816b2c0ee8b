"""The stack between each open call and a syscall."""

from functools import lru_cache

from c2sys.arch import cpu
from c2sys.arch.interface import Registers
from c2sys.engines.ptrace.space import CallStack, OpenFrame, SpaceState
from c2sys.engines.stacks import SpaceStacks, StackWalker, ThreadStacks, Walked
from c2sys.lookup.entries import Entry
from c2sys.python.launching import PREFIX
from c2sys.records import EMPTY_STACK, Call, Frame, Stack
from c2sys.report.model import INCOMPLETE_STACK
from c2sys.symbols.script_frame import ScriptFrame

SPAWNED = "[spawned]"
_PLUGIN = "py:c2sys.pytest_plugin."


class CallPaths(ThreadStacks):
    """Finds the paths that lead from the open calls of one thread to its syscalls."""

    def __init__(self, known: SpaceStacks, state: SpaceState) -> None:
        super().__init__(known)
        self._state = state
        # This one stops at the outermost open call.
        self._call_walker = StackWalker()

    def to_syscall(self, calls: list[Call], stacks: set[CallStack], registers: Registers) -> list[Stack]:
        """Return, for each call, the path from it to the syscall that the thread is entering."""
        found = {
            call: self.finish(walked)
            for stack in stacks
            for frame, walked in zip(stack.frames, self._walk(registers, stack), strict=True)
            for call in frame.calls
        }
        for stack in stacks:
            for call, outer in stack.marked.items():
                found[call] = _from_mark(self.whole(registers, EMPTY_STACK), call.function, outer)
        return [found.get(call) or self._from_spawner(call, registers) for call in calls]

    def _from_spawner(self, call: Call, registers: Registers) -> Stack:
        """Return the path of a call that has no frame here, since this thread is one that it has started."""
        return self.whole(registers, self.known.namer.stack_of(Frame(call.function), Frame(SPAWNED)))

    def _walk(self, registers: Registers, stack: CallStack) -> list[Walked]:
        """Return the path from each of the stack's open frames."""
        space = self._state.space
        frames = stack.frames
        if not frames:
            return []
        key = (registers[cpu.pc], registers[cpu.sp], frames[-1].position, *[id(each.entry) for each in frames])
        found = self.known.recall(key, registers)
        if found is None:
            top = self._state.stack_top(stack)
            last = (frames[0].position + top, frames[0].return_address)
            inputs = self._call_walker.follow(registers, space.memory, space.modules, last)
            found = [self._walked_from(frame, top) if frame.calls else EMPTY_STACK for frame in frames]
            self.known.remember(key, inputs, found)
        return found

    def _walked_from(self, frame: OpenFrame, top: int) -> Walked:
        walker = self._call_walker
        namer = self.known.namer
        title = frame.entry.title
        depth = walker.depth_of(frame.position + top, frame.return_address)
        start = self._past_lost_frames() if depth is None else depth
        first = namer.frame_at(self._state.space.modules, walker.address(start))
        if _is_in(first, frame.entry) or first.name == title:
            return self.walked(walker, namer.stack_of(first._replace(name=title)), start, in_root=1)
        # A tail call has replaced the function's own frame, or the walk did not get that far.
        marks = (title, INCOMPLETE_STACK) if depth is None else (title,)
        return self.walked(walker, namer.stack_of(*map(Frame, marks)), start, in_root=0)

    def _past_lost_frames(self) -> int:
        """Return the depth from which frames are surely in the call.

        Where generated code keeps no frame pointer, a walk can leap over a call, to frames that are outside it.
        """
        native = self._call_walker.scripted_stack(0) if self._call_walker.is_whole else None
        return min(native.generated, default=0) if native else 0


@lru_cache(10_000)
def _from_mark(whole: Stack, function: str, outer: tuple[str, ...]) -> Stack:
    """Cut a thread's stack at a Python function's own frame, or at the frame that opened a block under `outer`."""
    names = whole.names
    if not outer:  # The main module goes by several names.
        ending = "." + function.partition(".")[2] if function.startswith("py:__main__.") else None
        own = next((at for at, name in enumerate(names) if name == function or (ending and name.endswith(ending))), -1)
        root = (whole.frames[own]._replace(name=function),) if own >= 0 else (Frame(function), Frame(INCOMPLETE_STACK))
        return Stack((*root, *whole.frames[own + 1 :]))
    shared = next((at for at, (one, other) in enumerate(zip(outer, names, strict=False)) if one != other), len(outer))
    opener = max((at for at, name in enumerate(names[:shared]) if name.startswith(PREFIX)), default=0)
    if names[opener].startswith(_PLUGIN):  # It names the block for the test, whose frame is further in.
        opener = next((at for at in range(opener, len(names)) if names[at].endswith(f".{function}")), opener)
    return Stack((Frame(function), *whole.frames[opener:]))


def _is_in(frame: Frame, entry: Entry) -> bool:
    if frame.place is None or isinstance(frame.place, ScriptFrame) or frame.place[0] is not entry.module.binary:
        return False
    binary, address = frame.place
    symbol = binary.function_at(address)
    return entry.symbol.address == (symbol.address if symbol else binary.frame_rules.function_start(address))
