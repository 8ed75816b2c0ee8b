"""What the pytest plugin adds to a test, and to each of its syscalls."""

import re
import statistics
import sys
from functools import partial

from benchmarks.harness import Bench, Goal, print_table

SUITE = """
import os, pytest

@pytest.mark.parametrize("number", range({tests}))
def test_it(number):
    for _ in range({syscalls}):
        os.getppid()
"""
# It times the tests but for the first, which waits for the tracer to start.
CONFTEST = """
import time, pytest

starts = []

def pytest_addoption(parser):
    parser.addoption("--marked", action="store_true")

def pytest_collection_modifyitems(config, items):
    for item in items if config.option.marked else ():
        item.add_marker(pytest.mark.syscall_budget("fsync=0"))

def pytest_runtest_logstart():
    starts.append(time.perf_counter())

def pytest_terminal_summary():
    print("ms_per_test", 1000 * (starts[-1] - starts[1]) / (len(starts) - 2))
"""
WAYS = {
    "untraced": [],
    "--syscall-report": ["--syscall-report=tests.json"],
    "--syscall-baseline": ["--syscall-baseline=tests.json", "--syscall-max-growth=0"],
    "the marker": ["--marked"],
}
FEW, MANY = 5, 1005
GOAL = Goal("at most 10 ms", high=10)


def _time(bench: Bench, arguments: list[str]) -> float:
    output = bench.output([sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments, "test_it.py"])
    return float(re.search(r"ms_per_test (\S+)", output)[1])


def _added(bench: Bench, tests: int, syscalls: int) -> dict[str, list[float]]:
    (bench.folder / "test_it.py").write_text(SUITE.format(tests=tests, syscalls=syscalls))
    contenders = {way: partial(_time, bench, arguments) for way, arguments in WAYS.items()}
    rounds = bench.compare(f"A test of {syscalls} syscalls, ms", contenders, is_long=True)
    return {way: [each[way] - each["untraced"] for each in rounds] for way in WAYS if way != "untraced"}


def run(bench: Bench) -> None:
    (bench.folder / "conftest.py").write_text(CONFTEST)
    few, many = _added(bench, 200, FEW), _added(bench, 12, MANY)
    lines = []
    for way, added in few.items():
        per_syscall = 1000 * (statistics.median(many[way]) - statistics.median(added)) / (MANY - FEW)
        lines.append((way, f"{statistics.median(added):.1f} ms", GOAL.verdict(added), f"{per_syscall:.0f} us"))
    print_table("What the plugin adds", [("with", "to a test", "goal", "to a syscall"), *lines])
