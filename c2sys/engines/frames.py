"""Giving names to the frames of a stack, and for a survey a FUNC to each function."""

from typing import NamedTuple

from c2sys.base.text import from_system
from c2sys.errors import UsageError
from c2sys.lookup.addresses import function_starting_at
from c2sys.lookup.entries import Entry
from c2sys.records import EMPTY_STACK, Frame, Stack
from c2sys.report.model import INCOMPLETE_STACK, RECURSION, Caveat, FunctionId
from c2sys.report.warnings import Code
from c2sys.symbols.binary import Binary, per_binary
from c2sys.symbols.cpython.builds import unread_advice
from c2sys.symbols.hook import is_hook
from c2sys.symbols.modules import VDSO, Module, ModuleMap
from c2sys.symbols.script_frame import JIT_ADVICE, UNNAMED_JIT, ScriptFrame
from c2sys.symbols.scripts import SIGNAL_FRAME
from c2sys.symbols.spec import Spec
from c2sys.symbols.stripped import stripped_advice
from c2sys.symbols.tables import Symbol

# Up to this depth, a stack has every frame.
UNFOLDED_FRAMES = 64
_MOST_CACHED = 50_000
AFTER_RETURN = "[after]"


class Root(NamedTuple):
    """Stands for a traced function, at which the stacks of its calls begin."""

    title: str
    # This is kept open, so a root that is never held against places in the code goes without.
    binary: Binary | None
    address: int
    # For a Python function, the name of its own frame.
    script: str | None = None

    @classmethod
    def of(cls, entry: Entry) -> "Root":
        script = entry.symbol.name if is_hook(entry.module.binary) else None
        return cls(entry.title, entry.module.binary, entry.symbol.address, script)

    def has(self, frame: Frame) -> bool:
        if frame.place is None or isinstance(frame.place, ScriptFrame) or frame.place[0] is not self.binary:
            return frame.name == self.title
        return frame.place[0].function_start(frame.place[1]) == self.address or frame.name == self.title


class FrameNamer:
    """Makes the stacks of a run, a frame at a time, and shares that work between all its processes.

    Frames `by_function` hold no binary, so that the programs that have ended can be closed. Otherwise, as for a tree,
    each keeps its place in the code, for looking up its line.
    """

    def __init__(self, by_function: bool) -> None:
        self._by_function = by_function
        self._longer: dict[tuple[Stack, Frame | ScriptFrame], Stack] = {}
        self._by_place: dict[tuple[str, Binary, int], Frame] = {}

    def stack_of(self, *frames: Frame) -> Stack:
        stack = EMPTY_STACK
        for frame in frames:
            stack = self.with_frame(stack, frame)
        return stack

    def stack_at_call(self, root: Root, first: Frame, is_reached: bool) -> tuple[Stack, int]:
        """Return how a call's stack begins, given a walk's outermost frame, and 1 if that is included or else 0."""
        if root.script and is_reached:  # The hook's frame stands for the function, until the function's own follows.
            return self.stack_of(Frame(root.title, ScriptFrame(root.script))), 1
        if root.has(first):
            return self.stack_of(first._replace(name=root.title)), 1
        # A tail call has replaced the function's own frame, or the walk did not get that far.
        return self.stack_of(Frame(root.title), *([] if is_reached else [Frame(INCOMPLETE_STACK)])), 0

    def stack_after_return(self, root: Root) -> Stack:
        """Return how the stack of a call begins that --until has carried on. The thread's whole stack follows."""
        return self.stack_of(Frame(root.title), Frame(AFTER_RETURN))

    def with_frame(self, stack: Stack, frame: Frame | ScriptFrame) -> Stack:
        longer = self._longer.get((stack, frame))
        if longer is None:
            if len(self._longer) > _MOST_CACHED:
                self._longer.clear()
                self._by_place.clear()
            named = _script_frame(frame) if isinstance(frame, ScriptFrame) else frame
            longer = self._longer[stack, frame] = _extended(stack, named)
        return longer

    def frame_at(self, modules: ModuleMap, address: int) -> Frame:
        """Return the native frame at this address. 0 stands for the one that the kernel makes for a signal handler."""
        module = modules.at(address)
        if module is None:
            return Frame(f"[unknown]+{address:#x}" if address else SIGNAL_FRAME)
        if self._by_function:
            return _function_frame(module, address - module.bias)
        place = (module.binary, address - module.bias)
        key = (module.name, *place)  # One file may be run under several names, which its unnamed frames go by.
        if key not in self._by_place:
            self._by_place[key] = Frame(module.frame_name(address), place, None, _caveats(module, place[1]))
        return self._by_place[key]


