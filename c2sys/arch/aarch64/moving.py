"""aarch64: moving an instruction to another address."""

from collections.abc import Callable
from functools import partial

from c2sys.arch.aarch64.cpu import LINK, PC, words
from c2sys.arch.code import Copy, Displaced, Emulation, Readable
from c2sys.arch.interface import Registers
from c2sys.base.words import WORD_MASK, signed

_ZERO_REGISTER = 31
# ldr w, ldr x and ldrsw from a base register, in the order of the literal loads' opc field.
_LOADS = (0xB9400000, 0xF9400000, 0xB9800000)


def displace(code: bytes, address: int) -> Displaced | None:
    if len(code) < 4 or address % 4:
        return None
    word = int.from_bytes(code[:4], "little")
    emulate = _emulation(word, address)
    if not emulate and (word & 0xFEFFF000 == 0xD63F0000 or word & 0x3B000000 == 0x18000000):
        return None  # An authenticated call, or a literal for a vector register.
    return Displaced(4, partial(_copy_relative if emulate else _copy, word, address), emulate)


def branch(address: int, target: int) -> int | None:
    distance = (target - address) // 4
    return 0x14000000 | distance & 0x3FFFFFF if distance == signed(distance, 26) else None


def _emulation(word: int, address: int) -> Emulation | None:
    register = word & 31
    if word & 0x7C000000 == 0x14000000:  # b, bl
        return _go_to(address + 4 * signed(word, 26), address + 4 if word >> 31 else None)
    if word & 0xFFFFFC1F == 0xD63F0000:  # blr
        return partial(_call_register, word >> 5 & 31, address + 4)
    if word & 0x1F000000 == 0x10000000:  # adr, adrp
        return _assign(register, address + 4, lambda memory: relative_address(word, address))
    if word & 0xFF000000 == 0xD8000000:  # prfm of a literal
        return _go_to(address + 4, None)
    if word & 0x3F000000 == 0x18000000:  # ldr and ldrsw of a literal
        return _assign(register, address + 4, partial(_literal, word >> 30, address + 4 * signed(word >> 5, 19)))
    return None


def _go_to(target: int, link: int | None) -> Emulation:
    def emulate(registers: Registers, memory: Readable) -> None:
        registers[PC] = target
        if link is not None:
            registers[LINK] = link

    return emulate


def _call_register(register: int, link: int, registers: Registers, memory: Readable) -> None:
    registers[PC], registers[LINK] = registers[register], link


def _assign(register: int, following: int, value: Callable[[Readable], int]) -> Emulation:
    def emulate(registers: Registers, memory: Readable) -> None:
        if register != _ZERO_REGISTER:
            registers[register] = value(memory) & WORD_MASK
        registers[PC] = following

    return emulate


def _literal(kind: int, address: int, memory: Readable) -> int:
    value = memory.word(address, 8 if kind == 1 else 4) or 0
    return signed(value, 32) if kind == 2 else value


def offset_bits(word: int) -> int:
    """The width of a conditional branch's offset, or 0 for any other instruction."""
    if word & 0xFF000000 == 0x54000000 or word & 0x7E000000 == 0x34000000:  # b.cond, cbz, cbnz
        return 19
    return 14 if word & 0x7E000000 == 0x36000000 else 0  # tbz, tbnz


def _copy(word: int, original: int, address: int) -> Copy | None:
    targets = [original + 4]
    if bits := offset_bits(word):
        targets.append(original + 4 * signed(word >> 5, bits))
        word = word & ~((1 << bits) - 1 << 5) | 2 << 5
    code = [word]
    exits = {0: (original, 0)}
    for target in targets:
        jump = branch(address + 4 * len(code), target)
        if jump is None:
            return None
        exits[4 * len(code)] = (target, 0)
        code.append(jump)
    return Copy(words(*code), exits)


def _copy_relative(word: int, original: int, address: int) -> Copy | None:
    """An instruction that uses its own address gets that from a constant after the copy.

    Until its last step, it has written only a register that the original overwrites, so it can start again.
    """
    register = word & 31
    target = original + 4
    last = None
    if word & 0x7C000000 == 0x14000000:  # b, bl
        register, value = LINK if word >> 31 else _ZERO_REGISTER, original + 4
        target = original + 4 * signed(word, 26)
    elif word & 0xFFFFFC1F == 0xD63F0000:  # blr, which becomes br
        if word >> 5 & 31 == LINK:
            return None
        register, value, last = LINK, original + 4, word & ~(1 << 21)
    elif word & 0x1F000000 == 0x10000000:
        value = relative_address(word, original)
    else:
        register, value = _ZERO_REGISTER if word >> 30 == 3 else register, original + 4 * signed(word >> 5, 19)
    is_load = word & 0x3F000000 == 0x18000000 and register != _ZERO_REGISTER
    code = [0x58000000 | 2 + is_load << 5 | register]  # ldr register, the constant
    if is_load:
        code.append(_LOADS[word >> 30] | register << 5 | register)
    last = last or branch(address + 4 * len(code), target)
    if last is None:
        return None
    exits = dict.fromkeys(range(0, 4 * len(code) + 4, 4), (original, 0))
    return Copy(words(*code, last) + (value & WORD_MASK).to_bytes(8, "little"), exits, is_absolute=True)


def relative_address(word: int, address: int) -> int:
    """What adr or adrp yields."""
    offset = signed((word >> 5 << 2) | (word >> 29 & 3), 21)
    return (address & ~0xFFF) + (offset << 12) if word >> 31 else address + offset
