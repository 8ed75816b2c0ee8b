"""What the engines share for --until: its warnings, and the look for a call of its function that no probe has seen.

Such a call has been running since before the attach, or the fork. Unless its return is seen too, a call that begins
within it would run on to the next one.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from c2sys.arch import cpu
from c2sys.arch.code import Flow
from c2sys.arch.interface import Registers
from c2sys.base.text import alternatives, from_system
from c2sys.engines.interface import Run
from c2sys.python import PREFIX
from c2sys.report.warnings import Code
from c2sys.tracee.probing import StopHooks
from c2sys.tracee.tasks import Space

if TYPE_CHECKING:  # For start-up time: unwinding loads pyelftools.
    from c2sys.symbols.unwind import StackFrame

_EVENT_LOOPS = tuple(f"{PREFIX}{package}." for package in ("asyncio", "trio", "twisted"))


class UnseenEnd(NamedTuple):
    """Says where a call of --until's function will return to. Both are 0 for a Python function."""

    cfa: int
    return_address: int


def _ends(run: Run) -> str:
    return from_system(alternatives(run.request.until))


def warn_of_second_entry(run: Run, function: str) -> None:
    advice = "if it can end in another function too, add an --until for that"
    message = f"{function} was called again before {_ends(run)} returned, and both count as one call; {advice}"
    run.warnings.add(Code.UNTIL, message, function)


def warn_of_skipped_call(run: Run, function: str, is_only_one: bool) -> None:
    """One call for each thread is the request that was under way, which is no loss. More may be."""
    cause = f"within a call of {_ends(run)} from before the attach or the fork, whose return cannot be seen"
    if is_only_one:
        run.warnings.add(Code.UNTIL, f"a call of {function} is left out, since it began {cause}", function)
    else:
        run.warnings.add(Code.LOST, f"calls of {function} are left out, since they began {cause}", function)


def has_old_frames(hooks: StopHooks) -> bool:
    """Say whether a thread may have frames that no probe has seen. One that was started under tracing has none."""
    return not hooks.birth_sp or hooks.thread.tid == hooks.thread.process.pid


def find_unseen_end(run: Run, space: Space, registers: Registers, in_program: Callable[[int], int]) -> UnseenEnd | None:
    """Look for --until's function on the stack of a thread that is at an entry, and has no frame for that."""
    from c2sys.symbols.unwind import StackReader

    frames = StackReader(registers, space.memory).frames(space.modules)
    if found := [frame for frame in frames if frame.cfa and _is_of_end(run, space, frame)]:
        return UnseenEnd(found[-1].cfa, found[-1].return_address)
    names = _python_frames(space, registers, in_program) if space.has_python else ()
    if any(name.startswith(_EVENT_LOOPS) for name in names):
        message = (
            "calls begin in an event loop, but --until follows the thread: other tasks count for them, and can end them"
        )
        run.warnings.add(Code.ASYNC, message)
    return UnseenEnd(0, 0) if any(map(run.is_end, names)) else None


def _is_of_end(run: Run, space: Space, frame: "StackFrame") -> bool:
    """Say whether the frame is the function's own, or has replaced that by a tail call."""
    module, caller = space.modules.at(frame.address), space.modules.at(frame.return_address)
    if module and run.is_end(module.frame_name(frame.address)):
        return True
    length = cpu.instructions.jump_length  # A direct call is as long.
    code = caller.binary.elf.read(frame.return_address - length - caller.bias, length) if caller else b""
    calls = [each for each in cpu.instructions.decode(code, frame.return_address - length) if each.flow == Flow.CALL]
    return any(each.length == length and (entry := space.entries.get(each.target)) and entry.is_end for each in calls)


def _python_frames(space: Space, registers: Registers, in_program: Callable[[int], int]) -> list[str]:
    from c2sys.engines.frames import FrameNamer
    from c2sys.engines.stacks import SpaceStacks, ThreadStacks

    stacks = ThreadStacks(SpaceStacks(space, FrameNamer(by_function=True)), in_program)
    return [name for name in stacks.whole(registers).names if name.startswith(PREFIX)]
