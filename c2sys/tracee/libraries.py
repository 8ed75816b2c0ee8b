"""Keeping probes on the right functions as libraries come and go."""

from functools import partial
from itertools import takewhile
from math import inf
from time import monotonic_ns

from c2sys.base.debug import log
from c2sys.base.units import MILLISECOND
from c2sys.linux import procfs
from c2sys.linux.memory import Memory
from c2sys.lookup import watches
from c2sys.lookup.entries import Entries, Entry
from c2sys.lookup.search import Match
from c2sys.protocol.request import Mode, Request
from c2sys.report.warnings import Code, Warnings
from c2sys.runtimes.interface import ContextEnd, Hit, Watch
from c2sys.symbols import ifunc
from c2sys.symbols.binary import Binary, per_binary
from c2sys.symbols.debuginfod import fetching_library
from c2sys.symbols.hook import has_signature, is_hook
from c2sys.symbols.modules import VDSO, Library, Module, ModuleMap, hook_module
from c2sys.symbols.tables import Kind, Symbol
from c2sys.tracee.family import Family
from c2sys.tracee.jobs import Steps, finish
from c2sys.tracee.python.hook import Hook
from c2sys.tracee.python.installing import PythonHooks
from c2sys.tracee.tasks import Space, Thread

# In struct r_debug. From its second version on, each of dlmopen's namespaces has one, in a list.
_STATE_OFFSET, _NEXT_OFFSET = 24, 40
_MOST_NAMESPACES = 16
_ENTRIES_AT_ONCE = 48
_LONGEST_PREPARATION = 40 * MILLISECOND


