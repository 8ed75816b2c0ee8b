"""Whatever happens to c2sys, the target does what it would have done."""

import os
import pty
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from support import (
    IS_EMULATED,
    MACHINE,
    NO_PRIVILEGES,
    PATIENCE,
    ask,
    assert_refused,
    code_of,
    eventually,
    need,
    per_call,
    read_line,
    root_only,
    status_field,
    totals,
    warnings,
    x86_only,
)


class BusyServer:
    """Three threads call the function flat out and check its result; others come and go, or wait."""

    def __init__(self, lab, *arguments, prefix=()):
        lab.compile("busy_server.c")
        # Under qemu, Python would take minutes to start beside three busy threads.
        self.process = lab.spawn([*["nice"] * IS_EMULATED, *prefix, "./prog", *arguments])
        self.advance()
        children = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children")
        self.pid = int(children.read_text()) if "--fork" in prefix else self.process.pid
        self._code = code_of(self.pid)

    def advance(self, calls=200):
        goal = int(ask(self.process, "")) + calls
        eventually(lambda: int(ask(self.process, "")) > goal, "the server makes no progress")

    def assert_unharmed(self):
        eventually(lambda: status_field(self.pid, "TracerPid") == "0", "the server is still traced")
        eventually(lambda: code_of(self.pid) == self._code, "the server's code has changed")
        self.advance()

    def round_trip(self, lab, number=signal.SIGINT, prefix=()):
        tracer = lab.attach(self.pid, "-q", "target", prefix=prefix)
        self.advance()
        report = lab.finish(tracer, number)
        (function,) = report["functions"]
        assert set(per_call(function)) == {2} and "stack-switch" not in warnings(report)
        assert all(call["syscalls"] in ({}, {"getppid": 1}, {"getppid": 2}) for call in function["unfinished"])
        self.assert_unharmed()


def test_attach_and_detach(each_lab):
    server = BusyServer(each_lab)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        server.round_trip(each_lab, number)


def test_c2sys_is_killed(each_lab):
    server = BusyServer(each_lab)
    for _ in range(3):
        tracer = each_lab.attach(server.pid)
        server.advance()
        os.killpg(tracer.pid, signal.SIGKILL)
        server.assert_unharmed()


def test_c2sys_is_suspended(each_lab):
    server = BusyServer(each_lab)
    tracer = each_lab.attach(server.pid)
    os.killpg(tracer.pid, signal.SIGSTOP)
    server.advance(5000)
    tracer.send_signal(signal.SIGINT)
    assert each_lab.finish(tracer, signal.SIGCONT)["functions"][0]["calls"] >= 4990
    server.assert_unharmed()


def test_no_warning_of_pythons_can_block_the_tracer(lab):
    """Its stderr is a pipe to c2sys, which nobody empties while that is suspended."""
    server = BusyServer(lab)
    lab.attach(server.pid)
    description = Path(f"/proc/{status_field(server.pid, 'TracerPid')}/fdinfo/2").read_text().split()
    assert int(description[description.index("flags:") + 1], 8) & os.O_NONBLOCK


def test_the_reader_stalls_and_then_leaves(each_lab):
    server = BusyServer(each_lab)
    tracer = each_lab.attach(server.pid, stdout=subprocess.PIPE)
    server.advance(5000)
    tracer.stdout.close()
    assert each_lab.finish(tracer, None)["functions"][0]["calls"] >= 4990
    server.assert_unharmed()


def test_no_line_comes_before_the_announcement(each_lab):
    """The server's calls are seen while other processes are being attached to. Their lines could fill a pipe."""
    server = BusyServer(each_lab)
    pids = [server.pid, *(each_lab.spawn(["cat"]).pid for _ in range(20))]
    tracer = each_lab.spawn(each_lab.command_line(*(f"-p{pid}" for pid in pids), "target"), stderr=subprocess.STDOUT)
    assert read_line(tracer.stdout).startswith("c2sys: tracing")
    tracer.stdout.close()
    assert tracer.wait(PATIENCE) == 0
    server.assert_unharmed()


def test_the_target_is_killed(each_lab):
    server = BusyServer(each_lab)
    tracer = each_lab.attach(server.pid, "-q", "target")
    server.advance()
    server.process.kill()
    assert each_lab.finish(tracer, None)["functions"][0]["calls"] >= 190


def test_a_stopped_target_stays_stopped(each_lab):
    server = BusyServer(each_lab, "no-idle-thread")
    os.kill(server.pid, signal.SIGSTOP)
    eventually(lambda: status_field(server.pid, "State") == "T", "the server did not stop")
    assert each_lab.finish(each_lab.attach(server.pid, "-d", "0.1", "target"), None)["functions"][0]["calls"] == 0
    eventually(lambda: status_field(server.pid, "State") == "T", "the server was resumed")
    os.kill(server.pid, signal.SIGCONT)
    server.assert_unharmed()


