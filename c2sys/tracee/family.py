"""Threads and processes as they are born and as they end, each with its engine's probes and hooks."""

from collections.abc import Sequence
from contextlib import suppress

from c2sys.arch import cpu, syscall_numbers
from c2sys.base.debug import log
from c2sys.base.units import SECOND
from c2sys.linux import procfs, ptrace
from c2sys.linux.memory import Memory
from c2sys.report.warnings import Code, Warnings
from c2sys.tracee.probing import Instrumenter, NoProbes, Probes, StopHooks
from c2sys.tracee.sigtrap import SigtrapGuard
from c2sys.tracee.tasks import Life, Process, Space, Tasks, Thread

CLONE_VM, CLONE_UNTRACED = 0x100, 0x800000
_CLONE_FS, _CLONE_FILES = 0x200, 0x400
FORKING = ("clone", "clone3", "fork", "vfork")
_CLONE3_STACK, _CLONE3_STACK_SIZE = 40, 48
_ORPHAN_PATIENCE = SECOND


class Onlooker:
    """Hears of each process that begins or ends. As it stands it does nothing."""

    def on_birth(self, process: Process, by_exec: bool) -> None:
        """Take a process that has been forked, or whose new program is about to run."""

    def on_end(self, process: Process) -> None:
        """Take a process that has ended, has called exec, or has been let go."""


