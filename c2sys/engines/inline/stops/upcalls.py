"""Serving the agent's upcalls, and seeing to the syscalls that it has announced."""

import mmap
import os
import struct
from time import monotonic_ns

from c2sys.arch import cpu, syscall_numbers
from c2sys.base.units import SECOND
from c2sys.base.words import WORD_MASK
from c2sys.engines import until
from c2sys.engines.code.listing import listing_around
from c2sys.engines.core import layout as core
from c2sys.engines.core.layout import Returning
from c2sys.engines.inline.agent import fitness
from c2sys.engines.inline.agent.counters import Counters
from c2sys.engines.inline.agent.image import Unfit
from c2sys.engines.inline.agent.layout import Reason, Table, Workspace
from c2sys.engines.inline.patching import jit
from c2sys.engines.inline.space import AgentSpace
from c2sys.engines.inline.stops.samples import Samples
from c2sys.engines.inline.stops.slow_path import SlowPath
from c2sys.engines.inline.stops.unseen_ends import look_for_unseen_end
from c2sys.linux import libc, ptrace
from c2sys.linux.ptrace import SyscallInfo
from c2sys.lookup import watches
from c2sys.report.warnings import Code
from c2sys.runtimes.interface import Hit
from c2sys.symbols.modules import Module
from c2sys.syscalls.results import is_error
from c2sys.tracee.jobs import Steps
from c2sys.tracee.libraries import is_loader
from c2sys.tracee.probing import StopHooks
from c2sys.tracee.tasks import Life

_PR_SET_TSC, _PR_SET_SYSCALL_USER_DISPATCH = 26, 59
_SHM_EXEC, _READ_IMPLIES_EXEC, _ONLY_ASKING = 0o100000, 0x400000, 0xFFFFFFFF
_LONGEST_HOLD = SECOND
_CONFINING = ("prctl", "seccomp")
_MAKING_CODE = ("mmap", "mprotect", "pkey_mprotect", "shmat")


