"""--tree: the stack between each open call and a syscall."""

from c2sys.arch import cpu
from c2sys.arch.interface import Registers
from c2sys.engines.ptrace.state import CallStack, Frame, KnownWalk, SpaceState, ThreadState
from c2sys.report.model import INCOMPLETE_STACK
from c2sys.report.tally import CAPS, SyscallCount
from c2sys.runtimes.golang import STACK_TOP_OFFSET
from c2sys.symbols.binary import Binary
from c2sys.symbols.live_stack import StackReader
from c2sys.tracer.recorder import Path

SIGNAL_FRAME = "[signal]"
_CACHED_PATHS = 20_000
_WALKS_PER_PLACE = 7


class Tree:
    def rows(self, state: ThreadState, innermost: CallStack, syscall: str, registers: Registers) -> list[SyscallCount]:
        """For each open call, the row of the path that leads from it to this syscall."""
        rows = []
        for stack in {innermost, state.stack}:
            for frame, path in zip(stack.frames, _paths(state.home, registers, stack), strict=True):
                for call in frame.calls:
                    is_kept = len(call.paths) < CAPS["stacks"] or (path, syscall) in call.paths
                    rows.append(call.paths.setdefault((path if is_kept else None, syscall), SyscallCount()))
        return rows


def _paths(home: SpaceState, registers: Registers, stack: CallStack) -> list[Path | None]:
    """For each frame. A walk is not repeated while every word that it read is the same."""
    if not stack.frames:
        return []
    key = (registers[cpu.pc], registers[cpu.sp], stack.frames[-1].position, *[id(each.entry) for each in stack.frames])
    for known in home.walks.get(key, ()):
        if known.evidence.holds(registers, home.space.memory):
            return known.paths
    reader = StackReader(registers, home.space.memory)
    paths = _walk_paths(home, reader, stack)
    if evidence := reader.evidence():
        if len(home.walks) > _CACHED_PATHS:
            home.walks.clear()
        home.walks[key] = [KnownWalk(evidence, paths), *home.walks.get(key, ())[:_WALKS_PER_PLACE]]
    return paths


def _walk_paths(home: SpaceState, reader: StackReader, stack: CallStack) -> list[Path | None]:
    top = stack.goroutine and (home.space.memory.word(stack.goroutine + STACK_TOP_OFFSET) or 0)
    waiting = [frame for frame in stack.frames if frame.calls]
    found: dict[Frame, Path] = {}
    addresses: list[int] = []
    for step in reader.frames(home.space.modules):
        addresses.append(0 if step.is_trampoline else step.address)
        while waiting and (waiting[-1].position + top, waiting[-1].return_address) == (step.top, step.return_address):
            frame = waiting.pop()
            found[frame] = _path(home, frame, addresses, True)
        if not waiting:
            break
    found |= {frame: _path(home, frame, addresses, False) for frame in waiting}
    return [found.get(frame) for frame in stack.frames]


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
        names.append(module.frame_name(address) if module else f"[unknown]+{address:#x}" if address else SIGNAL_FRAME)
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
    steps = StackReader(registers, home.space.memory).frames(home.space.modules)
    next(steps)
    for step in steps:
        module = home.space.modules.at(step.address)
        start = module and module.binary.frame_rules.function_start(step.address - module.bias)
        outer = home.space.entries.get(module.bias + start) if module and start else None
        if outer and any(name in outer.names for name in names):
            return True
    return False
