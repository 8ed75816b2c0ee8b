"""The tracer's hand in one thread's visits to the agent: keeping a signal back, and lending a stack.

A signal handler must find the program's own code and stack, and the core's records whole. So a signal that comes in
the middle of a visit is kept until the agent is done. The agent is told of it, and raises it again if the tracer dies.
"""

import signal
import struct
from contextlib import suppress
from typing import NamedTuple

from c2sys.arch import cpu
from c2sys.arch.interface import Registers
from c2sys.base.words import WORD_MASK
from c2sys.engines.inline.agent import layout
from c2sys.engines.inline.agent.layout import Workspace
from c2sys.engines.inline.patching.rewinding import NO_MASK
from c2sys.engines.inline.patching.stubs import COPY_OFFSET
from c2sys.engines.inline.space import AgentSpace
from c2sys.linux import libc, ptrace
from c2sys.tracee.tasks import Thread

FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)
# While one signal is kept back, the others wait in their queues. The kernel would reset a fault that is blocked.
_HOLDING_MASK = WORD_MASK & ~sum(1 << number - 1 for number in (*FAULTS, signal.SIGTRAP, signal.SIGSYS))


class _Held(NamedTuple):
    """A signal that is kept back, with its siginfo and the mask that the thread then had."""

    number: int
    details: bytes
    mask: int


class _Stackless(NamedTuple):
    """A visit on a spare workspace, and the thread's registers at the probe."""

    workspace: int
    registers: Registers


class Visits:
    """Each method finds the thread stopped."""

    def __init__(self, thread: Thread, probes: AgentSpace) -> None:
        self._thread = thread
        self._probes = probes
        self._rewinder = probes.rewinder
        self._memory = thread.space.memory
        self._held: _Held | None = None
        self._stackless: _Stackless | None = None
        # The pc and sp of the last visit that both called up the tracer and was taken back for a signal.
        self._last_upcall_at: tuple[int, int] | None = None

    @property
    def awaits_hand_over(self) -> bool:
        return bool(self._held or self._stackless)

    def hold(self, number: int, address: int) -> int:
        """Returns the signal to pass on: a second one, which goes back into its queue because it is now blocked."""
        tid = self._thread.tid
        if self._held:
            ptrace.set_signal_mask(tid, ptrace.signal_mask(tid) | _HOLDING_MASK | 1 << number - 1)
            return number
        mask = _mask_before_upcall(self._rewinder.read_workspace(address))
        self._held = _Held(number, ptrace.signal_details(tid), ptrace.signal_mask(tid) if mask is None else mask)
        self._memory.write(address + Workspace.held_details.offset, self._held.details)
        self._memory.write(address + Workspace.held_mask.offset, struct.pack("Q", self._held.mask))
        self._memory.write(address + Workspace.hold.offset, struct.pack("I", 1))
        ptrace.set_signal_mask(tid, _HOLDING_MASK)
        return 0

    def hand_over(self, registers: Registers, has_upcall: bool) -> int:
        """The agent is done. Returns the signal that was kept back, which this stop can deliver, or 0.

        After the handler the thread takes the jump again. If that visit always calls up the tracer, a fast timer would
        send it back for ever. So the second time it gets the signal in the stub, past the probe.
        """
        held, stackless = self._held, self._stackless
        self._take_out(registers, is_final=False)
        place = (registers[cpu.pc], registers[cpu.sp]) if has_upcall else None
        is_repeated = place is not None and place == self._last_upcall_at
        self._last_upcall_at = None if is_repeated else place or self._last_upcall_at
        if held:
            ptrace.set_signal_details(self._thread.tid, held.details)
        if is_repeated or (stackless and not held):
            self._pass_probe(registers)
        return held.number if held else 0

    def step_out(self, registers: Registers, is_final: bool = False) -> None:
        """A signal that is still kept loses its siginfo, but only a thread that cannot run on comes here with one."""
        held, thread = self._held, self._thread
        self._take_out(registers, is_final)
        if held:
            with suppress(ProcessLookupError):
                libc.syscall("tgkill", thread.process.pid, thread.tid, held.number)

    def _take_out(self, registers: Registers, is_final: bool) -> None:
        """The order leaves a thread that can go on, if the tracer is killed between the steps."""
        tid, address = self._thread.tid, self._rewinder.working_workspace(registers)
        if self._held:
            ptrace.set_signal_mask(tid, self._held.mask)
        elif address and (mask := _mask_before_upcall(self._rewinder.read_workspace(address))) is not None:
            ptrace.set_signal_mask(tid, mask)
        workspaces: list[int] | None
        if self._stackless:
            registers[:], workspaces = list(self._stackless.registers), [self._stackless.workspace]
        else:
            workspaces = self._rewinder.step_out(registers, is_final)
        self._held = self._stackless = None
        if workspaces is not None:
            ptrace.set_registers(tid, registers)
            for workspace in workspaces:
                self._rewinder.release(workspace)

    def lend_stack(self, registers: Registers) -> None:
        """The thread has faulted on its way into the agent, for lack of stack. With no workspace free, it retries."""
        probes, tid = self._probes, self._thread.tid
        self._take_out(registers, is_final=False)
        found = None if probes.patches.is_removed else probes.patches.at(registers[cpu.pc])
        if found is None or (address := self._free_spare()) is None:
            return
        stub = found[0].bias + found[1].slot
        cpu.forget_syscall(registers)
        self._stackless = _Stackless(address, type(registers).from_buffer_copy(registers))
        workspace = Workspace(owner=1, thread_pointer=ptrace.thread_pointer(tid), mask=NO_MASK)
        workspace.registers[:] = registers[: cpu.probe_register_count]
        self._memory.write(address, bytes(workspace))
        registers[cpu.arguments[0]], registers[cpu.arguments[1]] = address, stub
        registers[cpu.pc], registers[cpu.sp] = probes.agent.serve_without_stack, address - cpu.call_push
        ptrace.set_registers(tid, registers)

    def _free_spare(self) -> int | None:
        first = self._probes.agent.workspaces.start + layout.WORKSPACE_OFFSET
        spares = (first + (index << layout.WORKSPACE_BITS) for index in range(layout.SPARE_WORKSPACES))
        return next((address for address in spares if self._memory.word(address) == 0), None)

    def _pass_probe(self, registers: Registers) -> None:
        patches = self._probes.patches
        if not patches.is_removed and (found := patches.at(registers[cpu.pc])):
            registers[cpu.pc] = found[0].bias + found[1].slot + COPY_OFFSET
            ptrace.set_registers(self._thread.tid, registers)


def _mask_before_upcall(workspace: Workspace) -> int | None:
    """The thread's own mask, if the agent has blocked every signal for an upcall. A workspace starts as zeros."""
    return int(workspace.mask) if workspace.mask != NO_MASK and (workspace.reason or workspace.signal) else None