def _extended(stack: Stack, frame: Frame) -> Stack:
    """Add a frame. In a deep stack, a run of functions that are further out too becomes one mark.

    Otherwise a recursion would give as many stacks as it is deep, each as long.
    """
    frames, names = stack.frames, stack.names
    if len(frames) == 1 and frames[0].place == ScriptFrame(frame.name):
        return Stack((frame._replace(name=names[0]),))
    if len(names) < UNFOLDED_FRAMES or frame.name not in names:
        return Stack((*frames, frame), (*names, frame.name))
    if names[-2] == RECURSION:
        return Stack((*frames[:-1], frame), (*names[:-1], frame.name))
    return Stack((*frames, Frame(RECURSION), frame), (*names, RECURSION, frame.name))


def _script_frame(frame: ScriptFrame) -> Frame:
    """Name a script's frame. That of a Python function is a FUNC, but nothing that a JIT has made can be traced."""
    function = FunctionId(frame.name, frame.file, frame.name) if frame.file else None
    caveats = (Caveat(Code.SCRIPT_FRAMES.value, JIT_ADVICE),) if frame is UNNAMED_JIT else ()
    return Frame(frame.name, frame, function, caveats)


def _caveats(module: Module, address: int) -> tuple[Caveat, ...]:
    binary = module.binary
    advice = {
        Code.STRIPPED: None if binary.name_at(address) else stripped_advice(binary, module.name),
        Code.SCRIPT_FRAMES: unread_advice(binary, address),
    }
    return tuple(Caveat(code.value, message) for code, message in advice.items() if message)


@per_binary
def _function_frames(binary: Binary, run_as: str | None) -> dict[int, Frame]:
    return {}


def _function_frame(module: Module, address: int) -> Frame:
    known = _function_frames(module.binary, module.run_as)
    if address not in known:
        # Looking a symbol up is slow, so it is done once for all the places in a function.
        start = module.binary.frame_rules.function_start(address) or address
        known[start] = known.get(start) or _new_function_frame(module, start)
        known[address] = known[start] if _is_alike(module, start, address) else _new_function_frame(module, address)
    return known[address]


def _new_function_frame(module: Module, address: int) -> Frame:
    name = module.frame_name(module.bias + address)
    symbol = module.binary.function_at(address) if module.binary.name_at(address) else None
    func = None if module.path == VDSO else _func(module, name, symbol, address)
    function = FunctionId(name, from_system(module.path), func) if func else None
    return Frame(name, None, function, _caveats(module, address))


def _is_alike(module: Module, start: int, address: int) -> bool:
    """Say whether two places have one name. In assembly, an entry of the unwind data may cover several symbols."""
    binary = module.binary
    if binary.name_at(start) is None and binary.is_stripped and module.is_executable:
        return True
    return binary.name_at(start) == binary.name_at(address)


def _func(module: Module, name: str, symbol: Symbol | None, address: int) -> str | None:
    """Return a FUNC for the function: by its name where that leads back to it, and otherwise by its address."""
    if symbol and _means(f"{module.name}:{name}", module, symbol):
        return f"{module.name}:{name}"
    start = symbol.address if symbol else module.binary.frame_rules.function_start(address)
    return f"{module.name}+{start:#x}" if start is not None and function_starting_at(module.binary, start) else None


def _means(func: str, module: Module, symbol: Symbol) -> bool:
    try:
        spec = Spec(func)
    except UsageError:
        return False
    return spec.module == module.name and not spec.pattern.is_glob and spec.pattern.matches(symbol)