def test_job_control_while_traced(each_lab):
    server = BusyServer(each_lab, "no-idle-thread")
    tracer = each_lab.attach(server.pid, "-q", "target")
    for _ in range(5):
        os.kill(server.pid, signal.SIGSTOP)
        assert os.waitid(os.P_PID, server.pid, os.WSTOPPED).si_status == signal.SIGSTOP
        os.kill(server.pid, signal.SIGCONT)
        server.advance()
    assert set(per_call(each_lab.finish(tracer)["functions"][0])) == {2}
    server.assert_unharmed()


def test_the_binary_has_been_replaced(each_lab):
    server = BusyServer(each_lab)
    (each_lab.folder / "prog").unlink()
    shutil.copy("/bin/true", each_lab.folder / "prog")
    server.round_trip(each_lab)


def test_a_target_in_other_namespaces(each_lab):
    need("unshare")
    unshare = ["unshare", "--map-root-user", "--mount", "--pid", "--fork"]
    if each_lab.run([*unshare, "true"]).returncode:
        pytest.skip("this kernel allows no user namespaces")
    script = 'mkdir in && mount -t tmpfs none in && cp "$0" in/ && exec in/prog'
    BusyServer(each_lab, prefix=[*unshare, "sh", "-c", script]).round_trip(each_lab)


def test_no_privilege_is_needed(lab):
    BusyServer(lab, prefix=NO_PRIVILEGES).round_trip(lab, prefix=NO_PRIVILEGES)


def test_the_tracer_process_is_killed(each_lab):
    each_lab.compile("on_demand.c")
    server = each_lab.serve()
    before, front = code_of(server.pid), each_lab.attach(server.pid)
    assert ask(server, 1) == "done"
    assert code_of(server.pid) != before
    os.kill(int(status_field(server.pid, "TracerPid")), signal.SIGKILL)
    assert front.wait(PATIENCE) == 125
    assert "tracer process was killed" in read_line(front.stderr)
    assert (ask(server, 1), ask(server, 2)) == ("done", "done")


@pytest.mark.parametrize("arguments", [[], ["handles-sigtrap"]])
def test_idle_threads_notice_nothing(each_lab, arguments):
    each_lab.compile("idle.c")
    server = each_lab.serve("./prog", *arguments)
    waiters = set(os.listdir(f"/proc/{server.pid}/task")) - {str(server.pid)}
    before = {status_field(tid, "voluntary_ctxt_switches") + tid for tid in waiters}
    tracer = each_lab.attach(server.pid)
    assert ask(server, "") == "done"
    assert each_lab.finish(tracer)["functions"][0]["calls"] == 1
    assert ask(server, "") == "done"
    # To map the agent, or to read a SIGTRAP handler's address, one thread must be borrowed.
    borrowed = each_lab.engine in ("auto", "inline") or bool(arguments)
    assert len(before - {status_field(tid, "voluntary_ctxt_switches") + tid for tid in waiters}) <= borrowed


@pytest.mark.parametrize(("function", "calls"), [("target", {1: 3}), ("other", {0: 1})])
def test_ignored_signals_break_no_wait(each_lab, function, calls):
    each_lab.compile("waits.c")
    if MACHINE == "aarch64" and "this kernel hides" in (result := each_lab.c2sys(function, "--", "./prog")).stderr:
        assert result.stdout.startswith("0 Success\n")
        pytest.skip("this kernel hides a broken wait's first argument, so only epoll can be run again")
    found = each_lab.function(function)
    assert per_call(found) == calls
    assert "epoll_pwait" not in totals(found, "errors")


@pytest.mark.parametrize("letters", ["h", "i", "b", "a", "hb", "ha", "ib", "hbp"])
def test_the_programs_own_sigtrap(each_lab, letters):
    each_lab.compile("own_trap.c")
    calls = 5 + 2 * ("h" in letters) + ("p" in letters)
    assert per_call(each_lab.function("target", command=["./prog", letters])) == {1: calls}


@pytest.mark.parametrize("letters", ["wh", "wi", "wb", "wha"])
def test_the_programs_own_sigtrap_from_before_the_attach(lab, letters):
    lab.compile("own_trap.c")
    expected = lab.run(["./prog", letters], b"\n").stdout
    server = lab.serve("./prog", letters)
    tracer = lab.attach(server.pid)
    assert "ready\n" + server.communicate(b"\n", PATIENCE)[0].decode() == expected
    report = lab.finish(tracer, None)
    assert (server.returncode, warnings(report)) == (0, set())
    assert per_call(report["functions"][0]) == {1: 5 + 2 * ("h" in letters)}


@pytest.mark.parametrize("arguments", [[], ["attach"]])
def test_a_program_that_uses_ptrace(each_lab, arguments):
    each_lab.compile("uses_ptrace.c")
    report = each_lab.trace("target", command=["./prog", *arguments])
    assert report["functions"][0]["calls"] == 2
    assert "uses ptrace itself" in report["warnings"][0]["message"]


def test_a_program_that_hides_its_memory(lab):
    lab.compile("secretive.c")
    report = lab.trace("target", command=["./prog", "hide"], prefix=NO_PRIVILEGES)
    assert "not dumpable" in report["warnings"][0]["message"]


