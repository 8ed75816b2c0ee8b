"""Putting the frames of Python and of a JIT in their place among a thread's native frames."""

import enum
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, takewhile
from typing import TypeVar

from c2sys.linux.memory import Memory
from c2sys.symbols.cpython.builds import is_folded_away, is_interpreter_code, python_in
from c2sys.symbols.cpython.codes import Unreadable
from c2sys.symbols.cpython.stacks import Interpreter, RawRun, Run
from c2sys.symbols.modules import Module, ModuleMap
from c2sys.symbols.perf_map import PerfMap
from c2sys.symbols.script_frame import UNNAMED_JIT, ScriptFrame
from c2sys.symbols.unwind import StackFrame

SIGNAL_FRAME = "[signal]"
# No frame of the interpreter's loop is larger.
_LARGEST_FRAME = 16 << 10

# A script's frame, or a native one's address, which is 0 for the frame that the kernel makes for a signal handler.
MixedFrame = ScriptFrame | int
_Native = TypeVar("_Native")


class FrameKind(enum.Enum):
    """Says what runs in a frame, which decides whether a stack shows it."""

    PLAIN = enum.auto()
    INTERPRETER = enum.auto()
    GENERATED = enum.auto()
    # Generated code that is the last frame of a walk, and so may be nothing but a wild address.
    DOUBTFUL = enum.auto()


def folded(
    frames: Iterable[tuple[FrameKind, _Native | ScriptFrame]], has_python: bool, is_cut_short: bool
) -> list[_Native | ScriptFrame]:
    """Return the frames that a stack shows, the outermost first.

    The interpreter's are folded away, unless there is no Python frame and so nothing else to explain the stack. The
    outermost stays, since a thread or a traced call begins there.
    """
    shown: list[_Native | ScriptFrame] = []
    plain, interpreter = FrameKind.PLAIN, FrameKind.INTERPRETER
    for index, (kind, frame) in enumerate(frames):
        if kind is plain or (kind is interpreter and not (has_python and (index or is_cut_short))):
            shown.append(frame)
        elif kind is not interpreter and isinstance(frame, ScriptFrame):
            is_unnamed = frame is UNNAMED_JIT
            # In Python, -X perf repeats each frame, and a greenlet's stack ends in what is left of another's.
            is_noise = kind is FrameKind.DOUBTFUL if is_unnamed else frame.name.startswith("py::")
            if not (has_python and is_noise) and not (is_unnamed and shown[-1:] == [frame]):
                shown.append(frame)
    return shown


def generated_frame(name: str | None) -> ScriptFrame:
    return ScriptFrame(name) if name else UNNAMED_JIT


def may_run_scripts(frame: StackFrame, modules: ModuleMap) -> bool:
    """Whether its address alone does not say what a native frame stands for."""
    module = modules.at(frame.address)
    return is_folded_away(module.binary) if module else not frame.is_trampoline


