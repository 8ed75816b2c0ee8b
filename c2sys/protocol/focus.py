"""What of a test's syscalls counts, as the pytest plugin tells the tracer, and the tally that comes back."""

from dataclasses import dataclass, field
from typing import NamedTuple

from c2sys.report.sums import SyscallCount

# A syscall, and the Python frames that made it, the outermost first. Each has a name, a file and a line.
Origin = tuple[str, tuple[tuple[str, str | None, int | None], ...]]
# Which test imports a module depends on those before it. So of an import's syscalls, a tally has only the weighty ones.
IMPORTING = "py:importlib._bootstrap"
OF_IMPORTS = frozenset(("fsync", "fdatasync", "sync", "syncfs", "connect", "unlink", "unlinkat"))


class Focus(NamedTuple):
    """Leaves out the syscalls that pytest and its kin make in the middle of a test. It travels in a mark, as JSON."""

    # The address of the thread's PyThreadState, and those of the code objects at which the test's frames end.
    thread_state: int
    boundaries: list[int]
    # A syscall is left out if the names of those frames, with " > " between them, hold one of these.
    left_out: list[str]
    # For a tally: the syscalls to count, and the address of a word that is 0 while they count.
    syscalls: str | None = None
    gate: int = 0


@dataclass
class Tallied:
    """Holds the syscalls that a tally has counted."""

    syscalls: dict[str, SyscallCount] = field(default_factory=dict)
    origins: dict[Origin, SyscallCount] = field(default_factory=dict)
    elapsed_ns: int = 0
    # How many of its reads were of a pipe or a socket, whose data comes in as many pieces as timing has it.
    peer_reads: int = 0
    has_spawned: bool = False
    # Why some of the syscalls may be missing.
    gap: str | None = None

    def absorb(self, later: "Tallied") -> None:
        for name, row in later.syscalls.items():
            self.syscalls.setdefault(name, SyscallCount()).absorb(row, row.count)
        for origin, row in later.origins.items():
            self.origins.setdefault(origin, SyscallCount()).absorb(row, row.count)
        self.elapsed_ns += later.elapsed_ns
        self.peer_reads += later.peer_reads
        self.has_spawned |= later.has_spawned
        self.gap = self.gap or later.gap
