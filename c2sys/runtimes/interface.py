"""What a runtime tells the engines: which of its functions to watch, and whose calls a thread is running."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from c2sys.arch import cpu
from c2sys.arch.interface import Registers
from c2sys.linux.memory import Memory
from c2sys.symbols.binary import Binary
from c2sys.symbols.modules import ModuleMap


@dataclass(frozen=True, eq=False, kw_only=True)
class Watch:
    """Names a function that nobody asked for, but whose calls c2sys must see."""

    title: str
    symbols: tuple[str, ...] = ()
    # Finds it in a binary that has none of those symbols.
    find_unnamed: Callable[[Binary], list[int]] | None = None
    arguments: tuple[int, ...] = cpu.arguments
    # If not empty, only calls whose first argument is one of these matter, and an engine may skip the others.
    only_if_first: tuple[int, ...] = ()


class Hit(NamedTuple):
    """A thread at the start of a watched function."""

    watch: Watch
    address: int
    arguments: tuple[int, ...]
    result: int
    return_address: int


class ThreadView(NamedTuple):
    """What a runtime may look at, to make sense of a hit."""

    tid: int
    memory: Memory
    modules: ModuleMap


class Landing(enum.IntEnum):
    """What it means when a jump arrives."""

    NONE = 0
    # The thread's frames between the jump's start and its landing have been unwound.
    NATIVE = 1
    # The landing is a function that the surviving frame calls. The context's deeper frames have been unwound.
    RECOVERED = 2
    # The context has ended, and all its calls have exited.
    ENDED = 3


@dataclass(frozen=True, eq=False, kw_only=True)
class Jump(Watch):
    """Watches a function that leaves frames without returning from them."""

    landing: Landing = Landing.NATIVE
    # Finds the addresses at which the jump may arrive.
    destinations: Callable[[ThreadView, Hit], list[int]]
    # For the C core: the argument that holds the destination, or that points to a jmp_buf which does.
    # With neither, the destinations are the same for every call.
    address_argument: int | None = None
    buffer_argument: int | None = None
    # Finds the key with which that jmp_buf is scrambled.
    buffer_key: Callable[[ThreadView, Hit], int] = lambda view, hit: 0
    # It is a forced unwinding, which runs destructors on its way: other jumps begin and land before it does.
    is_forced: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class FiberSwitch(Watch):
    """Watches where a thread saves its fiber, goes on with another, or both. A saved fiber is known by its sp."""

    # The sp that is saved and the one that is taken up, or 0 for either; given sp at the hit.
    ends: Callable[[ThreadView, Hit, int], tuple[int, int]]
    # For the C core: how far the function lowers sp before it takes up its first argument as the new one.
    # Without this, the place follows the rt_sigprocmask of a ucontext function.
    frame_size: Callable[[Binary, int], int] | None = None
    # Whether it can do each of the two.
    saves: bool = True
    switches: bool = True


@dataclass(frozen=True, eq=False, kw_only=True)
class Spawn(Watch):
    """Watches a function that returns a new context. Its second and third arguments say who wants it, and where."""

    # The code below this address of a binary is the runtime's own, whose contexts do no work for a call.
    end_of_runtime: Callable[[Binary], int]


@dataclass(frozen=True, eq=False, kw_only=True)
class ContextSwitch(Watch):
    """Watches a function with which a scheduler gives its thread to a context."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ContextEnd(Watch):
    """Watches the last function that a context, its first argument, runs. Only --until leaves calls open by then."""


class Contexts(ABC):
    """Follows a runtime's own lines of execution, such as goroutines, in one address space.

    A context has a stack and calls of its own, and may move between threads. It is known by an address;
    0 stands for the thread itself.
    """

    def __init__(self, memory: Memory) -> None:
        self.memory = memory

    @abstractmethod
    def at_entry(self, tid: int, registers: Registers) -> int:
        """Return the context of a thread that is at the start of one of the runtime's functions."""

    @abstractmethod
    def at_breakpoint(self, registers: Registers) -> int:
        """Make a quick guess at the context, which is right wherever one of the runtime's functions returns to."""

    @abstractmethod
    def at_syscall(self, tid: int) -> int:
        """Return the context for which the thread makes its present syscall."""

    @abstractmethod
    def at_switch(self, tid: int, registers: Registers, hit: Hit) -> int:
        """Return the context that the thread is about to run, at the hit of a `ContextSwitch`."""

    @abstractmethod
    def stack_top(self, context: int) -> int:
        """Tell where a context's stack now starts. Positions are counted from here, since the stack may be moved."""

    @abstractmethod
    def forget_thread(self, tid: int) -> None:
        """Drop what is known of a thread that has ended."""


class Runtime(NamedTuple):
    """What each module of this package exports, as `RUNTIME`."""

    watches: tuple[Watch, ...]
    contexts: type[Contexts] | None = None
    # Whether the code at this address of a binary runs in those contexts.
    owns: Callable[[Binary, int], bool] = lambda binary, address: False
    # Why the contexts of a binary that seems to be this runtime's cannot be followed, if so.
    obstacle: Callable[[Binary], str | None] = lambda binary: None
