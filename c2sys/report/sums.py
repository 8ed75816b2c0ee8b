"""The sums that a function's tally and a survey's have in common: by syscall, by stack, by thread and by command."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from c2sys.report.model import CommandRow, StackRow, SyscallTotal, ThreadRow
from c2sys.report.table import CAPS, ROOM, Key, Table
from c2sys.syscalls.results import LARGEST_ERRNO, MOVES_BYTES, MOVES_UNKNOWN_BYTES, errno_name

SOURCES_PER_FRAME = COMMANDS_PER_STACK = 8
_STACKS_PER_SYSCALL = 5
# In place of the name of an error that an engine had no room to tell apart.
OTHER_ERRORS = "other"

StackKey = tuple[tuple[str, ...], str]
ThreadKey = tuple[int, int, int]


def commonest_first(counts: Mapping[str, int]) -> dict[str, int]:
    return dict(sorted(((name, count) for name, count in counts.items() if count), key=lambda row: (-row[1], row[0])))


def describe_syscalls(syscalls: Mapping[str, int]) -> str:
    return ", ".join(name if count == 1 else f"{name} {count}" for name, count in commonest_first(syscalls).items())


def add_counts(sums: dict[str, int], counts: Mapping[str, int]) -> None:
    for name, count in counts.items():
        sums[name] = sums.get(name, 0) + count


class SyscallCount:
    """How often one call made one kind of syscall, how long those took, and what came of them.

    `errnos` splits `errors` by `results.errno_name`. `bytes` sums the results of the syscalls in `MOVES_BYTES`.
    """

    __slots__ = ("bytes", "count", "errnos", "errors", "idle_ns", "time_ns", "wait_ns")

    def __init__(self, count: int = 0, errors: int = 0, time_ns: int = 0) -> None:
        self.count, self.errors, self.time_ns = count, errors, time_ns
        self.bytes = self.wait_ns = self.idle_ns = 0
        self.errnos: dict[str, int] = {}

    def add_result(self, name: str, result: int, count: int = 1) -> None:
        """Note that so many syscalls of this name have returned this. With a count of -1, take that back."""
        if -LARGEST_ERRNO <= result < 0:
            self.errors += count
            add_counts(self.errnos, {errno_name(-result): count})
        elif name in MOVES_BYTES:
            self.bytes += result * count

    def absorb(self, other: "SyscallCount | SyscallTotal", count: int) -> None:
        self.count += count
        self.errors += other.errors
        self.time_ns += other.time_ns
        self.wait_ns += other.wait_ns
        self.idle_ns += other.idle_ns
        self.bytes += other.bytes or 0
        if other.errnos:
            add_counts(self.errnos, other.errnos)


class SyscallTotals:
    """The row of each kind of syscall."""

    def __init__(self) -> None:
        self._rows: dict[str, SyscallCount] = {}
        self._most_per_call: dict[str, int] = {}
        # A report from before errors had names, and bytes were counted, leaves both unknown in a merge.
        self._knows_results = True

    def __bool__(self) -> bool:
        return bool(self._rows)

    @property
    def counts(self) -> dict[str, int]:
        return {name: row.count for name, row in self._rows.items()}

    @property
    def times(self) -> dict[str, int]:
        return {name: row.time_ns for name, row in self._rows.items()}

    def row(self, name: str) -> SyscallCount:
        return self._rows.get(name) or self._rows.setdefault(name, SyscallCount())

    def add(self, name: str, row: SyscallCount | SyscallTotal, count: int, most_per_call: int) -> None:
        self.row(name).absorb(row, count)
        if most_per_call > self._most_per_call.get(name, 0):
            self._most_per_call[name] = most_per_call

    def absorb(self, rows: dict[str, SyscallTotal]) -> None:
        for name, row in rows.items():
            self.add(name, row, row.count, row.max_per_call)
            self._knows_results &= row.errnos is not None

    def finish(self) -> dict[str, SyscallTotal]:
        return {name: self._total(name, self._rows[name]) for name in commonest_first(self.counts)}

    def _total(self, name: str, row: SyscallCount) -> SyscallTotal:
        total = SyscallTotal(row.count, row.errors, row.time_ns, self._most_per_call.get(name, 0))
        total.wait_ns, total.idle_ns = row.wait_ns, row.idle_ns
        if self._knows_results:
            named = {error: count for error, count in row.errnos.items() if error != OTHER_ERRORS}
            total.errnos = commonest_first(named | {OTHER_ERRORS: max(row.errors - sum(named.values()), 0)})
            total.bytes = None if name in MOVES_UNKNOWN_BYTES else row.bytes
        return total


class Share:
    """The calls that have something in common, and their syscalls."""

    __slots__ = ("calls", "name", "syscall_count", "wall_ns")

    def __init__(self) -> None:
        self.calls = self.syscall_count = self.wall_ns = 0
        self.name = ""

    @property
    def weight(self) -> tuple[int, int]:
        return self.syscall_count, self.calls

    def absorb(self, other: "Share") -> None:
        self.calls += other.calls
        self.syscall_count += other.syscall_count
        self.wall_ns += other.wall_ns


class Shares(Table[Key, Share]):
    """Calls and syscalls by thread, by command or by pattern."""

    def __init__(self, what: str, room: int) -> None:
        super().__init__(CAPS[what], Share, room)

    def add(self, key: Key | None, calls: int, syscall_count: int) -> Share:
        row = self.row(key)
        row.calls += calls
        row.syscall_count += syscall_count
        return row

    def by_calls(self) -> list[tuple[Key | None, Share]]:
        return self.ranked(lambda row: row.calls)


class CallerTally:
    """Who made the syscalls: the tables by thread and by command."""

    def __init__(self, room: int) -> None:
        self.threads: Shares[ThreadKey] = Shares("threads", room)
        self.commands: Shares[str] = Shares("commands", room)

    def add_caller(self, key: ThreadKey, name: str, command: str, calls: int, syscall_count: int) -> None:
        self._add_thread(key, name, calls, syscall_count)
        self.commands.add(command, calls, syscall_count)

    def _add_thread(self, key: ThreadKey | None, name: str | None, calls: int, syscall_count: int) -> None:
        row = self.threads.add(key, calls, syscall_count)
        row.name = name or row.name

    def absorb_callers(self, threads: list[ThreadRow], commands: list[CommandRow], first_run: int) -> None:
        for row in threads:
            key = None if row.other else ((row.run or 0) + first_run, row.pid or 0, row.tid or 0)
            self._add_thread(key, row.name, row.calls, row.syscall_count)
        for command in commands:
            self.commands.add(command.name, command.calls, command.syscall_count)

    def thread_rows(self) -> list[ThreadRow]:
        return [
            ThreadRow(*key, row.name, row.calls, row.syscall_count)
            if key
            else ThreadRow(None, None, None, None, row.calls, row.syscall_count, other=True)
            for key, row in self.threads.by_calls()
        ]

    def command_rows(self) -> list[CommandRow]:
        return [CommandRow(name, row.calls, row.syscall_count, name is None) for name, row in self.commands.by_calls()]


class Cost:
    """How many syscalls or samples one place had, and their time. `wait_ns` is the part that was spent waiting."""

    __slots__ = ("commands", "count", "idle_ns", "sources", "time_ns", "wait_ns")

    def __init__(self) -> None:
        self.count = self.time_ns = self.wait_ns = self.idle_ns = 0
        self.sources: list[set[str]] | None = None
        self.commands: tuple[str, ...] = ()

    @property
    def weight(self) -> tuple[int, int]:
        return self.count, 0

    def add(self, count: int, time_ns: int, wait_ns: int) -> None:
        self.count += count
        self.time_ns += time_ns
        self.wait_ns += wait_ns

    def absorb(self, other: "Cost | StackRow") -> None:
        self.add(other.count, other.time_ns, other.wait_ns)
        self.idle_ns += other.idle_ns
        for command in other.commands or ():
            self.add_command(command)

    def add_command(self, name: str) -> None:
        """Keep the first names by the alphabet, so that the order of a merge does not matter."""
        if name and name not in self.commands:
            self.commands = tuple(sorted((*self.commands, name))[:COMMANDS_PER_STACK])

    def add_sources(self, sources: list[list[str]], frames: int) -> None:
        self.sources = self.sources or [set() for _ in range(frames)]
        for known, lines in zip(self.sources, sources, strict=False):
            known.update(lines)

    def listed_sources(self) -> list[list[str]] | None:
        sources = [sorted(lines)[:SOURCES_PER_FRAME] for lines in self.sources or ()]
        return sources if any(sources) else None


class Costs(Table[Key, Cost]):
    """Syscalls or samples by the place that they came from."""

    def add(self, key: Key | None, count: int, time_ns: int = 0, wait_ns: int = 0) -> None:
        self.row(key).add(count, time_ns, wait_ns)


class Stacks(Costs[StackKey]):
    """Syscalls by their call path and their kind."""

    def __init__(self, room: int = ROOM, keeps_slow: bool = False) -> None:
        super().__init__(CAPS["stacks"], Cost, room, (lambda row: row.time_ns) if keeps_slow else None)

    def _favoured(self) -> set[StackKey]:
        """A survey keeps some paths of each kind of syscall too: a rare one is what breaks a budget."""
        if self.time_of is None or len(self.rows) <= self.cap:
            return set()
        by_syscall: dict[str, list[StackKey]] = defaultdict(list)
        for key in sorted(self.rows, key=lambda key: -self.rows[key].count):
            by_syscall[key[1]].append(key)
        few = [key for keys in reversed(by_syscall.values()) for key in keys[:_STACKS_PER_SYSCALL]]
        return super()._favoured().union(few[: self.cap // 4])

    def add_sources(self, key: StackKey, sources: list[list[str]]) -> None:
        if row := self.rows.get(key):
            row.add_sources(sources, len(key[0]))

    def absorb_rows(self, rows: Iterable[StackRow]) -> None:
        for row in rows:
            key = (tuple(row.frames), row.syscall) if row.frames and row.syscall else None
            self.row(key).absorb(row)
            if key and row.sources:
                self.add_sources(key, row.sources)

    def finish(self) -> list[StackRow]:
        return [_stack_row(key, row) for key, row in self.ranked()]


def _stack_row(key: StackKey | None, row: Cost) -> StackRow:
    if key is None:
        return StackRow(None, None, row.count, row.time_ns, None, row.wait_ns, row.idle_ns, other=True)
    costs = (row.count, row.time_ns, row.listed_sources(), row.wait_ns, row.idle_ns)
    return StackRow(list(key[0]), key[1], *costs, commands=list(row.commands) or None)
