"""Taking hold of running processes, which may fork, exec, load libraries or end at any moment of it."""

import errno
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from time import monotonic_ns, sleep

from c2sys.base.debug import log
from c2sys.base.resources import raise_if_shortage
from c2sys.base.units import SECOND
from c2sys.errors import AttachError
from c2sys.linux import libc, procfs, ptrace
from c2sys.linux.memory import Memory
from c2sys.lookup.search import Search
from c2sys.lookup.watches import python_watches_in
from c2sys.report.warnings import Code, Warnings
from c2sys.symbols.modules import Module
from c2sys.tracee.detach import Progress, asleep_at
from c2sys.tracee.dispatch import Dispatcher
from c2sys.tracee.inspection import expect_exit
from c2sys.tracee.jobs import TURN, Steps, advance
from c2sys.tracee.libraries import is_permanent
from c2sys.tracee.refusals import foreign_program, refusal
from c2sys.tracee.tasks import Life, Space, Thread
from c2sys.tracee.waiting import Waiter

_STUCK_AFTER = 10 * SECOND
_MOST_LOOKS, _MOST_GENERATIONS = 20, 5
_SECONDS_BETWEEN_LOOKS, _SECONDS_BETWEEN_PREVIEWS = 0.002, 0.02
_KCMP_VM = 1
# Among a thread's statistics: where its code and its stack start. Only its forks have the same ones.
_LAYOUT = slice(23, 26)


def open_memory(pid: int) -> Memory:
    """Open the memory of a process that can be traced, or raise. That takes the same permission as ptrace."""
    tid, memory = _steady_thread(pid)
    problem = foreign_program(tid)
    if problem or procfs.status(tid).get("TracerPid", "0") not in ("0", str(threading.get_native_id())):
        memory.close()
        raise AttachError(f"cannot attach to {pid}: it {problem}") if problem else refusal(pid, tid)
    return memory


def _steady_thread(pid: int) -> tuple[int, Memory]:
    """Find a live thread and open its memory. Mid-exec, a process briefly shows no live thread or no mappings."""
    looks = 0
    deadline = monotonic_ns() + _STUCK_AFTER
    while looks < _MOST_LOOKS and monotonic_ns() < deadline:
        tid = procfs.live_thread(pid)
        try:
            if procfs.read(f"/proc/{tid}/maps"):
                return tid, Memory(tid)
        except OSError as error:
            raise_if_shortage(error)
        looks += not _is_in_transit(pid, tid)
        sleep(_SECONDS_BETWEEN_LOOKS)
    raise refusal(pid, tid)


def _is_in_transit(pid: int, tid: int) -> bool:
    """Say whether the thread is ending, and the process has not. On a busy machine that may last for long."""
    return procfs.is_ending(tid) and not all(map(procfs.is_dead, procfs.threads(pid)))


def _choose_targets(asked: tuple[int, ...]) -> list[int]:
    """Return the processes that were asked for, or raise. A thread's id stands for its process."""
    targets = list(dict.fromkeys(int(procfs.status(pid).get("Tgid", pid)) for pid in asked))
    for pid in targets:
        open_memory(pid).close()
    return targets


def _more_descendants(known: list[int], warnings: Warnings) -> list[int]:
    """Return the descendants of these that are not among them, are not traced yet, and can be."""
    found = []
    for pid in procfs.descendants(known):
        is_ours = procfs.status(pid).get("TracerPid") == str(threading.get_native_id())
        if is_ours or pid in (os.getpid(), os.getppid()) or procfs.is_dead(procfs.live_thread(pid)):
            continue
        try:
            open_memory(pid).close()
            found.append(pid)
        except AttachError as error:
            if not procfs.is_dead(pid):
                warnings.add(Code.UNTRACED, str(error))
    return found


