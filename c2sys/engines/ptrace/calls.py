"""Where the calls of one thread begin and end, by the rules of `engines/rules.py`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter

from c2sys.arch import cpu
from c2sys.arch.interface import Registers
from c2sys.engines import caveats, until
from c2sys.engines.code.writing import is_sigreturn
from c2sys.engines.ptrace.breakpoints import Site
from c2sys.engines.ptrace.delays import CpuWaits
from c2sys.engines.ptrace.own_time import CpuClock
from c2sys.engines.ptrace.space import CallStack, OpenFrame, PendingJump, SpaceState
from c2sys.engines.ptrace.spawned import Spawned
from c2sys.engines.ptrace.syscalls import SyscallHooks
from c2sys.engines.ptrace.throttle import CallThrottle
from c2sys.engines.ptrace.unseen_ends import UnseenEnds
from c2sys.engines.rules import StackSpan
from c2sys.labels.recipe import UNAVAILABLE, joined
from c2sys.linux import procfs
from c2sys.lookup import watches
from c2sys.lookup.entries import Entry
from c2sys.protocol.messages import Flow, Window
from c2sys.records import Call
from c2sys.runtimes.interface import (
    ContextEnd,
    Contexts,
    ContextSwitch,
    FiberSwitch,
    Hit,
    Jump,
    Landing,
    Spawn,
    ThreadView,
    Watch,
)
from c2sys.tracee.tasks import FOR_ENGINE

_MOST_PENDING_JUMPS = 64
_SP, _CALL_PUSH, _callee_saved = cpu.sp, cpu.call_push, itemgetter(*cpu.callee_saved)


class Calls:
    """Keeps the open calls of a thread, and of the goroutine or fiber that it runs."""

    def __init__(self, hooks: SyscallHooks, state: SpaceState, spawned: Spawned, throttle: CallThrottle | None) -> None:
        thread = self._thread = hooks.thread
        self._hooks = hooks
        self._state = state
        self._spawned = spawned
        self._throttle = throttle
        self._run = hooks.run
        self._request = hooks.run.request
        self._memory = state.space.memory
        self._cpu_waits = CpuWaits(thread)
        self.cpu_clock = CpuClock(thread, self._request.keeps_slowest)
        self.names = hooks.names
        self.stack = CallStack(runner=thread)
        # Where it has been in calls, and a place with its function that is yet to be looked into.
        self._span = StackSpan()
        self._new_place: tuple[int, str] | None = None
        # The context with open calls that the thread ran last.
        self.context_stack: CallStack | None = None
        # The frame whose clock starts when the thread is next let into the function.
        self.beginning: tuple[CallStack, OpenFrame] | None = None
        # Ended at this stop, and to be delivered once the thread is running again.
        self.ended: list[tuple[OpenFrame, str, int, int]] = []
        # A context that is being made: the breakpoint at which it will be known, and the calls that it will count for.
        self._spawning: tuple[Site, list[Call]] | None = None
        self._unseen_ends = UnseenEnds(hooks, state, self._push)

    def inherit(self, parent: "Calls | None") -> None:
        """Have a new thread count for the calls that started it. One with no parent was seized, or has called exec."""
        pid = self._thread.process.pid
        is_leader = self._thread.tid == pid
        calls = parent.stack.calls if parent else self._spawned.calls_of_process(pid)
        # Go's scheduler starts threads when it likes, and those do no work for the goroutine that it has interrupted.
        if parent and is_leader and parent.context_stack:
            calls = calls + parent.context_stack.calls
        if calls:
            self._spawned.add_child(calls, self.stack, self.on_calls_changed)
            self.on_calls_changed(self.stack)
        if is_leader:
            self._spawned.note_process(pid, self.stack.calls)

    def enter(self, registers: Registers, entry: Entry, address: int) -> None:
        """Open a frame for a thread that is at the first instruction of a traced function."""
        stack = self.stack
        position = registers[_SP] + _CALL_PUSH
        fingerprint = 0
        if entry.contexts:
            stack = self._stack_at_entry(registers, entry)
            position -= self._state.stack_top(stack)
        else:
            fingerprint = hash(_callee_saved(registers))
        return_address = cpu.return_address(registers, self._memory)
        now = self._thread.stopped_at
        frame = OpenFrame(address, position, return_address, fingerprint, entry=entry, calls=[], start=now)
        if stack.frames:
            self._end_abandoned(stack, stack.abandoned_before(frame))
        frame.level = len(stack.handlers)
        if entry.is_end and not any(each.is_closing for each in stack.frames):
            self._push(stack, replace(frame, is_closing=True, is_hidden=True))
        names = self._names_not_running(stack, entry) if stack.frames or stack.carriers else entry.names
        if not names and not (self._request.flow and entry.names and not _is_same_frame(stack, frame)):
            return
        if names and not self._may_begin(stack, registers, entry):
            return
        frame.calls = [Call(name, self.names.last, now) for name in names]
        if self._request.label is not None:
            frame.values = entry.label.read_at_entry(registers, self._memory) if entry.label else [UNAVAILABLE]
            if not (entry.label and entry.label.at_return):
                _label(frame)
        if names and not entry.contexts and self._span.widen(position):
            self._state.stack_check.check(self._hooks, position, names[0])
        if names and self._request.until:
            self._open(stack, frame, stack.carriers)
            frame = replace(frame, calls=[], carrier=frame, is_hidden=True)
        self._push(stack, frame)

    def _names_not_running(self, stack: CallStack, entry: Entry) -> tuple[str, ...]:
        """Return the names for which an entry begins a call. For the others it belongs to an open one."""
        for carrier in stack.carriers:
            if not any(frame.carrier is carrier for frame in stack.frames):
                for name in {call.function for call in carrier.calls}.intersection(entry.names):
                    until.warn_of_second_entry(self._run, name)
        running = {call.function for call in stack.own_calls}
        return tuple(name for name in entry.names if name not in running)

    def _may_begin(self, stack: CallStack, registers: Registers, entry: Entry) -> bool:
        if self._request.until:
            return self._unseen_ends.admit(stack, registers, entry)
        return not self._throttle or self._throttle.admit(partial(_is_nested, self._state, registers, entry))

    def _stack_at_entry(self, registers: Registers, entry: Entry) -> CallStack:
        state = self._state
        if state.contexts is None and entry.contexts:
            state.contexts = entry.contexts(self._memory)
        contexts = self._own_contexts()
        context = contexts.at_entry(self._thread.tid, registers) if contexts else 0
        return (state.context_stacks.get(context) or CallStack(context=context)) if context else self.stack

    def _own_contexts(self) -> Contexts | None:
        """Return the space's contexts. A vfork child runs as its parent's goroutine, but is in none of its calls."""
        return self._state.contexts if self._thread.process is self._state.space.processes[0] else None

    def _push(self, stack: CallStack, frame: OpenFrame) -> None:
        address = frame.return_address
        if address in self._state.breakpoints.sites or stack.context or not is_sigreturn(self._memory, address):
            self._expect_return(frame)
        self._open(stack, frame, stack.frames)

    def _open(self, stack: CallStack, frame: OpenFrame, frames: list[OpenFrame]) -> None:
        """Add a frame to one of the stack's two lists."""
        state = self._state
        if not state.are_frames_watched:
            state.watch_frames(True)
        if not frame.is_hidden:
            self.beginning = (stack, frame)
            if self._request.flow:
                self._run.sink.add_event(
                    Flow(self._thread.tid, stack.depth, frame.entry.title, goroutine=stack.context)
                )
        frames.append(frame)
        stack.resume(frame.calls)
        state.open_frames += 1
        if stack.context:
            state.context_stacks[stack.context] = stack
            self._switch_to(stack)
        self._update_interest()

    def _expect_return(self, frame: OpenFrame) -> None:
        state, address = self._state, frame.return_address
        # JIT code is moved and rewritten, so it never gets a breakpoint.
        if address in state.breakpoints.sites or state.space.modules.at(address):
            frame.site = state.breakpoints.hold(address)
        if frame.site is None:
            frame.ends_unseen = procfs.is_code(self._thread.tid, address)
            frame.never_returns = not frame.ends_unseen
            if frame.ends_unseen:
                caveats.unknown_return(self._run.warnings, frame.entry.first_name)

    def end_handler(self, pc: int, sp: int) -> None:
        """End, at a sigreturn, the call of a traced function that is itself the handler."""
        for _ in range(self.stack.ended_by_return(sp, pc - len(cpu.sigreturn_code))):
            self._end(self.stack, "returned" if self.stack.frames[-1].position == sp else "unwound")

    def start_clock(self, is_being_timed: bool) -> None:
        """Start the new frame's clock, as the thread is resumed. If it is being timed, this will be done again."""
        assert self.beginning is not None
        stack, frame = self.beginning
        thread = self._thread
        frame.start = start = max(frame.start, thread.resumed_at)
        frame.delay_before = thread.held + thread.trips + stack.delay_offset - thread.trip
        if is_being_timed and self.names.uses:
            return  # The rest would be taken for the cost of a stop.
        frame.waits_before = self._cpu_waits.at_start()
        if start > self.cpu_clock.due:
            self.read_cpu_clock()
        caller = self.names.current()
        caller = caller._replace(goroutine=stack.context) if stack.context else caller
        for call in frame.calls:
            call.start, call.caller = start, caller
            call.on_cpu = None if stack.context else 0

    def leave_out(self, time: int) -> None:
        """Keep a stack walk out of the open calls' latency. A first one takes milliseconds, and is no own code."""
        for syscall in self._hooks.attempts.interrupted:
            syscall.began += time
        for frame in [*self.stack.all_frames, *(self.context_stack.all_frames if self.context_stack else ())]:
            frame.start += time
            frame.delay_before += time
            for call in frame.calls:
                call.began, call.start = call.began or call.start, call.start + time

    def read_cpu_clock(self, ending: Sequence[Call] = ()) -> None:
        self.cpu_clock.read([*self.stack.running_calls, *ending])

    def arrive(self, registers: Registers, site: Site) -> None:
        """End the frames that the thread has left by coming here, where a call returns or a jump lands."""
        state = self._state
        if self._spawning and self._spawning[0] is site:
            self._finish_spawn(*self._spawning, int(registers[cpu.result]))
        if self._new_place:
            state.stack_check.check(self._hooks, *self._new_place)
            self._new_place = None
        if self.stack.frames:
            self._arrive_on(self.stack, registers, registers[_SP], site.address)
        contexts = state.contexts and self._own_contexts()
        if contexts and (stack := state.context_stacks.get(contexts.at_breakpoint(registers))):
            self._switch_to(stack)
            self._arrive_on(stack, registers, registers[_SP] - state.stack_top(stack), site.address)

    def _arrive_on(self, stack: CallStack, registers: Registers, position: int, address: int) -> None:
        if stack.jumps and (jump := stack.jumps.pop(address, None)):
            self._state.breakpoints.drop_hold(jump.site)
            for _ in range(stack.left_by_jump(jump.landing, jump.start, position)):
                self._end(stack, "exited" if jump.landing is Landing.ENDED else "unwound")
        for _ in range(stack.ended_by_return(position, address)):
            frame = stack.frames[-1]
            self._end(stack, "returned" if frame.position == position or frame.ends_unseen else "unwound", registers)

    def on_hit(self, registers: Registers, hit: Hit) -> None:
        """Follow the jump, or the switch of fibers or contexts, that one of a runtime's watches has caught."""
        watch = hit.watch
        if isinstance(watch, FiberSwitch):
            self._switch_fiber(registers[_SP], *watch.ends(self._view(), hit, registers[_SP]))
        elif isinstance(watch, ContextSwitch):
            context = self._state.contexts.at_switch(self._thread.tid, registers, hit) if self._state.contexts else 0
            self._switch_to(self._state.context_stacks.get(context))
            self._update_interest()
        elif isinstance(watch, ContextEnd):
            if ended := self._state.context_stacks.get(hit.arguments[0]):
                self.end_all(ended)
        elif isinstance(watch, Jump):
            stack = self.stack if watch.landing is Landing.NATIVE else self.context_stack
            if stack and stack.frames:
                self._expect_landing(stack, watch, hit, registers[_SP])
        if not (self._state.open_frames or self._spawned):
            self._state.watch_frames(False)

    def on_python_event(self, watch: Watch, position: int, key: int, is_over: bool) -> None:
        """Follow an event of the Python hook. The key is odd, and so is no fiber's sp."""
        stack = self.stack
        outside = sum(position not in (0, frame.position) for frame in stack.frames)
        if watch is watches.RAISE:
            while len(stack.frames) > outside:
                self._end(stack, "unwound")
        elif watch is watches.SUSPEND and is_over and not stack.frames:
            self.end_all(stack)
        elif watch is watches.SUSPEND and (len(stack.frames) > outside or (stack.carriers and not position)):
            if thrown_away := self._state.parked.pop(key, None):
                self.end_all(thrown_away)
            self._state.parked[key] = stack.set_aside(outside, self._thread, is_greenlet=not position)
        elif watch is watches.RESUME and (parked := self._state.parked.pop(key, None)):
            if stack.all_frames and not position:
                self._warn_of_switch(stack)
            stack.take_up(parked, self._thread, position)
        self._update_interest()

    def on_spawn(self, watch: Spawn, hit: Hit) -> None:
        """Await the context that the thread is about to make, if it may count for a call."""
        state = self._state
        _, parent, place = hit.arguments
        stack = state.context_stacks.get(parent)
        module = state.space.modules.at(hit.address)
        is_programs = module is not None and place > module.bias + watch.end_of_runtime(module.binary)
        calls = stack.calls if stack and is_programs else []
        # The new context may take the place of one that has ended, and that counted for a call.
        is_needed = self._spawned.is_wanted and (calls or self._spawned)
        if is_needed and (site := state.breakpoints.hold(hit.return_address)):
            self._spawning = (site, calls)
        else:
            self._spawned.warn(calls)

    def _finish_spawn(self, site: Site, calls: list[Call], context: int) -> None:
        self._spawning = None
        self._state.breakpoints.drop_hold(site)
        if ended := self._state.context_stacks.pop(context, None):
            self._spawned.remove_child(ended)
        if calls:
            stack = self._state.context_stacks[context] = CallStack(context=context)
            self._spawned.add_child(calls, stack, self.on_calls_changed)

    def _view(self) -> ThreadView:
        return ThreadView(self._thread.tid, self._memory, self._state.space.modules)

    def _warn_of_switch(self, stack: CallStack) -> None:
        if calls := stack.own_calls:
            caveats.stack_switch(self._run.warnings, calls[0].function)

    def _switch_fiber(self, sp: int, saved: int, target: int) -> None:
        stack = self.stack
        if saved:
            if thrown_away := self._state.parked.pop(saved, None):
                self.end_all(thrown_away)
            stack.save(saved)
        if not target:
            return
        self._state.stack_check.note_fibers()
        if stack.is_lost_by_switch(sp, target):
            self._warn_of_switch(stack)
        for _ in range(stack.left_by_switch()):
            self._end(stack, "unwound")
        if not (stack.frames or stack.has_saved_carriers):
            self._end_carried(stack, "exited")
        if stack.all_frames:
            self._state.parked[stack.saved_sp] = stack.park()
        if resumed := self._state.parked.pop(target, None):
            stack.unpark(resumed, self._thread)
        self._update_interest()

    def _expect_landing(self, stack: CallStack, watch: Jump, hit: Hit, sp: int) -> None:
        for address in watch.destinations(self._view(), hit):
            if address in stack.jumps:
                stack.jumps[address] = stack.jumps[address]._replace(start=sp)
            elif len(stack.jumps) < _MOST_PENDING_JUMPS and (site := self._state.breakpoints.hold(address)):
                stack.jumps[address] = PendingJump(site, watch.landing, sp)

    def check_frames(self, sp: int) -> None:
        """End, at a syscall, the frames that have gone by means that no watch has seen."""
        stack = self.stack
        had_switched = stack.has_switched
        count = stack.abandoned_at(sp, self._memory.word)
        if stack.has_switched and not had_switched:
            self._warn_of_switch(stack)
        if count:
            self._end_abandoned(stack, count)
        is_on_own_stack = not stack.frames or stack.is_comparable(stack.frames[-1])
        if is_on_own_stack and not self._state.contexts and (calls := stack.own_calls) and self._span.widen(sp):
            self._new_place = (sp, calls[-1].function)  # The thread is running again by now.

    def running_context(self) -> CallStack | None:
        """Return the context that makes the present syscall, if that has open calls."""
        state = self._state
        if not (state.context_stacks and state.contexts):
            self.context_stack = None
            self._update_interest()
            return None
        stack = state.context_stacks.get(state.contexts.at_syscall(self._thread.tid))
        if stack:
            self._switch_to(stack)
        return stack

    def end_all(self, stack: CallStack) -> None:
        while stack.frames:
            self._end(stack, "exited")
        self._end_carried(stack, "exited")

    def _end_abandoned(self, stack: CallStack, count: int) -> None:
        for _ in range(count):
            frame = stack.frames[-1]
            if frame.is_hidden and not frame.ends_unseen:
                self._warn_of_switch(stack)
            elif not frame.ends_unseen:
                caveats.stack_switch(self._run.warnings, frame.entry.first_name)
            self._end(stack, "returned" if frame.ends_unseen else "unwound")

    def _end(self, stack: CallStack, outcome: str, registers: Registers | None = None) -> None:
        frame = stack.frames[-1]
        if registers and outcome == "returned" and self._request.label is not None:
            # A function whose tail call ends its carried calls returns here too.
            for each in stack.frames if frame.is_closing else [frame]:
                if each.position == frame.position:
                    self._read_result(each, registers)
        stack.frames.pop()
        stack.saved_depth = min(stack.saved_depth, len(stack.frames))
        if frame.site:
            self._state.breakpoints.drop_hold(frame.site)
        self._close(stack, frame, outcome)
        if frame.is_closing:
            self._end_carried(stack, outcome)
        if not stack.frames:
            stack.reset()
            while stack.jumps:
                self._state.breakpoints.drop_hold(stack.jumps.popitem()[1].site)
            self.on_calls_changed(stack)

    def _read_result(self, frame: OpenFrame, registers: Registers) -> None:
        label, holder = frame.entry.label, frame.carrier or frame
        if label and label.at_return and holder.calls and not frame.ends_unseen:
            holder.values = label.read_at_return(holder.values, registers, self._memory)

    def _end_carried(self, stack: CallStack, outcome: str) -> None:
        if not stack.carriers:
            return
        while stack.carriers:
            self._close(stack, stack.carriers.pop(), outcome)
        for frame in stack.frames:
            frame.carrier = None
        stack.has_saved_carriers = False
        self.on_calls_changed(stack)

    def _close(self, stack: CallStack, frame: OpenFrame, outcome: str) -> None:
        """End the calls of a frame that has been taken off the stack."""
        if frame.entry.label and frame.entry.label.at_return:
            _label(frame)
        stack.suspend(frame.calls)
        if self._spawned:
            for call in frame.calls:
                self._spawned.end(call)
        self._state.open_frames -= 1
        if not frame.is_hidden:
            self.note_end(stack, frame, outcome)

    def note_end(self, stack: CallStack, frame: OpenFrame, outcome: str) -> None:
        """Settle what a frame has left under way, and keep it to be delivered once the thread runs again."""
        self._hooks.attempts.settle_within(frame.calls)
        if self._thread.stopped_at > self.cpu_clock.due or self.cpu_clock.has_been_read_since(frame.start):
            self.read_cpu_clock(frame.calls)
        runner = stack.runner or self._thread
        delay = runner.held + runner.trips + stack.delay_offset - frame.delay_before
        self.ended.append((frame, outcome, self._thread.stopped_at, delay))
        if self._request.flow:
            self._run.sink.add_event(flow_end(self._thread.tid, stack, frame, outcome, self._thread.stopped_at))

    def on_calls_changed(self, stack: CallStack) -> None:
        """Drop a context that has no call left, and have the thread stop at syscalls only if they count for one."""
        if stack.context and not (stack.calls or stack.frames):
            self._state.context_stacks.pop(stack.context, None)
            if self.context_stack is stack:
                self.context_stack = None
        self._update_interest()

    def deliver(self) -> None:
        """Hand the calls that ended at this stop to the recorder."""
        for frame, outcome, end, estimate in self.ended:
            delay = self._cpu_waits.corrected(frame.waits_before, end - frame.start, estimate)
            for call in frame.calls:
                if not frame.entry.needs_syscall or any(row.count for row in call.syscalls.values()):
                    call.was_stopped = True
                    call.delay = delay
                    self._run.sink.add_calls(call.end(outcome, end))
        self.ended.clear()

    def _switch_to(self, stack: CallStack | None) -> None:
        self.context_stack = stack
        if stack:
            stack.run_on(self._thread)

    def _update_interest(self) -> None:
        """Have the thread stop at syscalls if it is in a call, and otherwise not."""
        thread = self._thread
        interest = FOR_ENGINE if self.stack.frames or self.stack.calls or self.context_stack else 0
        if interest != thread.syscall_stops & FOR_ENGINE:
            thread.syscall_stops ^= FOR_ENGINE
            if self._request.windows:
                self._run.sink.add_event(Window(thread.tid, thread.stopped_at, bool(interest)))


