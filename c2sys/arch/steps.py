"""What an instruction does to the three registers by which a stack is unwound. Each CPU has a `steps.py` for that."""

import enum
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

SP, FP, LR = range(3)


class Action(enum.Enum):
    """What is done with a register, and with the sum of a base register and an offset."""

    SET = enum.auto()
    STORE = enum.auto()
    LOAD = enum.auto()


class Change(NamedTuple):
    """One thing that an instruction does. With no base, the value or the address is not known."""

    action: Action
    register: int
    base: int | None = None
    offset: int = 0


# Where an instruction ends, its `Flow`, its target or 0, and its changes in order. An instruction that only traps is
# INVALID here. This is a plain tuple, since thousands are made while a thread waits.
Step = tuple[int, int, int, tuple[Change, ...]]


class StepReader(NamedTuple):
    """Reads one CPU's code for unwinding."""

    # Decodes the code that lies at an address, for as long as it is asked to.
    steps: Callable[[bytes, int], Iterator[Step]]
    # Matches code that makes the clone syscall, up to where a child takes the first word from its new stack.
    clone: re.Pattern[bytes]
    # Matches the start of a direct call, which has this length.
    call: re.Pattern[bytes]
    call_length: int


def moved(register: int, distance: int) -> Change:
    return Change(Action.SET, register, register, distance)
