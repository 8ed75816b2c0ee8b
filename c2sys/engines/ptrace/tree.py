"""--tree: the stack between each open call and a syscall."""

from c2sys.arch import cpu
from c2sys.arch.interface import Registers
from c2sys.engines import walks
from c2sys.engines.interface import Call, Path, Place
from c2sys.engines.ptrace.space import CallStack, Frame, SpaceState
from c2sys.lookup.entries import Entry
from c2sys.python.launching import PREFIX
from c2sys.report.model import INCOMPLETE_STACK
from c2sys.symbols.binary import Binary
from c2sys.symbols.live_stack import StackReader
from c2sys.symbols.script_frame import ScriptFrame
from c2sys.symbols.scripts import MixedFrame, Scripts, ThreadScripts

SPAWNED = "[spawned]"
_PLUGIN = "py:c2sys.pytest_plugin."
_CACHED_PATHS = 50_000

Places = tuple[Place, ...]
Found = Path | walks.ScriptedStack[Path]


class CallPaths:
    """Finds the paths that lead to the syscalls of one thread."""

    def __init__(self, state: SpaceState) -> None:
        self._state = state
        self._walker: walks.StackWalker[Path] = walks.StackWalker()
        self._whole_walker: walks.StackWalker[Path] = walks.StackWalker()
        state.scripts = state.scripts or Scripts(state.space.memory, state.space.live_thread)
        self._scripts = ThreadScripts(state.scripts)

    def __call__(self, calls: list[Call], stacks: set[CallStack], registers: Registers) -> list[Path]:
        """For each call, the path from it to the syscall that the thread is entering."""
        found = {
            call: path and self._finished(path)
            for stack in stacks
            for frame, path in zip(stack.frames, self._paths(registers, stack), strict=True)
            for call in frame.calls
        }
        for stack in stacks:
            found |= {call: self._marked_path(call, outer, registers) for call, outer in stack.marked.items()}
        return [found.get(call) or self._spawned_path(call, registers) for call in calls]

    def whole_path(self, registers: Registers) -> Path:
        """The thread's whole stack, Python frames included, for a call that has no native frame."""
        return self._whole(registers, ())

    def _finished(self, found: Found) -> Path:
        return found if isinstance(found, Path) else found.finish(self._scripts, self._extend)

    def _paths(self, registers: Registers, stack: CallStack) -> list[Found | None]:
        """For each frame. A walk is not repeated while every word that it read is the same."""
        state, frames = self._state, stack.frames
        if not frames:
            return []
        key = (registers[cpu.pc], registers[cpu.sp], frames[-1].position, *[id(each.entry) for each in frames])
        paths = walks.recall(state.walks, key, registers, state.space.memory)
        if paths is None:
            top = state.stack_top(stack)
            last = (frames[0].position + top, frames[0].return_address)
            inputs = self._walker.follow(registers, state.space.memory, state.space.modules, last)
            paths = [self._path_from(frame, top) if frame.calls else None for frame in frames]
            walks.remember(state.walks, key, inputs, paths)
        return paths

    def _marked_path(self, call: Call, outer: tuple[str, ...], registers: Registers) -> Path:
        """From a Python function's own frame, or from the frame that has a block open."""
        whole = self.whole_path(registers)
        key = (whole, call.function, outer)
        if key not in self._state.paths:
            root, start = _root_of_marked(call.function, outer, whole.names)
            places = (whole.places[start - 1] if start and root == (call.function,) and not outer else None,)
            self._state.paths[key] = self._interned(
                (*root, *whole.names[start:]), (*places * len(root), *whole.places[start:])
            )
        return self._state.paths[key]

    def _spawned_path(self, call: Call, registers: Registers) -> Path:
        """The call has no frame here: this thread is one that it started."""
        return self._whole(registers, (call.function, SPAWNED))

    def _whole(self, registers: Registers, root: tuple[str, ...]) -> Path:
        state, walker = self._state, self._whole_walker
        # No frame has a negative position, so the key is none of those of `_paths`.
        key = (registers[cpu.pc], registers[cpu.sp], -1, hash(root))
        known = walks.recall(state.walks, key, registers, state.space.memory)
        if known and known[0]:
            return self._finished(known[0])
        inputs = walker.follow(registers, state.space.memory, state.space.modules)
        start, stack = self._marks(root), walker.scripted_stack(0, is_cut_short=not walker.is_whole)
        found: Found = walks.ScriptedStack(start, stack, 0) if stack else walker.path(start, 0, self._extend)
        paths: list[Found | None] = [found]
        walks.remember(state.walks, key, inputs, paths)
        return self._finished(found)

    def _path_from(self, frame: Frame, top: int) -> Found:
        entry, depth = frame.entry, self._walker.depth_of(frame.position + top, frame.return_address)
        start = self._past_lost_frames() if depth is None else depth
        name, place = self._frame_at(self._walker.address(start))
        if _is_in(place, entry.module.binary, entry.symbol.address) or name == entry.title:
            root, in_root = self._interned((entry.title,), (place,)), 1
        else:  # A tail call has replaced the function's own frame, or the walk did not get that far.
            root, in_root = self._marks((entry.title, INCOMPLETE_STACK) if depth is None else (entry.title,)), 0
        stack = self._walker.scripted_stack(start)
        return (
            walks.ScriptedStack(root, stack, in_root)
            if stack
            else self._walker.path(root, start + in_root, self._extend)
        )

    def _past_lost_frames(self) -> int:
        """Where generated code keeps no frame pointer, a walk can leap over a call, to frames that are outside it."""
        stack = self._walker.scripted_stack(0) if self._walker.is_whole else None
        return min(stack.generated, default=0) if stack else 0

    def _marks(self, names: tuple[str, ...]) -> Path:
        return self._interned(names, (None,) * len(names))

    def _frame_at(self, address: int) -> tuple[str, tuple[Binary, int] | None]:
        module = self._state.space.modules.at(address)
        return walks.frame_name(module, address), (module.binary, address - module.bias) if module else None

    def _extend(self, path: Path, frame: MixedFrame) -> Path:
        longer = self._state.paths.get((path, frame))
        if longer is None:
            name, place = (frame.name, frame) if isinstance(frame, ScriptFrame) else self._frame_at(frame)
            kept, marks = walks.make_room(path.names, name)
            places = (*path.places[:kept], *(None for _ in marks), place)
            longer = self._state.paths[path, frame] = self._interned((*path.names[:kept], *marks, name), places)
        return longer

    def _interned(self, names: tuple[str, ...], places: Places) -> Path:
        """Paths are told apart by their identity, which is quick."""
        known = self._state.paths
        if len(known) > _CACHED_PATHS:
            known.clear()
        return known.get((names, places)) or known.setdefault((names, places), Path(names, places))


