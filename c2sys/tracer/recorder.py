"""Adding up the calls that an engine delivers."""

from collections import Counter
from typing import TYPE_CHECKING

from c2sys.engines.catalog import PTRACE
from c2sys.engines.interface import Call, Path
from c2sys.protocol.messages import UNFINISHED, CallEnded, Event, Flow
from c2sys.protocol.request import Request
from c2sys.report.histogram import Histogram
from c2sys.report.model import UnfinishedCall
from c2sys.report.sums import commonest_first
from c2sys.report.tally import FunctionTally
from c2sys.report.warnings import Code, Warnings

if TYPE_CHECKING:
    from c2sys.labels.mask import Mask

MOST_UNFINISHED = 10_000
_MOST_PATHS = 50_000
# Every stop leaves the CPU's caches and predictors cold, so calls are tallied several times faster together.
_BATCH = 24


class Recorder:
    """The `CallSink` of a run: a tally for each report entry, and the events for the front process."""

    def __init__(self, request: Request, warnings: Warnings) -> None:
        self._request, self._warnings = request, warnings
        self._wants_events = request.lines or request.timeline
        self._mask = None if request.label_mask is None else _make_mask(request.label_mask)
        self._finished: list[tuple[Call, str, int, int | None]] = []
        self._tallies: dict[str, FunctionTally] = {}
        self.events: list[Event] = []
        self.dropped_events = 0
        self.calls_left = request.count
        # How many programs each engine has traced.
        self.engines: Counter[str] = Counter()
        # With --tree: each function, stack and syscall that has been seen, for looking up its source lines.
        self.paths: set[tuple[str, Path, str]] = set()

    @property
    def tallies(self) -> dict[str, FunctionTally]:
        """Those of the entries that have been called, up to date."""
        self._add_finished()
        return self._tallies

    @property
    def counts_by_stops(self) -> bool:
        """Whether the ptrace engine is at work. Without it, stops come only as programs and libraries do."""
        return self._request.engine == PTRACE or self.engines[PTRACE] > 0

    def new_tally(self, name: str) -> FunctionTally:
        request = self._request
        may_mix = request.engine != PTRACE
        return FunctionTally(
            name, labels=request.label is not None, stacks=request.tree, files=request.files, may_mix=may_mix
        )

    def tally(self, name: str) -> FunctionTally:
        if name not in self._tallies:
            self._tallies[name] = self.new_tally(name)
        return self._tallies[name]

    def forget(self, name: str) -> None:
        self.tallies.pop(name, None)
        self.paths = {each for each in self.paths if each[0] != name}

    def finish(self, call: Call, outcome: str, end: int, delay: int | None = 0) -> None:
        latency = max(end - call.start, 0)
        if self._admit(call, outcome, latency):
            self._finished.append((call, outcome, latency, delay))
            if len(self._finished) >= _BATCH:
                self._add_finished()

    def finish_unstopped(self, call: Call, outcome: str, end: int) -> None:
        latency = max(end - call.start, 0)
        if self._admit(call, outcome, latency):
            self._add(call, outcome, 1, latency).latency.record(latency)

    def _admit(self, call: Call, outcome: str, latency: int) -> bool:
        """Take a call off those that -n still wants, and queue its event. Returns whether it is to be counted."""
        if self.calls_left is not None:
            if not self.calls_left:
                return False
            self.calls_left -= 1
        if self._wants_events and (self._request.timeline or self._request.shows(_total(call), latency)):
            self.events.append(_event(call, outcome, latency))
        return True

    def _add_finished(self) -> None:
        for call, outcome, latency, delay in self._finished:
            self._add(call, outcome, 1, latency).add_latency(latency, delay)
        self._finished.clear()

    def add_alike(self, call: Call, outcome: str, calls: int) -> None:
        if self.calls_left is not None:
            self.calls_left = max(self.calls_left - calls, 0)
        self._add(call, outcome, calls, None)

    def add_latencies(self, function: str, latencies: Histogram) -> None:
        self.tally(function).latency.add(latencies)

    def add_tracing_time(self, function: str, ns: int) -> None:
        if ns > 0:
            self.tally(function).delays.add_time(ns)

    def add_label_latencies(self, function: str, label: str | None, latencies: Histogram) -> None:
        if (labels := self.tally(function).labels) is not None:
            labels.add_latencies(self._masked(label), latencies)

    def _masked(self, label: str | None) -> str | None:
        if not (self._mask and label):
            return label
        masked = self._mask.apply(label)
        if self._mask.is_given_up:
            self._warnings.add(Code.LABEL, "--label-mask took too long, so later labels are as they came; simplify it")
        return masked

    def masked_events(self) -> list[Event]:
        """The events, with their labels as the report will have them."""
        if self._mask is None:
            return self.events
        return [
            event._replace(label=self._masked(event.label)) if isinstance(event, CallEnded | Flow) else event
            for event in self.events
        ]

    def _add(self, call: Call, outcome: str, calls: int, latency: int | None) -> FunctionTally:
        tally, caller = self.tally(call.function), call.caller
        syscalls = tally.add_calls(call.syscalls, outcome, calls) * calls
        tally.add_thread((0, caller.pid, caller.tid), caller.thread_name, calls, syscalls)
        tally.commands.add(caller.command, calls, syscalls)
        if tally.labels is not None:
            counts = {name: row.count * calls for name, row in call.syscalls.items()}
            labelled = tally.labels.add(self._masked(call.label), calls, counts)
            if latency is not None:
                labelled.latency.record(latency)
        if tally.stacks is not None and call.paths is not None:
            tally.stacks.has_dropped |= call.paths.has_dropped
            for key, row in call.paths.items():
                tally.stacks.add(key and (key[0].names, key[1]), row.count, row.time_ns)
                if key and len(self.paths) < _MOST_PATHS:
                    self.paths.add((call.function, *key))
        if tally.files and call.files:
            tally.files.absorb(call.files)
        return tally

    def abandon(self, call: Call, now: int) -> None:
        unfinished, name = self.tally(call.function).unfinished, call.function
        if self._request.timeline:
            self.events.append(_event(call, UNFINISHED, max(now - call.start, 0))._replace(syscalls=()))
        if len(unfinished) < MOST_UNFINISHED:
            unfinished.append(unfinished_call(call, now))
        else:
            self._warnings.add(Code.LOST, f"{name} has unfinished calls past the cap of {MOST_UNFINISHED}", name)


def _make_mask(expression: str) -> "Mask":
    from c2sys.labels.mask import Mask  # Here, for start-up time.

    return Mask(expression)


def unfinished_call(call: Call, now: int) -> UnfinishedCall:
    syscalls = commonest_first({name: row.count for name, row in call.syscalls.items()})
    return UnfinishedCall(0, call.caller.pid, call.caller.tid, max(now - call.start, 0), syscalls)


def _total(call: Call) -> int:
    return sum([row.count for row in call.syscalls.values()]) if call.syscalls else 0


def _event(call: Call, outcome: str, latency: int) -> CallEnded:
    return CallEnded(
        pid=call.caller.pid,
        tid=call.caller.tid,
        function=call.function,
        outcome=outcome,
        syscall_count=_total(call),
        start=call.start,
        latency=latency,
        label=call.label,
        syscalls=tuple(call.details),
        thread_name=call.caller.thread_name,
        goroutine=call.caller.context,
        errors=sum([row.errors for row in call.syscalls.values()]) if call.details else 0,
    )
