"""Signals that come faster than a tracer can pass them on."""

import pytest
from support import per_call, unwrapped, warnings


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
