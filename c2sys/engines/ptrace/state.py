"""What the ptrace engine keeps for each thread, goroutine and address space."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from c2sys.arch.interface import Registers
from c2sys.engines.interface import Entry, Role
from c2sys.engines.ptrace.breakpoints import Breakpoints, Site
from c2sys.engines.ptrace.copies import Copies, Placed
from c2sys.report.tally import SyscallCount
from c2sys.tracee.tasks import Space, Thread
from c2sys.tracer.recorder import Call, Caller, Path

if TYPE_CHECKING:
    from c2sys.symbols.live_stack import Evidence


@dataclass(eq=False, slots=True)
class Frame:
    """A traced function's frame. It has no calls if it is nested in a call of the same function."""

    entry: Entry
    # sp once it has returned; in Go, less the top of the goroutine's stack, which moves.
    position: int
    return_address: int
    registers: Registers
    start: int
    site: Site | None = None
    calls: list[Call] = field(default_factory=list)
    # How many signal handlers, which may have stacks of their own, were running when it began.
    handlers: int = 0
    delay_before: int = 0
    # It has a return address, but one that cannot take a breakpoint.
    ends_unseen: bool = False


@dataclass(eq=False, slots=True)
class Landing:
    """Where a longjmp or an exception is about to take a thread."""

    site: Site
    role: Role
    from_position: int


@dataclass(eq=False, slots=True)
class CallStack:
    """Of a thread, or of a goroutine."""

    caller: Caller
    goroutine: int = 0
    frames: list[Frame] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    landings: dict[int, Landing] = field(default_factory=dict)
    handlers: int = 0
    has_switched: bool = False
    # Add the delay of the thread that runs it, to get its own.
    delay_offset: int = 0
    runner: Thread | None = None


@dataclass(eq=False, slots=True)
class Syscall:
    name: str
    pc: int
    sp: int
    calls: list[Call]
    # Each row that it has been counted in, and that its error and time go to.
    rows: list[SyscallCount]
    start: int
    running_since: int
    elapsed: int = 0
    arguments: str = ""
    stack: CallStack | None = None


@dataclass(eq=False, slots=True)
class KnownWalk:
    evidence: "Evidence"
    paths: list[Path | None]


@dataclass(eq=False, slots=True)
class SpaceState:
    space: Space
    breakpoints: Breakpoints
    copies: Copies
    open_frames: int = 0
    are_escapes_watched: bool = False
    goroutines: dict[int, CallStack] = field(default_factory=dict)
    current_goroutine_offset: int | None = None
    paths: dict[tuple[object, ...], Path] = field(default_factory=dict)
    walks: dict[tuple[int, ...], list[KnownWalk]] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class ThreadState:
    thread: Thread
    home: SpaceState
    stack: CallStack
    # The goroutine with open calls that it ran last, and its own runtime.m.
    goroutine: CallStack | None = None
    machine: int = 0
    syscall: Syscall | None = None
    interrupted: list[Syscall] = field(default_factory=list)
    # The copy that it was last sent to, and may still be in.
    placed: Placed | None = None
    # When its last signal came, and its sp then.
    signal_time: int = 0
    signal_sp: int = 0
    calls_begun: int = 0
    named_at: int = 0
    # The frame whose clock starts when the thread is next let into the function.
    beginning: tuple[CallStack, Frame] | None = None
