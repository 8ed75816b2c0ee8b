"""Real programs give the same stacks and the same files on the inline engine as on the ptrace engine."""

import os
import re
import shutil
import signal
import socket
import sys
from collections import Counter
from pathlib import Path
from subprocess import DEVNULL
from tempfile import TemporaryDirectory

import pytest
from support import IS_ROOT, PATIENCE, ROOT, eventually, need, status_field

# How often a thread waits depends on when the others run, and how many events one wait finds on when they came.
# The wait that an attach interrupts is counted only by the ptrace engine.
WAITS = {"futex", "epoll_wait", "epoll_pwait", "pselect6"}
# Where the heap must grow depends on all that was allocated before, and on the addresses that the kernel drew.
HEAP = {"brk", "mremap", "madvise"}
# The allocators of Python and Go ask for memory with these. Those that map a file are still compared under that file.
ARENAS = {"mmap", "munmap"}
# Go starts, parks and preempts its threads by the clock. This is what its scheduler and a new thread call.
GO_SCHEDULER = {"clone", "gettid", "sigaltstack", "rt_sigprocmask", "nanosleep", "sched_yield"}
GO_PREEMPTION = {"getpid", "tgkill", "rt_sigreturn"}
GO_POLLER = {"runtime.netpoll", "runtime.netpollBreak"}
# These are drawn anew for each run: the numbers of sockets, pipes and ports, and the names of temporary files.
IDS = re.compile(r"(?<=socket:\[)\d+|(?<=pipe:\[)\d+|(?<=127\.0\.0\.1:)\d+|(?<=/tmp_obj_)\w+|(?<=/wgunicorn-)\w+")

PAGES = {"small.txt": b"hello\n", "large.txt": b"0123456789" * 500}
FETCHED = [*PAGES, "missing.txt"] * 4


def stacks_of(entry, is_left_out):
    """Return the counts by frames and syscall."""
    counts = Counter()
    for row in entry["stacks"]:
        if not is_left_out(row):
            counts[tuple(row["frames"]), row["syscall"]] += row["count"]
    return counts


def files_of(entry, is_left_out):
    """Return every figure but the time, by file. Rows that differ only in an id are summed."""
    figures = Counter()
    for row in entry["files"]:
        file = tuple(IDS.sub("N", str(row.get(key))) for key in ("path", "endpoint", "listener"))
        syscalls = {name: count for name, count in row["syscalls"].items() if name not in WAITS}
        if syscalls and not is_left_out(row):
            sizes = {key: row[key] for key in ("bytes_read", "bytes_written") if row[key]}
            figures.update({(file, key): figure for key, figure in (syscalls | row["errnos"] | sizes).items()})
    return figures


class Comparison:
    """Runs a workload with each engine, in a folder that is made anew under the same name."""

    def __init__(self, lab, workload, function, left_out=(), is_noise=lambda row: False):
        self._names, self._is_noise = WAITS | HEAP | set(left_out), is_noise
        arguments = ["-q", "--files", *([function] if function else [])]
        self.stacks, self.files = self._observe(lab, "ptrace", workload, arguments)
        self._inline_stacks, self._inline_files = self._observe(lab, "inline", workload, arguments)

    def _observe(self, lab, engine, workload, arguments):
        lab.engine = engine
        shutil.rmtree(lab.folder / "site", ignore_errors=True)
        (lab.folder / "site").mkdir()
        report = workload(lab, arguments)
        (entry,) = report["functions"] or [report["survey"]]
        assert report["runs"][0]["engine"] == engine
        return stacks_of(entry, self._is_left_out), files_of(entry, self._is_noise)

    def _is_left_out(self, row):
        return row["syscall"] in self._names or self._is_noise(row)

    def count(self, syscall, under=""):
        """Return how often the syscall was made, under a frame whose name starts so."""
        rows = [(frames, count) for (frames, name), count in self.stacks.items() if name == syscall]
        return sum(count for frames, count in rows if any(frame.startswith(under) for frame in frames))

    def figure(self, ending, key):
        """Return the sum of one figure over the files whose paths end so."""
        return sum(each for (file, name), each in self.files.items() if name == key and file[0].endswith(ending))

    def assert_agreement(self, least_stacks, least_depth):
        assert len(self.stacks) >= least_stacks
        assert max(len(frames) for frames, _ in self.stacks) >= least_depth
        if text := differences(self.stacks, self._inline_stacks) + differences(self.files, self._inline_files):
            pytest.fail(f"the engines differ:\n{text}")


def differences(expected, found):
    keys = sorted(key for key in expected | found if expected[key] != found[key])
    return "".join(f"ptrace {expected[key]}, inline {found[key]}: {key}\n" for key in keys)


