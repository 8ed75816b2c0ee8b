"""The words for what time went on: in many calls, as shares, and in one slow call, with the place."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from c2sys.base.units import MILLISECOND, format_duration
from c2sys.output import places
from c2sys.output.fitting import CUT, first_to_fit, shortened
from c2sys.output.shares import OWN_CODE, parts_by_time
from c2sys.report.causes import SAMPLE_PERIOD
from c2sys.report.model import LongSyscall, SlowCall

_ROOM = 90
_MOST_SHARES, _SMALLEST_SHARE = 3, 0.05
_LARGE_PART = 0.25
_NEARLY_ALL = 0.9
_CPU_ERROR = MILLISECOND
_SHORT_NAME = 32
_MOST_CALLERS = 8


class Cause(NamedTuple):
    """One large part of a slow call. Each of `places` can follow `spent`, and the fullest comes first."""

    spent: str
    places: list[str]
    # Whole wordings for less room, each of which cuts or lacks something that matters.
    cut: list[str]

    @property
    def wordings(self) -> list[str]:
        return [self.spent + place for place in self.places]


def time_went_on(own_ns: int, syscalls: Mapping[str, int], room: int = _ROOM) -> str:
    """Name the largest shares that fit the room, as in "own code 61%, write 39%"."""
    return shortened(first_to_fit(share_wordings(own_ns, syscalls), room), room)


def share_wordings(own_ns: int, syscalls: Mapping[str, int]) -> list[str]:
    """Name the largest shares, and then ever fewer."""
    parts = parts_by_time(own_ns, syscalls)
    total = sum(time for _, time in parts)
    large = parts[:1] + [part for part in parts[1:_MOST_SHARES] if part[1] >= _SMALLEST_SHARE * total]
    shares = [f"{name} {time / total:.0%}" for name, time in large]
    return [", ".join(shares[:count]) for count in range(len(shares), 0, -1)]


def began(call: SlowCall) -> datetime:
    """Return its start in local time."""
    return datetime.fromisoformat(call.started).astimezone()


def time_of_day(call: SlowCall) -> str:
    return began(call).strftime("%H:%M:%S.%f")[:-3]


def call_parts(call: SlowCall) -> list[tuple[str, int]]:
    return parts_by_time(call.own_ns, {name: row.time_ns for name, row in call.syscalls.items()})


def slow_call_cause(call: SlowCall, room: int = _ROOM) -> str:
    """Say what took most of its time, and where, as in "fdatasync 7.8 ms on /data/log, from flush_log"."""
    first, *others = slow_call_causes(call)
    both = [f"{first.wordings[-1]}; {second.wordings[-1]}" for second in others[:1]]
    return shortened(first_to_fit([*both, *first.wordings, *first.cut], room), room)


def slow_call_causes(call: SlowCall) -> list[Cause]:
    """Explain its longest part, and the next ones while they are large or half of it is unexplained."""
    parts = call_parts(call) or [(OWN_CODE, 0)]
    large = parts[:1]
    for part in parts[1:_MOST_SHARES]:
        if part[1] >= _LARGE_PART * call.latency_ns or 2 * sum(time for _, time in large) < call.latency_ns:
            large.append(part)
    return [_own_code(call) if name == OWN_CODE else _syscall(call, name, time) for name, time in large]


def cpu_time(call: SlowCall) -> int | None:
    """Return the part of its own time that was on a CPU, where the clock is fine enough to tell."""
    if call.cpu_ns is None or call.own_ns < 2 * _CPU_ERROR:
        return None
    return call.own_ns if call.own_ns - call.cpu_ns < max(_CPU_ERROR, call.own_ns // 20) else call.cpu_ns


def on_cpu(call: SlowCall) -> str:
    if (cpu := cpu_time(call)) is None:
        return ""
    return f"{'all' if cpu == call.own_ns else 'under 1 ms' if cpu < _CPU_ERROR else format_duration(cpu)} on a CPU"


def _own_code(call: SlowCall) -> Cause:
    time = f"{OWN_CODE} {format_duration(call.own_ns)}"
    spent = ", ".join(filter(None, [time, on_cpu(call)]))
    if not (busy := places.busy(call.samples)):
        return Cause(spent, [""], [time])
    # Only long stretches are sampled, and a call with many syscalls may have spent its time in short ones.
    sampled = sum(row.count for row in call.samples) * SAMPLE_PERIOD
    is_covered = not call.syscalls or 3 * sampled >= (call.own_ns if call.cpu_ns is None else call.cpu_ns)
    word = ", in " if is_covered else ", partly in "
    names = _busy_names(busy)
    cut = [start + word + name for start in (spent, time) for name in (names[-1], shortened(names[-1], _SHORT_NAME))]
    return Cause(spent, [word + name for name in names], [*cut, time])


def _busy_names(busy: places.Busy) -> list[str]:
    """Name the function with its hottest leaf, or if it is the leaf with its callers; and then alone."""
    name = busy.shared[-1] if busy.shared else "several functions"
    if busy.hottest not in busy.shared:
        return [f"{name} (hottest: {busy.hottest})", name]
    return [*(" > ".join(busy.shared[-count:]) for count in (3, 2) if len(busy.shared) > count), name]


def _syscall(call: SlowCall, name: str, time: int) -> Cause:
    count = call.syscalls[name].count if name in call.syscalls else 1
    spent = f"{name}{f' x{count}' * (count > 1)} {format_duration(time)}"
    placed = [each for each in call.longest if each.syscall == name and (_file(each) or each.frames)]
    if not placed:
        return Cause(spent, [""], [])
    longest = max(placed, key=lambda each: each.time_ns)
    there = sum(each.time_ns for each in placed if _place_of(each) == _place_of(longest))
    path, chain = _place_of(longest)
    part = spent if there >= _NEARLY_ALL * time else f"{spent}, of which {format_duration(there)}"
    brief = [" > ".join([*chain[:kept], CUT]) for kept in range(min(len(chain) - 1, _MOST_CALLERS), 0, -1)]
    sources = [" > ".join(chain), *brief, *chain[:1], *(shortened(each, _SHORT_NAME) for each in chain[:1])]
    paths = (path, shortened(path, _SHORT_NAME), "")
    cut = [part + _place(each, source) for each in paths for source in sources if each or source]
    return Cause(part, [_place(path, sources[0])], [*cut, spent])


def _place_of(syscall: LongSyscall) -> tuple[str, list[str]]:
    return _file(syscall), places.callers(syscall.frames) if syscall.frames else []


def _place(path: str, source: str) -> str:
    return (f" on {path}" if path else "") + (f", from {source}" if source else "")


def _file(syscall: LongSyscall) -> str:
    """The name of an epoll's descriptor, and of its kin, adds nothing to the syscall's."""
    return "" if (syscall.path or "").startswith("anon_inode:") else syscall.path or ""
