"""Signals that come faster than a tracer can pass them on."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest
from support import ask, eventually, per_call, read_line, status_field, unwrapped, warnings


@pytest.mark.parametrize("timer", ["setitimer", "timer_create"])
def test_a_timer_that_outruns_the_tracer(each_lab, timer):
    each_lab.compile("fast_timer.c")
    report = each_lab.trace("-q", "target", command=["./prog", timer])
    assert (per_call(report["functions"][0]), warnings(report)) == ({1: 1}, {"released"})
    assert "has a timer that fires faster" in unwrapped(each_lab.text)


@pytest.mark.parametrize("engine", ["ptrace", "inline"])
def test_a_handler_that_tracing_makes_longer_than_its_period(lab, engine):
    lab.engine = engine
    lab.compile("long_handler.c")
    assert "released" in warnings(lab.trace("-q", "target"))
    assert "has a timer that fires faster" in unwrapped(lab.text)


def test_much_work_between_short_handlers_is_no_reason_to_let_go(lab):
    lab.compile("slow_ticks.c")
    report = lab.trace("-q", "-e", "getppid", "target")
    assert (per_call(report["functions"][0]), warnings(report)) == ({9000: 1}, set())


def test_a_function_that_runs_after_the_release_is_not_said_to_be_uncalled(lab):
    lab.compile("fast_timer.c")
    lab.trace("-q", "puts", command=["./prog", "setitimer"])
    assert "no call of puts was seen, but c2sys let go early" in unwrapped(lab.text)


def test_a_long_chain_of_signals_is_no_reason_to_let_go(lab):
    lab.compile("fast_timer.c")
    report = lab.trace("-q", "target", command=["./prog", "raise"])
    assert (per_call(report["functions"][0]), warnings(report)) == ({1: 2}, set())


def attach_to_storm(lab):
    lab.build("go build -o prog $SRC/go_storm.go", "go")
    server = lab.serve("env", "GODEBUG=asyncpreemptoff=0", "./prog")
    return server, lab.attach(server.pid, "-q", "main.target")


def test_go_is_given_time_to_run_between_its_preempting_signals(each_lab):
    server, front = attach_to_storm(each_lab)
    assert ask(server, 10) == "done"
    (function,) = each_lab.finish(front)["functions"]
    signals = function["syscalls"].get("rt_sigreturn", {"count": 0})["count"]
    milliseconds = function["latency_ns"]["sum"] / 1e6
    assert function["calls"] == 10 and signals < 100 + milliseconds
    assert ask(server, 0) == "done"


def pipes_that_signal(pid):
    found = 0
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            flags = int(Path(f"/proc/{pid}/fdinfo/{path.name}").read_text().split()[3], 8)
            found += bool(flags & os.O_ASYNC) and os.readlink(path).startswith("pipe:")
    return found


def test_a_signal_that_was_put_off_comes_though_the_tracer_is_killed(lab):
    server, front = attach_to_storm(lab)
    tracing_thread = int(status_field(server.pid, "TracerPid"))
    tracer = int(status_field(tracing_thread, "Tgid"))

    def is_stopped_owing_a_signal():
        os.kill(tracer, signal.SIGSTOP)
        eventually(lambda: status_field(tracing_thread, "State") == "T", "the tracer does not stop")
        if is_owing := pipes_that_signal(tracer) >= 2:
            front.send_signal(signal.SIGSTOP)
        os.kill(tracer, signal.SIGKILL if is_owing else signal.SIGCONT)
        return is_owing

    server.stdin.write(b"100\n")
    eventually(is_stopped_owing_a_signal, "no signal is put off")
    front.kill()
    assert (read_line(server.stdout), ask(server, 0)) == ("done\n", "done")
