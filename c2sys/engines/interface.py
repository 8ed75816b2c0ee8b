"""What an engine is given, and what the tracer asks of it. `tracee/probing.py` has its part in each process."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from c2sys.arch import cpu
from c2sys.engines.capture import Capture
from c2sys.protocol.journal import Journal
from c2sys.protocol.request import Request
from c2sys.records import Call, Needs, Sink
from c2sys.report.warnings import Warnings
from c2sys.tracee.jobs import Steps
from c2sys.tracee.probing import Instrumenter, Targets
from c2sys.tracee.sigtrap import SigtrapGuard
from c2sys.tracee.tasks import Tasks


class Recording(Sink):
    """Takes an engine's records, and says which records are wanted."""

    needs: Needs
    # With -n, how many more calls are wanted.
    calls_left: int | None
    # How many programs each engine has traced, by its name.
    engines: Counter[str]
    # How many lines and other live events have had to be dropped since the front process was last told.
    dropped_events = 0


class Run(NamedTuple):
    """Holds what an engine has to work with."""

    request: Request
    sink: Recording
    warnings: Warnings
    journal: Journal
    # The names of the blocks that have begun.
    blocks: list[str]
    tasks: Tasks
    sigtrap: SigtrapGuard
    targets: Targets
    capture: Capture
    # Says whether a frame of this name is of a function of --until.
    is_end: Callable[[str], bool]


class Engine(Instrumenter):
    """Captures calls and syscalls in its own way, and sends them as records. `engine.py` exports it as `ENGINE`."""

    # Whether it can sample long stretches of own code.
    takes_samples = True

    def __init__(self, run: Run) -> None:
        self.run = run

    @staticmethod
    def warm_up() -> None:
        """Do what is slow and needs no request, while the front process is still starting."""
        cpu.instructions.effect(cpu.trap, 0)  # The first use loads the disassembler.

    @abstractmethod
    def open_calls(self) -> Iterator[Call]:
        """Return the calls that are running now, for an interim report."""

    @abstractmethod
    def drain(self) -> Steps:
        """Deliver every call that has ended, and every warning that is waiting."""

    @property
    def deadline(self) -> int | None:
        """Say when `tick` is next needed, if ever."""
        return None

    def tick(self, now: int) -> None:
        """Do what is due. This is called often, and by `deadline` at the latest."""

    def forget_slowest(self) -> None:
        """Send the slowest calls from now on, however slow the earlier ones were."""

    def close(self) -> None:
        """Give back what the engine holds in the kernel. Every target has been let go."""
