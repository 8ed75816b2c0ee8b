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
    """Describes the frame of a traced function."""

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
    """Holds the open frames of a thread or a context, the outermost first."""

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
        """Forget the handlers and the switch of stacks, now that the outermost frame has ended."""
        self.handlers.clear()
        self.has_switched = False

    def save(self, sp: int) -> None:
        self.saved_sp, self.saved_depth = sp, len(self.frames)

    def left_by_switch(self) -> int:
        """Count the frames that a switch to another fiber ends: nothing can come back to those not saved."""
        return len(self.frames) - self.saved_depth

    def is_lost_by_switch(self, sp: int, target: int) -> bool:
        """Say whether a switch cannot be followed: it leaves a handler, or goes back past this fiber's last save."""
        if not self.saved_depth:
            return False
        is_just_saved = abs(self.saved_sp - sp) < SWITCH_FRAME and self.saved_depth == len(self.frames)
        is_earlier = not is_just_saved and target != self.saved_sp and sp < target < self.frames[0].position
        return is_earlier or bool(self.handlers)

    def ended_by_return(self, position: int, address: int) -> int:
        """Count the outermost frame that returns to here, and all within it. Tail calls share its position."""
        for index, frame in enumerate(self.frames):
            if frame.position == position and frame.return_address == address:
                return len(self.frames) - index
        return 0

    def abandoned_before(self, new: TracedFrame) -> int:
        """Count the frames that an entry shows gone: those no higher than the new one, unless it is their tail call."""
        count = 0
        for frame in reversed(self.frames):
            if not self.is_comparable(frame) or frame.position > new.position or _is_tail_call(frame, new):
                break
            count += 1
        return count

    def abandoned_at(self, sp: int, read_word: Callable[[int], int | None]) -> int:
        """Count the frames that a syscall shows gone: sp is above them, or their return address is overwritten."""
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
        """Count the frames that a jump from sp `start` to sp `end` has left, and drop the handlers that it has left."""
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
        """Say whether the thread is surely still on the stack that holds this frame."""
        return frame.level == len(self.handlers) and not self.has_switched


@dataclass(slots=True)
class StackSpan:
    """Spans the values of sp that a thread has had in calls. One far outside them may be on another stack."""

    low: int = 0
    high: int = 0
    checks: int = 0

    def widen(self, sp: int) -> bool:
        """Take in this sp, and say whether it is so far from the others that its stack must be checked."""
        if self.low - NEARBY <= sp <= self.high + NEARBY or self.checks >= MOST_STACK_CHECKS:
            return False
        self.low, self.high = min(self.low or sp, sp), max(self.high, sp)
        self.checks += 1
        return True


def _is_tail_call(frame: TracedFrame, new: TracedFrame) -> bool:
    """Say whether `new` is a tail call of `frame`. A jump to its own start has the caller's registers restored."""
    if frame.position != new.position or frame.return_address != new.return_address or frame.ends_unseen:
        return False
    return frame.function != new.function or frame.fingerprint == new.fingerprint


def _is_spanned(position: int, start: int, end: int) -> bool:
    """Say whether a jump has passed this position. One down from an alternate stack goes round the ends of memory."""
    return start <= position <= end if start <= end else position >= start or position <= end


def _is_passed(position: int, start: int, end: int) -> bool:
    return position <= end or _is_spanned(position, start, end)
