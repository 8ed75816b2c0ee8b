"""Modes of the CPU in which a moved instruction does not behave as usual."""

import pytest
from support import per_call, unwrapped, warnings, x86_only

pytestmark = x86_only


def test_execute_only_code(each_lab):
    each_lab.compile("odd_modes.c")
    if each_lab.run(["./prog", "execute-only"]).stdout == "refused\n":
        pytest.skip("this machine refuses to make code execute-only")
    assert per_call(each_lab.function("-q", "target", command=["./prog", "execute-only"])) == {1: 3}


def test_a_program_that_single_steps_itself(each_lab):
    """Its first call comes before it steps. The kernel hides a uprobe's trap from it, so only bpf can go on."""
    each_lab.compile("odd_modes.c")
    if each_lab.run(["./prog", "single-step"]).stdout == "done\n":
        pytest.skip("this machine ignores the trap flag")
    report = each_lab.trace("-q", "-e", "getppid", "target", command=["./prog", "single-step"])
    expected = ({1: 3}, set()) if each_lab.engine == "bpf" else ({1: 1}, {"released"})
    assert (per_call(report["functions"][0]), warnings(report)) == expected
    assert ("single-steps itself" in unwrapped(each_lab.text)) == (each_lab.engine != "bpf")
