"""--tree: the stack between each open call and a syscall."""

from c2sys.arch import cpu
from c2sys.arch.interface import Registers
from c2sys.engines.interface import Path
from c2sys.engines.ptrace.space import CallStack, Frame, SpaceState
from c2sys.probes.entries import Entry
from c2sys.report.model import INCOMPLETE_STACK
from c2sys.report.tally import CAPS, SyscallCount
from c2sys.symbols.binary import Binary
from c2sys.symbols.live_stack import StackReader

SIGNAL_FRAME = "[signal]"
_CACHED_PATHS = 20_000
_WALKS_PER_PLACE = 7


def rows(state: SpaceState, stacks: set[CallStack], syscall: str, registers: Registers) -> list[SyscallCount]:
    """For each open call, the row of the path that leads from it to this syscall."""
    found = []
    for stack in stacks:
        for frame, path in zip(stack.frames, _paths(state, registers, stack), strict=True):
            for call in frame.calls:
                is_kept = len(call.paths) < CAPS["stacks"] or (path, syscall) in call.paths
                found.append(call.paths.setdefault((path if is_kept else None, syscall), SyscallCount()))
    return found


def _paths(state: SpaceState, registers: Registers, stack: CallStack) -> list[Path | None]:
    """For each frame. A walk is not repeated while every word that it read is the same."""
    if not stack.frames:
        return []
    key = (registers[cpu.pc], registers[cpu.sp], stack.frames[-1].position, *[id(each.entry) for each in stack.frames])
    for known, paths in state.walks.get(key, ()):
        if known.holds(registers, state.space.memory):
            return paths
    reader = StackReader(registers, state.space.memory)
    paths = _walk_paths(state, reader, stack)
    if evidence := reader.evidence():
        if len(state.walks) > _CACHED_PATHS:
            state.walks.clear()
        state.walks[key] = [(evidence, paths), *state.walks.get(key, ())[:_WALKS_PER_PLACE]]
    return paths


def _walk_paths(state: SpaceState, reader: StackReader, stack: CallStack) -> list[Path | None]:
    top = state.stack_top(stack)
    waiting = [frame for frame in stack.frames if frame.calls]
    found: dict[Frame, Path] = {}
    addresses: list[int] = []
    for step in reader.frames(state.space.modules):
        addresses.append(0 if step.is_trampoline else step.address)
        while waiting and (waiting[-1].position + top, waiting[-1].return_address) == (step.top, step.return_address):
            frame = waiting.pop()
            found[frame] = _path(state, frame, addresses, True)
        if not waiting:
            break
    found |= {frame: _path(state, frame, addresses, False) for frame in waiting}
    return [found.get(frame) for frame in stack.frames]


def _path(state: SpaceState, frame: Frame, addresses: list[int], is_whole: bool) -> Path:
    key = (frame.entry.title, frame.entry.symbol.address, is_whole, *addresses)
    if key not in state.paths:
        if len(state.paths) > _CACHED_PATHS:
            state.paths.clear()
        state.paths[key] = _name_path(state, frame, addresses[::-1], is_whole)
    return state.paths[key]


def _name_path(state: SpaceState, frame: Frame, addresses: list[int], is_whole: bool) -> Path:
    names: list[str] = []
    places: list[tuple[Binary, int] | None] = []
    for address in addresses:
        module = state.space.modules.at(address)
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


def is_nested(state: SpaceState, registers: Registers, entry: Entry) -> bool:
    """At an entry: whether a function of the same name is further out on the stack."""
    steps = StackReader(registers, state.space.memory).frames(state.space.modules)
    next(steps)
    for step in steps:
        module = state.space.modules.at(step.address)
        start = module and module.binary.frame_rules.function_start(step.address - module.bias)
        outer = state.space.entries.get(module.bias + start) if module and start else None
        if outer and any(name in outer.names for name in entry.names):
            return True
    return False
