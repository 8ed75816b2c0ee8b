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
from typing import NamedTuple

from benchmarks import subjects
from benchmarks.harness import HERE, Bench, available, children_of
from benchmarks.subjects import Subject
from benchmarks.users import give_folder, users_c2sys

SEED = 1
LATEST_MOMENT_SECONDS = 0.5
POLL_SECONDS = 0.0001
# A program is used again, so that an attach also meets what a killed one has left.
KILLS_PER_PROGRAM = 5

Start = Callable[[], AbstractContextManager[Subject]]


class Outcome(NamedTuple):
    """Whether c2sys had yet to say that it traces when it was killed, and the harm that the kill did, if any."""

    is_early: bool
    harm: str | None


def _threads(bench: Bench) -> None:
    _count(bench, "Threads and children", partial(subjects.self_checking, bench, ["./breeder"]), ["target"])


def _nginx(bench: Bench) -> None:
    if available("nginx"):
        _count(bench, "nginx", partial(subjects.nginx, bench), ["--children", "ngx_http_process_request"])


def _java(bench: Bench) -> None:
    if available("java", "javac"):
        bench.output(["javac", "-d", ".", HERE / "Busy.java"])
        java = ["java", "-XX:-UsePerfData", "-Xmx64m", "-cp", ".", "Busy"]
        _count(bench, "Java", partial(subjects.self_checking, bench, java), ["libc:write"])


def _survey(title: str, arguments: list, bench: Bench) -> None:
    start = partial(subjects.self_checking, bench, ["./breeder", "files"])
    _count(bench, title, start, arguments, _attach_time(bench, start, arguments))


ROWS = {
    "threads": _threads,
    "nginx": _nginx,
    "java": _java,
    "survey": partial(_survey, "A survey of threads, children and files", []),
    "files": partial(_survey, "A survey with --files of threads, children and files", ["--files"]),
}


def run(bench: Bench, rows: Iterable[str] = tuple(ROWS)) -> None:
    give_folder(bench)
    for row in rows:
        ROWS[row](bench)


def _count(bench: Bench, title: str, start: Start, arguments: list, attach_time: float = 0) -> None:
    """Given how long an attach takes, it aims half of the kills at that time."""
    moments, outcomes = Random(SEED), []
    while (left := bench.kills - len(outcomes)) > 0:
        with start() as subject:
            kills = _outcomes(bench, subject, arguments, moments, attach_time)
            outcomes += islice(kills, min(left, KILLS_PER_PROGRAM))
    harms = Counter(outcome for outcome in outcomes if outcome.harm)
    early = f", {sum(each.is_early for each in outcomes)} of them during the attach" if attach_time else ""
    print(f"\n{title}: harmed by {harms.total()} of {len(outcomes)} kills{early}; the goal is 0", flush=True)
    for (is_early, harm), count in harms.most_common():
        print(f"  {count:>4}  {harm}{', during the attach' * is_early}")


def _outcomes(
    bench: Bench, subject: Subject, arguments: list, moments: Random, attach_time: float
) -> Iterator[Outcome]:
    """Yield what each kill did, until one has done harm."""
    if harm := subject.harm():
        raise RuntimeError(f"the program fails untraced: {harm}")
    while not harm:
        with _seizing(bench, subject, arguments) as front:
            if attach_time and moments.random() < 0.5:
                time.sleep(moments.uniform(0, attach_time))
                is_early = not select.select([front.stderr], [], [], 0)[0]
            else:
                _await_announcement(front)
                time.sleep(moments.uniform(0, LATEST_MOMENT_SECONDS))
                is_early = False
            _kill_both(front.pid)
        yield Outcome(is_early, harm := subject.harm())


def _attach_time(bench: Bench, start: Start, arguments: list) -> float:
    """Return the seconds from the seizing of the first thread until c2sys says that it traces."""
    with start() as subject:
        subject.harm()
        return statistics.median(_time_one_attach(bench, subject, arguments) for _ in range(3))


def _time_one_attach(bench: Bench, subject: Subject, arguments: list) -> float:
    with _seizing(bench, subject, arguments) as front:
        seized = time.perf_counter()
        _await_announcement(front)
        seconds = time.perf_counter() - seized
        front.send_signal(signal.SIGINT)
        front.communicate()
    return seconds


@contextmanager
def _seizing(bench: Bench, subject: Subject, arguments: list) -> Iterator[subprocess.Popen]:
    """Inside the block, c2sys has just seized the program. No event tells of that, so it is polled for."""
    words = list(map(str, [*users_c2sys(), "-p", subject.pid, *arguments]))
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


def _await_announcement(front: subprocess.Popen) -> None:
    if not any("c2sys: tracing" in line for line in front.stderr):
        raise RuntimeError("c2sys never said that it traces")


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
