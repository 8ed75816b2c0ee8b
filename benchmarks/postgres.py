"""PostgreSQL's slowest reply to any of 40 connections, from before an attach until after the detach."""

import glob
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from benchmarks.harness import Bench, available
from benchmarks.users import AS_USER, give_folder, users_c2sys

PROGRAMS = max(glob.glob("/usr/lib/postgresql/*/bin"), default="/usr/lib/postgresql/bin")
CONNECTIONS, QUERIES_A_SECOND, SECONDS = 40, 400, 3


def has_postgres() -> bool:
    return available(f"{PROGRAMS}/postgres", f"{PROGRAMS}/pgbench")


@contextmanager
def running_postgres(bench: Bench) -> Iterator[subprocess.Popen]:
    """Run a new cluster that has pgbench's tables."""
    give_folder(bench)
    shutil.rmtree(bench.folder / "data", ignore_errors=True)
    bench.output([*AS_USER, f"{PROGRAMS}/initdb", "--no-sync", "-A", "trust", "-U", "app", "data"])
    settings = ["-c", "listen_addresses=", "-c", "autovacuum=off", "-k", bench.folder]
    with bench.running([*AS_USER, f"{PROGRAMS}/postgres", "-D", "data", *settings], "ready to accept") as server:
        bench.output(pgbench(bench, "--initialize"))
        yield server


def run(bench: Bench) -> None:
    if not has_postgres():
        return
    with running_postgres(bench) as server:
        attach = ["--children", "-d", SECONDS, "-p", server.pid, "PortalRun"]
        commands = {
            "untraced": ["sleep", SECONDS],
            "c2sys": [*users_c2sys(), *attach],
            "c2sys --engine ptrace": [*users_c2sys(), "--engine", "ptrace", *attach],
        }
        title = f"PostgreSQL with {CONNECTIONS} connections, the slowest reply, ms; the goal is 100"
        bench.compare(title, {name: partial(_slowest_reply, bench, each) for name, each in commands.items()})


def pgbench(bench: Bench, *options: object) -> list:
    return [f"{PROGRAMS}/pgbench", "-h", bench.folder, "-U", "app", *options, "postgres"]


def _slowest_reply(bench: Bench, command: list) -> float:
    """pgbench takes SIGALRM for the end of its time, and so writes its log out."""
    load = ["--select-only", "-c", CONNECTIONS, "-R", QUERIES_A_SECOND, "-T", 3600, "-P", 1, "--log"]
    with bench.running(pgbench(bench, *load), "progress", signal.SIGALRM) as client:
        start = time.time()
        output = bench.output(command)
        end = time.time()
    if client.returncode or "no calls" in output:
        raise RuntimeError(f"pgbench ended with {client.returncode}, and {command[0]} printed: {output}")
    replies = map(_reply, (bench.folder / f"pgbench_log.{client.pid}").read_text().splitlines())
    return 1000 * max(answered - asked for asked, answered in replies if answered >= start and asked <= end)


def _reply(line: str) -> tuple[float, float]:
    """Return when a query was sent and answered. Its logged time includes its lag behind the schedule."""
    _, _, elapsed, _, seconds, microseconds, lag = map(int, line.split())
    answered = seconds + microseconds / 1e6
    return answered - (elapsed - lag) / 1e6, answered
