"""Where calls begin and end."""

from collections.abc import Callable, Iterator
from time import monotonic_ns

from c2sys.arch import cpu
from c2sys.arch.interface import Registers
from c2sys.base.units import MILLISECOND
from c2sys.engines import caveats
from c2sys.engines.interface import ESCAPES, Entry, OpenCall, Role
from c2sys.engines.ptrace.stacks import open_stacks, stack_for, stack_top, switch_to
from c2sys.engines.ptrace.state import CallStack, Frame, SpaceState, ThreadState
from c2sys.linux import procfs
from c2sys.probes.labels.recipe import NOT_RETURNED, UNAVAILABLE
from c2sys.protocol.messages import UNFINISHED, Flow, Window
from c2sys.tracer.recorder import Call, Caller, Recorder

WATCHED_IN_CALLS = ESCAPES | {Role.GO_EXECUTE}
_NAME_LIFETIME = 100 * MILLISECOND
# Further below a frame than any stack reaches.
_ANOTHER_STACK = 1 << 30


class Calls:
    def __init__(self, recorder: Recorder, before_end: Callable[[ThreadState, Frame], None]) -> None:
        self._recorder, self._request, self._before_end = recorder, recorder.request, before_end
        self._events = recorder.outbox.events
        # Ended at this stop, and to be added up once the thread is running again.
        self.ended: list[tuple[CallStack, Frame, str, int, int]] = []

    def enter(
        self,
        state: ThreadState,
        registers: Registers,
        entry: Entry,
        admit: Callable[[ThreadState, Registers, Entry], bool] | None,
    ) -> None:
        memory = state.home.space.memory
        stack, position = stack_for(state, registers, entry)
        frame = Frame(entry, position, cpu.return_address(registers, memory), registers, state.thread.stopped_at)
        if stack.frames:
            self._end_abandoned(state, stack, frame)
        names = [name for name in entry.names if name not in stack.names]
        if not names and (not self._request.flow or _is_running(stack, entry, position)):
            return
        if names and admit and not admit(state, registers, entry):
            return
        frame.calls, frame.handlers = list(map(Call, names)), stack.handlers
        self._watch_return(state, frame)
        if self._request.label is not None and not (entry.label and entry.label.at_return):
            _label(frame, entry.label.evaluate(registers, memory) if entry.label else UNAVAILABLE)
        self._push(state, stack, frame)

    def _watch_return(self, state: ThreadState, frame: Frame) -> None:
        home, address = state.home, frame.return_address
        # JIT code is moved and rewritten, so it never gets a breakpoint.
        if address in home.breakpoints.sites or home.space.modules.at(address):
            frame.site = home.breakpoints.hold(address)
        if frame.site is None and procfs.is_code(state.thread.tid, address):
            frame.ends_unseen = True
            caveats.unknown_return(self._recorder, frame.entry.names[0])
        if not home.are_escapes_watched:
            home.are_escapes_watched = True
            home.breakpoints.want(WATCHED_IN_CALLS, True)

    def _push(self, state: ThreadState, stack: CallStack, frame: Frame) -> None:
        if self._request.flow:
            self._events.append(Flow(state.thread.tid, len(stack.frames), frame.entry.title, goroutine=stack.goroutine))
        stack.frames.append(frame)
        stack.calls = stack.calls + frame.calls  # A new list: syscalls in flight keep the old one.
        stack.names.update(call.function for call in frame.calls)
        state.home.open_frames += 1
        state.beginning = (stack, frame)
        if stack.goroutine:
            state.home.goroutines[stack.goroutine] = stack
            switch_to(state, stack)
        self.update_interest(state)

    def start_clock(self, state: ThreadState) -> None:
        """Once the thread has been resumed into the function."""
        assert state.beginning is not None
        (stack, frame), thread = state.beginning, state.thread
        frame.start = max(frame.start, thread.resumed_at)
        frame.delay_before = thread.delay + stack.delay_offset - thread.trip
        state.calls_begun += 1
        # Threads are often named just after they start, and seldom later.
        if state.calls_begun & (state.calls_begun - 1) == 0 or frame.start > state.named_at + _NAME_LIFETIME:
            state.named_at, pid = frame.start, thread.process.pid
            state.stack.caller = Caller(pid, thread.tid, procfs.name(thread.tid), procfs.name(pid))
        stack.caller = state.stack.caller

    def arrive(self, state: ThreadState, registers: Registers, address: int) -> None:
        """At a place that some call returns to."""
        for stack in open_stacks(state, registers):
            position = registers[cpu.sp] - stack_top(state, stack)
            frames, returning = stack.frames, None
            for index in reversed(range(len(frames))):
                if frames[index].position == position and frames[index].return_address == address:
                    returning = index
                elif frames[index].position > position and frames[index].handlers == frames[0].handlers:
                    break
            while returning is not None and len(frames) > returning:
                is_this_return = frames[-1].position == position or frames[-1].ends_unseen
                self.end(state, stack, "returned" if is_this_return else "unwound", registers)

    def _end_abandoned(self, state: ThreadState, stack: CallStack, new: Frame) -> None:
        while stack.frames and _is_comparable(stack, frame := stack.frames[-1]):
            if frame.position > new.position or _is_tail_call(frame, new):
                return
            self._end_unseen(state, stack)

    def check_frames(self, state: ThreadState, sp: int) -> None:
        """At a syscall: notice frames that have gone by means that no watch has seen."""
        stack = state.stack
        while stack.frames:
            frame = stack.frames[-1]
            if _is_comparable(stack, frame) and frame.position - sp > _ANOTHER_STACK:
                stack.has_switched = True
                caveats.stack_switch(self._recorder, stack.calls[0].function)
            is_passed = sp > frame.position and _is_comparable(stack, frame)
            if not is_passed and (
                cpu.link is not None
                or frame.return_address
                == (state.home.space.memory.word(frame.position - cpu.call_push) or frame.return_address)
            ):
                return
            if not (frame.site or frame.ends_unseen):
                return  # An entry point, such as _start, which has no return address.
            self._end_unseen(state, stack)

    def _end_unseen(self, state: ThreadState, stack: CallStack) -> None:
        if stack.frames[-1].ends_unseen:
            self.end(state, stack, "returned")
        else:
            caveats.stack_switch(self._recorder, stack.frames[-1].entry.names[0])
            self.end(state, stack, "unwound")

    def end(self, state: ThreadState, stack: CallStack, outcome: str, registers: Registers | None = None) -> None:
        frame, home, thread = stack.frames[-1], state.home, state.thread
        if state.syscall or state.interrupted:
            self._before_end(state, frame)
        recipe = frame.entry.label
        if recipe and recipe.at_return:
            has_result = registers is not None and outcome == "returned" and not frame.ends_unseen
            _label(frame, recipe.evaluate(registers, home.space.memory) if registers and has_result else NOT_RETURNED)
        self._pop(state, stack)
        delay = (stack.runner or thread).delay + stack.delay_offset - frame.delay_before
        self.ended.append((stack, frame, outcome, thread.stopped_at, max(delay, 0)))
        if self._request.flow:
            self._show_end(thread.tid, stack, frame, outcome, thread.stopped_at)

    def _show_end(self, tid: int, stack: CallStack, frame: Frame, outcome: str, now: int) -> None:
        label = frame.calls[0].label if frame.calls else None
        self._events.append(
            Flow(tid, len(stack.frames), frame.entry.title, outcome, now - frame.start, stack.goroutine, label)
        )

    def close_flow(self, home: SpaceState, states: list[ThreadState]) -> None:
        """Tracing has stopped, and every entry that was shown still gets its end."""
        for stack in _stacks(home, states):
            while stack.frames:
                self._show_end(stack.caller.tid, stack, stack.frames.pop(), UNFINISHED, monotonic_ns())

    def _pop(self, state: ThreadState, stack: CallStack) -> None:
        frame, home = stack.frames.pop(), state.home
        if frame.calls:
            stack.calls = stack.calls[: -len(frame.calls)]
            stack.names.difference_update(call.function for call in frame.calls)
        home.open_frames -= 1
        if frame.site:
            home.breakpoints.let_go(frame.site)
        if not stack.frames:
            stack.handlers, stack.has_switched = 0, False
            while stack.landings:
                home.breakpoints.let_go(stack.landings.popitem()[1].site)
            home.goroutines.pop(stack.goroutine, None)
            if state.goroutine is stack:
                state.goroutine = None
            self.update_interest(state)

    def end_all(self, state: ThreadState, stack: CallStack) -> None:
        while stack.frames:
            self.end(state, stack, "exited")

    def add_up(self) -> None:
        for stack, frame, outcome, end, delay in self.ended:
            for call in frame.calls:
                self._recorder.finish(call, stack.caller, outcome, frame.start, end, delay, stack.goroutine)
        self.ended.clear()

    def update_interest(self, state: ThreadState) -> None:
        thread = state.thread
        in_call = bool(state.stack.frames or state.goroutine)
        if in_call != thread.in_call and self._request.windows:
            self._events.append(Window(thread.tid, thread.stopped_at, in_call))
        thread.in_call = in_call

    def running_goroutine(self, state: ThreadState) -> CallStack | None:
        """At a syscall. One that the scheduler makes, with no goroutine, belongs to no call."""
        home = state.home
        if not home.goroutines:
            state.goroutine = None
            self.update_interest(state)
            return None
        stack = home.goroutines.get(home.space.memory.word(state.machine + (home.current_goroutine_offset or 0)) or 0)
        if stack:
            switch_to(state, stack)
        return stack