class NativeStack:
    """Holds native frames, the outermost first, with all about them that stays true while they do."""

    def __init__(self, frames: Sequence[StackFrame], modules: ModuleMap, is_cut_short: bool) -> None:
        """It is cut short if frames further out are wanted, but could not be unwound."""
        self._is_cut_short = is_cut_short
        self.addresses = [0 if frame.is_trampoline else frame.address for frame in frames]
        self.cfas = [frame.cfa for frame in frames]
        self.python: Module | None = None
        # By index: the frames of generated code, of the interpreter, and of those the ones of its loop.
        self.generated: set[int] = set()
        self.interpreting: set[int] = set()
        self.loops: set[int] = set()
        # Whether a search has shown that no Python code is running here.
        self.has_no_runs = False
        # The CFA, the sp and the index of each frame that could hold an anchor.
        self._spans: list[tuple[int, int, int]] = []
        for index, frame in enumerate(frames):
            if module := modules.at(frame.address):
                self._add(index, frame, module, frames[index + 1].cfa if index + 1 < len(frames) else 0)
            elif not frame.is_trampoline:
                self.generated.add(index)
        self._spans.sort()

    def _add(self, index: int, frame: StackFrame, module: Module, sp: int) -> None:
        build = python_in(module.binary)
        address = frame.address - module.bias
        if is_folded_away(module.binary) and is_interpreter_code(module.binary, address):
            self.interpreting.add(index)
        if build is None or build.layout is None:
            return
        self.python = module
        if address in build.loop:
            self.loops.add(index)
        if frame.cfa or sp:  # The last frame of a walk has no CFA.
            cfa = self.cfas[index] = frame.cfa or sp + _LARGEST_FRAME
            self._spans.append((cfa, sp or cfa - _LARGEST_FRAME, index))

    def holder(self, anchor: int) -> int | None:
        """The index of the frame that an anchor lies in."""
        at = bisect_right(self._spans, (anchor + 1,))
        return self._spans[at][2] if at < len(self._spans) and self._spans[at][1] <= anchor else None

    def own_runs(self, runs: Iterator[RawRun]) -> list[RawRun]:
        """Pick the runs of a thread state that belong to this stack: none, if the state is another thread's."""
        innermost = next(runs, None)
        if innermost is None or self.holder(innermost.anchor) is None:
            return []
        outer = runs if self._is_cut_short else takewhile(lambda run: self.holder(run.anchor) is not None, runs)
        return [innermost, *outer]

    def has_all(self, anchors: Iterable[int]) -> bool:
        return self.loops <= set(map(self.holder, anchors))

    def mixed(self, runs: list[Run], perf_map: Callable[[], PerfMap]) -> list[MixedFrame]:
        """The whole stack, given its runs from the innermost out."""
        held: dict[int | None, list[tuple[FrameKind, MixedFrame]]] = {}
        plain, interpreter = FrameKind.PLAIN, FrameKind.INTERPRETER
        for run in reversed(runs):
            held.setdefault(self.holder(run.anchor), []).extend([(plain, frame) for frame in run.frames])
        frames = held.get(None, [])
        names = perf_map() if self.generated else None
        for index, address in enumerate(self.addresses):
            if names and index in self.generated:
                kind = FrameKind.GENERATED if self.cfas[index] else FrameKind.DOUBTFUL
                frames.append((kind, generated_frame(names.lookup(address))))
            else:
                frames.append((interpreter if index in self.interpreting else plain, address))
            if index in held:
                frames += held[index]
        return folded(frames, bool(runs), self._is_cut_short)


class Scripts:
    """Reads what the interpreter and the JIT of one address space know of its stacks."""

    def __init__(self, memory: Memory, live_thread: Callable[[], int]) -> None:
        self._memory = memory
        self._live_thread = live_thread
        self._python: tuple[Module, Interpreter] | None = None

    def interpreter(self, module: Module) -> Interpreter:
        if self._python is None or self._python[0] != module:
            self._python = module, interpreter_in(module, self._memory, self._live_thread)
        return self._python[1]

    @cached_property
    def _perf_map(self) -> PerfMap:
        return PerfMap(self._live_thread())

    def perf_map(self) -> PerfMap:
        self._perf_map.refresh()
        return self._perf_map


def interpreter_in(module: Module, memory: Memory, live_thread: Callable[[], int]) -> Interpreter:
    build = python_in(module.binary)
    assert build is not None and build.layout is not None
    return Interpreter(memory, build.layout, module.bias + build.runtime, live_thread)


class ThreadScripts:
    """Finds the script frames of one thread, while it is stopped. They are read anew each time."""

    def __init__(self, scripts: Scripts) -> None:
        self._scripts = scripts
        # The thread states that it has last used: one for each interpreter.
        self._states: list[int] = []

    def frames(self, stack: NativeStack) -> list[MixedFrame]:
        runs = self._runs(stack, stack.python) if stack.python and not stack.has_no_runs else []
        return stack.mixed(runs, self._scripts.perf_map)

    def _runs(self, stack: NativeStack, python: Module) -> list[Run]:
        interpreter = self._scripts.interpreter(python)
        found: dict[int, list[RawRun]] = {}
        for state in chain(self._states, interpreter.thread_states()):
            if state not in found and (runs := stack.own_runs(interpreter.raw_runs(state))):
                found[state] = runs
                if stack.has_all(run.anchor for runs in found.values() for run in runs):
                    break
        # The compiler moves rare paths of the loop out of its symbol, so only a search can tell.
        stack.has_no_runs = not found and not stack.loops
        self._states = list(found) or self._states
        try:
            return interpreter.named([run for runs in found.values() for run in runs])
        except Unreadable:
            return []
