"""How a C function is given its arguments, and gives back its result. Each CPU has its own rules for that."""

import enum
from abc import ABC, abstractmethod
from importlib import import_module
from typing import NamedTuple

WORD = 8


class Unsure(Exception):
    """Compilers differ on how this value is passed, or too little is known of its type."""


class Scalar(enum.Enum):
    """The kinds of value that a calling convention tells apart."""

    INTEGER = enum.auto()
    FLOAT = enum.auto()
    LONG_DOUBLE = enum.auto()
    VECTOR = enum.auto()


class Field(NamedTuple):
    """One scalar within a value."""

    offset: int
    size: int
    kind: Scalar


class Shape(NamedTuple):
    """All that a calling convention asks of a type. Of a long array, only the first fields are listed."""

    size: int
    alignment: int
    fields: tuple[Field, ...]
    is_record: bool = False
    # C++ passes an object by its address if copying or destroying it runs code. None is for unknown.
    is_by_address: bool | None = False


def scalar(size: int, kind: Scalar = Scalar.INTEGER) -> Shape:
    return Shape(size, size, (Field(0, size, kind),))


class Piece(NamedTuple):
    """Where `size` bytes of a value are, from its byte `start` on.

    Begin with a register. For each of `loads`, add it and read the word there. Then add `offset`.
    That gives the bytes themselves or, if they are `in_memory`, their address.
    """

    start: int
    size: int
    register: int
    loads: tuple[int, ...] = ()
    offset: int = 0
    in_memory: bool = False

    def pointee(self, size: int) -> "Piece":
        """Follow a piece that is a pointer."""
        if self.in_memory:
            return Piece(0, size, self.register, (*self.loads, self.offset), 0, True)
        return self._replace(size=size, in_memory=True)

    def plus(self, number: int) -> "Piece":
        """Add to a piece that is an integer or a pointer."""
        if self.in_memory:
            return Piece(0, WORD, self.register, (*self.loads, self.offset), number)
        return self._replace(offset=self.offset + number)


# What travels in floating-point registers has no piece, since no engine reads those.
Pieces = tuple[Piece, ...]


class Passing(ABC):
    """Deals out the registers and the stack of one call: first for its result, then for each argument in turn."""

    # Whether the address for a result in memory takes the place of the first argument.
    result_address_is_argument: bool

    def __init__(self) -> None:
        self._integers = self._floats = self._stack = 0

    @abstractmethod
    def result(self, shape: Shape) -> Pieces:
        """Tell where the result is once the function has returned. Raises Unsure."""

    @abstractmethod
    def argument(self, shape: Shape) -> Pieces:
        """Tell where the next argument is when the function begins. Raises Unsure."""

    def address_of(self, size: int) -> Pieces:
        """Tell where the next argument is, if the caller passes the address of a copy."""
        return (self.argument(scalar(WORD))[0].pointee(size),)

    def _stack_slot(self, size: int, alignment: int) -> int:
        """Take room for an argument on the stack, and return its offset."""
        offset = round_up(self._stack, max(alignment, WORD))
        self._stack = offset + round_up(size, WORD)
        return offset


def rules_of(cpu_name: str) -> type[Passing]:
    found: type[Passing] = import_module(f"c2sys.arch.{cpu_name}.passing").PASSING
    return found


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
