"""Calls that change stack: followed exactly where a library does the switch, and warned of where the program does."""

import pytest
from support import CROSS, ask, outcomes, per_call, totals, warnings

MARKS = ("-e", "getppid,getuid")


@pytest.mark.parametrize(
    ("way", "flags", "ends"),
    [
        ("swap", "-O2", "returned"),
        ("swap", "-O2 -static", "returned"),
        ("get-and-set", "-O2", "returned"),
        ("threads", "-O2", "returned"),
        ("jump", "-O2", "unwound"),
    ],
)
def test_a_call_has_its_own_fibers_syscalls(each_lab, way, flags, ends):
    each_lab.compile("fibers.c", flags)
    report = each_lab.trace(*MARKS, "target", command=("./prog", way))
    (function,) = report["functions"]
    assert (per_call(function), totals(function), outcomes(function)) == ({3: 12}, {"getppid": 36}, {ends: 12})
    assert warnings(report) == set()


def test_a_scheduler_has_none_of_its_fibers_syscalls(each_lab):
    each_lab.compile("fibers.c")
    report = each_lab.trace(*MARKS, "schedule", "target", command=("./prog", "swap"))
    found = {function["name"]: totals(function) for function in report["functions"]}
    assert (found, warnings(report)) == ({"schedule": {"getuid": 15}, "target": {"getppid": 36}}, set())


def test_the_syscall_of_a_switch_is_the_old_fibers(each_lab):
    each_lab.compile("fibers.c")
    function = each_lab.function("target", command=("./prog", "get-and-set"))
    assert totals(function) == {"getppid": 36, "rt_sigprocmask": 24}


def test_calls_on_fibers_that_are_thrown_away_have_exited(each_lab):
    each_lab.compile("fibers.c")
    function = each_lab.function(*MARKS, "target", command=("./prog", "thrown-away"))
    assert (per_call(function), outcomes(function)) == ({2: 12}, {"exited": 12})


def test_a_switch_from_a_signal_handler_is_warned_of(each_lab):
    each_lab.compile("fibers.c")
    assert warnings(each_lab.trace("target", command=("./prog", "handler"))) == {"stack-switch"}


def test_fibers_after_an_attach(each_lab):
    each_lab.compile("fibers.c")
    server = each_lab.serve("./prog", "serve")
    tracer = each_lab.attach(server.pid, *MARKS, "target")
    assert ask(server, "") == "done"
    report = each_lab.finish(tracer)
    assert (per_call(report["functions"][0]), warnings(report)) == ({3: 12}, set())
    assert ask(server, "") == "done"


@pytest.mark.skipif(bool(CROSS), reason="boost is installed only for this CPU")
def test_boost_fibers_move_between_threads_and_are_unwound(each_lab):
    each_lab.build("$CXX -O2 -pthread -I$SRC $SRC/boost_fibers.cc -lboost_context -o prog", "g++")
    report = each_lab.trace(*MARKS, "target")
    (function,) = report["functions"]
    assert (per_call(function), totals(function)) == ({3: 12}, {"getppid": 36})
    assert (outcomes(function), warnings(report)) == ({"returned": 9, "unwound": 3}, set())


@pytest.mark.parametrize("way", ["switch-between-neighbours", "switch-after-plain-calls", "switch-from-a-thread"])
def test_a_hand_written_switch_is_warned_of(each_lab, way):
    each_lab.compile("own_stacks.c")
    assert warnings(each_lab.trace("target", command=("./prog", way))) == {"stack-switch"}


@pytest.mark.parametrize("way", ["deep", "deep-in-a-thread", "forked-by-a-thread", "cloned", "signal-stack"])
def test_an_unusual_stack_is_no_switch(each_lab, way):
    each_lab.compile("own_stacks.c")
    report = each_lab.trace(*MARKS, "target", command=("./prog", way))
    assert (per_call(report["functions"][0]), warnings(report)) == ({1: 1}, set())


def test_go_iterators(each_lab):
    each_lab.build("newest-go build -o prog $SRC/iterators.go", "newest-go")
    function = each_lab.function(*MARKS, "main.target")
    assert (per_call(function), totals(function)) == ({10: 4}, {"getppid": 40})