class Libraries:
    """Follows the dynamic loader, and has the engine probe what each module brings."""

    def __init__(self, family: Family, entries: Entries, request: Request, warnings: Warnings) -> None:
        self._family = family
        self._entries = entries
        self.python = PythonHooks(entries.python, warnings)
        self._unwinds = request.tree or request.overhead is not None or request.mode is Mode.SURVEY
        self._explains_time = request.explains_time or bool(request.until)
        warn = partial(warnings.add, Code.STRIPPED)
        self.files = fetching_library(request.is_command, warn) if request.debuginfod else Library()
        # Kept open until the attach is done, so that the work on them is not lost.
        self.previewed: set[Binary] = set()
        self._is_privileged = procfs.has_capability(procfs.CAP_SYS_PTRACE)
        # Each thread that is in an IFUNC resolver: that resolver, and where it returns.
        self._resolving: dict[Thread, tuple[int, int]] = {}

    def preview(self, pid: int, memory: Memory) -> list[tuple[str, int]]:
        """Do the slow work and find the faults before a process is touched. Return what is mapped, and where."""
        modules = self.files.scan(procfs.live_thread(pid), memory).modules
        self.previewed.update(module.binary for module in modules)
        self.python.preview(modules, memory)
        finish(self._prepare(modules, modules))
        self._prepare_unwinding(modules, is_likely=True)
        return [(module.path, module.bias) for module in modules]

    def _prepare(self, added: list[Module], modules: list[Module], deadline: float = inf) -> Steps:
        probed = []
        if pythons := self.python.traceable(added):  # Its hook will come when no thread can wait.
            added = [*added, hook_module(0)]
            self._prepare_unwinding([*pythons, hook_module(0)], is_likely=True)
        for module in added:
            has_watches = bool(self._watches_in(module))
            yield
            self._prepare_unwinding([module])
            probed += [module] if self._entries.matches(module, modules) or has_watches else []
            yield
        yield from takewhile(lambda _: monotonic_ns() < deadline, self._family.instrumenter.prepare(added, probed))

    def places_to_probe(self, space: Space) -> dict[Module, list[int]]:
        """Return where traced functions start, in each module of a space that has no probes yet."""
        modules = self.files.scan(space.live_thread(), space.memory).modules
        return {
            module: [module.bias + match.symbol.address for match in self._entries.matches(module, modules)]
            for module in modules
        }

    def begin(self, space: Space) -> Steps:
        """Probe a running process. Only once the loader is watched, and idle, do its libraries stay where they are.

        No entry is probed before then, since a call's syscalls may be made in any of them.
        """
        if not space.modules.modules:
            modules = self.files.scan(space.live_thread(), space.memory).modules
            self._install(space, ModuleMap(list(filter(is_permanent, modules))))
        space.is_loading = any(_is_loading(module, space.memory) for module in space.modules.modules)
        if not space.is_loading:
            self._install(space, self.files.scan(space.live_thread(), space.memory, space.modules))
            yield from self._probe_waiting(space)

    def update(self, space: Space, tid: int) -> None:
        """Catch up with the process's mappings at once, at a moment when the loader cannot be changing them."""
        self._install(space, self.files.scan(tid, space.memory, space.modules))
        finish(self._probe_waiting(space))

    def update_copy(self, child: Thread, parent: Space) -> None:
        """Catch up in a forked child, whose memory may be older than the list of modules that it has inherited."""
        space = child.space
        if (hook := Hook.of(space)) and not has_signature(space.memory, hook.address_of("signature")):
            self._install(space, _with_changes(space.modules, [hook.module], []))
        self.update(space, child.tid)
        self.python.complete_copy(space, parent)

    def catch_up(self, thread: Thread) -> Steps:
        """Catch up with the mappings a little at a time, while this thread is held at its exec or in the loader."""
        space = thread.space
        before = thread.space.modules
        modules = self.files.scan(thread.tid, space.memory, before)
        known = set(before.modules)
        # A program that has yet to begin can wait. One that is running leaves the engine to do the rest later.
        deadline = inf if all(map(is_permanent, known)) else thread.stopped_at + _LONGEST_PREPARATION
        yield from self._prepare([each for each in modules.modules if each not in known], modules.modules, deadline)
        space.is_loading = False
        if space.modules is not before:
            modules = self.files.scan(thread.tid, space.memory, space.modules)
        self._install(space, modules)
        yield from self._probe_waiting(space)

    def is_change_over(self, space: Space, hit: Hit) -> bool:
        """Say whether the loader announces a change's end, not its start. The space is loading until `catch_up`."""
        loader = space.modules.at(hit.address)
        space.is_loading = True
        return loader is None or not _is_loading(loader, space.memory)

    def on_resolver(self, thread: Thread, hit: Hit) -> None:
        if thread.space.modules.at(hit.return_address):
            self._resolving[thread] = (hit.address, hit.return_address)
            self._probe(thread.space, {}, {hit.return_address: watches.RESOLVED}, [])

    def on_resolved(self, thread: Thread, hit: Hit) -> None:
        space = thread.space
        resolver, return_address = self._resolving.get(thread, (0, 0))
        if return_address == hit.address:
            del self._resolving[thread]
            for match in space.resolvers.get(resolver, (None, []))[1]:
                _add_implementation(space, hit.result, match)
            finish(self._probe_waiting(space))
        if not any(other.space is space and place == hit.address for other, (_, place) in self._resolving.items()):
            space.watches.pop(hit.address, None)
            self._family.probes[space].unwatch(hit.address)

    def on_python(self, thread: Thread, hit: Hit) -> None:
        space = thread.space
        if hit.watch is watches.QUESTION:
            self._on_question(space, hit)
        elif hit.watch is watches.PYTHON_IMPORT:
            self.put_hook_in(thread)
        elif hit.watch is watches.MONITOR:
            self.python.on_monitor(space, *hit.arguments[1:3])
        elif hit.watch is watches.PERF_SWITCH:
            self.python.shelve(space, "the program turns perf's trampolines on or off, which needs the frame evaluator")
        elif hit.watch is watches.SET_EVALUATOR and self.python.is_rival(space, *hit.arguments[:2]):
            self._family.probes[space].unwatch(hit.address)

    def put_hook_in(self, thread: Thread) -> None:
        """Give the hook to each Python interpreter in a stopped thread's process that lacks it."""
        space = thread.space
        hook = self.python.map(thread, space.modules.modules)
        if hook and hook not in space.modules.modules:
            self._install(space, _with_changes(space.modules, [], [hook]))
        else:
            self.python.install(space)

    def _on_question(self, space: Space, hit: Hit) -> None:
        if entry := self.python.questions.answer(space, hit.arguments[0]):
            address = entry.module.bias + entry.symbol.address
            if address not in space.entries:
                space.entries[address] = entry
                self._probe(space, {address: entry}, {}, [])

    def _install(self, space: Space, modules: ModuleMap) -> None:
        before, after = set(space.modules.modules), set(modules.modules)
        has_news = space.modules.maps is None or space.modules.unread != modules.unread
        space.modules = modules
        for module in before - after:
            self._forget(space, module)
        added = [module for module in modules.modules if module not in before]
        if not (added or has_news):
            return
        log("process %d has mapped %s", space.processes[0].pid, [module.name for module in added])
        self._prepare_unwinding(added)
        space.has_python |= bool(self.python.traceable(added))
        watched = self._watches(space, added)
        for module in added:
            self._add_matches(space, module, watched)
        for owner, matches in space.resolvers.values():
            for match in matches:
                for address in ifunc.selected(owner, match.symbol, modules, space.memory):
                    _add_implementation(space, address, match)
        # An entry and a watch at one address share a probe, which must be placed for both.
        shared = [each for each in space.waiting if each[0].bias + each[1].symbol.address in watched]
        self._probe(space, self._add_entries(space, shared), watched, added)
        if any(is_hook(module.binary) for module in added):
            self.python.start(space, self._family.probes[space].heartbeat)

    def _probe_waiting(self, space: Space) -> Steps:
        while space.waiting:
            yield
            size = min(self._put_ends_first(space) or _ENTRIES_AT_ONCE, _ENTRIES_AT_ONCE)
            entries = self._add_entries(space, space.waiting[:size])
            del space.waiting[:size]
            if entries:
                self._probe(space, entries, {}, [])

    def _put_ends_first(self, space: Space) -> int:
        """Have the functions of --until probed before any call can begin. Return how many matches wait at those."""
        specs = self._entries.search.ends
        ends = (
            {(module, match.symbol.address) for module, match in space.waiting if match.spec in specs} if specs else ()
        )
        if not ends:
            return 0
        space.waiting.sort(key=lambda each: (each[0], each[1].symbol.address) not in ends)
        return sum((module, match.symbol.address) in ends for module, match in space.waiting)

    def _probe(self, space: Space, entries: dict[int, Entry], watched: dict[int, Watch], added: list[Module]) -> None:
        space.watches.update(watched)
        self._family.probes[space].install(entries, watched, added)
        space.probed_at = monotonic_ns()

    def _forget(self, space: Space, module: Module) -> None:
        log("process %d has unmapped %s", space.processes[0].pid, module.name)
        self._family.probes[space].forget(module)
        self.python.forget(space, module)
        space.lost_probes = {address for address in space.lost_probes if address not in module}
        space.waiting = [each for each in space.waiting if each[0] != module]
        for table in (space.entries, space.watches, space.resolvers):
            for address in [address for address in table if address in module]:
                del table[address]

    def _prepare_unwinding(self, modules: list[Module], is_likely: bool = False) -> None:
        """Load what a first stack would wait for: if every syscall has one, or if a slow one `is_likely` to need it."""
        if self._unwinds or (is_likely and self._explains_time):
            for module in modules:
                module.binary.prepare_unwinding()

    def _watches(self, space: Space, added: list[Module]) -> dict[int, Watch]:
        probes = self._family.probes[space]
        found = dict[int, Watch]()
        for module in added:
            if module.path != VDSO:
                if probes.wants(watches.RAW_CLONE):
                    found |= {module.bias + at: watches.RAW_CLONE for at in watches.raw_clones_in(module.binary)}
                found |= {module.bias + at: watch for at, watch in self._watches_in(module).items()}
        return {at: watch for at, watch in found.items() if probes.wants(watch) and self._matters(watch, space)}

    def _watches_in(self, module: Module) -> dict[int, Watch]:
        for_python = watches.python_watches_in(module.binary) if self._entries.python.patterns else {}
        return watches.watches_in(module.binary) | for_python

    def _matters(self, watch: Watch, space: Space) -> bool:
        if watch is watches.EXIT:  # Only a leak check makes it of any interest.
            modules = space.modules.modules
            return any(watches.LEAK_CHECK in watches.watches_in(module.binary).values() for module in modules)
        if isinstance(watch, ContextEnd):
            return bool(self._entries.search.ends)
        return watch is not watches.PRCTL or not self._is_privileged

    def _add_matches(self, space: Space, module: Module, watched: dict[int, Watch]) -> None:
        for match in sorted(self._entries.matches(module, space.modules.modules), key=lambda each: each.symbol.address):
            address = module.bias + match.symbol.address
            if match.symbol.kind is Kind.IFUNC:
                space.resolvers[address] = (module, [*space.resolvers.get(address, (module, []))[1], match])
                watched[address] = watches.RESOLVER
            else:
                space.waiting.append((module, match))
                self._prepare_unwinding([module], is_likely=True)

    def _add_entries(self, space: Space, matches: list[tuple[Module, Match]]) -> dict[int, Entry]:
        """Make entries of these matches, and return those that are new or have a new name."""
        entries = {}
        for module, match in matches:
            address = module.bias + match.symbol.address
            if entry := self._entries.add(space.entries.get(address), module, match, space.modules.modules):
                entries[address] = space.entries[address] = entry
        return entries


