"""Warnings for a function whose calls are not what its source suggests: it is a coroutine, or shares its code.

Functions whose code is the same may be folded into one body, so that their calls cannot be told apart. A linker leaves
their symbols at one address, just like the aliases of one function. gcc does that too, or else leaves one of them as a
jump to the other, and makes its callers call that other.
"""

import time
from collections.abc import Iterator

from c2sys.arch import cpu
from c2sys.arch.code import Flow
from c2sys.lookup.addresses import is_called
from c2sys.lookup.search import Match
from c2sys.report.warnings import Code
from c2sys.symbols import coroutines, futures, names
from c2sys.symbols.binary import Binary, per_binary
from c2sys.symbols.spec import Pattern
from c2sys.symbols.tables import Kind, Symbol

_MOST_NAMED = 5
_UNFOLDING = "a build without identical code folding keeps them apart"
_LONGEST_JUMP = 9  # With a landing pad before it.
# gcc folds within one source file, so a jump lies near its target. Without DWARF, it must be nearer still.
_NEAR, _VERY_NEAR = 1 << 18, 1 << 15
_FOLDING_TOOLS = (b"LLD", b"mold", b"Wild", b"rustc")


def doubts(match: Match, binary: Binary, has_syscalls: bool, deadline: float) -> Iterator[tuple[Code, str]]:
    """Give the warnings for a function that was called.

    Past the deadline no more DWARF is read for Rust, and the words are less sure.
    """
    if sharers := [each for each in _folded_with(binary, match.symbol) if not _is_meant(match, each)]:
        others = _listed(sharers, match.symbol)
        yield Code.FOLDED, f"{match.name} shares its code with {others}, whose calls it counts too; {_UNFOLDING}"
    yield from thunk_doubts(match, binary)
    if coroutines.part_of(binary, match.symbol):
        counted = "a call is one resumption, and not the whole of it; its start and its end count only with a syscall"
        yield Code.ASYNC, f"{match.name} is a coroutine: {counted}"
    elif names.is_rust(match.symbol) and futures.has_async_code(binary):
        may_read = time.monotonic() < deadline
        if message := _poll(match, binary, may_read) or _future(match, binary, has_syscalls, may_read):
            yield Code.ASYNC, message


def thunk_doubts(match: Match, binary: Binary) -> Iterator[tuple[Code, str]]:
    """Give the warnings about thunks, which hold also for a function that was never called."""
    for thunk, target in _thunks(binary, match.symbol):
        if not (_is_meant(match, thunk) and _is_meant(match, target)):
            lost, kept = _listed([thunk], target), _listed([target], thunk)
            is_target = target.address == match.symbol.address
            outcome = f"{kept} counts its calls too" if is_target else f"its callers may call {kept} instead"
            yield Code.FOLDED, f"{lost} only jumps to {kept}, as a folded function does, so {outcome}; {_UNFOLDING}"


def _is_meant(match: Match, other: Symbol) -> bool:
    """Whether its calls belong in this report entry anyway, as an overload's may."""
    return names.short_name(other) == names.short_name(match.symbol) and match.spec.pattern.matches(other)


def _listed(symbols: list[Symbol], beside: Symbol) -> str:
    """Parameters are shown only where nothing else tells a function from the one beside it."""
    taken = names.short_name(beside)
    shown = sorted(
        {names.full_name(each) if names.short_name(each) == taken else names.short_name(each) for each in symbols}
    )
    rest = len(shown) - _MOST_NAMED
    return ", ".join(shown[:_MOST_NAMED]) + (f" and {rest} more" if rest > 0 else "")


def _poll(match: Match, binary: Binary, may_read: bool) -> str | None:
    if not futures.is_closure(match.symbol):
        return None
    is_resumed = futures.is_resumed(binary, match.symbol) if may_read else None
    counted = "a call is one poll, and not the whole of it"
    if is_resumed is None:
        return f"if {match.name} is async, {counted}; build with -g to be sure"
    return f"{match.name} is async: {counted}" if is_resumed else None


def _future(match: Match, binary: Binary, has_syscalls: bool, may_read: bool) -> str | None:
    is_sure = futures.returns_future(binary, match.symbol) if may_read else None
    if is_sure is False or (has_syscalls and not is_sure):
        return None
    inside = futures.closures(binary, Pattern(names.short_name(match.symbol)))
    bodies = [each for each in inside if not may_read or futures.is_resumed(binary, each) is not False]
    if is_sure:
        advice = f"trace {names.short_name(bodies[0])}" if bodies else "trace the function that awaits it"
        return f"{match.name} only builds a future, whose polls are not in its calls; {advice}"
    if bodies:
        advice = f"trace {names.short_name(bodies[0])}, or build with -g"
        return f"if {match.name} is async, it only builds a future; {advice}"
    return None


def _folded_with(binary: Binary, function: Symbol) -> list[Symbol]:
    """The other functions that start at the same address."""
    if function.kind is not Kind.FUNCTION or not function.name or binary.is_c_library:
        return []
    here = [symbol for table in binary.elf_tables for symbol in table.nearest_functions(function.address)]
    here = [symbol for symbol in here if symbol.address == function.address and symbol.kind is Kind.FUNCTION]
    others = [symbol for symbol in here if not _is_alias(function, symbol) and _may_fold(binary, function, symbol)]
    known = {names.split_clone(symbol)[0] for symbol in here}
    dropped = [function._replace(name=name) for name in _dropped_by_gold(binary, function.address) - known]
    return others + [symbol for symbol in dropped if not _is_alias(function, symbol)]


def _thunks(binary: Binary, function: Symbol) -> list[tuple[Symbol, Symbol]]:
    """Find each jump that seems to be left of a folded function, with its target, if this function is either."""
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
    small = dict.fromkeys(each for table in binary.elf_tables for each in table.small_functions(span, _LONGEST_JUMP))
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
    return binary.dwarf.names_starting_at(address) if _is_by_gold(binary) and binary.dwarf else set()


def _is_by_gold(binary: Binary) -> bool:
    return binary.elf.section(".note.gnu.gold-version") is not None
