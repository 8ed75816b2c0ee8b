"""Run c2sys beside strace, ltrace, bpftrace and gdb, and print medians with their spread."""

import argparse
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import (
    accuracy,
    explaining,
    inline_engine,
    kernel_engine,
    kills,
    postgres,
    ptrace_engine,
    pytest_suites,
    python_functions,
    scale,
    server,
)
from benchmarks.harness import Bench

GROUPS = {
    "ptrace": ptrace_engine.run,
    "explaining": explaining.run,
    "accuracy": accuracy.run,
    "inline": inline_engine.run,
    "bpf": kernel_engine.run,
    "redis": server.run,
    "postgres": postgres.run,
    "python": python_functions.run,
    "pytest": pytest_suites.run,
    "scale": scale.run,
    "kills": kills.run,
}
# The groups of which some rows can be run alone, as in explaining:redis,du.
ROWS = {"explaining": explaining.ROWS, "python": python_functions.ROWS, "kills": kills.ROWS}


def _selection(word: str) -> Callable[[Bench], None]:
    """Return what runs a GROUP, or a GROUP:ROW,ROW."""
    group, _, names = word.partition(":")
    if group not in GROUPS:
        raise argparse.ArgumentTypeError(f"there is no group {group}; try {', '.join(GROUPS)}")
    if not names:
        return GROUPS[group]
    for unknown in set(names.split(",")) - set(ROWS.get(group, ())):
        raise argparse.ArgumentTypeError(f"{group} has no row {unknown}; try {', '.join(ROWS.get(group, [group]))}")
    return partial(GROUPS[group], rows=names.split(","))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [f"{group}[:{','.join(ROWS[group])}]" if group in ROWS else group for group in GROUPS]
    parser.add_argument("groups", nargs="*", type=_selection, metavar="GROUP[:ROW,...]", help=", ".join(names))
    parser.add_argument("--rounds", type=int, default=7, help="interleaved runs of each contender")
    parser.add_argument("--kills", type=int, default=100, help="kills for each program of that group")
    parser.add_argument("--no-peers", action="store_true", help="in explaining, run only the default and untraced")
    arguments = parser.parse_args()
    print(f"Linux {os.uname().release}, {os.uname().machine}, {os.cpu_count()} CPUs, {arguments.rounds} rounds")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), arguments.rounds, arguments.kills, has_peers=not arguments.no_peers)
        for run in arguments.groups or GROUPS.values():
            run(bench)


if __name__ == "__main__":
    main()
