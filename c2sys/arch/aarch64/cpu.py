"""aarch64: registers and conventions."""

import struct

from c2sys.arch.code import Readable
from c2sys.arch.interface import Cpu, Registers

LINK, SP, PC, PSTATE = 30, 31, 32, 33
_BRANCH_TYPE_BITS = 3 << 10
_SIGCONTEXT_OFFSET = 128 + 176 + 8  # siginfo, the head of ucontext, fault_address


def words(*instructions: int) -> bytes:
    return struct.pack(f"<{len(instructions)}I", *instructions)


class Aarch64(Cpu):
    """Describes aarch64, with the AAPCS64 calling convention."""

    name = "aarch64"
    elf_machine = 183
    trap = words(0xD4200000)
    uprobe_trap = words(0xD42000A0)
    trap_advance = 0
    longest_instruction = 4
    syscall_instruction = words(0xD4000001)
    raw_clone = rb"(?s)(?:\x88\x1b|\x68\x36)\x80[\x52\xd2](?:....){0,12}?\x01\0\0\xd4"
    sigreturn_code = words(0xD2801168, 0xD4000001)  # mov x8, 139; svc 0
    exec_stub = words(0xAA0303E0, 0xD2801BA8, 0xD4000001)  # mov x0, x3; mov x8, 221; svc 0
    exec_stub_arguments = (3, 1, 2)

    register_count = 34
    pc = PC
    sp = SP
    result = 0
    syscall_number = 8
    syscall_register_set = 0x404  # NT_ARM_SYSTEM_CALL
    entered_syscall = 8
    link = LINK
    call_push = 0
    arguments = tuple(range(8))
    syscall_arguments = tuple(range(6))
    syscall_spares = (9, 10)
    go_arguments = tuple(range(16))
    go_float_argument_count = 16
    go_stack_arguments = 8
    goroutine = 28
    callee_saved = tuple(range(19, 30))

    general_registers = range(SP)
    probe_register_count = 34
    thread_pointer = (0x401, 0)  # NT_ARM_TLS
    agent_hwcap2 = 0
    agent_workspace = 19
    vdso_clock = "__kernel_clock_gettime"
    counter_name = b"arch_sys_counter"

    dwarf_registers = tuple(range(32))
    dwarf_sp = SP
    dwarf_frame_pointer = 29
    dwarf_return = LINK
    code_address_mask = (1 << 48) - 1  # The bits above may hold a pointer's signature.
    signal_frame_pc = _SIGCONTEXT_OFFSET + 8 * PC
    signal_frame_registers = tuple(_SIGCONTEXT_OFFSET + 8 * register for register in range(32))
    perf_register_mask = (1 << 33) - 1
    perf_pc = PC
    perf_registers = tuple(range(32))

    jump_buffer_pc = 88
    jump_buffer_rotation = 0
    context_sp_from_mask = 432 - 40
    landing_pad_setter = (
        rb"\0\0\xb9\xc0\x03\x5f\xd6(?:....){0,7}?((?:\x5f\x24\x03\xd5)?\x01\x8c\x01\xf9\xc0\x03\x5f\xd6)"
    )
    irelative_relocation = 1032
    symbol_relocations = (257, 1025, 1026)
    data_relocation = 1025

    def room_made(self, instruction: bytes) -> int:
        word = int.from_bytes(instruction, "little")
        return word >> 10 & 0xFFF if word & 0xFFC003FF == 0xD10003FF else 0  # sub sp, sp, #size

    def left_syscall(self, registers: Registers, memory: Readable) -> int | None:
        # The kernel has already forgotten the syscall when it stops a thread for a signal.
        if memory.read(registers[PC] - 4, 4) != self.syscall_instruction:
            return None
        return int(registers[self.syscall_number])

    def restarting_syscall(self, registers: Registers, memory: Readable) -> int | None:
        # The kernel has already put the pc and the first argument back.
        if memory.read(registers[PC], 4) != self.syscall_instruction:
            return None
        return int(registers[self.syscall_number])

    def forget_syscall(self, registers: Registers) -> None:
        """The kernel restarts nothing once the pc has moved."""

    def clear_branch_state(self, registers: Registers) -> None:
        registers[PSTATE] &= ~_BRANCH_TYPE_BITS


CPU = Aarch64()