@root_only
def test_a_set_user_id_child_keeps_its_privilege(lab):
    lab.compile("secretive.c")
    shutil.copy(lab.folder / "prog", lab.folder / "privileged")
    os.chown(lab.folder / "privileged", 12345, 0)
    os.chmod(lab.folder / "privileged", 0o4755)
    if os.statvfs(lab.folder).f_flag & os.ST_NOSUID:
        pytest.skip("the temporary folder is mounted nosuid")
    command = ["sh", "-c", "./privileged; ./prog"]
    assert "user 12345" in lab.run([*NO_PRIVILEGES, *command]).stdout
    report = lab.trace("target", command=command, prefix=NO_PRIVILEGES)
    assert "set-user-ID" in report["warnings"][0]["message"]


@x86_only
def test_32_bit_programs(each_lab):
    each_lab.build("$CC -O2 $SRC/plain.c -o prog && $CC -m32 -static -nostdlib -fno-pie $SRC/tiny_32_bit.c -o tiny")
    if each_lab.run(["sh", "-c", "./tiny"]).returncode != 3:
        pytest.skip("this kernel runs no 32-bit programs")
    assert_refused(each_lab.c2sys("_start", "--", "./tiny"), "32-bit")
    assert_refused(each_lab.c2sys("-p", each_lab.spawn(["./tiny"]).pid, "_start"), "32-bit")
    report = each_lab.trace("target", command=["sh", "-c", "./tiny; echo $?; ./prog"])
    assert report["functions"][0]["calls"] == 20 and "32-bit" in report["warnings"][0]["message"]


def test_a_command_inherits_everything(each_lab):
    each_lab.compile("surroundings.c")

    def disturb():
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1, signal.SIGTRAP})
        for number in (signal.SIGHUP, signal.SIGCHLD, signal.SIGINT):
            signal.signal(number, signal.SIG_IGN)
        os.dup2(1, 17)
        os.close(2)

    environment = {b"ODD": b"\xff", b"PYTHONPATH": os.environb.get(b"PYTHONPATH", b"")}
    options = {"input": b"hello\n", "env": environment, "preexec_fn": disturb, "close_fds": False}
    command = ["./prog", "--", "-p", ""]
    plain, traced = each_lab.run(command, **options), each_lab.c2sys("target", "--", *command, **options)
    assert "descriptor 17" in plain.stdout and "input hello" in plain.stdout
    assert (traced.returncode, traced.stdout) == (0, plain.stdout)


def test_a_command_keeps_the_terminal(lab):
    lab.compile("surroundings.c")
    ours, theirs = pty.openpty()
    lab.callback(os.close, ours)
    lab.callback(os.close, theirs)
    result = lab.c2sys("target", "--", "./prog", prefix=["setsid", "--ctty", "--wait"], stdin=theirs, input=None)
    assert "descriptor 0 terminal 1" in result.stdout and "foreground 1" in result.stdout


@pytest.mark.parametrize(
    ("number", "send"), [(signal.SIGTERM, os.kill), (signal.SIGHUP, os.kill), (signal.SIGINT, os.killpg)]
)
def test_signals_reach_the_command(lab, number, send):
    lab.compile("on_demand.c")
    front = lab.serve(*lab.command_line("-o", "text", "--json", "report.json", "target", "--", "./prog"))
    assert ask(front, 2) == "done"
    send(front.pid, number)
    assert front.wait(PATIENCE) == 128 + number == lab.report()["runs"][0]["exit_status"]
    assert per_call(lab.report()["functions"][0]) == {2: 1}


def test_descendants_that_outlive_the_command_are_let_go(each_lab):
    each_lab.compile("on_demand.c")
    script = "exec 3<&0; mkfifo up; (./prog <&3 | (read line; echo > up; echo $line; exec cat)) & read line < up"
    front = each_lab.serve(*each_lab.command_line("-o", "text", "target", "--", "sh", "-c", script))
    assert front.wait(PATIENCE) == 0
    assert ask(front, 1) == "done"


def test_a_library_is_unloaded_while_another_thread_calls(each_lab):
    each_lab.build(
        "$CC -shared -fPIC -Dtarget=other $SRC/plugin.c -o plugin.so && $CC -O2 -pthread $SRC/unloading.c -o prog"
    )
    assert each_lab.function("-q", "target")["calls"] == 4000


def test_code_that_is_copied_to_huge_pages(each_lab):
    each_lab.compile("huge_text.c", "-O2 -fno-toplevel-reorder")
    server = each_lab.serve()
    tracer = each_lab.attach(server.pid)
    server.stdin.close()
    reports = (each_lab.finish(tracer, None), each_lab.trace("target"))
    found = [(report["functions"][0]["calls"], "unprobed" in warnings(report)) for report in reports]
    assert found == [(0, True) if each_lab.engine == "bpf" else (7, False)] * 2


def test_its_own_sigtrap_while_another_thread_blocks_it(each_lab):
    each_lab.compile("trap_race.c")
    assert warnings(each_lab.trace("-q", "target")) == ({"released"} if each_lab.engine == "ptrace" else set())


def test_a_pending_sigwinch_outlasts_a_upcall(each_lab):
    each_lab.compile("pending_winch.c")
    assert per_call(each_lab.function("target")) == {2: 2}
