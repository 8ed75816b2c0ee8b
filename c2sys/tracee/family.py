"""Threads and processes as they are born and as they end."""

from collections.abc import Callable
from contextlib import suppress

from c2sys.arch import cpu, syscall_numbers
from c2sys.base.units import SECOND
from c2sys.engines.interface import Engine
from c2sys.linux import procfs, ptrace
from c2sys.linux.memory import Memory
from c2sys.tracee.tasks import Process, Space, Tasks, Thread

CLONE_VM, CLONE_THREAD, CLONE_UNTRACED = 0x100, 0x10000, 0x800000
_ORPHAN_PATIENCE = SECOND


class Family:
    def __init__(self, tasks: Tasks, engine: Engine, handle_stop: Callable[[int, int], object]) -> None:
        self._tasks, self._engine, self._handle_stop = tasks, engine, handle_stop
        # A child's first stop can be reported before its parent's, which says what it is.
        self.newcomers: dict[int, tuple[int, int]] = {}

    @property
    def deadline(self) -> int | None:
        return min((since + _ORPHAN_PATIENCE for _, since in self.newcomers.values()), default=None)

    def add_process(self, pid: int, space: Space, parent: Process | None = None, is_counted: bool = True) -> Process:
        process = self._tasks.processes[pid] = Process(pid, space, is_counted)
        space.processes.append(process)
        self._engine.add_process(process, parent)
        return process

    def add_thread(self, tid: int, process: Process, parent: Thread | None = None) -> Thread:
        thread = self._tasks.threads[tid] = process.threads[tid] = Thread(tid, process, process.space)
        self._engine.add_thread(thread, parent)
        return thread

    def add_child(self, parent: Thread, follow: bool) -> Thread | None:
        """At the parent's stop. None if the child has already gone, or cannot be held."""
        tid, flags = ptrace.event_message(parent.tid), _clone_flags(parent)
        if tid in self._tasks.threads or not ptrace.is_ours(tid):
            return None
        if flags & CLONE_THREAD:
            return self.add_thread(tid, parent.process, parent)
        space = parent.space if flags & CLONE_VM else parent.space.forked(self._open_memory(tid))
        return self.add_thread(tid, self.add_process(tid, space, parent.process, follow), parent)

    def _open_memory(self, tid: int) -> Memory:
        try:
            return Memory(tid)
        except PermissionError:
            self._engine.recorder.warn(
                "unprobed", f"the memory of process {tid} cannot be opened, since it is not dumpable; run c2sys as root"
            )
        except OSError:
            pass  # It has been killed.
        return Memory(None)

    def greet(self, thread: Thread) -> None:
        if newcomer := self.newcomers.pop(thread.tid, None):
            self._handle_stop(thread.tid, newcomer[0])

    def adopt_orphans(self, now: int) -> list[Thread]:
        """A parent that is killed in the middle of fork never reports its child."""
        orphans = []
        for tid in [tid for tid, (_, since) in self.newcomers.items() if now >= since + _ORPHAN_PATIENCE]:
            pid = int(procfs.status(tid).get("Tgid", tid))
            process = self._tasks.processes.get(pid) or self.add_process(pid, Space(self._open_memory(tid)))
            orphans.append(self.add_thread(tid, process))
        return orphans

    def end_thread(self, thread: Thread) -> None:
        process = thread.process
        with suppress(ptrace.Vanished):
            self._engine.end_thread(thread)
        del self._tasks.threads[thread.tid], process.threads[thread.tid]
        if not process.threads:
            self._engine.end_process(process)
            del self._tasks.processes[process.pid]
            process.space.processes.remove(process)
            if not process.space.processes:
                process.space.memory.close()

    def end_process(self, process: Process) -> None:
        for thread in list(process.threads.values()):
            self.end_thread(thread)


def _clone_flags(parent: Thread) -> int:
    registers, memory = ptrace.registers(parent.tid), parent.space.memory
    name = syscall_numbers.NATIVE.get(cpu.left_syscall(registers, memory) or 0)
    first: int = registers[cpu.syscall_arguments[0]]
    if name == "clone3":
        return memory.word(first) or 0
    return first if name == "clone" else CLONE_VM if name == "vfork" else 0
