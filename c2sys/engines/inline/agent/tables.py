"""The tables of a region that only the tracer writes: sites, recipes, and the syscalls that -e names."""

from c2sys.engines.core import layout as core
from c2sys.engines.core.numbering import LISTED_NUMBERS, Numbering, packed_recipe
from c2sys.engines.inline.agent import layout
from c2sys.engines.inline.agent.layout import Table
from c2sys.engines.inline.agent.region import Region, home_of
from c2sys.tracee.tasks import Thread


class AgentTables:
    """Lets the agent of one address space see what the tracer has decided."""

    def __init__(self, region: Region, numbering: Numbering) -> None:
        self._region = region
        self._state = region.state
        self._numbering = numbering
        # Each address's site. Site 0 ends a chain.
        self._numbers: dict[int, int] = {}
        self._recipe_count = 0
        self._list_syscalls()

    def _list_syscalls(self) -> None:
        state, unusual = self._state, []
        for identity in self._numbering.listed_syscalls:
            if identity & ~core.COMPAT_FLAG < LISTED_NUMBERS:
                state.is_listed[identity % LISTED_NUMBERS + LISTED_NUMBERS * (identity >= core.COMPAT_FLAG)] = 1
            else:
                unusual.append(identity)
        del unusual[layout.MOST_LISTED :]
        state.listed[: len(unusual)] = unusual
        state.listed_count = len(unusual)

    def publish(self, address: int, site: core.Site, stopped: Thread | None) -> bool:
        """Returns False if the table is full, and cannot be widened with the help of the stopped thread."""
        state = self._state
        for recipe in self._numbering.recipes[self._recipe_count : layout.MOST_RECIPES - 1]:
            self._recipe_count += 1
            state.recipes[self._recipe_count] = packed_recipe(recipe)
        if address in self._numbers:
            state.sites[self._numbers[address]].site = site
            return True
        number, chain = len(self._numbers) + 1, home_of(address) % layout.SITE_CHAINS
        if not self._region.reserve(Table.SITES, number + 1, stopped):
            return False
        state.sites[number] = layout.KnownSite(address, state.site_chains[chain], site)
        # The head of the chain goes last, so that no thread finds the site before it is whole.
        state.site_chains[chain] = self._numbers[address] = number
        return True
