"""The Python API and the pytest plugin."""

import io
import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import NO_PRIVILEGES, ask

import c2sys


def test_trace_save_and_load(each_lab):
    each_lab.compile("mail_queue.c", "-O2 -g")
    report = c2sys.trace(
        "maintain", command=["./prog"], cwd=each_lab.folder, engine=each_lab.engine, label="domain->name"
    )
    function = report["maintain"]
    assert (function.calls, function.syscalls["fcntl"].count, function.syscalls_per_call.max) == (204, 114, 8)
    assert (function.labels[0].label, report.runs[0].exit_status) == ("idle.example", 0)
    report.save(each_lab.folder / "report.json")
    assert c2sys.load(each_lab.folder / "report.json") == report
    assert each_lab.report() == report.to_json()


def test_it_leaves_its_caller_alone(lab):
    lab.compile("plain.c")
    bystander = lab.spawn(["sh", "-c", "exit 9"])
    handlers = [signal.getsignal(number) for number in range(1, 32)]
    descriptors = len(os.listdir("/proc/self/fd"))
    with ThreadPoolExecutor(3) as pool:
        reports = list(pool.map(lambda _: c2sys.trace("target", command=[lab.folder / "prog"]), range(3)))
    assert [(report["target"].calls, report.runs[0].exit_status) for report in reports] == [(20, 7)] * 3
    assert [signal.getsignal(number) for number in range(1, 32)] == handlers
    assert os.waitid(os.P_PID, bystander.pid, os.WEXITED | os.WNOWAIT).si_status == 9
    assert len(os.listdir("/proc/self/fd")) <= descriptors


def test_attach_covers_just_the_block(lab):
    lab.compile("on_demand.c")
    server = lab.serve()
    lab.finish(lab.attach(server.pid))
    ask(server, 1)
    with c2sys.attach(server.pid, "target") as tracing:
        ask(server, 2)
        with pytest.raises(c2sys.UsageError, match="after the with block"):
            _ = tracing.report
    ask(server, 4)
    assert tracing.report["target"].syscall_count == 2
    assert c2sys.trace("target", pid=server.pid, duration=0.05)["target"].calls == 0


def test_a_start_that_fails_leaves_no_child(lab):
    script = (
        "import c2sys, os, pytest, resource\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))\n"
        "pytest.raises(c2sys.Error, c2sys.trace, 'main', command=['true'])\n"
        "pytest.raises(ChildProcessError, os.waitpid, -1, os.WNOHANG)"
    )
    result = lab.run([sys.executable, "-c", script])
    assert result.returncode == 0, result.stderr


def test_the_calling_process_needs_no_privilege(lab):
    script = (
        "import c2sys, os\n"
        "with c2sys.attach(os.getpid(), 'libc:getppid') as tracing: [os.getppid() for _ in range(7)]\n"
        "print(tracing.report['libc:getppid'].syscalls['getppid'].count)"
    )
    result = lab.run([*NO_PRIVILEGES, sys.executable, "-c", script])
    assert result.stdout == "7\n", result.stderr


@pytest.mark.parametrize(
    ("function", "options", "kind", "advice"),
    [
        ("maintian", {}, c2sys.FunctionNotFoundError, "did you mean maintain"),
        ("maintain", {"max": 7}, c2sys.BudgetError, "1 of 204 calls"),
        ("maintain", {"duration": "soon"}, c2sys.UsageError, "1.5s"),
        ("maintain", {"colour": True}, c2sys.UsageError, "no option 'colour'"),
        ("maintain", {"count": "3"}, c2sys.UsageError, "a whole number, not str"),
        ("maintain", {"command": "./prog"}, c2sys.UsageError, "program and its arguments"),
        ("maintain", {"command": None, "pid": "41"}, c2sys.UsageError, "pid=41"),
        ("maintain", {"stdout": subprocess.PIPE}, c2sys.UsageError, "pass an open file"),
        ("maintain", {"json": io.StringIO()}, c2sys.UsageError, "takes a path"),
        ("maintain", {"cwd": "absent"}, c2sys.UsageError, "not a folder"),
        ("maintain", {"command": ["./absent"]}, c2sys.CommandNotFoundError, "no such command"),
        ("maintain", {"command": None, "pid": 4194303}, c2sys.AttachError, "no such process"),
    ],
)
def test_exceptions_carry_the_advice(lab, function, options, kind, advice):
    lab.compile("mail_queue.c", "-O2 -g")
    with pytest.raises(kind, match=advice):
        c2sys.trace(function, **{"command": [lab.folder / "prog"]} | options)


def test_every_public_name_exists():
    assert all(getattr(c2sys, name) for name in c2sys.__all__)


def test_the_plugin_fails_like_the_command_line(lab, pytester):
    lab.compile("mail_queue.c", "-O2 -g")
    pytester.makepyfile(f"""
        import os, sys
        def test_start_up_is_light():
            loaded = sorted(name for name in sys.modules if name.startswith("c2sys."))
            assert loaded == ["c2sys.pytest_plugin", "c2sys.version"]
        def test_kept(syscall_budget): syscall_budget.run("maintain", 8, command=["{lab.folder}/prog"])
        def test_broken(syscall_budget): syscall_budget.run("maintain", 7, command=["{lab.folder}/prog"])
        def test_here(syscall_budget):
            with syscall_budget.attach("libc:getppid", 0): os.getppid()
    """)
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=2, failed=2)
    result.stdout.fnmatch_lines(["E *maintain broke --max 7 in 1 of 204 calls*", "E *libc:getppid broke --max 0*"])


def test_its_own_calls_are_not_counted_in_the_calling_process(each_lab):
    script = (
        "import c2sys, os, sys\n"
        "names = 'libc:send', 'libc:recv', 'libc:poll', 'libc:write'\n"
        f"with c2sys.attach(os.getpid(), *names, engine='{each_lab.engine}', output=os.devnull) as tracing:\n"
        "    os.write(2, b'x')\n"
        "print([tracing.report[name].calls + len(tracing.report[name].unfinished) for name in names])"
    )
    result = each_lab.run([sys.executable, "-c", script])
    assert result.stdout == "[0, 0, 0, 1]\n", result.stderr


def test_a_failed_attach_raises_before_the_block():
    tracing = c2sys.attach(4194303, "main")
    with pytest.raises(c2sys.AttachError), tracing:
        pytest.fail("the block ran")
    with pytest.raises(c2sys.UsageError, match="attach again"), tracing:
        pytest.fail("the block ran")


def test_every_report_that_a_caller_gets_is_of_the_public_class(lab):
    traced = c2sys.trace("libc:write", command=["true"])
    traced.save(lab.folder / "report.json")
    with pytest.raises(c2sys.FunctionNotFoundError) as raised:
        c2sys.trace("libc:write", "libabsent:f", command=["true"])
    copies = [c2sys.load(lab.folder / "report.json"), pickle.loads(pickle.dumps(traced)), c2sys.Report(**vars(traced))]
    assert copies == [traced] * 3
    assert {type(report) for report in (traced, raised.value.report, *copies)} == {c2sys.Report}


def test_debug_logs_one_run_only(capfd):
    c2sys.trace("libc:write", command=["true"], debug=True)
    assert "c2sys: debug: " in capfd.readouterr().err
    c2sys.trace("libc:write", command=["true"])
    assert capfd.readouterr().err == ""
