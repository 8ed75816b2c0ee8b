"""C++20 coroutines. The compiler splits each into a ramp that starts it, a body, and parts that destroy it."""

import enum

from c2sys.symbols import names
from c2sys.symbols.binary import Binary, per_binary
from c2sys.symbols.tables import Kind, Symbol

# g++ calls the body an actor.
_BODIES, _ENDS = (".actor", ".resume"), (".destroy", ".cleanup")


class Part(enum.Enum):
    """What a function does for its coroutine."""

    RAMP = enum.auto()  # It has the coroutine's own symbol, and runs the body until that first suspends, if at all.
    BODY = enum.auto()
    END = enum.auto()


def part_of(binary: Binary, symbol: Symbol) -> Part | None:
    """Tell which part of a coroutine a function is, if any."""
    base, clone = names.split_clone(symbol)
    if clone.startswith(_ENDS):
        return Part.END
    if clone.startswith(_BODIES):
        return Part.BODY
    return Part.RAMP if base in _coroutines(binary) else None


@per_binary
def _coroutines(binary: Binary) -> set[str]:
    candidates = (symbol for suffix in _BODIES for symbol in binary.containing(suffix.encode()))
    split = (names.split_clone(symbol) for symbol in candidates if symbol.kind is Kind.FUNCTION)
    return {base for base, clone in split if clone.startswith(_BODIES)}
