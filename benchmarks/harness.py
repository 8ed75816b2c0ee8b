"""Building the programs, running contenders in turn, and printing what they measured."""

import json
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

HERE = Path(__file__).resolve().parent
C2SYS = [sys.executable, "-m", "c2sys", "-q"]
TURNS = 40


def available(*tools: str, as_root: bool = False) -> bool:
    missing = [tool for tool in tools if not shutil.which(tool)] + ["root"] * (as_root and os.geteuid() != 0)
    if missing:
        print(f"\nLeft out, for want of {' and '.join(missing)}.")
    return not missing


def bpftrace(program: str, function: str, *options: str) -> list[str]:
    """It needs tracefs, which is mounted only in a namespace of its own."""
    script = (HERE / "same_report.bt").read_text().replace("PROGRAM:FUNCTION", f"{program}:{function}")
    mounting = 'mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing; exec "$@"'
    return ["unshare", "--mount", "sh", "-c", mounting, "sh", "bpftrace", *options, "-e", script]


class Bench:
    def __init__(self, folder: Path, rounds: int) -> None:
        self.folder, self._rounds = folder, rounds
        for name in ("load", "crowd", "pauses"):
            self.output(
                ["gcc", "-O2", "-pthread", "-I", HERE.parent / "tests/programs", HERE / f"{name}.c", "-o", name]
            )

    def output(self, command: list) -> str:
        words = list(map(str, command))
        return subprocess.run(words, cwd=self.folder, stdout=PIPE, stderr=STDOUT, text=True, check=True).stdout

    def round_time(self, command: list) -> float:
        """Microseconds for one round, as the program itself timed them."""
        return _round_time(self.output(command))

    def take_turns(self, load: list[int], prefixes: dict[str, list]) -> dict[str, float]:
        """The mean time of a round under each prefix. A shared machine changes its speed by a third within seconds,
        so all run side by side, and take turns of some milliseconds."""
        with ExitStack() as running:
            loads = {}
            for name, prefix in prefixes.items():
                words = list(map(str, [*prefix, "./load", *load, 0, "turns"]))
                streams = {"stdin": PIPE, "stdout": PIPE, "stderr": DEVNULL, "text": True}
                loads[name] = running.enter_context(subprocess.Popen(words, cwd=self.folder, **streams))
                loads[name].stdout.readline()
            turns = [{name: _turn(process) for name, process in loads.items()} for _ in range(TURNS)]
        return {name: statistics.mean(turn[name] for turn in turns) for name in prefixes}

    def wall_time(self, command: list) -> float:
        start = time.perf_counter()
        self.output(command)
        return 1000 * (time.perf_counter() - start)

    def function(self, *arguments: object) -> dict:
        self.output([*C2SYS, "--json", "report.json", *arguments])
        return self.last_function()

    def last_function(self) -> dict:
        return json.loads((self.folder / "report.json").read_text())["functions"][0]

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

    def compare(self, title: str, contenders: dict[str, Callable[[], float]]) -> dict[str, float]:
        """Interleaved, so that a change in the machine's mood reaches all of them alike."""
        rounds = self.repeat(title, lambda: {name: measure() for name, measure in contenders.items()})
        return {name: statistics.median(each[name] for each in rounds) for name in contenders}

    def repeat(self, title: str, measure: Callable[[], dict[str, float]]) -> list[dict[str, float]]:
        """Print the median and the range of each figure, and return every round."""
        rounds = [measure() for _ in range(self._rounds)]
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
    figure = f"{statistics.median(ratios):.3f}x ({min(ratios):.3f} to {max(ratios):.3f})"
    print(f"  {what.format(figure)}" + (f"; the goal is at most {goal}" if goal else ""))


def print_added(rounds: list[dict[str, float]], ours: str, peer: str, goal: str = "") -> None:
    ratios = [(each[ours] - each["untraced"]) / (each[peer] - each["untraced"]) for each in rounds]
    print_ratio(f"{ours} adds {{}} what {peer} adds", ratios, goal)
