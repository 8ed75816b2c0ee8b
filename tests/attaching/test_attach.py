"""Choosing processes, and ending the tracing."""

import os
import re
import signal
from subprocess import PIPE

import pytest
from support import (
    LOAD,
    NO_PRIVILEGES,
    PATIENCE,
    ask,
    assert_refused,
    code_of,
    eventually,
    per_call,
    read_line,
    root_only,
    status_field,
    warnings,
)

from c2sys.linux import procfs

LATE_PLUGIN = "$CC -O2 -shared -fPIC $SRC/plugin.c -o plugin.so && $CC -O2 $SRC/loaded_twice.c -o prog"


def test_only_the_chosen_processes_are_counted(each_lab):
    each_lab.compile("on_demand.c")
    servers = [each_lab.serve() for _ in range(4)]
    tracer = each_lab.attach(f"{servers[0].pid},{servers[1].pid}", servers[2].pid, "target")
    assert [ask(server, k) for k, server in enumerate(servers, 1)] == ["done"] * 4
    assert per_call(each_lab.finish(tracer)["functions"][0]) == {1: 1, 2: 1, 3: 1}


@pytest.mark.parametrize(("options", "calls"), [(["--children"], 1), ([], 0)])
def test_children_that_already_exist(each_lab, options, calls):
    each_lab.compile("on_demand.c")
    server = each_lab.serve("./prog", "fork")
    tracer = each_lab.attach(server.pid, *options, "target")
    assert ask(server, 1) == "done"
    report = each_lab.finish(tracer)
    assert report["functions"][0]["calls"] == calls
    assert calls or any("--children" in each["message"] for each in report["warnings"])


def test_an_unfinished_call_is_in_no_total(each_lab):
    each_lab.compile("on_demand.c")
    server = each_lab.serve()
    tracer = each_lab.attach(server.pid, "-e", "getppid", "target")
    assert (ask(server, 3), ask(server, 0)) == ("done", "inside")
    (function,) = each_lab.finish(tracer)["functions"]
    assert per_call(function) == {3: 1}
    assert [(call["tid"], call["syscalls"]) for call in function["unfinished"]] == [(server.pid, {"getppid": 1})]
    assert ask(server, "") == "done"


def test_a_call_already_running_is_not_seen(each_lab):
    each_lab.compile("on_demand.c")
    server = each_lab.serve()
    assert ask(server, 0) == "inside"
    tracer = each_lab.attach(server.pid)
    assert (ask(server, ""), ask(server, 2)) == ("done", "done")
    assert per_call(each_lab.finish(tracer)["functions"][0]) == {2: 1}


def test_lines_come_as_calls_end_and_count_ends_the_attach(each_lab):
    each_lab.compile("on_demand.c")
    server = each_lab.serve()
    tracer = each_lab.attach(server.pid, "-n", 2, "target", stdout=-1)
    ask(server, 4)
    assert read_line(tracer.stdout).startswith("target induced 4 syscalls over ")
    ask(server, 1)
    assert each_lab.finish(tracer, None)["functions"][0]["calls"] == 2


@pytest.mark.parametrize("function", ["target", "plugin.so:target"])
def test_a_library_loaded_after_the_attach(each_lab, function):
    each_lab.build(LATE_PLUGIN)
    server = each_lab.serve("./prog", "wait")
    tracer = each_lab.attach(server.pid, function)
    assert "waiting for a library" in each_lab.announcement
    server.communicate(b"\n", PATIENCE)
    assert per_call(each_lab.finish(tracer, None)["functions"][0]) == {1: 2, 2: 3, 3: 3}


def test_a_library_that_an_upgrade_has_deleted(lab):
    lab.build("$CC -O2 -shared -fPIC $SRC/on_demand.c -o lib.so && $CC ./lib.so -o prog")
    server = lab.serve(*NO_PRIVILEGES, "./prog")
    (lab.folder / "lib.so").unlink()
    tracer = lab.attach(server.pid, prefix=NO_PRIVILEGES)
    assert ask(server, 2) == "done"
    assert per_call(lab.finish(tracer)["functions"][0]) == {2: 1}


def test_an_ifunc_that_was_resolved_before_the_attach(each_lab):
    each_lab.compile("on_demand.c")
    server = each_lab.serve()
    tracer = each_lab.attach(server.pid, "libc:strlen")
    assert ask(server, 1) == "done"
    report = each_lab.finish(tracer)
    assert report["functions"][0]["calls"] >= 1 and warnings(report) <= {"inlined"}


