"""Which other threads have run during a block. One that a pool had started before is no news to the tracer."""

import sys
import threading
from contextlib import suppress
from functools import partial
from posix import listdir  # Tests often replace the functions of os.
from time import clock_gettime_ns
from types import FrameType

from c2sys.base.unpatched import thread_id

# The packages whose threads serve pytest or c2sys.
_OF_THE_RUNNER = ("execnet", "xdist", "pytest_timeout", "pytest_rerunfailures", "c2sys")
# The low bits of the id of a thread's CPU clock.
_THREAD_CLOCK = 6
_list_threads = partial(listdir, "/proc/self/task")


def cpu_times() -> dict[int, int]:
    """Return the CPU time of each thread but the calling one."""
    times = {}
    with suppress(OSError):
        for tid in set(map(int, _list_threads())) - {thread_id()}:
            with suppress(OSError):
                times[tid] = clock_gettime_ns(~tid << 3 | _THREAD_CLOCK)
    return times


def have_run(before: dict[int, int]) -> list[str]:
    """Name the threads that have run since. Only those that Python's `threading` has started are known."""
    if not before:
        return []
    now, frames = cpu_times(), sys._current_frames()
    return [
        thread.name
        for thread in threading.enumerate()
        if (tid := thread.native_id) in before
        and now.get(tid) != before[tid]
        and not _serves_the_runner(frames.get(thread.ident or 0))
    ]


def _serves_the_runner(frame: FrameType | None) -> bool:
    """Go by the function with which the thread began."""
    packages = []
    while frame:
        packages.append(str(frame.f_globals.get("__name__")).partition(".")[0])
        frame = frame.f_back
    return next((each for each in reversed(packages) if each != "threading"), "") in _OF_THE_RUNNER
