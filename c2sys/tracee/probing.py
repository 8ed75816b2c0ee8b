"""What this package asks of an engine: probes for each address space, and hooks for the stops of each thread."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Protocol

from c2sys.arch.interface import Registers
from c2sys.linux.ptrace import SyscallInfo
from c2sys.lookup.entries import Entry
from c2sys.runtimes.interface import Hit, Watch
from c2sys.symbols.modules import Module, ModuleMap
from c2sys.tracee.jobs import Steps
from c2sys.tracee.tasks import Process, Space, Tasks, Thread


class StopHooks:
    """Takes an engine's part in the stops of one thread. This base class does nothing.

    Each method finds the thread stopped and leaves it so, unless it says otherwise.
    """

    def __init__(self, thread: Thread, tasks: Tasks) -> None:
        self.thread = thread
        self.tasks = tasks
        # While this is set, the thread's interrupts are the engine's own, and break no syscall.
        self.is_being_timed = False
        # Where its stack began, if the tracer saw its birth.
        self.birth_sp = 0

    def claim(self, number: int, registers: Registers) -> bool:
        """Serve a signal that comes from one of the engine's probes, resume the thread, and say whether it did."""
        return False

    def is_at_upcall(self) -> bool:
        """Say whether the signal that the thread has stopped for is surely the engine's own."""
        return False

    def on_signal(self, number: int, registers: Registers, runs_handler: bool) -> int:
        """Prepare for a signal of the program's own. Return the one to deliver now, or 0."""
        return number

    def on_fatal_signal(self, number: int, registers: Registers) -> None:
        """Prepare for the process to die of a signal. Its core must show the program's own code."""
        self.step_out()

    def makes_own_syscall(self, pc: int) -> bool:
        """Say whether a syscall from here is the engine's, and none of the program's."""
        return False

    def on_syscall(self, info: SyscallInfo) -> None:
        """Serve the entry to a syscall or the exit from it, and resume the thread."""
        self.tasks.resume(self.thread)

    def on_interrupt(self) -> None:
        """Resume a thread that has been interrupted, is new, or takes part in a group stop."""
        self.tasks.resume(self.thread)

    def stretch(self) -> int:
        """Return a number for the stretch of own code that the thread is in, or 0. It may be running."""
        return 0

    def expect_sample(self, is_expected: bool) -> bool:
        """Prepare for an interrupt of the running thread, or undo that. Say whether a sample is wanted."""
        return is_expected

    def take_sample(self, span: int) -> Callable[[], None] | None:
        """Take a sample that stands for so much time. Return the rest of the work, for when the thread runs again."""
        return None

    def send_open_wait(self, began: int) -> None:
        """Tell a survey that `began` then, and now ends, of the syscall that the thread is in. It may be running."""

    def on_exit(self) -> None:
        """Take note that the thread is about to end. Only an engine that has asked for this stop hears of it."""

    def first_argument(self, registers: Registers) -> int | None:
        """Return the first argument of the syscall that has just ended, if the engine knows it."""
        return None

    def syscall_rewound(self, name: str, result: int) -> None:
        """Expect the syscall that has just given this result to run again. It must count once."""

    def syscall_settled(self, name: str, result: int) -> None:
        """Count this result for a syscall that was to run again, and now will not."""

    def step_out(self) -> None:
        """Put the thread back in the program's own code, so that it can go on without the engine."""

    def is_unfinished(self) -> bool:
        """Say whether the thread must run on a little, and stop again, before it can be detached."""
        return False

    def is_in_engine_code(self, pc: int) -> bool:
        """Say whether a thread that sleeps here is in code that `Probes.clean_up` would take from under it."""
        return False

    def end(self) -> None:
        """Forget a thread that has ended or been detached. Unless its space is leaving, its open calls have exited."""


