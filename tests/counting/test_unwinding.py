"""Calls that are left without a return. No later syscall may be charged to them."""

import pytest
from support import ask, outcomes, per_call, totals, warnings

MARKS = ("-e", "getppid,getuid")


def assert_ends(report, expected, ends):
    (found,) = report["functions"]
    assert (per_call(found), outcomes(found)) == (expected, ends)
    assert (set(totals(found)), warnings(report)) == ({"getppid"}, set())


@pytest.mark.parametrize("flags", ["-O2", "-O0 -static"])
def test_exceptions(each_lab, flags):
    each_lab.compile("exceptions.cc", flags)
    assert_ends(each_lab.trace("mail::Queue::flush"), {2: 20}, {"returned": 10, "unwound": 10})


@pytest.mark.parametrize("flags", ["-O2", "-O2 -static"])
def test_longjmp(each_lab, flags):
    each_lab.compile("longjmp.c", flags)
    assert_ends(each_lab.trace("target"), {2: 12}, {"returned": 2, "unwound": 10})


@pytest.mark.parametrize("stack", ["none", "low", "high"])
@pytest.mark.parametrize(("function", "syscalls"), [("target", 3), ("in_handler", 1)])
def test_a_fortified_jump_out_of_a_fault_handler(each_lab, stack, function, syscalls):
    each_lab.compile("fault_jump.c", "-O2 -D_FORTIFY_SOURCE=2")
    assert_ends(each_lab.trace(*MARKS, function, command=["./prog", stack]), {syscalls: 7}, {"unwound": 7})


@pytest.mark.parametrize("flags", ["-O2", "-O2 -fexceptions"])
def test_thread_cancellation(each_lab, flags):
    each_lab.compile("cancel.c", flags)
    assert_ends(each_lab.trace(*MARKS, "target"), {2: 5}, {"unwound": 5})


@pytest.mark.parametrize("how", ["cancel", "exit", "handler"])
def test_a_thread_ends_in_a_call_that_has_a_destructor(each_lab, how):
    each_lab.build(
        "$CC -O2 -I$SRC -c $SRC/with_cleanup.c && $CXX -O2 -pthread -I$SRC $SRC/cancel_destructors.cc *.o -o prog"
    )
    assert_ends(each_lab.trace(*MARKS, "target", command=["./prog", how]), {3: 5}, {"unwound": 5})


def test_rust_panics(each_lab):
    each_lab.build("rustc -O $SRC/panics.rs -o prog", "rustc")
    assert_ends(each_lab.trace(*MARKS, "panics::store::commit"), {1: 10}, {"returned": 5, "unwound": 5})


@pytest.mark.parametrize(
    ("go", "flags"),
    [
        ("go", ""),
        ("go", "-ldflags=-s"),
        pytest.param("go", "-buildmode=pie -ldflags=-s", marks=pytest.mark.slow),
        ("newest-go", ""),
    ],
)
def test_goroutines_move_and_grow(each_lab, go, flags):
    each_lab.build(f"{go} build {flags} -o prog $SRC/goroutines.go", go)
    assert_ends(each_lab.trace(*MARKS, "main.target"), {2: 160}, {"returned": 160})


@pytest.mark.parametrize(
    ("function", "ends"),
    [
        ("main.(*Server).Get", {"returned": 3, "unwound": 3, "exited": 3}),
        ("main.guarded", {"returned": 6, "exited": 3}),
    ],
)
def test_go_panics(each_lab, function, ends):
    each_lab.build("go build -o prog $SRC/go_panics.go", "go")
    assert_ends(each_lab.trace(*MARKS, function), {2: 9}, ends)


def test_c_code_called_from_go(each_lab):
    each_lab.build("CGO_ENABLED=1 go build -o prog $SRC/go_cgo.go", "go")
    assert_ends(each_lab.trace(*MARKS, "main.target"), {2: 20}, {"returned": 20})


@pytest.mark.parametrize("flags", ["-O2", "-O2 -static"])
def test_longjmp_when_at_random_no_longer_holds_the_key(each_lab, flags):
    each_lab.compile("reseeded_longjmp.c", flags)
    server = each_lab.serve()
    tracer = each_lab.attach(server.pid, *MARKS, "target")
    assert ask(server, "") == "done"
    assert_ends(each_lab.finish(tracer), {1: 5}, {"unwound": 5})


def test_exceptions_in_a_stripped_program_with_its_own_unwinder(each_lab):
    each_lab.compile("exceptions.cc", "-O2 -static-libgcc -static-libstdc++ -s -Wl,--export-dynamic-symbol=*flush*")
    assert_ends(each_lab.trace("mail::Queue::flush"), {2: 20}, {"returned": 10, "unwound": 10})


def test_threads_jump_to_a_new_place_while_it_is_being_probed(each_lab):
    each_lab.compile("first_jumps.c")
    assert_ends(each_lab.trace("-q", *MARKS, "target"), {1: 512}, {"unwound": 512})
