"""Syscalls by call path: under each traced function for --tree, and from the outermost frame for a survey."""

from collections import defaultdict
from weakref import WeakKeyDictionary

from c2sys.analysis.interface import Analysis
from c2sys.protocol.messages import Event
from c2sys.protocol.request import Mode, Request
from c2sys.records import Call, Frame, Needs, Stack, Syscalls
from c2sys.report.model import Caveat, Report
from c2sys.report.sums import Cost, Costs, Stacks
from c2sys.report.table import CAPS
from c2sys.report.warnings import Code
from c2sys.symbols.cpython.builds import is_only_python
from c2sys.symbols.script_frame import ScriptFrame

_MOST_LOOKED_UP = 50_000
_MOST_PENDING = 500


class Tree(Analysis):
    """Keeps a table of stacks for each function. A survey's table is under None."""

    needs = Needs.STACKS

    def __init__(self, request: Request, events: list[Event]) -> None:
        super().__init__(request, events)
        self._tables: dict[str | None, Stacks] = defaultdict(Stacks)
        # A call's syscalls are in no total until it has ended, and then they are added all at once.
        self._open: WeakKeyDictionary[Call, Costs[tuple[Stack, str]]] = WeakKeyDictionary()
        # Each function, stack and syscall whose source lines are wanted.
        self._seen: set[tuple[str | None, Stack, str]] = set()
        self._caveats: set[Caveat] = set()

    @staticmethod
    def is_wanted(request: Request) -> bool:
        return request.tree or request.mode is Mode.SURVEY

    def add_syscalls(self, syscalls: Syscalls) -> None:
        name, time_ns = syscalls.name, syscalls.time_ns
        for call, stack in syscalls.paths():
            if call:
                costs = self._open.get(call) or self._open.setdefault(call, Costs(CAPS["stacks"], Cost))
                costs.add((stack, name), syscalls.count, time_ns)
            else:
                self._tables[None].add((stack.names, name), syscalls.count, time_ns, time_ns * syscalls.is_wait)
                self._seen.add((None, stack, name))
                if len(self._seen) >= _MOST_PENDING:
                    self.look_up_sources()

    def add_calls(self, calls: Call) -> None:
        if costs := self._open.pop(calls, None):
            table = self._tables[calls.function]
            table.has_dropped |= costs.has_dropped
            for key, cost in costs.items():
                table.add(key and (key[0].names, key[1]), cost.count, cost.time_ns)
                if key and len(self._seen) < _MOST_LOOKED_UP:
                    self._seen.add((calls.function, *key))

    def forget(self, function: str) -> None:
        self._tables.pop(function, None)
        self._seen = {each for each in self._seen if each[0] != function}

    def look_up_sources(self) -> None:
        for function, stack, syscall in self._seen:
            if any(frame.place for frame in stack.frames):
                self._tables[function].add_sources((stack.names, syscall), _sources(stack))
        if self.request.mode is Mode.SURVEY:  # Its own analysis chooses the caveats that matter.
            self._seen.clear()
        for stack in {stack for _, stack, _ in self._seen}:
            # The traced function is meant to be a native frame, even if it is the interpreter's loop.
            self._caveats.update(each for each in stack.frames[0].caveats if each.code == Code.STRIPPED)
            self._caveats.update(each for frame in stack.frames[1:] for each in frame.caveats)

    def add_to(self, report: Report) -> None:
        if report.survey:
            self.look_up_sources()  # Only its Python frames have any, and those are at hand.
        for function, title, entry in report.entries():
            entry.stacks = self._tables[function].finish()
            report.warnings += self._tables[function].caveats(title, "stacks", function)
        report.warnings += sorted(self._caveats, key=lambda caveat: (caveat.code, caveat.message))


def _sources(stack: Stack) -> list[list[str]]:
    has_scripts = any(isinstance(frame.place, ScriptFrame) for frame in stack.frames)
    return [[source] if (source := _source(frame, has_scripts)) else [] for frame in stack.frames]


def _source(frame: Frame, has_scripts: bool) -> str | None:
    """Return the frame's FILE:LINE. Beside Python's lines, the interpreter's would distract, and are slow to find."""
    place = frame.place
    if isinstance(place, ScriptFrame):
        return place.source
    if place is None or (has_scripts and is_only_python(place[0])):
        return None
    line = place[0].line_at(place[1])
    return line and f"{line[0].rpartition('/')[2]}:{line[1]}"


ANALYSIS = Tree
