"""The totals and histograms of each traced function, which every report of calls has."""

from c2sys.analysis.interface import Analysis
from c2sys.protocol.messages import Event
from c2sys.protocol.request import Mode, Request
from c2sys.records import Call
from c2sys.report.causes import split_time
from c2sys.report.histogram import Histogram
from c2sys.report.model import Caveat, Report, UnfinishedCall
from c2sys.report.sums import commonest_first
from c2sys.report.tally import FunctionTally
from c2sys.report.warnings import Code

MOST_UNFINISHED = 10_000


class Totals(Analysis):
    """Adds calls up by function, and within that by syscall, pattern, thread, command and label."""

    is_first = True

    def __init__(self, request: Request, events: list[Event]) -> None:
        super().__init__(request, events)
        self._tallies: dict[str, FunctionTally] = {}
        self._has_too_many_unfinished: set[str] = set()

    @staticmethod
    def is_wanted(request: Request) -> bool:
        return request.mode is Mode.CALLS

    def _tally(self, function: str) -> FunctionTally:
        if function not in self._tallies:
            has_labels = self.request.label is not None
            self._tallies[function] = FunctionTally(function, has_labels, may_mix=not self.request.stops_every_call)
        return self._tallies[function]

    def add_calls(self, calls: Call) -> None:
        tally, caller = self._tally(calls.function), calls.caller
        syscalls = tally.add_calls(calls.syscalls, calls.outcome, calls.count) * calls.count
        tally.add_caller((0, caller.pid, caller.tid), caller.thread_name, caller.command, calls.count, syscalls)
        times = calls.syscall_times
        if calls.latency is not None and sum(times.values()) > calls.latency:
            times = split_time(calls.latency, times)[1]
        if tally.causes:
            tally.causes.add_syscalls(calls.latency_bits, times)
        if calls.latency is not None:
            tally.add_latency(calls.latency)
            if calls.was_stopped:
                tally.delays.add_call(calls.latency, calls.delay)
        if tally.labels is not None:
            counts = {name: row.count * calls.count for name, row in calls.syscalls.items()}
            row = tally.labels.add(calls.label, calls.count, counts, times)
            if calls.latency is not None:
                row.latency.record(calls.latency)

    def add_unfinished(self, call: Call) -> None:
        unfinished = self._tally(call.function).unfinished
        if len(unfinished) < MOST_UNFINISHED:
            unfinished.append(unfinished_call(call, call.latency or 0))
        else:
            self._has_too_many_unfinished.add(call.function)

    def add_latencies(self, function: str, latencies: Histogram) -> None:
        self._tally(function).add_latencies(latencies)

    def add_label_latencies(self, function: str, label: str | None, latencies: Histogram) -> None:
        if (labels := self._tally(function).labels) is not None:
            labels.add_latencies(label, latencies)

    def add_tracing_time(self, function: str, ns: int) -> None:
        if ns > 0:
            self._tally(function).delays.add_time(ns)

    def forget(self, function: str) -> None:
        self._tallies.pop(function, None)

    def add_to(self, report: Report) -> None:
        for index, entry in enumerate(report.functions):
            name, tally = entry.name, self._tally(entry.name)
            tally.locations = set(entry.locations)
            report.functions[index] = tally.finish()
            report.functions[index].unfinished += entry.unfinished
            report.warnings += tally.caveats()
            if name in self._has_too_many_unfinished:
                message = f"{name} has unfinished calls past the cap of {MOST_UNFINISHED}"
                report.warnings.append(Caveat(Code.LOST.value, message, name))


def unfinished_call(call: Call, elapsed: int) -> UnfinishedCall:
    syscalls = commonest_first({name: row.count for name, row in call.syscalls.items()})
    return UnfinishedCall(0, call.caller.pid, call.caller.tid, elapsed, syscalls)


ANALYSIS = Totals
