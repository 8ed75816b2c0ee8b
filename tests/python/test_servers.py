"""The views of examples/ in real servers, by their names, beside strace and the client's clock."""

import http.client
import os
import re
import signal
import socket
import sys
import sysconfig
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pytest
from support import PATIENCE, PROGRAMS, ROOT, eventually, need, outcomes, read_line, totals, warnings

from c2sys.report.warnings import INEXACT

VIEWS = {"add_note": ("POST", "/notes"), "wait_for_change": ("GET", "/changes")}
SLEEP_NS = 30_000_000
AT_ONCE = 5
# CPython has specialised a call's site well before it has run so often.
WARM = 20
# When malloc asks for memory depends on all that has been allocated before.
MALLOC = "brk,mmap,munmap,mremap,mprotect,madvise"


class Kind(NamedTuple):
    """The command has a place for the listening socket's descriptor."""

    command: list[str]
    module: str = "notes"
    workers: int = 2
    overlaps: bool = True
    has_threads: bool = False

    @property
    def selection(self):
        """Whether a thread must wait for the GIL is chance."""
        return f"!{MALLOC}" + ",futex" * self.has_threads


GUNICORN = [sys.executable, "-m", "gunicorn", "--workers=2", "--bind=fd://{}", "marked_notes:wsgi"]
UVICORN = [sys.executable, "-m", "uvicorn", "--fd={}", "marked_notes:asgi"]
# It embeds Debian's Python, which borrows Flask from this environment.
UWSGI = ["uwsgi_python3", "--http-socket=fd://{}", "--module=marked_notes:wsgi", "--master", "--need-app"]
UWSGI += ["--processes=2", "--threads=4", f"--pythonpath={sysconfig.get_path('purelib')}"]
KINDS = {
    "gunicorn-sync": Kind(GUNICORN, overlaps=False),
    "gunicorn-gthread": Kind([*GUNICORN, "--worker-class=gthread", "--threads=4"], has_threads=True),
    "gunicorn-gevent": Kind([*GUNICORN, "--worker-class=gevent"]),
    "uvicorn": Kind(UVICORN, "async_notes", workers=1),
    "uwsgi-threads": Kind(UWSGI, has_threads=True),
}


class Reply(NamedTuple):
    view: str
    worker: int
    in_flight: int
    took_ns: int


