"""What the engines share for --until: its warning, and the look for a call of its function that no probe has seen."""

from collections.abc import Callable

from c2sys.arch.interface import Registers
from c2sys.base.text import alternatives, from_system
from c2sys.engines.interface import Run
from c2sys.report.warnings import Code
from c2sys.tracee.tasks import Space


def warn_of_second_entry(run: Run, function: str) -> None:
    ends = from_system(alternatives(run.request.until))
    run.warnings.add(
        Code.UNTIL,
        f"{function} was called again before {ends} returned, and both count as one call; "
        "if it can end in another function too, add an --until for that",
        function,
    )


def is_within_unseen_end(run: Run, space: Space, registers: Registers, in_program: Callable[[int], int] = int) -> bool:
    """Say whether --until's function is on the stack of a thread that has no frame for it.

    It has then been running since before the attach, or the fork. Its return will not be seen, so a call that began now
    would run on to the next one.
    """
    from c2sys.engines.frames import FrameNamer  # Here, for start-up time: unwinding loads pyelftools.
    from c2sys.engines.stacks import SpaceStacks, ThreadStacks

    stacks = ThreadStacks(SpaceStacks(space, FrameNamer(by_function=True)), in_program)
    return any(map(run.is_end, stacks.whole(registers).names))
