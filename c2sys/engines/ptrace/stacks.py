"""Whose calls a thread is running: its own, or a goroutine's."""

from collections.abc import Iterator

from c2sys.arch import cpu
from c2sys.arch.interface import Registers
from c2sys.engines.interface import Entry
from c2sys.engines.ptrace.state import CallStack, ThreadState
from c2sys.runtimes import golang


def stack_for(state: ThreadState, registers: Registers, entry: Entry) -> tuple[CallStack, int]:
    """The call stack that a new frame belongs to, and the frame's position."""
    position: int = registers[cpu.sp] + cpu.call_push
    if entry.is_go and (goroutine := _current_goroutine(state, registers)):
        stack = state.home.goroutines.get(goroutine) or CallStack(state.stack.caller, goroutine)
        return stack, position - stack_top(state, stack)
    return state.stack, position


def open_stacks(state: ThreadState, registers: Registers) -> Iterator[CallStack]:
    if state.stack.frames:
        yield state.stack
    if state.home.goroutines and (stack := state.home.goroutines.get(registers[cpu.goroutine])):
        switch_to(state, stack)
        yield stack


def switch_to(state: ThreadState, stack: CallStack | None) -> None:
    """The thread now runs this goroutine, whose delay goes on from where its last thread left it."""
    state.goroutine = stack
    if stack and stack.runner is not state.thread:
        stack.delay_offset += (stack.runner.delay if stack.runner else 0) - state.thread.delay
        stack.runner = state.thread


def stack_top(state: ThreadState, stack: CallStack) -> int:
    return stack.goroutine and (state.home.space.memory.word(stack.goroutine + golang.STACK_TOP_OFFSET) or 0)


def _current_goroutine(state: ThreadState, registers: Registers) -> int | None:
    """None on the scheduler's stack and in signal handlers, where calls belong to the thread."""
    home, memory, goroutine = state.home, state.home.space.memory, registers[cpu.goroutine]
    if home.current_goroutine_offset is None:
        home.current_goroutine_offset = golang.find_current_offset(memory, goroutine)
    machine = memory.word(goroutine + golang.MACHINE_OFFSET) or 0
    if home.current_goroutine_offset is None or memory.word(machine + home.current_goroutine_offset) != goroutine:
        return None
    state.machine = machine
    return int(goroutine)