def _stacks(home: SpaceState, states: list[ThreadState]) -> list[CallStack]:
    return [*(state.stack for state in states), *home.goroutines.values()]


def open_calls(home: SpaceState, states: list[ThreadState]) -> Iterator[OpenCall]:
    for stack in _stacks(home, states):
        yield from (
            OpenCall(call, stack.caller, frame.start, stack.goroutine) for frame in stack.frames for call in frame.calls
        )


def _label(frame: Frame, label: str) -> None:
    for call in frame.calls:
        call.label = label


def _is_tail_call(frame: Frame, new: Frame) -> bool:
    """A function that jumps to its own start has restored its caller's registers; a new call may find others."""
    if (frame.position, frame.return_address) != (new.position, new.return_address) or frame.ends_unseen:
        return False
    is_same_function = frame.entry is new.entry and not new.entry.is_go
    return not is_same_function or all(frame.registers[index] == new.registers[index] for index in cpu.callee_saved)


def _is_running(stack: CallStack, entry: Entry, position: int) -> bool:
    """A loop to the first instruction, a stack that has grown, or a jump into a clone is no new frame."""
    for frame in reversed(stack.frames):
        if frame.position != position:
            break
        if frame.entry.title == entry.title:
            return True
    return False


def _is_comparable(stack: CallStack, frame: Frame) -> bool:
    """Whether the thread is surely still on the stack that holds this frame."""
    return frame.handlers == stack.handlers and not stack.has_switched
