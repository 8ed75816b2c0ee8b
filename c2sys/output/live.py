"""Lines for calls, frames and syscalls as they happen."""

import errno

from c2sys.base.text import printable
from c2sys.base.units import counted, format_duration
from c2sys.output.arguments import arguments_text
from c2sys.protocol.messages import UNFINISHED, CallEnded, Events, Flow, SyscallEnded
from c2sys.protocol.request import Request

_DEEPEST_INDENT = 100


def render(message: Events, request: Request) -> str:
    lines = [f"[{message.dropped} lines were dropped here: the reader fell behind]"] if message.dropped else []
    for event in message.events:
        if isinstance(event, CallEnded):
            if event.outcome != UNFINISHED and request.shows(event.syscall_count, event.latency):
                lines += _call(event, request.verbose)
        elif request.flow and isinstance(event, Flow | SyscallEnded):
            lines.append(_flow(event))
    return "".join(printable(line) + "\n" for line in lines)


def result_text(result: int | None) -> str:
    if result is None:
        return "?"
    if -4096 < result < 0:
        return f"-1 {errno.errorcode.get(-result, f'errno {-result}')}"
    return str(result) if abs(result) < 1 << 40 else f"{result % 2**64:#x}"


def _call(call: CallEnded, verbose: bool) -> list[str]:
    lines = [
        f"{_title(call)} induced {counted(call.syscall_count, 'syscall')} over {_ending(call)}",
        *(f"  {_syscall(each)}" for each in call.syscalls),
    ]
    if verbose and len(call.syscalls) < call.syscall_count:
        lines.append(f"  ... and {call.syscall_count - len(call.syscalls)} more")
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
