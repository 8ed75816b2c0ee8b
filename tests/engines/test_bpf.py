"""What only the in-kernel engine has. Its counts are tested beside the ptrace engine's."""

import os
import re
import signal
import sys
from pathlib import Path

import pytest
from support import (
    NO_PRIVILEGES,
    ask,
    assert_refused,
    code_of,
    eventually,
    per_call,
    status_field,
    warnings,
)

from c2sys.linux import libc


def test_the_verifier_accepts_the_program(bpf_lab):
    """When it does not, this is where to read why."""
    result = bpf_lab.run([sys.executable, "-c", "from c2sys.engines.bpf.program import Program; Program()"])
    assert result.returncode == 0, result.stderr[-6000:]


def test_without_the_privilege(lab):
    result = lab.c2sys("--engine", "bpf", "main", "--", "touch", "ran", prefix=NO_PRIVILEGES)
    assert_refused(result, "CAP_BPF", "ptrace engine")
    assert not (lab.folder / "ran").exists()


def test_no_call_stops_the_thread(bpf_lab):
    bpf_lab.compile("switches.c")
    inside, outside = map(int, bpf_lab.c2sys("-q", "--json", "report.json", "target", "--", "./prog").stdout.split())
    assert per_call(bpf_lab.report()["functions"][0]) == {3: 500}
    assert inside + outside < 20


def test_the_uprobes_of_older_kernels(bpf_lab, monkeypatch):
    monkeypatch.setenv("C2SYS_PERF_UPROBES", "1")
    bpf_lab.compile("spawns.c")
    assert per_call(bpf_lab.function("target")) == {1: 16}


def test_the_uprobes_of_older_kernels_are_perf_events(bpf_lab, monkeypatch):
    monkeypatch.setenv("C2SYS_PERF_UPROBES", "1")
    bpf_lab.compile("on_demand.c")
    server = bpf_lab.serve()
    bpf_lab.attach(server.pid)
    assert ask(server, 1) == "done"
    descriptors = bpf_lab.run(["ls", "-l", f"/proc/{status_field(server.pid, 'TracerPid')}/fd"]).stdout
    assert "[perf_event]" in descriptors, "the setting has no effect"


def test_totals_stay_exact_when_lines_are_dropped(bpf_lab):
    bpf_lab.compile("on_demand.c")
    server = bpf_lab.serve()
    front = bpf_lab.attach(server.pid, "libc:syscall")
    assert ask(server, 1) == "done"
    tracer = int(status_field(server.pid, "TracerPid"))
    os.kill(tracer, signal.SIGSTOP)
    bpf_lab.callback(lambda: Path(f"/proc/{tracer}").exists() and os.kill(tracer, signal.SIGCONT))
    assert ask(server, 50_000) == "done"
    os.kill(tracer, signal.SIGCONT)
    report = bpf_lab.finish(front)
    assert (per_call(report["functions"][0]), warnings(report)) == ({1: 50_001}, {"dropped"})


def test_a_full_map_is_never_silent(bpf_lab):
    bpf_lab.compile("many_kinds.c")
    assert warnings(bpf_lab.trace("target")) == {"lost"}
    assert bpf_lab.c2sys("--max", 1000, "target", "--", "./prog").returncode == 125


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_nothing_stays_in_the_kernel(bpf_lab, number):
    bpf_lab.compile("on_demand.c")
    server = bpf_lab.serve()
    before = code_of(server.pid)
    bpf_lab.attach(server.pid)
    assert ask(server, 1) == "done"
    tracer = int(status_field(server.pid, "TracerPid"))
    details = "".join(path.read_text() for path in Path(f"/proc/{tracer}/fdinfo").iterdir())
    programs = {int(each) for each in re.findall(r"prog_id:\s+(\d+)", details)}
    assert len(programs) == 5 and all(map(is_loaded, programs))
    os.kill(tracer, number)
    eventually(lambda: not any(map(is_loaded, programs)), "a program is still loaded")
    assert code_of(server.pid) == before and ask(server, 1) == "done"


def is_loaded(program):
    try:
        os.close(libc.syscall("bpf", 13, program.to_bytes(12, "little"), 12))  # BPF_PROG_GET_FD_BY_ID
    except FileNotFoundError:
        return False
    return True