@pytest.mark.parametrize("options", [["--engine", "ptrace"], ["-q"]], ids=["ptrace-with-lines", "default-without"])
def test_the_tracer_sleeps_while_the_target_does(lab, options):
    """An engine without stops has to poll for the lines of calls."""
    lab.compile("on_demand.c")
    server = lab.serve()
    lab.attach(server.pid, *options, "target")
    assert ask(server, 3) == "done"
    tracer = int(status_field(server.pid, "TracerPid"))

    def sleeps_with_no_timeout():
        syscall = procfs.blocked_syscall(tracer)
        return syscall is not None and syscall.arguments[2] == 0

    eventually(sleeps_with_no_timeout, "the tracer keeps waking")


def test_a_misspelt_function_leaves_the_target_untouched(lab):
    lab.compile("on_demand.c")
    server = lab.serve()
    eventually(lambda: status_field(server.pid, "State") == "S", "the server never waits")
    before = code_of(server.pid), status_field(server.pid, "voluntary_ctxt_switches")
    assert_refused(lab.c2sys(server.pid, "tagret"), "did you mean target")
    assert (code_of(server.pid), status_field(server.pid, "voluntary_ctxt_switches")) == before


def test_no_such_process(lab):
    assert_refused(lab.c2sys("-p", 4194303, "main"), "4194303", "no such process")


def test_a_zombie(lab):
    child = lab.spawn(["true"])
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
    assert_refused(lab.c2sys("-p", child.pid, "main"), "has exited")


def test_another_tracer_is_named(lab):
    lab.compile("on_demand.c")
    server = lab.serve()
    first = lab.attach(server.pid)
    assert_refused(lab.c2sys("-p", server.pid, "target"), "another tracer, c2sys-tracer")
    assert lab.finish(first, signal.SIGTERM)["runs"][0]["pids"] == [server.pid]


@root_only
@pytest.mark.parametrize(
    ("prefix", "cause"),
    [(["setpriv", "--reuid=12345"], "another user (uid 12345)"), ([], "capabilities that c2sys lacks")],
)
def test_a_missing_privilege_is_named(lab, prefix, cause):
    server = lab.serve(*prefix, "sh", "-c", "echo ready; read line")
    assert_refused(lab.c2sys("-p", server.pid, "libc:read", prefix=NO_PRIVILEGES), cause)


def test_yama_is_named_and_commands_still_work(lab):
    lab.compile("on_demand.c")
    if procfs.setting("kernel.yama.ptrace_scope") != 1:
        pytest.skip("Yama is not restricting ptrace here")
    server = lab.serve(*NO_PRIVILEGES, "./prog")
    assert_refused(lab.c2sys("-p", server.pid, "target", prefix=NO_PRIVILEGES), "Yama", "ptrace_scope")
    assert lab.function("main", prefix=NO_PRIVILEGES)["calls"] == 1


@pytest.mark.parametrize("option", ["--engine ptrace", "--spawned"])
def test_a_target_that_is_slowed_badly_gets_a_hint(lab, option):
    lab.compile(LOAD)
    tracer = lab.spawn(lab.command_line("-q", *option.split(), "target", "--", "./prog", 10**9, 7, 0), stderr=PIPE)
    assert read_line(tracer.stderr).startswith("c2sys: tracing")
    assert read_line(tracer.stderr).startswith("c2sys: hint: stops cost the target")
    assert f"dropping {option} or " in read_line(tracer.stderr)


def test_memory_does_not_grow_with_the_calls(each_lab):
    each_lab.compile(LOAD)

    def peaks(calls):
        tracer = "$(sed -n 's/^TracerPid:.//p' /proc/$$/status)"
        script = f"./prog {calls} 0 0; cat /proc/$PPID/status /proc/{tracer}/status"
        output = each_lab.c2sys("-q", "--json", "report.json", "target", "--", "sh", "-c", script).stdout
        assert each_lab.report()["functions"][0]["calls"] == calls
        return [int(kilobytes) for kilobytes in re.findall(r"VmHWM:\s+(\d+)", output)]

    few, many = peaks(5000), peaks(50_000)
    assert len(many) == 2 and all(late < early + 2000 for early, late in zip(few, many, strict=True))
