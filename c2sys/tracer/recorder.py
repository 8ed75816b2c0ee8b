"""The tallies and warnings of one run, and the report that they make."""

import time
from typing import NamedTuple

from c2sys.base.text import from_system
from c2sys.base.units import counted
from c2sys.probes.search import Match, Search
from c2sys.protocol.messages import UNFINISHED, CallEnded, SyscallEnded
from c2sys.protocol.request import Request
from c2sys.report.model import Caveat, Function, Report, UnfinishedCall
from c2sys.report.tally import FunctionTally, SyscallCount, commonest_first
from c2sys.symbols import futures, names
from c2sys.symbols.binary import Binary
from c2sys.symbols.modules import Module
from c2sys.symbols.spec import Spec
from c2sys.symbols.tables import Symbol
from c2sys.tracer.outbox import Outbox

MOST_WARNINGS = 200
MOST_UNFINISHED = 10_000
_MOST_LOCATIONS = 1000
_MOST_PATHS = 50_000
_INLINING_SECONDS = 2
# Every stop leaves the CPU's caches and predictors cold, so calls are tallied several times faster together.
_BATCH = 24


class Path:
    """A stack under a traced function, outermost frame first."""

    __slots__ = ("names", "places")

    def __init__(self, names: tuple[str, ...], places: tuple[tuple[Binary, int] | None, ...]) -> None:
        self.names, self.places = names, places


class Caller(NamedTuple):
    pid: int
    tid: int
    thread_name: str
    command: str


class Call:
    """An open call. Each row of `syscalls` and `paths` is a count, errors and time."""

    __slots__ = ("details", "function", "label", "paths", "syscalls")

    def __init__(self, function: str) -> None:
        self.function = function
        self.label: str | None = None
        self.syscalls: dict[str, SyscallCount] = {}
        self.paths: dict[tuple[Path | None, str], SyscallCount] = {}
        self.details: list[SyscallEnded] = []


