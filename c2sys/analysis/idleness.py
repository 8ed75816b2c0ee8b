"""The rules that tell a thread with nothing to do from one whose work is held up.

Some kinds of wait always hold work up. For the others, a thread is taken to run a loop: it waits for a job near the
top, and whatever it waits for further in is part of a job. The main thread of a command has no such loop.
"""

import enum
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile

from c2sys.records import Stack
from c2sys.report.standing import PYTHON, Standing, is_unnamed, standing, takes_a_lock
from c2sys.syscalls.files import OPENS, File
from c2sys.syscalls.results import READS, WRITES


class Kind(enum.Enum):
    """Says what a syscall is to a thread's loop."""

    # It waits in the middle of a job, wherever it is made.
    HOLD_UP = enum.auto()
    # It waits for a job, unless a poll has done that.
    ARRIVAL = enum.auto()
    # These can be either. An event is a condition, a semaphore, a join, or data in a pipe.
    POLL = enum.auto()
    EVENT = enum.auto()
    SLEEP = enum.auto()
    CHILD = enum.auto()
    # These have not waited, but show what a part of the code is for.
    READ = enum.auto()
    WRITE = enum.auto()
    OPEN = enum.auto()


_SYSCALLS_BY_KIND = {
    Kind.HOLD_UP: "connect flock mq_timedsend msgsnd sendmmsg vfork",
    Kind.ARRIVAL: "accept accept4 mq_timedreceive msgrcv pause recvmmsg rt_sigsuspend rt_sigtimedwait",
    Kind.POLL: "epoll_pwait epoll_pwait2 epoll_wait poll ppoll pselect6 select io_getevents io_pgetevents "
    "io_uring_enter",
    Kind.EVENT: "futex futex_wait futex_waitv restart_syscall semop semtimedop",
    Kind.SLEEP: "clock_nanosleep nanosleep sched_yield",
    Kind.CHILD: "wait4 waitid",
}
_WAITING = {name: kind for kind, names in _SYSCALLS_BY_KIND.items() for name in names.split()}
_QUICK = dict.fromkeys(READS, Kind.READ) | dict.fromkeys(WRITES, Kind.WRITE) | dict.fromkeys(OPENS, Kind.OPEN)
_PAUSES = (Kind.SLEEP, Kind.CHILD)

_MAIN_THREAD, _CLOSURES = ("main",), ("closures",)
_BEGINS_MAIN = re.compile(r"_start$|_*libc_start_|runtime\.main$")
# Threads of many kinds begin in one of these.
_BEGINS_THREADS = re.compile(
    r"thread\W?_?(start|entry|proxy|wrapper|shim|run\b)|(start|spawn|launch)_?thread|trampoline|^start$", re.IGNORECASE
)
# The body of a thread, if it is a closure, is compiled into one of these. All such threads then look alike.
_RUNS_A_CLOSURE = re.compile(r"::_M_run$|__rust_begin_short_backtrace|std::__1::__thread_proxy")
_RUST_MAIN = re.compile(r"\w+::main$")
_WAKES = re.compile(r"cond_(signal|broadcast)|unlock(?!ed)|sem_post|futex_?wake|notify_(one|all)", re.IGNORECASE)
_RECEIVES = re.compile(r"::mp[sm]c::.*recv")
_AWAITS_A_CONDITION = re.compile(r"Condition(Object)?\.a?wait|Queue\.(get|take)|Thread\.join$|threading\._shutdown$")
# A lock is taken within so many frames of its syscall.
_LOCK_FRAMES = 8
# Threads that share the helper in which they begin part ways within so many frames.
_DEEPEST_BODY = 4
# A loop's own wait is among the outermost, and comes back with the jobs or else takes a fair share of the time.
_MOST_CANDIDATES = 16
_MOST_WAITS_PER_JOB = 20
_FAIR_SHARE = 0.1
# A thread that lives in one function is seen to wait there for this much less than its process's life, or more.
_UNSEEN_SHARE, _EXCESS_SHARE = 0.25, 0.05
# So many jobs tell whether a syscall is made once for each. Waiting for a job may take two.
_ENOUGH_JOBS, _LEAST_PER_WAIT, _MOST_PER_WAIT = 10, 0.45, 1.1


def kind_of(syscall: str, is_wait: bool, file: File | None) -> Kind | None:
    """Return what a syscall is, as far as that shows without its stack. `file` is what a transfer has waited on."""
    if syscall in _WAITING or not is_wait:
        return _WAITING.get(syscall) or _QUICK.get(syscall)
    if syscall in WRITES or syscall.startswith("sendfile"):
        return Kind.HOLD_UP
    if file and (file.listener or file.path.startswith("/dev/")):
        return Kind.ARRIVAL
    return Kind.HOLD_UP if file and file.endpoint else Kind.EVENT


@dataclass(eq=False)
class Place:
    """Sums the syscalls of one kind that one process made from one stack."""

    stack: Stack
    syscall: str
    kind: Kind
    count: int = 0
    time_ns: int = 0
    waits: int = 0
    wait_ns: int = 0
    # The time of waits that had not ended, which are in none of those sums.
    open_ns: int = 0
    # The program's own frames, once the process is judged.
    path: tuple[str, ...] = ()

    @property
    def has_waited(self) -> bool:
        return bool(self.waits or self.open_ns)


