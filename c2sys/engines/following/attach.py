"""Taking hold of running processes, without stopping them."""

import os
import threading

from c2sys import procfs
from c2sys.engines.following import kernel
from c2sys.engines.following.family import Family
from c2sys.engines.following.refusals import foreign_program, refusal
from c2sys.engines.following.tasks import Space, Tasks
from c2sys.engines.recorder import Recorder
from c2sys.errors import AttachError
from c2sys.memory import Memory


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


def seize(pid: int, memory: Memory, tasks: Tasks, family: Family) -> None:
    """Threads may be born while this goes on, so it repeats until it finds no new one."""
    tried: set[int] = set()
    while fresh := [tid for tid in procfs.threads(pid) if tid not in tried and tid not in tasks.threads]:
        tried.update(fresh)
        for tid in filter(lambda tid: _seize_thread(pid, tid), fresh):
            family.add_thread(tid, tasks.processes.get(pid) or family.add_process(pid, Space(memory)))


def _seize_thread(pid: int, tid: int) -> bool:
    try:
        kernel.seize(tid)
    except kernel.Vanished:
        return False
    except OSError:
        # A thread that a seized one has just made is ours already, and will be reported as such.
        if procfs.is_dead(tid) or procfs.status(tid).get("TracerPid") in (str(threading.get_native_id()), None):
            return False
        raise refusal(pid, tid) from None
    return True
