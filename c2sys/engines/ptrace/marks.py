"""The calls of blocks, which the target marks itself.

A mark is text: "c2sys:", its kind, and after a tab each of its words, such as the block's name.
"""

from c2sys.base.text import decode
from c2sys.engines import caveats
from c2sys.engines.interface import Run
from c2sys.engines.ptrace.calls import Calls
from c2sys.engines.ptrace.space import OpenFrame
from c2sys.engines.ptrace.spawned import Spawned
from c2sys.lookup.entries import Entry
from c2sys.protocol.messages import Flow
from c2sys.records import Call
from c2sys.symbols.modules import Module
from c2sys.symbols.tables import Kind, Symbol
from c2sys.tracee.tasks import Thread

_START = b"c2sys:"
_LONGEST_MARK = 8192


def read_mark(thread: Thread, address: int) -> tuple[str, list[str]]:
    """Return the kind and the words of the mark at this address. Any other text has no kind."""
    memory = thread.space.memory
    text = memory.string(address, 256) or b""
    if not text.startswith(_START):
        return "", []
    text = memory.string(address, _LONGEST_MARK) or b"" if len(text) == 256 else text
    kind, *words = decode(text.removeprefix(_START)).split("\t")
    return kind, words


class Marks:
    """Keeps the marked calls of one thread. Their frames are the interpreter's, not on the native stack."""

    def __init__(self, thread: Thread, calls: Calls, run: Run, spawned: Spawned) -> None:
        self._thread = thread
        self._calls = calls
        self._run = run
        self._spawned = spawned
        # By name, the outermost first.
        self.frames: dict[str, OpenFrame] = {}

    def begin(self, name: str, module: Module, outer_frames: tuple[str, ...]) -> Call:
        stack = self._calls.stack
        calls = [Call(name, self._calls.names.last, self._thread.stopped_at)]
        entry = Entry((name,), module, Symbol(name, 0, 0, Kind.FUNCTION), name, None, None)
        if self._run.request.flow:
            self._run.sink.add_event(Flow(self._thread.tid, stack.depth, name))
        frame = self.frames[name] = OpenFrame(0, 0, 0, entry=entry, calls=calls, start=self._thread.stopped_at)
        stack.marked |= dict.fromkeys(calls, outer_frames)
        self._calls.beginning = (stack, frame)
        self.count_for(calls, True)
        return calls[0]

    def count_for(self, calls: list[Call], are_counted: bool) -> None:
        """Resume or suspend these calls."""
        stack = self._calls.stack
        stack.suspend(calls)
        stack.resume(calls if are_counted else ())
        self._calls.on_calls_changed(stack)

    def end(self, name: str, outcome: str) -> None:
        """End a block. One that began before a fork has no frame to end."""
        if name not in self.frames:
            return
        while next(reversed(self.frames)) != name:
            caveats.stack_switch(self._run.warnings, self._end_last("unwound"))
        self._end_last(outcome)

    def end_all(self) -> None:
        while self.frames:
            self._end_last("exited")

    def _end_last(self, outcome: str) -> str:
        name, frame = self.frames.popitem()
        stack = self._calls.stack
        for call in frame.calls:
            del stack.marked[call]
            self._spawned.end(call)
        self.count_for(frame.calls, False)
        self._calls.note_end(stack, frame, outcome)
        return name
