"""x86-64: registers and conventions."""

from c2sys.arch.code import Readable
from c2sys.arch.interface import Cpu, Registers
from c2sys.base.words import WORD_MASK, signed

(R15, R14, R13, R12, RBP, RBX, R11, R10, R9, R8, RAX, RCX, RDX, RSI, RDI, ORIG_RAX, RIP, CS, EFLAGS, RSP) = range(20)

ENCODING_ORDER = (RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, R8, R9, R10, R11, R12, R13, R14, R15)
_DWARF_ORDER = (RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15)
_SIGCONTEXT_ORDER = (R8, R9, R10, R11, R12, R13, R14, R15, RDI, RSI, RBP, RBX, RDX, RAX, RCX, RSP, RIP)
_PERF_ORDER = (RAX, RBX, RCX, RDX, RSI, RDI, RBP, RSP, RIP, R8, R9, R10, R11, R12, R13, R14, R15)
_SIGCONTEXT_OFFSET = 40
# The first and the last of the kernel's own results for a syscall that is to run again.
_RESTART, _RESTART_BLOCK = -512, -516


class X86_64(Cpu):
    """Describes x86-64, with the System V calling convention."""

    name = "x86_64"
    elf_machine = 62
    trap = uprobe_trap = b"\xcc"
    trap_advance = 1
    longest_instruction = 15
    syscall_instruction = b"\x0f\x05"
    compat_syscall_instruction = b"\xcd\x80"
    raw_clone = rb"(?s)\xb8(?:\x38\0|\xb3\x01)\0\0.{0,48}?\x0f\x05"
    sigreturn_code = bytes.fromhex("48c7c00f000000 0f05")  # mov rax, 15; syscall
    exec_stub = bytes.fromhex("b83b000000 0f05")  # mov eax, 59; syscall
    exec_stub_arguments = (RDI, RSI, RDX)

    register_count = 27
    pc = RIP
    sp = RSP
    result = RAX
    syscall_number = RAX
    entered_syscall = ORIG_RAX
    link = None
    call_push = 8
    arguments = (RDI, RSI, RDX, RCX, R8, R9)
    syscall_arguments = (RDI, RSI, RDX, R10, R8, R9)
    syscall_clobbers = (RCX, R11)
    syscall_spares = (RBX, RBP)
    go_arguments = (RAX, RBX, RCX, RDI, RSI, R8, R9, R10, R11)
    go_float_argument_count = 15
    go_stack_arguments = 8
    goroutine = R14
    callee_saved = (RBX, RBP, R12, R13, R14, R15)

    general_registers = range(ORIG_RAX)
    probe_register_count = 21
    thread_pointer = (1, 21)  # NT_PRSTATUS, fs_base
    agent_hwcap2 = 2  # FSGSBASE
    agent_workspace = RBX
    vdso_clock = "__vdso_clock_gettime"
    counter_name = b"tsc"

    dwarf_registers = _DWARF_ORDER
    dwarf_sp = 7
    dwarf_frame_pointer = 6
    dwarf_return = 16
    code_address_mask = WORD_MASK
    signal_frame_pc = _SIGCONTEXT_OFFSET + 8 * _SIGCONTEXT_ORDER.index(RIP)
    # The segment registers cs, gs, fs and ss, which follow the pc and the flags.
    signal_frame_mark = bytes.fromhex("3300 0000 0000 2b00")
    signal_frame_mark_offset = signal_frame_pc + 16
    signal_frame_registers = tuple(_SIGCONTEXT_OFFSET + 8 * _SIGCONTEXT_ORDER.index(r) for r in _DWARF_ORDER)
    perf_register_mask = 0xFF01FF
    perf_pc = _PERF_ORDER.index(RIP)
    perf_registers = tuple(_PERF_ORDER.index(register) for register in _DWARF_ORDER)

    jump_buffer_pc = 56
    jump_buffer_rotation = 17
    pointer_guard_offset = 0x30
    context_sp_from_mask = 160 - 296
    landing_pad_setter = rb"\x89\x06\x48\x8b\x87\x98\0\0\0\xc3.{0,31}?((?:\xf3\x0f\x1e\xfa)?\x48\x89\xb7\x98\0\0\0\xc3)"
    irelative_relocation = 37
    symbol_relocations = (1, 6, 7)
    data_relocation = 6

    def room_made(self, instruction: bytes) -> int:
        is_lea = instruction[:-1] == b"\x48\x8d\x64\x24"
        return max(-int.from_bytes(instruction[-1:], signed=True), 0) if is_lea else 0

    def left_syscall(self, registers: Registers, memory: Readable) -> int | None:
        number: int = registers[ORIG_RAX]
        # orig_rax is also set by `int 0x80`, whose numbers mean something else.
        if number == WORD_MASK or memory.read(registers[RIP] - 1, 1) != self.syscall_instruction[1:]:
            return None
        return number

    def restarting_syscall(self, registers: Registers, memory: Readable) -> int | None:
        return self.left_syscall(registers, memory) if _RESTART_BLOCK <= signed(registers[RAX]) <= _RESTART else None

    def forget_syscall(self, registers: Registers) -> None:
        registers[ORIG_RAX] = WORD_MASK

    def rewind_for_restart(self, registers: Registers, restart_syscall: int) -> None:
        result = signed(registers[RAX])
        if registers[ORIG_RAX] != WORD_MASK and _RESTART_BLOCK <= result <= _RESTART:
            registers[RAX] = restart_syscall if result == _RESTART_BLOCK else registers[ORIG_RAX]
            registers[RIP] -= len(self.syscall_instruction)


CPU = X86_64()
