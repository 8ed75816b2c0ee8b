"""What a tracer keeps from one block to the next. Learning it anew would take several times as long as the rest."""

from itertools import takewhile

from c2sys.engines.frames import FrameNamer
from c2sys.engines.stacks import SpaceStacks
from c2sys.linux.memory import Memory
from c2sys.protocol.focus import Focus
from c2sys.symbols.cpython.builds import is_readable_python
from c2sys.symbols.cpython.codes import Unreadable
from c2sys.symbols.cpython.stacks import Interpreter, RawRun
from c2sys.symbols.modules import Library, ModuleMap
from c2sys.symbols.script_frame import ScriptFrame
from c2sys.symbols.scripts import Scripts
from c2sys.tracee.tasks import Space, Tasks

_BLOCKS_PER_TIMING = 16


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

    def move_to(self, space: Space, tid: int) -> None:
        """Take the space of the block that now begins, whose modules are up to date."""
        if not self._tid:
            self.stacks = SpaceStacks(space, FrameNamer(by_function=False))
            self.stacks.scripts = Scripts(Memory(tid, writable=False), lambda: self._tid)
            python = next((each for each in space.modules.modules if is_readable_python(each.binary)), None)
            self._interpreter = self.stacks.scripts.interpreter(python) if python else None
        if space.modules.modules != self.modules.modules:
            self.stacks.forget()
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
        frames = (frame for run in self._interpreter.raw_runs(focus.thread_state) for frame in run.frames)
        within = list(takewhile(lambda frame: frame[1][0] not in focus.boundaries, frames))
        try:
            return tuple(self._interpreter.named([RawRun(0, within)])[0].frames)
        except Unreadable:
            return ()
