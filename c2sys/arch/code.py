"""What c2sys needs to know about a CPU's instructions, to decode, move and patch them."""

import ctypes
import enum
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

# The room that a displaced instruction may take, with its jump back.
COPY_SIZE = 32


class Readable(Protocol):
    """Reads the memory of a process, as far as this package needs it."""

    def read(self, address: int, size: int) -> bytes:
        """Return as many of the bytes as are mapped."""

    def word(self, address: int, size: int = 8) -> int | None:
        """Return the unsigned number at the address, or None if it is not mapped."""


# A thread's registers, in the order of the kernel's NT_PRSTATUS set.
Registers: TypeAlias = ctypes.Array[ctypes.c_uint64]
Emulation = Callable[[Registers, Readable], None]


class Copy(NamedTuple):
    """An instruction moved elsewhere, followed by the jump back."""

    code: bytes
    # For each offset at which a thread can stop: the pc that it stands for, and what to add to sp.
    exits: dict[int, tuple[int, int]]
    # It holds an address, and so must be made anew if it and its original are moved together.
    is_absolute: bool = False


class Displaced(NamedTuple):
    """The ways to get a thread past an instruction that a breakpoint or a jump has replaced."""

    length: int
    # Builds a copy that will work at the given address, or gives None if that is too far away.
    copy_to: Callable[[int], Copy | None]
    # Does the instruction's work on the registers of a stopped thread, which is cheaper, where that is simple.
    emulate: Emulation | None = None
    is_call: bool = False


class Flow(enum.IntEnum):
    """Where control goes after an instruction."""

    NEXT = 0
    PADDING = 1  # A no-op, or the trap with which some compilers fill gaps.
    CALL = 2
    SYSCALL = 3
    BRANCH = 4  # To its target, or to the next instruction.
    JUMP = 5
    INDIRECT_JUMP = 6
    RETURN = 7  # Also an instruction that only faults.
    INVALID = 8


AIMED = (Flow.CALL, Flow.BRANCH, Flow.JUMP)


class Instruction(NamedTuple):
    """One decoded instruction. `target` is 0 unless it is a direct jump, branch or call."""

    address: int
    length: int
    flow: int
    target: int

    @property
    def end(self) -> int:
        return self.address + self.length


# Stands among the registers for the program's global variables.
GLOBALS = -1


class Sweep(NamedTuple):
    """Decoded instructions as columns, by index, which are several times quicker to make than a record of each."""

    # Where each begins, and then where the last one ends.
    starts: list[int]
    flows: bytes
    # Of each call, branch and direct jump. That of an indirect call is 0.
    targets: dict[int, int]


class References(NamedTuple):
    """Bytes that may be instructions which name an address, as two columns: where each ends, and that address."""

    ends: list[int]
    targets: list[int]


class Origin(NamedTuple):
    """Says where a value comes from: a register plus an offset, or the memory there. A constant has no register."""

    register: int | None
    # From the pc, it is counted from the instruction's start.
    offset: int = 0
    is_loaded: bool = False
    # Only its low 32 bits are kept, and the others are cleared or get their sign.
    is_half: bool = False
    is_signed: bool = False


class Effect(NamedTuple):
    """What an instruction that falls through does to the registers."""

    written: frozenset[int]
    # If it only loads a constant into its one register, or only copies another register to it: that.
    constant: int | None = None
    source: int | None = None
    # How far it lowers sp. None if that is not known, or if it may fault.
    stack_growth: int | None = None
    # What its one register gets, if that is so simple. It does not write to memory unless it `may_store`.
    origin: Origin | None = None
    may_store: bool = False


class ProbePoint(NamedTuple):
    """A place that every thread reaches straight from another, with `stack_growth` more bytes of stack."""

    distance: int = 0
    stack_growth: int = 0


class AgentLabels(NamedTuple):
    """The addresses of the stages of agent.S, in their order."""

    entry: int
    # Its frame has room on the program's stack; then the registers that it works with, and the flags, are in that.
    lowered: int
    saved: int
    # It has moved to a workspace's stack; then the C has returned.
    switched: int
    done: int
    # It is back on the program's stack, with the workspace given up; then its frame has gone.
    leave: int
    raised: int
    end: int


