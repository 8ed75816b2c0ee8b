"""Stepping into one thread's visits to the agent: taking it back out, holding a signal back, and lending a stack.

A signal handler must find the program's own code and stack, and the core's records whole. So a signal that comes in
the middle of a visit is held until the agent is done. The agent is told of it, and raises it again if the tracer dies.
"""

import signal
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from c2sys.arch import cpu
from c2sys.arch.interface import Registers
from c2sys.base.words import WORD_MASK
from c2sys.engines.inline.agent import layout
from c2sys.engines.inline.agent.image import Agent
from c2sys.engines.inline.agent.layout import STUB_SIZE, Workspace
from c2sys.engines.inline.patching.patches import Patches
from c2sys.engines.inline.patching.stubs import COPY_OFFSET, HEADER
from c2sys.linux import libc, ptrace
from c2sys.linux.memory import Memory
from c2sys.tracee.tasks import Thread

FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)
# While one signal is held back, the others wait in their queues. The kernel would reset a fault that is blocked.
_HOLDING_MASK = WORD_MASK & ~sum(1 << number - 1 for number in (*FAULTS, signal.SIGTRAP, signal.SIGSYS))
# In a workspace, in place of a signal mask.
_NO_MASK = WORD_MASK


class _Held(NamedTuple):
    """Is a signal that is held back, with its siginfo and the mask that the thread then had."""

    number: int
    details: bytes
    mask: int


class _Stackless(NamedTuple):
    """Describes a visit on a spare workspace, with the thread's registers at the probe."""

    workspace: int
    registers: Registers


class _WayOut(NamedTuple):
    """Holds the signal mask that a thread gets back, and the workspaces that it leaves. None stands for no change."""

    mask: int | None
    workspaces: list[int] | None


