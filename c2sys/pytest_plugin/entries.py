"""What a test's entry leaves out, so that it is the same in every run, and the entry itself."""

import sys
from collections.abc import Iterable
from functools import lru_cache

from c2sys.protocol.focus import IMPORTING, Focus, Origin, Tallied
from c2sys.report.model import Function, StackRow
from c2sys.report.sums import SyscallCount
from c2sys.report.tally import FunctionTally

_OF_THE_ALLOCATOR = "brk,mmap,munmap,mremap,mprotect,madvise,mbind,sysinfo"
_OF_TIMING = (
    "futex,sched_yield,poll,ppoll,select,pselect6,epoll_ctl,epoll_wait,epoll_pwait,epoll_pwait2,nanosleep,"
    "clock_nanosleep,wait4,waitid,restart_syscall,rt_sigreturn,clock_gettime,gettimeofday,time"
)
# The C library and the standard library make these when something is first used, or for each line that is logged.
_OF_FIRST_USES = "getpid,gettid,getrandom,uname,rt_sigaction,rt_sigprocmask"
COUNTED = f"!{_OF_THE_ALLOCATOR},{_OF_TIMING},{_OF_FIRST_USES}"

# Frames whose syscalls depend on which tests came before, or on pytest's options, by the start of their names.
_UNSTEADY = [
    "py:importlib._bootstrap._find_and_load",
    "py:importlib._bootstrap._find_spec",
    "py:importlib._bootstrap._exec",
    "py:importlib._bootstrap_external.",
    "py:importlib.metadata.",
    "py:linecache.",
    "py:mimetypes.init",
    "py:platform.",
    "py:sysconfig.",
    "py:zoneinfo.",
    "py:uuid.uuid1",
    "py:uuid.getnode",
    "py:tempfile._get_default_tempdir",
    "py:subprocess._cleanup",
    "py:concurrent.futures.thread.ThreadPoolExecutor._adjust_thread_count",
    "py:concurrent.futures.process.ProcessPoolExecutor._adjust_process_count",
    "py:multiprocessing.resource_tracker.ResourceTracker.",
    "py:multiprocessing.forkserver.ForkServer.ensure_running",
    "py:multiprocessing.heap.",
    "py:multiprocessing.pool.Pool._terminate_pool",
    "py:multiprocessing.util.get_temp_dir",
    "py:asyncio.selector_events.BaseSelectorEventLoop._read_from_self",
    "py:asyncio.selector_events.BaseSelectorEventLoop._write_to_self",
    "py:asyncio.base_events.BaseEventLoop._run_once > py:logging.",
    "py:_pytest.assertion.",
    "py:_pytest.capture.",
    "py:_pytest.logging.",
    "py:_pytest.tmpdir.",
    "py:c2sys.",
]
# Another task than an async test's own has these at the start of its stack.
_OF_THE_RUNNER = ("py:_pytest.", "py:pluggy.")
# The rows of stacks that are saved for a test, and for a suite, whose report must stay small enough to be loaded.
_MOST_STACKS, _MOST_IN_SUITE = 200, 400_000

# A syscall, and the functions through which a test made it. Those of the standard library serve every purpose, and are
# left out.
Path = tuple[str, tuple[str, ...]]


def steady(focus: Focus) -> Focus:
    return focus._replace(left_out=focus.left_out + _UNSTEADY, syscalls=COUNTED)


def path_of(origin: Origin) -> Path:
    return origin[0], tuple([name for name, _, _ in origin[1] if _is_own(name)][1:])


@lru_cache(10_000)
def _is_own(name: str) -> bool:
    package = name.removeprefix("py:").partition(".")[0]
    return package not in sys.stdlib_module_names and not name.startswith(_OF_THE_RUNNER)


def with_lines(origin: Origin, count: int) -> StackRow:
    frames = [frame for frame in origin[1] if not frame[0].startswith((*_OF_THE_RUNNER, IMPORTING))]
    sources = [[f"{file.rpartition('/')[2]}:{line}"] if file and line else [] for _, file, line in frames]
    return StackRow([name for name, _, _ in frames] or ["an unknown place"], origin[0], count, 0, sources)


def entry_of(name: str, tallied: Tallied, has_passed: bool, pid: int, tests: int = 1) -> Function:
    """Make the entry of a test, as one call. One that has not passed may have ended early, and so is `unwound`."""
    sums = FunctionTally(name)
    sums.causes = sums.slowest = None
    count = sums.add_calls(tallied.syscalls, "returned" if has_passed else "unwound", 1)
    sums.add_caller((0, pid, pid), "pytest", "pytest", 1, count)
    sums.add_latency(tallied.elapsed_ns)
    entry = sums.finish()
    entry.stacks = _stacks(name, tallied.origins.items(), min(_MOST_STACKS, _MOST_IN_SUITE // max(tests, 1)))
    return entry


def _stacks(name: str, origins: Iterable[tuple[Origin, SyscallCount]], most: int) -> list[StackRow]:
    """These have no lines, which would change with every edit."""
    rows: dict[Path, StackRow] = {}
    for origin, counted in origins:
        syscall, functions = path = path_of(origin)
        row = rows.setdefault(path, StackRow([name, *functions], syscall, 0, 0))
        row.count += counted.count
        row.time_ns += counted.time_ns
    ranked = sorted(rows.values(), key=lambda row: -row.count)
    rest = ranked[most:]
    other = StackRow(None, None, sum(row.count for row in rest), sum(row.time_ns for row in rest), other=True)
    return ranked[:most] + [other] * bool(rest)
