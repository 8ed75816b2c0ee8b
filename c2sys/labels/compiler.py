"""From a label's expressions to the recipes for one function."""

from collections.abc import Iterator, Sequence

from c2sys.arch import cpu
from c2sys.arch.code import GLOBALS
from c2sys.arch.passing import WORD, Piece
from c2sys.errors import UsageError
from c2sys.labels.recipe import Form, Label, Recipe, share_room
from c2sys.labels.syntax import DEREFERENCE, Expression, NoSuchParameter
from c2sys.labels.variables import Variable, find_variable
from c2sys.symbols import names
from c2sys.symbols.binary import Binary, per_binary
from c2sys.symbols.elf import tolerating_damage
from c2sys.symbols.modules import Module
from c2sys.symbols.tables import Kind, Symbol

_NO_DWARF = "it has none; build with -g, install its debug symbols"


def compile_label(
    expressions: Sequence[Expression], module: Module, symbol: Symbol, program: Module | None, is_masked: bool = False
) -> Label:
    """Compile a label for one function. Raises UsageError, with the cause and what would work.

    `program` is the executable of the module's process.
    """
    recipes, addresses = zip(*(_compile_value(each, module, symbol, program) for each in expressions), strict=True)
    return Label(share_room(recipes, is_masked), addresses)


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
    """The ways to read an expression as a global: in Go, `main.count` may be one with its package."""
    member = next(iter(expression.steps), DEREFERENCE)
    if symbol.kind is Kind.GO_FUNCTION and isinstance(member, str) and member != DEREFERENCE:
        yield Expression(f"{expression.root}.{member}", expression.steps[1:], expression.is_string)
    yield expression


@per_binary
def compile_local(binary: Binary, symbol: Symbol, expression: Expression) -> Recipe:
    """Compile a value that starts from a parameter or from the result."""
    needs_types = expression.is_named or expression.has_members
    # In Go, argN counts registers, as it must when there is no DWARF.
    may_use_types = needs_types or expression.at_return or symbol.kind is not Kind.GO_FUNCTION
    if may_use_types and binary.dwarf and (function := binary.dwarf.function_starting_at(symbol.address)):
        from c2sys.labels import typed  # Here, for start-up time.

        with tolerating_damage("DWARF"):
            if typed.has_types(function):
                return typed.from_signature(expression, function, binary, symbol)
    if not needs_types:
        return _untyped_local(expression, symbol)
    reason = binary.dwarf.why_undescribed(symbol.address) if binary.dwarf else _NO_DWARF
    advice = f"{reason}, or try arg0 to arg{len(cpu.arguments) - 1}, retval, str(...) and *"
    if expression.is_named:
        raise NoSuchParameter(f"{expression.root} is no global; names of parameters need DWARF, and {advice}")
    raise UsageError(f"members need DWARF, and {advice}")


def _compile_global(expression: Expression, variable: Variable, symbol: Symbol) -> Recipe:
    piece = Piece(0, variable.size, GLOBALS, (0,) * variable.is_indirect, in_memory=True)
    if variable.entry is not None:
        from c2sys.labels import typed  # Here, for start-up time.

        with tolerating_damage("DWARF"):
            if recipe := typed.from_global(expression, variable.entry, piece):
                return recipe
    if expression.has_members:
        raise UsageError(
            f"members need DWARF, and {expression.root} has none; build with -g, install its debug symbols, "
            f"or try an offset, as in *({expression.root}+8)"
        )
    return _untyped_global(expression, piece, symbol.kind is Kind.GO_FUNCTION or names.is_rust(symbol))


def _untyped_local(expression: Expression, symbol: Symbol) -> Recipe:
    """Compile argN or retval with no types to go by: every value is a word."""
    _check_convention(expression, symbol)
    is_go = symbol.kind is Kind.GO_FUNCTION
    position = expression.position or 0
    registers = cpu.go_arguments if is_go else (cpu.result,) if expression.at_return else cpu.arguments
    form = _untyped_form(expression, has_lengths=is_go or (names.is_rust(symbol) and not expression.at_return))
    takes_two_registers = form is Form.COUNTED_STRING and not expression.steps
    if position + takes_two_registers < len(registers):
        recipe = _follow_words(Piece(0, WORD, registers[position]), expression, form)
        return recipe._replace(length_register=registers[position + 1]) if takes_two_registers else recipe
    is_in_registers = is_go or form is Form.COUNTED_STRING
    if is_in_registers or position >= 2 * len(registers):
        last = len(registers) - 1 - (form is Form.COUNTED_STRING) if is_in_registers else 2 * len(registers) - 1
        raise UsageError(f"there is no {expression.root}; try arg0 to arg{last}")
    offset = cpu.call_push + WORD * (position - len(registers))
    return _follow_words(Piece(0, WORD, cpu.sp, offset=offset, in_memory=True), expression, form)


def _untyped_global(expression: Expression, piece: Piece, has_lengths: bool) -> Recipe:
    """Compile a global of which only the size is known, and that may be 0.

    What is too large for a number stands for its address, as an array does in C.
    """
    form = _untyped_form(expression, has_lengths)
    is_number = piece.size in (1, 2, 4, WORD)
    is_followed = expression.is_string or any(isinstance(step, str) for step in expression.steps)
    if not is_number and not is_followed:
        size = f"has {piece.size} bytes" if piece.size else "has no known size"
        raise UsageError(f"{expression.root} {size}, and no DWARF; try str({expression.root}), or * before it")
    if not is_followed:
        return _follow_words(piece, expression, form)._replace(size=piece.size)
    is_value = piece.size in (0, WORD) or (form is Form.COUNTED_STRING and not expression.steps)
    return _follow_words(piece._replace(in_memory=is_value), expression, form)


def _untyped_form(expression: Expression, has_lengths: bool) -> Form:
    if expression.is_string and has_lengths and any(isinstance(step, int) for step in expression.steps[-1:]):
        raise UsageError("a Go or Rust string is a pointer and a length; for those at an offset, try str(*(arg0+16))")
    return Form.UNTYPED if not expression.is_string else Form.COUNTED_STRING if has_lengths else Form.C_STRING


def _follow_words(piece: Piece, expression: Expression, form: Form) -> Recipe:
    for step in expression.steps:
        piece = piece.plus(step) if isinstance(step, int) else piece.pointee(WORD)
    value = piece.plus(0)
    return Recipe(value.register, value.loads, value.offset, form, at_return=expression.at_return)


def _check_convention(expression: Expression, symbol: Symbol) -> None:
    if symbol.name.endswith(".abi0"):
        raise UsageError(f"{symbol.name} is assembly, with its values on the stack; try a Go function that calls it")
    if expression.at_return and names.may_lack_result(symbol):
        raise UsageError(f"the compiler may have dropped the result of its clone {symbol.name}; try a parameter")
    if not expression.at_return and names.is_reshaped(symbol):
        raise UsageError(f"the compiler rearranged the arguments of its clone {symbol.name}; build with -g")
