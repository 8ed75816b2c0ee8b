"""Telling the core what each probed address is, and answering its upcalls. An engine only has to place probes."""

from abc import abstractmethod
from typing import NamedTuple

from c2sys.arch import cpu
from c2sys.base.debug import log
from c2sys.engines import caveats
from c2sys.engines.code.writing import is_sigreturn
from c2sys.engines.core import layout
from c2sys.engines.core.layout import Returning, Site, WatchKind
from c2sys.engines.core.numbering import Numbering
from c2sys.engines.interface import Run
from c2sys.engines.own_stacks import StackCheck
from c2sys.linux import procfs
from c2sys.lookup import watches
from c2sys.lookup.entries import Entry
from c2sys.runtimes.interface import (
    ContextEnd,
    ContextSwitch,
    FiberSwitch,
    Hit,
    Jump,
    Landing,
    Spawn,
    ThreadView,
    Watch,
)
from c2sys.symbols.modules import Module
from c2sys.tracee.probing import Probes, StopHooks
from c2sys.tracee.tasks import Space, Thread


class ProbeSpec(NamedTuple):
    """Asks for a probe at an address. The probe may lie further on, if all that the core reads is still there."""

    address: int
    # The registers that must still have their values.
    kept: frozenset[int]
    # Every arrival at the probe counts, so nothing may jump to between the address and it.
    is_start: bool


class Placement(NamedTuple):
    """Says where the probe for a spec has gone, and how much the stack has grown by then."""

    address: int
    stack_growth: int = 0


