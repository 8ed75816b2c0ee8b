"""Building the programs, running contenders in turn, and printing what they measured."""

import json
import math
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT
from typing import NamedTuple

from c2sys.report.warnings import INEXACT

HERE = Path(__file__).resolve().parent
C2SYS = [sys.executable, "-m", "c2sys", "-q"]
PTRACE = [*C2SYS, "--engine", "ptrace"]
TURNS = 40
# A measure that takes many seconds gets no more rounds than this.
MOST_LONG_ROUNDS = 3

Rounds = list[dict[str, float]]


class Goal(NamedTuple):
    """The bounds between which a median should lie."""

    text: str
    low: float = -math.inf
    high: float = math.inf

    def verdict(self, ratios: list[float]) -> str:
        return f"{self.text}: {'met' if self.low <= statistics.median(ratios) <= self.high else 'MISSED'}"


def available(*tools: str, as_root: bool = False) -> bool:
    missing = [tool for tool in tools if not shutil.which(tool)] + ["root"] * (as_root and os.geteuid() != 0)
    if missing:
        print(f"\nLeft out, for want of {' and '.join(missing)}.")
    return not missing


def has_bpftrace() -> bool:
    """Before 0.20 it ignores -p, and its uprobes land in every process that maps the file."""
    if not available("bpftrace", "unshare", as_root=True):
        return False
    version = re.search(r"(\d+)\.(\d+)", subprocess.check_output(["bpftrace", "--version"], text=True))
    is_new_enough = (int(version[1]), int(version[2])) >= (0, 20)
    if not is_new_enough:
        print("\nLeft out, for want of bpftrace 0.20 or later, which can keep its probes to one process.")
    return is_new_enough


def bpftrace(pid: int, function: str, name: str = "same_report.bt") -> tuple[list, str]:
    """Its command, and the sign that it has begun. It needs tracefs, which is mounted in a namespace of its own."""
    place = f"{os.readlink(f'/proc/{pid}/exe')}:{function}"
    script = (HERE / name).read_text().replace("PROGRAM:FUNCTION", place).replace("TARGET_PID", str(pid))
    mounting = 'mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing; exec "$@"'
    return ["unshare", "--mount", "sh", "-c", mounting, "sh", "bpftrace", "-p", pid, "-e", script], "probes in place"


def children_of(pid: int) -> list[int]:
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def load(calls: int, inside: int, outside: int) -> list:
    """The command of a program that makes so many calls in each turn."""
    return ["./load", calls, inside, outside, 0, "turns"]


