"""Measuring what a stop costs the thread, during the run and on that thread.

A thread that is interrupted just before it is resumed stops again without running any of its code.
The time from the resume to the sight of that stop is pure tracing.
"""

from collections import deque

from c2sys.engines.following.tasks import Tasks

_FIRST_PROBES = 8
_STOPS_PER_PROBE = 64
_MOST_AT_ONCE = 16
_REMEMBERED = 32


class RoundTrips:
    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._samples: deque[int] = deque(maxlen=_REMEMBERED)
        self.stops = _FIRST_PROBES * _STOPS_PER_PROBE

    def take_due(self) -> int:
        """How many probes to make now."""
        due, self.stops = divmod(self.stops, _STOPS_PER_PROBE)
        return min(due, _MOST_AT_ONCE)

    def record(self, nanoseconds: int) -> None:
        """A mean, since a call's delay is a sum of stops; trimmed, since one preemption would swamp it."""
        self._samples.append(nanoseconds)
        ordered = sorted(self._samples)
        kept = ordered[len(ordered) // 8 : len(ordered) - (len(ordered) + 2) // 4]
        self._tasks.round_trip = sum(kept) // len(kept)
