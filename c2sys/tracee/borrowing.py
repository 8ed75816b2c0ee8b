"""Getting one thread of a running process to stop, at a moment when that cannot change what it does."""

import signal
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from time import monotonic_ns

from c2sys.arch import cpu, syscall_numbers
from c2sys.arch.interface import Registers
from c2sys.base.debug import log
from c2sys.base.units import MILLISECOND, SECOND
from c2sys.linux import procfs, ptrace
from c2sys.protocol.journal import Journal, restore
from c2sys.symbols.modules import ModuleMap
from c2sys.syscalls import transfers, waits
from c2sys.tracee.family import FORKING
from c2sys.tracee.inspection import expect_exit
from c2sys.tracee.sigtrap import SigtrapGuard
from c2sys.tracee.tasks import Space, Tasks, Thread

_TRAP_AFTER, _INTERRUPT_AFTER = 10 * MILLISECOND, SECOND // 2
_MOST_TRAPS = 64
_MOST_SEARCHED = 64
# Sleeps that the kernel takes up again just where they were.
_RESUMED = frozenset(
    {"wait4", "waitid", "pause", "rt_sigsuspend", "ppoll", "pselect6", "select", "restart_syscall", *waits.CONTINUED}
)


@dataclass
class _Request:
    """Holds a request for a stopped thread in one space, until one has stopped."""

    use: Callable[[Thread], None]
    entries: list[int]
    since: int = field(default_factory=monotonic_ns)
    interrupted: Thread | None = None
    # For each trap that has been put at an entry: the bytes that it replaced, and its index in the journal.
    traps: dict[int, tuple[bytes, int]] = field(default_factory=dict)


class Borrower:
    """Stops a thread: best one that sleeps with nothing half done, next one at a traced function, else any."""

    def __init__(self, tasks: Tasks, sigtrap: SigtrapGuard, journal: Journal) -> None:
        self._tasks = tasks
        self._sigtrap = sigtrap
        self._journal = journal
        self.requests: dict[Space, _Request] = {}
        # The bytes under each trap that there has been. A thread may have hit it, or a fork copied it, before it went.
        self._ever_trapped: dict[Space, dict[int, bytes]] = {}

    def ask(self, space: Space, use: Callable[[Thread], None], entries: list[int]) -> None:
        """Have `use` called with a stopped thread. Traps may catch one at `entries`, whose code cannot be unloaded."""
        self.requests[space] = _Request(use, entries[:_MOST_TRAPS])

    def tick(self, now: int) -> None:
        for space, request in list(self.requests.items()):
            if not space.processes or space.is_leaving:
                self.cancel(space)
            elif request.interrupted is None or request.interrupted.tid not in self._tasks.threads:
                self._find_thread(space, request, now)

    def _find_thread(self, space: Space, request: _Request, now: int) -> None:
        request.interrupted = max(islice(space.threads, _MOST_SEARCHED), key=_interrupt_safety)
        if _interrupt_safety(request.interrupted) > 0 or now > request.since + _INTERRUPT_AFTER:
            log("interrupting thread %d, to borrow it", request.interrupted.tid)
            self._tasks.interrupt(request.interrupted)
            return
        request.interrupted = None
        if now > request.since + _TRAP_AFTER and not request.traps and self._sigtrap.is_trap_harmless(space):
            self._insert_traps(space, request)

    def _insert_traps(self, space: Space, request: _Request) -> None:
        for address in request.entries:
            original = space.memory.read(address, len(cpu.trap))
            index = self._journal.add(space.processes[0].pid, address, original) if original != cpu.trap else None
            if index is not None:
                request.traps[address] = (original, index)
                self._ever_trapped.setdefault(space, {})[address] = original
                space.memory.write(address, cpu.trap)

    def cancel(self, space: Space) -> None:
        if request := self.requests.pop(space, None):
            for address, (original, index) in request.traps.items():
                restore(space.memory, address, original)
                self._journal.remove(index)

    def on_fork(self, parent: Space, child: Space) -> None:
        """Take the traps out of a child. The request may have been served between the copy and the fork's stop."""
        if traps := self._ever_trapped.get(parent):
            engines_own = dict(child.probes_in_place())
            for address in traps.keys() - engines_own.keys():
                restore(child.memory, address, traps[address])

    def on_orphan(self, orphan: Space, modules: ModuleMap) -> None:
        """Take the traps out of a child whose parent is unknown, and may have run another program."""
        for traps in self._ever_trapped.values():
            for address, original in traps.items():
                module = modules.at(address)
                if module and module.binary.elf.read(address - module.bias, len(original)) == original:
                    restore(orphan.memory, address, original)

    def offer(self, thread: Thread) -> None:
        """Serve the request of a thread's space, if it has one. The thread is at a stop where it can run a syscall."""
        if request := self.requests.get(thread.space):
            self.cancel(thread.space)
            request.use(thread)
            expect_exit(thread)

    def claim(self, thread: Thread, number: int, registers: Registers) -> bool:
        """Use and resume a thread whose signal comes from one of these traps, and say whether it does."""
        address = registers[cpu.pc] - cpu.trap_advance
        if number != signal.SIGTRAP or address not in self._ever_trapped.get(thread.space, ()):
            return False
        if not ptrace.signal_is_from_kernel(thread.tid):
            return False
        registers[cpu.pc] = address
        ptrace.set_registers(thread.tid, registers)
        self._sigtrap.after_trap(thread, 0)
        self.offer(thread)
        self._tasks.resume(thread)
        return True


def _interrupt_safety(thread: Thread) -> int:
    """Rate an interrupt: above 0 if it leaves no mark, 2 if the kernel sees to that, and 1 if `Restarts` must."""
    syscall = procfs.blocked_syscall(thread.tid)
    if syscall is None:
        return -1 if procfs.is_dead(thread.tid) else 2 * (procfs.statistics(thread.tid)[:1] == [b"t"])
    name = syscall_numbers.name_of(syscall.number)
    if name in FORKING or procfs.statistics(thread.tid)[:1] == [b"D"]:
        return -1
    if name in _RESUMED:
        return 2
    call = waits.Invocation(thread.process.pid, thread.tid, thread.space.memory, syscall.arguments)
    return int(name in waits.FAILING and not transfers.may_be_half_done(name, call))
