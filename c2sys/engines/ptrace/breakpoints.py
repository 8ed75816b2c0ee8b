"""The breakpoints of one address space."""

from dataclasses import dataclass, replace

from c2sys.arch import cpu
from c2sys.arch.code import Displaced
from c2sys.lookup import watches
from c2sys.lookup.entries import Entry
from c2sys.protocol.journal import Journal, restore
from c2sys.runtimes.interface import Watch
from c2sys.symbols.modules import Module
from c2sys.tracee.libraries import is_permanent
from c2sys.tracee.tasks import Space


@dataclass(eq=False, slots=True)
class Site:
    """Stands for an address with a breakpoint. It outlives that, since a thread may have hit it just before."""

    address: int
    original: bytes
    journal_index: int | None
    is_armed: bool = False
    entry: Entry | None = None
    watch: Watch | None = None
    # How many open calls and pending jumps expect a thread here.
    holds: int = 0
    # It has fired for nothing, so it is now removed as soon as nobody expects it.
    has_fired_needlessly: bool = False
    is_unusable: bool = False
    displaced: Displaced | None = None


class Breakpoints:
    """Puts traps in and takes them out, as the uses of each site require."""

    def __init__(self, space: Space, journal: Journal) -> None:
        self._space = space
        self._memory = space.memory
        self._journal = journal
        self._pid = space.processes[0].pid
        self.sites: dict[int, Site] = {}
        self.are_entries_wanted = True
        self._paused: set[Watch] = set()
        self._is_withdrawn = False
        # Sites that are to change once the loader can no longer be unmapping them.
        self._postponed: set[Site] = set()
        space.probes_in_place = lambda: [(at, cpu.trap) for at, site in self.sites.items() if site.is_armed]

    def forked(self, space: Space, is_exact: bool) -> "Breakpoints":
        child = Breakpoints(space, self._journal)
        child.are_entries_wanted = self.are_entries_wanted
        child._paused = set(self._paused)
        for address, site in self.sites.items():
            found = cpu.trap if site.is_armed else site.original
            if not is_exact:
                found = space.memory.read(address, len(cpu.trap))
            if found in (cpu.trap, site.original):
                index = self._journal.add(child._pid, address, site.original)
                copy = child.sites[address] = replace(site, holds=0, is_armed=found == cpu.trap, journal_index=index)
                if not is_exact or not (copy.entry or copy.watch):
                    child.update(copy)
        return child

    def site(self, address: int) -> Site:
        if address not in self.sites:
            original = self._memory.read(address, len(cpu.trap))
            index = self._journal.add(self._pid, address, original)
            is_unusable = len(original) < len(cpu.trap) or address % len(cpu.trap) != 0 or index is None
            self.sites[address] = Site(address, original, index, is_unusable=is_unusable)
        return self.sites[address]

    def update(self, site: Site) -> bool:
        """Put a site's trap in or take it out, and say whether it is in. Its module must not be going away."""
        is_watched = site.watch is not None and site.watch not in self._paused
        is_wanted = site.holds or is_watched or (site.entry and self.are_entries_wanted)
        if is_wanted and not site.is_unusable and not self._is_withdrawn:
            if not site.is_armed and self._memory.read(site.address, len(cpu.trap)) == site.original:
                site.is_armed = self._memory.write(site.address, cpu.trap)
        elif site.is_armed:
            if not restore(self._memory, site.address, site.original) and self._memory.read(site.address, 1):
                self._space.lost_probes.add(site.address)
            site.is_armed = False
        return site.is_armed

    def set_watch(self, address: int, watch: Watch | None) -> None:
        site = self.site(address)
        site.watch = watch
        self.update(site)

    def _update_when_safe(self, site: Site) -> None:
        """Update a site, but an entry in a library only once the loader is idle.

        A watch on jumps cannot wait: a call would miss its end. It lies in libc or the unwinder, which stay.
        """
        module = self._space.modules.at(site.address) if self._space.is_loading else None
        if module and not is_permanent(module) and site.entry:
            self._postponed.add(site)
        else:
            self.update(site)

    def catch_up(self) -> None:
        """Update the sites that have waited for the loader to be idle."""
        while self._postponed:
            site = self._postponed.pop()
            if self.sites.get(site.address) is site:
                self.update(site)

    def hold(self, address: int) -> Site | None:
        """Expect a thread at this address. Return None if it cannot take a breakpoint."""
        site = self.sites.get(address) or self.site(address)
        site.holds += 1
        if site.is_armed or self.update(site):
            return site
        site.holds -= 1
        return None

    def drop_hold(self, site: Site) -> None:
        """Expect one thread fewer at a site. The trap usually stays, which spares two writes for each call."""
        site.holds -= 1
        if site.has_fired_needlessly and not site.holds and self.sites.get(site.address) is site:
            self.update(site)

    def pause(self, chosen: frozenset[Watch], is_paused: bool) -> None:
        self._paused = self._paused | chosen if is_paused else self._paused - chosen
        for site in self.sites.values():
            if site.watch in chosen:
                self._update_when_safe(site)

    def want_entries(self, are_wanted: bool) -> None:
        self.are_entries_wanted = are_wanted
        for site in self.sites.values():
            self._update_when_safe(site)

    def original_code(self, address: int) -> bytes:
        code = bytearray(self._memory.read(address, cpu.longest_instruction))
        for offset in range(len(code)):
            if (site := self.sites.get(address + offset)) and site.is_armed:
                code[offset : offset + len(site.original)] = site.original
        return bytes(code)

    def withdraw(self) -> None:
        """Take every trap out for good. The loader's is last: while it is in, no library can begin to go away."""
        self._is_withdrawn = True
        for site in sorted(self.sites.values(), key=lambda site: site.watch is watches.LOADER):
            self.update(site)

    def forget(self, module: Module | None = None) -> None:
        """Drop the sites of a module that is no longer mapped, or all of them."""
        for address in [address for address in self.sites if module is None or address in module]:
            if (index := self.sites.pop(address).journal_index) is not None:
                self._journal.remove(index)
