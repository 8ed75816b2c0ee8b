"""What is done at each kind of stop, but for the common ones that the main loop hands straight to the engine."""

import os
import signal
from collections.abc import Callable
from contextlib import suppress

from c2sys.arch import cpu
from c2sys.arch.interface import Registers
from c2sys.base.debug import log
from c2sys.base.resources import Reserve
from c2sys.base.text import from_system
from c2sys.errors import AttachError
from c2sys.linux import procfs, ptrace
from c2sys.linux.memory import Memory
from c2sys.linux.ptrace import SyscallInfo
from c2sys.linux.stops import Stop, classify
from c2sys.lookup import watches
from c2sys.lookup.entries import Entries
from c2sys.protocol.journal import Journal
from c2sys.protocol.request import Request
from c2sys.report.warnings import Code, Warnings
from c2sys.runtimes.interface import Hit
from c2sys.symbols.modules import ModuleMap
from c2sys.tracee.borrowing import Borrower
from c2sys.tracee.detach import POLL_PERIOD, Detacher
from c2sys.tracee.family import Family
from c2sys.tracee.hazards import Hazards, StarvationWatch, untraceable
from c2sys.tracee.inspection import expect_exit
from c2sys.tracee.jobs import Steps, advance, finish
from c2sys.tracee.libraries import Libraries, awaits_libraries
from c2sys.tracee.preemption import Preemptions
from c2sys.tracee.python.hook import Hook
from c2sys.tracee.refusals import foreign_program
from c2sys.tracee.restarts import EINTR, Restarts
from c2sys.tracee.sigtrap import SigtrapGuard
from c2sys.tracee.stretches import StretchSampler
from c2sys.tracee.tasks import FOR_HAZARD, FOR_RESTART, FOR_STARVATION, Life, Space, Tasks, Thread

_IGNORED_BY_DEFAULT = (signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH)
_STOPPING = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
# The work at an exec or for a new library is nearly always done within this many slices.
_USUAL_SLICES = 4
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGTRAP, signal.SIGSYS)


