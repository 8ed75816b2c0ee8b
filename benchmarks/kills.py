"""How often a busy program is harmed when c2sys and its tracer are both killed, so that neither can repair it."""

import os
import select
import signal
import statistics
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from random import Random
from subprocess import DEVNULL, PIPE

from benchmarks import subjects
from benchmarks.harness import HERE, Bench, available, children_of
from benchmarks.subjects import Subject
from benchmarks.users import give_folder, users_c2sys

SEED = 1
LATEST_MOMENT_SECONDS = 0.5
POLL_SECONDS = 0.001
# A program is used again, so that an attach also meets what a killed one has left.
KILLS_PER_PROGRAM = 5

Start = Callable[[], AbstractContextManager[Subject]]
Kill = Callable[[Subject, Random], None]


def _threads(bench: Bench) -> None:
    _while_tracing(bench, "Threads and children", partial(subjects.self_checking, bench, ["./breeder"]), ["target"])


def _nginx(bench: Bench) -> None:
    if available("nginx"):
        _while_tracing(bench, "nginx", partial(subjects.nginx, bench), ["--children", "ngx_http_process_request"])


def _java(bench: Bench) -> None:
    if available("java", "javac"):
        bench.output(["javac", "-d", ".", HERE / "Busy.java"])
        java = ["java", "-XX:-UsePerfData", "-Xmx64m", "-cp", ".", "Busy"]
        _while_tracing(bench, "Java", partial(subjects.self_checking, bench, java), ["libc:write"])


def _survey(title: str, arguments: list, bench: Bench) -> None:
    _while_tracing(bench, title, partial(_busy_with_files, bench), arguments)


def _attach(bench: Bench) -> None:
    """The man page admits a risk while probes are written. This aims every kill at the attach, to show its size."""

    def kill(subject: Subject, moments: Random) -> None:
        with _seizing(bench, subject) as front:
            time.sleep(moments.uniform(0, attach_time))
            _kill_both(front.pid)

    attach_time = _attach_time(bench)
    _count(bench, "The attach of a survey", partial(_busy_with_files, bench), kill, "a known risk, with no goal")


ROWS = {
    "threads": _threads,
    "nginx": _nginx,
    "java": _java,
    "survey": partial(_survey, "A survey of threads, children and files", []),
    "files": partial(_survey, "A survey with --files of threads, children and files", ["--files"]),
    "attach": _attach,
}


def run(bench: Bench, rows: Iterable[str] = tuple(ROWS)) -> None:
    give_folder(bench)
    for row in rows:
        ROWS[row](bench)


def _busy_with_files(bench: Bench) -> AbstractContextManager[Subject]:
    return subjects.self_checking(bench, ["./breeder", "files"])


def _while_tracing(bench: Bench, title: str, start: Start, arguments: list) -> None:
    def kill(subject: Subject, moments: Random) -> None:
        with bench.running([*users_c2sys(), "-p", subject.pid, *arguments], "c2sys: tracing", signal.SIGKILL) as front:
            time.sleep(moments.uniform(0, LATEST_MOMENT_SECONDS))
            _kill_both(front.pid)

    _count(bench, title, start, kill, "the goal is 0")


def _count(bench: Bench, title: str, start: Start, kill: Kill, remark: str) -> None:
    moments, outcomes = Random(SEED), []
    while (left := bench.kills - len(outcomes)) > 0:
        with start() as subject:
            outcomes += islice(_outcomes(subject, kill, moments), min(left, KILLS_PER_PROGRAM))
    harms = Counter(filter(None, outcomes))
    print(f"\n{title}: harmed by {harms.total()} of {len(outcomes)} kills; {remark}", flush=True)
    for harm, count in harms.most_common():
        print(f"  {count:>4}  {harm}")


def _outcomes(subject: Subject, kill: Kill, moments: Random) -> Iterator[str | None]:
    """Yield the harm that each kill did, or None, until one has done some."""
    if harm := subject.harm():
        raise RuntimeError(f"the program fails untraced: {harm}")
    while not harm:
        kill(subject, moments)
        yield (harm := subject.harm())


def _attach_time(bench: Bench) -> float:
    """Return the seconds from the seizing of the first thread until a survey says that it traces."""
    with _busy_with_files(bench) as subject:
        subject.harm()
        return statistics.median(_time_one_attach(bench, subject) for _ in range(3))


def _time_one_attach(bench: Bench, subject: Subject) -> float:
    with _seizing(bench, subject) as front:
        seized = time.perf_counter()
        if not any("c2sys: tracing" in line for line in front.stderr):
            raise RuntimeError("c2sys never said that it traces")
        seconds = time.perf_counter() - seized
        front.send_signal(signal.SIGINT)
        front.communicate()
    return seconds


@contextmanager
def _seizing(bench: Bench, subject: Subject) -> Iterator[subprocess.Popen]:
    """Inside the block, a survey has just seized the program. No event tells of that, so it is polled for."""
    words = list(map(str, [*users_c2sys(), "-p", subject.pid]))
    status = Path(f"/proc/{subject.pid}/status")
    with subprocess.Popen(words, cwd=bench.folder, stdin=DEVNULL, stdout=DEVNULL, stderr=PIPE, text=True) as front:
        try:
            while "TracerPid:\t0\n" in status.read_text():
                if front.poll() is not None:
                    raise RuntimeError(f"c2sys did not attach: {front.stderr.read()}")
                time.sleep(POLL_SECONDS)
            yield front
        finally:
            front.kill()


def _kill_both(front: int) -> None:
    """The front process is stopped first, so that it never sees its tracer die. Returns when the tracer has."""
    os.kill(front, signal.SIGSTOP)
    os.waitid(os.P_PID, front, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
    tracers = [os.pidfd_open(pid) for pid in children_of(front)]
    for tracer in tracers:
        signal.pidfd_send_signal(tracer, signal.SIGKILL)
    os.kill(front, signal.SIGKILL)
    for tracer in tracers:
        select.select([tracer], [], [])
        os.close(tracer)
