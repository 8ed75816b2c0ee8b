"""Finding the global that a label names: in the function's own module, or else in the program."""

import re
from typing import TYPE_CHECKING, NamedTuple

from c2sys.arch import cpu
from c2sys.errors import UsageError
from c2sys.symbols import names
from c2sys.symbols.binary import Binary, per_binary
from c2sys.symbols.modules import Module
from c2sys.symbols.tables import Kind, Symbol

if TYPE_CHECKING:
    from c2sys.symbols.dwarf import Entry

_MOST_NAMED = 5


class Variable(NamedTuple):
    """A global in one process. If it `is_indirect`, `address` is that of the loader's pointer to it."""

    address: int
    # 0 if that is not known.
    size: int
    # The DWARF that gives its type.
    entry: "Entry | None"
    is_indirect: bool = False


def find_variable(name: str, module: Module, function: Symbol, program: Module | None) -> Variable | None:
    """Find the global that a name means in this function. Raises UsageError if it is ambiguous, or cannot be read."""
    binary = module.binary
    own = _defined(binary, name, function.address)
    if own and not own.is_global:
        return Variable(module.bias + own.address, own.size, _definition(binary, own))
    entry = _definition(binary, own) if own else None
    slot = _loader_slot(binary, name)
    # The loader gives a library's variable a new home in the program, if the program uses it too.
    if program and program != module and (not own or _is_exported(program.binary, own.name)):
        theirs = _defined(program.binary, name, None)
        if theirs and (theirs.is_global or slot is None):
            return Variable(program.bias + theirs.address, theirs.size, _definition(program.binary, theirs) or entry)
    if own is None and slot is None:
        return None
    entry = entry or _declaration(binary, name, function.address)
    if slot is not None:
        return Variable(module.bias + slot, own.size if own else 0, entry, is_indirect=True)
    return own and Variable(module.bias + own.address, own.size, entry)


@per_binary
def _defined(binary: Binary, name: str, function: int | None) -> Symbol | None:
    """The one that the function at this address would mean by the name."""
    found = _innermost(_candidates(binary, name), name, binary.name_at(function) or "" if function else "")
    if len(found) > 1 and function is not None:
        found = _nearest(binary, function, found)
    if len(found) > 1:
        full_names = list(dict.fromkeys(map(_full_name, found)))[:_MOST_NAMED]
        advice = f"try {', '.join(full_names)}" if full_names[1:] else "try another, or build with -g"
        raise UsageError(f"{len(found)} globals are named {name}; {advice}")
    if found and found[0].is_thread_local:
        raise UsageError(f"{name} is thread-local, which a label cannot read; try a parameter or a plain global")
    return found[0] if found else None


@per_binary
def _candidates(binary: Binary, name: str) -> list[Symbol]:
    """The name may leave out a namespace, a package, or the function that a static variable is in."""
    symbols = binary.containing(re.split(r"\.|::", name)[-1].encode())
    ending = re.compile(rf"(^|::|[./]){re.escape(name)}$")
    found = [each for each in symbols if each.kind is Kind.DATA and ending.search(_full_name(each))]
    return list({symbol.address: symbol for symbol in found}.values())


def _full_name(symbol: Symbol) -> str:
    name = names.split_clone(symbol)[0]
    if not name.startswith(("_Z", "_R")):
        return name
    # A static variable of a C++ function has the function's parameters in its name.
    name = re.sub(r"\(.*\)[ a-z&]*::", "::", names.shorten(names.demangle(name)))
    return name.replace("_GLOBAL__N_1::", "")


def _innermost(found: list[Symbol], name: str, function: str) -> list[Symbol]:
    """A bare name means nothing in a scope that the function is not in."""
    scopes = {symbol: _full_name(symbol).removesuffix(name) for symbol in found}
    around = {symbol: scope for symbol, scope in scopes.items() if _is_within(function, scope)}
    if not around:
        return found if re.search(r"\.|::", name) else []
    return [symbol for symbol, scope in around.items() if len(scope) == max(map(len, around.values()))]


def _is_within(function: str, scope: str) -> bool:
    """clang names a static variable of a C function `function.variable`."""
    return f"{function}::".startswith(scope) or f"{function}.".startswith(scope)


def _nearest(binary: Binary, function: int, found: list[Symbol]) -> list[Symbol]:
    """Keep the symbols of the function's own body or file, if there are any."""
    if not binary.dwarf:
        return found
    from c2sys.symbols.dwarf_variables import visible_addresses  # Here, for start-up time.

    for addresses in visible_addresses(binary.dwarf, function):
        if near := [symbol for symbol in found if symbol.address in addresses]:
            return near
    # What is private to another file is not what this one means.
    return [symbol for symbol in found if symbol.is_global] or found


@per_binary
def _definition(binary: Binary, symbol: Symbol) -> "Entry | None":
    if not binary.dwarf:
        return None
    from c2sys.symbols.dwarf_variables import variable_at  # Here, for start-up time.

    return variable_at(binary.dwarf, symbol.address)


@per_binary
def _declaration(binary: Binary, name: str, function: int) -> "Entry | None":
    if not binary.dwarf:
        return None
    from c2sys.symbols.dwarf_variables import declared_variable  # Here, for start-up time.

    return declared_variable(binary.dwarf, name, function)


@per_binary
def _is_exported(binary: Binary, name: str) -> bool:
    return any(symbol.kind is Kind.DATA for symbol in binary.dynamic_symbols(name).values())


@per_binary
def _loader_slot(binary: Binary, name: str) -> int | None:
    """Where the loader writes the variable's address, for this binary's code to use."""
    table = binary.dynamic
    wanted = {index for index in table.indexes_named([name]) if table.is_object(index)} if table else set()
    rows = binary.elf.relocations() if wanted else ()
    return next((at for at, kind, index, _ in rows if kind == cpu.data_relocation and index in wanted), None)
