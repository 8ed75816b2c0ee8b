"""What the engines and the unwinder need to know about a CPU."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from c2sys.linux.memory import Memory

Registers: TypeAlias = ctypes.Array[ctypes.c_uint64]
COPY_SIZE = 32


class Copy(NamedTuple):
    """An instruction moved elsewhere, followed by the jump back."""

    code: bytes
    # For each offset at which a thread can stop: the pc that it stands for, and what to add to sp.
    exits: dict[int, tuple[int, int]]


class Displaced(NamedTuple):
    """How to get past the instruction under a breakpoint: by emulation, or by a copy at a given address."""

    length: int
    emulate: Callable[[Registers, Memory], None] | None = None
    copy_to: Callable[[int], Copy | None] | None = None
    is_call: bool = False


class ProbePoint(NamedTuple):
    """A place that every thread reaches straight from another, with `stack_growth` more bytes of stack."""

    distance: int = 0
    stack_growth: int = 0


class Cpu(ABC):
    """Register numbers are indexes into the kernel's NT_PRSTATUS set."""

    name: str
    elf_machine: int
    trap: bytes
    uprobe_trap: bytes
    trap_advance: int
    longest_instruction: int
    syscall_instruction: bytes
    sigreturn_code: bytes
    exec_stub: bytes
    exec_stub_arguments: tuple[int, int, int]

    register_count: int
    pc: int
    sp: int
    result: int
    syscall_number: int
    syscall_register_set: int | None = None
    link: int | None
    call_push: int
    arguments: tuple[int, ...]
    syscall_arguments: tuple[int, ...]
    go_arguments: tuple[int, ...]
    goroutine: int
    callee_saved: tuple[int, ...]
    float_argument_count = 8
    # Whether the address for a large result has a register apart from the arguments'.
    has_result_address_register = False

    dwarf_registers: tuple[int, ...]
    dwarf_sp: int
    dwarf_return: int
    code_address_mask: int
    # From sp at the return of a signal handler: where the kernel saved the pc and each DWARF register.
    signal_frame_pc: int
    signal_frame_registers: tuple[int, ...]
    perf_register_mask: int
    perf_pc: int
    perf_registers: tuple[int, ...]

    jump_buffer_pc: int
    jump_buffer_rotation: int
    # libgcc's _Unwind_SetIP, as the first group, told from any other setter by the function before it.
    landing_pad_setter: bytes
    irelative_relocation: int
    symbol_relocations: tuple[int, ...]

    def return_address(self, registers: Registers, memory: Memory) -> int:
        """Valid at a function's first instruction."""
        if self.link is None:
            return memory.word(registers[self.sp]) or 0
        return int(registers[self.link]) & self.code_address_mask

    @abstractmethod
    def displace(self, code: bytes, address: int) -> Displaced | None:
        """None if the instruction can be neither emulated nor moved."""

    def cheap_probe(self, code: bytes, address: int) -> ProbePoint:
        """Where, straight on from here, a uprobe costs least."""
        return ProbePoint()

    def may_jump_between(self, code: bytes, address: int, low: int, high: int) -> bool:
        """Whether the code at this address may hold a jump to above `low`, and not above `high`."""
        return True

    @abstractmethod
    def left_syscall(self, registers: Registers, memory: Memory) -> int | None:
        """The number of the syscall that a thread in a signal stop has just left, if any."""

    @abstractmethod
    def forget_syscall(self, registers: Registers) -> None:
        """Keep the kernel from restarting a syscall with these registers."""

    def clear_branch_state(self, registers: Registers) -> None:
        """Let a thread that an indirect branch brought here go on at any instruction."""
