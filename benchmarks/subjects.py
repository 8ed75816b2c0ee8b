"""Busy programs that can tell whether they have been harmed."""

import os
import select
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import NamedTuple

from benchmarks.harness import HERE, Bench, children_of
from benchmarks.users import AS_USER

PATIENCE_SECONDS = 10
_REQUESTS_PER_CHECK = 20


class Subject(NamedTuple):
    """A running program. `harm` lets it work for a while, and says what has gone wrong, if anything has."""

    pid: int
    harm: Callable[[], str | None]


@contextmanager
def _running(bench: Bench, command: list) -> Iterator[subprocess.Popen]:
    """It has a process group of its own, so that its children end with it."""
    words = [*AS_USER, *map(str, command)]
    streams = {"stdin": PIPE, "stdout": PIPE, "stderr": DEVNULL, "bufsize": 0}
    with subprocess.Popen(words, cwd=bench.folder, process_group=0, **streams) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def self_checking(bench: Bench, command: list) -> Iterator[Subject]:
    """Run a program that answers each line with "ok", or with what has gone wrong."""
    with _running(bench, command) as process:
        yield Subject(process.pid, partial(_ask, process))


def _ask(process: subprocess.Popen) -> str | None:
    with suppress(BrokenPipeError):
        process.stdin.write(b"\n")
    if not select.select([process.stdout], [], [], PATIENCE_SECONDS)[0]:
        return "it hangs"
    answer = process.stdout.readline().decode(errors="replace").strip()
    return None if answer == "ok" else answer or _death(process)


def _death(process: subprocess.Popen) -> str:
    status = process.wait(PATIENCE_SECONDS)
    return f"it died of {signal.Signals(-status).name}" if status < 0 else f"it exited with {status}"


@contextmanager
def nginx(bench: Bench) -> Iterator[Subject]:
    """Run nginx under load. Its log names every signal that it gets, a worker's end included."""
    log, address = bench.folder / "error.log", bench.folder / "nginx.sock"
    for stale in (log, address):
        stale.unlink(missing_ok=True)
    (bench.folder / "small.txt").write_text("hello\n")
    (bench.folder / "nginx.conf").write_text((HERE.parent / "examples/nginx.conf").read_text())
    command = ["nginx", "-p", ".", "-e", log, "-c", "nginx.conf", "-g", f"error_log {log} notice;"]
    with _running(bench, command) as master:
        if not _comes_true(lambda: len(children_of(master.pid)) == 2):
            raise RuntimeError("nginx has not started its workers")
        with _Load(address) as load:
            yield Subject(master.pid, lambda: load.harm() or _nginx_harm(master, log))


def _nginx_harm(master: subprocess.Popen, log: Path) -> str | None:
    if master.poll() is not None:
        return "the master died"
    lines = log.read_text().splitlines()
    return next((line.partition(": ")[2] for line in lines if "signal" in line or "[notice]" not in line), None)


class _Load(threading.Thread):
    """Fetches a file again and again, each time on a new connection, until that fails."""

    def __init__(self, address: Path) -> None:
        super().__init__()
        self._address = str(address)
        self._replies = 0
        self._failure: str | None = None
        self._must_end = False

    def __enter__(self) -> "_Load":
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._must_end = True
        self.join()

    def run(self) -> None:
        try:
            while not self._must_end and self._fetch().endswith(b"\r\n\r\nhello\n"):
                self._replies += 1
            self._failure = "a reply was wrong"
        except OSError as error:
            self._failure = f"a request failed: {error}"

    def _fetch(self) -> bytes:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(PATIENCE_SECONDS)
            connection.connect(self._address)
            connection.sendall(b"GET /small.txt HTTP/1.0\r\n\r\n")
            return b"".join(iter(partial(connection.recv, 4096), b""))

    def harm(self) -> str | None:
        goal = self._replies + _REQUESTS_PER_CHECK
        return self._failure if _comes_true(lambda: self._replies >= goal or bool(self._failure)) else "it hangs"


def _comes_true(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.005)
    return condition()
