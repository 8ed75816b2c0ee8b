"""From a label's expressions to the recipes for one function."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from c2sys.arch import cpu
from c2sys.arch.code import GLOBALS
from c2sys.arch.passing import Piece
from c2sys.base.debug import log
from c2sys.errors import UsageError
from c2sys.labels import untyped
from c2sys.labels.label import Label, share_room
from c2sys.labels.recipe import Recipe
from c2sys.labels.syntax import DEREFERENCE, Expression, NoSuchParameter
from c2sys.labels.variables import Variable, find_variable
from c2sys.symbols import names
from c2sys.symbols.binary import Binary, per_binary
from c2sys.symbols.modules import Module
from c2sys.symbols.tables import Kind, Symbol

_NO_DWARF = "it has none; build with -g, install its debug symbols"


def compile_label(expressions: Sequence[Expression], module: Module, symbol: Symbol, program: Module | None) -> Label:
    """`program` is the executable of the module's process. Raises UsageError, with the cause and what would work."""
    recipes, addresses = zip(*(_compile_value(each, module, symbol, program) for each in expressions), strict=True)
    return Label(share_room(recipes), addresses)


def _compile_value(
    expression: Expression, module: Module, symbol: Symbol, program: Module | None
) -> tuple[Recipe, int]:
    """A parameter hides a global of the same name, as it does in the source."""
    try:
        return compile_local(module.binary, symbol, expression), 0
    except NoSuchParameter:
        for reading in _readings(expression, symbol):
            if variable := find_variable(reading.root, module, symbol, program):
                return _compile_global(reading, variable, symbol), variable.address
        raise


def _readings(expression: Expression, symbol: Symbol) -> Iterator[Expression]:
    """In Go, `main.count` may be a global with its package."""
    member = next(iter(expression.steps), DEREFERENCE)
    if symbol.kind is Kind.GO_FUNCTION and isinstance(member, str) and member != DEREFERENCE:
        yield Expression(f"{expression.root}.{member}", expression.steps[1:], expression.is_string)
    yield expression


@per_binary
def compile_local(binary: Binary, symbol: Symbol, expression: Expression) -> Recipe:
    """For a parameter, or the result."""
    needs_types = expression.is_named or expression.has_members
    # In Go, argN counts registers, as it must when there is no DWARF.
    may_use_types = needs_types or expression.at_return or symbol.kind is not Kind.GO_FUNCTION
    if may_use_types and binary.dwarf and (function := binary.dwarf.function_starting_at(symbol.address)):
        from c2sys.labels import typed  # Here, for start-up time.

        with _tolerating_bad_types():
            if typed.has_types(function):
                return typed.from_signature(expression, function, binary, symbol)
    if not needs_types:
        return untyped.from_registers(expression, symbol)
    reason = binary.dwarf.why_undescribed(symbol.address) if binary.dwarf else _NO_DWARF
    advice = f"{reason}, or try arg0 to arg{len(cpu.arguments) - 1}, retval, str(...) and *"
    if expression.is_named:
        raise NoSuchParameter(f"{expression.root} is no global; names of parameters need DWARF, and {advice}")
    raise UsageError(f"members need DWARF, and {advice}")


def _compile_global(expression: Expression, variable: Variable, symbol: Symbol) -> Recipe:
    piece = Piece(0, variable.size, GLOBALS, (0,) * variable.is_indirect, in_memory=True)
    if variable.entry is not None:
        from c2sys.labels import typed  # Here, for start-up time.

        with _tolerating_bad_types():
            if recipe := typed.from_global(expression, variable.entry, piece):
                return recipe
    if expression.has_members:
        raise UsageError(
            f"members need DWARF, and {expression.root} has none; build with -g, install its debug symbols, "
            f"or try an offset, as in *({expression.root}+8)"
        )
    return untyped.from_global(expression, piece, symbol.kind is Kind.GO_FUNCTION or names.is_rust(symbol))


@contextmanager
def _tolerating_bad_types() -> Iterator[None]:
    """Damaged DWARF makes pyelftools raise nearly anything, and is then as good as none."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        log("cannot parse DWARF: %r", error)
