"""The saved entries of a suite, and which syscalls a test may have taken over from another that ran before it then."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from c2sys.base.text import from_system
from c2sys.errors import ReportError
from c2sys.pytest_plugin.entries import COUNTED, Path
from c2sys.report.merge import counted_syscalls
from c2sys.report.model import Caveat, Run, StackRow, SyscallTotal, ThreadRow
from c2sys.report.warnings import Code
from c2sys.session.loading import load_part
from c2sys.syscalls.selection import parse_selection

# What it takes to find a file and read it.
_READING = parse_selection(
    "open,openat,read,pread64,close,lseek,ioctl,fcntl,%%stat,access,faccessat,faccessat2,readlink,readlinkat,"
    "getdents64,getcwd"
)


@dataclass
class _SavedEntry:
    """Has the keys of an entry that are read. To decode its histograms would take longer than most tests."""

    name: str
    calls: int
    outcomes: dict[str, int]
    syscalls: dict[str, SyscallTotal]
    threads: list[ThreadRow]
    stacks: list[StackRow] | None = None


@dataclass
class _SavedReport:
    """Has the keys of a report that are read."""

    runs: list[Run]
    warnings: list[Caveat]
    functions: list[_SavedEntry]


@dataclass(eq=False, slots=True)
class Known:
    """Holds what one test did in the baseline. A process's tests are saved in the order in which they ran."""

    name: str
    has_passed: bool
    syscalls: dict[str, int]
    paths: dict[Path, int]
    process: object
    position: int

    def came_before(self, other: "Known") -> bool:
        return self.process == other.process and self.position < other.position


class Baseline:
    """Knows each test of a saved report, and which tests have run in this process."""

    def __init__(self, path: str) -> None:
        saved = load_part(path, _SavedReport)
        if not saved.runs or counted_syscalls(saved.runs) != parse_selection(COUNTED):
            problem = "it has counted other syscalls than this version's --syscall-report does"
            raise ReportError(f"cannot compare with {from_system(path)}: {problem}; record it again with that")
        self.tests = {entry.name: _known(entry, position) for position, entry in enumerate(saved.functions)}
        # The tests that have used other threads or processes.
        self.spawning = {caveat.function for caveat in saved.warnings if caveat.code == Code.SPAWNED.value}
        # How many tests this run has. Collecting fewer imports fewer modules.
        self.collected = 0
        self._ran: set[str] = set()
        # The functions that have made syscalls in those.
        self._seen: set[str] = set()

    def note_run(self, name: str, paths: Iterable[Path]) -> None:
        self._ran.add(name)
        self._seen.update(frame for _, frames in paths for frame in frames)

    def taken_over(self, test: Known, paths: Iterable[Path]) -> set[Path]:
        """Return the paths that seem to fill a cache which, in the baseline, an earlier test had filled.

        There are none if the same tests have run before it now.
        """
        skipped, has_intruder = self._disorder(test)
        if not (skipped or has_intruder):
            return set()
        return {
            path
            for path in paths
            if self._runs_once(path, skipped) or self._reads_for_others(path, test, None if has_intruder else skipped)
        }

    def has_same_imports(self, test: Known) -> bool:
        """Say whether unchanged code would have imported the same modules before the test as it had then."""
        return self.collected >= len(self.tests) and not any(self._disorder(test))

    def _disorder(self, test: Known) -> tuple[set[Known], bool]:
        """Return the tests that ran before it only then, and whether any has run before it only now."""
        skipped = {each for each in self.tests.values() if each.came_before(test) and each.name not in self._ran}
        return skipped, any(not self.tests[name].came_before(test) for name in self._ran & self.tests.keys())

    def _runs_once(self, path: Path, skipped: set[Known]) -> bool:
        """Say whether a function on the path made syscalls in one test of a process at most, and now is its turn."""
        for function in set(path[1]) - self._seen:
            makers = self._makers.get(function, {})
            is_once = max(Counter(each.process for each in makers).values(), default=0) == 1
            if is_once and any(path[0] in makers[each] for each in skipped & makers.keys()):
                return True
        return False

    def _reads_for_others(self, path: Path, test: Known, among: set[Known] | None) -> bool:
        """Say whether a function reads a file as it did for earlier tests alone. A cache with many keys does that."""
        functions = path[1]
        if path[0] not in _READING or not functions:
            return False
        makers = {each for each, kinds in self._makers.get(functions[-1], {}).items() if path[0] in kinds}
        return test not in makers and any(each.came_before(test) for each in makers & (among or makers))

    @cached_property
    def _makers(self) -> dict[str, dict[Known, set[str]]]:
        """For each function, the kinds of syscall that it made in each test."""
        makers: dict[str, dict[Known, set[str]]] = defaultdict(lambda: defaultdict(set))
        for test in self.tests.values():
            for path in test.paths:
                for function in path[1]:
                    makers[function][test].add(path[0])
        return makers


def _known(entry: _SavedEntry, position: int) -> Known:
    """In a merge of several runs, a test may make as many syscalls of each kind as it did in any."""
    paths = {
        (sys.intern(row.syscall), tuple(map(sys.intern, row.frames[1:]))): row.count // max(entry.calls, 1)
        for row in entry.stacks or ()
        if row.frames and row.syscall
    }
    syscalls = {name: row.max_per_call for name, row in entry.syscalls.items()}
    process = next(((row.run, row.pid) for row in entry.threads), None)
    return Known(entry.name, bool(entry.outcomes.get("returned")), syscalls, paths, process, position)
