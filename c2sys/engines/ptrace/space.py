"""What the ptrace engine keeps for one address space, and for each thread or context in it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from c2sys.engines import rules
from c2sys.engines.own_stacks import StackCheck
from c2sys.engines.ptrace.breakpoints import Breakpoints, Site
from c2sys.engines.ptrace.copies import Copies, Placed
from c2sys.lookup.entries import Entry
from c2sys.records import Call
from c2sys.runtimes.interface import Contexts, FiberSwitch, Landing, Watch
from c2sys.tracee.tasks import Space, Thread

if TYPE_CHECKING:  # For start-up time.
    from c2sys.engines.stacks import SpaceStacks


@dataclass(eq=False, slots=True, kw_only=True)
class OpenFrame(rules.TracedFrame):
    """Holds a traced function's frame. It has no calls if it is nested in a call of the same function."""

    entry: Entry
    calls: list[Call]
    start: int
    # The breakpoint at its return address.
    site: Site | None = None
    # Its stack's delay when it began, and what `CpuWaits` then read.
    delay_before: int = 0
    waits_before: tuple[int, int, int] | None = None
    # The values of its label, so far.
    values: Sequence[str] = ()
    # With --until, a function's own frame has no calls, but one that carries them on, for as long as they last.
    carrier: "OpenFrame | None" = None
    # It is of the function of --until, and ends the carried calls when it ends.
    is_closing: bool = False
    # It is of either of those two kinds, and a flow trace leaves it out.
    is_hidden: bool = False


class Gate(NamedTuple):
    """Traps libc's syscall() on a condition: only a clone stops the thread, and a futex costs nothing.

    One instruction of the function becomes a jump to a stub, which tests the syscall's number before it traps.
    """

    address: int
    original: bytes
    jump: bytes
    stub: Placed
    trap: int


class PendingJump(NamedTuple):
    """Stands for a longjmp, an exception or a panic that is on its way to a breakpoint."""

    site: Site
    landing: Landing
    start: int


