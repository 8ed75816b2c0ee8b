"""The DWARF of variables that have a fixed address. Where that is damaged, nothing is found."""

from collections.abc import Iterator
from itertools import islice

from c2sys.symbols.cfi import parse_expression
from c2sys.symbols.dwarf import BODIES, MOST_MENTIONS, SCOPES, Dwarf, Entry, Unit, descendants, name_of
from c2sys.symbols.elf import tolerating_damage
from c2sys.symbols.tables import occurrences

_VARIABLE = "DW_TAG_variable"
_OP_ADDRESS = 0x03
_OPS_BY_INDEX = (0xA1, 0xFB)


def variable_at(dwarf: Dwarf, address: int) -> Entry | None:
    with tolerating_damage("DWARF"):
        for unit in filter(None, map(dwarf.whole_unit, _units_mentioning(dwarf, address))):
            for scopes in (SCOPES, SCOPES + BODIES):
                for variable in descendants(unit.get_top_DIE(), _VARIABLE, scopes):
                    if _address_of(variable) == address:
                        return variable
    return None


def visible_addresses(dwarf: Dwarf, function: int) -> list[set[int | None]]:
    """The addresses of a function's static variables, and then those of its file's."""
    entry = dwarf.function_at(function)
    with tolerating_damage("DWARF"):
        if entry is not None:
            # A function that is also inlined has its static variables in its abstract instance.
            has_origin = "DW_AT_abstract_origin" in entry.attributes
            origin = entry.get_DIE_from_attribute("DW_AT_abstract_origin") if has_origin else entry
            scopes = (descendants(origin, _VARIABLE, BODIES), descendants(entry.cu.get_top_DIE(), _VARIABLE, SCOPES))
            return [set(map(_address_of, variables)) for variables in scopes]
    return []


def declared_variable(dwarf: Dwarf, name: str, function: int) -> Entry | None:
    """Find a variable as the file of the function at this address declares it."""
    entry = dwarf.function_at(function)
    with tolerating_damage("DWARF"):
        variables = () if entry is None else descendants(entry.cu.get_top_DIE(), _VARIABLE, ())
        return next((variable for variable in variables if name_of(variable) == name), None)
    return None


def _units_mentioning(dwarf: Dwarf, address: int) -> Iterator[Unit]:
    """Parsing every unit would take minutes, so look for the address: in a location, or in a unit's table of them."""
    sections = dwarf.info.sections
    raw = address.to_bytes(8, "little")
    mentions = islice(occurrences(sections["debug_info"], bytes([_OP_ADDRESS]) + raw), MOST_MENTIONS)
    yield from dict.fromkeys(map(dwarf.info.get_CU_containing, mentions))
    for position in islice(occurrences(sections["debug_addr"], raw), MOST_MENTIONS):
        for base in ("DW_AT_addr_base", "DW_AT_GNU_addr_base"):
            yield from dwarf.info.owning(position, base)


def _address_of(variable: Entry) -> int | None:
    attribute = variable.attributes.get("DW_AT_location")
    raw = attribute.value if attribute and isinstance(attribute.value, list) else []
    if raw[:1] == [_OP_ADDRESS] and len(raw) == 9:
        return int.from_bytes(bytes(raw[1:]), "little")
    if raw and raw[0] in _OPS_BY_INDEX:
        step, *rest = parse_expression([_OPS_BY_INDEX[0], *raw[1:]])
        return None if rest else int(variable.dwarfinfo.get_addr(variable.cu, step.args[0]))
    return None
