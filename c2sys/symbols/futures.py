"""Rust's async functions. The symbol of that name only builds a future; the body is its first closure."""

import re

from c2sys.symbols import names
from c2sys.symbols.binary import Binary
from c2sys.symbols.damage import tolerating_damage
from c2sys.symbols.spec import Pattern
from c2sys.symbols.tables import CODE, Symbol

_CLOSURE = re.compile(r"::(\{\{closure\}\}|\{closure#0\})$")


def closures(binary: Binary, pattern: Pattern) -> list[Symbol]:
    """Those that stand directly in the function that the pattern names."""
    if pattern.is_glob or "::" not in pattern.text:
        return []
    return [
        symbol
        for symbol in dict.fromkeys(binary.containing(*pattern.fragments))
        if symbol.kind in CODE
        and names.is_rust(symbol)
        and _CLOSURE.search(name := names.short_name(symbol))
        and pattern.matches(symbol._replace(name=_CLOSURE.sub("", name)))
    ]


def is_async_body(binary: Binary, closure: Symbol) -> bool:
    """Only DWARF tells it from an ordinary closure."""
    from c2sys.symbols.dwarf import name_of  # Here, for start-up time.

    entry = binary.dwarf.function_at(closure.address) if binary.dwarf else None
    with tolerating_damage("DWARF"):
        return entry is not None and (name_of(entry) or "").startswith("{async_fn#")
    return False
