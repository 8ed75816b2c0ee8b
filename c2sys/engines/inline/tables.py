"""The agent's private tables, which only the tracer writes: sites, recipes, and the syscalls that -e names."""

import ctypes

from c2sys.engines.core import layout as core
from c2sys.engines.core.numbering import LISTED_NUMBERS, Numbering, packed_recipe
from c2sys.engines.inline import layout
from c2sys.engines.inline.layout import Tables
from c2sys.linux.memory import PAGE_SIZE, Memory

_SITE_SIZE, _ENTRY_SIZE = ctypes.sizeof(core.Site), ctypes.sizeof(layout.IndexEntry)


class AgentTables:
    """Keeps the tables in one address space as the tracer has decided them."""

    def __init__(self, address: int, memory: Memory, numbering: Numbering) -> None:
        self._address, self._memory, self._numbering = address, memory, numbering
        # Each address's site, and the places of the index that are taken.
        self.numbers: dict[int, int] = {}
        self._taken: set[int] = set()
        self._recipe_count = 0

    def forked(self, memory: Memory) -> "AgentTables":
        child = AgentTables(self._address, memory, self._numbering)
        child.numbers, child._taken, child._recipe_count = dict(self.numbers), set(self._taken), self._recipe_count
        return child

    def reset(self, was_used: bool) -> None:
        """Clear what an earlier attach has left, without touching a page that it did not, and write the filter."""
        if was_used:
            self._clear_index()
        listed, usual = [], bytearray(2 * LISTED_NUMBERS)
        for identity in self._numbering.listed_syscalls():
            if identity & ~core.COMPAT_FLAG < LISTED_NUMBERS:
                usual[identity % LISTED_NUMBERS + LISTED_NUMBERS * (identity >= core.COMPAT_FLAG)] = 1
            else:
                listed.append(identity)
        del listed[layout.MOST_LISTED :]
        self._write(Tables.is_listed.offset, bytes(usual))
        self._write(Tables.listed.offset, bytes((ctypes.c_uint32 * len(listed))(*listed)))
        self._write(Tables.listed_count.offset, bytes(ctypes.c_uint64(len(listed))))

    def _clear_index(self) -> None:
        start, empty = Tables.site_index.offset, bytes(PAGE_SIZE)
        index = self._memory.read(self._address + start, Tables.site_index.size)
        for offset in range(0, len(index), PAGE_SIZE):
            if not index.startswith(empty, offset):
                self._write(start + offset, empty[: len(index) - offset])

    def publish(self, address: int, site: core.Site) -> int | None:
        """Returns the site's number, or None if the table is full."""
        for recipe in self._numbering.recipes[self._recipe_count : layout.MOST_RECIPES - 1]:
            self._recipe_count += 1
            self._write(
                Tables.recipes.offset + self._recipe_count * ctypes.sizeof(core.Recipe), bytes(packed_recipe(recipe))
            )
        number = self.numbers.get(address)
        if number is not None:
            self._write(Tables.sites.offset + number * _SITE_SIZE, bytes(site))
            return number
        nearby = ((layout.home_of(address) + step) % layout.SITE_INDEX for step in range(layout.SEARCHED))
        place, number = next((at for at in nearby if at not in self._taken), None), len(self.numbers) + 1
        if place is None or number >= layout.MOST_SITES:
            return None
        self._taken.add(place)
        self.numbers[address], entry = number, Tables.site_index.offset + place * _ENTRY_SIZE
        # The key goes last, so that no thread finds the site before it is whole.
        self._write(Tables.sites.offset + number * _SITE_SIZE, bytes(site))
        self._write(entry + layout.IndexEntry.number.offset, bytes(ctypes.c_uint64(number)))
        self._write(entry, bytes(ctypes.c_uint64(address)))
        return number

    def _write(self, offset: int, data: bytes) -> None:
        self._memory.write(self._address + offset, data)
