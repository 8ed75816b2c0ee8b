"""Warnings for a function whose calls are not what its source suggests: it is a coroutine, or shares its code."""

import time
from collections.abc import Iterator

from c2sys.lookup import folding
from c2sys.lookup.search import Match
from c2sys.report.warnings import Code
from c2sys.symbols import coroutines, futures, names
from c2sys.symbols.binary import Binary
from c2sys.symbols.spec import Pattern
from c2sys.symbols.tables import Symbol

_MOST_NAMED = 5
_UNFOLDING = "a build without identical code folding keeps them apart"


def doubts(match: Match, binary: Binary, has_syscalls: bool, deadline: float) -> Iterator[tuple[Code, str]]:
    """For a function that was called. Past the deadline no more DWARF is read for Rust, and the words are less sure."""
    if twins := [each for each in folding.twins(binary, match.symbol) if not _is_meant(match, each)]:
        others = _listed(twins, match.symbol)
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
    """These hold also for a function that was never called."""
    for thunk, target in folding.thunks(binary, match.symbol):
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
