"""Taking hold of running processes, without stopping them."""

import os
import threading
from collections.abc import Callable
from time import monotonic_ns

from c2sys.base.units import SECOND
from c2sys.engines.interface import Engine
from c2sys.errors import AttachError
from c2sys.linux import procfs, ptrace
from c2sys.linux.memory import Memory
from c2sys.tracee.family import Family
from c2sys.tracee.refusals import foreign_program, refusal
from c2sys.tracee.release import PATIENCE, asleep_at
from c2sys.tracee.tasks import Space, Tasks, Thread
from c2sys.tracer.recorder import Recorder

_STUCK_AFTER = 5 * SECOND


def open_memory(pid: int) -> Memory:
    """Tests the same permission as ptrace, and touches nothing."""
    tid = procfs.live_thread(pid)
    try:
        memory = Memory(tid)
    except OSError:
        raise refusal(pid, tid) from None
    if not procfs.mappings(tid) or procfs.status(tid).get("TracerPid", "0") != "0":
        raise refusal(pid, tid)
    if problem := foreign_program(tid):
        raise AttachError(f"cannot attach to {pid}: it {problem}")
    return memory


def choose_targets(pids: tuple[int, ...], children: bool, recorder: Recorder) -> dict[int, Memory]:
    """A thread's id stands for its process."""
    leaders = list(dict.fromkeys(int(procfs.status(pid).get("Tgid", pid)) for pid in pids))
    targets = {pid: open_memory(pid) for pid in leaders}
    ours = {os.getpid(), os.getppid()}
    for pid in procfs.descendants(leaders) if children else ():
        try:
            if pid not in ours:
                targets[pid] = open_memory(pid)
        except AttachError as error:
            if not procfs.is_dead(pid):
                recorder.warn("untraced", str(error))
    return targets


def seize_all(targets: dict[int, Memory], engine: Engine, family: Family, serve: Callable[[], bool]) -> None:
    """`serve` handles stops for a moment, and says whether to go on."""
    tasks = engine.tasks
    settled: set[Thread] = set()
    while True:
        for pid, memory in targets.items():
            if pid in tasks.processes or not settled:
                seize(pid, memory, tasks, family)
        fresh = [thread for thread in tasks.threads.values() if thread not in settled]
        if all(thread.resumed_at for thread in fresh):
            return
        settled.update(fresh)
        _settle(fresh, engine, serve)


def _settle(threads: list[Thread], engine: Engine, serve: Callable[[], bool]) -> None:
    """A clone that began before the seize makes an untraced child, so each thread is seen out of it."""
    tasks, start = engine.tasks, monotonic_ns()
    while True:
        threads = [thread for thread in threads if thread.tid in tasks.threads and _may_be_cloning(thread)]
        wanted = [
            next(reversed(each.threads.values())) for each in tasks.processes.values() if engine.wants_to_stop(each)
        ]
        if not threads and not wanted:
            return
        if monotonic_ns() > start + _STUCK_AFTER:
            raise AttachError(
                f"cannot attach to {(threads + wanted)[0].process.pid}: a thread is stuck in "
                "the kernel, perhaps on a dead file system; try again when it runs"
            )
        for thread in wanted + (threads if monotonic_ns() > start + PATIENCE else []):
            if not thread.is_interrupted:
                tasks.interrupt(thread)
        if not serve():
            return


def _may_be_cloning(thread: Thread) -> bool:
    return not thread.stopped_at and asleep_at(thread.tid) is None and not procfs.is_dead(thread.tid)


def seize(pid: int, memory: Memory, tasks: Tasks, family: Family) -> None:
    """Threads may be born while this goes on, so it repeats until it finds no new one."""
    tried: set[int] = set()
    while fresh := [tid for tid in procfs.threads(pid) if tid not in tried and tid not in tasks.threads]:
        tried.update(fresh)
        for tid in filter(lambda tid: _seize_thread(pid, tid), fresh):
            family.add_thread(tid, tasks.processes.get(pid) or family.add_process(pid, Space(memory)))


def _seize_thread(pid: int, tid: int) -> bool:
    try:
        ptrace.seize(tid)
    except ptrace.Vanished:
        return False
    except OSError:
        # A thread that a seized one has just made is ours already, and will be reported as such.
        if procfs.is_dead(tid) or procfs.status(tid).get("TracerPid") in (str(threading.get_native_id()), None):
            return False
        raise refusal(pid, tid) from None
    return True