class Upcalls:
    """Serves one thread of a process that has counters. Each method finds it stopped."""

    def __init__(self, hooks: StopHooks, space: AgentSpace, counters: Counters) -> None:
        self._hooks = hooks
        self._thread = hooks.thread
        self._space = space
        self._counters = counters
        self.slow_path = SlowPath(hooks.thread, space, counters)
        self.samples = Samples(hooks.thread, space, counters, self.slow_path)
        # The thread's next syscall may change what the agent can do or see: its name, and later its arguments.
        self.awaited: str | None = None
        self._arguments: tuple[int, ...] = ()
        self._may_enter_sandbox = False
        # Why the process should give up the agent, at the next stop that allows it.
        self.reason_to_retire: str | None = None

    def serve(self, workspace: Workspace, address: int) -> None:
        counters = self._counters
        match workspace.reason:
            case Reason.AT_SITE:
                self._at_site(workspace)
            case Reason.IDENTIFY:
                self._answer(address, self._identify(workspace))
            case Reason.COLLISION:
                counters.threads.share(workspace.thread_pointer, self._thread)
                process = self._thread.process
                cause = f"threads of {process} share one thread pointer, and were taken for one for a while"
                self._space.run.warnings.add(Code.LOST, f"some counts may be wrong: {cause}; add --engine ptrace")
            case Reason.AT_SYSCALL:
                self._before_syscall(workspace, address)
            case Reason.NEW_CALLER:
                self._at_new_caller(workspace)
            case Reason.WIDEN if (table := workspace.key & 0xFF) in counters.region.sizes:
                counters.results.free_ended_calls()
                self._space.run.tasks.jobs.start(counters.results.sending_slow_calls())
                counters.region.reserve(Table(table), (workspace.key >> 8) + 1, self._thread)
            case Reason.SPILL:
                self.slow_path.spill(counters.results.pool[workspace.key % core.POOL_SIZE])
            case Reason.FOLLOW:
                self.slow_path.follow()
            case Reason.CROWDED:
                counters.relieve(self._thread)
            case Reason.FOR_SAMPLER:
                counters.state.wakes_tracer = False
                self.samples.expect(False)
            case Reason.TAKE_OVER:
                self.slow_path.take_over_syscall()
            case _ if self._space.explainer:
                self._answer(address, self._space.explainer.answer(self._thread, workspace))

    def _answer(self, address: int, answer: int) -> None:
        self._thread.space.memory.write(address + Workspace.answer.offset, struct.pack("Q", answer))

    def _identify(self, workspace: Workspace) -> int:
        counters = self._counters
        # A thread with no thread pointer yet may get one in the middle of a call.
        counters.state.identifies_all |= not workspace.thread_pointer
        if len(self._thread.space.processes) > 1 and workspace.key and workspace.key == workspace.thread_pointer:
            counters.threads.share(workspace.key, self._thread)  # One from before the attach may have this pointer too.
        number = counters.threads.identify(self._thread, {workspace.key, workspace.thread_pointer} - {0})
        if (record := counters.threads.record_of(self._thread)) and not until.has_old_frames(self._hooks):
            record.knows_ends = True
        return number

    def _at_new_caller(self, workspace: Workspace) -> None:
        if not self._space.probe_caller(workspace.key):
            self.slow_path.take_over_syscall()
            reason = "a syscall returns to code that cannot take a probe"
            message = f"some calls are followed with ptrace, which adds to their times, since {reason}"
            self._space.run.warnings.add(Code.FALLBACK, message)

    def _at_site(self, workspace: Workspace) -> None:
        upcall = workspace.upcall
        watch = self._space.watch_at(upcall.address) if upcall.is_watch else None
        self._space.coverage.is_early = False  # The first that a new program comes to is the loader's announcement.
        arguments = tuple(workspace.registers[index] for index in watch.arguments[:3]) if watch else None
        self._space.answer(self._hooks, upcall, arguments)
        if upcall.new_return and self._space.site(upcall.new_return).returning == Returning.SIGRETURN:
            self.slow_path.expect_sigreturn()
        if upcall.may_miss_end:
            look_for_unseen_end(self._hooks, self._space, self._counters, self.slow_path, workspace)

    def _before_syscall(self, workspace: Workspace, address: int) -> None:
        name = syscall_numbers.name_of(workspace.key & 0xFFFFFFFF)
        first = workspace.key >> 32
        if name.startswith("clone"):
            self._space.run.targets.on_hit(self._thread, Hit(watches.CLONE, 0, (0, 0), 0, 0))
        elif name == "set_tid_address":
            self._space.probe_early(self._thread)
        elif name == "mlockall":
            self._check_limits(will_lock=True)
        elif name not in _MAKING_CODE or not self._is_trusted(workspace):
            self.awaited = name
            self._arguments = ()
            if name == "seccomp" or (name == "prctl" and first != libc.PR_SET_NAME):
                self._may_enter_sandbox = True
                self._counters.expect_sandbox(self._thread)
                self._space.make_room_for_sandbox()
            if name == "seccomp" and self._space.thread_count > 1 and self._thread.life is Life.TRACED:
                self._thread.life = Life.HELD
                self._space.run.tasks.jobs.add(self._until_others_have_left(address))

    def _until_others_have_left(self, own_workspace: int) -> Steps:
        """Hold back a filter that may be for all threads. Those in the agent may not know yet to make no syscall."""
        agent, deadline = self._space.agent, monotonic_ns() + _LONGEST_HOLD
        try:
            busy = [each for each in agent.taken_workspaces() if each != own_workspace]
            while (
                busy and self._thread.life is Life.HELD and self._thread.space.is_traced and monotonic_ns() < deadline
            ):
                os.sched_yield()
                yield
                busy = agent.taken_workspaces(busy)
        finally:
            self._space.run.tasks.release_hold(self._thread)

    def _is_trusted(self, workspace: Workspace) -> bool:
        """Say whether the syscall's wrapper has been called by one whose code needs no following."""
        found = self._space.patches.of_stub(workspace.answer)
        if found is None:
            return False
        module, placed = found
        growth = _stack_growth(module, placed.patch.address)
        space = self._thread.space
        if cpu.link is None:
            caller = space.memory.word(workspace.registers[cpu.sp] + growth) or 0
        else:
            caller = workspace.registers[cpu.link] & cpu.code_address_mask
        # musl's loader is its C library too.
        maker = module if is_loader(module) and not module.binary.is_c_library else space.modules.at(caller)
        if maker is None or not jit.is_trusted_maker(maker, caller):
            return False
        self._counters.trust(workspace.answer + caller & WORD_MASK, growth)
        return True

    def on_syscall_entry(self, info: SyscallInfo) -> None:
        self.slow_path.on_syscall_entry(info)
        if self.awaited == syscall_numbers.name_of(info.value):
            self._arguments = ptrace.syscall_arguments(self._thread.tid)

    def on_syscall_exit(self, info: SyscallInfo) -> None:
        self.slow_path.on_syscall_exit(info)
        if self.awaited and self._arguments:
            name, self.awaited = self.awaited, None
            self._after_syscall(name, self._arguments, info.value)

    def _after_syscall(self, name: str, arguments: tuple[int, ...], result: int) -> None:
        counters = self._counters
        if self._may_enter_sandbox:
            is_dispatch = name == "prctl" and arguments[0] & 0xFFFFFFFF == _PR_SET_SYSCALL_USER_DISPATCH
            counters.check_sandbox(self._thread, is_dispatch)
            self._may_enter_sandbox = False
        if is_error(result):
            return
        first = arguments[0] & 0xFFFFFFFF
        is_tsc_setting = (name, first) == ("prctl", _PR_SET_TSC)
        if is_tsc_setting or (name in _CONFINING and self._thread.status().get("Seccomp") == "1"):
            self._retire_if_possible("may no longer read the CPU's counter, from which the time is taken")
        elif name == "prctl" and counters.threads.record_of(self._thread):
            counters.threads.refresh_name(self._thread)
        elif name in ("setrlimit", "prlimit64"):
            self._check_limits(will_lock=False)
        elif name in _MAKING_CODE and arguments[2] & (_SHM_EXEC if name == "shmat" else mmap.PROT_EXEC):
            self._space.coverage.note_code(result if name in ("mmap", "shmat") else arguments[0])
            self._space.update_counters()
        elif name == "personality" and first != _ONLY_ASKING and first & _READ_IMPLIES_EXEC:
            self._space.coverage.note_code(0)  # From now on, all that it maps is code.
            self._space.update_counters()

    def _check_limits(self, will_lock: bool) -> None:
        try:
            fitness.check_limits(self._thread, self._space.annex, will_lock)
        except Unfit as unfit:
            self._retire_if_possible(str(unfit))

    def _retire_if_possible(self, reason: str) -> None:
        self.reason_to_retire = reason if self._space.can_retire else None


def _stack_growth(module: Module, address: int) -> int:
    """Return how far a syscall's wrapper has grown the stack by here. If this is wrong, no trusted caller is found."""
    listing = listing_around(module.binary, address)
    return sum(listing.effect(at).stack_growth or 0 for at in range(listing.index_at(address) or 0)) if listing else 0
