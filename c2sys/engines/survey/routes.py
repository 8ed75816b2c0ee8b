"""From a thread's stack to the names of its frames, and to the functions among them that a FUNC can name."""

from functools import partial
from typing import NamedTuple

from c2sys.base.text import from_system
from c2sys.engines import walks
from c2sys.errors import UsageError
from c2sys.lookup.addresses import function_starting_at
from c2sys.report.model import INCOMPLETE_STACK
from c2sys.report.survey import Identity
from c2sys.symbols.binary import Binary, per_binary
from c2sys.symbols.cpython.builds import unread_advice
from c2sys.symbols.modules import VDSO, Module, ModuleMap
from c2sys.symbols.script_frame import JIT_ADVICE, UNNAMED_JIT, ScriptFrame
from c2sys.symbols.scripts import MixedFrame, ThreadScripts
from c2sys.symbols.spec import Spec
from c2sys.symbols.stripped import stripped_advice
from c2sys.symbols.tables import Symbol

_CACHED_ROUTES = 50_000
_MOST_STRIPPED = 1000


class Route:
    """A stack, outermost frame first. It holds no binary, so that the programs that have ended can be closed."""

    __slots__ = ("functions", "names", "sources")

    def __init__(
        self, names: tuple[str, ...], functions: tuple[Identity, ...] = (), sources: tuple[str | None, ...] = ()
    ) -> None:
        """`sources` has the file and line of each Python frame, and ends with the last of those."""
        self.names, self.functions, self.sources = names, functions, sources


class _Frame(NamedTuple):
    """A frame's name, its function if that can be traced, and its line if it is Python's."""

    name: str
    function: Identity | None
    source: str | None = None


_WHOLE, _INCOMPLETE = Route(()), Route((INCOMPLETE_STACK,))


class Routes:
    """Names the stacks of all processes, and shares the work between them."""

    def __init__(self) -> None:
        self._longer: dict[tuple[Route, _Frame | ScriptFrame], Route] = {}
        # By path, what to say of each stripped module that has had a frame without a name.
        self.stripped: dict[str, str] = {}
        # Why stacks lack Python's frames, or the names of a JIT's.
        self.script_advice: dict[str, None] = {}

    def of(self, walker: walks.StackWalker[Route], modules: ModuleMap) -> Route | walks.ScriptedStack[Route]:
        is_whole = walker.is_whole or _is_in_loader(modules.at(walker.address(0)))
        root = _WHOLE if is_whole else _INCOMPLETE
        if stack := walker.scripted_stack(0, is_cut_short=not is_whole):
            return walks.ScriptedStack(root, stack, 0)
        return walker.path(root, 0, partial(self._extend, modules))

    def finish(self, draft: walks.ScriptedStack[Route], scripts: ThreadScripts, modules: ModuleMap) -> Route:
        return draft.finish(scripts, partial(self._extend, modules))

    def _extend(self, modules: ModuleMap, route: Route, mixed: MixedFrame) -> Route:
        frame = self._frame(modules, mixed) if isinstance(mixed, int) else mixed
        longer = self._longer.get((route, frame))
        if longer is None:
            if len(self._longer) > _CACHED_ROUTES:
                self._longer.clear()
            named = self._script_frame(frame) if isinstance(frame, ScriptFrame) else frame
            longer = self._longer[route, frame] = _extended(route, named)
        return longer

    def _script_frame(self, frame: ScriptFrame) -> _Frame:
        """A Python frame's name is a FUNC. Nothing that a JIT has made can be traced."""
        if frame is UNNAMED_JIT:
            self.script_advice[JIT_ADVICE] = None
        return _Frame(frame.name, Identity(frame.name, frame.file, frame.name) if frame.file else None, frame.source)

    def _frame(self, modules: ModuleMap, address: int) -> _Frame:
        module = modules.at(address)
        if module is None:
            return _Frame(walks.frame_name(None, address), None)
        known, key = _frames_in(module.binary), address - module.bias
        if key not in known:
            # Looking a symbol up is slow, so it is done once for all the places in a function.
            start = module.binary.frame_rules.function_start(key) or key
            known[start] = known.get(start) or self._new_frame(module, start)
            known[key] = known[start] if _is_alike(module, start, key) else self._new_frame(module, key)
        return known[key]

    def _new_frame(self, module: Module, address: int) -> _Frame:
        name, path = module.frame_name(module.bias + address), from_system(module.path)
        symbol = module.binary.function_at(address) if module.binary.name_at(address) else None
        if symbol is None and len(self.stripped) < _MOST_STRIPPED and (advice := stripped_advice(module.binary)):
            self.stripped[path] = advice
        if advice := unread_advice(module.binary, address):
            self.script_advice[advice] = None
        func = None if module.path == VDSO else _func(module, name, symbol, address)
        return _Frame(name, Identity(name, path, func) if func else None)


def _extended(route: Route, frame: _Frame) -> Route:
    kept, marks = walks.make_room(route.names, frame.name)
    names, sources = (*route.names[:kept], *marks, frame.name), route.sources[:kept]
    if frame.source:
        sources += (None,) * (len(names) - 1 - len(sources)) + (frame.source,)
    added = (frame.function,) if frame.function and frame.function not in route.functions else ()
    return Route(names, route.functions + added, sources)


def _is_alike(module: Module, start: int, address: int) -> bool:
    """In assembly, one entry of the unwind data may cover several symbols, or begin just before one."""
    binary = module.binary
    if binary.name_at(start) is None and binary.is_stripped and module.is_executable:
        return True
    return binary.name_at(start) == binary.name_at(address)


@per_binary
def _frames_in(binary: Binary) -> dict[int, _Frame]:
    return {}


def _is_in_loader(module: Module | None) -> bool:
    """A process begins there, in code that has no unwind data to say so."""
    return module is not None and module.name.startswith("ld-")


def _func(module: Module, name: str, symbol: Symbol | None, address: int) -> str | None:
    """By name where that leads back to the function, and otherwise by its address."""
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