class Probes(ABC):
    """Keeps the probes of one address space. Its threads may be running during any of these methods."""

    # The signals with which a thread announces that it has reached a probe.
    signals: tuple[int, ...] = ()
    # Whether such a signal can be a trap, which resets the program's own SIGTRAP.
    uses_traps = False
    # Where probes outlive a tracer: the address of a pointer to a futex that the kernel clears when that dies.
    heartbeat = 0

    @abstractmethod
    def wants(self, watch: Watch) -> bool:
        """Say whether this engine needs that function watched."""

    @abstractmethod
    def install(self, entries: dict[int, Entry], watched: dict[int, Watch], modules: list[Module]) -> None:
        """Probe these addresses too. `modules` are those that have been mapped since the last time."""

    def make_room(self, needs: dict[Module, int]) -> None:
        """Prepare to probe so many places in these modules, at an attach, while a thread is still stopped."""

    @abstractmethod
    def unwatch(self, address: int) -> None:
        """Stop watching the function at this address."""

    @abstractmethod
    def forget(self, module: Module) -> None:
        """Drop the probes of a module that has been unmapped. None of its addresses may be written again."""

    @abstractmethod
    def remove(self) -> None:
        """Take every probe out, the loader's last, and report the calls that are still open as unfinished."""

    def clean_up(self) -> None:
        """Take out the engine's own code. This follows `remove`, once no thread can be in that code."""

    @abstractmethod
    def forked(self, space: Space, parent: Thread, is_exact: bool) -> "Probes | None":
        """Return the probes of a child that has just been given a copy of this space.

        Unless `is_exact`, probes may have come and gone while it was being copied. None says that the copy was made
        before there were any, so that the child must be instrumented itself.
        """

    @abstractmethod
    def add_thread(self, thread: Thread, parent: Thread | None) -> StopHooks:
        """Return the hooks for a thread that now runs in this space."""

    def end_process(self, process: Process) -> None:
        """Forget a process that has no traced thread left. It is still in the space's list."""


class Instrumenter(ABC):
    """Gives probes to an address space that has none: one that was attached to, or has just called exec."""

    # Whether `instrument` must be given a thread that is stopped.
    needs_stopped_thread = False
    # Whether its probes can be traps.
    uses_traps = True

    @abstractmethod
    def instrument(self, space: Space, stopped: Thread | None) -> Probes:
        """Return the probes for a space. Nothing is probed until `Probes.install`."""

    def prepare(self, modules: list[Module], probed: list[Module]) -> Steps:
        """Do the slow work that `Probes.install` will need for these modules. Some have functions to be `probed`.

        It may be cut short, so what no thread could wait for comes first.
        """
        return iter(())

    def stretches(self) -> dict[Thread, int]:
        """Return the threads that seem to be in a stretch of own code that is worth sampling, with its number."""
        return {}

    def wake_for_stretches(self, is_wanted: bool) -> bool:
        """Have the next stretch begin with a stop, if none has begun lately, or undo that. Say whether it will."""
        return True

    def scrub(self, space: Space, modules: list[Module]) -> None:
        """Take out whatever a process inherited from a parent that died before it could be told."""


class Targets(Protocol):
    """Does for an engine what concerns a whole process. Each method is given a thread of it that is stopped."""

    def on_hit(self, thread: Thread, hit: Hit) -> bool:
        """Act on the thread's hit of a watch from `lookup.watches`, and say whether that is still worth watching."""

    def give_up(self, thread: Thread, reason: str, holds: bool = False) -> None:
        """Let go of the process, with a warning that ends in "it" and this reason.

        If it `holds` the thread, that does not go on until all the others are free.
        """

    def begin_anew(self, thread: Thread) -> None:
        """Have the address space instrumented again. Its probes must have been taken out."""

    def catch_up(self, thread: Thread) -> None:
        """Probe the modules that are new. That keeps this thread from going on, but no other."""

    def mapped_modules(self, thread: Thread) -> ModuleMap:
        """Return the modules that are mapped now, whether or not the loader has announced them."""

    def find_modules(self, thread: Thread) -> None:
        """Bring the space's list of modules up to date, and probe nothing in them."""


class NoProbes(Probes):
    """Stands in for an engine's probes while a process is being attached to."""

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks

    def wants(self, watch: Watch) -> bool:
        return False

    def install(self, entries: dict[int, Entry], watched: dict[int, Watch], modules: list[Module]) -> None:
        raise AssertionError("a space must be instrumented before it is probed")

    def unwatch(self, address: int) -> None:
        pass

    def forget(self, module: Module) -> None:
        pass

    def remove(self) -> None:
        pass

    def forked(self, space: Space, parent: Thread, is_exact: bool) -> Probes:
        return self

    def add_thread(self, thread: Thread, parent: Thread | None) -> StopHooks:
        return StopHooks(thread, self._tasks)
