"""Where a stopped thread is in the engine's code, and how to put it back in the program's own.

A thread is always taken back to the probed instruction, so that it takes the jump again. Seeing an event twice changes
nothing in the core. Only a thread in the middle of the agent's C cannot be taken back without spoiling the counts.
"""

import struct
from ctypes import sizeof

from c2sys.arch import cpu
from c2sys.arch.interface import Registers
from c2sys.base.words import WORD_MASK
from c2sys.engines.inline.agent import layout
from c2sys.engines.inline.agent.image import Agent
from c2sys.engines.inline.agent.layout import STUB_SIZE, Workspace
from c2sys.engines.inline.patching.patches import Patches
from c2sys.engines.inline.patching.stubs import COPY_OFFSET, HEADER
from c2sys.linux.memory import Memory

# In a workspace, in place of a signal mask.
NO_MASK = WORD_MASK


class Rewinder:
    """Reads the registers of the threads of one address space, and changes them, without writing them to a thread."""

    def __init__(self, agent: Agent, patches: Patches, memory: Memory) -> None:
        self._agent = agent
        self._patches = patches
        self._memory = memory

    def working_workspace(self, registers: Registers) -> int | None:
        """The workspace of a thread that is in the middle of the agent's work."""
        labels, pc = self._agent.labels, registers[cpu.pc]
        is_on_the_way = labels.entry <= pc < labels.switched or labels.done <= pc < labels.end
        return None if is_on_the_way else self._agent.workspace_at(registers[cpu.sp])

    def read_workspace(self, address: int) -> Workspace:
        return Workspace.from_buffer_copy(self._memory.read(address, sizeof(Workspace)).ljust(sizeof(Workspace), b"\0"))

    def is_on_way_in(self, pc: int) -> bool:
        """Whether this code makes the agent's frame on the program's stack."""
        labels = self._agent.labels
        return labels.entry <= pc < labels.saved or (pc % STUB_SIZE < COPY_OFFSET and pc in self._patches.areas)

    def is_at_probe(self, pc: int) -> bool:
        """Whether a thread here has taken a jump, and has yet to run the instructions that it displaced."""
        return self.is_on_way_in(pc) or pc in self._agent.code

    def in_program(self, pc: int) -> int:
        """The address that a displaced instruction stands for. Any other stands for itself."""
        if found := self._patches.of_stub(pc):
            copy = found[1].copy(found[0].bias)
            return copy.exits.get(pc % STUB_SIZE - COPY_OFFSET, (pc, 0))[0] if copy else pc
        return pc

    def step_out(self, registers: Registers, is_final: bool) -> list[int] | None:
        """Returns the workspaces that are to be released, or None if the registers are as they were.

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
        pc, labels = registers[cpu.pc], self._agent.labels
        if pc in self._patches.areas:
            return self._leave_stub(registers, is_final)
        if labels.entry <= pc < labels.end or self.working_workspace(registers):
            self._leave_agent(registers)
        elif (address := self._patches.short_jump_through(pc)) is not None:
            registers[cpu.pc] = address
        else:
            return False
        return True

    def _leave_stub(self, registers: Registers, is_final: bool) -> bool:
        """A thread that has begun a run stays in the stub, unless a trap stands where it would have to go on."""
        found, offset = self._patches.of_stub(registers[cpu.pc]), registers[cpu.pc] % STUB_SIZE
        if found is None:
            return False
        module, placed = found
        address = module.bias + placed.patch.address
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
        agent, memory = self._agent, self._memory
        labels, pc, frame = agent.labels, registers[cpu.pc], registers[cpu.sp]
        address = self.working_workspace(registers)
        if address or labels.done <= pc < labels.leave:
            workspace = self.read_workspace(address or registers[cpu.agent_workspace])
            for index in cpu.general_registers:
                registers[index] = workspace.registers[index]
            frame, pc = workspace.owner, labels.leave
        stub = cpu.instructions.undo_agent_entry(pc, frame, labels, registers, memory) & -STUB_SIZE
        registers[cpu.pc] = stub + (memory.word(stub + layout.Stub.distance.offset) or 0) & WORD_MASK
        cpu.forget_syscall(registers)

    def _owned_workspace(self, registers: Registers) -> int | None:
        """The workspace that a thread has taken and not yet given up, even on its way in or out."""
        labels, pc, held = self._agent.labels, registers[cpu.pc], registers[cpu.agent_workspace]
        if labels.done <= pc < labels.leave:
            return int(held)
        if labels.saved <= pc < labels.switched and held in self._agent.workspaces:
            return int(held) if self._memory.word(held) == registers[cpu.sp] else None
        return None if pc in self._patches.areas else self.working_workspace(registers)

    def release(self, workspace: int) -> None:
        """Only once its thread has been taken out of the agent, since the next may take it at once."""
        self._memory.write(workspace + Workspace.mask.offset, struct.pack("Q", NO_MASK))
        self._memory.write(workspace + Workspace.hold.offset, bytes(8))
        self._memory.write(workspace + Workspace.owner.offset, bytes(8))
