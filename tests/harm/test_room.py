"""Tracing takes no memory, address space or stack that the program needs."""

import pytest
from support import ask, per_call, root_only, status_field, warnings


@pytest.mark.parametrize(("flags", "is_attached"), [("-no-pie", False), ("-static", True), ("-static-pie", False)])
def test_the_heap_can_grow_past_the_reach_of_a_jump(lab, flags, is_attached):
    lab.compile("appetites.c", flags)
    if lab.run(["./prog"], b"heap\n").stdout != "ready\nenough\n":
        pytest.skip("this machine does not allow a heap of 3 GB")
    server = (
        lab.serve()
        if is_attached
        else lab.serve(*lab.command_line("-q", "--json", "report.json", "target", "--", "./prog"))
    )
    tracer = lab.attach(server.pid) if is_attached else server
    assert [ask(server, line) for line in ("", "heap")] == ["enough"] * 2
    server.stdin.close()
    report = lab.finish(tracer, None)
    assert (per_call(report["functions"][0]), report["runs"][0]["engines"]) == ({2: 2}, {"inline": 1})


@root_only
@pytest.mark.parametrize("locks_first", [True, False], ids=["before", "during"])
def test_a_program_that_locks_its_memory_gains_little(lab, locks_first):
    lab.compile("appetites.c")
    twin, server = lab.serve(), lab.serve()
    assert ask(twin, "lock") == ask(server, "lock" if locks_first else "") == "enough"

    def kilobytes_gained():
        return int(status_field(server.pid, "VmRSS")) - int(status_field(twin.pid, "VmRSS"))

    tracer = lab.attach(server.pid)
    assert ask(server, "" if locks_first else "lock") == "enough"
    assert kilobytes_gained() < 8000
    assert per_call(lab.finish(tracer)["functions"][0]) == {2: 1}
    assert kilobytes_gained() < 8000


@pytest.mark.parametrize("limit", ["address space", "data"])
def test_a_limit_that_is_set_during_the_trace_is_all_the_programs(lab, limit):
    lab.compile("appetites.c")
    assert ask(lab.serve(), limit) == "enough"
    server = lab.serve()
    tracer = lab.attach(server.pid)
    assert [ask(server, line) for line in ("", limit)] == ["enough"] * 2
    assert per_call(lab.finish(tracer)["functions"][0]) == {2: 3}


@pytest.mark.parametrize("function", ["target", "leaf"])
def test_a_syscall_and_a_call_need_no_stack(lab, function):
    lab.compile("last_bytes.c")
    assert lab.run(["./prog"]).stdout == "1" * 40 + " handled 1, blocked 0\n"
    report = lab.trace("-q", function)
    assert per_call(report["functions"][0]) == {1: 40}
    assert warnings(report) == set()
