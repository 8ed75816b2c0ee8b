"""Run c2sys beside strace, ltrace, bpftrace and gdb, and print medians with their spread."""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks import accuracy, inline_engine, kernel_engine, kills, postgres, ptrace_engine, scale, server, survey
from benchmarks.harness import Bench

GROUPS = {
    "ptrace": ptrace_engine.run,
    "survey": survey.run,
    "accuracy": accuracy.run,
    "inline": inline_engine.run,
    "bpf": kernel_engine.run,
    "redis": server.run,
    "postgres": postgres.run,
    "scale": scale.run,
    "kills": kills.run,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(GROUPS))
    parser.add_argument("--rounds", type=int, default=7, help="interleaved runs of each contender")
    parser.add_argument("--kills", type=int, default=100, help="kills for each program of that group")
    arguments = parser.parse_args()
    for unknown in set(arguments.groups) - GROUPS.keys():
        parser.error(f"there is no group {unknown}; try {', '.join(GROUPS)}")
    print(f"Linux {os.uname().release}, {os.uname().machine}, {os.cpu_count()} CPUs, {arguments.rounds} rounds")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), arguments.rounds, arguments.kills)
        for name in arguments.groups or GROUPS:
            GROUPS[name](bench)


if __name__ == "__main__":
    main()