@dataclass
class Process:
    """Holds what is known of one process's part in the run."""

    # It was started by an exec while c2sys watched, and so has a job from the start.
    is_command: bool = False
    serves: bool = False
    connects: bool = False
    # It has other threads, or has started processes, for which it may be waiting.
    has_helpers: bool = False
    life_ns: int = 0
    places: dict[tuple[Stack, str, Kind], Place] = field(default_factory=dict)


def idle_places(process: Process) -> Iterator[Place]:
    """Yield the places at which a process has waited with nothing to do."""
    if not any(place.has_waited for place in process.places.values()):
        return
    threads = defaultdict(list)
    for place in process.places.values():
        root, place.path = _root_and_path(place.stack)
        place.kind = Kind.HOLD_UP if _is_for_a_lock(place) or _is_for_the_gil(place) else place.kind
        threads[root].append(place)
    for root, places in threads.items():
        yield from _idle_among(places, root, process)


def _idle_among(places: list[Place], root: tuple[str, ...], process: Process) -> list[Place]:
    loop, idle = _Loop(places, root, process.life_ns), []
    for place in [place for place in places if place.has_waited]:
        verdict = _holds_main_thread_up(place, process) if root == _MAIN_THREAD else None
        if not (loop.is_held_up_at(place) if verdict is None else verdict):
            idle.append(place)
    # A Python thread needs the GIL even to go back to sleep.
    paths = {place.path for place in idle}
    # Rust's workers share a channel behind a lock, which the first holds while it waits for a job.
    receiving = {place.path for place in idle if any(map(_RECEIVES.search, place.stack.names))}
    return idle + [
        place
        for place in places
        if place.has_waited and place.kind is Kind.HOLD_UP and place.syscall == "futex" and place.path in paths
        if _is_for_the_gil(place) or place.path in receiving
    ]


def _root_and_path(stack: Stack) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return what tells the kinds of thread apart, and the program's own frames after the start of a thread."""
    names = stack.names
    start = max((index + 1 for index, name in enumerate(names[:4]) if _BEGINS_MAIN.match(name)), default=0)
    known = [(each.name, standing(each.name, each.function and each.function.module)) for each in stack.frames[start:]]
    path = tuple(name for name, whose in known if whose is Standing.OWN)
    if start:
        return _MAIN_THREAD, path[1:] if any(map(_RUST_MAIN.match, path[1:2])) else path
    if any(_RUNS_A_CLOSURE.search(name) for name, _ in takewhile(lambda each: each[1] is not Standing.OWN, known)):
        return _CLOSURES, path
    if all(map(is_unnamed, names)):  # The C library is linked in, and takes two frames to start a thread.
        return names[:3], path
    roots = (name for name, whose in known if whose is not Standing.RUNTIME and not _BEGINS_THREADS.search(name))
    return ("thread", next(roots, "")), path


def _is_for_a_lock(place: Place) -> bool:
    """Say whether it takes a lock, or gives one up, which looks like a wait when the woken thread takes the CPU."""
    if not place.path or place.kind not in (Kind.POLL, Kind.EVENT, Kind.SLEEP):
        return False
    names = place.stack.names[-_LOCK_FRAMES:]
    if any(map(_AWAITS_A_CONDITION.search, names)):
        return False
    return any(map(takes_a_lock, names)) or (place.kind is Kind.EVENT and any(map(_WAKES.search, names[-3:])))


def _is_for_the_gil(place: Place) -> bool:
    """Python's own locks are semaphores, and it has no other use for a condition."""
    is_in_python = bool(place.path) and place.path[-1].startswith(PYTHON)
    return is_in_python and "pthread_cond_timedwait" in place.stack.names[-4:]


def _holds_main_thread_up(place: Place, process: Process) -> bool | None:
    """Judge a wait of the main thread, or leave that to its loop. Helpers are traced, so their time counts already."""
    if place.kind in _PAUSES and process.has_helpers and len(place.path) <= 1:
        return False
    if not process.is_command or process.serves or (process.has_helpers and not place.count):
        return None
    if place.kind is Kind.SLEEP and place.waits > 1 and len(place.path) <= 1:
        return False  # Main itself sets the pace of a loop.
    if place.kind is Kind.CHILD:
        return False
    is_alone = not (process.has_helpers or place.syscall.startswith("epoll"))
    return True if place.kind is Kind.SLEEP or (place.kind is Kind.POLL and (process.connects or is_alone)) else None


