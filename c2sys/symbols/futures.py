"""Rust's async functions. The symbol of that name only builds a future; the body is a closure in it."""

import re

from c2sys.symbols import names
from c2sys.symbols.binary import Binary, per_binary
from c2sys.symbols.elf import tolerating_damage
from c2sys.symbols.spec import Pattern
from c2sys.symbols.tables import CODE, Symbol

_CLOSURE = re.compile(r"::(\{\{closure\}\}|\{closure#[0-9]+\})$")
_MANGLED_CLOSURE = re.compile(r"_RI?NC|_ZN.*closure\$u7d\$\$u7d\$17h")
_RESUMED = ("{async_", "{coroutine#", "{generator#", "{gen_", "{static_generator#")
_FUTURE_TYPE = re.compile(r"(Pin<alloc::boxed::Box<\(?dyn core::future::|\{async_(fn|block)_env#)")
_FINISHED_FUTURE_PANIC = b"`async fn` resumed after completion"


def is_closure(symbol: Symbol) -> bool:
    return bool(_MANGLED_CLOSURE.match(symbol.name) and _CLOSURE.search(names.short_name(symbol)))


def owner_name(closure: Symbol) -> str:
    """The function that a closure stands in."""
    return _CLOSURE.sub("", names.short_name(closure))


def closures(binary: Binary, pattern: Pattern) -> list[Symbol]:
    """The closures that stand directly in a function that the pattern means, and that it does not mean themselves."""
    if not (pattern.is_glob or "::" in pattern.text):
        return []
    return [
        symbol
        for symbol in dict.fromkeys(binary.containing(*pattern.fragments))
        if symbol.kind in CODE
        and is_closure(symbol)
        and pattern.matches(symbol._replace(name=owner_name(symbol)))
        and not pattern.matches(symbol)
    ]


def source_name(binary: Binary, closure: Symbol) -> str | None:
    """What DWARF calls it, such as `{closure#1}` or `{async_fn#0}`. Nothing else tells the two kinds apart."""
    from c2sys.symbols.dwarf import name_of  # Here, for start-up time.

    entry = binary.dwarf.function_at(closure.address) if binary.dwarf else None
    with tolerating_damage("DWARF"):
        return entry and name_of(entry)
    return None


def is_async_body(binary: Binary, closure: Symbol) -> bool:
    return (source_name(binary, closure) or "").startswith("{async_fn#")


def is_resumed(binary: Binary, closure: Symbol) -> bool | None:
    """Whether it is the body of an async function, block or closure, or of a generator. None if DWARF does not say."""
    name = source_name(binary, closure)
    return None if name is None else name.startswith(_RESUMED)


def returns_future(binary: Binary, function: Symbol) -> bool | None:
    """Whether its result is a future, or None if DWARF does not say: with line tables only, it has no types."""
    from c2sys.symbols.dwarf import name_of, type_of  # Here, for start-up time.

    entry = binary.dwarf.function_at(function.address) if binary.dwarf else None
    with tolerating_damage("DWARF"):
        if result := entry and type_of(entry):
            return bool(_FUTURE_TYPE.match(name_of(result) or ""))
    return None


@per_binary
def has_async_code(binary: Binary) -> bool:
    """Every async body can panic with the same words, and the linker drops them if there is none."""
    return _FINISHED_FUTURE_PANIC in binary.elf.contents(binary.elf.section(".rodata"))
