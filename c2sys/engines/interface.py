"""What an engine does for the supervisor, which follows processes and their libraries for it."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from c2sys.arch.interface import Registers
from c2sys.linux.ptrace import SyscallInfo
from c2sys.probes.labels.recipe import Recipe
from c2sys.symbols.modules import Module
from c2sys.symbols.tables import Symbol
from c2sys.tracee.tasks import Process, Space, Tasks, Thread
from c2sys.tracer.recorder import Call, Caller, Recorder


class Role(enum.Enum):
    """Why a function that nobody asked for is watched, and the names that it goes by."""

    # The supervisor handles these.
    LOADER = ("_dl_debug_state",)
    RESOLVER = ("IFUNC resolver",)
    RESOLVED = ("return from a resolver",)
    PTRACE = ("ptrace",)
    PRCTL = ("prctl",)
    EXIT = ("exit",)
    LEAK_CHECK = ("__lsan_do_leak_check", "__lsan_do_recoverable_leak_check")
    # These leave frames without returning, or move calls between threads.
    LONGJMP = ("longjmp", "_longjmp", "siglongjmp", "__longjmp_chk")
    FORCED_UNWIND = ("_Unwind_ForcedUnwind",)
    LANDING_PAD = ("_Unwind_SetIP",)
    STACK_SWITCH = ("swapcontext", "setcontext", "jump_fcontext")
    GO_RECOVERY = ("runtime.recovery",)
    GO_EXIT = ("runtime.Goexit",)
    GO_EXECUTE = ("runtime.execute",)
    # A leader that exits takes its uprobes with it.
    THREAD_EXIT = ("pthread_exit",)
    # These change what a trap does to the program.
    SIGACTION = ("sigaction",)
    GO_SIGACTION = ("runtime.sigaction",)
    SIGMASK = ("sigprocmask", "pthread_sigmask")


SUPERVISED = frozenset({Role.LOADER, Role.RESOLVER, Role.RESOLVED, Role.PTRACE, Role.PRCTL, Role.EXIT, Role.LEAK_CHECK})
ESCAPES = frozenset(
    {Role.LONGJMP, Role.FORCED_UNWIND, Role.LANDING_PAD, Role.STACK_SWITCH, Role.GO_RECOVERY, Role.GO_EXIT}
)


@dataclass(frozen=True)
class Entry:
    """The first instruction of a traced function, with every report entry that it counts for."""

    names: tuple[str, ...]
    module: Module
    symbol: Symbol
    title: str
    is_go: bool
    label: Recipe | None


class Hit(NamedTuple):
    """A thread at the start of a watched function."""

    role: Role
    address: int
    arguments: tuple[int, ...]
    result: int
    return_address: int


class OpenCall(NamedTuple):
    call: Call
    caller: Caller
    start: int
    goroutine: int = 0


class Engine(ABC):
    """Each method that is given a stopped thread leaves it stopped, unless it says otherwise."""

    # The signal with which a thread announces that it has reached one of the engine's places.
    signal: int
    roles: frozenset[Role]
    # When the engine next needs `tick`.
    deadline: int | None = None

    def __init__(self, tasks: Tasks, recorder: Recorder, on_hit: Callable[[Thread, Hit], None]) -> None:
        self.tasks, self.recorder, self.on_hit = tasks, recorder, on_hit

    @abstractmethod
    def add_process(self, process: Process, parent: Process | None) -> None: ...

    @abstractmethod
    def end_process(self, process: Process) -> None: ...

    @abstractmethod
    def add_thread(self, thread: Thread, parent: Thread | None) -> None: ...

    @abstractmethod
    def end_thread(self, thread: Thread) -> None:
        """Its open calls have exited."""

    @abstractmethod
    def place(self, space: Space, entries: dict[int, Entry], watches: dict[int, Role]) -> None: ...

    @abstractmethod
    def unwatch(self, space: Space, address: int) -> None: ...

    @abstractmethod
    def forget(self, space: Space, module: Module) -> None:
        """The module has been unmapped."""

    @abstractmethod
    def withdraw(self, space: Space) -> None:
        """Remove every probe. Threads may be running."""

    @abstractmethod
    def claim(self, thread: Thread, registers: Registers) -> bool:
        """If the thread's signal is the engine's own, deal with it and resume the thread."""

    @abstractmethod
    def open_calls(self, space: Space) -> Iterator[OpenCall]: ...

    @abstractmethod
    def syscall_settled(self, thread: Thread, name: str, result: int) -> None:
        """A syscall that was to run again has been given this result instead."""

    def syscall_rewound(self, thread: Thread, name: str) -> None:
        """A syscall that failed with EINTR will run again."""

    def on_syscall(self, thread: Thread, info: SyscallInfo) -> None:
        """Resumes the thread."""
        self.tasks.resume(thread)

    def on_interrupt(self, thread: Thread) -> None:
        """Resumes the thread."""
        self.tasks.resume(thread)

    def endangers(self, thread: Thread, number: int) -> bool:
        """Whether this signal of the program's can be delivered safely only once the probes are out."""
        return False

    def on_signal(self, thread: Thread, registers: Registers, number: int) -> int:
        """The program is about to get this signal. Returns the one to deliver."""
        return number

    def wants_to_stop(self, process: Process) -> bool:
        """Whether one of its threads must be interrupted before the first probe goes in."""
        return False

    def steady(self, thread: Thread) -> None:
        """Leave the thread where it could go on without the engine."""

    def may_be_unsteady(self, thread: Thread, pc: int) -> bool:
        return False

    def clean_up(self, space: Space) -> None:
        """After `withdraw`, once every thread is steady."""

    def scrub(self, space: Space, modules: list[Module]) -> None:
        """Undo whatever a process inherited from a parent that cannot be told."""

    def tick(self, now: int) -> None:
        pass

    def collect(self) -> None:
        """Bring the recorder up to date."""

    def close(self) -> None:
        pass
