"""What it costs to explain syscalls: the survey, --tree, --files and -v, beside strace, bpftrace and ptrace."""

import json
import os
import re
import statistics
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

from benchmarks.harness import (
    C2SYS,
    PTRACE,
    Bench,
    Goal,
    Rounds,
    added_ratios,
    available,
    has_bpftrace,
    load,
    print_table,
    ratios_of,
    spread,
)
from benchmarks.postgres import has_postgres, pgbench, running_postgres
from benchmarks.ptrace_engine import STRACE
from benchmarks.scale import write_makefile
from benchmarks.server import FUNCTION, running_redis, throughput
from benchmarks.users import users_c2sys

# Each run of the default saves a report, so that the table can say which engine was measured.
REPORT = "explained.json"
SAVING = ["--json", REPORT]
ON_PTRACE = "c2sys --engine ptrace"
# A tracer that stops threads gets this many times less work, so that its turn is not much longer.
STOPS_SHARE = 20


KEEPS_RATE = Goal("at least 0.85x", low=0.85)
A_THIRD = Goal("at most 0.33x", high=1 / 3)


class Line(NamedTuple):
    """A line of the closing table. It has no ratios if the peer was left out."""

    what: str
    ours: list[float]
    on_ptrace: list[float]
    goal: Goal | None
    engine: str


def _line(bench: Bench, what: str, rounds: Rounds, peer: str, goal: Goal | None, ratios=ratios_of) -> Line:
    """Set the default, and the ptrace engine if it ran, against the peer."""
    pairs = [(name, peer) for name in ("c2sys", ON_PTRACE)]
    ours, on_ptrace = (ratios(rounds, *pair) if rounds[0].keys() >= set(pair) else [] for pair in pairs)
    return Line(what, ours, on_ptrace, goal, bench.engine(REPORT))


def _with_peers(bench: Bench, ours: dict, peers: dict) -> dict:
    return ours | peers if bench.has_peers else ours


def _attaches(bench: Bench, pid: int, arguments: list) -> dict[str, tuple | None]:
    attach = [*users_c2sys(), "-p", pid, *arguments]
    ours = {"untraced": None, "c2sys": ([*attach, *SAVING], "tracing")}
    return _with_peers(bench, ours, {ON_PTRACE: ([*attach, "--engine", "ptrace"], "tracing")})


def _redis(what: str, arguments: list, bench: Bench) -> Iterator[Line]:
    if not available("redis-server", "redis-benchmark"):
        return
    with running_redis(bench) as redis:
        contenders = {
            name: partial(throughput, bench, tracer, 100_000 // (STOPS_SHARE if name == ON_PTRACE else 1))
            for name, tracer in _attaches(bench, redis.pid, arguments).items()
        }
        rounds = bench.compare(f"{what}, thousands of SETs a second", contenders)
    yield _line(bench, f"{what}: rate / untraced", rounds, "untraced", KEEPS_RATE)


def _pgbench(bench: Bench) -> Iterator[Line]:
    """The queries only read, since a wait for the disk would hide the cost."""

    def rate(tracer: tuple | None) -> float:
        with bench.running(*tracer) if tracer else nullcontext():
            output = bench.output(pgbench(bench, "--select-only", "--no-vacuum", "-c", 4, "-T", 2))
        return float(re.search(r"tps = ([\d.]+)", output)[1]) / 1000

    if not has_postgres():
        return
    what = "pgbench, survey with --children"
    with running_postgres(bench) as server:
        contenders = {name: partial(rate, each) for name, each in _attaches(bench, server.pid, ["--children"]).items()}
        rounds = bench.compare(f"{what}, thousands of queries a second", contenders)
    yield _line(bench, f"{what}: rate / untraced", rounds, "untraced", KEEPS_RATE)


def _whole_runs(bench: Bench, what: str, command: list, peers: dict[str, list], check: bool = True) -> Rounds:
    bench.output(command, check)  # This fills the kernel's caches.
    prefixes = _with_peers(bench, {"untraced": [], "c2sys": [*C2SYS, *SAVING, "--"]}, peers)
    contenders = {name: partial(bench.wall_time, [*prefix, *command], check) for name, prefix in prefixes.items()}
    return bench.compare(f"A survey of {what}, start-up included, ms", contenders, is_long=True)


def _du(bench: Bench) -> Iterator[Line]:
    """du fails if a folder is closed to the user, but it goes through all the others."""
    if available("strace"):
        command = ["du", "-s", "/usr/share", "/usr/lib"]
        rounds = _whole_runs(bench, " ".join(command), command, {"strace -f -c": STRACE}, check=False)
        yield _line(bench, "du, survey: time / strace -f -c", rounds, "strace -f -c", A_THIRD)


def _make(bench: Bench) -> Iterator[Line]:
    if available("make", "strace"):
        write_makefile(bench)
        rounds = _whole_runs(bench, "1,000 short children under make", ["make"], {"strace -f -c": STRACE})
        yield _line(bench, "make, survey: time / strace -f -c", rounds, "strace -f -c", Goal("at most 1x", high=1))


def _git(bench: Bench) -> Iterator[Line]:
    if available("git", "strace"):
        _make_repository(bench)
        peers = {ON_PTRACE: [*PTRACE, "--"], "strace -f -k": ["strace", "-f", "-k", "-o", "/dev/null"]}
        rounds = _whole_runs(bench, "git status over 3,000 files", ["git", "-C", "repository", "status"], peers)
        yield _line(bench, "git status, survey: added / strace -f -k's", rounds, "strace -f -k", A_THIRD, added_ratios)


def _make_repository(bench: Bench) -> None:
    for number in range(3000):
        path = bench.folder / f"repository/{number // 100}/{number}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{number}\n")
        os.utime(path, (0, 0))  # git reads a file again if it is as new as the index.
    for step in ("init", "add .", "-c user.name=a -c user.email=a@example.org commit --allow-empty -m files"):
        bench.output(["git", "-C", "repository", *step.split()])


