"""What a tracer keeps from one block to the next. Learning it anew would take several times as long as the rest."""

from c2sys.engines.frames import FrameNamer
from c2sys.engines.stacks import SpaceStacks
from c2sys.linux.memory import Memory
from c2sys.protocol.focus import Focus
from c2sys.symbols.cpython.builds import is_readable_python
from c2sys.symbols.cpython.codes import Unreadable
from c2sys.symbols.cpython.stacks import Interpreter, RawFrame, RawRun
from c2sys.symbols.modules import Library, ModuleMap
from c2sys.symbols.script_frame import ScriptFrame
from c2sys.symbols.scripts import Scripts
from c2sys.tracee.tasks import Space, Tasks

_BLOCKS_PER_TIMING = 16
_MOST_NAMED = 2000


class Kept:
    """Holds the files, the modules, the stack walks and the code objects of the one process that a tracer serves."""

    # These two are there once `move_to` has been called.
    stacks: SpaceStacks
    _interpreter: Interpreter | None

    def __init__(self) -> None:
        self.files = Library()
        self.modules = ModuleMap([])
        self._tid = self._blocks = 0
        self._tasks = Tasks()
        self._named: dict[tuple[RawFrame, ...], tuple[ScriptFrame, ...]] = {}

    def move_to(self, space: Space, tid: int) -> None:
        """Take the space of the block that now begins, whose modules are up to date."""
        if not self._tid:
            self.stacks = SpaceStacks(space, FrameNamer(by_function=False))
            self.stacks.scripts = Scripts(Memory(tid, writable=False), lambda: self._tid)
            python = next((each for each in space.modules.modules if is_readable_python(each.binary)), None)
            self._interpreter = self.stacks.scripts.interpreter(python) if python else None
        if space.modules.modules != self.modules.modules:
            self.stacks.forget()
        self._named.clear()
        self.stacks.space, self.modules, self._tid = space, space.modules, tid

    def pass_on_timings(self, tasks: Tasks) -> None:
        """Give a new block the last one's estimates of what a stop costs."""
        tasks.quick_trip, tasks.slow_trip = self._tasks.quick_trip, self._tasks.slow_trip
        self._tasks = tasks
        self._blocks += 1

    @property
    def are_timings_due(self) -> bool:
        return self._blocks % _BLOCKS_PER_TIMING == 1

    @property
    def reads_python(self) -> bool:
        return self._interpreter is not None

    def frames_in(self, focus: Focus) -> tuple[ScriptFrame, ...]:
        """Return the stopped thread's Python frames within a test, the outermost first. That needs no unwinding."""
        if self._interpreter is None:
            return ()
        try:
            raw = self._interpreter.frames_within(focus.thread_state, focus.boundaries)
            return self._named.get(raw) or self._name(self._interpreter, raw)
        except Unreadable:
            return ()

    def _name(self, interpreter: Interpreter, raw: tuple[RawFrame, ...]) -> tuple[ScriptFrame, ...]:
        """Remember the names until the block ends, unless some code is of the kind that is soon freed and replaced."""
        frames = tuple(interpreter.named([RawRun(0, list(raw))])[0].frames)
        if len(self._named) < _MOST_NAMED and not any(_is_passing(frame) for frame in frames):
            self._named[raw] = frames
        return frames


def _is_passing(frame: ScriptFrame) -> bool:
    file = frame.file or ""
    return frame.name.endswith("<module>") or (file.startswith("<") and not file.startswith("<frozen"))
