"""Machine words, as registers and memory hold them."""

from typing import Any

WORD_MASK = (1 << 64) - 1


def signed(value: int, bits: int = 64) -> int:
    """Read the low bits of a word as a two's complement number."""
    value &= (1 << bits) - 1
    return value - (value >> (bits - 1) << bits)


def fields(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    """Return the fields of a ctypes structure, given each type with the names that have it."""
    return [(name, kind) for kind, names in groups for name in names.split()]
