"""Functions that were given one body because their code was the same, so that their calls cannot be told apart.

A linker leaves their symbols at one address, just like the aliases of one function. gcc does that too, or else leaves
one of them as a jump to the other, and makes its callers call that other.
"""

from c2sys.arch import cpu
from c2sys.arch.code import Flow
from c2sys.lookup.addresses import is_called
from c2sys.symbols import names
from c2sys.symbols.binary import Binary, per_binary
from c2sys.symbols.tables import ElfTable, Kind, Symbol

_LONGEST_JUMP = 9  # With a landing pad before it.
# gcc folds within one source file, so a jump lies near its target. Without DWARF, it must be nearer still.
_NEAR, _VERY_NEAR = 1 << 18, 1 << 15
_FOLDING_TOOLS = (b"LLD", b"mold", b"Wild", b"rustc")


def twins(binary: Binary, function: Symbol) -> list[Symbol]:
    """The other functions that start at the same address."""
    if function.kind is not Kind.FUNCTION or not function.name or binary.is_c_library:
        return []
    here = [symbol for table in _elf_tables(binary) for symbol in table.nearest_functions(function.address)]
    here = [symbol for symbol in here if symbol.address == function.address and symbol.kind is Kind.FUNCTION]
    others = [symbol for symbol in here if not _is_alias(function, symbol) and _may_fold(binary, function, symbol)]
    known = {names.split_clone(symbol)[0] for symbol in here}
    dropped = [function._replace(name=name) for name in _dropped_by_gold(binary, function.address) - known]
    return others + [symbol for symbol in dropped if not _is_alias(function, symbol)]


def thunks(binary: Binary, function: Symbol) -> list[tuple[Symbol, Symbol]]:
    """Each jump that seems to be left of a folded function, with its target, where this function is one of the two."""
    if function.kind is not Kind.FUNCTION or binary.is_c_library or names.is_rust(function):
        return []
    block = function.address // _NEAR
    return [
        (thunk, target)
        for each in (block - 1, block, block + 1)
        for thunk, target in _jumps(binary, each)
        if function.address in (thunk.address, target.address)
        and not (_is_alias(thunk, target) or _is_wrapper(binary, thunk, target))
    ]


def _is_alias(one: Symbol, other: Symbol) -> bool:
    """Whether the names themselves say that they are one function's, as those of a constructor's variants do."""
    first, second = (names.full_name(symbol) for symbol in (one, other))
    if first == second:
        return True
    if names.is_mangled(one) or names.is_mangled(other):
        return False
    # Such are the names that a C library gives its own functions.
    is_reserved = first.startswith(("__", "_IO_")) or second.startswith(("__", "_IO_"))
    return is_reserved or first.lstrip("_").replace("64", "") == second.lstrip("_").replace("64", "")


def _may_fold(binary: Binary, one: Symbol, other: Symbol) -> bool:
    """GNU ld folds nothing, and gcc keeps the addresses of C's global functions apart. A weak name is for aliasing."""
    if names.is_mangled(one) or names.is_mangled(other):
        return True
    if one.is_weak or other.is_weak:
        return False
    tools = binary.elf.contents(binary.elf.section(".comment"))
    is_by_gnu_ld = tools and not _is_by_gold(binary) and not any(tool in tools for tool in _FOLDING_TOOLS)
    return not (is_by_gnu_ld and one.is_global and other.is_global)


def _is_wrapper(binary: Binary, thunk: Symbol, target: Symbol) -> bool:
    """Whether the source itself has it call the other. gcc gives its own jumps no DWARF, and calls past them."""
    if binary.dwarf and binary.dwarf.function_at(target.address):
        return binary.dwarf.function_at(thunk.address) is not None
    # A local one that nothing calls is most often a callback.
    is_likely_folded = thunk.is_global and 0 < thunk.address - target.address < _VERY_NEAR
    return not is_likely_folded or is_called(binary, thunk.address, _VERY_NEAR)


@per_binary
def _jumps(binary: Binary, block: int) -> list[tuple[Symbol, Symbol]]:
    """The functions in one block of addresses that only jump to another, each with that other."""
    span = range(block * _NEAR, (block + 1) * _NEAR)
    small = dict.fromkeys(each for table in _elf_tables(binary) for each in table.small_functions(span, _LONGEST_JUMP))
    return [(each, target) for each in small if (target := _jump_target(binary, each))]


def _jump_target(binary: Binary, function: Symbol) -> Symbol | None:
    code = binary.elf.read(function.address, function.size)
    steps = cpu.instructions.decode(code, function.address)[cpu.instructions.is_landing_pad(code) :]
    if len(steps) != 1 or steps[0].flow != Flow.JUMP or names.split_clone(function)[1]:
        return None
    target = binary.function_at(steps[0].target)
    return target if target and target.address == steps[0].target else None


def _dropped_by_gold(binary: Binary, address: int) -> set[str]:
    """gold drops the symbol of a local function that it folds, but gives its DWARF the address of the one kept."""
    if not _is_by_gold(binary) or not binary.dwarf:
        return set()
    from c2sys.symbols.dwarf_twins import functions_starting_at  # Here, for start-up time.

    return functions_starting_at(binary.dwarf, address)


def _is_by_gold(binary: Binary) -> bool:
    return binary.elf.section(".note.gnu.gold-version") is not None


def _elf_tables(binary: Binary) -> list[ElfTable]:
    return [table for table in binary.tables if isinstance(table, ElfTable)]
