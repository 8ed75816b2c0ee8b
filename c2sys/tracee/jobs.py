"""Long work, done a slice at a time so that no stopped thread waits for all of it."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from time import monotonic_ns
from typing import TypeAlias

from c2sys.base.units import MILLISECOND
from c2sys.linux import ptrace

# A generator that yields wherever stops may be served. Anything may have changed by the time it goes on.
Steps: TypeAlias = Iterator[None]

SLICE = MILLISECOND
# Spaces are attached to and let go one by one. Neither one of them, nor the stops between two, take longer than this.
TURN = 10 * MILLISECOND


def advance(steps: Steps, slices: int = 1) -> bool:
    """Work for a moment, and say whether that was the end."""
    end = monotonic_ns() + slices * SLICE
    return not any(monotonic_ns() >= end for _ in steps)


def finish(steps: Steps) -> None:
    """Do all the rest at once."""
    for _ in steps:
        pass


class Jobs:
    """Queues the work that is waiting. The tracer takes turns between it and the stops."""

    def __init__(self) -> None:
        self._waiting: deque[Steps] = deque()

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add(self, steps: Steps) -> None:
        self._waiting.append(steps)

    def start(self, steps: Steps) -> None:
        """Do the first slice of a job now, and queue the rest if there is any."""
        if not advance(steps):
            self.add(steps)

    def work(self) -> None:
        if self._waiting:
            with suppress(ptrace.Vanished):
                self.start(self._waiting.popleft())
