"""A thread in vfork cannot be stopped until its child has called exec, which may be never."""

import os
from pathlib import Path

import pytest
from support import eventually, per_call, read_line, status_field


def block(server):
    """Returns the child."""
    server.stdin.write(b"\n")
    children = Path(f"/proc/{server.pid}/task/{server.pid}/children")
    eventually(children.read_text, "no child came")
    child = int(children.read_text())
    eventually(lambda: status_field(child, "State") == "S", "the child does not wait")
    return child


@pytest.mark.parametrize("is_blocked_first", [False, True], ids=["blocks-while-traced", "blocked-before"])
def test_a_target_that_is_blocked_in_posix_spawn_at_the_end(each_lab, is_blocked_first):
    each_lab.compile("blocked_spawn.c")
    os.mkfifo(each_lab.folder / "gate")
    server = each_lab.serve()
    child = block(server) if is_blocked_first else None
    tracer = each_lab.attach(server.pid)
    child = child or block(server)
    assert per_call(each_lab.finish(tracer)["functions"][0]) == ({} if is_blocked_first else {1: 1})
    assert [status_field(pid, "TracerPid") for pid in (server.pid, child)] == ["0", "0"], "the tracer lives on"
    (each_lab.folder / "gate").write_text("")
    assert read_line(server.stdout) == "status 0\n"
