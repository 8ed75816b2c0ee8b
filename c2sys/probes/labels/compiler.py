"""From a label's expression to the recipe for one function."""

from c2sys.arch import cpu
from c2sys.errors import UsageError
from c2sys.probes.labels.recipe import Form, Recipe
from c2sys.probes.labels.syntax import DEREFERENCE, Expression
from c2sys.symbols import names
from c2sys.symbols.binary import Binary
from c2sys.symbols.tables import Kind, Symbol


def compile_label(expression: Expression, binary: Binary, symbol: Symbol) -> Recipe:
    """Raises UsageError, whose message gives the cause and the names that would work."""
    function = binary.dwarf.function_at(symbol.address) if binary.dwarf else None
    needs_types = (expression.position is None and not expression.at_return) or any(
        step != DEREFERENCE for step in expression.steps
    )
    is_go = symbol.kind is Kind.GO_FUNCTION
    is_reshaped = any(word in names.split_clone(symbol)[1] for word in ("isra", "constprop", "part", "arg"))
    # In Go, argN counts registers, as it must when there is no DWARF.
    if function is not None and binary.dwarf and (needs_types or expression.at_return or not is_go):
        from c2sys.probes.labels.typed import Untyped, compile_typed  # Here, for start-up time.

        try:
            return compile_typed(expression, binary.dwarf, function, symbol.address, is_reshaped)
        except Untyped:
            pass
    if needs_types:
        raise UsageError(
            "names and members need DWARF, and it has none; build with -g and no -gsplit-dwarf, install its debug "
            f"symbols, or try arg0 to arg{len(cpu.arguments) - 1}, retval, str(...) and *"
        )
    if is_reshaped and not expression.at_return:
        raise UsageError(
            f"the compiler rearranged the arguments of its clone {symbol.name}; build with -g, or name "
            "that clone's address to read its registers as they are"
        )
    return _untyped(expression, is_go, has_lengths=is_go or (names.is_rust(symbol) and not expression.at_return))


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