class Dispatcher:
    """Owns the parts of this package, and hands each stop to the one that it is for. It is the engines' `Targets`."""

    def __init__(self, request: Request, entries: Entries, journal: Journal, warnings: Warnings) -> None:
        tasks = self.tasks = Tasks()
        self.warnings = warnings
        self.sigtrap = SigtrapGuard(warnings)
        self.family = Family(tasks, self.sigtrap, warnings, are_descendants=request.is_command)
        self.restarts = Restarts(tasks, self.family.hooks, warnings)
        self.detacher = Detacher(tasks, self.family, self.restarts, warnings)
        self.libraries = Libraries(self.family, entries, request, warnings)
        self._inspector = self.detacher.inspector
        self._inspector.look_at_python = self.libraries.python.inspect
        self.borrower = Borrower(tasks, self.sigtrap, journal)
        self.sampler = StretchSampler(tasks, self.family.hooks)
        self.reserve = Reserve()
        self._hazards = Hazards(tasks, self.detacher)
        self._starvation = StarvationWatch()
        self._preemptions = Preemptions()
        self._follow, self._outlasts_command = request.follow, request.outlasts_command
        self._has_snapshots = request.interval_ns is not None
        self._command = request.pids[0] if request.is_command else None
        self._has_command_begun = self.has_command_ended = False
        # Called once the command's probes are in place, with its stopped thread if it has one.
        self.on_command_ready: Callable[[Thread | None], None] = lambda thread: None
        self._next_poll = 0

    @property
    def has_targets(self) -> bool:
        is_any_traced = any(not process.space.is_leaving for process in self.tasks.processes.values())
        is_over = self.has_command_ended and not self._outlasts_command
        return (is_any_traced or self.detacher.is_busy or bool(self.family.early_stops)) and not is_over

    @property
    def deadline(self) -> int | None:
        """Say when `tick` is next needed."""
        times = [*self.restarts.deadlines.values(), self.family.deadline, self._preemptions.deadline]
        times += [self._next_poll] if self.detacher.is_busy or self.borrower.requests else []
        return min((time for time in times if time is not None), default=None)

    def tick(self, now: int) -> None:
        self._next_poll = now + POLL_PERIOD
        for thread in self.restarts.tick(now):
            self.detacher.await_stop(thread)
        for orphan in self.family.adopt_orphans(now):
            self._adopt(orphan, now)
        self._preemptions.tick(now)
        self.borrower.tick(now)
        self.detacher.tick(now)
        if self._has_snapshots:
            self._inspector.spot_check_next(self.tasks.spaces)

    def let_all_go(self) -> None:
        self._preemptions.repay_all()
        for space in list(self.borrower.requests):
            self.borrower.cancel(space)
        self.detacher.let_all_go()

    def give_up(self, thread: Thread, reason: str, holds: bool = False) -> None:
        self.detacher.give_up(thread, reason, thread if holds else None)

    def begin_anew(self, thread: Thread) -> None:
        thread.space.forget_probes()
        self._begin(thread)

    def mapped_modules(self, thread: Thread) -> ModuleMap:
        return self.libraries.files.scan(thread.tid, thread.space.memory, thread.space.modules)

    def find_modules(self, thread: Thread) -> None:
        thread.space.is_loading = False
        thread.space.modules = self.mapped_modules(thread)

    def is_upcall(self, tid: int) -> bool:
        with suppress(ptrace.Vanished):
            return tid in self.family.hooks and self.family.hooks[tid].is_at_upcall()
        return False

    def handle(self, tid: int, status: int, now: int) -> None:
        """Serve one report of wait."""
        stop, number = classify(status)
        thread = self.tasks.threads.get(tid)
        if stop is Stop.DEATH:
            self._on_death(tid, thread, now)
        elif stop is Stop.EXEC:
            self._on_exec(tid, now)
        elif thread is None and stop is Stop.EXIT:  # It was killed at birth, and its parent may never report it.
            self.family.early_stops.pop(tid, None)
            ptrace.request(ptrace.CONT, tid)
        elif thread is None:
            self.family.early_stops[tid] = (status, now)
        else:
            thread.stop, thread.stopped_at = stop, now
            self._on_stop(thread, stop, number)

    def _on_stop(self, thread: Thread, stop: Stop, number: int) -> None:
        if stop is Stop.SYSCALL:
            self.on_syscall(thread, ptrace.syscall_info(thread.tid))
            return
        thread.is_interrupted = False  # Any stop uses up an interrupt.
        if not thread.resumed_at and stop is Stop.INTERRUPT:
            thread.set_options(ptrace.OPTIONS)  # A new thread has its parent's.
        if stop is not Stop.EXIT:
            expect_exit(thread)
        if stop is Stop.SIGNAL:
            registers = ptrace.registers(thread.tid)
            if not self.family.hooks[thread.tid].claim(number, registers):
                self.on_signal(thread, number, registers)
        elif stop is Stop.CLONE:
            self._on_clone(thread)
        elif stop is Stop.EXIT:
            self._inspector.on_exit(thread)
            self.family.hooks[thread.tid].on_exit()
            ptrace.request(ptrace.CONT, thread.tid)
        else:
            self._on_interrupt(thread)

    def rescue(self, tid: int) -> None:
        """Let go of all after a fault in the tracer, and resume this thread, which would otherwise stay stopped."""
        self.reserve.spend()
        with suppress(Exception):
            self.let_all_go()
        with suppress(Exception):
            ptrace.registers(tid)
            thread = self.tasks.threads.get(tid)
            if thread is None:
                ptrace.request(ptrace.DETACH, tid)
                return
            number = ptrace.stop_signal(tid) if thread.stop is Stop.SIGNAL else 0
            self.tasks.resume(thread, 0 if number in self.family.probes[thread.space].signals else number)

    def on_hit(self, thread: Thread, hit: Hit) -> bool:
        self.tasks.needs_attention = True
        if hit.watch is watches.LOADER:
            self._on_loader(thread, hit)
        elif hit.watch is watches.RESOLVER:
            self.libraries.on_resolver(thread, hit)
        elif hit.watch is watches.RESOLVED:
            self.libraries.on_resolved(thread, hit)
        elif hit.watch in watches.FOR_PYTHON:
            self.libraries.on_python(thread, hit)
        elif hit.watch in (watches.SIGACTION, watches.GO_SIGACTION, watches.SIGMASK):
            return self.sigtrap.on_hit(thread, hit)
        else:
            self._hazards.on_hit(thread, hit)
        return True

    def _on_loader(self, thread: Thread, hit: Hit) -> None:
        if not thread.space.is_loading:
            self._inspector.spot_check(thread.space)  # A library may be about to go.
        if self.libraries.is_change_over(thread.space, hit):
            self.catch_up(thread)
            if thread.tid == self._command:
                self.on_command_ready(thread)

    def _probe_new_modules(self, thread: Thread) -> Steps:
        yield from self.libraries.catch_up(thread)
        expect_exit(thread)

    def catch_up(self, thread: Thread) -> None:
        steps = self._probe_new_modules(thread)
        if len(self.tasks.threads) == 1 or thread.life is not Life.TRACED:
            finish(steps)
        elif not advance(steps, _USUAL_SLICES):
            thread.life = Life.HELD
            self.tasks.jobs.add(self._then_release(steps, thread))

    def _then_release(self, steps: Steps, thread: Thread) -> Steps:
        try:
            while thread.life is Life.HELD and thread.space.is_traced and not advance(steps):
                yield
        finally:
            self.tasks.release_hold(thread)

    def on_syscall(self, thread: Thread, info: SyscallInfo) -> None:
        is_entry = info.phase == ptrace.SYSCALL_ENTRY
        if is_entry and self.sampler.put_off_syscall(thread, info):
            return
        if is_entry:
            thread.syscall_start = thread.stopped_at
        else:
            thread.is_interrupted = False  # At the entry, its effect was still to come.
        if not self.family.hooks[thread.tid].makes_own_syscall(info.pc):
            if thread.syscall_stops & FOR_RESTART or (info.value == EINTR and not is_entry):
                self.restarts.on_syscall(thread, info)
            if thread.syscall_stops & FOR_HAZARD:
                self._hazards.on_syscall(thread, info)
            if thread.syscall_stops & FOR_STARVATION:
                self._starvation.on_syscall(thread, info)
        if not is_entry:
            thread.syscall_start = 0
        self.family.hooks[thread.tid].on_syscall(info)

    def on_signal(self, thread: Thread, number: int, registers: Registers) -> None:
        """Pass on a signal that is none of the engine's, and undo what its stop has disturbed."""
        self.tasks.needs_attention = True
        if self.borrower.claim(thread, number, registers):
            return
        fields = procfs.signal_status(thread.tid)
        uses_traps = self.family.probes[thread.space].uses_traps
        is_caught = procfs.has_signal(fields, "SigCgt", number)
        if is_caught and number == signal.SIGURG and self._preemptions.put_off(thread, registers):
            self.tasks.resume(thread)
            return
        is_ignored = procfs.has_signal(fields, "SigIgn", number) or (number in _IGNORED_BY_DEFAULT and not is_caught)
        is_fatal = not (is_caught or is_ignored or number in _STOPPING)
        if is_fatal and procfs.own_id(fields, "NStgid") == 1:
            if number in _CRASHES and ptrace.signal_is_from_kernel(thread.tid):
                self._let_init_crash(thread, number, registers)
                return
            is_fatal, is_ignored = False, True  # It gets only the signals that it has a handler for.
        if is_ignored:
            self.restarts.on_spurious_stop(thread, registers)
        else:
            self.restarts.on_genuine_stop(thread, registers, is_caught)
        if uses_traps and is_caught and not self.sigtrap.before_handler(thread, number):
            self.tasks.resume(thread)
            return
        if uses_traps and number == signal.SIGTRAP and ptrace.is_single_step(thread.tid):
            self.give_up(thread, "single-steps itself, and would never get past a probe")
        elif uses_traps and number == signal.SIGTRAP and self.sigtrap.may_lose_handler(thread):
            self.give_up(thread, "handles SIGTRAP while another of its threads blocks it", holds=True)
        elif is_caught and self._starvation.is_starved(thread, number, registers, fields):
            self.give_up(thread, "has a timer that fires faster than a tracer can pass on its signals")
        pc = registers[cpu.pc]
        number = self.family.hooks[thread.tid].on_signal(number, registers, is_caught)
        if uses_traps and number == signal.SIGTRAP:
            number = self.sigtrap.on_program_trap(thread)
        if is_fatal and number:
            self.family.hooks[thread.tid].on_fatal_signal(number, registers)
        if number in _CRASHES:
            ptrace.move_fault_address(thread.tid, pc)
        self.tasks.resume(thread, number)

    def _let_init_crash(self, thread: Thread, number: int, registers: Registers) -> None:
        """Detach the first process of a PID namespace to crash again, since the kernel spares it while traced."""
        self.family.hooks[thread.tid].on_fatal_signal(number, registers)
        registers = ptrace.registers(thread.tid)
        if number == signal.SIGSYS:
            registers[cpu.pc] -= len(cpu.syscall_instruction)
        elif number == signal.SIGTRAP:
            registers[cpu.pc] -= cpu.trap_advance
        ptrace.set_registers(thread.tid, registers)
        self._end_old_program(thread.process.pid, thread.stopped_at)
        ptrace.request(ptrace.DETACH, thread.tid)

    def _on_interrupt(self, thread: Thread) -> None:
        if thread.stop is Stop.GROUP:
            self.restarts.on_genuine_stop(thread, ptrace.registers(thread.tid))
        elif not self.family.hooks[thread.tid].is_being_timed:
            self.restarts.on_spurious_stop(thread, ptrace.registers(thread.tid))
        if not thread.resumed_at and self.family.probes[thread.space].uses_traps and not thread.space.is_leaving:
            self.sigtrap.learn_handler(thread)  # libc blocks every signal while a thread starts.
        self.borrower.offer(thread)
        self.sampler.on_interrupt(self.family.hooks[thread.tid])

    def _on_clone(self, parent: Thread) -> None:
        child = self.family.add_child(parent, self._follow)
        if child:
            is_copy = child.space is not parent.space
            if is_copy:
                self.borrower.on_fork(parent.space, child.space)
                self.libraries.python.on_fork(child.space)
            if self._admit(child) and is_copy and self.family.is_instrumented(parent.space):
                self._complete_copy(child, parent)
            self._serve_first_stop(child, parent.stopped_at)
        self.tasks.resume(parent)

    def _complete_copy(self, child: Thread, parent: Thread) -> None:
        """Give a child what its parent got after the memory was copied: a library, or a part of the attach."""
        space = child.space
        if not self.family.is_instrumented(space):
            self.borrower.ask(space, self._begin_child, [])
        elif len(parent.process.threads) > 1 or not space.modules.modules or space.waiting:
            self.libraries.update_copy(child, parent.space)
            if space.has_python and Hook.of(space) is None:
                self.borrower.ask(space, self.libraries.put_hook_in, [])

    def _admit(self, thread: Thread) -> bool:
        """Say whether a new thread is to be traced, and let it go if not."""
        space = thread.space
        is_wanted = space.is_counted and not self.detacher.is_final
        if is_wanted and len(space.processes) == len(thread.process.threads) == 1 and self.reserve.is_low():
            message = "c2sys let go of some child processes: it has too few descriptors for them; raise ulimit -n"
            self.warnings.add(Code.RELEASED, message)
            is_wanted = False
        if not is_wanted:
            self.detacher.let_go(space)
        return is_wanted

    def _serve_first_stop(self, thread: Thread, now: int) -> None:
        if first_stop := self.family.early_stops.pop(thread.tid, None):
            with suppress(ptrace.Vanished):
                self.handle(thread.tid, first_stop[0], now)

    def _adopt(self, orphan: Thread, now: int) -> None:
        space = orphan.space
        if not self.family.is_instrumented(space):
            modules = self.libraries.files.scan(orphan.tid, space.memory)
            self.family.instrumenter.scrub(space, modules.modules)
            self.borrower.on_orphan(space, modules)
        if self._admit(orphan) and not self.family.is_instrumented(space):
            self.borrower.ask(space, self._begin_child, [])
        self._serve_first_stop(orphan, now)

    def _begin(self, thread: Thread) -> None:
        """Give probes to the space of a stopped thread, whose loader is idle."""
        self.family.instrument(thread.space, thread)
        self.catch_up(thread)

    def _begin_child(self, thread: Thread) -> None:
        """Give probes to a child that has inherited none. Its Python, if it has one, is running already."""
        if self.family.instrumenter.uses_traps:
            self.sigtrap.learn_handler(thread)
        self.libraries.python.map(thread, self.mapped_modules(thread).modules)
        self._begin(thread)

    def _on_death(self, tid: int, thread: Thread | None, now: int) -> None:
        self.family.early_stops.pop(tid, None)
        if thread:
            thread.stopped_at = now
            self.restarts.forget(thread)
            self.family.end_thread(thread)
        if tid == self._command:
            self.has_command_ended = True
            if self._has_command_begun:
                self.on_command_ready(None)

    def _on_exec(self, pid: int, now: int) -> None:
        """Start afresh on a new program. The caller of exec has the leader's id, and every other thread has gone."""
        log("process %d has called exec", pid)
        is_wanted = self._end_old_program(pid, now) and not self.detacher.is_final
        is_first = pid == self._command and not self._has_command_begun
        self._has_command_begun |= is_first
        if problem := untraceable(pid):
            self._leave_alone(pid, problem, is_first)
        if problem or not is_wanted:
            ptrace.request(ptrace.DETACH, pid)
            return
        try:
            space = Space(Memory(pid))
        except (ProcessLookupError, FileNotFoundError):
            raise ptrace.Vanished from None
        thread = self.family.add_thread(pid, self.family.add_process(pid, space))
        thread.stop, thread.stopped_at = Stop.EXEC, now
        self._begin(thread)
        self.family.onlooker.on_birth(thread.process, by_exec=True)
        if is_first and not (awaits_libraries(space) and self.family.probes[space].wants(watches.LOADER)):
            self.on_command_ready(thread)
        self.tasks.resume(thread)

    def _end_old_program(self, pid: int, now: int) -> bool:
        """Forget a process and its threads, and say whether it was being counted."""
        old = self.tasks.processes.get(pid)
        if old is None:
            return False
        is_wanted = old.is_counted and not old.space.is_leaving
        for thread in old.threads.values():
            self.restarts.forget(thread)
        if len(old.space.processes) == 1:
            self.borrower.cancel(old.space)
        for thread in list(old.threads.values()):
            thread.stopped_at = now
            self.family.end_thread(thread)
        return is_wanted

    def _leave_alone(self, pid: int, problem: str, is_command: bool) -> None:
        try:
            path = os.readlink(f"/proc/{pid}/exe")
        except OSError:
            path = f"the program of process {pid}"
        if is_command:
            if foreign_program(pid):
                raise AttachError(f"cannot trace {from_system(path)}: it {problem}")
            self.on_command_ready(None)
        self.warnings.add(Code.UNTRACED, f"{from_system(path)} {problem}")
        self.libraries.files.problems[path] = problem
