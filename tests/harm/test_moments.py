"""An attach and a detach are races with the target. C2SYS_TEST_ROUNDS=50 tries more moments of them."""

import os
import signal
from subprocess import DEVNULL, PIPE

import pytest
from support import PATIENCE, ask, eventually, per_call, status_field, warnings

from c2sys.report.warnings import INEXACT

ROUNDS = int(os.environ.get("C2SYS_TEST_ROUNDS", 2))
EXIT_STATUS = 7


@pytest.fixture
def restless(each_lab):
    each_lab.build("$CC -O2 -shared -fPIC $SRC/plugin.c -o plugin.so && $CC -O2 -pthread $SRC/restless.c -o prog")
    return each_lab


@pytest.mark.parametrize("activity", ["exec", "thread-exec", "fork", "vfork", "dlopen"])
def test_a_target_that_never_rests(restless, activity):
    server = restless.serve("./prog", activity, "1")
    for turn in range(ROUNDS):
        tracer = restless.attach(server.pid, "-q", "target")
        assert ask(server, "") == "done", f"after attach {turn}"
        report = restless.finish(tracer)
        assert ask(server, "") == "done", f"after detach {turn}"
        (function,) = report["functions"]
        assert per_call(function).get(3) == 7, f"attach {turn} has a stale view: {report['warnings']}"
        # An exec can end a call before its syscall.
        assert set(per_call(function)) <= {0, 1, 3} and not warnings(report) & INEXACT, report["warnings"]
        eventually(lambda: status_field(server.pid, "TracerPid") == "0", "the target is still traced")


def test_a_target_whose_libraries_are_not_mapped_yet(restless):
    """It spends most of its life in exec and in the loader."""
    server = restless.serve("./prog", "exec-at-once", "1")
    for turn in range(ROUNDS):
        tracer = restless.attach(server.pid, "-q", "target", "puts")
        assert ask(server, "") == "done", f"after attach {turn}"
        calls = {function["name"]: function["calls"] for function in restless.finish(tracer)["functions"]}
        assert calls == {"target": 7, "puts": 1}


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_a_target_that_exits_during_the_attach(restless, seed):
    server = restless.serve("./prog", "exit", str(seed))
    front = restless.spawn(restless.command_line("-q", "-p", server.pid, "target"), stdout=DEVNULL, stderr=PIPE)
    said = front.communicate(timeout=PATIENCE)[1].decode()
    if "Yama" in said:
        pytest.skip("Yama keeps this user from attaching")
    assert server.wait(PATIENCE) == EXIT_STATUS
    is_refused = front.returncode == 125 and said.count("\n") == 1 and f"cannot attach to {server.pid}" in said
    assert front.returncode == 0 or is_refused, said


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_a_target_that_exits_during_the_detach(restless, seed):
    server = restless.serve("./prog", "exit", str(seed), "when-asked")
    tracer = restless.attach(server.pid, "-q", "target")
    assert ask(server, "") == "done"
    assert per_call(restless.finish(tracer, signal.SIGINT)["functions"][0])[3] == 7
    assert server.wait(PATIENCE) == EXIT_STATUS


@pytest.mark.parametrize("turn", range(ROUNDS))
def test_a_child_does_not_keep_the_trap_that_was_to_catch_its_parent(lab, turn):
    lab.compile("fork_at_trap.c")
    server = lab.serve("./prog")
    tracer = lab.attach(server.pid, "-q", "target")
    assert ask(server, "") == "done"
    assert not warnings(lab.finish(tracer)) & INEXACT