def flow_end(tid: int, stack: CallStack, frame: OpenFrame, outcome: str, now: int) -> Flow:
    """Return the event for a frame that has just been taken off the stack."""
    label = frame.calls[0].label if frame.calls else None
    return Flow(tid, stack.depth, frame.entry.title, outcome, now - frame.start, stack.context, label)


def _label(frame: OpenFrame) -> None:
    for call in frame.calls:
        call.label = joined(frame.values)


def _is_same_frame(stack: CallStack, new: OpenFrame) -> bool:
    """Say whether an entry is no new frame: a loop to the start, a stack that has grown, or a jump into a clone."""
    for frame in reversed(stack.frames):
        if frame.position != new.position:
            break
        if frame.entry.title == new.entry.title:
            return True
    return False


def _is_nested(state: SpaceState, registers: Registers, entry: Entry) -> bool:
    """Say whether a thread at an entry has a function of the same name further out on its stack."""
    from c2sys.symbols.unwind import StackReader  # Here, for start-up time.

    steps = StackReader(registers, state.space.memory).frames(state.space.modules)
    next(steps)
    for step in steps:
        module = state.space.modules.at(step.address)
        start = module and module.binary.frame_rules.function_start(step.address - module.bias)
        outer = state.space.entries.get(module.bias + start) if module and start else None
        if outer and any(name in outer.names for name in entry.names):
            return True
    return False
