"""Handing an engine's records to the analyses that the run wants."""

from collections import Counter
from functools import reduce
from operator import or_

from c2sys.analysis.interface import Analysis, analyses
from c2sys.engines.interface import Recording
from c2sys.labels.recipe import finished
from c2sys.protocol.messages import Event, Flow, Window
from c2sys.protocol.request import Request
from c2sys.records import Call, Caller, Lifetime, Needs, Sample, Sink, Syscalls
from c2sys.report.histogram import Histogram
from c2sys.report.model import Report, SlowCall
from c2sys.report.warnings import Code, Warnings

# Every stop leaves the CPU's caches and predictors cold, so calls are added up several times faster together.
_BATCH = 24


class Recorder(Recording):
    """Does what all analyses share, which is to keep to -n and to finish labels, and passes each record on to them."""

    def __init__(self, request: Request, warnings: Warnings) -> None:
        self._warnings = warnings
        self._has_labelled_flow = request.flow and request.label is not None
        self._mask = None
        if request.label_mask is not None:
            from c2sys.labels.mask import Mask  # Here, for start-up time.

            self._mask = Mask(request.label_mask)
        self._events: list[Event] = []
        self.analyses = [each(request, self._events) for each in analyses() if each.is_wanted(request)]
        self._of_syscalls = self._taking("add_syscalls")
        self._of_calls = self._taking("add_calls")
        self._of_single_calls = self._taking("add_single_call")
        self._of_slow_calls = self._taking("add_slow_call")
        self._batch: list[Call] = []
        self._called: dict[str, bool] = {}
        self.needs = reduce(or_, (analysis.needs for analysis in self.analyses), Needs.NOTHING)
        self.calls_left = request.count
        self.engines = Counter()

    def _taking(self, method: str) -> list[Analysis]:
        """Return the analyses that override this method, so that the others cost a common record nothing."""
        return [each for each in self.analyses if getattr(type(each), method) is not getattr(Sink, method)]

    def add_syscalls(self, syscalls: Syscalls) -> None:
        for analysis in self._of_syscalls:
            analysis.add_syscalls(syscalls)

    def add_share(self, caller: Caller, count: int) -> None:
        for analysis in self.analyses:
            analysis.add_share(caller, count)

    def add_open_wait(self, syscall: Syscalls) -> None:
        for analysis in self.analyses:
            analysis.add_open_wait(syscall)

    def add_lifetime(self, lifetime: Lifetime) -> None:
        for analysis in self.analyses:
            analysis.add_lifetime(lifetime)

    def add_calls(self, calls: Call) -> None:
        if self.calls_left is not None:
            if not self.calls_left:
                return
            self.calls_left = max(self.calls_left - calls.count, 0)
        for syscall in calls.unsettled:  # Another thread is still in it, as one that the call has started may be.
            stacks = [stack for call, stack in zip(syscall.calls, syscall.stacks, strict=False) if call is calls]
            self.add_syscalls(Syscalls(syscall.name, syscall.caller, [calls], stacks, syscall.files))
        calls.is_sent = True
        calls.label = calls.label and self._masked(calls.label)
        self._batch.append(calls)
        for analysis in self._of_single_calls if calls.latency is not None else ():
            analysis.add_single_call(calls)
        if len(self._batch) >= _BATCH or calls.latency is None:
            self._add_batch()

    def _add_batch(self) -> None:
        for calls in self._batch:
            self._called[calls.function] = self._called.get(calls.function) or bool(calls.syscalls)
            for analysis in self._of_calls:
                analysis.add_calls(calls)
        self._batch.clear()

    def add_single_call(self, call: Call) -> None:
        call.label = self._masked(call.label)
        for analysis in self._of_single_calls:
            analysis.add_single_call(call)

    def wants_slow_call(self, function: str, latency: int) -> bool:
        return any(analysis.wants_slow_call(function, latency) for analysis in self._of_slow_calls)

    def add_slow_call(self, call: Call) -> None:
        call.label = self._masked(call.label)
        for analysis in self._of_slow_calls:
            analysis.add_slow_call(call)

    def add_sample(self, sample: Sample) -> None:
        for analysis in self.analyses:
            analysis.add_sample(sample)

    def add_unfinished(self, call: Call) -> None:
        self._called.setdefault(call.function, False)
        call.label = self._masked(call.label)
        for analysis in self.analyses:
            analysis.add_unfinished(call)

    def add_latencies(self, function: str, latencies: Histogram) -> None:
        for analysis in self.analyses:
            analysis.add_latencies(function, latencies)

    def add_label_latencies(self, function: str, label: str | None, latencies: Histogram) -> None:
        for analysis in self.analyses:
            analysis.add_label_latencies(function, self._masked(label), latencies)

    def add_tracing_time(self, function: str, ns: int) -> None:
        for analysis in self.analyses:
            analysis.add_tracing_time(function, ns)

    def add_event(self, event: Flow | Window) -> None:
        for analysis in self.analyses:
            analysis.add_event(event)

    def _masked(self, label: str | None) -> str | None:
        if not (self._mask and label):
            return label and finished(label)
        masked = finished(self._mask.apply(label))
        if self._mask.is_given_up:
            self._warnings.add(Code.LABEL, "--label-mask took too long, so later labels are as they came; simplify it")
        return masked

    @property
    def has_events(self) -> bool:
        return bool(self._events)

    def take_events(self) -> list[Event]:
        """Return the events for the front process. A frame's label is masked only now, when no thread is waiting."""
        events = self._events.copy()
        self._events.clear()
        if not self._has_labelled_flow:
            return events
        return [each._replace(label=self._masked(each.label)) if isinstance(each, Flow) else each for each in events]

    def called(self) -> dict[str, bool]:
        """Return each function that has had a call, with whether any of its calls made a syscall."""
        self._add_batch()
        return self._called

    def add_to(self, report: Report) -> None:
        self._add_batch()
        for analysis in self.analyses:
            analysis.add_to(report)

    def take_recent(self, report: Report) -> dict[str, list[SlowCall]]:
        return {name: calls for analysis in self.analyses for name, calls in analysis.take_recent(report).items()}

    def look_up_sources(self) -> None:
        self._add_batch()
        for analysis in self.analyses:
            analysis.look_up_sources()

    def forget(self, function: str) -> None:
        self.called().pop(function, None)
        for analysis in self.analyses:
            analysis.forget(function)