def crowd(threads: int, calls: int) -> list:
    """The same, with the calls of a turn spread over threads. It tells CPU time."""
    return ["./crowd", 0, threads, calls // threads, "turns"]


class Bench:
    def __init__(self, folder: Path, rounds: int, kills: int, has_peers: bool = True) -> None:
        self.folder = folder
        self._rounds = rounds
        self.kills = kills
        self.has_peers = has_peers
        for name in ("load", "crowd", "pauses", "breeder", "deep"):
            self.output(
                ["gcc", "-O2", "-pthread", "-I", HERE.parent / "tests/programs", HERE / f"{name}.c", "-o", name]
            )

    def output(self, command: list, check: bool = True) -> str:
        words = list(map(str, command))
        return subprocess.run(words, cwd=self.folder, stdout=PIPE, stderr=STDOUT, text=True, check=check).stdout

    def round_time(self, command: list) -> float:
        """Microseconds for one round, as the program itself timed them."""
        return _round_time(self.output(command))

    def take_turns(self, command: list, prefixes: dict[str, list]) -> dict[str, float]:
        """The mean time of a round under each prefix."""
        return self.side_by_side({name: [*prefix, *command] for name, prefix in prefixes.items()})

    def side_by_side(self, commands: dict[str, list]) -> dict[str, float]:
        """A shared machine changes its speed by a third within seconds, so all take turns of some milliseconds."""
        with ExitStack() as running:
            programs = {name: running.enter_context(self._awaiting_turn(each)) for name, each in commands.items()}
            turns = [{name: _turn(process) for name, process in programs.items()} for _ in range(TURNS)]
        return {name: statistics.mean(turn[name] for turn in turns) for name in commands}

    def time_under_bpftrace(self, command: list, script: str = "same_report.bt") -> float:
        """It runs by itself, since its tracepoints would slow the others."""
        with self._awaiting_turn(command) as process, self.running(*bpftrace(process.pid, "target", script)):
            return statistics.mean(_turn(process) for _ in range(TURNS))

    @contextmanager
    def _awaiting_turn(self, command: list) -> Iterator[subprocess.Popen]:
        words = list(map(str, command))
        with subprocess.Popen(words, cwd=self.folder, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, text=True) as process:
            process.stdout.readline()
            yield process

    def wall_time(self, command: list, check: bool = True) -> float:
        start = time.perf_counter()
        self.output(command, check)
        return 1000 * (time.perf_counter() - start)

    def function(self, *arguments: object) -> dict:
        self.output([*C2SYS, "--json", "report.json", *arguments])
        return self.last_function()

    def last_function(self) -> dict:
        return json.loads((self.folder / "report.json").read_text())["functions"][0]

    def engine(self, name: str) -> str:
        """Name a report's engine, with the warnings that say it did not see everything, or not by itself."""
        report = json.loads((self.folder / name).read_text())
        (self.folder / name).unlink()
        if not any(entry["syscall_count"] or entry.get("calls") for entry in report["functions"] or [report["survey"]]):
            raise RuntimeError("c2sys saw no call and no syscall")
        doubts = {each["code"] for each in report["warnings"]} & {*INEXACT, "fallback", "untraced"}
        return ", ".join([report["runs"][0]["engine"], *sorted(doubts)])

    @contextmanager
    def running(self, command: list, sign: str, end: int = signal.SIGINT) -> Iterator[subprocess.Popen]:
        """Inside the block, the command has printed its sign."""
        words = list(map(str, command))
        with subprocess.Popen(words, cwd=self.folder, stdin=PIPE, stdout=PIPE, stderr=STDOUT, text=True) as process:
            try:
                if not any(sign in line for line in process.stdout):
                    raise RuntimeError(f"{words[0]} never printed {sign}")
                yield process
            finally:
                process.send_signal(end)
                subprocess.run(["cat"], stdin=process.stdout, stdout=DEVNULL, check=True)

    def start_time(self, command: list, sign: str, end: int = signal.SIGINT) -> float:
        start = time.perf_counter()
        with self.running(command, sign, end):
            return 1000 * (time.perf_counter() - start)

    def compare(self, title: str, contenders: dict[str, Callable[[], float]], is_long: bool = False) -> Rounds:
        """Interleaved, so that a change in the machine's mood reaches all of them alike."""
        return self.repeat(title, lambda: {name: measure() for name, measure in contenders.items()}, is_long)

    def repeat(self, title: str, measure: Callable[[], dict[str, float]], is_long: bool = False) -> Rounds:
        """Print the median and the range of each figure, and return every round."""
        rounds = [measure() for _ in range(min(self._rounds, MOST_LONG_ROUNDS) if is_long else self._rounds)]
        print(f"\n{title}")
        for name in rounds[0]:
            values = sorted(each[name] for each in rounds)
            print(f"  {name:<24}{statistics.median(values):>12.2f}   ({values[0]:.2f} to {values[-1]:.2f})", flush=True)
        return rounds


def _round_time(output: str) -> float:
    return int(re.search(r"ns_per_round (\d+)", output)[1]) / 1000


def _turn(process: subprocess.Popen) -> float:
    print(file=process.stdin, flush=True)
    return _round_time(process.stdout.readline())


def print_ratio(what: str, ratios: list[float], goal: str = "") -> None:
    """`what` has a place for the median."""
    print(f"  {what.format(spread(ratios))}" + (f"; the goal is {goal}" if goal else ""))


def print_table(title: str, table: list[tuple[str, ...]]) -> None:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    print(f"\n{title}")
    for cells in table:
        print("  " + "  ".join(map(str.ljust, cells, widths)).rstrip(), flush=True)


def spread(ratios: list[float]) -> str:
    return f"{statistics.median(ratios):.3f}x ({min(ratios):.3f} to {max(ratios):.3f})"


def ratios_of(rounds: list[dict[str, float]], ours: str, peer: str) -> list[float]:
    return [each[ours] / each[peer] for each in rounds]


def added_ratios(rounds: Rounds, ours: str, peer: str) -> list[float]:
    return [(each[ours] - each["untraced"]) / (each[peer] - each["untraced"]) for each in rounds]


def print_added(rounds: list[dict[str, float]], ours: str, peer: str, goal: str = "") -> None:
    print_ratio(f"{ours} adds {{}} what {peer} adds", added_ratios(rounds, ours, peer), goal)
