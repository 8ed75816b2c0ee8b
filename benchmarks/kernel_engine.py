"""The bpf engine beside bpftrace."""

import signal
from contextlib import nullcontext
from functools import partial

from benchmarks.harness import C2SYS, Bench, available, bpftrace, print_added

BPF = [*C2SYS, "--engine", "bpf"]
SIGN = "probes in place"


def run(bench: Bench) -> None:
    if not available("bpftrace", "unshare", as_root=True):
        return
    print_added(_race(bench, "7 syscalls per call", ["./load", 300_000, 7, 0]), "c2sys", "bpftrace", "0.4x")
    print_added(_race(bench, "The same on 4 threads", ["./crowd", 0, 4, 100_000]), "c2sys", "bpftrace")
    with bench.running(["./crowd", 0, 0, 0], "ready", signal.SIGKILL) as idle:
        idle.send_signal(signal.SIGSTOP)
        tracers = {
            "c2sys": ([*BPF, "-p", idle.pid, "target"], "tracing"),
            "bpftrace": (bpftrace("./crowd", "target"), SIGN),
        }
        _start_up(bench, tracers)
        _bystander(bench, tracers)


def _race(bench: Bench, title: str, command: list) -> list[dict[str, float]]:
    commands = {
        "untraced": command,
        "c2sys": [*BPF, "target", "--", *command],
        "bpftrace": bpftrace(command[0], "target", "-c", " ".join(map(str, command))),
    }
    return bench.repeat(
        f"{title}, us per call", lambda: {name: bench.round_time(each) for name, each in commands.items()}
    )


def _start_up(bench: Bench, tracers: dict) -> None:
    medians = bench.compare(
        "Until tracing has begun, ms", {name: partial(bench.start_time, *tracer) for name, tracer in tracers.items()}
    )
    print(f"  c2sys takes {medians['c2sys'] / medians['bpftrace']:.2f}x as long; the goal is at most 0.5x")


def _bystander(bench: Bench, tracers: dict) -> None:
    def syscall_time(tracer: tuple | None) -> float:
        with bench.running(*tracer) if tracer else nullcontext():
            return bench.round_time(["./load", 2000, 0, 1000])

    contenders = {"untraced": None, **tracers}
    bench.compare(
        "A bystander, ns per syscall", {name: partial(syscall_time, each) for name, each in contenders.items()}
    )