def run_command(lab, arguments, command, **options):
    result = lab.c2sys("--json", "report.json", *arguments, "--", *command, **options)
    assert result.returncode == 0, result.stderr
    return lab.report()


def git_environment(lab):
    """With a fixed author and date, a commit has the same name in every run."""
    person = {"NAME": "a", "EMAIL": "a@example.org", "DATE": "2020-01-01T00:00:00Z"}
    people = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in person.items()}
    others = {key: value for key, value in os.environ.items() if not key.startswith("GIT_")}
    return others | people | {"HOME": str(lab.folder), "GIT_CONFIG_NOSYSTEM": "1"}


def write_sources(lab, numbers, version):
    for number in numbers:
        path = lab.folder / f"site/{number % 4}/{number}.txt"
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"{number}\n" * version)
        os.utime(path, (version, version))  # git reads a file again if it is as new as the index.


def commit(lab, arguments):
    """Commit 5 changed files of 40. That starts a child for upkeep, which is kept from going on in the background."""
    git, environment = ["git", "-C", "site", "-c", "gc.autoDetach=false"], git_environment(lab)
    write_sources(lab, range(40), version=1)
    for step in ("init", "add .", "commit -m one"):
        assert lab.run([*git, *step.split()], env=environment).returncode == 0
    write_sources(lab, range(5), version=2)
    return run_command(lab, arguments, [*git, "commit", "-a", "-m", "two"], env=environment)


def function_that_commits(lab):
    """Debian's git is stripped, so a survey names it: the innermost function that stores files and runs that child."""
    (lab.folder / "site").mkdir()
    lab.engine = "ptrace"
    rows = commit(lab, [])["survey"]["functions"]
    return [row["func"] for row in rows if {"link", "rename", "wait4"} <= row["syscalls"].keys()][-1]


@pytest.mark.parametrize("is_survey", [True, False], ids=["survey", "function"])
def test_git(lab, is_survey):
    need("git")
    seen = Comparison(lab, commit, None if is_survey else function_that_commits(lab))
    assert seen.count("link") >= 5 and seen.figure("/tmp_obj_N", "bytes_written") > 0
    assert seen.figure("site/0/4.txt", "newfstatat") > 0
    seen.assert_agreement(least_stacks=20, least_depth=6)


def insert(lab, arguments):
    statements = ["create table t(x);", *(f"insert into t values({n});" for n in range(10)), "select sum(x) from t;"]
    return run_command(lab, arguments, ["sqlite3", "site/t.db"], input="\n".join(statements).encode())


@pytest.mark.parametrize("function", [None, "sqlite3_step"])
def test_sqlite3(lab, function):
    need("sqlite3")
    seen = Comparison(lab, insert, function)
    assert seen.count("unlink", under="sqlite3_step") == seen.figure("t.db-journal", "unlink") == 11
    assert seen.figure("t.db", "bytes_written") > 0 and seen.figure("t.db-journal", "ENOENT") > 0
    seen.assert_agreement(least_stacks=20, least_depth=8)


def send(lab, address, request, half_close):
    client = lab.enter_context(socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET))
    client.settimeout(PATIENCE)
    client.connect(address)
    client.sendall(f"{request} HTTP/1.0\r\n\r\n".encode())
    if half_close:
        client.shutdown(socket.SHUT_WR)
    return client


def reply_to(client):
    with client, client.makefile("rb") as stream:
        return stream.read()


def write_pages(lab):
    for name, text in PAGES.items():
        (lab.folder / "site" / name).write_bytes(text)


def assert_served(replies):
    for name, reply in zip(FETCHED, replies, strict=True):
        assert reply.endswith(PAGES[name]) if name in PAGES else b" 404 " in reply


def only_child(server):
    (pid,) = Path(f"/proc/{server.pid}/task/{server.pid}/children").read_text().split()
    return pid


def start_server(lab, start, address):
    """The server is given a socket that is listening already, so there is nothing to wait for."""
    Path(address).unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        return start(lab, listener)


def await_sleep(pid, syscall=None):
    """Wait until the process sleeps, in that syscall if one is given. Return the syscall's number."""

    def is_asleep():
        nonlocal number
        number = Path(f"/proc/{pid}/syscall").read_text().split()[0]
        return number.isdigit() and syscall in (None, number) and status_field(pid, "State") == "S"

    number = None
    eventually(is_asleep, "the worker never rests")
    return number


