"""The first instructions of the traced functions, with the names and the label that each one counts under."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from c2sys.base.debug import log
from c2sys.errors import UsageError
from c2sys.labels.recipe import Label
from c2sys.labels.syntax import parse_label
from c2sys.lookup.python import PythonFunctions
from c2sys.lookup.search import Match, Search
from c2sys.report.warnings import Code, Warnings
from c2sys.runtimes.catalog import runtimes
from c2sys.runtimes.interface import Contexts
from c2sys.symbols import coroutines, names
from c2sys.symbols.modules import Module
from c2sys.symbols.spec import Spec
from c2sys.symbols.tables import Kind, Symbol

_MOST_LOCATIONS = 1000


@dataclass(frozen=True)
class Entry:
    """Describes the first instruction of a traced function, with every report entry that it counts for."""

    names: tuple[str, ...]
    module: Module
    symbol: Symbol
    # What a flow trace or a call tree calls it.
    title: str
    # The kind of context that its calls belong to, if that is not the thread.
    contexts: type[Contexts] | None
    label: Label | None
    # It starts or destroys a coroutine, which is a call only if it makes a syscall.
    needs_syscall: bool = False
    # It is a function of --until. Unless a FUNC means it too, it has no names.
    is_end: bool = False

    @property
    def first_name(self) -> str | None:
        return self.names[0] if self.names else None


class Entries:
    """Makes an `Entry` of each function that the FUNCs match, and remembers where each name was found."""

    def __init__(self, search: Search, label: str | None, warnings: Warnings, is_masked: bool = False) -> None:
        self._is_masked = is_masked
        self.search = search
        self._warnings = warnings
        self._label_text = label
        self._expressions = None if label is None else parse_label(label)
        # For each report entry, its functions by module path and address.
        self.found: dict[str, dict[tuple[str, int], tuple[Match, Module]]] = {}
        # The same for --until, and what its functions are called in a stack.
        self.found_ends: dict[str, dict[tuple[str, int], tuple[Match, Module]]] = {}
        self._end_frames: set[str] = set()
        # For each FUNC, the report entries that it has matched.
        self.names: dict[Spec, set[str]] = {spec: set() for spec in search.specs}
        self.python = PythonFunctions(search, self.names, warnings)
        # The names of the blocks that have begun.
        self.blocks: list[str] = []
        # Until tracing has begun, a label that cannot be compiled is refused rather than warned of.
        self.is_strict = True

    def matches(self, module: Module, modules: Sequence[Module]) -> list[Match]:
        """The functions of this module that the FUNCs name. The slow work for them is done, and kept.

        `modules` are all those of its process, where a label may find a global.
        """
        matches = [match for match in self.search.matches(module) if module.bias + match.symbol.address in module]
        for match in matches:
            if match.symbol.kind is not Kind.IFUNC:
                self._label(module, match, modules)
        if matches:
            self._warn_of_obstacles(module)
        return matches

    def add(self, entry: Entry | None, module: Module, match: Match, modules: Sequence[Module]) -> Entry | None:
        """Add a match to the entry that its address has so far. Returns None if that changes nothing."""
        self.names[match.spec].add(match.name)
        is_end = match.spec in self.search.ends
        known = (self.found_ends if is_end else self.found).setdefault(match.name, {})
        if len(known) < _MOST_LOCATIONS:
            known.setdefault((module.path, match.symbol.address), (match, module))
        entry = entry or self._new_entry(module, match, modules)
        if is_end:
            self._end_frames.add(module.frame_name(module.bias + match.symbol.address))
            return None if entry.is_end else replace(entry, is_end=True)
        return None if match.name in entry.names else replace(entry, names=(*entry.names, match.name))

    def is_end(self, frame: str) -> bool:
        """Say whether a frame of this name is of a function of --until."""
        return frame in self._end_frames or self.python.is_end(frame)

    def _new_entry(self, module: Module, match: Match, modules: Sequence[Module]) -> Entry:
        symbol = match.symbol
        owners = [runtime for runtime in runtimes() if runtime.owns(module.binary, symbol.address)]
        log("entry of %s: %s+%#x", match.name, module.name, symbol.address)
        title = names.short_name(symbol) or match.name
        contexts = owners[0].contexts if owners else None
        part = coroutines.part_of(module.binary, symbol) if match.spec.pattern.address is None else None
        needs_syscall = part in (coroutines.Part.RAMP, coroutines.Part.END)
        return Entry((), module, symbol, title, contexts, self._label(module, match, modules), needs_syscall)

    def _warn_of_obstacles(self, module: Module) -> None:
        for runtime in runtimes():
            if obstacle := runtime.obstacle(module.binary):
                outcome = "so its calls are followed by thread, and their counts are not exact"
                self._warnings.add(Code.STACK_SWITCH, f"{module.name} {obstacle}, {outcome}")

    def _label(self, module: Module, match: Match, modules: Sequence[Module]) -> Label | None:
        if self._expressions is None or match.spec in self.search.ends:
            return None
        symbol = match.symbol
        program = next((each for each in modules if each.is_executable), None)
        is_body = coroutines.part_of(module.binary, symbol) in (coroutines.Part.BODY, coroutines.Part.END)
        from c2sys.labels.compiler import compile_label  # Here, for start-up time.

        try:
            if is_body and not all(each.is_named for each in self._expressions):
                raise UsageError("a coroutine has its arguments and its result only at its start")
            return compile_label(self._expressions, module, symbol, program, self._is_masked)
        except UsageError as error:
            message = f"cannot label {match.name} by {self._label_text}: {error}"
            if self.is_strict and not is_body and not names.split_clone(symbol)[1].startswith(".part"):
                raise UsageError(message) from None
            self._warnings.add(Code.LABEL, message, match.name)
        return None
