"""The call paths that a failed check points to, each as one line of text. There are none without stacks."""

import re
from collections import Counter
from collections.abc import Mapping
from fractions import Fraction

from c2sys.base.text import printable
from c2sys.report.model import THE_RUN, Function, StackRow
from c2sys.syscalls.selection import Selection

_MOST_PATHS = 5
# Of a long path, so many frames are shown at its start and at its end.
_FIRST_FRAMES, _LAST_FRAMES = 3, 4

_Key = tuple[tuple[str, ...], str | None]


def heaviest(function: Function, syscalls: Selection | Mapping[str, int]) -> list[str] | None:
    """Where the most of these syscalls came from."""
    rows = [row for row in _rows(function) if row.syscall and row.syscall in syscalls]
    rows.sort(key=lambda row: -row.count)
    lines = [_describe(row) for row in rows[:_MOST_PATHS]]
    if function.name == THE_RUN:
        lines += _rest_of_run(function, syscalls, rows)
    return lines or None


def _rest_of_run(run: Function, syscalls: Selection | Mapping[str, int], rows: list[StackRow]) -> list[str]:
    """A run has many paths, and the heaviest may all be one command's."""
    total = sum(row.count for name, row in run.syscalls.items() if name in syscalls)
    rest = total - sum(row.count for row in rows[:_MOST_PATHS])
    commands = list(dict.fromkeys(name for row in rows[_MOST_PATHS:] for name in row.commands or ()))
    where = f" in {', '.join(commands[:_MOST_PATHS])}{', ...' * (len(commands) > _MOST_PATHS)}" if commands else ""
    return [printable(f"{rest} more{where} from other paths" if rows else f"{rest} with no known path")] * (rest > 0)


def grown(before: Function | None, after: Function | None) -> list[str] | None:
    """The paths that are new, or else those whose syscalls per call grew the most."""
    if not (before and after and before.calls and after.calls) or before.stacks is None:
        return None
    old, new = _means(before), _means(after)
    rows = {_key(row): row for row in _rows(after)}
    # A path that the baseline's cap left out may not be new.
    is_whole = not any(row.other for row in before.stacks)
    growth = {key: mean - old.get(key, 0) for key, mean in new.items()}
    keys = sorted((key for key in new if growth[key] > 0), key=lambda key: (key in old, -growth[key]))
    if after.name == THE_RUN:
        # Any run of a large program takes a few paths that the last did not, and they would crowd out the cause.
        keys.sort(key=lambda key: -growth[key])
    return [
        f"{'new' if is_whole and key not in old else 'more'}: {_describe(rows[key])}" for key in keys[:_MOST_PATHS]
    ] or None


def _rows(function: Function) -> list[StackRow]:
    return [row for row in function.stacks or () if row.frames]


def _key(row: StackRow) -> _Key:
    """The offsets of unnamed frames change from build to build."""
    return tuple(re.sub(r"\+0x[0-9a-f]+$", "", frame) for frame in row.frames or ()), row.syscall


def _means(function: Function) -> dict[_Key, Fraction]:
    counts = Counter[_Key]()
    for row in _rows(function):
        counts[_key(row)] += row.count
    return {key: Fraction(count, function.calls) for key, count in counts.items()}


def _describe(row: StackRow) -> str:
    """Under Python code, the native frames say little that the syscall's name does not."""
    names, sources = row.frames or [], row.sources or []
    frames = [
        f"{name} ({', '.join(sources[depth])})" if depth < len(sources) and sources[depth] else name
        for depth, name in enumerate(names)
    ]
    frames = [frame for frame in frames if frame.startswith("py:")] or frames
    if len(frames) > _FIRST_FRAMES + _LAST_FRAMES + 1:
        frames[_FIRST_FRAMES:-_LAST_FRAMES] = ["..."]
    commands = f" in {', '.join(row.commands)}" if row.commands else ""
    return printable(f"{row.count} x {row.syscall}{commands} from {' > '.join(frames)}")
