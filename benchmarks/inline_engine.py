"""The inline engine beside bpftrace and strace."""

import re
import signal
from functools import partial

from benchmarks.harness import (
    C2SYS,
    PTRACE,
    Bench,
    available,
    crowd,
    has_bpftrace,
    load,
    print_added,
    print_ratio,
    ratios_of,
)
from benchmarks.ptrace_engine import STRACE

INLINE = [*C2SYS, "--engine", "inline"]
TRACE = [*INLINE, "target", "--"]
WAYS = {"untraced": [], "c2sys": TRACE}


def run(bench: Bench) -> None:
    if has_bpftrace():
        print_added(_race(bench, "7 syscalls in the function", load(5000, 7, 0)), "c2sys", "bpftrace", "0.08x")
        print_added(_race(bench, "A function with no syscalls", load(10_000, 0, 0)), "c2sys", "bpftrace", "0.1x")
    _outside(bench)
    _latency(bench)
    _slowest(bench)
    _threads(bench)
    _start_up(bench)
    _memory(bench)


def _race(bench: Bench, title: str, command: list) -> list[dict[str, float]]:
    def measure() -> dict[str, float]:
        return bench.take_turns(command, WAYS) | {"bpftrace": bench.time_under_bpftrace(command)}

    return bench.repeat(f"{title}, us per round", measure)


def _outside(bench: Bench) -> None:
    def measure() -> dict[str, float]:
        times = bench.take_turns(load(300, 7, 100), WAYS)
        return times | ({"strace -f -c": bench.round_time([*STRACE, "./load", 200, 7, 100])} if has_strace else {})

    has_strace = available("strace")
    rounds = bench.repeat("7 syscalls in the function, 100 outside, us per round", measure)
    print_ratio("c2sys takes {} the untraced time", ratios_of(rounds, "c2sys", "untraced"), "1.15x")


def _latency(bench: Bench) -> None:
    def measure() -> dict[str, float]:
        reporting = [*INLINE, "--json", "report.json", "target", "--"]
        untraced = bench.take_turns(load(5000, 7, 0), {"untraced": [], "c2sys": reporting})["untraced"]
        return {"untraced": untraced, "as measured": bench.last_function()["latency_ns"]["mean"] / 1000}

    rounds = bench.repeat("The mean latency of a call of 7, us", measure)
    print_ratio("it is {} the untraced time", ratios_of(rounds, "as measured", "untraced"), "1.2x")


def _slowest(bench: Bench) -> None:
    ways = WAYS | {"--slowest 0": [*INLINE, "--slowest", 0, "target", "--"]}
    title = "A call of 7, with and without keeping the slowest, us"
    print_added(bench.repeat(title, lambda: bench.take_turns(load(20_000, 7, 0), ways)), "c2sys", "--slowest 0", "1.2x")


def _threads(bench: Bench) -> None:
    """In CPU time, which does not depend on how many of the threads can run at once."""
    commands = {
        f"{way}, {threads}": [*prefix, *crowd(threads, 20_000)]
        for threads in (1, 4, 1000)
        for way, prefix in WAYS.items()
    }
    rounds = bench.repeat("A call of 7 on so many threads, us of CPU time", partial(bench.side_by_side, commands))
    added = [{count: each[f"c2sys, {count}"] - each[f"untraced, {count}"] for count in (1, 4, 1000)} for each in rounds]
    for threads in (4, 1000):
        print_ratio(f"on {threads}, c2sys adds {{}} as much as on one", ratios_of(added, threads, 1), "2x")


def _start_up(bench: Bench) -> None:
    def start_time(prefix: list) -> float:
        with bench.running(["./pauses"], "ready", signal.SIGKILL) as target:
            return bench.start_time([*prefix, "-p", target.pid, "target"], "tracing")

    def longest_pause(prefix: list) -> float:
        with bench.running(["./pauses"], "ready", signal.SIGKILL) as target:
            bench.output([*prefix, "-d", 0.1, "-p", target.pid, "target"] if prefix else ["sleep", 0.5])
            print(file=target.stdin, flush=True)
            return int(target.stdout.readline()) / 1e6

    engines = {"inline": INLINE, "ptrace": PTRACE}
    rounds = bench.compare(
        "Until tracing has begun, ms", {name: partial(start_time, each) for name, each in engines.items()}
    )
    print_ratio("inline takes {} as long", ratios_of(rounds, "inline", "ptrace"), "1.5x")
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
