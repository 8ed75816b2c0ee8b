"""Which frames of a stack tell a user where a call was: the caller of a syscall, or the function that was busy."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from c2sys.report.model import INCOMPLETE_STACK, RECURSION, SampleRow
from c2sys.report.standing import PYTHON, Standing, is_unnamed, standing

_NEARLY_ALL = 0.9
# A function with such a name says how a thread waited or synced, and only its callers say why.
_HELPER = re.compile(r"wait|sleep|poll|latch|futex|sema|park|cond_?var|f(data)?sync|syscall", re.IGNORECASE)


class Busy(NamedTuple):
    """The frames that nearly all samples share, from the traced function in, and the commonest innermost frame."""

    shared: list[str]
    hottest: str


def callers(frames: Sequence[str]) -> list[str]:
    """Name the caller of a syscall's wrapper. If that is a helper, its callers come first, from one that is none."""
    known = _known(frames[:-1] or frames)
    first = len(known) - 1
    while first > 1 and _HELPER.search(known[first].partition("(")[0].rpartition("::")[2]):
        first -= 1
    return known[first:]


def busy(samples: Sequence[SampleRow]) -> Busy | None:
    rows = [row for row in samples if row.frames and row.count]
    leaves: Counter[str] = Counter()
    for row in rows:
        leaves[next(filter(_is_named, reversed(row.frames[1:])), row.frames[-1])] += row.count
    if not leaves:
        return None
    return Busy(_shared_frames([(_known(row.frames), row.count) for row in rows]), leaves.most_common(1)[0][0])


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


def without_wrappers(frames: Sequence[str]) -> list[str]:
    """Drop the native frames of the C library and of runtimes that lie between the program and the syscall."""
    kept = list(frames[:-1])
    while kept and not kept[-1].startswith(PYTHON) and _is_runtime(kept[-1]):
        kept.pop()
    return kept


def _known(frames: Sequence[str]) -> list[str]:
    """Keep the first frame, which is the traced function's, and those that a user would know.

    Where the program's frames have no names, its innermost one stays, since that works as a FUNC.
    """
    python = [name for name in frames[1:] if name.startswith(PYTHON)]
    if python or frames[0].startswith(PYTHON):
        return [frames[0], *python]
    own = [name for name in frames[1:] if name not in (INCOMPLETE_STACK, RECURSION) and not _is_runtime(name)]
    return [frames[0], *(list(filter(_is_named, own)) or own[-1:])]


def _is_named(frame: str) -> bool:
    return not is_unnamed(frame) and frame not in (INCOMPLETE_STACK, RECURSION)


def _is_runtime(frame: str) -> bool:
    return standing(frame, frame.rpartition("+0x")[0]) is Standing.RUNTIME
