"""A function's slowest calls for the terminal: a line for each, and more where its cause needs the room."""

from collections import Counter
from collections.abc import Iterator, Sequence

from c2sys.base.text import printable
from c2sys.base.units import MILLISECOND, format_duration
from c2sys.output.causes import Cause, began, slow_call_causes, time_of_day, time_went_on
from c2sys.output.fitting import WIDTH, first_to_fit, padded, shortened, width, wrapped
from c2sys.records import SLOW_SYSCALL
from c2sys.report.model import SlowCall

# A quicker call has no stack, file or sample, so its line would say little. Stops alone can take milliseconds.
_SLOW, _SLOW_WITH_STOPS = SLOW_SYSCALL, 2 * MILLISECOND
# A longer label takes the rest of its line, and the causes go below.
_SHORT_LABEL = 30
_LONGEST_OUTCOME = 12
_BELOW = " " * 4


def render(calls: Sequence[SlowCall], was_stopped: bool) -> list[str]:
    """Give each slow call a line, and those that were quick after all one sentence."""
    if not calls:
        return []
    slow = [call for call in calls if call.latency_ns >= (_SLOW_WITH_STOPS if was_stopped else _SLOW)]
    quick = calls[len(slow) :]
    lines = ["Slowest calls:", *(_lines(slow) if slow else ())]
    return [*lines, f"  {_quick_calls(quick, bool(slow))}"] if quick else lines


def _quick_calls(calls: Sequence[SlowCall], follows_others: bool) -> str:
    times = Counter[str]()
    for call in calls:
        times.update({name: row.time_ns for name, row in call.syscalls.items()})
    subject = "the next" if follows_others else "the slowest"
    went_on = time_went_on(sum(call.own_ns for call in calls), times)
    if len(calls) == 1:
        return printable(f"{subject} took {format_duration(calls[0].latency_ns)}: {went_on}")
    return printable(f"{subject} {len(calls)} took {format_duration(calls[0].latency_ns)} or less: {went_on}")


def _lines(calls: Sequence[SlowCall]) -> list[str]:
    labels = [printable(label_text(call)) for call in calls]
    is_beside = max(map(width, labels)) <= _SHORT_LABEL
    with_date = len({began(call).date() for call in calls}) > 1
    rows = [[*_facts(call, with_date), label * is_beside] for call, label in zip(calls, labels, strict=True)]
    lines: list[str] = []
    above: list[Cause] = []
    for call, start, label in zip(calls, _aligned(rows), labels, strict=True):
        causes = slow_call_causes(call)
        if is_beside:
            lines += _beside(start, causes, above)
        else:
            lines += [(start + shortened(label, WIDTH - width(start))).rstrip(), *_below(causes)]
        above = causes
    return lines


def label_text(call: SlowCall) -> str:
    return "" if call.label is None else call.label or '""'


def _facts(call: SlowCall, with_date: bool) -> list[str]:
    when = began(call).strftime("%b %d ") * with_date + time_of_day(call)
    outcome = "" if call.outcome == "returned" else shortened(f"({call.outcome})", _LONGEST_OUTCOME)
    return [format_duration(call.latency_ns), when, f"thread {call.tid}", outcome]


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(width, column)) for column in zip(*rows, strict=True)]
    return [
        "  " + "".join(padded(cell, room + 2) for cell, room in zip(row, widths, strict=True) if room) for row in rows
    ]


def _beside(start: str, causes: list[Cause], above: list[Cause]) -> Iterator[str]:
    """No path or name is cut. A place that does not fit goes on a line of its own, unless the call above had it too."""
    room = WIDTH - width(start)
    if len(causes) > 1 and width(together := printable("; ".join(each.wordings[-1] for each in causes))) <= room:
        yield start + together
        return
    for index, cause in enumerate(causes):
        is_repeat = len(above) == 1 and cause.places == above[0].places != [""]
        text = first_to_fit([*cause.wordings, *[f"{cause.spent}, as above"] * is_repeat], room)
        margin = " " * width(start) if index else start
        if width(text) <= room:
            yield margin + text
        else:
            yield from [start.rstrip()] * (not index)
            yield from _below([cause])


def _below(causes: list[Cause]) -> Iterator[str]:
    for cause in causes:
        yield from wrapped(_BELOW + first_to_fit(cause.wordings, WIDTH - len(_BELOW)))
