"""A seccomp allow list holds only what the program calls. Nothing that c2sys does may need more."""

import os
import signal

import pytest
from support import ask, per_call


@pytest.mark.parametrize("waiting", [[], ["sleeps"]], ids=["polls", "sleeps"])
def test_an_allow_list_and_a_sigtrap_handler_from_before_the_attach(each_lab, waiting):
    each_lab.compile("allow_list.c")
    server = each_lab.serve("./prog", *waiting)
    tracer = each_lab.attach(server.pid)
    assert ask(server, "") == "trapped", f"after the attach, its status is {server.poll()}"
    os.kill(server.pid, signal.SIGWINCH)
    assert ask(server, "") == "trapped", f"after an ignored signal, its status is {server.poll()}"
    os.kill(server.pid, signal.SIGWINCH)
    (function,) = each_lab.finish(tracer)["functions"]
    assert ask(server, "") == "trapped", f"after the detach, its status is {server.poll()}"
    assert per_call(function) == {2: 2}
