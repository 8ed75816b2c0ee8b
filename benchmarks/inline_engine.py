"""The inline engine beside bpftrace and strace."""

import re
import signal
from functools import partial

from benchmarks.harness import C2SYS, TURNS, Bench, available, bpftrace, print_added, print_ratio
from benchmarks.ptrace_engine import STRACE

INLINE = [*C2SYS, "--engine", "inline"]
TRACE = [*INLINE, "target", "--"]


def run(bench: Bench) -> None:
    if available("bpftrace", "unshare", as_root=True):
        print_added(_race(bench, "7 syscalls in the function", [5000, 7, 0]), "c2sys", "bpftrace", "0.08x")
        print_added(_race(bench, "A function with no syscalls", [10_000, 0, 0]), "c2sys", "bpftrace", "0.1x")
    _outside(bench)
    _latency(bench)
    _threads(bench)
    _start_up(bench)
    _memory(bench)


def _race(bench: Bench, title: str, load: list[int]) -> list[dict[str, float]]:
    """bpftrace runs by itself, since its tracepoints would slow the others."""
    peer = bpftrace("./load", "target", "-c", " ".join(map(str, ["./load", TURNS * load[0], *load[1:]])))
    return bench.repeat(
        f"{title}, us per round",
        lambda: bench.take_turns(load, {"untraced": [], "c2sys": TRACE}) | {"bpftrace": bench.round_time(peer)},
    )


def _outside(bench: Bench) -> None:
    def measure() -> dict[str, float]:
        times = bench.take_turns([300, 7, 100], {"untraced": [], "c2sys": TRACE})
        return times | ({"strace -f -c": bench.round_time([*STRACE, "./load", 200, 7, 100])} if has_strace else {})

    has_strace = available("strace")
    rounds = bench.repeat("7 syscalls in the function, 100 outside, us per round", measure)
    print_ratio("c2sys takes {} the untraced time", [each["c2sys"] / each["untraced"] for each in rounds], "1.15x")


def _latency(bench: Bench) -> None:
    def measure() -> dict[str, float]:
        reporting = [*INLINE, "--json", "report.json", "target", "--"]
        untraced = bench.take_turns([5000, 7, 0], {"untraced": [], "c2sys": reporting})["untraced"]
        return {"untraced": untraced, "as measured": bench.last_function()["latency_ns"]["mean"] / 1000}

    rounds = bench.repeat("The mean latency of a call of 7, us", measure)
    print_ratio("it is {} the untraced time", [each["as measured"] / each["untraced"] for each in rounds], "1.2x")


def _threads(bench: Bench) -> None:
    """In CPU time, which does not depend on how many of the threads can run at once."""

    def cpu_time(prefix: list, threads: int) -> float:
        output = bench.output([*prefix, "./crowd", 0, threads, 1_000_000 // threads])
        return int(re.search(r"cpu_ns_per_call (\d+)", output)[1]) / 1000

    ways = {"untraced": [], "c2sys": TRACE}
    contenders = {
        f"{way}, {threads}": partial(cpu_time, ways[way], threads) for threads in (1, 4, 1000) for way in ways
    }
    medians = bench.compare("A call of 7 on so many threads, us of CPU time", contenders)
    added = {threads: medians[f"c2sys, {threads}"] - medians[f"untraced, {threads}"] for threads in (1, 4, 1000)}
    print(
        f"  c2sys adds {added[4] / added[1]:.2f}x and {added[1000] / added[1]:.2f}x as much as on one; the goal is 2x"
    )


def _start_up(bench: Bench) -> None:
    def start_time(prefix: list) -> float:
        with bench.running(["./pauses"], "ready", signal.SIGKILL) as target:
            return bench.start_time([*prefix, "-p", target.pid, "target"], "tracing")

    def longest_pause(prefix: list) -> float:
        with bench.running(["./pauses"], "ready", signal.SIGKILL) as target:
            bench.output([*prefix, "-d", 0.1, "-p", target.pid, "target"] if prefix else ["sleep", 0.5])
            print(file=target.stdin, flush=True)
            return int(target.stdout.readline()) / 1e6

    engines = {"inline": INLINE, "ptrace": C2SYS}
    medians = bench.compare(
        "Until tracing has begun, ms", {name: partial(start_time, each) for name, each in engines.items()}
    )
    print(f"  inline takes {medians['inline'] / medians['ptrace']:.2f}x as long; the goal is at most 1.5x")
    contenders = {name: partial(longest_pause, each) for name, each in {"untraced": [], **engines}.items()}
    bench.compare("The longest pause of any thread, from attach to detach, ms; the goal is 50", contenders)


def _memory(bench: Bench) -> None:
    print("\nThe target's peak memory, kB")
    for name, prefix, calls in (
        ("untraced", [], 10**6),
        ("a million calls", TRACE, 10**6),
        ("100 million", TRACE, 10**8),
    ):
        output = bench.output([*prefix, "./load", calls, 0, 0, 0, "memory"])
        print(f"  {name:<24}{re.search(r'peak_kb ([0-9]+)', output)[1]:>12}")
