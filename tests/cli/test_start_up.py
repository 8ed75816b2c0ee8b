"""Ctrl-C and faults while c2sys starts, and the log that explains a failure."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE

import pytest
from support import PATIENCE, ask, assert_refused, code_of, eventually, status_field

# Runs c2sys, with a Ctrl-C for its whole process group at the Nth audited event: an import, an open, a new process.
INTERRUPTED = """
import os, sys
from c2sys.__main__ import main
moment, events, children = int(sys.argv.pop(1)), 0, os.open("children", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)

def on_event(name, details):
    global events
    events += 1
    if events == moment:
        os.killpg(0, 2)
    if name == "subprocess.Popen" and "launcher" in str(details):
        os.write(children, b"%d" % events)

sys.addaudithook(on_event)
main()
"""
BROKEN = """
import builtins, sys
from c2sys.__main__ import main
from c2sys.session.options import Options
fault = getattr(builtins, sys.argv.pop(1))

def request(self):
    raise fault("on purpose")

Options.request = request
main()
"""


def processes_in(folder):
    """Whatever c2sys started has its working folder, the tracer included."""
    found = []
    for entry in filter(str.isdigit, os.listdir("/proc")):
        try:
            if os.readlink(f"/proc/{entry}/cwd") == str(folder):
                found.append(int(entry))
        except OSError:
            continue
    return found


def interruptible():
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def run_interrupted(lab, moment, *arguments):
    return lab.run([sys.executable, "-c", INTERRUPTED, str(moment), *map(str, arguments)], preexec_fn=interruptible)


def test_ctrl_c_at_any_moment_before_the_command_runs(lab):
    arguments = ("-q", "--json", "report.json", "libc:write", "--", "touch", "ran")
    for _ in range(2):  # The first run may compile modules, which makes more events.
        assert run_interrupted(lab, 0, *arguments).returncode == 0
    last = int((lab.folder / "children").read_text())
    for name in ("ran", "report.json"):
        (lab.folder / name).unlink()
    for moment in sorted({*range(1, last, last // 16), *range(last - 12, last + 1)}):
        result = run_interrupted(lab, moment, *arguments)
        assert (result.returncode, result.stderr) == (130, ""), f"at event {moment} of {last}"
        assert (processes_in(lab.folder), os.listdir(lab.folder)) == ([], ["children"]), f"at event {moment} of {last}"


def launchers_of(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [child for child in children if b"launcher.py" in Path(f"/proc/{child}/cmdline").read_bytes()]


def test_ctrl_c_while_the_launcher_starts(lab):
    """The tracer is held still, so that the launcher can get no orders first."""
    front = lab.spawn(lab.command_line("libc:write", "--", "touch", "ran"), stderr=PIPE, preexec_fn=interruptible)
    children = Path(f"/proc/{front.pid}/task/{front.pid}/children")
    eventually(children.read_text, "no tracer was started")
    tracer = int(children.read_text().split()[0])
    eventually(lambda: b"c2sys.tracer" in Path(f"/proc/{tracer}/cmdline").read_bytes(), "the tracer never began")
    os.kill(tracer, signal.SIGSTOP)
    try:
        eventually(lambda: launchers_of(front.pid), "no launcher was started")
        os.killpg(front.pid, signal.SIGINT)
    finally:
        with suppress(ProcessLookupError):
            os.kill(tracer, signal.SIGCONT)
    assert (front.wait(PATIENCE), front.stderr.read()) == (130, b"")
    assert (processes_in(lab.folder), os.listdir(lab.folder)) == ([], [])


def test_ctrl_c_while_attaching_leaves_the_target_as_it_was(lab):
    lab.compile("on_demand.c")
    server = lab.serve()
    code = code_of(server.pid)
    front = lab.spawn(lab.command_line("--debug", "-p", server.pid, "target"), stderr=PIPE, preexec_fn=interruptible)
    while b"the tracer is process" not in (line := front.stderr.readline()):
        assert line, "c2sys ended before it had a tracer"
    front.send_signal(signal.SIGINT)
    said = front.communicate(timeout=PATIENCE)[1].decode()
    assert front.returncode in ((0, 130) if "c2sys: tracing" in said else (130,)), said
    assert "Traceback" not in said
    assert (status_field(server.pid, "TracerPid"), code_of(server.pid)) == ("0", code)
    assert ask(server, 1)


@pytest.mark.parametrize(("fault", "line"), [("KeyError", "internal fault (KeyError"), ("MemoryError", "memory ran")])
def test_a_fault_is_one_line_and_a_whole_traceback_under_debug(lab, fault, line):
    command = [sys.executable, "-c", BROKEN, fault]
    assert_refused(lab.run([*command, "main", "--", "true"]), line)
    lines = lab.run([*command, "--debug", "main", "--", "true"]).stderr.splitlines()
    assert line in lines[-1]
    assert "c2sys: debug: Traceback (most recent call last):" in lines
    assert any("in request" in each for each in lines) and any("in _dispatch" in each for each in lines)


def test_the_log_tells_the_decisions_and_costs_no_import_when_off(lab):
    arguments = ["-m", "c2sys", "-q", "libc:write", "--", "true"]
    assert "will become" in lab.c2sys("--debug", *arguments[2:]).stderr
    quiet = lab.run([sys.executable, "-X", "importtime", *arguments]).stderr
    assert "c2sys.base.debug" in quiet and "debug:" not in quiet and " logging\n" not in quiet


def test_the_log_says_where_a_name_was_found_and_where_not(lab):
    lab.compile("plain.c")
    log = lab.c2sys("--debug", "--list", "target", "--", "./prog").stderr
    assert f"found target in {lab.folder}/prog" in log
    assert "target is not in " in log
