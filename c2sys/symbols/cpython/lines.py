"""The table that gives each instruction of a code object its line: co_linetable, as it is since 3.11."""

import re

# An entry is a byte with its top bit set, which holds a kind and a count of instructions, and the bytes up to the next.
_ENTRY = re.compile(rb"[\x80-\xff][\0-\x7f]{0,24}")
_ONE_LINE_KINDS = range(10, 13)
_NO_COLUMNS, _LONG, _NO_LINE = 13, 14, 15


def line_of(table: bytes, first_line: int, instruction: int) -> int | None:
    """`instruction` counts units of two bytes. It is -1 in a frame that has not begun."""
    if instruction < 0:
        return first_line
    line, end = first_line, 0
    for match in _ENTRY.finditer(table):
        entry = match[0]
        kind = entry[0] >> 3 & 15
        if kind in _ONE_LINE_KINDS:
            line += kind - _ONE_LINE_KINDS.start
        elif kind in (_NO_COLUMNS, _LONG):
            line += _signed_number(entry[1:])
        end += (entry[0] & 7) + 1
        if instruction < end:
            return None if kind == _NO_LINE else line
    return None


def _signed_number(raw: bytes) -> int:
    """Six bits to a byte, the lowest first, with a seventh to say that more follow. The number ends in its sign."""
    number = 0
    for index, byte in enumerate(raw):
        number |= (byte & 63) << 6 * index
        if not byte & 64:
            break
    return -(number >> 1) if number & 1 else number >> 1
