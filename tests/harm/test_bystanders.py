"""A process that nobody chose gets no probe, though it maps the same file as a target whose main thread has exited."""

import pytest
from support import ask, code_of, per_call, warnings


@pytest.mark.parametrize(
    ("before", "during"),
    [
        pytest.param("", "cxctc", id="the leader exits"),
        pytest.param("x", "ctc", id="it had exited before the attach"),
        pytest.param("x", "txctxxc", id="later threads come and go"),
    ],
)
def test_a_bystander_gets_no_probe(each_lab, before, during):
    each_lab.compile("relay.c", "-O2 -static")  # So that a failure reaches no file but this one.
    bystander, server = each_lab.serve(), each_lab.serve()
    code = code_of(bystander.pid)
    assert all(ask(server, letter) == "done" for letter in before)
    tracer = each_lab.attach(server.pid)
    for step, letter in enumerate(during):
        assert ask(server, letter) == ask(bystander, "c") == "done"
        assert code_of(bystander.pid) == code, f"a bystander has a probe after {during[: step + 1]}"
    assert code_of(each_lab.serve().pid) == code, "a bystander that starts later has a probe"
    report = each_lab.finish(tracer)
    calls = per_call(report["functions"][0])
    # Uprobes are tied to one thread, and the next call races with their move to another.
    if each_lab.engine == "bpf" and "lost" in warnings(report):
        assert calls.keys() == {1} and len(during.partition("x")[0]) <= calls[1] <= len(during)
        assert "x" in during, "no thread that held the uprobes has ended"
    else:
        assert (calls, warnings(report)) == ({1: len(during)}, set())
    assert ask(server, "c") == "done"
