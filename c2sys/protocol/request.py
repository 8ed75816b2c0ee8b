"""What the front process asks of the tracer."""

import enum
from dataclasses import dataclass

# What a tracer prepares for, in place of an engine, when it is to serve blocks.
BLOCK = "block"
# No process has this descriptor. A block's marks are syscalls on it.
MARK_DESCRIPTOR = -0xC25
# Before the kind of a mark, it says that no more will follow.
LAST = "last "


class Mode(enum.Enum):
    """What a run is about."""

    CALLS = enum.auto()  # The calls of the FUNCs, with or without a profile of them.
    SURVEY = enum.auto()  # Every syscall, by the functions that cause it.
    PROFILE = enum.auto()  # CPU samples alone, which need no tracer and stop nothing.


@dataclass(frozen=True)
class Request:
    """The first message to the tracer: what to trace, and which events to send back."""

    functions: tuple[str, ...]
    pids: tuple[int, ...] = ()
    # The one pid is a launcher that is about to become the command.
    is_command: bool = False
    # Whether to go on after the command has ended, for as long as its descendants do.
    outlasts_command: bool = False
    # Threads of a target that work for c2sys, and whose calls are not counted; at most two.
    own_threads: tuple[int, ...] = ()
    # For a block, which the one FUNC then names: the only thread to trace.
    thread: int | None = None
    children: bool = False
    follow: bool = True
    duration_ns: int | None = None
    count: int | None = None
    syscalls: str | None = None
    # The globs of -P.
    paths: tuple[str, ...] = ()
    label: str | None = None
    label_mask: str | None = None
    # The FUNCs at whose return each call ends, in place of its own.
    until: tuple[str, ...] = ()
    spawned: bool = False
    debuginfod: bool = False
    tree: bool = False
    files: bool = False
    # An engine's name, or "auto" if the tracer is to choose for each address space.
    engine: str = "ptrace"
    overhead: float | None = None
    interval_ns: int | None = None
    # How many of each function's slowest calls to keep, and whether to keep as many of each interval.
    slowest: int = 0
    top: bool = False
    # Whether the tracer sends its log of decisions.
    debug: bool = False

    # Which events the front process wants as they happen.
    lines: bool = False
    min_syscalls: int = 1
    min_latency_ns: int = 0
    verbose: bool = False
    failed_only: bool = False
    flow: bool = False
    timeline: bool = False
    windows: bool = False

    mode: Mode = Mode.CALLS

    @property
    def all_functions(self) -> tuple[str, ...]:
        return (*self.functions, *self.until)

    @property
    def stops_every_call(self) -> bool:
        """Whether the ptrace engine has the whole run, and not just the programs that can have no other."""
        return self.engine == "ptrace"

    @property
    def wants_every_call(self) -> bool:
        """Whether sums will not do. Those of several processes could pass -n, and stacks cannot be cut down."""
        return self.timeline or (self.tree and self.count is not None)

    @property
    def keeps_slowest(self) -> bool:
        return self.mode is Mode.CALLS and self.slowest > 0

    @property
    def explains_time(self) -> bool:
        """Whether slow syscalls and long stretches get stacks. A first walk would take longer than most blocks."""
        return self.mode is Mode.SURVEY or (self.keeps_slowest and (self.tree or not self.thread))

    def shows(self, syscall_count: int, latency_ns: int) -> bool:
        """Whether such a call gets a line."""
        return self.lines and syscall_count >= self.min_syscalls and latency_ns >= self.min_latency_ns
