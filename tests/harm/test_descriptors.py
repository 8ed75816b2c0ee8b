"""The tracer needs descriptors for each process. It gives them back, and lets go when it has none left."""

import os

import pytest
from support import ask, eventually, need, per_call, status_field, unwrapped, warnings

CHILDREN = 70


@pytest.mark.parametrize("way", ["fork", "exec"])
def test_more_children_than_descriptors(each_lab, way):
    need("prlimit")
    each_lab.compile("many_children.c")
    command = ["./prog", way, str(CHILDREN)]
    report = each_lab.trace("-q", "target", command=command, prefix=["prlimit", "--nofile=64"])
    assert report["functions"][0]["calls"] < CHILDREN, "the limit was never reached"
    # Uprobes and execs take more descriptors, so that no child need be left.
    if way == "fork" and each_lab.engine != "bpf":
        assert report["functions"][0]["calls"], "not even the first children were kept"
    assert "released" in warnings(report) and "ulimit -n" in unwrapped(each_lab.text)


def test_descriptors_do_not_pile_up_over_execs(each_lab):
    each_lab.compile("many_children.c")
    server = each_lab.serve("./prog", "serve")
    front = each_lab.attach(server.pid, "-q", "target")
    table = f"/proc/{status_field(server.pid, 'TracerPid')}/fd"
    at_first = len(os.listdir(table))
    assert [ask(server, "") for _ in range(3)] == ["ready"] * 3
    eventually(lambda: len(os.listdir(table)) <= at_first + 2, f"the tracer has more than its first {at_first}")
    report = each_lab.finish(front)
    assert (per_call(report["functions"][0]), warnings(report)) == ({1: 3 * 21}, set())