class InstructionSet(ABC):
    """Decodes and writes one CPU's machine code. `code` is always the bytes that lie at `address`."""

    # The length of the jump that `jump` makes, and how far it reaches either way.
    jump_length: int
    jump_reach: int
    # An instruction that does nothing, as long as the CPU's trap.
    no_operation: bytes
    # Of the instructions that are too short for a jump: those that return to the word at sp, and those that only fault.
    stack_returns: tuple[bytes, ...] = ()
    faults: tuple[bytes, ...] = ()

    @abstractmethod
    def decode(self, code: bytes, address: int) -> list[Instruction]:
        """Decode every instruction in the code, from its first byte on."""

    def sweep(self, code: bytes, address: int) -> Sweep:
        """Decode code of which only a little will be looked at closely."""
        found = self.decode(code, address)
        starts = [address, *(each.end for each in found)]
        targets = {index: each.target for index, each in enumerate(found) if each.flow in AIMED}
        return Sweep(starts, bytes(each.flow for each in found), targets)

    @abstractmethod
    def starts_instruction(self, code: bytes, offset: int) -> bool:
        """Tell whether decoding from the first byte arrives exactly at this offset."""

    @abstractmethod
    def effect(self, code: bytes, address: int) -> Effect:
        """Tell what the first instruction does. It may name more written registers than there are."""

    @abstractmethod
    def displace(self, code: bytes, address: int) -> Displaced | None:
        """Tell how to run the first instruction elsewhere, or return None if that cannot be done."""

    @abstractmethod
    def jump(self, address: int, target: int) -> bytes | None:
        """Encode a jump from one place to another, or return None if it cannot reach."""

    @abstractmethod
    def gate(self, register: int, values: tuple[int, ...]) -> tuple[bytes, int]:
        """Return code that traps only if the register has one of the values, and the trap's offset. Flags change."""

    @abstractmethod
    def agent_call(self, address: int, pointer: int) -> bytes:
        """Return code of a fixed length that calls the agent, through `pointer`, and keeps every register."""

    @abstractmethod
    def undo_agent_call(self, offset: int, registers: Registers, memory: Readable) -> None:
        """Give a thread that is this far into that code the registers that it came with, but for the pc."""

    @abstractmethod
    def undo_agent_entry(self, pc: int, sp: int, labels: AgentLabels, registers: Registers, memory: Readable) -> int:
        """Do as `undo_agent_call` for a thread in agent.S, on the program's stack. Return an address in its stub."""

    @abstractmethod
    def load_constant(self, register: int, value: int) -> bytes:
        """Return code that sets a register to a 64-bit value. Like the next two, it touches no flag and no stack."""

    @abstractmethod
    def keep_result(self, register: int, on_failure: int) -> bytes:
        """Return code of a fixed length that follows a syscall, and copies its result to the register.

        If the syscall has failed, it jumps to `on_failure`, which is counted from the start of this code.
        """

    @abstractmethod
    def far_jump(self, address: int, target: int) -> bytes:
        """Encode a jump that reaches anywhere."""

    def is_landing_pad(self, code: bytes) -> bool:
        """Tell whether the CPU may demand that an indirect call finds this very instruction, so that it must stay."""
        return False

    def short_jump(self, address: int, target: int) -> bytes | None:
        """Encode a jump that is shorter than `jump_length`, if the CPU has one and it reaches."""
        return None

    def may_join_run(self, code: bytes, may_fault: bool) -> bool:
        """Tell whether the instruction is an ordinary one, which may be displaced together with the one before it."""
        return False

    def cheap_uprobe(self, code: bytes, address: int) -> ProbePoint:
        """Find where, straight on from here, a uprobe costs least."""
        return ProbePoint()

    @abstractmethod
    def far_references(self, code: bytes, address: int) -> References:
        """Find where code whose instruction boundaries are not known may call or jump to, or take the address of."""

    def short_jumps(self, code: bytes, address: int) -> list[tuple[int, int]]:
        """Find the jumps that `far_references` leaves out, each as its end and its target."""
        return []

    @abstractmethod
    def named_addresses(self, code: bytes, address: int) -> set[int]:
        """Find the addresses of data that a function's instructions hold, or work out from their own."""
