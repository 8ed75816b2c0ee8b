"""Noticing calls on stacks that the program switches with code of its own, which no probe sees."""

import struct

from c2sys.engines.rules import NEARBY
from c2sys.linux import procfs, ptrace
from c2sys.linux.memory import Memory
from c2sys.linux.procfs import Mapping
from c2sys.report.warnings import Code, Warnings
from c2sys.tracee.probing import StopHooks

_LARGEST_GUARD = 1 << 16
# How far above a handler's frames the kernel's own is looked for, and the largest alternate stack that is believed.
_SEARCHED_BYTES, _LARGEST_SIGNAL_STACK = 1 << 17, 1 << 30


class StackCheck:
    """Warns of calls on foreign stacks in one address space. It is asked only where a `StackSpan` has widened."""

    def __init__(self, warnings: Warnings, has_fibers: bool = False) -> None:
        self._warnings = warnings
        # It has fibers whose switches are followed, and those explain any stack.
        self.has_fibers = has_fibers
        self._warned_of: set[str] = set()

    def check(self, hooks: StopHooks, sp: int, function: str) -> None:
        """Warn if a stopped thread's sp is on neither its own stack nor a signal stack."""
        if not (self.has_fibers or _is_own_stack(hooks, sp) or _is_signal_stack(hooks.thread.space.memory, sp)):
            self._warned_of.add(function)
            self._warnings.add(*_warning(function))

    def note_fibers(self) -> None:
        """Note that the program has fibers, and withdraw the warnings given before the first switch was seen."""
        self.has_fibers = True
        while self._warned_of:
            self._warnings.given.pop(_warning(self._warned_of.pop()), None)


def _warning(function: str) -> tuple[Code, str, str]:
    message = (
        f"a call of {function} ran on a stack of the program's own making, whose switches c2sys cannot see, "
        "so its counts may not be exact"
    )
    return Code.STACK_SWITCH, message, function


def _is_own_stack(hooks: StopHooks, sp: int) -> bool:
    """Say whether sp is on the thread's own stack. A thread library points the thread pointer at the top of that."""
    thread = hooks.thread
    pointer = ptrace.thread_pointer(thread.tid)
    is_leader = thread.tid == thread.process.pid
    if 0 <= hooks.birth_sp - sp < NEARBY or (not is_leader and 0 < pointer - sp < NEARBY):
        return True
    mappings = procfs.mappings(thread.tid)
    index = next((index for index, each in enumerate(mappings) if each.start <= sp < each.end), None)
    if index is None:
        return not mappings
    mapping = mappings[index]
    if sp <= hooks.birth_sp <= mapping.end or _is_main_stack(mappings[index:]):
        return True
    # A leader has such a stack only if it was forked by another thread. Otherwise its record lies among any data.
    return sp < pointer < mapping.end and (not is_leader or _is_guard(mappings[index - 1], mapping))


def _is_main_stack(mappings: list[Mapping]) -> bool:
    """Say whether the first mapping is of the main stack. mprotect and mlock split that, and one part has its name."""
    end = mappings[0].start
    for mapping in mappings:
        if mapping.start != end or mapping.path:
            return mapping.start == end and mapping.path == "[stack]"
        end = mapping.end
    return False


def _is_guard(below: Mapping, stack: Mapping) -> bool:
    return below.end == stack.start and not below.inode and below.end - below.start <= _LARGEST_GUARD


def _is_signal_stack(memory: Memory, sp: int) -> bool:
    """Say whether sp is on an alternate stack: the kernel's frame at its top has a stack_t that describes it."""
    sp &= -8
    raw = memory.read(sp, _SEARCHED_BYTES)
    words = struct.unpack_from(f"{len(raw) // 8}Q", raw)
    return any(
        start < sp and sp + 8 * index < start + size and size < _LARGEST_SIGNAL_STACK
        for index, (start, size) in enumerate(zip(words, words[2:], strict=False))
    )
