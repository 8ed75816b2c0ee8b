"""The little of Go's runtime that says which goroutine a thread is running."""

import struct

from c2sys.linux.memory import Memory

# In runtime.g, unchanged since Go 1.5.
STACK_TOP_OFFSET = 8
MACHINE_OFFSET = 48
_SEARCHED_WORDS = range(14, 48)


def find_current_offset(memory: Memory, goroutine: int) -> int | None:
    """Where runtime.m keeps its current goroutine, which moves between releases; None if this is not it.

    The same pointer stands earlier, in m.tls, but there only zeros follow it.
    """
    raw = memory.read(memory.word(goroutine + MACHINE_OFFSET) or 0, 512)
    words = struct.unpack("64Q", raw) if len(raw) == 512 else (goroutine,)
    if words[0] == goroutine:  # g0, the scheduler's own.
        return None
    return next(
        (8 * index for index in _SEARCHED_WORDS if words[index] == goroutine and any(words[index + 1 : index + 5])),
        None,
    )
