"""Work that a call hands to a thread, a process or a goroutine that it starts."""

import pytest
from support import outcomes, per_call, totals, warnings

MARKS = ("-e", "getppid,getuid")
HANDING_OFF = ("by_thread", "by_child", "by_a_threads_programs_thread", "by_survivor")
GO_FUNCTIONS = ("main.byGoroutines", "main.byChild")
each_go = pytest.mark.parametrize("go", ["go", "newest-go"])


def warned_of(report):
    return {each["function"] for each in report["warnings"] if each["code"] == "spawned"}


def counts(report):
    return {function["name"]: totals(function) for function in report["functions"]}


def test_a_call_that_starts_something_is_warned_of(each_lab):
    each_lab.compile("hands_off.c")
    report = each_lab.trace(*MARKS, "--max", "getuid=0", "by_*", "alone")
    assert warned_of(report) == set(HANDING_OFF)
    assert counts(report) == {name: {} for name in HANDING_OFF} | {"alone": {"getppid": 3}}


@pytest.mark.parametrize("options", [(), ("--tree",)])
def test_what_a_call_starts_counts_for_it_until_it_ends(lab, options):
    lab.compile("hands_off.c")
    report = lab.trace(*MARKS, *options, "--spawned", "by_*", "alone")
    assert counts(report) == {name: {"getppid": 3} for name in (*HANDING_OFF, "alone")}
    assert warnings(report) == set()
    in_trees = [sum(row["count"] for row in function.get("stacks") or []) for function in report["functions"]]
    assert in_trees == [3 if options else 0] * 5


@each_go
def test_only_the_programs_own_goroutines_are_warned_of(each_lab, go):
    each_lab.build(f"{go} build -o prog $SRC/hands_off.go", go)
    report = each_lab.trace(*MARKS, *GO_FUNCTIONS, "main.alone")
    assert warned_of(report) == set(GO_FUNCTIONS)
    assert counts(report) == {name: {} for name in GO_FUNCTIONS} | {"main.alone": {"getppid": 3}}


@each_go
def test_a_vfork_child_is_in_none_of_its_goroutines_calls(each_lab, go):
    each_lab.build(f"{go} build -o prog $SRC/go_threads.go", go)
    report = each_lab.trace("-e", "getppid,execve", "main.run", "syscall.RawSyscall", command=["./prog", "run"])
    assert counts(report)["main.run"] == {"getppid": 10}
    assert outcomes(report["functions"][0]) == {"returned": 10}


@each_go
def test_goroutines_move_to_new_threads(each_lab, go):
    each_lab.build(f"{go} build -o prog $SRC/go_threads.go", go)
    assert per_call(each_lab.function(*MARKS, "main.block", command=["./prog", "block"])) == {20: 32}


@each_go
def test_goroutines_count_for_the_call_that_starts_them(lab, go):
    lab.build(f"{go} build -o prog $SRC/hands_off.go", go)
    report = lab.trace(*MARKS, "--spawned", *GO_FUNCTIONS, "main.alone")
    assert counts(report) == {name: {"getppid": 3} for name in (*GO_FUNCTIONS, "main.alone")}
