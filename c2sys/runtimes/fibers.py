"""ucontext and boost.context: where they leave one fiber for another."""

from collections.abc import Callable
from functools import partial

from c2sys.arch import cpu
from c2sys.arch.code import Flow, Instruction
from c2sys.runtimes.interface import FiberSwitch, Hit, Runtime, Scene, StackSwitch
from c2sys.symbols.binary import Binary, per_binary
from c2sys.symbols.tables import CODE

_UCONTEXT_SWITCHES, _BOOST_SWITCHES = ("swapcontext", "setcontext"), ("jump_fcontext", "ontop_fcontext")
_LONGEST_START = 512
# boost.context lowers sp for all its registers at once. Old releases push each, and take other arguments.
_SMALLEST_FRAME = 48


def _straight_start(binary: Binary, function: int) -> list[Instruction]:
    """A function's instructions as far as the first that may not go on to the next, with that one."""
    code = binary.elf.read(function, _LONGEST_START)
    found = []
    for instruction in cpu.instructions.decode(code, function):
        found.append(instruction)
        if instruction.flow not in (Flow.NEXT, Flow.PADDING):
            break
    return found


def _after_syscall(binary: Binary, function: int) -> int | None:
    """glibc exchanges the signal masks first. That syscall is the old fiber's last, and its arguments name both."""
    return next((each.end for each in _straight_start(binary, function) if each.flow == Flow.SYSCALL), None)


@per_binary
def _frame_size(binary: Binary, function: int) -> int:
    size = sum(cpu.room_made(binary.elf.read(each.address, each.length)) for each in _straight_start(binary, function))
    return size if size >= _SMALLEST_FRAME else 0


def _boost_start(binary: Binary, function: int) -> int | None:
    return function if _frame_size(binary, function) else None


def _functions(binary: Binary, names: tuple[str, ...]) -> list[int]:
    return [symbol.address for symbol in binary.named(names) if symbol.kind in CODE]


def _places(names: tuple[str, ...], place_in: Callable[[Binary, int], int | None], binary: Binary) -> list[int]:
    return [place for function in _functions(binary, names) if (place := place_in(binary, function))]


def _unfollowed(binary: Binary) -> list[int]:
    """Functions that have those names but other code, as in libucontext."""
    kinds = ((_UCONTEXT_SWITCHES, _after_syscall), (_BOOST_SWITCHES, _boost_start))
    return [each for names, place_in in kinds for each in _functions(binary, names) if not place_in(binary, each)]


def _ucontext_ends(scene: Scene, hit: Hit, sp: int) -> tuple[int, int]:
    new, old = ((mask and scene.memory.word(mask + cpu.context_sp_from_mask)) or 0 for mask in hit.arguments[1:])
    return old, new


def _boost_ends(scene: Scene, hit: Hit, sp: int) -> tuple[int, int]:
    module = scene.modules.at(hit.address)
    return (sp - _frame_size(module.binary, hit.address - module.bias), hit.arguments[0]) if module else (0, 0)


def _ucontext(names: tuple[str, ...], only_saves: bool) -> FiberSwitch:
    find = partial(_places, names, _after_syscall)
    return FiberSwitch(
        title=names[0], find_unnamed=find, arguments=cpu.syscall_arguments, ends=_ucontext_ends, only_saves=only_saves
    )


RUNTIME = Runtime(
    (
        _ucontext(("getcontext",), only_saves=True),
        _ucontext(_UCONTEXT_SWITCHES, only_saves=False),
        FiberSwitch(
            title="boost.context",
            find_unnamed=partial(_places, _BOOST_SWITCHES, _boost_start),
            ends=_boost_ends,
            frame_size=_frame_size,
        ),
        StackSwitch(title="stack switch", find_unnamed=_unfollowed),
    )
)
