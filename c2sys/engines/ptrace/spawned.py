"""The threads, processes and goroutines that calls start. With --spawned, they count for those calls."""

from collections.abc import Callable

from c2sys.engines import caveats
from c2sys.engines.interface import Run
from c2sys.engines.ptrace.space import CallStack
from c2sys.records import Call


class Spawned:
    """Knows which stacks count for the calls of others, in every process."""

    def __init__(self, run: Run) -> None:
        self.is_wanted = run.request.spawned
        self._warnings = run.warnings
        # For each open call that has started any, the stacks that count for it, each with what to do when they cease.
        self._children: dict[Call, dict[CallStack, Callable[[CallStack], None]]] = {}
        # What each process counts for, which an exec does not change.
        self._by_process: dict[int, list[Call]] = {}

    def __bool__(self) -> bool:
        """Say whether anything counts for the call of another just now."""
        return bool(self._children)

    def add_child(self, calls: list[Call], child: CallStack, on_end: Callable[[CallStack], None]) -> None:
        """Have a new thread or goroutine count for the calls that started it, or warn that it does not."""
        if not self.is_wanted:
            self.warn(calls)
            return
        child.resume(list(dict.fromkeys(calls)))
        for call in calls:
            self._children.setdefault(call, {})[child] = on_end

    def warn(self, calls: list[Call]) -> None:
        for call in calls:
            caveats.spawned(self._warnings, call.function)

    def note_process(self, pid: int, calls: list[Call]) -> None:
        self._by_process.pop(pid, None)
        if calls:
            self._by_process[pid] = calls

    def calls_of_process(self, pid: int) -> list[Call]:
        return [call for call in self._by_process.get(pid, ()) if call in self._children]

    def remove_child(self, child: CallStack) -> None:
        """Stop counting for the stack of a thread or goroutine that has gone."""
        child.suspend([call for call in child.calls if self._children.get(call, {}).pop(child, None)])

    def end(self, call: Call) -> None:
        for child, on_end in self._children.pop(call, {}).items():
            child.suspend([call])
            on_end(child)
        if not self._children:
            self._by_process.clear()
