"""All the functions that DWARF places at one address."""

import re
from itertools import islice

from c2sys.base.text import decode
from c2sys.symbols.damage import tolerating_damage
from c2sys.symbols.dwarf import Dwarf, subprograms, value_of

_MOST_MENTIONS = 50


def functions_starting_at(dwarf: Dwarf, address: int) -> set[str]:
    """Their symbols' names. Parsing every unit would take minutes, so only those that hold the address are read."""
    found = set()
    mentions = re.finditer(re.escape(address.to_bytes(8, "little")), dwarf.info.sections["debug_info"])
    with tolerating_damage("DWARF"):
        units = [dwarf.info.get_CU_containing(mention.start()) for mention in islice(mentions, _MOST_MENTIONS)]
        for unit in filter(None, dict.fromkeys([dwarf.unit_at(address), *units])):
            for entry in subprograms(unit.get_top_DIE()):
                name = value_of(entry, "DW_AT_linkage_name") or value_of(entry, "DW_AT_name")
                if name and any(low == address for low, _ in dwarf.ranges(entry)):
                    found.add(decode(name))
    return found
