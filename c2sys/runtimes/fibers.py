"""glibc's ucontext and boost.context: where they leave one fiber for another. They are known by name and code."""

from collections.abc import Callable
from functools import partial

from c2sys.arch import cpu, syscall_numbers
from c2sys.arch.code import Flow, Instruction
from c2sys.runtimes.interface import FiberSwitch, Hit, Runtime, ThreadView
from c2sys.symbols.binary import Binary, per_binary
from c2sys.symbols.tables import CODE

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
    *steps, last = _straight_start(binary, function)
    constants = (cpu.instructions.effect(_code_of(binary, each), each.address).constant for each in reversed(steps))
    return last.end if last.flow == Flow.SYSCALL and syscall_numbers.NUMBERS["rt_sigprocmask"] in constants else None


def _code_of(binary: Binary, instruction: Instruction) -> bytes:
    return binary.elf.read(instruction.address, instruction.length)


@per_binary
def _frame_size(binary: Binary, function: int) -> int:
    size = sum(cpu.room_made(_code_of(binary, each)) for each in _straight_start(binary, function))
    return size if size >= _SMALLEST_FRAME else 0


def _boost_start(binary: Binary, function: int) -> int | None:
    return function if _frame_size(binary, function) else None


def _places(names: tuple[str, ...], place_in: Callable[[Binary, int], int | None], binary: Binary) -> list[int]:
    functions = [each.address for each in binary.named(names) if each.kind in CODE and binary.elf.is_code(each.address)]
    return [place for function in functions if (place := place_in(binary, function))]


def _ucontext_ends(view: ThreadView, hit: Hit, sp: int) -> tuple[int, int]:
    masks = (*hit.arguments, 0)[1:3]
    new, old = ((mask and view.memory.word(mask + cpu.context_sp_from_mask)) or 0 for mask in masks)
    return old, new


def _boost_ends(view: ThreadView, hit: Hit, sp: int) -> tuple[int, int]:
    module = view.modules.at(hit.address)
    return (sp - _frame_size(module.binary, hit.address - module.bias), hit.arguments[0]) if module else (0, 0)


def _ucontext(name: str, saves: bool = True, switches: bool = True) -> FiberSwitch:
    """The fewer registers that are needed, the further a probe can slide to an instruction that suits it."""
    find = partial(_places, (name,), _after_syscall)
    arguments = cpu.syscall_arguments[: 3 if saves else 2]
    return FiberSwitch(
        title=name, find_unnamed=find, arguments=arguments, ends=_ucontext_ends, saves=saves, switches=switches
    )


RUNTIME = Runtime(
    (
        _ucontext("getcontext", switches=False),
        _ucontext("swapcontext"),
        _ucontext("setcontext", saves=False),
        FiberSwitch(
            title="boost.context",
            find_unnamed=partial(_places, ("jump_fcontext", "ontop_fcontext"), _boost_start),
            ends=_boost_ends,
            frame_size=_frame_size,
        ),
    )
)
