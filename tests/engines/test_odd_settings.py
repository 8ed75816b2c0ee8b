"""The default stays exact where a program changes what the agent relies on, or gives it no time."""

import pytest
from support import ask, eventually, per_call, status_field, warnings, x86_only


@pytest.mark.parametrize(
    ("setting", "expected_warnings"),
    [
        ("copies", {"fallback"}),
        ("personality", {"fallback"}),
        pytest.param("counter", {"fallback"}, marks=x86_only),
        ("strict", {"fallback"}),
        ("queue", set()),
    ],
)
def test_a_setting_that_the_agent_relies_on_is_changed(lab, setting, expected_warnings):
    lab.compile("odd_settings.c", "-O2 -DAS_CODE" if setting == "copies" else "-O2")
    report = lab.trace("-q", "target", command=["./prog", setting])
    assert (per_call(report["functions"][0]), warnings(report)) == ({3: 10}, expected_warnings)


def test_more_handlers_are_nested_than_the_core_can_note(lab):
    lab.compile("nested_handlers.c")
    report = lab.trace("-q", "-e", "rt_sigreturn", "target")
    assert (per_call(report["functions"][0]), warnings(report)) == ({20: 5}, set())


def test_a_large_library_is_planned_while_its_calls_are_followed(lab):
    plugin = "$CC -O2 -I$SRC -DPLUGIN -shared -fPIC $SRC/large_plugin.c -o plugin.so"
    lab.build(f"{plugin} && $CC -O2 -I$SRC $SRC/large_plugin.c -o prog")
    server = lab.serve()
    tracer = lab.attach(server.pid, "-q", "target")

    def stops_in_a_call():
        before = int(status_field(server.pid, "voluntary_ctxt_switches"))
        assert ask(server, "") == "done"
        return int(status_field(server.pid, "voluntary_ctxt_switches")) - before > 2

    eventually(lambda: not stops_in_a_call(), "calls are still followed with ptrace")
    report = lab.finish(tracer)
    assert set(per_call(report["functions"][0])) == {2}
    assert warnings(report) <= {"fallback"} and report["runs"][0]["engines"] == {"inline": 1}


def test_a_detach_in_the_middle_of_syscalls_loses_nothing(lab):
    lab.compile("busy_server.c")
    server = lab.spawn(["./prog"])
    assert ask(server, "").isdigit()
    for _ in range(5):
        assert lab.finish(lab.attach(server.pid, "-q", "-d", "30ms", "target"), None)["warnings"] == []


def test_a_signal_in_every_upcall_does_not_keep_a_thread_at_its_probe(lab):
    lab.compile("timer_in_upcall.c")
    report = lab.trace("-q", "target")
    assert (per_call(report["functions"][0]), warnings(report)) == ({1: 1}, set())
