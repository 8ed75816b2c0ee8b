"""Keeping probes on the right functions as libraries come and go."""

import re
from dataclasses import replace
from functools import lru_cache

from c2sys.arch import cpu
from c2sys.engines.interface import Engine, Entry, Hit, Role
from c2sys.errors import UsageError
from c2sys.linux import procfs
from c2sys.probes.labels.compiler import compile_label
from c2sys.probes.labels.recipe import Recipe
from c2sys.probes.labels.syntax import parse_label
from c2sys.probes.search import Match, Search
from c2sys.symbols import golang, ifunc, names
from c2sys.symbols.binary import Binary
from c2sys.symbols.modules import VDSO, Library, Module
from c2sys.symbols.tables import CODE, Kind, Symbol
from c2sys.tracee.refusals import CAP_SYS_PTRACE
from c2sys.tracee.tasks import Space, Thread

_ROLES = {name: role for role in Role for name in role.value}
_LOADER_STATE_OFFSET = 24  # Of r_state, in struct r_debug.


class Loader:
    def __init__(self, engine: Engine, search: Search) -> None:
        self._engine, self._recorder, self._search = engine, engine.recorder, search
        self.library = Library()
        # Until tracing has begun, a label that cannot be compiled is refused rather than warned of.
        self.is_strict = True
        label = self._recorder.request.label
        self._label = None if label is None else parse_label(label)
        self._recipes: dict[tuple[Binary, int], Recipe | None] = {}
        self._roles = engine.roles - ({Role.PRCTL} if procfs.has_capability(CAP_SYS_PTRACE) else set())

    def preview(self, space: Space, tid: int) -> None:
        """Do the slow work and find the faults, before the process is touched."""
        for module in self.library.scan(tid, space.memory).modules:
            _watched(module.binary)
            for match in self._search.matches(module):
                if match.symbol.kind is not Kind.IFUNC:
                    self._recipe(module, match.symbol, match.name)

    def update(self, space: Space, tid: int) -> None:
        before = space.modules
        space.modules = self.library.scan(tid, space.memory, before)
        for module in set(before.modules) - set(space.modules.modules):
            self._engine.forget(space, module)
            space.entries = {address: entry for address, entry in space.entries.items() if address not in module}
            space.resolvers = {address: row for address, row in space.resolvers.items() if address not in module}
        added = [module for module in space.modules.modules if module not in set(before.modules)]
        entries: dict[int, Entry] = {}
        watches = self._watches(space, added)
        for module in added:
            self._add_matches(space, module, entries, watches)
        for owner, matches in space.resolvers.values() if added else ():
            for match in matches:
                for address in ifunc.selected(owner, match.symbol, space.modules, space.memory):
                    self._add_implementation(space, address, match, entries)
        self._engine.place(space, entries, watches)

    def awaits_libraries(self, space: Space) -> bool:
        """Just after exec: whether a loader will say when the program's libraries are in place."""
        return any(
            not module.is_executable and Role.LOADER in _watched(module.binary).values()
            for module in space.modules.modules
        )

    def on_library_event(self, thread: Thread, hit: Hit) -> bool:
        """Whether the list of libraries is complete for now."""
        module = thread.space.modules.at(hit.address)
        state = _loader_state(module.binary) if module else None
        if module and state and thread.space.memory.word(module.bias + state, 4):
            return False
        self.update(thread.space, thread.tid)
        return True

    def on_resolver(self, thread: Thread, hit: Hit) -> None:
        if thread.space.modules.at(hit.return_address):
            thread.resolving = (hit.address, hit.return_address)
            self._engine.place(thread.space, {}, {hit.return_address: Role.RESOLVED})

    def on_resolved(self, thread: Thread, hit: Hit) -> None:
        space = thread.space
        if thread.resolving and thread.resolving[1] == hit.address:
            entries: dict[int, Entry] = {}
            for match in space.resolvers.get(thread.resolving[0], (None, []))[1]:
                self._add_implementation(space, hit.result, match, entries)
            thread.resolving = None
            self._engine.place(space, entries, {})
        if not any(other.resolving and other.resolving[1] == hit.address for other in space.threads):
            self._engine.unwatch(space, hit.address)

    def _watches(self, space: Space, added: list[Module]) -> dict[int, Role]:
        found = {
            module.bias + address: role
            for module in added
            if module.path != VDSO
            for address, role in _watched(module.binary).items()
            if role in self._roles
        }
        # Only a leak check makes exit of any interest.
        is_sanitized = any(Role.LEAK_CHECK in _watched(module.binary).values() for module in space.modules.modules)
        return {address: role for address, role in found.items() if is_sanitized or role is not Role.EXIT}

    def _add_matches(self, space: Space, module: Module, entries: dict[int, Entry], watches: dict[int, Role]) -> None:
        matches = self._search.matches(module)
        if matches and golang.is_go(module.binary.elf) and not module.binary.go:
            self._recorder.warn(
                "stack-switch",
                f"{module.name} was built by a Go older than 1.18, or an unknown one, "
                "so its calls are followed by thread, and their counts are not exact",
            )
        for match in matches:
            address = module.bias + match.symbol.address
            if address not in module:
                continue
            if match.symbol.kind is Kind.IFUNC:
                space.resolvers[address] = (module, [*space.resolvers.get(address, (module, []))[1], match])
                watches[address] = Role.RESOLVER
            else:
                self._add_entry(space, module, match, entries)

    def _add_implementation(self, space: Space, address: int, match: Match, entries: dict[int, Entry]) -> None:
        if module := space.modules.at(address):
            symbol = module.binary.function_at(address - module.bias)
            if symbol is None or symbol.address != address - module.bias:
                symbol = Symbol(match.symbol.name, address - module.bias, 0, Kind.FUNCTION)
            self._add_entry(space, module, match._replace(symbol=symbol), entries)

    def _add_entry(self, space: Space, module: Module, match: Match, entries: dict[int, Entry]) -> None:
        symbol, address = match.symbol, module.bias + match.symbol.address
        self._recorder.note_match(match, module)
        entry = space.entries.get(address) or Entry(
            (),
            module,
            symbol,
            names.short_name(symbol) or match.name,
            symbol.kind is Kind.GO_FUNCTION,
            self._recipe(module, symbol, match.name),
        )
        if match.name not in entry.names:
            entries[address] = space.entries[address] = replace(entry, names=(*entry.names, match.name))

    def _recipe(self, module: Module, symbol: Symbol, name: str) -> Recipe | None:
        key = (module.binary, symbol.address)
        if self._label is not None and key not in self._recipes:
            try:
                self._recipes[key] = compile_label(self._label, module.binary, symbol)
            except UsageError as error:
                message = f"cannot label {name} by {self._recorder.request.label}: {error}"
                if self.is_strict and not names.split_clone(symbol)[1].startswith(".part"):
                    raise UsageError(message) from None
                self._recorder.warn("label", message, name)
                self._recipes[key] = None
        return self._recipes.get(key)


@lru_cache(1024)
def _watched(binary: Binary) -> dict[int, Role]:
    found = {symbol.address: _ROLES[symbol.name] for symbol in binary.named(_ROLES) if symbol.kind in CODE}
    return (
        found
        if Role.LANDING_PAD in found.values()
        else found | dict.fromkeys(_hidden_unwinders(binary), Role.LANDING_PAD)
    )


def _hidden_unwinders(binary: Binary) -> list[int]:
    """A stripped program that has libgcc linked in has no name for the function that shows where a throw lands."""
    elf = binary.elf
    text = elf.section(".text")
    if not (text and binary.is_stripped and elf.section(".gcc_except_table")) or binary.imports("_Unwind_Resume"):
        return []
    return [
        text.address + found.start(1) for found in re.finditer(cpu.landing_pad_setter, elf.contents(text), re.DOTALL)
    ]


@lru_cache(64)
def _loader_state(binary: Binary) -> int | None:
    return next((symbol.address + _LOADER_STATE_OFFSET for symbol in binary.named(["_r_debug"])), None)