class CoreProbes(Probes):
    """Keeps the sites of one address space, for an engine that counts with the C core."""

    # What the core is told of the address to which signal handlers return, which cannot take a probe.
    sigreturn_kind = Returning.KNOWN_SIGRETURN

    def __init__(self, space: Space, run: Run, numbering: Numbering) -> None:
        self.space = space
        self.run = run
        self.numbering = numbering
        self.sites: dict[int, Site] = {}
        # For each watch's probe, the watched address.
        self._watched: dict[int, int] = {}
        self.has_go = False
        self._stack_check = StackCheck(run.warnings)

    def inherit(self, parent: "CoreProbes") -> None:
        self.sites = {address: Site.from_buffer_copy(site) for address, site in parent.sites.items()}
        self._watched = dict(parent._watched)
        self.has_go = parent.has_go
        self._stack_check.has_fibers = parent._stack_check.has_fibers

    @abstractmethod
    def choose(self, spec: ProbeSpec, module: Module) -> Placement:
        """Decide where the probe for a spec will go."""

    @abstractmethod
    def activate(self, addresses: list[int]) -> dict[int, str]:
        """Publish these sites, and probe those that have no probe yet. Return, for each that failed, why."""

    @abstractmethod
    def publish(self, address: int) -> bool:
        """Let the core see a site as it is now. Return False if its table is full."""

    def wants(self, watch: Watch) -> bool:
        return not isinstance(watch, ContextSwitch)

    def site(self, address: int) -> Site:
        return self.sites.get(address) or self.sites.setdefault(address, Site())

    def install(self, entries: dict[int, Entry], watched: dict[int, Watch], modules: list[Module]) -> None:
        probes = {self._describe_watch(address, watch): address for address, watch in watched.items()}
        probes |= {self._describe_entry(address, entry): address for address, entry in entries.items()}
        for probe, reason in self.activate(list(probes)).items():
            address = probes[probe]
            log("no probe at %#x: %s", address, reason)
            watch = watched.get(address)
            if (
                address in entries
                or watch is watches.LOADER
                or isinstance(watch, Jump | FiberSwitch | ContextEnd)
                or watch in watches.FOR_PYTHON
            ):
                self.warn_unprobed(address, reason)

    def warn_unprobed(self, address: int, reason: str) -> None:
        entry = self.space.entries.get(address)
        caveats.unprobed(self.run.warnings, entry.first_name if entry else None, reason)

    def _placement(self, spec: ProbeSpec) -> Placement:
        module = self.space.modules.at(spec.address)
        return self.choose(spec, module) if module else Placement(spec.address)

    def _start_placement(self, address: int) -> Placement:
        """Place the one probe that an entry and a watch at this address share, so that it serves both."""
        entry, watch = self.space.entries.get(address), self.space.watches.get(address)
        kept: list[int | None] = [cpu.link]
        if entry and entry.contexts:
            kept.append(cpu.goroutine)
        for recipe in entry.label.recipes if entry and entry.label else ():
            kept += [] if recipe.at_return else [recipe.register, recipe.length_register]
        if watch:
            kept += [*watch.arguments[:3], cpu.result]
        return self._placement(ProbeSpec(address, frozenset(each for each in kept if each is not None), is_start=True))

    def _describe_watch(self, address: int, watch: Watch) -> int:
        placement = self._start_placement(address)
        self._watched[placement.address] = address
        site = self.site(placement.address)
        site.entry_growth = placement.stack_growth
        site.watch = _describe(watch, site.detail, self.space.modules.at(address), address)
        if isinstance(watch, ContextEnd):
            site.landing = Landing.ENDED
        site.is_forced |= site.watch == WatchKind.JUMP_TO_BUFFER and isinstance(watch, Jump) and watch.is_forced
        return placement.address

    def _describe_entry(self, address: int, entry: Entry) -> int:
        placement = self._start_placement(address)
        site = self.site(placement.address)
        numbers = self.numbering.function_numbers(entry)
        site.function_count = len(numbers)
        site.functions[: len(numbers)] = numbers
        site.is_end = entry.is_end
        site.is_go = entry.contexts is not None
        site.entry_growth = placement.stack_growth
        site.recipe = self.numbering.recipe_number(entry.label)
        site.entry = self.numbering.root_number(entry)
        site.needs_syscall = entry.needs_syscall
        if entry.label:
            site.globals[: len(entry.label.addresses)] = entry.label.addresses
        if entry.contexts:
            self.has_go = True
        return placement.address

    def unwatch(self, address: int) -> None:
        for probe in [probe for probe, watched in self._watched.items() if watched == address]:
            del self._watched[probe]
            self.sites[probe].watch = WatchKind.NO_WATCH
            self.publish(probe)

    def forget(self, module: Module) -> None:
        for address in [address for address in self.sites if address in module]:
            self._watched.pop(address, None)
            self.sites[address] = Site()
            self.publish(address)
            del self.sites[address]

    def close_entries(self) -> None:
        """Let no more calls begin. Returns stay probed, or a call would be charged with what follows its return."""
        for address, site in self.sites.items():
            if site.function_count:
                site.function_count = 0
                self.publish(address)

    def answer(self, hooks: StopHooks, upcall: layout.Upcall, arguments: tuple[int, ...] | None = None) -> None:
        """Do what a stopped thread has asked for. `arguments` are for a watch that does not take C's."""
        names = self.numbering.names
        if upcall.new_sp and upcall.function < len(names):
            self._stack_check.check(hooks, upcall.new_sp, names[upcall.function][0])
        if upcall.new_return:
            self.probe_return(hooks.thread, upcall.new_return)
        address = self._watched.get(upcall.address) if upcall.is_watch else None
        if address is not None and (watch := self.space.watches.get(address)):
            hit = Hit(watch, address, arguments or tuple(upcall.arguments), upcall.result, upcall.return_address)
            if isinstance(watch, Jump):
                self._probe_landings(hooks.thread, watch, hit, upcall.address)
            elif isinstance(watch, FiberSwitch):
                self._stack_check.note_fibers()
                self.site(upcall.address).detail.fiber_switch.is_reported = True
                self.publish(upcall.address)
            else:
                self.run.targets.on_hit(hooks.thread, hit)

    def watch_at(self, probe: int) -> Watch | None:
        return self.space.watches.get(self._watched.get(probe, 0))

    def kept_at_arrival(self) -> frozenset[int]:
        """Return the registers that the core reads where a call returns or a jump lands."""
        recipes = [recipe for recipe in self.numbering.recipes if recipe.at_return]
        kept = [register for recipe in recipes for register in (recipe.register, recipe.length_register)]
        kept += [cpu.goroutine] if self.has_go else []
        return frozenset(register for register in kept if register is not None)

    def _arrival_placement(self, address: int) -> Placement:
        return self._placement(ProbeSpec(address, self.kept_at_arrival(), is_start=False))

    def probe_return(self, thread: Thread, address: int) -> None:
        if self.site(address).returning != Returning.NOT_ASKED:
            return
        is_handler = is_sigreturn(self.space.memory, address)
        returning = self.sigreturn_kind if is_handler else Returning.NOT_ASKED
        if not is_handler and self.space.modules.at(address):
            placement = self._arrival_placement(address)
            site = self.site(placement.address)
            site.returns_to, site.return_growth = address, placement.stack_growth
            returning = Returning.NOT_ASKED if self.activate([placement.address]) else Returning.PROBED
        if returning is Returning.NOT_ASKED:
            returning = Returning.UNSEEN if procfs.is_code(thread.tid, address) else Returning.NEVER
            if returning is Returning.UNSEEN:
                caveats.unknown_return(self.run.warnings, None)
        self.site(address).returning = returning
        self.publish(address)

    def _probe_landings(self, thread: Thread, watch: Jump, hit: Hit, probe: int) -> None:
        view = ThreadView(thread.tid, self.space.memory, self.space.modules)
        if key := watch.buffer_key(view, hit):
            self.site(probe).detail.jump.key = key
            self.publish(probe)
        for address in watch.destinations(view, hit):
            placement = self._arrival_placement(address)
            site = self.site(placement.address)
            site.landing = watch.landing
            site.return_growth = placement.stack_growth
            site.is_forced |= watch.is_forced
            for reason in self.activate([placement.address]).values():
                self.warn_unprobed(address, reason)
            self.site(address).is_known_destination = True  # Only now may other threads jump there with no upcall.
            self.publish(address)
        if watch.landing is not Landing.NATIVE:
            self.unwatch(hit.address)


def _describe(watch: Watch, detail: layout.WatchDetail, module: Module | None, address: int) -> WatchKind:
    """Return what the core is to do at a watch, and fill in the details of that."""
    if watch in watches.PYTHON_EVENTS:
        return WatchKind(WatchKind.RAISE + watches.PYTHON_EVENTS.index(watch))
    match watch:
        case Jump(address_argument=int(index)):
            detail.jump = layout.Jump(watch.arguments[index])
            return WatchKind.JUMP_TO_ADDRESS
        case Jump(buffer_argument=int(index)):
            detail.jump.in_register = watch.arguments[index]
            return WatchKind.JUMP_TO_BUFFER
        case FiberSwitch() if watch.frame_size and module:
            detail.fiber_switch.frame_size = watch.frame_size(module.binary, address - module.bias)
            return WatchKind.FCONTEXT
        case FiberSwitch():
            detail.fiber_switch.saves = watch.saves
            return WatchKind.UCONTEXT
        case Spawn():
            end_of_runtime = module.bias + watch.end_of_runtime(module.binary) if module else 0
            detail.spawn = layout.Spawn(*watch.arguments[1:3], end_of_runtime)
            return WatchKind.SPAWN
        case ContextEnd():
            return WatchKind.NO_WATCH
        case Watch(only_if_first=[value]):
            detail.condition = layout.Condition(watch.arguments[0], value)
            return WatchKind.UPCALL_IF
    return WatchKind.UPCALL
