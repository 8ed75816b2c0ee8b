"""The ptrace engine beside strace and ltrace."""

import json
import re
from functools import partial
from pathlib import Path

from benchmarks.harness import PTRACE, Bench, available, load, print_added

TRACE = [*PTRACE, "target", "--"]
STRACE = ["strace", "-f", "-c", "-o", "/dev/null"]
LTRACE = ["ltrace", "-x", "target", "-L", "-o", "/dev/null"]


def race(bench: Bench, title: str, command: list, prefixes: dict[str, list]) -> list[dict[str, float]]:
    return bench.repeat(f"{title}, us per round", partial(bench.take_turns, command, {"untraced": [], **prefixes}))


def run(bench: Bench) -> None:
    if available("strace"):
        both = {"c2sys": TRACE, "strace -f -c": STRACE}
        print_added(race(bench, "7 syscalls in the function, 100 outside", load(10, 7, 100), both), *both, "0.125x")
        print_added(race(bench, "7 in the function, none outside", load(100, 7, 0), both), *both, "1.3x")
    if available("ltrace"):
        both = {"c2sys": TRACE, "ltrace -x": LTRACE}
        print_added(race(bench, "A function with no syscalls", load(300, 0, 0), both), *both, "0.4x")
    race(bench, "The function is never called", load(500, 7, 100), {"c2sys": [*PTRACE, "libc:fsync", "--"]})
    trees = {"c2sys --tree": [*PTRACE, "--tree", *TRACE[-2:]], "c2sys": TRACE}
    print_added(race(bench, "The call tree", load(100, 7, 0), trees), *trees, "2x")
    _own_syscalls(bench)


def _own_syscalls(bench: Bench) -> None:
    """On one CPU, where the tracer does not poll. The tracer itself is traced, by c2sys."""
    with bench.running(
        ["taskset", "1", *TRACE, "sh", "-c", "echo $$; read go; ./load 500 7 0; read end"], "tracing"
    ) as run:
        command = next(int(line) for line in run.stdout if not line.startswith("c2sys: hint"))
        tracer = re.search(r"TracerPid:\s+(\d+)", Path(f"/proc/{command}/status").read_text())[1]
        wrappers = [f"libc:{name}" for name in ("ptrace", "waitpid", "sigtimedwait", "pread64", "pwrite64", "recv")]
        with bench.running([*PTRACE, "--json", "own.json", "-p", tracer, *wrappers], "c2sys:"):
            print(file=run.stdin, flush=True)
            next(line for line in run.stdout if "ns_per_round" in line)
        run.stdin.close()
    functions = json.loads((bench.folder / "own.json").read_text())["functions"]
    print("\nThe tracer's own syscalls, per stop")
    for function in functions:
        print(f"  {function['name']:<24}{function['syscall_count'] / (500 * 16):>12.2f}")
