"""Which calls a new thread, process or goroutine was started by."""

from typing import NamedTuple

from c2sys.arch import cpu
from c2sys.arch.interface import Registers
from c2sys.engines.ptrace.breakpoints import Site
from c2sys.engines.ptrace.calls import Calls
from c2sys.engines.ptrace.space import CallStack, SpaceState
from c2sys.engines.ptrace.spawned import Spawned
from c2sys.records import Call
from c2sys.runtimes.interface import Hit, Spawn
from c2sys.tracee.tasks import Thread


class _Expected(NamedTuple):
    """A context that is being made: the breakpoint at which it will be known, and the calls that want it."""

    site: Site
    calls: list[Call]


class Births:
    """Tells `Spawned` of the birth of one thread, and of the contexts that it makes."""

    def __init__(self, thread: Thread, state: SpaceState, calls: Calls, spawned: Spawned) -> None:
        self._thread, self._state, self._calls, self._spawned = thread, state, calls, spawned
        self.expected: _Expected | None = None

    def begin(self, parent: "Births | None") -> None:
        """Without a parent, the thread was attached to, or has called exec."""
        process, stack = self._thread.process, self._calls.stack
        is_leader = self._thread.tid == process.pid
        calls = parent._calls.stack.calls if parent else self._spawned.calls_of_process(process.pid)
        # Go's scheduler starts threads when it likes, and those do no work for the goroutine that it has interrupted.
        if parent and is_leader and parent._calls.context_stack:
            calls = calls + parent._calls.context_stack.calls
        if calls:
            self._spawned.add_child(calls, stack, self._calls.on_fewer_calls)
            self._calls.on_fewer_calls(stack)
        if is_leader:
            self._spawned.note_process(process.pid, stack.calls)

    def on_hit(self, watch: Spawn, hit: Hit) -> None:
        state, (_, parent, place) = self._state, hit.arguments
        stack, module = state.context_stacks.get(parent), state.space.modules.at(hit.address)
        is_programs = module is not None and place > module.bias + watch.end_of_runtime(module.binary)
        calls = stack.calls if stack and is_programs else []
        # The new context may take the place of one that has ended, and that counted for a call.
        is_needed = self._spawned.is_wanted and (calls or self._spawned)
        if is_needed and (site := state.breakpoints.hold(hit.return_address)):
            self.expected = _Expected(site, calls)
        else:
            self._spawned.warn(calls)

    def arrive(self, registers: Registers, site: Site) -> None:
        if self.expected is None or self.expected.site is not site:
            return
        state, calls, context = self._state, self.expected.calls, int(registers[cpu.result])
        self.expected = None
        state.breakpoints.drop_hold(site)
        if ended := state.context_stacks.pop(context, None):
            self._spawned.remove_child(ended)
        if calls:
            stack = state.context_stacks[context] = CallStack(context=context)
            self._spawned.add_child(calls, stack, self._calls.on_fewer_calls)
