"""Compiling a label with no types to go by: every value is a word."""

from c2sys.arch import cpu
from c2sys.arch.passing import WORD, Piece
from c2sys.errors import UsageError
from c2sys.labels import clones
from c2sys.labels.recipe import Form, Recipe
from c2sys.labels.syntax import Expression
from c2sys.symbols import names
from c2sys.symbols.tables import Kind, Symbol


def from_registers(expression: Expression, symbol: Symbol) -> Recipe:
    """For argN and retval."""
    _check_convention(expression, symbol)
    is_go, position = symbol.kind is Kind.GO_FUNCTION, expression.position or 0
    registers = cpu.go_arguments if is_go else (cpu.result,) if expression.at_return else cpu.arguments
    form = _form(expression, has_lengths=is_go or (names.is_rust(symbol) and not expression.at_return))
    takes_two_registers = form is Form.COUNTED_STRING and not expression.steps
    if position + takes_two_registers < len(registers):
        recipe = _follow(Piece(0, WORD, registers[position]), expression, form)
        return recipe._replace(length_register=registers[position + 1]) if takes_two_registers else recipe
    is_in_registers = is_go or form is Form.COUNTED_STRING
    if is_in_registers or position >= 2 * len(registers):
        last = len(registers) - 1 - (form is Form.COUNTED_STRING) if is_in_registers else 2 * len(registers) - 1
        raise UsageError(f"there is no {expression.root}; try arg0 to arg{last}")
    offset = cpu.call_push + WORD * (position - len(registers))
    return _follow(Piece(0, WORD, cpu.sp, offset=offset, in_memory=True), expression, form)


def from_global(expression: Expression, piece: Piece, has_lengths: bool) -> Recipe:
    """Its symbol gives its size, or 0. What is too large for a number stands for its address, as an array does in C."""
    form, is_number = _form(expression, has_lengths), piece.size in (1, 2, 4, WORD)
    is_followed = expression.is_string or any(isinstance(step, str) for step in expression.steps)
    if not is_number and not is_followed:
        size = f"has {piece.size} bytes" if piece.size else "has no known size"
        raise UsageError(f"{expression.root} {size}, and no DWARF; try str({expression.root}), or * before it")
    if not is_followed:
        return _follow(piece, expression, form)._replace(size=piece.size)
    is_value = piece.size in (0, WORD) or (form is Form.COUNTED_STRING and not expression.steps)
    return _follow(piece._replace(in_memory=is_value), expression, form)


def _form(expression: Expression, has_lengths: bool) -> Form:
    if expression.is_string and has_lengths and any(isinstance(step, int) for step in expression.steps[-1:]):
        raise UsageError("a Go or Rust string is a pointer and a length; for those at an offset, try str(*(arg0+16))")
    return Form.UNTYPED if not expression.is_string else Form.COUNTED_STRING if has_lengths else Form.C_STRING


def _follow(piece: Piece, expression: Expression, form: Form) -> Recipe:
    for step in expression.steps:
        piece = piece.plus(step) if isinstance(step, int) else piece.pointee(WORD)
    value = piece.plus(0)
    return Recipe(value.register, value.loads, value.offset, form, at_return=expression.at_return)


def _check_convention(expression: Expression, symbol: Symbol) -> None:
    if symbol.name.endswith(".abi0"):
        raise UsageError(f"{symbol.name} is assembly, with its values on the stack; try a Go function that calls it")
    if expression.at_return and clones.may_lack_result(symbol):
        raise UsageError(f"the compiler may have dropped the result of its clone {symbol.name}; try a parameter")
    if not expression.at_return and clones.is_reshaped(symbol):
        raise UsageError(f"the compiler rearranged the arguments of its clone {symbol.name}; build with -g")
