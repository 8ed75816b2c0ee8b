"""The part of a survey's time in which threads were idle. It is added after `tree.py` has made the stacks."""

import errno
from collections import Counter, defaultdict

from c2sys.analysis.idleness import Kind, Place, Process, idle_places, kind_of
from c2sys.analysis.interface import Analysis
from c2sys.protocol.messages import Event
from c2sys.protocol.request import Mode, Request
from c2sys.records import Caller, Lifetime, Needs, Syscalls, is_long_wait
from c2sys.report.model import FunctionId, Report, StackRow, Survey
from c2sys.report.sums import Cost, Costs, StackKey
from c2sys.report.table import CAPS

# With so many places and processes, those so far are judged, and forgotten.
_MOST_HELD = 10_000
_SERVES = frozenset({"listen", "accept", "accept4"})
_STARTS = frozenset({"clone", "clone3", "fork", "vfork"})


class _Idle:
    """Sums idle time, which stands in for each row's count so that the caps keep the longest."""

    def __init__(self) -> None:
        self.syscalls: Counter[str] = Counter()
        self.stacks: Costs[StackKey] = Costs(CAPS["stacks"], Cost)
        self.functions: Costs[FunctionId] = Costs(CAPS["functions"], Cost)
        self.open_waits: Costs[StackKey] = Costs(CAPS["stacks"], Cost)

    def add(self, processes: dict[int, Process]) -> None:
        for place in (place for process in processes.values() for place in idle_places(process)):
            if place.open_ns:
                self.open_waits.add((place.stack.names, place.syscall), place.open_ns)
            self.syscalls[place.syscall] += place.time_ns
            self.stacks.add((place.stack.names, place.syscall), place.time_ns)
            for function in {frame.function for frame in place.stack.frames if frame.function}:
                self.functions.add(function, place.time_ns)

    def add_to(self, survey: Survey) -> None:
        survey.idle_ns = (survey.idle_ns or 0) + self.syscalls.total()
        for name, total in survey.syscalls.items():
            total.idle_ns = min(total.idle_ns + self.syscalls[name], total.time_ns)
        _add_to_rows(self.stacks, survey.stacks)
        _add_to_rows(self.open_waits, survey.open_waits or [])
        for row in survey.functions:
            cost = self.functions.rows.get(FunctionId(row.name or "", row.module or "", row.func or ""))
            row.idle_ns = min((row.idle_ns or 0) + (cost.count if cost else 0), row.time_ns)


def _add_to_rows(idle: Costs[StackKey], rows: list[StackRow]) -> None:
    for row in rows:
        if cost := idle.rows.get((tuple(row.frames or ()), row.syscall or "")):
            row.idle_ns = min(row.idle_ns + cost.count, row.time_ns)


class Waiting(Analysis):
    """Keeps where each process waits, since a wait can be judged only beside the others of its thread."""

    needs = Needs.EVERY_SYSCALL | Needs.STACKS

    def __init__(self, request: Request, events: list[Event]) -> None:
        super().__init__(request, events)
        self._processes: dict[int, Process] = defaultdict(Process)
        self._living: set[int] = set()
        self._held = 0
        self._judged = _Idle()

    @staticmethod
    def is_wanted(request: Request) -> bool:
        return request.mode is Mode.SURVEY

    def add_lifetime(self, lifetime: Lifetime) -> None:
        self._processes[lifetime.pid].is_command |= lifetime.is_command
        self._processes[lifetime.pid].life_ns += lifetime.time_ns
        (self._living.discard if lifetime.has_ended else self._living.add)(lifetime.pid)
        self._make_room()

    def add_syscalls(self, syscalls: Syscalls) -> None:
        name = syscalls.name
        self.add_share(syscalls.caller, syscalls.count)
        if name in _SERVES:
            self._processes[syscalls.caller.pid].serves = True
        elif name in _STARTS:
            self._processes[syscalls.caller.pid].has_helpers = True
        elif name == "connect" and syscalls.error in (0, errno.EINPROGRESS):
            self._processes[syscalls.caller.pid].connects = True
        if kind := kind_of(name, syscalls.is_wait, syscalls.waited_on):
            self._add_place(syscalls, kind)

    def add_share(self, caller: Caller, count: int) -> None:
        if caller.tid not in (0, caller.pid):
            self._processes[caller.pid].has_helpers = True

    def add_open_wait(self, syscall: Syscalls) -> None:
        if syscall.is_wait and is_long_wait(syscall) and (kind := kind_of(syscall.name, True, syscall.waited_on)):
            self._place(syscall, kind).open_ns += syscall.time_ns

    def _place(self, syscalls: Syscalls, kind: Kind) -> Place:
        places = self._processes[syscalls.caller.pid].places
        key = (syscalls.stacks[0], syscalls.name, kind)
        if key not in places:
            places[key] = Place(*key)
            self._held += 1
        return places[key]

    def _add_place(self, syscalls: Syscalls, kind: Kind) -> None:
        process, place = self._processes[syscalls.caller.pid], self._place(syscalls, kind)
        place.count += syscalls.count
        place.time_ns += syscalls.time_ns
        if syscalls.is_wait:
            place.waits += syscalls.count
            place.wait_ns += syscalls.time_ns
            process.serves |= bool(syscalls.waited_on and syscalls.waited_on.listener)
        self._make_room()

    def _make_room(self) -> None:
        if self._held + len(self._processes) - len(self._living) > _MOST_HELD:
            self._judged.add(self._processes)
            self._processes = defaultdict(Process, {pid: self._processes[pid] for pid in self._living})
            for process in self._processes.values():
                process.places.clear()
                process.life_ns = 0
            self._held = 0

    def add_to(self, report: Report) -> None:
        assert report.survey
        # What is still held is judged anew for each report, since later waits may explain it.
        recent = _Idle()
        recent.add(self._processes)
        for idle in (self._judged, recent):
            idle.add_to(report.survey)
        _put_rest_in_last_row(report.survey)


def _put_rest_in_last_row(survey: Survey) -> None:
    if survey.open_waits and (last := survey.open_waits[-1]).other:
        last.idle_ns = last.wait_ns
    if survey.stacks and (last := survey.stacks[-1]).other:
        last.idle_ns = min(max((survey.idle_ns or 0) - sum(row.idle_ns for row in survey.stacks), 0), last.time_ns)


ANALYSIS = Waiting
