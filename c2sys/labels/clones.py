"""What a compiler may have changed in a copy of a function, going by the suffix of its name."""

from c2sys.symbols.names import split_clone
from c2sys.symbols.tables import Symbol


def is_reshaped(symbol: Symbol) -> bool:
    """Whether its arguments may have been dropped, split or moved."""
    return any(word in split_clone(symbol)[1] for word in ("isra", "constprop", "part", "arg"))


def may_lack_result(symbol: Symbol) -> bool:
    """A result that no caller uses is not computed."""
    return any(word in split_clone(symbol)[1] for word in ("isra", "part", "retelim"))
