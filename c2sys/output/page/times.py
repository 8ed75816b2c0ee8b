"""The page's cards about time: the latency histogram with each row's causes, and the slowest calls."""

from collections import defaultdict
from collections.abc import Iterator

from c2sys.base.units import format_duration
from c2sys.output import causes, histograms
from c2sys.output.listings import Listing, without_empty_columns
from c2sys.output.live import result_text
from c2sys.output.page.markup import card, count_bar, note, table, text
from c2sys.output.shares import OTHER_SYSCALLS, OWN_CODE, parts_by_time
from c2sys.output.slow_calls import label_text
from c2sys.report.model import CauseRow, Function, SlowCall

_OFF_CPU = "own code, off the CPU"
# The style sheet has a colour for so many kinds of syscall.
_COLOURS = 6
_VISIBLE_SHARE = 0.005

Parts = list[tuple[str, int]]


class Palette:
    """Gives a cause the same colour in all of a function's bars. Those that fill the most of them get their own."""

    def __init__(self, function: Function) -> None:
        self._of_rows = [_row_parts(row) for row in function.causes or ()]
        self._of_calls = [_call_parts(call) for call in function.slowest or ()]
        filled: dict[str, float] = defaultdict(float)
        for parts in (*self._of_rows, *self._of_calls):
            total = sum(time for _, time in parts)
            for name, time in parts:
                filled[name] += time / total
        self._classes = {OWN_CODE: "own", _OFF_CPU: "off"}
        syscalls = sorted(filled.keys() - self._classes.keys(), key=lambda name: (-filled[name], name))
        self._classes |= {name: f"kind{index}" for index, name in enumerate(syscalls[:_COLOURS])}

    def bar(self, parts: Parts, length: float = 1) -> str:
        total = sum(time for _, time in parts)
        pieces = "".join(
            f"<i class='{self._classes.get(name, 'rest')}' style='width:{time / total:.2%}' "
            f"title='{text(name)}: {format_duration(time)}, {time / total:.0%}'></i>"
            for name, time in parts
        )
        return f"<span class='parts' style='width:max({length:.1%}, 3px)'>{pieces}</span>"

    def legend(self, of_calls: bool) -> str:
        names = {name for parts in (self._of_calls if of_calls else self._of_rows) for name in _visible(parts)}
        keys = [(name, kind) for name, kind in self._classes.items() if name in names]
        keys += [(OTHER_SYSCALLS, "rest")] * bool(names - self._classes.keys())
        return f"<p class='legend'>{''.join(map(_key, keys))}</p>" if keys else ""


def _visible(parts: Parts) -> list[str]:
    least = _VISIBLE_SHARE * sum(time for _, time in parts)
    return [name for name, time in parts if time >= least]


def _key(key: tuple[str, str]) -> str:
    name, kind = key
    return f"<span><i class='{kind}'></i>{text(name)}</span>"


def _row_parts(row: CauseRow) -> Parts:
    """Own code comes first, so that its share can be compared from row to row."""
    return sorted(parts_by_time(row.own_ns, row.syscalls), key=lambda part: part[0] != OWN_CODE)


def _call_parts(call: SlowCall) -> Parts:
    cpu = causes.cpu_time(call)
    busy = call.own_ns if cpu is None else cpu
    own = [(name, time) for name, time in ((OWN_CODE, busy), (_OFF_CPU, call.own_ns - busy)) if time > 0]
    return own + parts_by_time(0, {name: row.time_ns for name, row in call.syscalls.items()})


def cards(function: Function, notes: list[str]) -> Iterator[str]:
    palette = Palette(function)
    yield card("Latency", _latency(function, palette) + "".join(map(note, notes)), is_wide=True)
    if calls := function.slowest:
        longest = max(call.latency_ns for call in calls) or 1
        rows = "".join(_slow_call(call, palette, longest) for call in calls)
        yield card("Slowest calls", palette.legend(of_calls=True) + rows, is_wide=True)


def _latency(function: Function, palette: Palette) -> str:
    by_row = histograms.causes_by_row(function)
    legend = palette.legend(of_calls=False)
    if sentence := histograms.latency_sentence(function):
        return f"<p>{text(sentence)}</p>" + legend + "".join(palette.bar(_row_parts(row)) for row in by_row.values())
    buckets = function.latency_ns.log2
    tallest = max(bucket.count for bucket in buckets)
    rows = f"<tr><th>from</th><th></th><th>calls</th>{'<th colspan=2>time went on</th>' * bool(by_row)}</tr>"
    for each in buckets:
        cells = [format_duration(each.low), count_bar(each.count, tallest), str(each.count)]
        if row := by_row.get(each.low):
            cells += [palette.bar(_row_parts(row)), text(causes.time_went_on(row.own_ns, row.syscalls))]
        rows += f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"
    return f"{legend}<table class='histogram{' causes' * bool(by_row)}'>{rows}</table>"


def _slow_call(call: SlowCall, palette: Palette, longest: int) -> str:
    facts = [causes.time_of_day(call), f"thread {call.tid}", *[call.outcome] * (call.outcome != "returned")]
    label = f"<b>{text(label_text(call))}</b> " if call.label is not None else ""
    why = "; ".join(cause.wordings[0] for cause in causes.slow_call_causes(call))
    return (
        f"<details class='call'><summary><span class='took'>{format_duration(call.latency_ns)}</span>"
        f"<span>{palette.bar(_call_parts(call), call.latency_ns / longest)}</span>"
        f"<span class='when quiet'>{text(' · '.join(facts))}</span><span class='why'>{label}{text(why)}</span>"
        f"</summary><div>{''.join(_details(call))}</div></details>"
    )


def _details(call: SlowCall) -> Iterator[str]:
    began = causes.began(call)
    yield note(f"It began on {began:%Y-%m-%d} at {causes.time_of_day(call)} {began:%Z}, in process {call.pid}.")
    for listing in (_parts(call), _longest(call), _samples(call)):
        if listing.rows:
            yield table(without_empty_columns(listing))


def _parts(call: SlowCall) -> Listing:
    own = (", ".join(filter(None, [OWN_CODE, causes.on_cpu(call)])), "", call.own_ns)
    parts = [own, *((name or OTHER_SYSCALLS, row.count, row.time_ns) for name, row in call.syscalls.items())]
    rows = [
        (name, count, format_duration(time), f"{time / (call.latency_ns or 1):.0%}")
        for name, count, time in sorted(parts, key=lambda part: -part[2])
    ]
    return Listing("", ("part", "count", "time", "share"), rows)


def _longest(call: SlowCall) -> Listing:
    rows = [
        (
            each.syscall,
            format_duration(each.offset_ns),
            format_duration(each.time_ns),
            result_text(each.result),
            each.path or "",
            " > ".join(each.frames or ()),
        )
        for each in call.longest
    ]
    return Listing("", ("longest syscalls", "after", "time", "result", "file", "stack"), rows, (0, 4, 5))


def _samples(call: SlowCall) -> Listing:
    rows = [(" > ".join(row.frames), row.count) for row in call.samples]
    return Listing("", ("where its own code was", "samples"), rows)
