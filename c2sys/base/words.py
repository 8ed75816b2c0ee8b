"""Machine words, as registers and memory hold them."""

WORD_MASK = (1 << 64) - 1


def signed(value: int, bits: int = 64) -> int:
    """Read the low bits of a word as a two's complement number."""
    value &= (1 << bits) - 1
    return value - (value >> (bits - 1) << bits)