class Attacher:
    """Seizes every thread that runs in the targets' memory without stopping any, and then has each space probed."""

    def __init__(self, targets: Dispatcher, waiter: Waiter, serve: Callable[[], bool]) -> None:
        """Keep what an attach needs. `serve` handles stops for a moment, and says whether to go on."""
        self._targets = targets
        self._tasks = targets.tasks
        self._family = targets.family
        self._waiter = waiter
        self._serve = serve

    def attach(self, asked: tuple[int, ...], children: bool, search: Search) -> None:
        """Attach to these processes, and return once the probes are in, but for those that wait for a busy loader."""
        pids = _choose_targets(asked)
        pids += _more_descendants(pids, self._targets.warnings) if children else []
        self._refuse_missing(pids, asked, search)
        goes_on = self._seize_family(pids) if children else self._seize_all(pids)
        while goes_on and (self._tasks.jobs or self._unprobed_spaces()):
            if not self._tasks.jobs:
                self._begin_next()
            goes_on = self._serve()

    def _refuse_missing(self, pids: list[int], asked: tuple[int, ...], search: Search) -> None:
        """Raise if a FUNC is nowhere. A look at a process in exec or in its loader misses some, so two must agree."""
        problems = self._targets.libraries.files.problems
        last = None
        for _ in range(_MOST_LOOKS):
            seen = [self._preview(pid, is_needed=pid in asked) for pid in pids]
            if all(map(search.may_yet_appear, search.missing())):
                return
            if seen == last and ([] not in seen or problems):
                raise search.error(problems)
            last = seen
            sleep(_SECONDS_BETWEEN_PREVIEWS)

    def _preview(self, pid: int, is_needed: bool) -> list[tuple[str, int]] | None:
        try:
            with closing(open_memory(pid)) as memory:
                return self._targets.libraries.preview(pid, memory)
        except AttachError:
            if is_needed:
                raise
        return None

    def _unprobed_spaces(self) -> list[Space]:
        return [space for space in self._tasks.spaces if not (space.is_leaving or self._family.is_instrumented(space))]

    def _begin_next(self) -> None:
        """Start to probe one more space. If many threads were stopped at once, the last would wait for the rest."""
        borrower = self._targets.borrower
        now = monotonic_ns()
        for space, request in borrower.requests.items():
            if now > request.since + _STUCK_AFTER and space.processes:
                raise _stuck(space.processes[0].pid)
        waiting = [space for space in self._unprobed_spaces() if space not in borrower.requests]
        if waiting and all(now > request.since + TURN for request in borrower.requests.values()):
            self._begin(waiting[0])

    def _begin(self, space: Space) -> None:
        engine = self._family.instrumenter
        needs_memory = engine.needs_stopped_thread or self._targets.libraries.python.is_wanted
        if needs_memory or (engine.uses_traps and self._targets.sigtrap.must_learn_first(space)):
            places = self._targets.libraries.places_to_probe(space)
            entries = [address for module in places if is_permanent(module) for address in places[module]]
            self._targets.borrower.ask(space, partial(self._instrument, space, places), entries)
            self._targets.borrower.tick(monotonic_ns())
        else:
            self._instrument(space, {}, None)

    def _instrument(self, space: Space, places: dict[Module, list[int]], stopped: Thread | None) -> None:
        """Do what needs the stopped thread. The probes are written once it runs again."""
        if stopped and self._family.instrumenter.uses_traps:
            self._targets.sigtrap.learn_handler(stopped)
        self._family.instrument(space, stopped)
        needs = {module: len(addresses) for module, addresses in places.items()}
        if hook := stopped and self._targets.libraries.python.map(stopped, list(places)):
            needs |= {
                module: needs.get(module, 0) + len(python_watches_in(module.binary)) for module in (*places, hook)
            }
        self._family.probes[space].make_room(needs)
        if stopped and (any(needs.values()) or space.is_surveyed):
            expect_exit(stopped, has_functions=True)
        self._tasks.jobs.add(_while_traced(space, self._targets.libraries.begin(space)))

    def _seize_family(self, pids: list[int]) -> bool:
        """Seize these, and the descendants that were born before their parents were seized. Say whether to go on."""
        late = _more_descendants(pids, self._targets.warnings)
        for pid in late:
            self._preview(pid, is_needed=False)
        known = fresh = pids + late
        for _ in range(_MOST_GENERATIONS):
            if not self._seize_all(fresh):
                return False
            if not (fresh := _more_descendants(known, self._targets.warnings)):
                break
            known = known + fresh
        return True

    def _seize_all(self, pids: list[int]) -> bool:
        """Seize every thread, and say whether to go on.

        A clone that began before its thread was seized makes an untraced child, so this repeats until none comes.
        """
        settled: set[Thread] = set()
        while True:
            for pid in pids:
                self._drop_vanished(pid)
                self.seize(pid)
            self._seize_sharers()
            fresh = [thread for thread in self._tasks.threads.values() if thread not in settled]
            if all(thread.resumed_at for thread in fresh) and not any(map(self._is_missing, pids)):
                break
            settled.update(fresh)
            if not self._wait_out_clones(fresh):
                return False
        for space in self._tasks.spaces:
            if tid := space.live_thread():
                self._family.refresh_memory(space, tid)
        return True

    def seize(self, pid: int, shared: Space | None = None) -> None:
        """Seize every thread of a process. More may be born meanwhile, so repeat until no new one is found."""
        known = self._tasks.processes.get(pid)
        if known and self._family.is_instrumented(known.space):
            # It has called exec since, so every thread is ours. One now stops as it ends: another exec would wait
            # for that stop to be served, and PTRACE_SEIZE for that exec.
            return
        tried: set[int] = set()
        while fresh := [tid for tid in _all_threads(pid) if tid not in tried and tid not in self._tasks.threads]:
            tried.update(fresh)
            with self._waiter.reaping():
                for tid in fresh:
                    if _seize_thread(pid, tid):
                        self._add(pid, tid, shared)
        self._drop_vanished(pid)

    def seize_one(self, pid: int, tid: int) -> Thread:
        """Seize a single thread. The others can be left untraced only where nothing will be probed."""
        try:
            ptrace.seize(tid)
        except OSError:
            raise refusal(pid, tid) from None
        self._add(pid, tid, None)
        return self._tasks.threads[tid]

    def _is_missing(self, pid: int) -> bool:
        return pid not in self._tasks.processes and not procfs.is_dead(procfs.live_thread(pid))

    def _add(self, pid: int, tid: int, shared: Space | None) -> None:
        process = self._tasks.processes.get(pid)
        if process is None:
            log("attached to process %d", pid)
            process = self._family.add_process(pid, shared or Space(Memory(None)), is_counted=shared is None)
        self._family.add_thread(tid, process)
        if process.space.memory.descriptor < 0:
            self._family.refresh_memory(process.space, tid)

    def _drop_vanished(self, pid: int) -> None:
        """Forget the threads that an exec has ended. If its caller was not seized in time, nothing is reported."""
        if process := self._tasks.processes.get(pid):
            listed = set(procfs.threads(pid)) - {pid}
            for thread in [each for tid, each in process.threads.items() if tid not in listed]:
                if not ptrace.is_ours(thread.tid):
                    self._family.end_thread(thread)

    def _seize_sharers(self) -> None:
        """Seize the other processes that run in a target's memory, such as a vfork child. They would hit its probes."""
        spaces = [space for space in self._tasks.spaces if not self._family.is_instrumented(space)]
        owners = {space.live_thread(): space for space in spaces}
        for pid, owner in memory_sharers(list(owners)):
            known = self._tasks.processes.get(pid)
            space = owners[owner]
            if known is None or known.space is space:
                self.seize(pid, space)
            elif space.processes and known.space in spaces:
                self._family.move_process(known, space)

    def _wait_out_clones(self, threads: list[Thread]) -> bool:
        """Serve stops while a fork may be copying memory, which must get no probe meanwhile. Say whether to go on."""
        start = monotonic_ns()
        progress = {thread: Progress(thread) for thread in threads}
        while threads := [thread for thread in threads if _may_be_cloning(thread, progress[thread])]:
            if monotonic_ns() > start + _STUCK_AFTER:
                raise _stuck(threads[0].process.pid)
            if not self._serve():
                return False
        return self._serve()