class Server:
    """It takes a socket that is listening already, so there is nothing to wait for."""

    def __init__(self, lab, kind, prefix=()):
        need("strace", kind.command[0])
        self.lab, self.kind = lab, kind
        # The lab's folder may be too long for a socket's address.
        self.address = lab.enter_context(TemporaryDirectory()) + "/socket"
        paths = [str(ROOT / "examples"), str(PROGRAMS), *filter(None, [os.environ.get("PYTHONPATH")])]
        settings = {"NOTES_DATABASE": "notes.db", "HOME": str(lab.folder), "PYTHONPATH": os.pathsep.join(paths)}
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(self.address)
            listener.listen()
            command = [*prefix, *(word.replace("{}", str(listener.fileno())) for word in kind.command)]
            self.process = lab.spawn(command, pass_fds=[listener.fileno()], stdout=None, env=os.environ | settings)

    def request(self, view, prefix=""):
        method, path = VIEWS[view]
        connection = http.client.HTTPConnection("localhost")
        with socket.socket(socket.AF_UNIX) as connection.sock:
            connection.sock.settimeout(PATIENCE)
            start = time.monotonic_ns()
            connection.sock.connect(self.address)
            connection.request(method, prefix + path)
            response = connection.getresponse()
            body = response.read()
            took_ns = time.monotonic_ns() - start
        assert response.status == 200, body
        return Reply(view, int(response.headers["Worker"]), int(response.headers["In-Flight"]), took_ns)

    def round(self, prefix=""):
        """Notes go one by one, since SQLite would wait for its lock. The polls are in flight at once."""
        added = [self.request("add_note", prefix) for _ in range(AT_ONCE)]
        with ThreadPoolExecutor(AT_ONCE) as clients:
            return added + list(clients.map(self.request, ["wait_for_change"] * AT_ONCE, [prefix] * AT_ONCE))

    def exercise(self, least):
        """Which worker takes a request is chance, so go on until each has served each view so often."""

        def is_enough():
            replies.extend(self.round())
            served = Counter((reply.worker, reply.view) for reply in replies)
            has_overlapped = any(reply.in_flight > 1 for reply in replies)
            is_spread = len(served) == self.kind.workers * len(VIEWS) and min(served.values()) >= least
            return is_spread and (has_overlapped or not self.kind.overlaps)

        replies = []
        eventually(is_enough, "a worker gets no requests, or never two at once")
        return replies

    def forget_notes(self):
        """What an insert costs depends on what the database holds."""
        (self.lab.folder / "notes.db").unlink()
        self.request("add_note")

    def calls_by_strace(self, like):
        """Make as many requests again, of the same workers, and return the syscalls of each call by view."""
        workers = {reply.worker for reply in like}
        options = ["-ff", "-o", "strace", "-s", "99", "-e", f"trace={self.kind.selection}"]
        strace = self.lab.spawn(["strace", *options, *(f"--attach={pid}" for pid in workers)], stderr=PIPE)
        assert all("attached" in read_line(strace.stderr) for _ in workers)
        replies = [reply for _ in range(len(like) // (AT_ONCE * len(VIEWS))) for reply in self.round("/marked")]
        strace.send_signal(signal.SIGINT)
        strace.wait(PATIENCE)
        assert {reply.worker for reply in replies} <= workers, "a worker was replaced"
        return marked_calls(self.lab)


def marked_calls(lab):
    calls = defaultdict(Counter)
    for thread in lab.folder.glob("strace.*"):
        _, *parts = re.split(r'(?m)^\w+\(.*"mark:(.*)".*', thread.read_text())
        for owner, lines in zip(parts[::2], parts[1::2], strict=True):
            calls[owner].update(re.findall(r"(?m)^(\w+)\(", lines))
    return {view: [made for owner, made in calls.items() if owner.startswith(f"{view}:")] for view in VIEWS}


def assert_agreement(report, module, replies, by_strace):
    assert not warnings(report) & {*INEXACT, "async"}, report["warnings"]
    functions = {function["name"]: function for function in report["functions"]}
    views = {view: functions[f"py:{module}.{view}"] for view in VIEWS}
    for view, function in views.items():
        times = [reply.took_ns for reply in replies if reply.view == view]
        assert (outcomes(function), function["unfinished"]) == ({"returned": len(times)}, [])
        patterns = {frozenset(each["syscalls"].items()): each["calls"] for each in function["patterns"]}
        assert patterns == Counter(frozenset(made.items()) for made in by_strace[view])
        latency = function["latency_ns"]
        assert latency["min"] <= min(times) and latency["max"] <= max(times) and latency["sum"] <= sum(times)
    assert views["wait_for_change"]["latency_ns"]["min"] >= SLEEP_NS
    assert {"fdatasync", "fsync"} & totals(views["add_note"]).keys()


@pytest.mark.parametrize("lab", ["auto", "ptrace"], indirect=True)
@pytest.mark.parametrize("name", KINDS)
def test_one_command_on_a_warm_server(lab, name, capfd):
    kind = KINDS[name]
    server = Server(lab, kind)
    workers = {reply.worker for reply in server.exercise(WARM)}

    server.forget_notes()
    tracer = lab.attach(server.process.pid, "--children", "-e", kind.selection, f"py:{kind.module}.*")
    replies = server.exercise(least=3)
    report = lab.finish(tracer)
    assert {reply.worker for reply in replies} == workers, "a worker was replaced"
    assert report["runs"][0]["engines"].keys() == {"ptrace" if lab.engine == "ptrace" else "inline"}

    server.forget_notes()
    assert_agreement(report, kind.module, replies, server.calls_by_strace(like=replies))
    # An interpreter may trip over what a tracer left only as it ends.
    server.process.send_signal(signal.SIGINT)
    assert server.process.wait(PATIENCE) == 0
    assert not re.search(r"SIG(SEGV|BUS|ILL|TRAP|ABRT)|Segmentation|Fatal Python", log := capfd.readouterr().err), log


def test_a_server_that_is_started_traced(lab):
    """With one worker, the same request meets the same cold caches in both runs."""

    def serve(prefix, path_prefix):
        server = Server(lab, kind, prefix)
        replies = server.round(path_prefix)
        os.kill(int((lab.folder / "pid").read_text()), signal.SIGTERM)
        assert server.process.wait(PATIENCE) == 0
        (lab.folder / "notes.db").unlink()
        return replies

    kind = Kind([*GUNICORN, "--workers=1", "--pid=pid"])
    replies = serve(lab.command_line("-q", "-e", kind.selection, "--json", "report.json", "py:notes.*", "--"), "")
    serve(["strace", "-ff", "-o", "strace", "-s", "99", "-e", f"trace={kind.selection}"], "/marked")
    assert_agreement(lab.report(), kind.module, replies, marked_calls(lab))