@dataclass
class Rewinder:
    """Works out where a thread is in the engine's code, and which registers would put it back in the program's own.

    A thread is always taken back to the probed instruction, so that it takes the jump again. Seeing an event twice
    changes nothing in the core. Only from the middle of the agent's C would that spoil the counts.
    """

    _agent: Agent
    _patches: Patches
    _memory: Memory

    def working_workspace(self, registers: Registers) -> int | None:
        """Return the workspace of a thread that is in the middle of the agent's work."""
        labels = self._agent.labels
        pc = registers[cpu.pc]
        is_in_transit = labels.entry <= pc < labels.switched or labels.done <= pc < labels.end
        return None if is_in_transit else self._agent.workspace_at(registers[cpu.sp])

    def is_entering(self, pc: int) -> bool:
        """Say whether this code makes the agent's frame on the program's stack."""
        labels = self._agent.labels
        return labels.entry <= pc < labels.saved or (pc % STUB_SIZE < COPY_OFFSET and pc in self._patches.areas)

    def is_at_probe(self, pc: int) -> bool:
        """Say whether a thread here has taken a jump, and has yet to run the instructions that it displaced."""
        return self.is_entering(pc) or pc in self._agent.code

    def step_out(self, registers: Registers, is_final: bool) -> list[int] | None:
        """Change the registers to the program's own. Return the workspaces to release, or None if unchanged.

        After `is_final` the thread may be unable to go on.
        """
        workspaces: list[int] | None = None
        # The vDSO's clock may have brought the thread into a stub, and the agent, a second time.
        while True:
            owned = self._owned_workspace(registers)
            if not self._step_out_once(registers, is_final or self._patches.is_removed):
                return workspaces
            cpu.clear_branch_state(registers)
            workspaces = (workspaces or []) + ([owned] if owned else [])

    def _step_out_once(self, registers: Registers, is_final: bool) -> bool:
        pc = registers[cpu.pc]
        if pc in self._patches.areas:
            return self._leave_stub(registers, is_final)
        if self._agent.labels.entry <= pc < self._agent.labels.end or self.working_workspace(registers):
            self._leave_agent(registers)
        elif (address := self._patches.short_jump_through(pc)) is not None:
            registers[cpu.pc] = address
        else:
            return False
        return True

    def _leave_stub(self, registers: Registers, is_final: bool) -> bool:
        """Take a thread out of its stub. One that has begun a run stays, unless a trap stands where it would go on."""
        found = self._patches.of_stub(registers[cpu.pc])
        if found is None:
            return False
        module, placed = found
        address = module.bias + placed.patch.address
        offset = registers[cpu.pc] % STUB_SIZE
        if offset < COPY_OFFSET:
            cpu.instructions.undo_agent_call(offset - HEADER.size, registers, self._memory)
            registers[cpu.pc] = address
            return True
        copy = placed.copy(module.bias)
        place, stack_change = copy.exits.get(offset - COPY_OFFSET, (address, 0)) if copy else (address, 0)
        if placed.is_run and not (placed.patch.is_guarded or is_final) and place in placed.patch.inside(module.bias):
            return False
        registers[cpu.pc], registers[cpu.sp] = place, registers[cpu.sp] + stack_change
        return True

    def _leave_agent(self, registers: Registers) -> None:
        labels = self._agent.labels
        pc, frame = registers[cpu.pc], registers[cpu.sp]
        address = self.working_workspace(registers)
        if address or labels.done <= pc < labels.leave:
            workspace = self._agent.read_workspace(address or registers[cpu.agent_workspace])
            for index in cpu.general_registers:
                registers[index] = workspace.registers[index]
            frame, pc = workspace.owner, labels.leave
        stub = cpu.instructions.undo_agent_entry(pc, frame, labels, registers, self._memory) & -STUB_SIZE
        registers[cpu.pc] = stub + (self._memory.word(stub + layout.Stub.distance.offset) or 0) & WORD_MASK
        cpu.forget_syscall(registers)

    def _owned_workspace(self, registers: Registers) -> int | None:
        """Return the workspace that a thread has taken and not yet given up, even on its way in or out."""
        labels = self._agent.labels
        pc, held = registers[cpu.pc], registers[cpu.agent_workspace]
        if labels.done <= pc < labels.leave:
            return int(held)
        if labels.saved <= pc < labels.switched and held in self._agent.workspaces:
            return int(held) if self._memory.word(held) == registers[cpu.sp] else None
        return None if pc in self._patches.areas else self.working_workspace(registers)

    def release(self, workspace: int) -> None:
        """Free a workspace. Its thread must be out of the agent, since the next may take it at once."""
        self._memory.write(workspace + Workspace.mask.offset, struct.pack("Q", _NO_MASK))
        self._memory.write(workspace + Workspace.hold.offset, bytes(8))
        self._memory.write(workspace + Workspace.owner.offset, bytes(8))


