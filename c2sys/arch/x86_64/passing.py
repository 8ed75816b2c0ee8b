"""x86-64: the System V rules for arguments and results."""

from c2sys.arch.passing import WORD, Passing, Piece, Pieces, Scalar, Shape, Unsure, round_up
from c2sys.arch.x86_64.cpu import CPU, RAX, RDX

_FLOAT_REGISTERS = 8
_LARGEST_IN_REGISTERS = 16


class SystemV(Passing):
    """Gives each word of a small value a general or a floating-point register, and copies all else to the stack."""

    result_address_is_argument = True

    def result(self, shape: Shape) -> Pieces:
        kinds = {field.kind for field in shape.fields}
        if shape.is_by_address is None and shape.size <= _LARGEST_IN_REGISTERS:
            raise Unsure
        fits_x87 = shape.size == _LARGEST_IN_REGISTERS or not shape.is_record
        if kinds == {Scalar.LONG_DOUBLE} and fits_x87 and not shape.is_by_address:
            return ()
        classes = None if shape.is_by_address else _classify(shape)
        if classes is None:
            self._integers += 1
            return (Piece(0, shape.size, RAX, in_memory=True),)
        return _in_registers(classes, (RAX, RDX))

    def argument(self, shape: Shape) -> Pieces:
        if shape.is_by_address is None:
            raise Unsure
        if shape.is_by_address:
            return self.address_of(shape.size)
        classes = _classify(shape)
        if classes is not None:
            free = CPU.arguments[self._integers :]
            integers = classes.count(Scalar.INTEGER)
            floats = self._floats + len(classes) - integers
            if integers <= len(free) and floats <= _FLOAT_REGISTERS:
                self._integers, self._floats = self._integers + integers, floats
                return _in_registers(classes, free)
            if integers == 2 and not shape.is_record:
                raise Unsure  # Before version 18, clang splits an __int128 and does not align it.
        offset = CPU.call_push + self._stack_slot(shape.size, shape.alignment)
        return (Piece(0, shape.size, CPU.sp, offset=offset, in_memory=True),)


def _classify(shape: Shape) -> list[Scalar] | None:
    """The kind of each register that the value needs, or None if it goes in memory."""
    fields = shape.fields
    if any(each.kind is Scalar.VECTOR and each.size == shape.size > _LARGEST_IN_REGISTERS for each in fields):
        raise Unsure  # That depends on whether the code was built for AVX.
    if not fields and shape.size <= 1:
        return []
    if not fields or any(each.kind is Scalar.VECTOR and each.size < WORD for each in fields):
        raise Unsure
    if shape.size > _LARGEST_IN_REGISTERS or any(each.offset % each.size for each in fields):
        return None
    if any(each.size > WORD and each.kind is not Scalar.INTEGER for each in fields):
        if len(fields) > 1 or (shape.is_record and fields[0].kind is Scalar.FLOAT):
            raise Unsure  # Compilers differ on a record that holds a __float128, and on unions of such widths.
        return None if fields[0].kind is Scalar.LONG_DOUBLE else [Scalar.FLOAT]
    return [_class_of_word(shape, start) for start in range(0, round_up(shape.size, WORD), WORD)]


def _class_of_word(shape: Shape, start: int) -> Scalar:
    kinds = {each.kind for each in shape.fields if start - each.size < each.offset < start + WORD}
    if not kinds:
        raise Unsure  # It is padding, or a bit field with no name, which DWARF leaves out.
    return Scalar.INTEGER if Scalar.INTEGER in kinds else Scalar.FLOAT


def _in_registers(classes: list[Scalar], registers: tuple[int, ...]) -> Pieces:
    starts = [WORD * index for index, kind in enumerate(classes) if kind is Scalar.INTEGER]
    return tuple(Piece(start, WORD, register) for start, register in zip(starts, registers, strict=False))


PASSING = SystemV
