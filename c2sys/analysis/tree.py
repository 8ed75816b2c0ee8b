"""Syscalls by call path: under each traced function for --tree, and from the outermost frame for a survey."""

from collections import defaultdict
from weakref import WeakKeyDictionary

from c2sys.analysis.interface import Analysis
from c2sys.protocol.messages import Event
from c2sys.protocol.request import Mode, Request
from c2sys.records import Call, Frame, Needs, Stack, Syscalls
from c2sys.report.model import Caveat, Report, StackRow
from c2sys.report.sums import Cost, Costs, Stacks
from c2sys.report.table import CAPS
from c2sys.report.warnings import Code
from c2sys.symbols.cpython.builds import is_only_python
from c2sys.symbols.script_frame import ScriptFrame

_MOST_LOOKED_UP = 50_000
_MOST_PENDING = 500
_Costs = Costs[tuple[Stack, str]]


class Tree(Analysis):
    """Keeps a table of stacks for each function. A survey's table is under None."""

    needs = Needs.STACKS

    def __init__(self, request: Request, events: list[Event]) -> None:
        super().__init__(request, events)
        self._tables: dict[str | None, Stacks] = defaultdict(Stacks, {None: Stacks(keeps_slow=True)})
        # A call's syscalls are in no total until it has ended, and then they are added all at once.
        self._open: WeakKeyDictionary[Call, _Costs] = WeakKeyDictionary()
        # A survey's wait too, and sums, since a stack is a quicker key than its names.
        self._pending: dict[str | None, _Costs] = defaultdict(_new_costs)
        # Each function, stack and syscall whose source lines are wanted.
        self._seen: set[tuple[str, Stack, str]] = set()
        self._caveats: set[Caveat] = set()

    @staticmethod
    def is_wanted(request: Request) -> bool:
        return request.tree or request.mode is Mode.SURVEY

    def add_syscalls(self, syscalls: Syscalls) -> None:
        for call, stack in syscalls.paths():
            if call:
                costs = self._open.get(call) or self._open.setdefault(call, _new_costs())
            else:
                costs = self._pending[syscalls.function]
            key = (stack, syscalls.name) if stack.frames else None
            cost = costs.row(key)
            cost.add(syscalls.count, syscalls.time_ns, syscalls.time_ns * syscalls.is_wait)
            if not call and syscalls.function is None:
                cost.add_command(syscalls.caller.command)
            if not call and len(costs.rows) > _MOST_PENDING:
                self._add_pending()

    def add_calls(self, calls: Call) -> None:
        if costs := self._open.pop(calls, None):
            self._add(calls.function, costs)

    def _add(self, function: str | None, costs: _Costs) -> None:
        """Add costs, with their lines. Only Python's frames have any in a survey, and those are at hand."""
        table = self._tables[function]
        table.has_dropped |= costs.has_dropped
        for key, cost in costs.items():
            table.row(key and (key[0].names, key[1])).absorb(cost)
        for stack, syscall in costs.rows:
            if function is None:
                self._add_sources(None, stack, syscall)
            elif len(self._seen) < _MOST_LOOKED_UP:
                self._seen.add((function, stack, syscall))

    def _add_pending(self) -> None:
        while self._pending:
            self._add(*self._pending.popitem())

    def _add_sources(self, function: str | None, stack: Stack, syscall: str) -> None:
        if any(frame.place for frame in stack.frames):
            self._tables[function].add_sources((stack.names, syscall), _sources(stack))

    def forget(self, function: str) -> None:
        self._tables.pop(function, None)
        self._seen = {each for each in self._seen if each[0] != function}

    def look_up_sources(self) -> None:
        self._add_pending()
        for function, stack, syscall in self._seen:
            self._add_sources(function, stack, syscall)
        for stack in {stack for _, stack, _ in self._seen}:
            # The traced function is meant to be a native frame, even if it is the interpreter's loop.
            self._caveats.update(each for each in stack.frames[0].caveats if each.code == Code.STRIPPED)
            self._caveats.update(each for frame in stack.frames[1:] for each in frame.caveats)

    def add_to(self, report: Report) -> None:
        self._add_pending()
        for function, title, entry in report.entries():
            entry.stacks = _made_whole(self._tables[function].finish(), entry.syscall_count)
            report.warnings += self._tables[function].caveats(title, "stacks", function)
        report.warnings += sorted(self._caveats, key=lambda caveat: (caveat.code, caveat.message))


def _made_whole(rows: list[StackRow], total: int) -> list[StackRow]:
    """Put in the last row the syscalls that have no stack, as when a thread was killed while it noted one."""
    if (missing := total - sum(row.count for row in rows)) > 0:
        rows += [] if rows and rows[-1].other else [StackRow(None, None, 0, 0, other=True)]
        rows[-1].count += missing
    return rows


def _new_costs() -> _Costs:
    return Costs(CAPS["stacks"], Cost)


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
