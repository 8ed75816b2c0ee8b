"""Which one function each path of a survey is charged to: the one that it would be best to trace for it."""

from collections import Counter

from c2sys.output.survey.own_frames import IMPORT
from c2sys.output.survey.paths import Path
from c2sys.report.standing import is_unnamed, takes_a_lock

# One call of a callee is taken to span a stretch of own code if it has this share of the samples. A callee that calls
# nothing may well be called in a loop, and so needs more.
_SPANS, _LEAF_SPANS = 0.85, 0.97
# An allocator makes these in the middle of any stretch.
_INCIDENTAL = frozenset({"brk", "futex", "madvise", "mmap", "mprotect", "mremap", "munmap", "rt_sigreturn"})
# A function is also where threads are idle if that takes this share of its time.
_NOTABLE_IDLENESS = 0.2
_LOCK_FRAMES = 6

Frames = tuple[str, ...]


class Charging:
    """Finds the frames that a path is charged to. The last is the function, and those after it are mere detail."""

    def __init__(self, paths: list[Path]) -> None:
        self._time: Counter[str] = Counter()
        self._weight: Counter[str] = Counter()
        self._idle: Counter[str] = Counter()
        # By their frames: the samples' time from there in, and at that very place.
        self._sampled: Counter[Frames] = Counter()
        self._sampled_itself: Counter[Frames] = Counter()
        # The places under which syscalls are made, and those under which a thread waits for its jobs.
        self._with_syscalls: set[Frames] = set()
        self._endless: set[Frames] = {()}
        for path in paths:
            self._add(path)

    def _add(self, path: Path) -> None:
        frames = path.own.frames
        for name in set(frames):
            self._time[name] += path.time_ns
            self._weight[name] += path.weight
            self._idle[name] += path.idle_ns
        outer = [frames[:depth] for depth in range(1, len(frames) + 1)]
        if path.is_sampled:
            self._sampled.update(dict.fromkeys(outer, path.time_ns))
            self._sampled_itself[frames] += path.time_ns
        elif path.activity not in _INCIDENTAL:
            self._with_syscalls.update(outer)
        if path.idle_ns > path.time_ns:
            self._endless.update(outer)

    def is_mostly_idle(self, name: str) -> bool:
        return self._idle[name] > self._time[name]

    def frames(self, path: Path) -> Frames:
        frames = path.own.frames
        if path.is_sampled:
            frames = self._spanning(frames)
        elif 2 * path.blocked_ns > path.time_ns:
            frames = self._reason_for_waiting(frames)
        return self._named(_outermost_import(frames))

    def _spanning(self, frames: Frames) -> Frames:
        """Go in for as long as the callee has stretches of its own, and is not just a step in its caller's."""
        for depth in range(1, len(frames)):
            caller, callee = frames[:depth], frames[: depth + 1]
            is_leaf = 2 * self._sampled_itself[callee] > self._sampled[callee]
            spans = self._sampled[callee] >= (_LEAF_SPANS if is_leaf else _SPANS) * self._sampled[caller]
            if not (spans or caller in self._endless or (caller in self._with_syscalls and not is_leaf)):
                return caller
        return frames

    def _reason_for_waiting(self, frames: Frames) -> Frames:
        """Go out to what takes the lock, or else past the helpers through which idle threads wait too."""
        depths = range(len(frames), 0, -1)
        locking = [depth for depth in depths[:_LOCK_FRAMES] if takes_a_lock(frames[depth - 1])]
        busy = [at for at in depths if self._idle[frames[at - 1]] <= _NOTABLE_IDLENESS * self._time[frames[at - 1]]]
        return frames[: next(iter([depth for depth in locking if depth in busy] or busy), len(frames))]

    def _named(self, frames: Frames) -> Frames:
        """A function with no name gives way to the nearest caller that has one, if it is the most of that."""
        depth = next((at for at in range(len(frames), 0, -1) if not is_unnamed(frames[at - 1])), 0)
        if depth and 2 * self._weight[frames[-1]] > self._weight[frames[depth - 1]]:
            return frames if frames[:depth] in self._endless else frames[:depth]
        return frames


def _outermost_import(frames: Frames) -> Frames:
    """What a module imports is a part of importing it."""
    while len(frames) > 1 and frames[-1].startswith(IMPORT) and frames[-2].startswith(IMPORT):
        frames = frames[:-1]
    return frames
