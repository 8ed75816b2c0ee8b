"""What c2sys needs to know about a CPU's registers and conventions. See also `code.py` and `passing.py`."""

from abc import ABC, abstractmethod
from functools import cached_property
from importlib import import_module

from c2sys.arch.code import InstructionSet, Readable, Registers

__all__ = ["Cpu", "Registers"]


class Cpu(ABC):
    """Gives the facts about one CPU. A register is given as its index in `Registers`, unless a field says otherwise."""

    # As `uname -m` prints it. It is also the name of the package, and of the column in syscall_numbers.txt.
    name: str
    # e_machine in the header of an ELF file.
    elf_machine: int
    # A breakpoint instruction. Every instruction starts at a multiple of its length.
    trap: bytes
    # The one that the kernel writes for a uprobe.
    uprobe_trap: bytes
    # How far past a breakpoint the pc is when the thread stops for it.
    trap_advance: int
    longest_instruction: int
    syscall_instruction: bytes
    # The one with which 64-bit code can make a 32-bit syscall, if there is one.
    compat_syscall_instruction = b""
    # A regular expression for code that loads the number of clone or clone3, and soon makes the syscall.
    raw_clone: bytes
    # The code to which a signal handler returns.
    sigreturn_code: bytes
    # Code that calls execve, and the registers in which it takes the three arguments.
    exec_stub: bytes
    exec_stub_arguments: tuple[int, int, int]

    register_count: int
    pc: int
    sp: int
    # Where a function or a syscall leaves its result.
    result: int
    # Where a program puts a syscall's number.
    syscall_number: int
    # The register set that holds the current syscall, on a CPU whose result overwrites the first argument.
    syscall_register_set: int | None = None
    # Where the kernel reads the number from, at the stop on entering a syscall, unless that set holds it.
    entered_syscall: int
    # Where a call leaves its return address, or None if it pushes it.
    link: int | None
    # How many bytes a call pushes.
    call_push: int
    # The integer arguments of a C function, of a syscall, and of a Go function.
    arguments: tuple[int, ...]
    syscall_arguments: tuple[int, ...]
    go_arguments: tuple[int, ...]
    # The registers that a syscall instruction overwrites besides its result, and two that it has no use for.
    syscall_clobbers: tuple[int, ...] = ()
    syscall_spares: tuple[int, int]
    # Where Go code keeps the current goroutine.
    goroutine: int
    # The registers that a function gives back to its caller unchanged.
    callee_saved: tuple[int, ...]
    # How many floating-point arguments Go passes in registers, and how far above sp its other arguments begin.
    go_float_argument_count: int
    go_stack_arguments: int

    # The registers that code can name, but for sp; and how many of `Registers` the C core is given.
    general_registers: range
    probe_register_count: int
    # The register set that holds the thread pointer, and its index there.
    thread_pointer: tuple[int, int]
    # The bits that AT_HWCAP2 must have for the inline engine's agent to run, and the register that holds its workspace.
    agent_hwcap2: int
    agent_workspace: int
    # The name of clock_gettime in the vDSO.
    vdso_clock: str
    # The kernel's name for the clock source that `read_counter` in cpu.h reads.
    counter_name: bytes

    # For each DWARF register number, the register.
    dwarf_registers: tuple[int, ...]
    # The DWARF numbers of sp, of the frame pointer and of the return address.
    dwarf_sp: int
    dwarf_frame_pointer: int
    dwarf_return: int
    # The bits of a return address that are the address.
    code_address_mask: int
    # From sp at the return of a signal handler: where the kernel saved the pc and each DWARF register.
    signal_frame_pc: int
    signal_frame_registers: tuple[int, ...]
    # Bytes that every such frame has, and where. Only a CPU whose jumps displace several instructions needs them.
    signal_frame_mark = b""
    signal_frame_mark_offset = 0
    # The registers to ask of perf_event, and the places in a sample of the pc and of each DWARF register.
    perf_register_mask: int
    perf_pc: int
    perf_registers: tuple[int, ...]

    # Where a jmp_buf holds the pc, and by how many bits glibc rotates it when it scrambles it.
    jump_buffer_pc: int
    jump_buffer_rotation: int
    # Where glibc keeps the key for that, from the thread pointer; None if it is in a variable.
    pointer_guard_offset: int | None = None
    # Where a ucontext_t holds sp, from where it holds the signal mask.
    context_sp_from_mask: int
    # A regular expression for libgcc's _Unwind_SetIP, as its first group, told from other setters by what precedes it.
    landing_pad_setter: bytes
    # The kinds of relocation that store an IFUNC's choice: the module's own, and those that name a symbol.
    irelative_relocation: int
    symbol_relocations: tuple[int, ...]
    # The kind that stores the address of a variable, wherever the loader has found that.
    data_relocation: int

    @cached_property
    def instructions(self) -> InstructionSet:
        """Load the decoder. That waits for its first use, for start-up time: the front process never needs it."""
        found: InstructionSet = import_module(f"c2sys.arch.{self.name}.instructions").INSTRUCTIONS
        return found

    def return_address(self, registers: Registers, memory: Readable) -> int:
        """Tell where the function will return to, for a thread that is at its first instruction."""
        if self.link is None:
            return memory.word(registers[self.sp]) or 0
        return int(registers[self.link]) & self.code_address_mask

    @abstractmethod
    def room_made(self, instruction: bytes) -> int:
        """Tell how far an instruction lowers sp, if boost.context makes its frame with it; or else return 0."""

    @abstractmethod
    def left_syscall(self, registers: Registers, memory: Readable) -> int | None:
        """Return the number of the syscall that a thread in a signal stop has just left, if any."""

    @abstractmethod
    def restarting_syscall(self, registers: Registers, memory: Readable) -> int | None:
        """Return the number of the syscall that the kernel may run again when the thread leaves its signal stop."""

    @abstractmethod
    def forget_syscall(self, registers: Registers) -> None:
        """Keep the kernel from restarting a syscall with these registers."""

    def rewind_for_restart(self, registers: Registers, restart_syscall: int) -> None:
        """Do to a stopped thread's registers what the kernel would, if no handler ran, to restart its syscall."""

    def clear_branch_state(self, registers: Registers) -> None:
        """Let a thread that an indirect branch brought here go on at any instruction."""