def _root_of_marked(function: str, outer: tuple[str, ...], names: tuple[str, ...]) -> tuple[tuple[str, ...], int]:
    """The frames that a marked call's path starts with, and the index in the thread's whole stack that follows them."""
    if not outer:  # The main module goes by several names.
        ending = "." + function.partition(".")[2] if function.startswith("py:__main__.") else None
        own = (at for at, name in enumerate(names) if name == function or (ending and name.endswith(ending)))
        return next((((function,), at + 1) for at in own), ((function, INCOMPLETE_STACK), 0))
    shared = next((at for at, (one, other) in enumerate(zip(outer, names, strict=False)) if one != other), len(outer))
    opener = max((at for at, name in enumerate(names[:shared]) if name.startswith(PREFIX)), default=0)
    if names[opener].startswith(_PLUGIN):  # It names the block for the test, whose frame is further in.
        opener = next((at for at in range(opener, len(names)) if names[at].endswith(f".{function}")), opener)
    return (function,), opener


def _is_in(place: tuple[Binary, int] | None, binary: Binary, function: int) -> bool:
    if place is None or place[0] is not binary:
        return False
    symbol = binary.function_at(place[1])
    return function == (symbol.address if symbol else binary.frame_rules.function_start(place[1]))


def is_nested(state: SpaceState, registers: Registers, entry: Entry) -> bool:
    """At an entry: whether a function of the same name is further out on the stack."""
    steps = StackReader(registers, state.space.memory).frames(state.space.modules)
    next(steps)
    for step in steps:
        module = state.space.modules.at(step.address)
        start = module and module.binary.frame_rules.function_start(step.address - module.bias)
        outer = state.space.entries.get(module.bias + start) if module and start else None
        if outer and any(name in outer.names for name in entry.names):
            return True
    return False