class Recorder:
    def __init__(self, request: Request, outbox: Outbox, search: Search) -> None:
        self.request, self.outbox = request, outbox
        self.calls_left = request.count
        self._tallies: dict[str, FunctionTally] = {}
        self._matches: dict[str, dict[tuple[str, int], tuple[Match, Module]]] = {}
        self._specs: dict[Spec, set[str]] = {spec: set() for spec in search.specs}
        self._paths: set[tuple[str, Path, str]] = set()
        self._warnings: dict[Caveat, None] = {}
        self._finished: list[tuple[Call, Caller, str, int, int]] = []
        self.places = 0

    def warn(self, code: str, message: str, function: str | None = None, replace: bool = False) -> None:
        """Past the cap, a warning is kept only if it is the first of its kind."""
        if replace:
            self._warnings = {caveat: None for caveat in self._warnings if caveat.code != code}
        if len(self._warnings) < MOST_WARNINGS or all(caveat.code != code for caveat in self._warnings):
            self._warnings[Caveat(code, message, function)] = None

    def note_match(self, match: Match, module: Module) -> None:
        self._specs[match.spec].add(match.name)
        known = self._matches.setdefault(match.name, {})
        if len(known) < _MOST_LOCATIONS and (module.path, match.symbol.address) not in known:
            known[module.path, match.symbol.address] = (match, module)
            self.places += 1

    def tally(self, name: str) -> FunctionTally:
        if name not in self._tallies:
            self._tallies[name] = self._new_tally(name)
        return self._tallies[name]

    def _new_tally(self, name: str) -> FunctionTally:
        return FunctionTally(
            name,
            labels=self.request.label is not None,
            stacks=self.request.tree,
            corrected=self.request.engine == "ptrace",
        )

    def add_alike(self, call: Call, caller: Caller, outcome: str, calls: int) -> None:
        """All but the latency of calls that are like this one."""
        if self.calls_left is not None:
            self.calls_left = max(self.calls_left - calls, 0)
        self._add(call, caller, outcome, calls)

    def _add(self, call: Call, caller: Caller, outcome: str, calls: int) -> None:
        tally = self.tally(call.function)
        count = tally.add_calls(call.syscalls, outcome, calls)
        tally.add_thread((0, caller.pid, caller.tid), caller.thread_name, calls, count * calls)
        tally.commands.add(caller.command, calls, count * calls)
        if tally.labels is not None:
            tally.labels.add(call.label, calls, count * calls)
        if tally.stacks is not None:
            for (path, name), row in call.paths.items():
                tally.stacks.add((path.names, name) if path else None, row.count, row.time_ns)
                if path and len(self._paths) < _MOST_PATHS:
                    self._paths.add((call.function, path, name))

    def finish(
        self, call: Call, caller: Caller, outcome: str, start: int, end: int, delay: int = 0, goroutine: int = 0
    ) -> None:
        if self.calls_left == 0:
            return
        if self.calls_left:
            self.calls_left -= 1
        latency, request = max(end - start, 0), self.request
        if request.lines or request.timeline:
            count = sum([row.count for row in call.syscalls.values()])
            if request.timeline or request.shows(count, latency):
                facts = (caller.pid, caller.tid, call.function, outcome, count, start, latency, call.label)
                self.outbox.events.append(CallEnded(*facts, tuple(call.details), caller.thread_name, goroutine))
        self._finished.append((call, caller, outcome, latency, delay))
        if len(self._finished) >= _BATCH:
            self._add_finished()

    def _add_finished(self) -> None:
        for call, caller, outcome, latency, delay in self._finished:
            self._add(call, caller, outcome, 1)
            self._tallies[call.function].add_latency(latency, delay)
        self._finished.clear()

    def abandon(self, call: Call, caller: Caller, start: int, now: int, goroutine: int) -> None:
        unfinished, row = self.tally(call.function).unfinished, unfinished_call(call, caller, now - start)
        if self.request.timeline:
            facts = (caller.pid, caller.tid, call.function, UNFINISHED, sum(row.syscalls.values()), start)
            self.outbox.events.append(CallEnded(*facts, row.elapsed_ns, call.label, (), caller.thread_name, goroutine))
        if len(unfinished) < MOST_UNFINISHED:
            unfinished.append(row)
        else:
            self.warn("lost", f"{call.function} has unfinished calls past the cap of {MOST_UNFINISHED}", call.function)

    def report(self, running: list[tuple[str, UnfinishedCall]]) -> Report:
        """The front process adds the run."""
        self._add_finished()
        for name, _ in running:
            self.tally(name)
        functions = {name: self._finish_tally(name) for name in self._entry_names()}
        for name, call in running:
            functions[name].unfinished.append(call)
        warnings = [*self._warnings, *(caveat for tally in self._tallies.values() for caveat in tally.caveats())]
        warnings += [self._no_calls(spec) for spec, names in self._specs.items() if not names & self._tallies.keys()]
        return Report([], warnings, list(functions.values()))

    def _entry_names(self) -> dict[str, None]:
        """In the order typed. A glob has an entry only for each name that was called."""
        return dict.fromkeys(
            name
            for spec, names in self._specs.items()
            for name in (sorted(names & self._tallies.keys()) if spec.pattern.is_glob else [from_system(spec.text)])
        )

    def _finish_tally(self, name: str) -> Function:
        tally = self._tallies.get(name) or self._new_tally(name)
        tally.locations = {match.location(module) for match, module in self._matches.get(name, {}).values()}
        return tally.finish()

    def _no_calls(self, spec: Spec) -> Caveat:
        name = from_system(spec.text)
        if not self._specs[spec]:
            return Caveat("no-calls", f"{name} has not been found", name)
        elsewhere = (
            "in a child process, which --no-follow leaves out"
            if not self.request.follow
            else "only on other input"
            if self.request.is_command or self.request.children
            else "in an existing child process (try --children), or only on other input"
        )
        return Caveat(
            "no-calls", f"{name} was never called: it may be inlined into its callers, or run {elsewhere}", name
        )

    def consult_dwarf(self) -> None:
        """Lines and inlining take seconds to look up, so this waits until the targets are free."""
        self._add_finished()
        for function, path, syscall in self._paths:
            lines = [place and place[0].line_at(place[1]) for place in path.places]
            self._tallies[function].add_sources(
                (path.names, syscall), [[f"{line[0].rpartition('/')[2]}:{line[1]}"] if line else [] for line in lines]
            )
        deadline = time.monotonic() + _INLINING_SECONDS
        for name in self._entry_names():
            places = [(module.binary, match.symbol) for match, module in self._matches.get(name, {}).values()]
            if sites := _inlined_sites(places, deadline):
                self.warn(
                    "inlined",
                    f"{name} is inlined at {counted(sites, 'site')} or more, and those calls are "
                    "not seen; to see them, build it with noinline",
                    name,
                )
            self._warn_if_async(name)

    def _warn_if_async(self, name: str) -> None:
        tally = self._tallies.get(name)
        for match, module in self._matches.get(name, {}).values() if tally and not tally.syscalls else ():
            for closure in () if module.binary.debug else futures.closures(module.binary, match.spec.pattern):
                body = names.short_name(closure)
                self.warn("async", f"if {name} is async, it only builds a future; trace {body}, or build with -g", name)


def _inlined_sites(places: list[tuple[Binary, Symbol]], deadline: float) -> int:
    places = [(binary, symbol) for binary, symbol in places if binary.debug]
    if not places:
        return 0
    from c2sys.symbols.inlining import inlined_sites

    return max(inlined_sites(*place, deadline) if time.monotonic() < deadline else 0 for place in places)


def unfinished_call(call: Call, caller: Caller, elapsed: int) -> UnfinishedCall:
    syscalls = commonest_first({name: row.count for name, row in call.syscalls.items() if row.count})
    return UnfinishedCall(0, caller.pid, caller.tid, max(elapsed, 0), syscalls)
