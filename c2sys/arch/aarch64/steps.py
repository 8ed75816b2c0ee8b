"""aarch64: what each instruction does to sp, x29 and x30."""

import re
from collections.abc import Iterator
from functools import lru_cache

from c2sys.arch.aarch64.instructions import INSTRUCTIONS
from c2sys.arch.code import Flow
from c2sys.arch.steps import FP, LR, SP, Action, Change, Step, StepReader, moved
from c2sys.base.words import signed

# Number 31 is sp as a base, and the zero register as data.
_DATA = {29: FP, 30: LR}
_BASES = {29: FP, 31: SP}
_Changes = tuple[Change, ...]


def _steps(code: bytes, address: int) -> Iterator[Step]:
    # A frame of over 4 KiB has its size in a register, which a `movz` has set a little earlier.
    constants: dict[int, int] = {}
    for index, word in enumerate(memoryview(code)[: len(code) // 4 * 4].cast("I")):
        flow, distance, changes = _decode(word)
        if word & 0xBFE0FFFF == 0x8B2063FF and (size := constants.get(word >> 16 & 31)):  # add or sub sp, sp, xN
            changes = (moved(SP, -size if word >> 30 & 1 else size),)
        if word & 0xFFE00000 == 0xD2800000:
            constants[word & 31] = word >> 5 & 0xFFFF
        elif constants:
            constants.pop(word & 31, None)
        here = address + 4 * index
        yield here + 4, flow, 0 if distance is None else here + distance, changes


@lru_cache(1 << 14)
def _decode(word: int) -> tuple[int, int | None, _Changes]:
    """Return the flow, the distance to the target, and the changes."""
    if word >> 16 == 0 or word & 0xFFE0001F == 0xD4200000:  # udf, brk
        return Flow.INVALID, None, ()
    (found,) = INSTRUCTIONS.decode(word.to_bytes(4, "little"), 1)
    if found.flow not in (Flow.NEXT, Flow.SYSCALL):
        return found.flow, found.target - 1 if found.target else None, ()
    return Flow.NEXT, None, _transfer(word) if word & 0x0A000000 == 0x08000000 else _computation(word)


def _computation(word: int) -> _Changes:
    if word & 0xBF800000 == 0x91000000 and word & 31 in _BASES:  # add or sub of a constant, which `mov` from sp is
        amount = (word >> 10 & 0xFFF) << 12 * (word >> 22 & 1)
        offset = -amount if word >> 30 & 1 else amount
        return (Change(Action.SET, _BASES[word & 31], _BASES.get(word >> 5 & 31), offset),)
    if word & 31 == 31:
        is_sum = word & 0x3F000000 == 0x11000000 or word & 0x3FE00000 == 0x0B200000 or word & 0xFFA0F800 == 0x04205000
        is_mask = word & 0x1F800000 == 0x12000000 and word >> 29 & 3 != 3
        return (Change(Action.SET, SP),) if is_sum or is_mask else ()
    return _lost(word) if word & 0x0E000000 != 0x0E000000 or _leaves_vectors(word) else ()


def _leaves_vectors(word: int) -> bool:
    """Tell whether a floating-point or vector instruction writes a general register."""
    is_conversion = word & 0x5F20FC00 == 0x1E200000 and word >> 16 & 7 not in (2, 3, 7)
    return is_conversion or word & 0x5F3E0000 == 0x1E180000 or word & 0xBFE0EC00 == 0x0E002C00


def _transfer(word: int) -> _Changes:
    """Decode a load or a store."""
    is_vector, mode = word >> 26 & 1, word >> 10 & 3
    if word & 0x38000000 == 0x28000000:  # A pair.
        size = 4 << (word >> 30 if is_vector else word >> 31)
        return _access(word, (word, word >> 10), size, signed(word >> 15, 7) * size, word >> 23 & 3, word >> 22 & 1)
    if word & 0x3B000000 == 0x39000000:
        return _access(word, (word,), 1 << (word >> 30), (word >> 10 & 0xFFF) << (word >> 30), 0, word >> 22 & 3)
    if word & 0x3B200000 == 0x38000000:
        return _access(word, (word,), 1 << (word >> 30), signed(word >> 12, 9), mode, word >> 22 & 3)
    if word & 0xBE800000 == 0x0C800000 and word >> 5 & 31 in _BASES:  # Vectors, with a base that moves on.
        return (Change(Action.SET, _BASES[word >> 5 & 31]),)
    if is_vector or word & 0x3BE00C00 == 0x38200800:  # The second is a store with an index.
        return ()
    return _lost(word, word >> 10, word >> 16) if word & 0x3F000000 == 0x08000000 else _lost(word)


def _access(word: int, fields: tuple[int, ...], size: int, offset: int, mode: int, is_load: int) -> _Changes:
    """The base moves by the offset: in mode 1 afterwards, and in mode 3 first."""
    base = _BASES.get(word >> 5 & 31)
    first = 0 if mode == 1 else offset
    changes = [
        Change(Action.LOAD if is_load else Action.STORE, _DATA[field & 31], base if size == 8 else None, first + 8 * at)
        for at, field in enumerate(fields)
        if field & 31 in _DATA and not word >> 26 & 1
    ]
    changes.sort(key=lambda change: change.register == base)
    if mode & 1:
        changes += _lost(word >> 5) if base is None else [moved(base, offset)]
    return tuple(changes)


def _lost(*fields: int) -> _Changes:
    return tuple(Change(Action.SET, _DATA[field & 31]) for field in fields if field & 31 in _DATA)


# mov x8, 220; svc 0; cbz x0; and soon a pair from the stack
_CLONE = re.compile(rb"(?s)\x88\x1b\x80\xd2(?:....){0,8}\x01\0\0\xd4...\xb4(?:....){1,3}..\xc1\xa8\Z")
READER = StepReader(_steps, _CLONE, re.compile(rb"(?s)...[\x94-\x97]"), call_length=4)
