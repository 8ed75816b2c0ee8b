"""The breakpoints of one address space."""

from dataclasses import dataclass, replace

from c2sys.arch import cpu
from c2sys.arch.interface import Displaced
from c2sys.engines.interface import Entry, Role
from c2sys.linux.memory import Memory
from c2sys.protocol.journal import Journal, restore
from c2sys.symbols.modules import Module


@dataclass(eq=False, slots=True)
class Site:
    """Kept after its trap is removed: a thread may have hit it just before."""

    address: int
    original: bytes
    journal_index: int | None
    is_armed: bool = False
    entry: Entry | None = None
    role: Role | None = None
    # How many open calls and pending jumps expect a thread here.
    holds: int = 0
    # It has fired for nothing, so it is now removed as soon as nobody expects it.
    is_busy: bool = False
    is_unusable: bool = False
    displaced: Displaced | None = None


class Breakpoints:
    def __init__(self, pid: int, memory: Memory, journal: Journal) -> None:
        self._pid, self._memory, self._journal = pid, memory, journal
        self.sites: dict[int, Site] = {}
        self.are_entries_wanted = True
        self.wanted_roles = set(Role)
        self._is_withdrawn = False

    def forked(self, pid: int, memory: Memory, is_exact: bool) -> "Breakpoints":
        """Unless `is_exact`, breakpoints came and went while the child's memory was being copied."""
        child = Breakpoints(pid, memory, self._journal)
        child.are_entries_wanted, child.wanted_roles = self.are_entries_wanted, set(self.wanted_roles)
        for address, site in self.sites.items():
            found = cpu.trap if site.is_armed else site.original
            if not is_exact:
                found = memory.read(address, len(cpu.trap))
            if found in (cpu.trap, site.original):
                copy = replace(
                    site,
                    holds=0,
                    is_armed=found == cpu.trap,
                    journal_index=self._journal.add(pid, address, site.original),
                )
                child.sites[address] = copy
                if not is_exact or not (copy.entry or copy.role):
                    child.update(copy)
        return child

    def site(self, address: int) -> Site:
        if address not in self.sites:
            original = self._memory.read(address, len(cpu.trap))
            self.sites[address] = Site(
                address,
                original,
                self._journal.add(self._pid, address, original),
                is_unusable=len(original) < len(cpu.trap) or address % len(cpu.trap) != 0,
            )
        return self.sites[address]

    def update(self, site: Site) -> bool:
        """Put the trap in or take it out, as the site's uses require. Returns whether it is in."""
        is_wanted = bool(site.holds or (site.entry and self.are_entries_wanted) or site.role in self.wanted_roles)
        if is_wanted and not site.is_unusable and not self._is_withdrawn:
            site.is_armed = site.is_armed or self._memory.write(site.address, cpu.trap)
        elif site.is_armed:
            restore(self._memory, site.address, site.original)
            site.is_armed = False
        return site.is_armed

    def hold(self, address: int) -> Site | None:
        site = self.sites.get(address) or self.site(address)
        site.holds += 1
        if site.is_armed or self.update(site):
            return site
        site.holds -= 1
        return None

    def let_go(self, site: Site) -> None:
        """The trap usually stays, which spares two writes for each call."""
        site.holds -= 1
        if site.is_busy and not site.holds and self.sites.get(site.address) is site:
            self.update(site)

    def want(self, roles: frozenset[Role], is_wanted: bool) -> None:
        self.wanted_roles = self.wanted_roles | roles if is_wanted else self.wanted_roles - roles
        for site in self.sites.values():
            if site.role in roles:
                self.update(site)

    def want_entries(self, is_wanted: bool) -> None:
        self.are_entries_wanted = is_wanted
        for site in self.sites.values():
            self.update(site)

    def original_code(self, address: int) -> bytes:
        code = bytearray(self._memory.read(address, cpu.longest_instruction))
        for offset in range(len(code)):
            if (site := self.sites.get(address + offset)) and site.is_armed:
                code[offset : offset + len(site.original)] = site.original
        return bytes(code)

    def withdraw(self) -> None:
        self._is_withdrawn = True
        for site in self.sites.values():
            self.update(site)

    def forget(self, module: Module | None = None) -> None:
        """Drop the sites of a module that is no longer mapped, or all of them."""
        for address in [address for address in self.sites if module is None or address in module]:
            if (index := self.sites.pop(address).journal_index) is not None:
                self._journal.remove(index)
