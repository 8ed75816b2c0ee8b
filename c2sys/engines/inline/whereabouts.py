"""Where a stopped thread is in the engine's code, and how to put it back in the program's own.

A thread is always taken back to the probed instruction, so that it takes the jump again. Seeing an event twice changes
nothing in the core. Only a thread in the middle of the agent's C cannot be taken back without spoiling the counts.
"""

from ctypes import sizeof

from c2sys.arch import cpu
from c2sys.arch.interface import Registers
from c2sys.engines.inline import layout
from c2sys.engines.inline.image import Agent
from c2sys.engines.inline.layout import STUB_SIZE
from c2sys.engines.inline.patches import Patches
from c2sys.linux.memory import Memory


def working_context(agent: Agent, registers: Registers) -> int | None:
    """The context of a thread that is in the middle of the agent's work."""
    labels, pc = agent.labels, registers[cpu.pc]
    is_on_the_way = labels.entry <= pc < labels.switched or labels.done <= pc < labels.end
    return None if is_on_the_way else agent.context_at(registers[cpu.sp])


def read_context(memory: Memory, address: int) -> layout.Context:
    size = sizeof(layout.Context)
    return layout.Context.from_buffer_copy(memory.read(address, size).ljust(size, b"\0"))


def step_out(agent: Agent, patches: Patches, memory: Memory, registers: Registers) -> bool:
    """Returns whether the registers have been changed."""
    has_changed = False
    # The vDSO's clock may have brought the thread into a stub, and the agent, a second time.
    while _step_out_once(agent, patches, memory, registers):
        has_changed = True
    return has_changed


def _step_out_once(agent: Agent, patches: Patches, memory: Memory, registers: Registers) -> bool:
    pc = registers[cpu.pc]
    if patch := patches.by_slot.get(pc & -STUB_SIZE):
        offset = pc - patch.stub
        if offset < patches.call_length:
            cpu.instructions.undo_agent_call(offset, registers, memory)
            registers[cpu.pc] = patch.address
        else:
            place, stack_change = patch.copy.exits.get(offset - patches.call_length, (patch.address, 0))
            registers[cpu.pc], registers[cpu.sp] = place, registers[cpu.sp] + stack_change
    elif agent.labels.entry <= pc < agent.labels.end or working_context(agent, registers):
        _leave_agent(agent, memory, registers)
    elif (address := patches.short_jump_through(pc)) is not None:
        registers[cpu.pc] = address
    else:
        return False
    cpu.clear_branch_state(registers)
    return True


def _leave_agent(agent: Agent, memory: Memory, registers: Registers) -> None:
    labels, pc, frame = agent.labels, registers[cpu.pc], registers[cpu.sp]
    address = working_context(agent, registers)
    if address or labels.done <= pc < labels.leave:
        address = address or registers[cpu.agent_context]
        context = read_context(memory, address)
        for index in cpu.general_registers:
            registers[index] = context.registers[index]
        frame, pc = context.owner, labels.leave
    elif labels.saved <= pc < labels.switched and registers[cpu.agent_context] in agent.contexts:
        address = registers[cpu.agent_context] if memory.word(registers[cpu.agent_context]) == frame else None
    stub = cpu.instructions.undo_agent_entry(pc, frame, labels, registers, memory)
    registers[cpu.pc] = memory.word((stub & -STUB_SIZE) + layout.Stub.address.offset) or 0
    if address:
        memory.write(address + layout.Context.hold.offset, bytes(8))
        memory.write(address + layout.Context.owner.offset, bytes(8))
