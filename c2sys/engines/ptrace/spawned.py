"""The threads, processes and goroutines that calls start. With --spawned, they count for those calls."""

from collections.abc import Callable

from c2sys.engines import caveats
from c2sys.engines.interface import Call, Run
from c2sys.engines.ptrace.space import CallStack


class Spawned:
    """Knows which stacks count for the calls of others, in every process."""

    def __init__(self, run: Run) -> None:
        self.is_wanted, self._warnings = run.request.spawned, run.warnings
        # For each open call that has started any, the stacks that count for it, each with what to do when they cease.
        self._heirs: dict[Call, dict[CallStack, Callable[[CallStack], None]]] = {}
        # What each process counts for, which an exec does not change.
        self._by_process: dict[int, list[Call]] = {}

    def __bool__(self) -> bool:
        """Whether anything counts for the call of another just now."""
        return bool(self._heirs)

    def bequeath(self, calls: list[Call], heir: CallStack, on_end: Callable[[CallStack], None]) -> None:
        """A new thread or goroutine has been started during these calls."""
        if not self.is_wanted:
            self.warn(calls)
            return
        heir.calls = list(dict.fromkeys(calls))
        for call in calls:
            self._heirs.setdefault(call, {})[heir] = on_end

    def warn(self, calls: list[Call]) -> None:
        for call in calls:
            caveats.spawned(self._warnings, call.function)

    def note_process(self, pid: int, calls: list[Call]) -> None:
        self._by_process.pop(pid, None)
        if calls:
            self._by_process[pid] = calls

    def calls_of_process(self, pid: int) -> list[Call]:
        return [call for call in self._by_process.get(pid, ()) if call in self._heirs]

    def disown(self, heir: CallStack) -> None:
        """Its thread or goroutine has gone."""
        for call in heir.calls:
            self._heirs.get(call, {}).pop(heir, None)
        heir.calls = heir.own_calls

    def end(self, call: Call) -> None:
        for heir, on_end in self._heirs.pop(call, {}).items():
            heir.calls = [each for each in heir.calls if each is not call]  # Syscalls in flight keep the old list.
            on_end(heir)
        if not self._heirs:
            self._by_process.clear()
