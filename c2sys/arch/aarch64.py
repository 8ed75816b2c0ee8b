"""aarch64: registers, conventions, and moving instructions."""

import struct
from collections.abc import Callable
from functools import partial

from c2sys.arch.interface import Copy, Cpu, Displaced, Registers
from c2sys.base.words import WORD_MASK, signed
from c2sys.linux.memory import Memory

LINK, SP, PC, PSTATE = 30, 31, 32, 33
_ZERO_REGISTER = 31
_BRANCH_TYPE_BITS = 3 << 10
_SIGCONTEXT_OFFSET = 128 + 176 + 8  # siginfo, the head of ucontext, fault_address

Emulation = Callable[[Registers, Memory], None]


def _words(*words: int) -> bytes:
    return struct.pack(f"<{len(words)}I", *words)


class Aarch64(Cpu):
    name = "aarch64"
    elf_machine = 183
    trap = _words(0xD4200000)
    uprobe_trap = _words(0xD42000A0)
    trap_advance = 0
    longest_instruction = 4
    syscall_instruction = _words(0xD4000001)
    sigreturn_code = _words(0xD2801168, 0xD4000001)  # mov x8, 139; svc 0
    exec_stub = _words(0xAA0303E0, 0xD2801BA8, 0xD4000001)  # mov x0, x3; mov x8, 221; svc 0
    exec_stub_arguments = (3, 1, 2)

    register_count = 34
    pc = PC
    sp = SP
    result = 0
    syscall_number = 8
    syscall_register_set = 0x404  # NT_ARM_SYSTEM_CALL
    link = LINK
    call_push = 0
    has_result_address_register = True
    arguments = tuple(range(8))
    syscall_arguments = tuple(range(6))
    go_arguments = tuple(range(16))
    goroutine = 28
    callee_saved = tuple(range(19, 30))

    dwarf_registers = tuple(range(32))
    dwarf_sp = SP
    dwarf_return = LINK
    code_address_mask = (1 << 48) - 1  # The bits above may hold a pointer's signature.
    signal_frame_pc = _SIGCONTEXT_OFFSET + 8 * PC
    signal_frame_registers = tuple(_SIGCONTEXT_OFFSET + 8 * register for register in range(32))
    perf_register_mask = (1 << 33) - 1
    perf_pc = PC
    perf_registers = tuple(range(32))

    jump_buffer_pc = 88
    jump_buffer_rotation = 0
    landing_pad_setter = (
        rb"\0\0\xb9\xc0\x03\x5f\xd6(?:....){0,7}?((?:\x5f\x24\x03\xd5)?\x01\x8c\x01\xf9\xc0\x03\x5f\xd6)"
    )
    irelative_relocation = 1032
    symbol_relocations = (257, 1025, 1026)

    def displace(self, code: bytes, address: int) -> Displaced | None:
        if len(code) < 4 or address % 4:
            return None
        word = int.from_bytes(code[:4], "little")
        if emulate := _emulation(word, address):
            return Displaced(4, emulate=emulate)
        if word & 0xFEFFF000 == 0xD63F0000 or word & 0x3B000000 == 0x18000000:
            return None  # An authenticated call, or a literal for a vector register.
        return Displaced(4, copy_to=partial(_copy, word, address))

    def left_syscall(self, registers: Registers, memory: Memory) -> int | None:
        # The kernel has already forgotten the syscall when it stops a thread for a signal.
        if memory.read(registers[PC] - 4, 4) != self.syscall_instruction:
            return None
        return int(registers[self.syscall_number])

    def forget_syscall(self, registers: Registers) -> None:
        """The kernel restarts nothing once the pc has moved."""

    def clear_branch_state(self, registers: Registers) -> None:
        registers[PSTATE] &= ~_BRANCH_TYPE_BITS


def _emulation(word: int, address: int) -> Emulation | None:
    register = word & 31
    if word & 0x7C000000 == 0x14000000:  # b, bl
        return _branch(address + 4 * signed(word, 26), address + 4 if word >> 31 else None)
    if word & 0xFFFFFC1F == 0xD63F0000:  # blr
        return partial(_call_register, word >> 5 & 31, address + 4)
    if word & 0x1F000000 == 0x10000000:  # adr, adrp
        offset = signed((word >> 5 << 2) | (word >> 29 & 3), 21)
        value = (address & ~0xFFF) + (offset << 12) if word >> 31 else address + offset
        return _assign(register, address + 4, lambda memory: value)
    if word & 0xFF000000 == 0xD8000000:  # prfm of a literal
        return _branch(address + 4, None)
    if word & 0x3F000000 == 0x18000000:  # ldr and ldrsw of a literal
        return _assign(register, address + 4, partial(_literal, word >> 30, address + 4 * signed(word >> 5, 19)))
    return None


def _branch(target: int, link: int | None) -> Emulation:
    def emulate(registers: Registers, memory: Memory) -> None:
        registers[PC] = target
        if link is not None:
            registers[LINK] = link

    return emulate


def _call_register(register: int, link: int, registers: Registers, memory: Memory) -> None:
    registers[PC], registers[LINK] = registers[register], link


def _assign(register: int, following: int, value: Callable[[Memory], int]) -> Emulation:
    def emulate(registers: Registers, memory: Memory) -> None:
        if register != _ZERO_REGISTER:
            registers[register] = value(memory) & WORD_MASK
        registers[PC] = following

    return emulate


def _literal(kind: int, address: int, memory: Memory) -> int:
    value = memory.word(address, 8 if kind == 1 else 4) or 0
    return signed(value, 32) if kind == 2 else value


def _offset_bits(word: int) -> int:
    """The width of a conditional branch's offset, or 0 for any other instruction."""
    if word & 0xFF000000 == 0x54000000 or word & 0x7E000000 == 0x34000000:  # b.cond, cbz, cbnz
        return 19
    return 14 if word & 0x7E000000 == 0x36000000 else 0  # tbz, tbnz


def _copy(word: int, original: int, address: int) -> Copy | None:
    targets = [original + 4]
    if bits := _offset_bits(word):
        targets.append(original + 4 * signed(word >> 5, bits))
        word = word & ~((1 << bits) - 1 << 5) | 2 << 5
    words, exits = [word], {0: (original, 0)}
    for target in targets:
        distance = (target - address) // 4 - len(words)
        if distance != signed(distance, 26):
            return None
        exits[4 * len(words)] = (target, 0)
        words.append(0x14000000 | distance & 0x3FFFFFF)
    return Copy(_words(*words), exits)
