"""The stack between each open call and a syscall."""

from collections.abc import Sequence
from functools import lru_cache

from c2sys.arch import cpu
from c2sys.arch.interface import Registers
from c2sys.engines.frames import Root
from c2sys.engines.ptrace.space import CallStack, SpaceState
from c2sys.engines.stacks import CallFrame, SpaceStacks, ThreadStacks, Walked
from c2sys.python import PREFIX
from c2sys.records import EMPTY_STACK, Call, Frame, Stack

SPAWNED = "[spawned]"
_PLUGIN = "py:c2sys.pytest_plugin."


class CallPaths(ThreadStacks):
    """Finds the paths that lead from the open calls of one thread to its syscalls."""

    def __init__(self, known: SpaceStacks, state: SpaceState) -> None:
        super().__init__(known)
        self._state = state

    def to_syscall(self, calls: Sequence[Call], stacks: set[CallStack], registers: Registers) -> list[Stack]:
        """Return, for each call, the path from it to the syscall that the thread is entering."""
        found = {
            call: self.finish(walked)
            for stack in stacks
            for frame, walked in zip(stack.frames, self._walk(registers, stack), strict=True)
            for call in (frame.carrier or frame).calls
        }
        for stack in stacks:
            for carrier in stack.carriers:
                if carrier.calls[0] not in found:
                    found |= dict.fromkeys(carrier.calls, self.after_return(registers, Root.of(carrier.entry)))
            for call, outer in stack.marked.items():
                found[call] = _from_mark(self.whole(registers, EMPTY_STACK), call.function, outer)
        return [found.get(call) or self._from_spawner(call, registers) for call in calls]

    def _from_spawner(self, call: Call, registers: Registers) -> Stack:
        """Return the path of a call that has no frame here, since this thread is one that it has started."""
        return self.whole(registers, self.known.namer.stack_of(Frame(call.function), Frame(SPAWNED)))

    def _walk(self, registers: Registers, stack: CallStack) -> list[Walked]:
        """Return the path from each of the stack's open frames."""
        frames = stack.frames
        if not frames:
            return []
        key = (registers[cpu.pc], registers[cpu.sp], frames[-1].position, *[id(each.entry) for each in frames])
        found = self.known.recall(key, registers, self.memory)
        if found is None:
            top = self._state.stack_top(stack)
            calls = [CallFrame(each.position + top, each.return_address, Root.of(each.entry)) for each in frames]
            inputs, found = self.from_calls(registers, calls)
            self.known.remember(key, inputs, found)
        return found


@lru_cache(10_000)
def _from_mark(whole: Stack, function: str, outer: tuple[str, ...]) -> Stack:
    """Cut a thread's stack at the frame that opened a block under `outer`."""
    names = whole.names
    shared = next((at for at, (one, other) in enumerate(zip(outer, names, strict=False)) if one != other), len(outer))
    opener = max((at for at, name in enumerate(names[:shared]) if name.startswith(PREFIX)), default=0)
    if names[opener].startswith(_PLUGIN):  # It names the block for the test, whose frame is further in.
        opener = next((at for at in range(opener, len(names)) if names[at].endswith(f".{function}")), opener)
    return Stack((Frame(function), *whole.frames[opener:]))
