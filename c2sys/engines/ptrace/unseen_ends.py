"""The ptrace engine's part in finding a call of --until's function that no probe has seen. See engines/until.py."""

from collections.abc import Callable

from c2sys.arch.interface import Registers
from c2sys.engines import until
from c2sys.engines.ptrace.space import CallStack, OpenFrame, SpaceState
from c2sys.engines.ptrace.syscalls import SyscallHooks
from c2sys.lookup.entries import Entry


class UnseenEnds:
    """Looks for such a call on the stacks that one thread runs, and gives it a frame by means of `push`."""

    def __init__(self, hooks: SyscallHooks, state: SpaceState, push: Callable[[CallStack, OpenFrame], None]) -> None:
        self._hooks = hooks
        self._state = state
        self._push = push
        # The thread is in no call of that function but those that have frames.
        self.knows_ends = False
        self._has_skipped_call = False

    def admit(self, stack: CallStack, registers: Registers, entry: Entry) -> bool:
        """Say whether a call may begin at this entry, as it may if its end will be seen."""
        run, state = self._hooks.run, self._state
        owner = state if stack.context else self
        if owner.knows_ends or any(frame.is_closing for frame in stack.frames):
            return True
        may_have_one = stack.context or until.has_old_frames(self._hooks)
        end = until.find_unseen_end(run, state.space, registers, int) if may_have_one else None
        if end is None:
            owner.knows_ends = True
            return True
        if not end.return_address:
            until.warn_of_skipped_call(run, entry.names[0], is_only_one=not self._has_skipped_call)
            self._has_skipped_call = True
            return False
        position = end.cfa - state.stack_top(stack)
        closing = OpenFrame(0, position, end.return_address, entry=entry, calls=[], start=0)
        closing.is_closing = closing.is_hidden = True
        self._push(stack, closing)
        stack.frames.insert(0, stack.frames.pop())  # It is older than any other.
        return True
