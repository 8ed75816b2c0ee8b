"""Lines for calls, frames and syscalls as they happen."""

from c2sys.base.text import printable
from c2sys.base.units import counted, format_duration
from c2sys.engines.catalog import PTRACE
from c2sys.output.arguments import arguments_text
from c2sys.output.fitting import CUT, WIDTH, first_to_fit, indentation, shortened, shorter_lists, width, wrapped
from c2sys.output.shares import OWN_CODE, counts_and_shares
from c2sys.protocol.messages import UNFINISHED, CallEnded, Events, Flow, SyscallEnded
from c2sys.protocol.request import Request
from c2sys.syscalls.arguments import Descriptor
from c2sys.syscalls.results import errno_name, is_error

# A label gives way only down to this width, unless that keeps a name whole. So does the path of a descriptor.
_SHORT_LABEL, _SHORT_PATH = 16, 24


def render(message: Events, request: Request) -> str:
    lines = [f"[{message.dropped} lines were dropped here: the reader fell behind]"] if message.dropped else []
    for event in message.events:
        if isinstance(event, CallEnded):
            if event.outcome != UNFINISHED and request.shows(event.syscall_count, event.latency):
                lines += _call(event, request)
        elif request.flow and isinstance(event, Flow | SyscallEnded) and not _is_hidden(event, request):
            lines.append(_flow(event))
    return "".join([piece + "\n" for line in lines for piece in wrapped(line)])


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
    line = _call_line(call, request)
    is_label_cut = request.verbose and call.label and printable(call.label) not in line
    lines = [line, *([f"  label: {call.label}"] if is_label_cut else [])]
    lines += [_syscall("  ", each) for each in call.syscalls]
    unshown = (call.errors if request.failed_only else call.syscall_count) - len(call.syscalls)
    if request.verbose and unshown > 0:
        lines.append(f"  ... and {unshown} more")
    return lines


def _call_line(call: CallEnded, request: Request) -> str:
    """A call has one line, so that grep finds all of it. Its label gives way to its longest part, but its name not."""
    induced = f" induced {counted(call.syscall_count, 'syscall')} over {_ending(call)}"
    own = f"{OWN_CODE} and stops" if request.engine == PTRACE else OWN_CODE
    parts = counts_and_shares(call.latency, call.kinds, own) if call.kinds or not call.syscall_count else []
    room = WIDTH - len(induced)
    start = _title(call, room, len(f": {parts[0]}, ...") if parts else 0) + induced
    room = WIDTH - width(start) - len(": ")
    ending = first_to_fit(shorter_lists(parts), room)
    return f"{start}: {ending}" if 0 < len(ending) <= room else start


def _title(call: CallEnded | Flow, room: int, wanted: int = 0) -> str:
    """Fit the name and the label in the room, and leave `wanted` of it over if a shorter label can."""
    if call.label is None:
        return shortened(call.function, room)
    spare = room - width(call.function) - len(" []")
    label = shortened(call.label, max(spare - wanted, spare if len(CUT) <= spare < _SHORT_LABEL else _SHORT_LABEL))
    return f"{shortened(call.function, room - width(label) - len(' []'))} [{label}]"


def _ending(call: CallEnded | Flow) -> str:
    return format_duration(call.latency) + ("" if call.outcome == "returned" else f" ({call.outcome})")


def _syscall(margin: str, syscall: SyscallEnded) -> str:
    """The paths of descriptors give way, so that most syscalls take one line. No argument is ever cut."""
    start, end = f"{margin}{syscall.name}(", f") = {result_text(syscall.result)}  {format_duration(syscall.elapsed)}"
    line = printable(start + arguments_text(syscall.arguments) + end)
    if (excess := width(line) - WIDTH) <= 0:
        return line
    arguments = [
        each._replace(path=shortened(each.path, max(width(printable(each.path)) - excess, _SHORT_PATH)))
        if isinstance(each, Descriptor) and each.path
        else each
        for each in syscall.arguments
    ]
    return start + arguments_text(tuple(arguments)) + end


def _flow(event: Flow | SyscallEnded) -> str:
    """A goroutine moves between threads, so it goes by its own address."""
    owner = f"g{event.goroutine & 0xFFFFFFF:07x}" if event.goroutine else event.tid
    margin = f"{owner:>8}  {indentation(event.depth)}"
    if isinstance(event, SyscallEnded):
        return _syscall(margin, event)
    room = WIDTH - len(margin) - len("-> ")
    if event.outcome is None:
        return f"{margin}-> {shortened(event.function, room)}"
    ending = f"  {_ending(event)}"
    return f"{margin}<- {_title(event, room - len(ending))}{ending}"