def _stack(bench: Bench) -> Iterator[Line]:
    def measure() -> dict[str, float]:
        times = bench.side_by_side(commands)
        return times | ({"bpftrace": bench.time_under_bpftrace(deep, "stacks.bt")} if is_beside_bpftrace else {})

    deep, is_beside_bpftrace = ["./deep", 2000], bench.has_peers and has_bpftrace()
    ours = {
        "untraced": deep,
        "c2sys": [*C2SYS, *SAVING, "--", *deep],
        "c2sys --tree": [*C2SYS, "--tree", "target", "--", *deep],
    }
    commands = _with_peers(bench, ours, {ON_PTRACE: [*PTRACE, "--", "./deep", 2000 // STOPS_SHARE]})
    rounds = bench.repeat("A syscall with its stack, 20 frames deep, us", measure)
    goal = Goal("at most 0.25x", high=0.25)
    yield _line(bench, "a stack of 20, survey: added / bpftrace's", rounds, "bpftrace", goal, added_ratios)


def _latency(bench: Bench) -> Iterator[Line]:
    def mean(report: str) -> float:
        return json.loads((bench.folder / report).read_text())["functions"][0]["latency_ns"]["mean"] / 1000

    def measure() -> dict[str, float]:
        untraced = bench.take_turns(load(1000, 7, 0), prefixes)["untraced"]
        return {"untraced": untraced, "without --files": mean("plain.json"), "c2sys": mean(REPORT)}

    prefixes = {
        "untraced": [],
        "without --files": [*C2SYS, "--json", "plain.json", "target", "--"],
        "c2sys": [*C2SYS, *SAVING, "--files", "target", "--"],
    }
    rounds = bench.repeat("The mean latency of a call of 7 with --files, as c2sys reports it, us", measure)
    goal = Goal("0.75x to 1.25x", low=0.75, high=1.25)
    yield _line(bench, "a call of 7, --files: latency / without", rounds, "without --files", goal)


def _verbose(bench: Bench) -> Iterator[Line]:
    """No call is slow enough to be shown. strace too reads each syscall's arguments, and its lines are thrown away."""
    if not available("strace"):
        return
    verbose = [*(word for word in C2SYS if word != "-q"), "-v", "--min-latency", "1s", "target"]
    calls, fewer = load(1000, 7, 0), load(1000 // STOPS_SHARE, 7, 0)
    ours = {
        "untraced": calls,
        "without -v": [*C2SYS, "target", "--", *calls],
        "c2sys": [*verbose, *SAVING, "--", *calls],
    }
    peers = {
        ON_PTRACE: [*verbose, "--engine", "ptrace", "--", *fewer],
        "strace -f": ["strace", "-f", "-o", "/dev/null", *fewer],
    }
    measure = partial(bench.side_by_side, _with_peers(bench, ours, peers))
    rounds = bench.repeat("A call of 7 with -v --min-latency 1s, us", measure)
    line = _line(bench, "a call of 7, -v: added / without -v", rounds, "without -v", None, added_ratios)
    yield line
    if bench.has_peers:
        against_strace = [added_ratios(rounds, name, "strace -f") for name in ("c2sys", ON_PTRACE)]
        yield Line("a call of 7, -v: added / strace -f's", *against_strace, None, line.engine)


ROWS = {
    "redis": partial(_redis, "redis, survey", []),
    "redis-files": partial(_redis, f"redis, --files {FUNCTION}", ["--files", FUNCTION]),
    "pgbench": _pgbench,
    "du": _du,
    "make": _make,
    "git": _git,
    "stack": _stack,
    "latency": _latency,
    "verbose": _verbose,
}


def run(bench: Bench, rows: Iterable[str] = tuple(ROWS)) -> None:
    table = [("row", "ratio", "the default", "goal", "its engine", "--engine ptrace")]
    table += [(row, *_cells(line)) for row in rows for line in ROWS[row](bench)]
    print_table("Explaining, in all", table)


def _cells(line: Line) -> tuple[str, ...]:
    goal = "" if not line.goal else line.goal.verdict(line.ours) if line.ours else line.goal.text
    ours = spread(line.ours) if line.ours else "its peer did not run"
    return line.what, ours, goal, line.engine, f"{statistics.median(line.on_ptrace):.3f}x" if line.on_ptrace else ""
