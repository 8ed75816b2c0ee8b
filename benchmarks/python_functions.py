"""What a py: function costs on each CPython, with the default engine: its own calls, other code, and a server."""

import signal
import socket
import sysconfig
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

from benchmarks.harness import C2SYS, HERE, TURNS, Bench, Goal, available, print_table, ratios_of, spread

PYTHONS = {"3.11": "/usr/bin/python3", "3.12": "python3.12", "3.13": "python3.13", "3.14": "python3.14"}
REPORT = "python.json"
TRACER = [*C2SYS, "--json", REPORT]
# These are sent at once, so that the worker never waits for the client.
PATHS = ["/health", "/items?name=1", "/items/7"] * 20


class Row(NamedTuple):
    what: str
    unit: str
    measure: Callable[[Bench, str], dict[str, float]]
    goal: Goal | None = None


def _program(work: str, function: str, bench: Bench, python: str) -> dict[str, float]:
    prefixes = {"untraced": [], "c2sys": [*TRACER, f"py:python_load.{function}", "--"]}
    return bench.take_turns([python, HERE / "python_load.py", work], prefixes)


def _flask(bench: Bench, python: str) -> dict[str, float]:
    """Two warm servers take turns, and c2sys is attached to one of them."""
    with (
        _gunicorn(bench, python, "untraced"),
        _gunicorn(bench, python, "c2sys") as pid,
        bench.running([*TRACER, "--children", "-p", pid, "py:shop.*"], "tracing"),
    ):
        turns = [{name: _requests(bench, name) for name in ("untraced", "c2sys")} for _ in range(TURNS)]
    return {name: TURNS * len(PATHS) / sum(turn[name] for turn in turns) for name in turns[0]}


@contextmanager
def _gunicorn(bench: Bench, python: str, name: str) -> Iterator[int]:
    """Flask and gunicorn need no compiled code, so each Python can borrow them from this environment."""
    settings = [f"PYTHONPATH={HERE}:{sysconfig.get_path('purelib')}", f"HOME={bench.folder / name}"]
    (bench.folder / name).mkdir(exist_ok=True)
    command = ["env", *settings, python, "-m", "gunicorn", "--bind", f"unix:{name}/socket", "shop:app"]
    with bench.running(command, "Booting worker", signal.SIGTERM) as server:
        for _ in range(5):
            _requests(bench, name)
        yield server.pid


def _requests(bench: Bench, name: str) -> float:
    """Seconds until all are answered."""
    start = time.perf_counter()
    with ExitStack() as connections:
        clients = [connections.enter_context(socket.socket(socket.AF_UNIX)) for _ in PATHS]
        for client, path in zip(clients, PATHS, strict=True):
            client.connect(str(bench.folder / name / "socket"))
            client.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
            client.shutdown(socket.SHUT_WR)
        for client in clients:
            if b" 200 OK" not in (reply := client.recv(65536, socket.MSG_WAITALL)):
                raise RuntimeError(f"gunicorn answered {reply!r}")
    return time.perf_counter() - start


ROWS = {
    "syscall": Row(
        "a named function of one syscall", "us", partial(_program, "syscall", "one_syscall"), Goal("at most 3x", high=3)
    ),
    "unparse": Row(
        "ast.unparse, another named",
        "us",
        partial(_program, "unparse", "one_syscall"),
        Goal("at most 1.15x", high=1.15),
    ),
    "fib": Row("fib(23), another named", "us", partial(_program, "fib", "one_syscall")),
    "named-fib": Row("fib(23), itself named", "us", partial(_program, "fib", "fib")),
    "flask": Row("Flask's rate, every view named", "requests a second", _flask, Goal("at least 0.9x", low=0.9)),
}


def _line(bench: Bench, name: str, version: str) -> tuple[str, ...]:
    row = ROWS[name]
    rounds = bench.repeat(f"Python {version}, {row.what}, {row.unit}", partial(row.measure, bench, PYTHONS[version]))
    ratios = ratios_of(rounds, "c2sys", "untraced")
    verdict = row.goal.verdict(ratios) if row.goal else ""
    return name, row.what, version, spread(ratios), verdict, bench.engine(REPORT)


def run(bench: Bench, rows: Iterable[str] = tuple(ROWS)) -> None:
    if "flask" in rows and not (find_spec("flask") and find_spec("gunicorn")):
        print("\nLeft out, for want of Flask and gunicorn.")
        rows = [name for name in rows if name != "flask"]
    versions = [version for version, python in PYTHONS.items() if available(python)]
    lines = [_line(bench, name, version) for name in rows for version in versions]
    print_table("Python functions, in all", [("row", "what", "Python", "traced / untraced", "goal", "engine"), *lines])
