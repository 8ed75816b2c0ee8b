"""--tree: the stack between each open call and a syscall."""

from collections.abc import Iterator

from c2sys.arch import cpu
from c2sys.arch.base import Registers
from c2sys.engines.following import kernel
from c2sys.engines.goroutines import STACK_TOP_OFFSET
from c2sys.engines.ptrace.state import CallStack, Frame, SpaceState, ThreadState
from c2sys.engines.recorder import Path
from c2sys.memory import PAGE_SIZE, Memory
from c2sys.report.model import INCOMPLETE_STACK
from c2sys.report.tally import CAPS
from c2sys.symbols.binary import Binary
from c2sys.symbols.unwind import StackFrame, Walk

SIGNAL_FRAME = "[signal]"
_CACHED_PATHS = 20_000


class StackReader:
    """Reads a stopped thread's stack a page at a time."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._pages: dict[int, bytes] = {}

    def word(self, address: int) -> int | None:
        offset = address % PAGE_SIZE
        page = self._pages.get(address - offset)
        if page is None:
            page = self._pages[address - offset] = self._memory.read(address - offset, PAGE_SIZE + 8)
        return int.from_bytes(page[offset : offset + 8], "little") if len(page) >= offset + 8 else None


def walk(home: SpaceState, registers: Registers) -> Iterator[StackFrame]:
    values = [registers[index] for index in cpu.dwarf_registers]
    return Walk(registers[cpu.pc], values, StackReader(home.space.memory).word).frames(home.space.modules)


class Tree:
    def rows(self, state: ThreadState, innermost: CallStack, syscall: str) -> list[list[int]]:
        """For each open call, the row of the path that leads from it to this syscall."""
        home, rows = state.home, []
        registers = kernel.registers(state.thread.tid)
        for stack in {innermost, state.stack}:
            top = stack.goroutine and (home.space.memory.word(stack.goroutine + STACK_TOP_OFFSET) or 0)
            for frame, path in _paths(home, registers, stack, top):
                for call in frame.calls:
                    key = (
                        path if len(call.paths) < CAPS["stacks"] or (path, syscall) in call.paths else None,
                        syscall,
                    )
                    rows.append(call.paths.setdefault(key, [0, 0, 0]))
        return rows


def _paths(
    home: SpaceState, registers: Registers, stack: CallStack, top: int
) -> Iterator[tuple[Frame, Path]]:
    waiting = [frame for frame in stack.frames if frame.calls]
    addresses: list[int] = []
    for step in walk(home, registers) if waiting else ():
        addresses.append(0 if step.is_trampoline else step.address)
        while waiting and (waiting[-1].position + top, waiting[-1].return_address) == (
            step.top,
            step.return_address,
        ):
            yield waiting[-1], _path(home, waiting.pop(), addresses, True)
        if not waiting:
            return
    for frame in waiting:
        yield frame, _path(home, frame, addresses, False)


def _path(home: SpaceState, frame: Frame, addresses: list[int], is_whole: bool) -> Path:
    key = (frame.entry.title, frame.entry.symbol.address, is_whole, *addresses)
    if key not in home.paths:
        if len(home.paths) > _CACHED_PATHS:
            home.paths.clear()
        home.paths[key] = _name_path(home, frame, addresses[::-1], is_whole)
    return home.paths[key]


def _name_path(home: SpaceState, frame: Frame, addresses: list[int], is_whole: bool) -> Path:
    names: list[str] = []
    places: list[tuple[Binary, int] | None] = []
    for address in addresses:
        module = home.space.modules.at(address)
        names.append(
            module.frame_name(address) if module else f"[unknown]+{address:#x}" if address else SIGNAL_FRAME
        )
        places.append((module.binary, address - module.bias) if module else None)
    entry, outermost = frame.entry, places[0]
    if _is_in(outermost, entry.module.binary, entry.symbol.address) or names[0] == entry.title:
        return Path((entry.title, *names[1:]), tuple(places))
    # A tail call has replaced the function's own frame, or the walk did not get that far.
    root = (entry.title,) if is_whole else (entry.title, INCOMPLETE_STACK)
    return Path((*root, *names), (*(None for _ in root), *places))


def _is_in(place: tuple[Binary, int] | None, binary: Binary, function: int) -> bool:
    if place is None or place[0] is not binary:
        return False
    symbol = binary.function_at(place[1])
    return function == (symbol.address if symbol else binary.frame_rules.function_start(place[1]))


def is_nested(home: SpaceState, registers: Registers, names: tuple[str, ...]) -> bool:
    """At an entry: whether a function of one of these names is further out on the stack."""
    steps = walk(home, registers)
    next(steps)
    for step in steps:
        module = home.space.modules.at(step.address)
        start = module and module.binary.frame_rules.function_start(step.address - module.bias)
        outer = home.space.entries.get(module.bias + start) if module and start else None
        if outer and any(name in outer.names for name in names):
            return True
    return False
