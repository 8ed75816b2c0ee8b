"""aarch64: the AAPCS64 rules for arguments and results."""

from c2sys.arch.aarch64.cpu import CPU
from c2sys.arch.passing import WORD, Passing, Piece, Pieces, Scalar, Shape, Unsure, round_up

_FLOAT_REGISTERS = 8
_MOST_FLOATS_IN_A_VALUE = 4
_LARGEST_IN_REGISTERS = 16


class Aapcs64(Passing):
    """Passes a few like floats in floating-point registers, a small value in general ones, a large one by address."""

    result_address_is_argument = False

    def result(self, shape: Shape) -> Pieces:
        # The address of a result in memory comes in x8, which the function need not keep.
        return tuple(piece for piece in Aapcs64().argument(shape) if not piece.in_memory)

    def argument(self, shape: Shape) -> Pieces:
        floats = _float_count(shape)
        if shape.is_by_address or (shape.size > _LARGEST_IN_REGISTERS and not floats):
            return self.address_of(shape.size)
        is_overaligned = shape.alignment > max(WORD, *(field.size for field in shape.fields), 0)
        if shape.is_by_address is None or is_overaligned:
            raise Unsure
        if floats:
            self._floats += floats
            return () if self._floats <= _FLOAT_REGISTERS else self._on_stack(shape)
        first = round_up(self._integers, 2 if shape.alignment > WORD else 1)
        self._integers = first + round_up(shape.size, WORD) // WORD
        if self._integers > len(CPU.arguments):
            return self._on_stack(shape)
        registers = CPU.arguments[first : self._integers]
        return tuple(Piece(WORD * index, WORD, register) for index, register in enumerate(registers))

    def _on_stack(self, shape: Shape) -> Pieces:
        return (Piece(0, shape.size, CPU.sp, offset=self._stack_slot(shape.size, shape.alignment), in_memory=True),)


def _float_count(shape: Shape) -> int:
    """How many floating-point registers it takes: none, unless it is made of one kind of float or short vector."""
    kinds = {(field.size, field.kind) for field in shape.fields}
    if any(kind is Scalar.VECTOR and size < WORD for size, kind in kinds):
        raise Unsure
    if len(kinds) != 1:
        return 0
    ((size, kind),) = kinds
    count = len(set(shape.fields))
    is_homogeneous = kind is not Scalar.INTEGER and size <= _LARGEST_IN_REGISTERS and count * size == shape.size
    return count if is_homogeneous and count <= _MOST_FLOATS_IN_A_VALUE else 0


PASSING = Aapcs64
