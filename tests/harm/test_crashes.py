"""A signal arrives with all that the kernel said of it, and a crash looks just as it does untraced."""

import resource
import signal
import struct
from pathlib import Path

import pytest
from support import MACHINE, ask, per_call

FAULTS = {
    "at_start": "at_start",
    "second": "second",
    "after_call": "callee",
    "after_syscall": "after_syscall",
    "illegal": "illegal",
}
PT_NOTE, NT_PRSTATUS, NT_SIGINFO = 4, 1, 0x53494749
PC_IN_STATUS = 112 + 8 * {"x86_64": 16, "aarch64": 32}[MACHINE]


def test_a_timers_signals_keep_their_siginfo_from_attach_to_detach(each_lab):
    each_lab.compile("crowded_cpu.c")
    server = each_lab.serve("./prog", "signals")
    for _ in range(2):
        tracer = each_lab.attach(server.pid, "-q", "target")
        assert ask(server, "") == "0 faults"
        assert each_lab.finish(tracer)["functions"][0]["calls"] >= 300
        assert ask(server, "") == "0 faults"


def assert_first_process_ends(lab, how, end):
    lab.compile("first_process.c")
    if (said := lab.run(["./prog", how]).stdout) == "unsupported\n":
        pytest.skip("this user cannot make namespaces")
    assert said == f"{end:d}\n"
    assert per_call(lab.function("-e", "getppid", "target", command=["./prog", how])) == {2: 1}


def test_the_first_process_of_a_namespace_dies_of_a_crash(each_lab):
    assert_first_process_ends(each_lab, "plain", -signal.SIGSEGV)


@pytest.mark.parametrize("how", ["bus", "ignored", "handled-once", "thread"])
def test_other_crashes_of_the_first_process(lab, how):
    assert_first_process_ends(lab, how, -signal.SIGBUS if how == "bus" else -signal.SIGSEGV)


def test_the_first_process_outlives_signals_that_are_only_sent(lab):
    assert_first_process_ends(lab, "raise", 7)


@pytest.mark.parametrize(("case", "function"), FAULTS.items())
def test_a_handler_sees_where_a_displaced_instruction_belongs(lab, case, function):
    lab.compile("faults_at_probes.c", "-O2 -no-pie")
    assert lab.run(["./prog", case]).stdout.count("signal") == 3
    assert lab.function(function, command=["./prog", case])["calls"] == 3


def notes_of(core):
    """The first of each type."""
    (table,), (size, count) = struct.unpack_from("Q", core, 32), struct.unpack_from("HH", core, 54)
    segments = (struct.unpack_from("I4xQ16xQ", core, table + index * size) for index in range(count))
    at, end = next((start, start + length) for kind, start, length in segments if kind == PT_NOTE)
    notes = {}
    while at < end:
        name_size, size, kind = struct.unpack_from("III", core, at)
        at += 12 + name_size + -name_size % 4
        notes.setdefault(kind, core[at : at + size])
        at += size + -size % 4
    return notes


def take_crash(folder):
    """The pc, the signal, its code and its address, from the only core."""
    (path,) = folder.glob("core*")
    notes = notes_of(path.read_bytes())
    path.unlink()
    return struct.unpack_from("Q", notes[NT_PRSTATUS], PC_IN_STATUS) + struct.unpack_from("i4xi4xQ", notes[NT_SIGINFO])


@pytest.mark.parametrize(("case", "function"), FAULTS.items())
def test_a_core_shows_where_a_displaced_instruction_belongs(lab, case, function):
    lab.compile("faults_at_probes.c", "-O2 -no-pie")
    if not Path("/proc/sys/kernel/core_pattern").read_text().startswith("core"):
        pytest.skip("this machine sends cores elsewhere")
    if resource.getrlimit(resource.RLIMIT_CORE)[1] != resource.RLIM_INFINITY:
        pytest.skip("this user's cores are limited")
    command = ["prlimit", "--core=unlimited", "./prog", case, "unhandled"]
    status = lab.run(command).returncode
    untraced = take_crash(lab.folder)
    assert lab.c2sys(function, "--", *command).returncode == 128 - status
    assert take_crash(lab.folder) == untraced


def test_the_ptrace_engine_shows_the_true_address_of_an_illegal_instruction(ptrace_lab):
    ptrace_lab.compile("faults_at_probes.c", "-O2 -no-pie")
    assert ptrace_lab.function("illegal", command=["./prog", "illegal"])["calls"] == 3
