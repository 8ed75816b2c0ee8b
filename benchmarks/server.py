"""redis-benchmark's throughput while the function that writes each reply is traced."""

import re
import signal
from contextlib import nullcontext
from functools import partial

from benchmarks.harness import C2SYS, Bench, available, bpftrace, has_bpftrace, print_ratio, ratios_of

FUNCTION = "writeToClient"


def run(bench: Bench) -> None:
    if not available("redis-server", "redis-benchmark", "strace"):
        return
    command = ["redis-server", "--port", 0, "--unixsocket", "redis.sock", "--save", ""]
    with bench.running(command, "ready to accept", signal.SIGTERM) as redis:
        attach = ["-p", str(redis.pid)]
        tracers = {
            "untraced": None,
            "c2sys --engine inline": ([*C2SYS, "--engine", "inline", *attach, FUNCTION], "tracing"),
            "c2sys --overhead 5": ([*C2SYS, "--overhead", 5, *attach, FUNCTION], "tracing"),
            "c2sys": ([*C2SYS, *attach, FUNCTION], "tracing"),
            "strace -f -c": (["strace", "-f", "-c", *attach], "attached"),
        }
        if has_bpftrace():
            tracers["c2sys --engine bpf"] = ([*C2SYS, "--engine", "bpf", *attach, FUNCTION], "tracing")
            tracers["bpftrace"] = bpftrace(redis.pid, FUNCTION)
        contenders = {name: partial(_throughput, bench, tracer) for name, tracer in tracers.items()}
        rounds = bench.compare("redis, thousands of SETs a second", contenders)
        print_ratio("inline keeps {} of the rate", ratios_of(rounds, "c2sys --engine inline", "untraced"), "0.9x")


def _throughput(bench: Bench, tracer: tuple | None) -> float:
    with bench.running(*tracer) if tracer else nullcontext():
        output = bench.output(["redis-benchmark", "-s", "redis.sock", "-t", "set", "-n", 40_000, "--csv"])
    return float(re.search(r'"SET","([\d.]+)"', output)[1]) / 1000
