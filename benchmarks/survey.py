"""The survey beside strace with stacks, on git status over 3,000 files."""

import os
import resource
from collections.abc import Callable
from functools import partial

from benchmarks.harness import C2SYS, Bench, available, print_added

STATUS = ["git", "-C", "repository", "status"]
PREFIXES = {"untraced": [], "c2sys": [*C2SYS, "--"], "strace -f -k": ["strace", "-f", "-k", "-o", "/dev/null"]}


def run(bench: Bench) -> None:
    if not available("git", "strace", "taskset"):
        return
    _make_repository(bench)
    for title, measure in (("wall time", bench.wall_time), ("CPU time on one CPU", partial(_cpu_time, bench))):
        rounds = bench.repeat(f"A survey of git status, start-up included: {title}, ms", partial(_each_way, measure))
        print_added(rounds, "c2sys", "strace -f -k", "0.33x")


def _each_way(measure: Callable[[list], float]) -> dict[str, float]:
    return {name: measure([*prefix, *STATUS]) for name, prefix in PREFIXES.items()}


def _make_repository(bench: Bench) -> None:
    for number in range(3000):
        path = bench.folder / f"repository/{number // 100}/{number}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{number}\n")
        os.utime(path, (0, 0))  # git reads a file again if it is as new as the index.
    for step in ("init", "add .", "-c user.name=a -c user.email=a@example.org commit -m files"):
        bench.output(["git", "-C", "repository", *step.split()])


def _cpu_time(bench: Bench, command: list) -> float:
    """Of all its processes. Other work on the machine changes this far less than the wall time."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    bench.output(["taskset", "-c", min(os.sched_getaffinity(0)), *command])
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return 1000 * (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)
