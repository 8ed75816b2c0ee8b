"""A compiled label. Each value has a recipe: a register, some loads, and a way to show the result. It only reads."""

import enum
import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from c2sys.arch.code import GLOBALS
from c2sys.arch.interface import Registers
from c2sys.base.text import decode
from c2sys.base.words import WORD_MASK, signed
from c2sys.linux.memory import Memory

LONGEST_LABEL = 64
UNREADABLE = "<unreadable>"
NULL = "<null>"
NOT_RETURNED = "<no return value>"
UNAVAILABLE = "<unavailable>"
# The bytes that the C core has for all the values of a label. Every engine cuts strings to fit them. A label that is
# to be masked has more, and is cut only after that.
LABEL_SIZE, SIZE_TO_MASK = 144, 528
LONGEST_READ = 511
# Until a label is finished, these stand between its values and after one that is cut. No decoded text has either.
BETWEEN, CUT = "\ud800", "\ud801"
_WORD = 8


class Form(enum.IntEnum):
    """How the value that a recipe reaches is shown."""

    UNTYPED = 0
    SIGNED = 1
    UNSIGNED = 2
    POINTER = 3
    FLOAT = 4
    C_STRING = 5
    COUNTED_STRING = 6


class Recipe(NamedTuple):
    """The steps from a thread's registers to a label, worked out once for each function."""

    # GLOBALS starts from the address of a variable instead.
    register: int
    # Each load reads at the value so far plus an offset: a word, but the last reads `size` bytes.
    loads: tuple[int, ...] = ()
    offset: int = 0
    form: Form = Form.UNTYPED
    size: int = 8
    # A counted string's length is in this register, or else this far from the last load.
    length_register: int | None = None
    length_distance: int = 8
    longest: int = LONGEST_READ
    bit_field: tuple[int, int] | None = None
    at_return: bool = False
    # Where the value goes among those of its label, and the length beyond which a string is cut.
    slot: int = 0
    is_last: bool = True
    limit: int = LONGEST_LABEL

    @property
    def is_string(self) -> bool:
        return self.form >= Form.C_STRING

    def evaluate(self, registers: Registers, memory: Memory, address: int = 0) -> str:
        value: int | None = address if self.register == GLOBALS else registers[self.register]
        length = self.longest if self.length_register is None else registers[self.length_register]
        for index, offset in enumerate(self.loads, 1):
            if value is None:
                break
            is_last = index == len(self.loads)
            if is_last and self.form is Form.COUNTED_STRING:
                length = memory.word(value + offset + self.length_distance) or 0
            value = memory.word(value + offset, self.size if is_last else 8)
        if value is None:
            return UNREADABLE
        value = (value + self.offset) & WORD_MASK
        return self._string(value, min(length, self.longest), memory) if self.is_string else self.show_number(value)

    def _string(self, address: int, length: int, memory: Memory) -> str:
        if not length:
            return ""
        raw = memory.string(address, length) if self.form is Form.C_STRING else memory.read(address, length) or None
        if raw is None:
            return UNREADABLE if address else NULL
        return self.show_string(raw)

    def show_number(self, value: int) -> str:
        shift, bits = self.bit_field or (0, 8 * self.size)
        value = value >> shift & (1 << bits) - 1
        if self.form is Form.FLOAT:
            return f"{struct.unpack('d' if bits == 64 else 'f', value.to_bytes(bits // 8, 'little'))[0]:g}"
        if self.form is Form.UNTYPED:
            # With no type to go by, 0xffffffff is far more often an int of -1 than four billion.
            number = signed(value, 32 if value >> 16 == 0xFFFF else 64)
            return str(number) if abs(number) < 1 << 44 else f"{value:#x}"
        if self.form is Form.POINTER:
            return f"{value:#x}"
        return str(signed(value, bits) if self.form is Form.SIGNED else value)

    def show_string(self, raw: bytes) -> str:
        return cut_string(raw, self.limit)


class Label(NamedTuple):
    """Reads a label in one process. Its recipes suit every process; `addresses` has where their globals are."""

    recipes: tuple[Recipe, ...]
    addresses: tuple[int, ...]

    @property
    def at_return(self) -> bool:
        """Whether it is incomplete until the function returns."""
        return any(recipe.at_return for recipe in self.recipes)

    def read_at_entry(self, registers: Registers, memory: Memory) -> list[str]:
        return [
            NOT_RETURNED if recipe.at_return else recipe.evaluate(registers, memory, address)
            for recipe, address in zip(self.recipes, self.addresses, strict=True)
        ]

    def read_at_return(self, values: Sequence[str], registers: Registers, memory: Memory) -> list[str]:
        """Complete the values that were read at the entry."""
        return [
            recipe.evaluate(registers, memory) if recipe.at_return else value
            for recipe, value in zip(self.recipes, values, strict=True)
        ]


def cut_string(raw: bytes, limit: int) -> str:
    """Decode it, and if it is too long cut it between two characters, with room for three dots."""
    if len(raw) <= limit:
        return decode(raw)
    end = limit - 3
    while end > limit - 6 and raw[end] & 0xC0 == 0x80:
        end -= 1
    return decode(raw[:end]) + CUT


def joined(values: Iterable[str]) -> str:
    return BETWEEN.join(values)


def finished(label: str) -> str:
    """Return a label as it is shown."""
    return label if label.isascii() else label.replace(BETWEEN, ",").replace(CUT, "...")


def share_room(recipes: Sequence[Recipe], is_masked: bool = False) -> tuple[Recipe, ...]:
    """Give each value its slot. A number takes a word, and the strings share the rest."""
    strings = sum(recipe.is_string for recipe in recipes)
    size, most = (SIZE_TO_MASK, LONGEST_READ - 1) if is_masked else (LABEL_SIZE, LONGEST_LABEL)
    room = (size // _WORD - len(recipes) + strings) // max(strings, 1) * _WORD
    # One more byte shows whether a string goes on, and another ends it.
    limit = min(room - 2, most)
    fitted = []
    slot = 0
    for count, recipe in enumerate(recipes, 1):
        longest = min(recipe.longest, limit + 1)
        fitted.append(recipe._replace(slot=slot, is_last=count == len(recipes), limit=limit, longest=longest))
        slot += room if recipe.is_string else _WORD
    return tuple(fitted)
