"""With c2sys and its tracer both killed, nobody can repair anything. The bpf engine must need no repair."""

import os
import signal
from contextlib import suppress

import pytest
from support import PATIENCE, ask, eventually, status_field


@pytest.mark.parametrize("is_held", [False, True], ids=["running", "at-a-stop"])
@pytest.mark.parametrize("activity", ["dlopen", "fork"])
def test_no_process_is_left_stopped(bpf_lab, activity, is_held):
    bpf_lab.build("$CC -O2 -shared -fPIC $SRC/plugin.c -o plugin.so && $CC -O2 -pthread $SRC/restless.c -o prog")
    server = bpf_lab.serve("./prog", activity, "1")
    front = bpf_lab.attach(server.pid, "-q", "target")
    assert ask(server, "") == "done"
    tracer = int(status_field(status_field(server.pid, "TracerPid"), "Tgid"))
    assert status_field(tracer, "PPid") == str(front.pid)
    front.send_signal(signal.SIGSTOP)
    if is_held:
        os.kill(tracer, signal.SIGSTOP)
        eventually(lambda: is_waiting_for_tracer(server.pid), "the target never needs its tracer")
    os.kill(tracer, signal.SIGKILL)
    front.kill()
    front.wait(PATIENCE)
    eventually(lambda: status_field(server.pid, "TracerPid") == "0", "the target is still traced")
    assert [ask(server, "") for _ in range(3)] == ["done"] * 3


def is_waiting_for_tracer(pid):
    """It may also be waiting for a child that is."""
    with open(f"/proc/{pid}/task/{pid}/children") as children:
        family = [pid, *children.read().split()]
    with suppress(FileNotFoundError, ProcessLookupError):
        return any(status_field(each, "State") in "tZ" for each in family)
    return False