def serve_attached(lab, start, address, requests, arguments, half_close=False):
    """Trace a server's one worker, which is warm, while it answers. Return the report and the replies."""
    server = start_server(lab, start, address)
    reply_to(send(lab, address, requests[0], half_close))
    worker = only_child(server)
    idle_syscall = await_sleep(worker)
    tracer, replies = lab.attach(worker, *arguments), []
    for request in requests:
        replies.append(reply_to(send(lab, address, request, half_close)))
        await_sleep(worker, idle_syscall)  # So neither the next request nor the detach overtakes it.
    report = lab.finish(tracer)
    server.send_signal(signal.SIGTERM)
    assert server.wait(PATIENCE) == 0
    return report, replies


@pytest.fixture
def address(lab):
    """The lab's folder may be too long for a socket's address."""
    return lab.enter_context(TemporaryDirectory()) + "/socket"


def start_nginx(lab, listener):
    settings = (ROOT / "examples/nginx.conf").read_text().replace("worker_processes 2", "worker_processes 1")
    (lab.folder / "site/nginx.conf").write_text(settings.replace("nginx.sock", listener.getsockname()))
    command = ["nginx", "-p", "site", "-e", "/dev/null", "-c", "nginx.conf", *["-g", "user root;"] * IS_ROOT]
    return lab.spawn(command, pass_fds=[listener.fileno()], env=os.environ | {"NGINX": f"{listener.fileno()};"})


@pytest.mark.parametrize("function", [None, "ngx_http_process_request"])
def test_nginx(lab, address, function):
    def fetch(lab, arguments):
        write_pages(lab)
        requests = [f"GET /{name}" for name in FETCHED]
        report, replies = serve_attached(lab, start_nginx, address, requests, arguments)
        assert_served(replies)
        return report

    need("nginx")
    seen = Comparison(lab, fetch, function)
    assert seen.count("sendfile", under="ngx_http_core_content_phase") == 8
    assert seen.figure("large.txt", "bytes_read") == 20_000 and seen.figure("missing.txt", "ENOENT") == 4
    seen.assert_agreement(least_stacks=6, least_depth=8)


def serve_with_go(lab, listener, arguments):
    """Every request is whole before the server starts, so that no accept and no read comes too early."""
    write_pages(lab)
    clients = [send(lab, listener.getsockname(), f"GET /{name}", half_close=True) for name in FETCHED]
    report = run_command(lab, arguments, ["./prog", len(clients)], stdin=listener, input=None)
    assert_served(map(reply_to, clients))
    return report


def is_of_gos_poller(row):
    """The scheduler wakes a thread that waits for the network through a pipe or an eventfd, if one happens to wait."""
    if "frames" in row:
        return row["syscall"] in ("read", "write") and not GO_POLLER.isdisjoint(row["frames"])
    return row["path"].startswith(("pipe:", "anon_inode:[eventfd]"))


@pytest.mark.parametrize("function", [None, "main.serveFile"])
def test_a_go_server(lab, function):
    lab.build("CGO_ENABLED=0 go build -o prog $SRC/go_server.go", "go")
    listener = lab.enter_context(socket.create_server(("127.0.0.1", 0)))
    listener.setblocking(False)  # The first server would leave it so, and the second would then start otherwise.
    left_out = ARENAS | GO_SCHEDULER | GO_PREEMPTION
    seen = Comparison(lab, lambda lab, each: serve_with_go(lab, listener, each), function, left_out, is_of_gos_poller)
    assert seen.count("sendfile", under="main.serveFile") >= 4
    assert seen.figure("large.txt", "bytes_read") >= 20_000 and seen.figure("missing.txt", "ENOENT") == 4
    seen.assert_agreement(least_stacks=8, least_depth=12)


def start_gunicorn(lab, listener):
    """With so long a timeout, the worker never wakes just to show that it is alive."""
    options = ["--pythonpath", ROOT / "examples", "--timeout", "3600", "--bind", f"fd://{listener.fileno()}"]
    environment = os.environ | {"NOTES_DATABASE": "site/notes.db", "HOME": str(lab.folder)}
    command = [sys.executable, "-m", "gunicorn", *options, "notes:app"]
    return lab.spawn(command, pass_fds=[listener.fileno()], stderr=DEVNULL, env=environment)


@pytest.mark.parametrize("function", [None, "sqlite3_step"])
def test_a_flask_view(lab, address, function):
    def post(lab, arguments):
        """gunicorn reads to the end of a connection before it closes it, but gives up if that is slow to come."""
        report, replies = serve_attached(lab, start_gunicorn, address, ["POST /notes"] * 5, arguments, half_close=True)
        assert replies[-1].endswith(b'{"number":6}\n')
        return report

    seen = Comparison(lab, post, function, ARENAS)
    assert seen.count("unlink", under=function or "py:notes.add_note") == seen.figure("db-journal", "unlink") == 5
    assert seen.figure("notes.db", "bytes_written") > 0
    seen.assert_agreement(least_stacks=20, least_depth=8)
