"""Lines for calls, frames and syscalls as they happen."""

from c2sys.base.text import printable
from c2sys.base.units import counted, format_duration
from c2sys.output.arguments import arguments_text
from c2sys.protocol.messages import UNFINISHED, CallEnded, Events, Flow, SyscallEnded
from c2sys.protocol.request import Request
from c2sys.syscalls.results import errno_name, is_error

_DEEPEST_INDENT = 100


def render(message: Events, request: Request) -> str:
    lines = [f"[{message.dropped} lines were dropped here: the reader fell behind]"] if message.dropped else []
    for event in message.events:
        if isinstance(event, CallEnded):
            if event.outcome != UNFINISHED and request.shows(event.syscall_count, event.latency):
                lines += _call(event, request)
        elif request.flow and isinstance(event, Flow | SyscallEnded) and not _is_hidden(event, request):
            lines.append(_flow(event))
    return "".join(printable(line) + "\n" for line in lines)


def result_text(result: int | None) -> str:
    if result is None:
        return "?"
    if is_error(result):
        return f"-1 {errno_name(-result)}"
    return str(result) if abs(result) < 1 << 40 else f"{result % 2**64:#x}"


def _is_hidden(event: Flow | SyscallEnded, request: Request) -> bool:
    return request.failed_only and isinstance(event, SyscallEnded) and not is_error(event.result or 0)


def _call(call: CallEnded, request: Request) -> list[str]:
    if request.failed_only and not call.syscalls:
        return []
    lines = [
        f"{_title(call)} induced {counted(call.syscall_count, 'syscall')} over {_ending(call)}",
        *(f"  {_syscall(each)}" for each in call.syscalls),
    ]
    unshown = (call.errors if request.failed_only else call.syscall_count) - len(call.syscalls)
    if request.verbose and unshown > 0:
        lines.append(f"  ... and {unshown} more")
    return lines


def _title(call: CallEnded | Flow) -> str:
    return call.function if call.label is None else f"{call.function} [{call.label}]"


def _ending(call: CallEnded | Flow) -> str:
    return format_duration(call.latency) + ("" if call.outcome == "returned" else f" ({call.outcome})")


def _syscall(syscall: SyscallEnded) -> str:
    arguments = arguments_text(syscall.arguments)
    return f"{syscall.name}({arguments}) = {result_text(syscall.result)}  {format_duration(syscall.elapsed)}"


def _flow(event: Flow | SyscallEnded) -> str:
    """A goroutine moves between threads, so it goes by its own address."""
    owner = f"g{event.goroutine & 0xFFFFFFF:07x}" if event.goroutine else event.tid
    indent = "  " * min(event.depth, _DEEPEST_INDENT) + (f"[{event.depth}] " if event.depth > _DEEPEST_INDENT else "")
    if isinstance(event, SyscallEnded):
        return f"{owner:>8}  {indent}{_syscall(event)}"
    if event.outcome is None:
        return f"{owner:>8}  {indent}-> {event.function}"
    return f"{owner:>8}  {indent}<- {_title(event)}  {_ending(event)}"
