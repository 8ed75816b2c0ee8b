"""How often a busy program is harmed when c2sys and its tracer are both killed, so that neither can repair it."""

import os
import select
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from itertools import islice
from random import Random

from benchmarks import subjects
from benchmarks.harness import HERE, Bench, available, children_of
from benchmarks.subjects import Subject
from benchmarks.users import give_folder, users_c2sys

SEED = 1
LATEST_MOMENT_SECONDS = 0.5
# A program is used again, so that an attach also meets what a killed one has left.
KILLS_PER_PROGRAM = 5

Start = Callable[[], AbstractContextManager[Subject]]


def run(bench: Bench) -> None:
    give_folder(bench)
    _count(bench, "Threads and children", partial(subjects.self_checking, bench, ["./breeder"]), ["target"])
    if available("nginx"):
        _count(bench, "nginx", partial(subjects.nginx, bench), ["--children", "ngx_http_process_request"])
    if available("java", "javac"):
        bench.output(["javac", "-d", ".", HERE / "Busy.java"])
        java = ["java", "-XX:-UsePerfData", "-Xmx64m", "-cp", ".", "Busy"]
        _count(bench, "Java", partial(subjects.self_checking, bench, java), ["libc:write"])


def _count(bench: Bench, title: str, start: Start, arguments: list) -> None:
    moments, outcomes = Random(SEED), []
    while (left := bench.kills - len(outcomes)) > 0:
        with start() as subject:
            outcomes += islice(_outcomes(bench, subject, arguments, moments), min(left, KILLS_PER_PROGRAM))
    harms = Counter(filter(None, outcomes))
    print(f"\n{title}: harmed by {harms.total()} of {len(outcomes)} kills; the goal is 0", flush=True)
    for harm, count in harms.most_common():
        print(f"  {count:>4}  {harm}")


def _outcomes(bench: Bench, subject: Subject, arguments: list, moments: Random) -> Iterator[str | None]:
    """Yield the harm that each kill did, or None, until one has done some."""
    if harm := subject.harm():
        raise RuntimeError(f"the program fails untraced: {harm}")
    while not harm:
        with bench.running([*users_c2sys(), "-p", subject.pid, *arguments], "c2sys: tracing", signal.SIGKILL) as front:
            time.sleep(moments.uniform(0, LATEST_MOMENT_SECONDS))
            _kill_both(front.pid)
        yield (harm := subject.harm())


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