class Family:
    """Keeps `Tasks` true, and tells the engine of each change."""

    # The engine. It is made after this, since it is given the targets.
    instrumenter: Instrumenter

    def __init__(self, tasks: Tasks, sigtrap: SigtrapGuard, warnings: Warnings, are_descendants: bool) -> None:
        """Start with no threads. `are_descendants` says whether c2sys has started the first target."""
        self._tasks = tasks
        self._sigtrap = sigtrap
        self._warnings = warnings
        self._are_descendants = are_descendants
        self._no_probes = NoProbes(tasks)
        self.onlooker = Onlooker()
        self.probes: dict[Space, Probes] = {}
        self.hooks: dict[int, StopHooks] = {}
        # The status and time of each child's first stop that has come before its parent's, which says what it is.
        self.early_stops: dict[int, tuple[int, int]] = {}

    @property
    def deadline(self) -> int | None:
        return min((since + _ORPHAN_PATIENCE for _, since in self.early_stops.values()), default=None)

    def is_instrumented(self, space: Space) -> bool:
        return self.probes[space] is not self._no_probes

    def refresh_memory(self, space: Space, tid: int) -> None:
        """Reopen the memory of a space with no probes yet: an exec by a thread not yet seized is not reported."""
        if not self.is_instrumented(space):
            try:
                space.memory.reopen(tid)
            except (ProcessLookupError, FileNotFoundError):
                log("thread %d has ended before its memory could be opened", tid)

    def instrument(self, space: Space, stopped: Thread | None) -> None:
        self.probes[space] = probes = self.instrumenter.instrument(space, stopped)
        for thread in space.threads:
            self.hooks[thread.tid] = probes.add_thread(thread, None)

    def add_process(self, pid: int, space: Space, is_counted: bool = True) -> Process:
        process = self._tasks.processes[pid] = Process(pid, space, is_counted, self._are_descendants)
        space.processes.append(process)
        self.probes.setdefault(space, self._no_probes)
        return process

    def add_thread(self, tid: int, process: Process, parent: Thread | None = None) -> Thread:
        thread = self._tasks.threads[tid] = process.threads[tid] = Thread(tid, process, process.space)
        self.hooks[tid] = StopHooks(thread, self._tasks)  # So that it can be let go even if the rest fails.
        self._sigtrap.add_thread(thread, parent)
        self.hooks[tid] = self.probes[process.space].add_thread(thread, parent)
        return thread

    def move_process(self, process: Process, space: Space) -> None:
        """Move a process to another's space, whose memory it has turned out to share. Neither has probes yet."""
        process.space.processes.remove(process)
        if not process.space.processes:
            del self.probes[process.space]
            process.space.memory.close()
        process.space = space
        space.processes.append(process)
        for thread in process.threads.values():
            thread.space = space

    def add_child(self, parent: Thread, follow: bool) -> Thread | None:
        """Add the child that a stopped parent has just made. Return None if it has already gone."""
        tid = ptrace.event_message(parent.tid)
        if tid in self._tasks.threads or not ptrace.is_ours(tid):
            return None
        self.refresh_memory(parent.space, parent.tid)
        flags, sp = _read_clone(parent)
        is_thread = procfs.has_thread(parent.process.pid, tid)
        child = self.add_thread(tid, parent.process if is_thread else self._fork(parent, tid, flags, follow), parent)
        self.hooks[tid].birth_sp = sp
        return child

    def _fork(self, parent: Thread, tid: int, flags: int, follow: bool) -> Process:
        log("process %d has a child, %d", parent.process.pid, tid)
        space = parent.space if flags & CLONE_VM else parent.space.forked(self._open_memory(tid))
        process = self.add_process(tid, space, follow and parent.process.is_counted)
        self.onlooker.on_birth(process, by_exec=False)
        if space is not parent.space:
            if flags & (_CLONE_FS | _CLONE_FILES):
                space.shares_files = parent.space.shares_files = True
            injected_at, address, original = parent.space.last_injection or (0, 0, b"")
            if injected_at > parent.resumed_at:  # The fork may have copied the code that another thread was running.
                space.memory.write(address, original)
            is_exact = len(parent.process.threads) == len(parent.space.processes) == 1 and not space.is_leaving
            is_exact &= parent.space.probed_at < parent.resumed_at  # An attach probes while the thread runs.
            self.probes[space] = self.probes[parent.space].forked(space, parent, is_exact) or self._no_probes
        return process

    def _open_memory(self, tid: int) -> Memory:
        try:
            return Memory(tid)
        except PermissionError:
            message = f"the memory of process {tid} cannot be opened, since it is not dumpable; run c2sys as root"
            self._warnings.add(Code.UNPROBED, message)
        except (ProcessLookupError, FileNotFoundError):
            pass  # It has been killed.
        return Memory(None)

    def adopt_orphans(self, now: int) -> list[Thread]:
        """Add the children that no parent has reported for long, as one killed in the middle of fork never does."""
        orphans = []
        for tid in [tid for tid, (_, since) in self.early_stops.items() if now >= since + _ORPHAN_PATIENCE]:
            pid = int(procfs.status(tid).get("Tgid", tid))
            process = self._tasks.processes.get(pid) or self.add_process(pid, Space(self._open_memory(tid)))
            orphans.append(self.add_thread(tid, process))
        return orphans

    def end_thread(self, thread: Thread) -> None:
        process, space = thread.process, thread.space
        try:
            with suppress(ptrace.Vanished):
                self.hooks.pop(thread.tid).end()
        finally:
            self._sigtrap.end_thread(thread)
            thread.life = Life.GONE
            del self._tasks.threads[thread.tid], process.threads[thread.tid]
            if not process.threads:
                self._end_empty_process(process, space)

    def _end_empty_process(self, process: Process, space: Space) -> None:
        del self._tasks.processes[process.pid]
        self.onlooker.on_end(process)
        try:
            if space.processes == [process] and not space.is_leaving and space.memory.is_alive:
                # An attach that ran into an exec may have probed the new program in the belief that it was the old.
                space.is_leaving = True
                self.probes[space].remove()
                self.probes[space].clean_up()
            self.probes[space].end_process(process)
        finally:
            space.processes.remove(process)
            if not space.processes:
                del self.probes[space]
                space.memory.close()


def clone_flags(name: str, arguments: Sequence[int], memory: Memory) -> int:
    """Return the flags of one of the `FORKING` syscalls."""
    if name == "clone3":
        return memory.word(arguments[0]) or 0
    return arguments[0] if name == "clone" else CLONE_VM if name == "vfork" else 0


def _read_clone(parent: Thread) -> tuple[int, int]:
    """Return the flags of the clone that a thread has stopped in, and the sp that the child starts with."""
    registers = ptrace.registers(parent.tid)
    memory = parent.space.memory
    name = syscall_numbers.name_of(cpu.left_syscall(registers, memory) or 0)
    arguments = [registers[index] for index in cpu.syscall_arguments[:2]]
    sp = arguments[1] if name == "clone" else 0
    if name == "clone3":
        sp = sum(memory.word(arguments[0] + offset) or 0 for offset in (_CLONE3_STACK, _CLONE3_STACK_SIZE))
    return clone_flags(name, arguments, memory), sp or registers[cpu.sp]