def _with_changes(modules: ModuleMap, gone: list[Module], added: list[Module]) -> ModuleMap:
    changed = modules.changed(gone, added, modules.maps)
    changed.unread = modules.unread
    return changed


def _add_implementation(space: Space, address: int, match: Match) -> None:
    if module := space.modules.at(address):
        symbol = module.binary.function_at(address - module.bias)
        if symbol is None or symbol.address != address - module.bias:
            symbol = Symbol(match.symbol.name, address - module.bias, 0, Kind.FUNCTION)
        space.waiting.append((module, match._replace(symbol=symbol)))


def is_permanent(module: Module) -> bool:
    """Say whether a module is one of those that are never unloaded: the program, its loader, and the vDSO."""
    return module.is_executable or module.path == VDSO or is_loader(module)


def awaits_libraries(space: Space) -> bool:
    """Say, just after an exec, whether a loader will announce that the program's libraries are in place."""
    return any(not module.is_executable and is_loader(module) for module in space.modules.modules)


def is_loader(module: Module) -> bool:
    return watches.LOADER in watches.watches_in(module.binary).values()


def _is_loading(module: Module, memory: Memory) -> bool:
    record = _loader_record(module.binary) if is_loader(module) else None
    if record is None:
        return False
    record += module.bias
    for _ in range(_MOST_NAMESPACES):
        if memory.word(record + _STATE_OFFSET, 4):
            return True
        record = memory.word(record + _NEXT_OFFSET) if memory.word(record, 4) == 2 else None
        if not record:
            break
    return False


@per_binary
def _loader_record(binary: Binary) -> int | None:
    return next((symbol.address for symbol in binary.named(["_r_debug"])), None)
