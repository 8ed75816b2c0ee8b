"""Modes of the CPU in which a moved instruction does not behave as usual."""

from support import per_call, warnings, x86_only

pytestmark = x86_only


def test_execute_only_code(each_lab):
    each_lab.compile("odd_modes.c")
    assert per_call(each_lab.function("-q", "target", command=["./prog", "execute-only"])) == {1: 3}


def test_a_program_that_single_steps_itself(each_lab):
    each_lab.compile("odd_modes.c")
    report = each_lab.trace("-q", "-e", "getppid", "target", command=["./prog", "single-step"])
    assert "released" in warnings(report) or per_call(report["functions"][0]) == {1: 3}
