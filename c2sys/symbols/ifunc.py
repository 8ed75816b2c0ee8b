"""Which implementation an IFUNC has selected, as far as the loader has written it down."""

from c2sys.arch import cpu
from c2sys.linux.memory import Memory
from c2sys.symbols.binary import Binary, per_binary
from c2sys.symbols.modules import Module, ModuleMap
from c2sys.symbols.tables import Kind, Symbol


def selected(owner: Module, resolver: Symbol, modules: ModuleMap, memory: Memory) -> set[int]:
    slots = [owner.bias + slot for slot in _own_slots(owner.binary).get(resolver.address, [])]
    for module in modules.modules:
        slots += [module.bias + slot for slot in _named_slots(module.binary, resolver.name)]
    values = {memory.word(slot) or 0 for slot in slots} - {owner.bias + resolver.address}
    return {value for value in values if _is_implementation(value, resolver, modules)}


def _is_implementation(address: int, resolver: Symbol, modules: ModuleMap) -> bool:
    """A slot that is not yet bound points into the PLT, or nowhere."""
    module = modules.at(address)
    if module is None:
        return False
    sections = module.binary.elf.sections
    if any("plt" in each.name and 0 <= address - module.bias - each.address < each.size for each in sections):
        return False
    resolvers = (symbol for symbol in module.binary.named([resolver.name]) if symbol.kind is Kind.IFUNC)
    return all(symbol.address != address - module.bias for symbol in resolvers)


@per_binary
def _own_slots(binary: Binary) -> dict[int, list[int]]:
    slots: dict[int, list[int]] = {}
    for address, kind, _, addend in binary.elf.relocations():
        if kind == cpu.irelative_relocation:
            slots.setdefault(addend, []).append(address)
    return slots


@per_binary
def _named_slots(binary: Binary, name: str) -> list[int]:
    indexes = {index for index, symbol in binary.dynamic_symbols(name).items() if symbol.name == name}
    rows = binary.elf.relocations() if indexes else ()
    return [
        at for at, kind, index, addend in rows if index in indexes and kind in cpu.symbol_relocations and not addend
    ]
