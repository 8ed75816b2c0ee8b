"""redis-benchmark's throughput while the function that writes each reply is traced."""

import re
import signal
import subprocess
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from benchmarks.harness import C2SYS, PTRACE, Bench, available, bpftrace, has_bpftrace, print_ratio, ratios_of
from benchmarks.users import AS_USER, give_folder, users_c2sys

FUNCTION = "writeToClient"


def run(bench: Bench) -> None:
    if not available("redis-server", "redis-benchmark", "strace"):
        return
    with running_redis(bench) as redis:
        attach = ["-p", str(redis.pid)]
        tracers = {
            "untraced": None,
            "c2sys": ([*users_c2sys(), *attach, FUNCTION], "tracing"),
            "c2sys --overhead 5": ([*C2SYS, "--overhead", 5, *attach, FUNCTION], "tracing"),
            "c2sys --engine ptrace": ([*PTRACE, *attach, FUNCTION], "tracing"),
            "strace -f -c": (["strace", "-f", "-c", *attach], "attached"),
        }
        if has_bpftrace():
            tracers["c2sys --engine bpf"] = ([*C2SYS, "--engine", "bpf", *attach, FUNCTION], "tracing")
            tracers["bpftrace"] = bpftrace(redis.pid, FUNCTION)
        contenders = {name: partial(throughput, bench, tracer) for name, tracer in tracers.items()}
        rounds = bench.compare("redis, thousands of SETs a second", contenders)
        print_ratio("c2sys keeps {} of the rate", ratios_of(rounds, "c2sys", "untraced"), "0.9x")


def running_redis(bench: Bench) -> AbstractContextManager[subprocess.Popen]:
    give_folder(bench)
    command = [*AS_USER, "redis-server", "--port", 0, "--unixsocket", "redis.sock", "--save", ""]
    return bench.running(command, "ready to accept", signal.SIGTERM)


def throughput(bench: Bench, tracer: tuple | None, requests: int = 40_000) -> float:
    with bench.running(*tracer) if tracer else nullcontext():
        output = bench.output(["redis-benchmark", "-s", "redis.sock", "-t", "set", "-n", requests, "--csv"])
    return float(re.search(r'"SET","([\d.]+)"', output)[1]) / 1000