class Visits:
    """Sees one thread through the agent when a signal or a fault comes. Each method finds the thread stopped."""

    def __init__(self, thread: Thread, agent: Agent, patches: Patches) -> None:
        self._thread = thread
        self._agent = agent
        self._patches = patches
        self.rewinder = Rewinder(agent, patches, thread.space.memory)
        self._memory = thread.space.memory
        self._held: _Held | None = None
        self._stackless: _Stackless | None = None
        # The pc and sp of the last visit that both made an upcall and was taken back for a signal.
        self._last_upcall_at: tuple[int, int] | None = None

    @property
    def awaits_hand_over(self) -> bool:
        return bool(self._held or self._stackless)

    def hold(self, number: int, address: int) -> int:
        """Hold a signal back, and return 0. Return a second one, which is now blocked and so is queued again."""
        tid = self._thread.tid
        if self._held:
            ptrace.set_signal_mask(tid, ptrace.signal_mask(tid) | _HOLDING_MASK | 1 << number - 1)
            return number
        mask = _mask_before_upcall(self._agent.read_workspace(address))
        self._held = _Held(number, ptrace.signal_details(tid), ptrace.signal_mask(tid) if mask is None else mask)
        self._memory.write(address + Workspace.held_details.offset, self._held.details)
        self._memory.write(address + Workspace.held_mask.offset, struct.pack("Q", self._held.mask))
        self._memory.write(address + Workspace.hold.offset, struct.pack("I", 1))
        ptrace.set_signal_mask(tid, _HOLDING_MASK)
        return 0

    def hand_over(self, registers: Registers, has_upcall: bool, prepare: Callable[[int], None]) -> int:
        """Take the thread out, as the agent is done. Return the held signal, which this stop can deliver, or 0.

        Once the thread is out, that signal would die with the tracer. So `prepare` is given it before then, when
        `registers` are already those that it will have.

        After the handler the thread takes the jump again. If that visit always makes an upcall, a fast timer would
        send it back for ever. So the second time it gets the signal in the stub, past the probe.
        """
        held, stackless = self._held, self._stackless
        way_out = self._way_out(registers, is_final=False)
        place = (registers[cpu.pc], registers[cpu.sp]) if has_upcall else None
        is_repeated = place is not None and place == self._last_upcall_at
        self._last_upcall_at = None if is_repeated else place or self._last_upcall_at
        if (is_repeated or (stackless and not held)) and (stub := self._stub_for(registers[cpu.pc])):
            registers[cpu.pc] = stub + COPY_OFFSET
        if held:
            prepare(held.number)
        self._take(way_out, registers)
        if held:
            ptrace.set_signal_details(self._thread.tid, held.details)
        return held.number if held else 0

    def step_out(self, registers: Registers, is_final: bool = False) -> None:
        """Take the thread out. A held signal loses its siginfo, but only a thread that cannot run on has one."""
        held = self._held
        self._take_out(registers, is_final)
        if held:
            with suppress(ProcessLookupError):
                libc.syscall("tgkill", self._thread.process.pid, self._thread.tid, held.number)

    def _take_out(self, registers: Registers, is_final: bool) -> None:
        self._take(self._way_out(registers, is_final), registers)

    def _way_out(self, registers: Registers, is_final: bool) -> _WayOut:
        """Change these registers to the program's own, but nothing of the thread itself."""
        address = self.rewinder.working_workspace(registers)
        mask = _mask_before_upcall(self._agent.read_workspace(address)) if address else None
        if self._stackless:
            registers[:] = list(self._stackless.registers)
        workspaces = [self._stackless.workspace] if self._stackless else self.rewinder.step_out(registers, is_final)
        return _WayOut(self._held.mask if self._held else mask, workspaces)

    def _take(self, way_out: _WayOut, registers: Registers) -> None:
        """Restore the mask and the registers, and free the workspaces: in this order, in case the tracer is killed."""
        self._held = self._stackless = None
        if way_out.mask is not None:
            ptrace.set_signal_mask(self._thread.tid, way_out.mask)
        if way_out.workspaces is not None:
            ptrace.set_registers(self._thread.tid, registers)
            for workspace in way_out.workspaces:
                self.rewinder.release(workspace)

    def lend_stack(self, registers: Registers) -> None:
        """Lend a stack to a thread that has run out of its own as it entered the agent. With none free, it retries."""
        self._take_out(registers, is_final=False)
        stub = self._stub_for(registers[cpu.pc])
        if stub is None or (address := self._free_spare()) is None:
            return
        cpu.forget_syscall(registers)
        self._stackless = _Stackless(address, type(registers).from_buffer_copy(registers))
        workspace = Workspace(owner=1, thread_pointer=ptrace.thread_pointer(self._thread.tid), mask=_NO_MASK)
        workspace.registers[:] = registers[: cpu.probe_register_count]
        self._memory.write(address, bytes(workspace))
        registers[cpu.arguments[0]], registers[cpu.arguments[1]] = address, stub
        registers[cpu.pc], registers[cpu.sp] = self._agent.serve_without_stack, address - cpu.call_push
        ptrace.set_registers(self._thread.tid, registers)

    def _free_spare(self) -> int | None:
        first = self._agent.workspaces.start + layout.WORKSPACE_OFFSET
        spares = (first + (index << layout.WORKSPACE_BITS) for index in range(layout.SPARE_WORKSPACES))
        return next((address for address in spares if self._memory.word(address) == 0), None)

    def _stub_for(self, pc: int) -> int | None:
        found = None if self._patches.is_removed else self._patches.at(pc)
        return found[0].bias + found[1].slot if found else None


def _mask_before_upcall(workspace: Workspace) -> int | None:
    """Return the thread's own mask, if the agent has blocked every signal for an upcall. A workspace starts zeroed."""
    return int(workspace.mask) if workspace.mask != _NO_MASK and (workspace.reason or workspace.signal) else None