@dataclass(eq=False, slots=True)
class CallStack(rules.FrameStack[OpenFrame]):
    """Holds the open calls of a thread, or of a context."""

    context: int = 0
    # The calls that its syscalls count for just now: those of its frames, marked ones, and with --spawned those that
    # started it. Only `resume` and `suspend` change it, and they make a new list, so a syscall can keep the old one.
    calls: list[Call] = field(default_factory=list)
    # The calls of blocks, each with the frames that led to it.
    marked: dict[Call, tuple[str, ...]] = field(default_factory=dict)
    # The frames that carry the calls of --until, and whether there were any when its fiber was last saved.
    carriers: list[OpenFrame] = field(default_factory=list)
    has_saved_carriers: bool = False
    jumps: dict[int, PendingJump] = field(default_factory=dict)
    # The thread that ran it last. Add that thread's delay to the offset, to get its own.
    runner: Thread | None = None
    delay_offset: int = 0

    @property
    def depth(self) -> int:
        """Say how far a flow trace is indented."""
        return sum(not frame.is_hidden for frame in self.all_frames) + len(self.marked)

    @property
    def all_frames(self) -> list[OpenFrame]:
        return [*self.carriers, *self.frames] if self.carriers else self.frames

    @property
    def own_calls(self) -> list[Call]:
        return [call for frame in self.all_frames for call in frame.calls]

    @property
    def running_calls(self) -> list[Call]:
        """Return the calls that it is running itself, the marked ones too."""
        return [*self.own_calls, *[call for call in self.marked if call in self.calls]]

    def resume(self, calls: Sequence[Call]) -> None:
        """Count the syscalls from now on for these open calls too."""
        self.calls = [*self.calls, *calls]

    def suspend(self, calls: Sequence[Call]) -> None:
        """Count no more syscalls for these calls, which have ended, are paused, or go on elsewhere."""
        self.calls = [call for call in self.calls if call not in calls]

    def save(self, sp: int) -> None:
        rules.FrameStack.save(self, sp)
        self.has_saved_carriers = bool(self.carriers)

    def park(self) -> "CallStack":
        """Give up the frames to a stack that no thread runs. What the thread counts for with --spawned stays here."""
        parked = replace(self, calls=self.own_calls, handlers=[], marked={})
        self.suspend(parked.calls)
        for call in parked.calls:
            call.on_cpu = None
        self.frames, self.carriers, self.jumps = [], [], {}
        self.saved_depth, self.has_saved_carriers = 0, False
        self.reset()
        return parked

    def unpark(self, parked: "CallStack", thread: Thread) -> None:
        """Go on with the frames of a fiber that was parked."""
        parked.run_on(thread)
        self.resume(parked.calls)
        self.frames, self.carriers, self.jumps = parked.frames, parked.carriers, parked.jumps
        self.has_switched = parked.has_switched
        self.delay_offset = parked.delay_offset
        self.save(parked.saved_sp)
        for frame in self.frames:
            frame.level = 0

    def set_aside(self, depth: int, thread: Thread, is_greenlet: bool) -> "CallStack":
        """Give up the frames of a coroutine or a greenlet. While that waits, the thread's stops do not delay it."""
        waiting = CallStack(self.frames[depth:])
        if is_greenlet:
            waiting.carriers, self.carriers = self.carriers, []
        waiting.calls = waiting.own_calls
        for frame in waiting.all_frames:
            # What it will wait for may have been under way during a stack walk, which is then not left out after all.
            left_out = max([call.start - call.began for call in frame.calls if call.began], default=0)
            frame.start -= left_out
            frame.delay_before -= thread.delay + self.delay_offset + left_out
            frame.waits_before = None
        for call in waiting.calls:
            call.start, call.on_cpu = call.began or call.start, None
        self.suspend(waiting.calls)
        del self.frames[depth:]
        self.saved_depth = min(self.saved_depth, depth)
        if not depth:
            self.reset()
        return waiting

    def take_up(self, waiting: "CallStack", thread: Thread, position: int) -> None:
        """Go on with frames that were set aside. A coroutine's have a new position."""
        for frame in waiting.all_frames:
            frame.delay_before += thread.delay + self.delay_offset
            frame.position, frame.level = position or frame.position, len(self.handlers)
        self.frames += waiting.frames
        self.carriers += waiting.carriers
        self.resume(waiting.calls)

    def run_on(self, thread: Thread) -> None:
        """Note which thread runs the context now. Its delay goes on from where the last one left it."""
        if self.runner is not thread:
            self.delay_offset += (self.runner.delay if self.runner else 0) - thread.delay
            self.runner = thread


@dataclass(eq=False, slots=True)
class SpaceState:
    """Holds the ptrace engine's breakpoints, copies and contexts in one address space."""

    space: Space
    breakpoints: Breakpoints
    copies: Copies
    # The watches on jumps and switches, which are in the code only while some call is open, or lately was.
    frame_watches: frozenset[Watch]
    stack_check: StackCheck
    are_frames_watched: bool = False
    open_frames: int = 0
    # Its contexts are in no call of --until's function but those that have frames.
    knows_ends: bool = False
    gates: list[Gate] = field(default_factory=list)
    # For each thread, the copy that it was last sent to, and may still be in.
    placed: dict[Thread, Placed] = field(default_factory=dict)
    contexts: Contexts | None = None
    context_stacks: dict[int, CallStack] = field(default_factory=dict)
    # The fibers that have open calls and are not running, by the sp with which they were saved; and Python's coroutines
    # and greenlets, by their keys.
    parked: dict[int, CallStack] = field(default_factory=dict)
    # The walks of its stacks, if any analysis needs those.
    stacks: "SpaceStacks | None" = None

    def stack_top(self, stack: CallStack) -> int:
        return self.contexts.stack_top(stack.context) if stack.context and self.contexts else 0

    def watch_frames(self, are_watched: bool) -> None:
        """Put the watches on jumps and switches in, or take them out.

        The first switch of fibers is seen even outside a call, since it explains the stacks that calls begin on.
        """
        self.are_frames_watched = are_watched
        watches = self.frame_watches
        if not self.stack_check.has_fibers:
            watches = frozenset(each for each in watches if not (isinstance(each, FiberSwitch) and each.switches))
        self.breakpoints.pause(watches, not are_watched)
