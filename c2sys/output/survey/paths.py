"""A survey's stacks and samples as one list, each with the time by which it is ranked."""

from collections.abc import Iterator
from dataclasses import dataclass

from c2sys.base.units import MILLISECOND
from c2sys.engines.catalog import PTRACE
from c2sys.output.call_tree import OTHER
from c2sys.output.shares import OWN_CODE
from c2sys.output.survey.own_frames import OwnFrames, OwnStack
from c2sys.report.model import Run, StackRow, Survey, SyscallTotal
from c2sys.syscalls.waits import SHORTEST_WAIT

# So that counts decide where times are alike, a path with all the syscalls weighs this much more than its time.
_TIME_FOR_COUNTS, _SHARE_FOR_COUNTS = 40 * MILLISECOND, 0.25
# The ptrace engine's stops are most of a quick syscall's time, and vary widely.
_TIME_FOR_STOPPED_COUNTS = 100 * MILLISECOND
# Every engine stops a thread in these for far longer than they take, so their time is no function's. It stops in a fork
# too, but that can be a true stall.
MOSTLY_TRACING = frozenset({"clone3", "execve", "execveat", "rt_sigreturn", "vfork"})
_UNKNOWN = OwnStack((OTHER,), None, None)


@dataclass(eq=False)
class Path:
    """Holds the syscalls of one kind from one stack, or the samples on one."""

    whole: list[str] | None
    own: OwnStack
    # The name of a syscall, or OWN_CODE.
    activity: str
    syscall_count: int
    # The time of work, and of waits that held work up. `blocked_ns` is the part that was the latter.
    time_ns: int
    blocked_ns: int = 0
    idle_ns: int = 0
    sources: list[list[str]] | None = None
    # How many were still under way at the end, which `syscall_count` leaves out.
    open_waits: int = 0
    weight: int = 0

    @property
    def is_sampled(self) -> bool:
        return self.activity == OWN_CODE


def idle_time(row: StackRow | SyscallTotal, survey: Survey) -> int:
    """A report that does not tell one kind of wait from the other is ranked by its work alone."""
    return min(row.wait_ns if survey.idle_ns is None else row.idle_ns, row.time_ns)


def has_stops(runs: list[Run]) -> bool:
    return any(PTRACE in (run.engines or [run.engine]) for run in runs)


def paths_of(survey: Survey, frames: OwnFrames, runs: list[Run]) -> list[Path]:
    """Whoever picks syscalls with -e or -P asks about those, so the samples are then left out."""
    paths = [*_of_syscalls(survey, frames), *_of_open_waits(survey, frames)]
    if not any(run.options.syscalls or run.options.paths for run in runs):
        paths += [
            Path(row.frames, frames.of(row.frames) if row.frames else _UNKNOWN, OWN_CODE, 0, row.time_ns)
            for row in survey.samples or ()
        ]
    for_counts = _TIME_FOR_STOPPED_COUNTS if has_stops(runs) else _TIME_FOR_COUNTS
    for path in paths:
        share = 0 if path.idle_ns > path.time_ns else path.syscall_count / (survey.syscall_count or 1)
        path.weight = path.time_ns + round(share * (for_counts + _SHARE_FOR_COUNTS * path.time_ns))
    return paths


def _of_syscalls(survey: Survey, frames: OwnFrames) -> Iterator[Path]:
    for row in survey.stacks:
        idle = idle_time(row, survey)
        own = frames.of(row.frames) if row.frames else _UNKNOWN
        # A quick transfer that now and then loses its CPU looks like a wait too.
        blocked = max(min(row.wait_ns, row.time_ns) - idle, 0) if row.time_ns > SHORTEST_WAIT * row.count else 0
        time_ns = 0 if row.syscall in MOSTLY_TRACING else row.time_ns - idle
        yield Path(row.frames, own, row.syscall or OTHER, row.count, time_ns, min(blocked, time_ns), idle, row.sources)


def _of_open_waits(survey: Survey, frames: OwnFrames) -> Iterator[Path]:
    for row in survey.open_waits or ():
        if row.frames and row.syscall:
            time_ns = max(row.time_ns - row.idle_ns, 0)
            blocked = min(max(row.wait_ns - row.idle_ns, 0), time_ns)
            own = frames.of(row.frames)
            yield Path(row.frames, own, row.syscall, 0, time_ns, blocked, row.idle_ns, open_waits=row.count)
