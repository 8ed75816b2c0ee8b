"""The words for what time went on: in many calls, as shares, and in one slow call, with the place."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from c2sys.base.text import printable
from c2sys.base.units import MILLISECOND, format_duration
from c2sys.output.leads import _is_own_native
from c2sys.output.tables import shortened, width
from c2sys.report.model import INCOMPLETE_STACK, RECURSION, LongSyscall, SampleRow, SlowCall, SurveyFunction

OWN_CODE, OTHER_SYSCALLS = "own code", "other syscalls"

_ROOM = 90
_MOST_SHARES, _SMALLEST_SHARE = 3, 0.05
# A slow call's second part is named if it took this much of the call.
_LARGE_PART = 0.25
_NEARLY_ALL = 0.9
_CPU_ERROR, _SAMPLE_PERIOD = MILLISECOND, 4 * MILLISECOND
_SHORT_NAME = 32
# A function with such a name says how a thread waited or wrote, and only its callers say why.
_HELPER = re.compile(r"wait|sleep|poll|latch|futex|sema|park|cond_?var|f(data)?sync|syscall", re.IGNORECASE)


def parts_by_time(own_ns: int, syscalls: Mapping[str, int]) -> list[tuple[str, int]]:
    """List own code and each kind of syscall that took any time, the longest first."""
    parts = [(OWN_CODE, own_ns), *((name or OTHER_SYSCALLS, time) for name, time in syscalls.items())]
    return sorted((part for part in parts if part[1] > 0), key=lambda part: -part[1])


def call_parts(call: SlowCall) -> list[tuple[str, int]]:
    return parts_by_time(call.own_ns, {name: row.time_ns for name, row in call.syscalls.items()})


def time_went_on(own_ns: int, syscalls: Mapping[str, int], room: int = _ROOM) -> str:
    """Name the largest shares that fit the room, as in "own code 61%, write 39%"."""
    parts = parts_by_time(own_ns, syscalls)
    total = sum(time for _, time in parts)
    large = parts[:1] + [part for part in parts[1:_MOST_SHARES] if part[1] >= _SMALLEST_SHARE * total]
    shares = [f"{printable(name)} {time / total:.0%}" for name, time in large]
    return _first_to_fit([", ".join(shares[:count]) for count in range(len(shares), 0, -1)] or [""], room)


def time_of_day(call: SlowCall) -> str:
    """Say when it began, in local time."""
    return datetime.fromisoformat(call.started).astimezone().strftime("%H:%M:%S.%f")[:-3]


def slow_call_cause(call: SlowCall, room: int = _ROOM) -> str:
    """Say what took most of its time, and where, as in "fdatasync 7.8 ms on /data/log, from flush_log"."""
    first, *others = slow_call_causes(call, room)
    return _first_to_fit([*(f"{first}; {second}" for second in others[:1]), first], room)


def slow_call_causes(call: SlowCall, room: int = _ROOM) -> list[str]:
    """Explain its longest part, and any other that is large. Each is as full as the room allows."""
    parts = call_parts(call) or [(OWN_CODE, 0)]
    large = parts[:1] + [part for part in parts[1:] if part[1] >= _LARGE_PART * call.latency_ns]
    return [
        _first_to_fit(list(_own_code(call) if name == OWN_CODE else _syscall(call, name, time)), room)
        for name, time in large
    ]


def _first_to_fit(wordings: Sequence[str], room: int) -> str:
    fitting = (text for text in map(printable, wordings) if width(text) <= room)
    return next(fitting, None) or shortened(wordings[-1], room)


def _own_code(call: SlowCall) -> Iterator[str]:
    """Yield ways to put it, the fullest first."""
    spent = f"{OWN_CODE} {format_duration(call.own_ns)}"
    if not (places := _busy_places(call.samples)):
        yield from (spent + on_cpu(call), spent)
        return
    # Only long stretches are sampled, and a call with many syscalls may have spent its time in short ones.
    sampled = sum(row.count for row in call.samples) * _SAMPLE_PERIOD
    is_covered = not call.syscalls or 3 * sampled >= (call.own_ns if call.cpu_ns is None else call.cpu_ns)
    word = "in" if is_covered else "partly in"
    yield from (f"{spent}{on_cpu(call)}, {word} {place}" for place in places)
    yield f"{spent}, {word} {places[-1]}"


def on_cpu(call: SlowCall) -> str:
    """Say how much of its own time was on a CPU, after a comma, where the clock is fine enough to tell."""
    if call.cpu_ns is None or call.own_ns < 2 * _CPU_ERROR:
        return ""
    if call.own_ns - call.cpu_ns < max(_CPU_ERROR, call.own_ns // 20):
        return ", all on a CPU"
    return f", {'under 1 ms' if call.cpu_ns < _CPU_ERROR else format_duration(call.cpu_ns)} on a CPU"


def _busy_places(samples: list[SampleRow]) -> list[str]:
    """Name the deepest function that nearly all samples share: with the hottest leaf or with its callers, and alone."""
    rows = [row for row in samples if row.frames and row.count]
    if not rows:
        return []
    shared = _shared_frames([(_known(row.frames), row.count) for row in rows])
    leaves: Counter[str] = Counter()
    for row in rows:
        leaves[next(filter(_is_named, reversed(row.frames)), row.frames[-1])] += row.count
    leaf = leaves.most_common(1)[0][0]
    if not shared:
        return [f"several functions (hottest: {leaf})", "several functions"]
    name = shared[-1]
    if leaf in shared:
        fuller = [" > ".join(shared[1:][-count:]) for count in (3, 2) if len(shared) > count]
    else:
        fuller = [f"{name} (hottest: {leaf})"]
    return [*fuller, name, shortened(name, _SHORT_NAME)]


def _shared_frames(stacks: list[tuple[list[str], int]]) -> list[str]:
    enough = _NEARLY_ALL * sum(count for _, count in stacks)
    shared: list[str] = []
    while True:
        depth = len(shared)
        counts: Counter[str] = Counter()
        for frames, count in stacks:
            counts.update(dict.fromkeys(frames[depth : depth + 1], count))
        if not counts or counts.most_common(1)[0][1] < enough:
            return shared
        shared.append(counts.most_common(1)[0][0])
        stacks = [stack for stack in stacks if stack[0][depth : depth + 1] == shared[-1:]]


def _syscall(call: SlowCall, name: str, time: int) -> Iterator[str]:
    """Yield ways to put it, the fullest first."""
    count = call.syscalls[name].count if name in call.syscalls else 1
    spent = f"{name} {format_duration(time)}" + (f" ({count} times)" if count > 1 else "")
    placed = [each for each in call.longest if each.syscall == name and (_file(each) or each.frames)]
    if not placed:
        yield spent
        return
    longest = max(placed, key=lambda each: each.time_ns)
    there = sum(each.time_ns for each in placed if (each.path, each.frames) == (longest.path, longest.frames))
    if there < _NEARLY_ALL * time:
        spent += f", {format_duration(there)} of it"
    path, callers = _file(longest), _callers(longest)
    for shown in (path, shortened(path, _SHORT_NAME)):
        yield from (spent + _place(shown, each, count > 1) for each in callers or [""])
    yield spent + _place("" if callers else shortened(path, _SHORT_NAME), "".join(callers[-1:]), count > 1)


def _place(path: str, caller: str, is_one_of_many: bool) -> str:
    separator = " " if is_one_of_many and not path else ", "
    return (f" on {path}" if path else "") + (f"{separator}from {caller}" if caller else "")


def _file(syscall: LongSyscall) -> str:
    """The name of an epoll's descriptor, and of its kin, adds nothing to the syscall's."""
    return "" if (syscall.path or "").startswith("anon_inode:") else syscall.path or ""


def _callers(syscall: LongSyscall) -> list[str]:
    """Name the caller. Behind helpers, that is the last function that is none, and then as many of those as fit."""
    if not syscall.frames:
        return []
    known = _known(syscall.frames[:-1] or syscall.frames)
    first = len(known) - 1
    while first > 1 and _HELPER.search(known[first].partition("(")[0].rpartition("::")[2] or known[first]):
        first -= 1
    chain = known[first:]
    cut = [" > ".join([*chain[:count], "..."]) for count in range(len(chain) - 1, 0, -1)]
    return [" > ".join(chain), *cut, chain[0], shortened(chain[0], _SHORT_NAME)]


def _known(frames: list[str]) -> list[str]:
    """Keep the first frame, which is the traced function's, and those that a user would know.

    Where the program's frames have no names, its innermost one stays, since that works as a FUNC.
    """
    own = [name for name in frames[1:] if name not in (INCOMPLETE_STACK, RECURSION) and not _is_runtime(name)]
    python = [name for name in own if name.startswith("py:")]
    if python or frames[0].startswith("py:"):
        return [frames[0], *python]
    return [frames[0], *(list(filter(_is_named, own)) or own[-1:])]


def _is_named(frame: str) -> bool:
    return "+0x" not in frame and frame not in (INCOMPLETE_STACK, RECURSION)


def _is_runtime(frame: str) -> bool:
    return not _is_own_native(SurveyFunction(frame, frame.rpartition("+0x")[0], None, 0, {}))
