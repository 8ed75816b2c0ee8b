"""When a frame ends: the reference for docs/call-rules.md. `core/frames.h` follows it, rule for rule.

Nothing here touches a process. Each method of `FrameStack` says how many of the innermost frames an event ends.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from c2sys.arch import cpu
from c2sys.runtimes.interface import Landing

# Further below a frame than any stack reaches.
ANOTHER_STACK = 1 << 30
# How many nested signal handlers, and interrupted syscalls, are remembered.
MOST_HANDLERS = MOST_INTERRUPTED = 8
# Two places that are this near are taken to be on one stack. Only so many others are looked into for a thread.
NEARBY = 1 << 16
MOST_STACK_CHECKS = 32
# More than a function that switches fibers ever lowers sp.
SWITCH_FRAME = 256


@dataclass(eq=False, slots=True)
class TracedFrame:
    """The frame of a traced function."""

    # Where the function starts.
    function: int
    # sp once it has returned. In a context whose stack can move, it is counted from the top of that stack.
    position: int
    return_address: int
    # Stands for the callee-saved registers at its start; 0 if they say nothing.
    fingerprint: int = 0
    # How many signal handlers, which may have stacks of their own, were running when it began.
    level: int = 0
    # Its return address is code that cannot take a probe, so its return will not be seen.
    ends_unseen: bool = False
    # Its return address is no code at all, as with _start, so it never returns.
    never_returns: bool = False


AnyFrame = TypeVar("AnyFrame", bound=TracedFrame)


@dataclass(eq=False, slots=True)
class FrameStack(Generic[AnyFrame]):
    """The open frames of a thread or a context, the outermost first."""

    frames: list[AnyFrame] = field(default_factory=list)
    # For each signal handler that has begun since the outermost frame did, sp when its signal came.
    handlers: list[int] = field(default_factory=list)
    # The program has moved to a stack of its own making, so positions no longer compare.
    has_switched: bool = False
    # The sp with which its fiber was last saved, and how many of the frames that were open then still are.
    saved_sp: int = 0
    saved_depth: int = 0

    def enter_handler(self, sp: int) -> None:
        if self.frames and len(self.handlers) < MOST_HANDLERS:
            self.handlers.append(sp)

    def leave_handler(self) -> None:
        del self.handlers[-1:]

    def reset(self) -> None:
        """The outermost frame has ended."""
        self.handlers.clear()
        self.has_switched = False

    def save(self, sp: int) -> None:
        self.saved_sp, self.saved_depth = sp, len(self.frames)

    def left_by_switch(self) -> int:
        """The thread goes on with another fiber. Nothing can come back to the frames that have not been saved."""
        return len(self.frames) - self.saved_depth

    def is_lost_by_switch(self, sp: int, target: int) -> bool:
        """Whether it is made from a signal handler, or goes to an earlier state of this fiber than the last saved."""
        if not self.saved_depth:
            return False
        is_just_saved = abs(self.saved_sp - sp) < SWITCH_FRAME and self.saved_depth == len(self.frames)
        is_earlier = not is_just_saved and target != self.saved_sp and sp < target < self.frames[0].position
        return is_earlier or bool(self.handlers)

    def ended_by_return(self, position: int, address: int) -> int:
        """The outermost frame that returns to here ends, and all within it. Tail calls share its position."""
        for index, frame in enumerate(self.frames):
            if frame.position == position and frame.return_address == address:
                return len(self.frames) - index
        return 0

    def abandoned_before(self, new: TracedFrame) -> int:
        """At an entry: frames that lie no higher than the new one have gone, unless it is their tail call."""
        count = 0
        for frame in reversed(self.frames):
            if not self.is_comparable(frame) or frame.position > new.position or _is_tail_call(frame, new):
                break
            count += 1
        return count

    def abandoned_at(self, sp: int, read_word: Callable[[int], int | None]) -> int:
        """At a syscall: frames have gone if sp is above them, or their return address has been overwritten."""
        count = 0
        for frame in reversed(self.frames):
            is_comparable = self.is_comparable(frame)
            if is_comparable and frame.position - sp > ANOTHER_STACK:
                self.has_switched, is_comparable = True, False
            is_gone = is_comparable and sp > frame.position
            if not is_gone and cpu.call_push:
                is_gone = read_word(frame.position - cpu.call_push) not in (frame.return_address, 0, None)
            if not is_gone or frame.never_returns:
                break
            count += 1
        return count

    def left_by_jump(self, landing: Landing, start: int, end: int) -> int:
        """A jump that began with sp at `start` has landed with sp at `end`. It may have left handlers too."""
        if landing is Landing.ENDED:
            return len(self.frames)
        if landing is Landing.RECOVERED:
            return sum(frame.position <= end + cpu.call_push for frame in self.frames)
        while self.handlers and _is_spanned(self.handlers[-1], start, end):
            start = self.handlers.pop()
        count = 0
        level = len(self.handlers)
        for frame in reversed(self.frames):
            if frame.level < level or (frame.level == level and not _is_passed(frame.position, start, end)):
                break
            count += 1
        return count

    def is_comparable(self, frame: TracedFrame) -> bool:
        """Whether the thread is surely still on the stack that holds this frame."""
        return frame.level == len(self.handlers) and not self.has_switched


@dataclass(slots=True)
class StackSpan:
    """The span of the places where a thread has been seen in calls. One far outside it may be on another stack."""

    low: int = 0
    high: int = 0
    checks: int = 0

    def widen(self, sp: int) -> bool:
        """Returns whether the place is new, and is to be looked into."""
        if self.low - NEARBY <= sp <= self.high + NEARBY or self.checks >= MOST_STACK_CHECKS:
            return False
        self.low, self.high = min(self.low or sp, sp), max(self.high, sp)
        self.checks += 1
        return True


def _is_tail_call(frame: TracedFrame, new: TracedFrame) -> bool:
    """A function that jumps to its own start has restored its caller's registers; a new call may find others."""
    if frame.position != new.position or frame.return_address != new.return_address or frame.ends_unseen:
        return False
    return frame.function != new.function or frame.fingerprint == new.fingerprint


def _is_spanned(position: int, start: int, end: int) -> bool:
    """A jump downwards has left an alternate stack that lies higher, and so goes round the ends of memory."""
    return start <= position <= end if start <= end else position >= start or position <= end


def _is_passed(position: int, start: int, end: int) -> bool:
    return position <= end or _is_spanned(position, start, end)
