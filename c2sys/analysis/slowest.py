"""The slowest calls of each function, kept whole."""

import time

from c2sys.analysis.interface import Analysis
from c2sys.base.units import MILLISECOND, SECOND
from c2sys.protocol.messages import Event
from c2sys.protocol.request import Mode, Request
from c2sys.records import Call, TimedSyscall
from c2sys.report.causes import Slowest, split_time
from c2sys.report.model import LongSyscall, Report, SampleRow, SlowCall, SyscallTime

_MOST_SAMPLE_ROWS = 20
# The engines read a thread's CPU clock only about this often.
_SHORTEST_WITH_CPU = MILLISECOND


class SlowestCalls(Analysis):
    """Keeps the slowest calls of the whole run and, for --top, those since the last interim report."""

    def __init__(self, request: Request, events: list[Event]) -> None:
        super().__init__(request, events)
        self._of_run: dict[str, Slowest] = {}
        self._of_interval: dict[str, Slowest] = {}

    @staticmethod
    def is_wanted(request: Request) -> bool:
        return request.mode is Mode.CALLS

    def add_calls(self, calls: Call) -> None:
        if calls.latency is not None and self.wants_slow_call(calls.function, calls.latency):
            self.add_slow_call(calls)

    def wants_slow_call(self, function: str, latency: int) -> bool:
        slowest = (self._of_interval if self.request.top else self._of_run).get(function)
        return slowest is None or slowest.would_keep(latency)

    def add_slow_call(self, call: Call) -> None:
        for lists in (self._of_run, self._of_interval) if self.request.top else (self._of_run,):
            slowest = lists.get(call.function) or lists.setdefault(call.function, Slowest(self.request.slowest))
            if slowest.would_keep(call.latency or 0):
                slowest.add(_slow_call(call))

    def forget(self, function: str) -> None:
        self._of_run.pop(function, None)

    def add_to(self, report: Report) -> None:
        for function in report.functions:
            function.slowest = self._of_run.get(function.name, Slowest(0)).finish(function.latency_ns)

    def take_recent(self, report: Report) -> dict[str, list[SlowCall]]:
        lists, self._of_interval = self._of_interval, {}
        return {each.name: lists[each.name].finish(each.latency_ns) for each in report.functions if each.name in lists}


def _slow_call(call: Call) -> SlowCall:
    latency = call.latency or 0
    own, times = split_time(latency, call.syscall_times)
    by_time = sorted(call.syscalls.items(), key=lambda item: (-item[1].time_ns, item[0]))
    return SlowCall(
        run=0,
        pid=call.caller.pid,
        tid=call.caller.tid,
        started=_time_of_day(call.began or call.start),
        latency_ns=latency,
        own_ns=own,
        cpu_ns=None if call.on_cpu is None or latency < _SHORTEST_WITH_CPU else min(call.on_cpu, own),
        label=call.label,
        outcome=call.outcome,
        syscalls={name: SyscallTime(row.count, times.get(name, 0)) for name, row in by_time if row.count},
        samples=_sample_rows(call.samples or {}),
        longest=[_long_syscall(each, latency, times) for each in call.longest if each.name in call.syscalls],
    )


def _long_syscall(syscall: TimedSyscall, latency: int, times: dict[str, int]) -> LongSyscall:
    """Fit it into its call, which was timed by another clock."""
    time_ns, file = min(syscall.time, times.get(syscall.name, 0)), syscall.file
    path, endpoint = (file.path, file.endpoint) if file and file.path else (None, None)
    frames = list(syscall.stack.names) if syscall.stack and syscall.stack.names else None
    offset = min(syscall.offset, latency - time_ns)
    return LongSyscall(syscall.name, offset, time_ns, syscall.result, path, frames, endpoint)


def _sample_rows(samples: dict[tuple[str, ...], int]) -> list[SampleRow]:
    """List the commonest stacks. The others count for the function itself, so that no sample is lost."""
    rows = sorted(samples.items(), key=lambda item: (-item[1], item[0]))
    kept = dict(rows[:_MOST_SAMPLE_ROWS])
    for frames, count in rows[_MOST_SAMPLE_ROWS:]:
        kept[frames[:1]] = kept.get(frames[:1], 0) + count
    return [SampleRow(list(frames), count) for frames, count in kept.items()]


def _time_of_day(monotonic: int) -> str:
    seconds, rest = divmod(time.time_ns() - time.monotonic_ns() + monotonic, SECOND)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{rest // MILLISECOND:03}Z"


ANALYSIS = SlowestCalls
