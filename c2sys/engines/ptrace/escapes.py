"""Frames that are left without a return: by longjmp, an exception or a Go panic."""

from c2sys.arch import cpu
from c2sys.arch.interface import Registers
from c2sys.engines import caveats
from c2sys.engines.interface import Hit, Role
from c2sys.engines.ptrace.calls import WATCHED_IN_CALLS, Calls
from c2sys.engines.ptrace.stacks import open_stacks, stack_top, switch_to
from c2sys.engines.ptrace.state import CallStack, Frame, Landing, ThreadState
from c2sys.runtimes import golang, jumps
from c2sys.tracer.recorder import Recorder

_MOST_LANDINGS = 64


class Escapes:
    def __init__(self, calls: Calls, recorder: Recorder) -> None:
        self._calls, self._recorder = calls, recorder

    def on_hit(self, state: ThreadState, registers: Registers, hit: Hit) -> None:
        home = state.home
        if not home.open_frames:
            home.are_escapes_watched = False
            home.breakpoints.want(WATCHED_IN_CALLS, False)
        if hit.role is Role.GO_EXECUTE:
            state.machine = home.space.memory.word(registers[cpu.goroutine] + golang.MACHINE_OFFSET) or 0
            switch_to(state, home.goroutines.get(hit.arguments[0]))
            self._calls.update_interest(state)
            return
        stack = state.goroutine if hit.role in (Role.GO_RECOVERY, Role.GO_EXIT) else state.stack
        if stack is None or not stack.frames:
            return
        if hit.role is Role.STACK_SWITCH:
            stack.has_switched = True
            caveats.stack_switch(self._recorder, stack.calls[0].function)
            return
        for address in jumps.destinations(home.space, state.thread.tid, hit):
            if address in stack.landings:
                stack.landings[address].from_position = registers[cpu.sp]
            elif len(stack.landings) < _MOST_LANDINGS and (site := home.breakpoints.hold(address)):
                stack.landings[address] = Landing(site, hit.role, registers[cpu.sp])

    def arrive(self, state: ThreadState, registers: Registers, address: int) -> None:
        """At a place that a jump may have landed on."""
        for stack in open_stacks(state, registers):
            if landing := stack.landings.pop(address, None):
                self._land(state, stack, landing, registers[cpu.sp] - stack_top(state, stack))

    def _land(self, state: ThreadState, stack: CallStack, landing: Landing, position: int) -> None:
        state.home.breakpoints.let_go(landing.site)
        if landing.role is Role.GO_EXIT:
            self._calls.end_all(state, stack)
        while stack.frames and _is_jumped_over(state, stack, stack.frames[-1], landing, position):
            self._calls.end(state, stack, "unwound")
        if position >= state.signal_sp or position < landing.from_position:
            stack.handlers = stack.frames[-1].handlers if stack.frames else 0


def _is_jumped_over(state: ThreadState, stack: CallStack, frame: Frame, landing: Landing, position: int) -> bool:
    if stack.goroutine:  # The landing is a call that the recovered function makes.
        return frame.position <= position + cpu.call_push
    if position >= landing.from_position:
        return landing.from_position <= frame.position <= position
    # Downwards: out of a handler whose alternate stack lies higher, with the frames that began on it.
    return frame.position <= position or 0 < state.signal_time <= frame.start