class _Loop:
    """Judges the waits of the threads that begin in one function, by where else those get their jobs."""

    def __init__(self, places: list[Place], root: tuple[str, ...], life_ns: int) -> None:
        self._root, self._life_ns = root, life_ns
        self._below: dict[tuple[str, ...], list[Place]] = defaultdict(list)
        for place in places:
            for depth in range(1, min(len(place.path), _DEEPEST_BODY) + 1):
                self._below[place.path[:depth]].append(place)
        opening = {place.path[:2] for place in places if place.kind is Kind.OPEN}
        sources = [
            place
            for place in places
            if place.kind not in (Kind.HOLD_UP, Kind.WRITE, Kind.OPEN)
            and (place.kind is not Kind.READ or place.path[:2] not in opening)
            and place.count
            and (place.waits or place.kind in (Kind.ARRIVAL, Kind.POLL, Kind.READ))
        ]
        self._sources = sorted(sources, key=lambda place: (len(place.path), -place.count))[:_MOST_CANDIDATES]
        writing = [place.path for place in places if place.syscall in WRITES]
        self._writers = {path[:depth] for path in writing for depth in range(1, len(path) + 1)}

    def is_held_up_at(self, wait: Place) -> bool:
        if not wait.count:  # It has never ended. Most such threads have had no job, so only a clear case counts.
            awaits_reply = wait.path[: max(len(wait.path) - 1, 1)] in self._writers
            return wait.kind is Kind.HOLD_UP and (wait.syscall not in READS or awaits_reply)
        if wait.kind is Kind.HOLD_UP or not wait.path:
            return wait.kind is Kind.HOLD_UP
        if wait.kind is Kind.ARRIVAL:
            polls = [source for source in self._sources if source.kind is Kind.POLL and source.count > 1]
            return wait.syscall in READS and any(len(poll.path) < len(wait.path) for poll in polls)
        is_inside = self._is_pause_in_a_job if wait.kind in _PAUSES else self._is_wait_in_a_job
        outer = (source for source in self._sources if source is not wait and is_inside(wait, source))
        return any(not self._are_of_two_kinds(wait, source) for source in outer)

    def _are_of_two_kinds(self, wait: Place, source: Place) -> bool:
        """Say whether two places lie in different kinds of thread, which only begin alike."""
        depth = _shared(wait.path, source.path)
        body = self._below.get(wait.path[: depth + 1]) if len(wait.path) > depth else [wait]
        if not body or self._root == _MAIN_THREAD:
            return False
        does_its_own_jobs = len(source.path) > depth and source.path[: depth + 1] in self._writers
        if self._root == _CLOSURES and all("{{closure}}" in name for name in wait.path[:depth]):
            return does_its_own_jobs or self._is_a_threads_life(body, source)
        return does_its_own_jobs and self._is_a_threads_life(body, source)

    def _is_a_threads_life(self, body: list[Place], source: Place) -> bool:
        """Say whether these places take all the time of some threads, and keep no step with the jobs from `source`."""
        steps = (place.count / source.count for place in body if source.count >= _ENOUGH_JOBS)
        if not self._life_ns or any(_LEAST_PER_WAIT <= each <= _MOST_PER_WAIT for each in steps):
            return False
        lives = sum(place.time_ns + place.open_ns for place in body) / self._life_ns
        threads = max(math.ceil(lives - _EXCESS_SHARE), 1)
        # An attach misses the wait that is under way.
        missed = max(place.wait_ns / max(place.waits, 1) for place in body) / self._life_ns
        return threads - lives <= _UNSEEN_SHARE + threads * missed

    @staticmethod
    def _is_pause_in_a_job(pause: Place, source: Place) -> bool:
        """Say whether a thread that gets its jobs at `source` would make this pause only for a job."""
        if source.count < 2 and source.wait_ns < _FAIR_SHARE * pause.wait_ns:
            return False
        if source.kind in _PAUSES:
            return pause.kind is Kind.SLEEP and len(source.path) < len(pause.path)
        is_sure = source.kind in (Kind.ARRIVAL, Kind.EVENT) or source.syscall.startswith("epoll")
        if _leads_to(pause.path, source.path):  # The loop itself pauses, as a housekeeper's does.
            return is_sure and pause.path == source.path
        return is_sure or len(source.path) <= len(pause.path)

    def _is_wait_in_a_job(self, wait: Place, source: Place) -> bool:
        """Say the same of a wait that could itself be where the jobs come from."""
        recurs = source.count >= max(2, wait.waits // _MOST_WAITS_PER_JOB)
        if len(source.path) >= len(wait.path) or not (recurs or source.wait_ns >= _FAIR_SHARE * wait.wait_ns):
            return False
        if source.kind in (Kind.ARRIVAL, Kind.READ):
            # A poll for the very descriptor that is then read lies in a helper that does nothing else.
            return source.kind is Kind.ARRIVAL and wait.path[: _shared(wait.path, source.path) + 1] in self._writers
        if wait.syscall.startswith("epoll"):
            return source.syscall.startswith("epoll") or (source.kind is Kind.EVENT and recurs)
        return source.kind not in _PAUSES or (recurs and _leads_to(source.path, wait.path))


def _leads_to(outer: tuple[str, ...], inner: tuple[str, ...]) -> bool:
    return inner[: len(outer)] == outer


def _shared(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    pairs = list(zip(first, second, strict=False))
    return next((index for index, (one, other) in enumerate(pairs) if one != other), len(pairs))
