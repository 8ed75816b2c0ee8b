"""The bpf engine beside bpftrace."""

import signal
from contextlib import nullcontext
from functools import partial

from benchmarks.harness import C2SYS, Bench, bpftrace, crowd, has_bpftrace, load, print_added, print_ratio, ratios_of

BPF = [*C2SYS, "--engine", "bpf"]


def run(bench: Bench) -> None:
    if not has_bpftrace():
        return
    print_added(_race(bench, "7 syscalls per call", load(5000, 7, 0)), "c2sys", "bpftrace", "0.4x")
    print_added(_race(bench, "The same on 4 threads, in CPU time", crowd(4, 10_000)), "c2sys", "bpftrace")
    with bench.running(["./crowd", 0, 0, 0], "ready", signal.SIGKILL) as idle:
        idle.send_signal(signal.SIGSTOP)
        tracers = {
            "c2sys": ([*BPF, "-p", idle.pid, "target"], "tracing"),
            "bpftrace": bpftrace(idle.pid, "target"),
        }
        _start_up(bench, tracers)
        _bystander(bench, tracers)


def _race(bench: Bench, title: str, command: list) -> list[dict[str, float]]:
    """Each runs by itself, since tracepoints slow every process."""

    def measure() -> dict[str, float]:
        untraced = bench.take_turns(command, {"untraced": []})
        traced = bench.take_turns(command, {"c2sys": [*BPF, "target", "--"]})
        return untraced | traced | {"bpftrace": bench.time_under_bpftrace(command)}

    return bench.repeat(f"{title}, us per call", measure)


def _start_up(bench: Bench, tracers: dict) -> None:
    rounds = bench.compare(
        "Until tracing has begun, ms", {name: partial(bench.start_time, *tracer) for name, tracer in tracers.items()}
    )
    print_ratio("c2sys takes {} as long", ratios_of(rounds, "c2sys", "bpftrace"), "0.5x")


def _bystander(bench: Bench, tracers: dict) -> None:
    def syscall_time(tracer: tuple | None) -> float:
        with bench.running(*tracer) if tracer else nullcontext():
            return bench.round_time(["./load", 2000, 0, 1000])

    contenders = {"untraced": None, **tracers}
    bench.compare(
        "A bystander, ns per syscall", {name: partial(syscall_time, each) for name, each in contenders.items()}
    )
