"""The lines that c2sys says about itself on stderr."""

from c2sys.base.text import alternatives, from_system, printable
from c2sys.base.units import counted, format_duration
from c2sys.output.files import TextSink
from c2sys.output.fitting import WIDTH, first_to_fit, shorter_lists, wrapped
from c2sys.protocol.messages import Ready, Slow
from c2sys.protocol.request import Mode, Request

STDOUT, STDERR = 1, 2
_PREFIX = "c2sys: "
_ROOM = WIDTH - len(_PREFIX)


def print_notice(line: str) -> None:
    """Advice is wrapped, with its kind on each line. Anything else is one line, since scripts read it."""
    kind = next(filter(line.startswith, ("hint: ", "warning: ")), "")
    lines = wrapped(line.removeprefix(kind), _ROOM - len(kind)) if kind else [printable(line)]
    TextSink(STDERR).write("".join(f"{_PREFIX}{kind}{each}\n" for each in lines))


def print_debug(line: str) -> None:
    print_notice(f"debug: {line}")


def announcement(request: Request, program: str | None, ready: Ready) -> str:
    """Say that the probes are in place. `program` is None for an attach."""
    functions = request.all_functions
    names = request.functions or ["every syscall" if request.mode is Mode.SURVEY else "CPU samples"]
    places = f" ({ready.places} functions)" if ready.places > len(request.functions) else ""
    until = f" until {alternatives(request.until)}" if request.until else ""
    where = _processes(ready, len(functions)) if program is None else program
    lines = (from_system(f"tracing {what}{places}{until} in {where}") for what in shorter_lists(names))
    return first_to_fit(lines, _ROOM)


def _processes(ready: Ready, functions: int) -> str:
    where = f"process {ready.pids[0]}" if len(ready.pids) == 1 else counted(len(ready.pids), "process")
    missing = "it" if functions == 1 else ", ".join(ready.awaited)
    awaited = f"; waiting for a library that has {missing}" if ready.awaited else ""
    return f"{where}{awaited}; Ctrl-C to stop"


def slow_hint(slow: Slow, stops_for: list[str] | None, may_sample: bool) -> str:
    """Say what stops cost, and name the cheaper ways that are open. `stops_for` is as in a report's options."""
    remedies = [] if stops_for is None else [way_without_stops(stops_for)]
    if may_sample:
        remedies.append("adding --overhead 5")
    cost = f"hint: stops cost the target {format_duration(slow.delay)} in the last {format_duration(slow.elapsed)}"
    return f"{cost}; {' or '.join(remedies)} costs far less" if remedies else cost


def way_without_stops(stops_for: list[str]) -> str:
    """Say how to count with no stops. If no option asked for them, the inline engine has been tried already."""
    return f"dropping {' and '.join(stops_for)}" if stops_for else "using --engine bpf (as root)"
