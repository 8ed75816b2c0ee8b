"""The functions of one binary that the NAME of a FUNC means."""

import re

from c2sys.base.text import decode
from c2sys.lookup.addresses import function_starting_at
from c2sys.symbols import futures, names, spellings
from c2sys.symbols.binary import Binary, per_binary
from c2sys.symbols.spec import Pattern
from c2sys.symbols.tables import CODE, Kind, Symbol


@per_binary
def functions_meant(binary: Binary, pattern: Pattern) -> list[tuple[str, Symbol]]:
    """Each as the name that a glob reports it under, and the symbol to probe. Loose spellings are a last resort."""
    if pattern.address is not None:
        return [("", symbol)] if (symbol := function_starting_at(binary, pattern.address)) else []
    symbols = binary.matching(pattern)
    if not any(symbol.kind in CODE for symbol in symbols):
        symbols += _go_functions(binary, pattern) + _legacy_closures(binary, pattern)
    found = {
        (symbol.address, names.short_name(symbol)): symbol
        for symbol in symbols
        if symbol.kind in (*CODE, Kind.LABEL) and not names.is_cold(symbol)
    }
    return _with_async_bodies([(name, found[address, name]) for address, name in sorted(found)], binary, pattern)


def _with_async_bodies(found: list[tuple[str, Symbol]], binary: Binary, pattern: Pattern) -> list[tuple[str, Symbol]]:
    """The body of a Rust async function stands in for the function that builds its future."""
    closures = futures.closures(binary, pattern)
    bodies = [(futures.owner_name(each), each) for each in closures if futures.is_async_body(binary, each)]
    replaced = {name for name, _ in bodies}
    return [(name, symbol) for name, symbol in found if name not in replaced] + bodies


def _go_functions(binary: Binary, pattern: Pattern) -> list[Symbol]:
    """Those that source code calls by this name, such as `disk.Sync`."""
    if not binary.go or not re.search(r"[./]", pattern.text):
        return []
    main = _plugin_path(binary)
    return [
        symbol
        for symbol in binary.containing(*(word for word in pattern.fragments if word != b"main"))
        if symbol.kind is Kind.GO_FUNCTION
        and any(map(pattern.matches_spelling, spellings.go_spellings(names.short_name(symbol), main)))
    ]


def _plugin_path(binary: Binary) -> str | None:
    """The import path that a Go plugin's package main was given."""
    for symbol in binary.named(["go.link.thispluginpath", "go:link.thispluginpath"]):
        return decode(binary.elf.read(symbol.address, symbol.size))
    return None


def _legacy_closures(binary: Binary, pattern: Pattern) -> list[Symbol]:
    """Those that `{closure#N}` means where symbols have no numbers. DWARF has them; an only closure is the first."""
    numbers = spellings.closure_numbers(pattern.text)
    if not numbers:
        return []
    candidates = binary.matching(Pattern(spellings.without_closure_numbers(pattern.text)))
    closures = [each for each in candidates if futures.is_closure(each) and each.name.startswith("_Z")]
    # DWARF's name for a closure has only its own number, and not those of the closures around it.
    if any(numbers[:-1]):
        return []
    only_name = "#0}" if len({each.address for each in closures}) == 1 else ""
    return [each for each in closures if f"#{numbers[-1]}}}" in (futures.source_name(binary, each) or only_name)]
