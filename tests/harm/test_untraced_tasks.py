"""A task that has the probes but no tracer would die of the first one."""

import os

import pytest
from support import ask, code_of, eventually, per_call, status_field, warnings

from c2sys.tracee.attach import memory_sharers


@pytest.mark.parametrize(
    ("way", "flags"),
    [*((way, "-O2") for way in ("syscall", "clone", "clone3", "assembly")), ("syscall", "-O2 -static")],
)
def test_a_child_that_no_tracer_may_follow(each_lab, way, flags):
    each_lab.compile("untraced_clone.c", flags)
    if each_lab.run(["./prog", way]).stdout == "refused\n":
        pytest.skip(f"this kernel or container refuses {way}")
    report = each_lab.trace("target", command=["./prog", way])
    # A uprobe cannot harm the child, so the bpf engine stays for the parent's second call.
    expected = ({1: 2}, {"lost"}) if each_lab.engine == "bpf" else ({1: 1}, {"released"})
    assert (per_call(report["functions"][0]), warnings(report)) == expected
    assert "CLONE_UNTRACED" in each_lab.text


def test_other_uses_of_syscall_cause_no_stop(each_lab):
    each_lab.compile("many_futexes.c")
    assert each_lab.run(["./prog"]).stdout == "it ran freely\n"
    assert per_call(each_lab.function("target")) == {1: 2}


@pytest.mark.parametrize(("chosen", "calls"), [("parent", {2: 3}), ("sharer", {1: 3}), ("both", {1: 3, 2: 3})])
def test_a_process_that_shares_the_memory_from_before_the_attach(each_lab, chosen, calls):
    each_lab.compile("shared_memory.c")
    server = each_lab.serve()
    sharer, code = ask(server, ""), code_of(server.pid)
    tracer = each_lab.attach({"parent": server.pid, "sharer": sharer, "both": f"{server.pid},{sharer}"}[chosen])
    assert [ask(server, "") for _ in range(3)] == [sharer] * 3
    assert per_call(each_lab.finish(tracer)["functions"][0]) == calls
    assert ask(server, "") == sharer
    eventually(lambda: status_field(sharer, "TracerPid") == "0", "the sharer is still traced")
    eventually(lambda: code_of(server.pid) == code, "the code has changed")


def test_a_thread_that_has_just_ended_shares_memory_with_nobody(lab):
    """To the kernel, all that have no memory have the same: zombies, and its own threads."""
    zombies = [lab.spawn(["true"]).pid for _ in range(2)]
    for pid in zombies:
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    assert list(memory_sharers(zombies[:1])) == []