def _stuck(pid: int) -> AttachError:
    cause = "a thread is stuck in the kernel, perhaps on a dead file system, or gets no CPU time"
    return AttachError(f"cannot attach to {pid}: {cause}; try again when it runs")


def _may_be_cloning(thread: Thread, progress: Progress) -> bool:
    if thread.life is Life.GONE or thread.stopped_at or asleep_at(thread) is not None:
        return False
    return not (procfs.is_dead(thread.tid) or progress.has_run())


def _all_threads(pid: int) -> list[int]:
    """List the threads twice over: a listing stops short, or skips one, if the one before that ends just then."""
    return list(dict.fromkeys(procfs.threads(pid) + procfs.threads(pid)))


def _seize_thread(pid: int, tid: int) -> bool:
    for tries_left in reversed(range(_MOST_LOOKS)):
        try:
            ptrace.seize(tid)
            break
        except ptrace.Vanished:
            return False
        except OSError:
            # A thread that a seized one has just made is ours already, and will be reported as such.
            if procfs.is_dead(tid) or procfs.status(tid).get("TracerPid") in (str(threading.get_native_id()), None):
                return False
            # The try may have met a leader that an exec has since replaced.
            if not tries_left:
                raise refusal(pid, tid) from None
    return True


def _while_traced(space: Space, steps: Steps) -> Steps:
    while space.is_traced and not advance(steps):
        yield


def memory_sharers(tids: list[int]) -> Iterator[tuple[int, int]]:
    """Yield each process that shares the memory of one of these threads, its own included, with that thread."""
    layouts: dict[tuple[bytes, ...], list[int]] = {}
    for tid in tids:
        layout = tuple(procfs.statistics(tid)[_LAYOUT])
        # One that is ending has no memory, and kcmp would find it equal to every zombie and kernel thread.
        if any(map(int, layout)):
            layouts.setdefault(layout, []).append(tid)
    if not layouts:
        return
    for pid in procfs.processes():
        candidates = layouts.get(tuple(procfs.statistics(pid)[_LAYOUT]), [])
        if owner := next((tid for tid in candidates if tid == pid or _have_one_memory(pid, tid)), 0):
            yield pid, owner


def _have_one_memory(first: int, second: int) -> bool:
    try:
        return libc.syscall("kcmp", first, second, _KCMP_VM, 0, 0) == 0
    except OSError as error:
        if error.errno == errno.ESRCH:
            return False
    # Containers often forbid kcmp. A fork inherits no page of code, so its sums differ from its parent's.
    sums = [procfs.read(f"/proc/{tid}/smaps_rollup") for tid in (first, second)]
    fields = [procfs.status(tid) for tid in (first, second)]
    are_kin = any(child.get("PPid") == parent.get("Tgid") for child, parent in (fields, fields[::-1]))
    return are_kin and bool(sums[0]) and sums[0] == sums[1]
