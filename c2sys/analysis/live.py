"""What the front process gets while tracing goes on: a line for each call, -v, -F and the timeline."""

from weakref import WeakKeyDictionary

from c2sys.analysis.interface import Analysis
from c2sys.protocol.messages import MOST_SHOWN, CallEnded, Event, Flow, SyscallEnded, Window
from c2sys.protocol.request import Request
from c2sys.records import Call, Needs, Syscalls


class Live(Analysis):
    """Turns the calls and syscalls that are to be shown one by one into events."""

    def __init__(self, request: Request, events: list[Event]) -> None:
        super().__init__(request, events)
        self._sends_syscalls_at_once = request.flow or request.timeline
        if request.verbose or self._sends_syscalls_at_once:
            self.needs = Needs.ARGUMENTS
        # With -v, the syscalls of each open call, which wait for its line.
        self._open: WeakKeyDictionary[Call, list[SyscallEnded]] = WeakKeyDictionary()

    @staticmethod
    def is_wanted(request: Request) -> bool:
        return request.lines or request.flow or request.timeline or request.windows

    def add_syscalls(self, syscalls: Syscalls) -> None:
        if syscalls.invocation is None:
            return
        arguments, start, depth, is_repeat = syscalls.invocation
        caller, result = syscalls.caller, -syscalls.error or syscalls.result
        event = SyscallEnded(
            caller.pid, caller.tid, depth, syscalls.name, arguments, result, start, syscalls.time_ns, caller.goroutine
        )
        if self._sends_syscalls_at_once and not is_repeat:
            self.events.append(event)
        if self.request.verbose and (syscalls.error or not self.request.failed_only):
            for call in syscalls.calls:
                if len(shown := self._open.setdefault(call, [])) < MOST_SHOWN:
                    shown.append(event)

    def add_single_call(self, call: Call) -> None:
        shown = self._open.pop(call, []) if self.request.verbose else []
        if self.request.timeline or self.request.shows(call.syscall_count, call.latency or 0):
            self.events.append(_event(call, shown))

    def add_unfinished(self, call: Call) -> None:
        if self.request.timeline:
            self.events.append(_event(call, []))

    def add_event(self, event: Flow | Window) -> None:
        self.events.append(event)


def _event(call: Call, shown: list[SyscallEnded]) -> CallEnded:
    return CallEnded(
        pid=call.caller.pid,
        tid=call.caller.tid,
        function=call.function,
        outcome=call.outcome,
        syscall_count=call.syscall_count,
        start=call.start,
        latency=call.latency or 0,
        label=call.label,
        syscalls=tuple(shown),
        thread_name=call.caller.thread_name,
        goroutine=call.caller.goroutine,
        left_out=max(call.start - (call.began or call.start), 0),
        errors=sum([row.errors for row in call.syscalls.values()]) if shown else 0,
        kinds=tuple([(name, row.count, row.time_ns) for name, row in call.syscalls.items() if row.count]),
    )


ANALYSIS = Live
