"""A probe overwrites only bytes that are dead, or instructions that nothing can enter or stand among."""

import pytest
from support import PATIENCE, ask, code_of, outcomes, per_call, totals, warnings, x86_only


@x86_only
@pytest.mark.parametrize("way", ["address", "distance", "label", "pointer", "stride"])
def test_no_ops_that_an_indirect_jump_leads_to_are_not_padding(lab, way):
    lab.compile("live_nops.c", "-O2 -no-pie" if way == "address" else "-O2")
    assert lab.run(["./prog", way]).stdout == "0123" * 7
    found = lab.function("target", command=["./prog", way])
    assert (per_call(found), outcomes(found)) == ({2: 7}, {"returned": 7})


@x86_only
@pytest.mark.parametrize("flags", ["-O2", "-O2 -Wl,--discard-all -Wl,--export-dynamic -s"], ids=["named", "stripped"])
def test_a_cold_part_jumps_back_beside_a_syscall(lab, flags):
    lab.compile("ways_back.c", flags)
    report = lab.trace("target", "callee")
    found = {function["name"]: function for function in report["functions"]}
    assert (totals(found["target"]), totals(found["target"], "errors")) == ({"getppid": 24, "getpid": 4}, {})
    assert (per_call(found["target"]), per_call(found["callee"])) == ({3: 8, 1: 4}, {1: 8})
    assert warnings(report) <= {"fallback"}


@x86_only
def test_a_cold_part_jumps_back_to_a_functions_second_instruction(lab):
    lab.compile("ways_back.c")
    found = lab.function("past_start")
    assert (per_call(found), outcomes(found)) == ({0: 12}, {"returned": 12})


def test_threads_are_preempted_in_unoptimised_code_while_it_is_changed(lab):
    lab.compile("crowded_cpu.c", "-O0")
    server = lab.serve()
    before = code_of(server.pid)
    for _ in range(3):
        tracer = lab.attach(server.pid, "-q", "target", "add")
        assert ask(server, "") == "0 faults"
        report = lab.finish(tracer)
        assert ask(server, "") == "0 faults"
        assert all(function["calls"] >= 300 for function in report["functions"])
        assert (report["runs"][0]["engines"], warnings(report)) == ({"inline": 1}, set())
    assert code_of(server.pid) == before


def assert_probed_inline(report):
    """The main thread's calls come wholly after the attach, and those of other threads may."""
    target, add = report["functions"]
    assert target["calls"] >= 1 and add["calls"] >= 2
    assert report["runs"][0]["engines"] == {"inline": 1}


@x86_only
@pytest.mark.parametrize("level", ["-O0", "-Os"])
def test_handlers_from_before_the_attach_return_among_displaced_instructions(lab, level):
    lab.compile("paused_in_handler.c", level)
    assert ask(lab.serve(), "") == "40 right"
    server = lab.serve()
    tracer = lab.attach(server.pid, "-q", "target", "add")
    assert ask(server, "") == "40 right", f"its status is {server.wait(PATIENCE)}"
    assert_probed_inline(lab.finish(tracer))


@x86_only
def test_handlers_from_before_the_attach_return_into_a_run(lab):
    lab.compile("paused_in_handler.c", "-O0 -DCROWDED")
    assert ask(lab.serve(), "") == "40 right"
    server = lab.serve()
    tracer = lab.attach(server.pid, "-q", "target", "add")
    assert ask(server, "") == "40 right", f"its status is {server.wait(PATIENCE)}"
    assert_probed_inline(lab.finish(tracer))
