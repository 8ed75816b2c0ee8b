"""From a label's expression to the recipe for one function."""

from c2sys.arch import cpu
from c2sys.base.debug import log
from c2sys.errors import UsageError
from c2sys.probes.labels import clones
from c2sys.probes.labels.recipe import Form, Recipe
from c2sys.probes.labels.syntax import DEREFERENCE, Expression
from c2sys.symbols import names
from c2sys.symbols.binary import Binary
from c2sys.symbols.tables import Kind, Symbol

_NO_DWARF = "it has none; build with -g, install its debug symbols"


def compile_label(expression: Expression, binary: Binary, symbol: Symbol) -> Recipe:
    """Raises UsageError, whose message gives the cause and the names that would work."""
    needs_types = (expression.position is None and not expression.at_return) or any(
        step != DEREFERENCE for step in expression.steps
    )
    is_go = symbol.kind is Kind.GO_FUNCTION
    # In Go, argN counts registers, as it must when there is no DWARF.
    if (needs_types or expression.at_return or not is_go) and (recipe := _typed(expression, binary, symbol)):
        return recipe
    if needs_types:
        reason = binary.dwarf.why_undescribed(symbol.address) if binary.dwarf else _NO_DWARF
        raise UsageError(
            f"names and members need DWARF, and {reason}, "
            f"or try arg0 to arg{len(cpu.arguments) - 1}, retval, str(...) and *"
        )
    _check_registers(expression, symbol)
    return _untyped(expression, is_go, has_lengths=is_go or (names.is_rust(symbol) and not expression.at_return))


def _typed(expression: Expression, binary: Binary, symbol: Symbol) -> Recipe | None:
    """None where DWARF is no help."""
    function = binary.dwarf.function_starting_at(symbol.address) if binary.dwarf else None
    if function is None:
        return None
    from c2sys.probes.labels.typed import compile_typed, has_types  # Here, for start-up time.

    try:
        return compile_typed(expression, function, binary, symbol) if has_types(function) else None
    except UsageError:
        raise
    except Exception as error:  # Damaged DWARF makes pyelftools raise nearly anything.
        log("cannot parse the DWARF of %s: %r", symbol.name, error)
        return None


def _check_registers(expression: Expression, symbol: Symbol) -> None:
    if symbol.name.endswith(".abi0"):
        raise UsageError(
            f"{symbol.name} is assembly, which has its values on the stack; try a Go function that calls it"
        )
    if expression.at_return and clones.may_lack_result(symbol):
        raise UsageError(f"the compiler may have dropped the result of its clone {symbol.name}; try a parameter")
    if not expression.at_return and clones.is_reshaped(symbol):
        raise UsageError(f"the compiler rearranged the arguments of its clone {symbol.name}; build with -g")


def _untyped(expression: Expression, is_go: bool, has_lengths: bool) -> Recipe:
    registers = cpu.go_arguments if is_go else (cpu.result,) if expression.at_return else cpu.arguments
    position, loads = expression.position or 0, (0,) * len(expression.steps)
    form = Form.UNTYPED if not expression.is_string else Form.COUNTED_STRING if has_lengths else Form.C_STRING
    takes_two_registers = form is Form.COUNTED_STRING and not loads
    if position + takes_two_registers < len(registers):
        length = registers[position + 1] if takes_two_registers else None
        return Recipe(registers[position], loads, form=form, length_register=length, at_return=expression.at_return)
    is_in_registers = is_go or form is Form.COUNTED_STRING
    if is_in_registers or position >= 2 * len(registers):
        last = len(registers) - 1 - (form is Form.COUNTED_STRING) if is_in_registers else 2 * len(registers) - 1
        raise UsageError(f"there is no {expression.root}; try arg0 to arg{last}")
    return Recipe(cpu.sp, (cpu.call_push + 8 * (position - len(registers)), *loads), form=form)
