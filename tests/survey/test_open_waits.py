"""Waits that have not ended when a survey does."""

import platform
import time

import pytest
from recorded import MAIN, THREAD, Recorded
from support import ask, eventually

from c2sys.arch import syscall_numbers
from c2sys.linux import procfs
from c2sys.syscalls.files import File

CONNECTED = File("socket:[2]", "/run/b")


def wait_until_stuck(pid):
    def is_stuck():
        syscall = procfs.blocked_syscall(pid)
        return syscall and syscall.number == syscall_numbers.NUMBERS["flock"]

    eventually(is_stuck, "it never came to the lock")


def held_up(report):
    return [row for row in report["survey"]["open_waits"] if row["syscall"] == "flock" and not row.get("idle_ns")]


@pytest.mark.explains
def test_a_thread_that_is_stuck_on_a_lock_is_the_lead_and_in_no_count(lab):
    lab.compile("stuck.c")
    server = lab.serve()
    tracer = lab.attach(server.pid, "-o", "text")
    assert ask(server, "") == "stuck"
    wait_until_stuck(server.pid)
    time.sleep(0.1)  # A brief wait is left out.
    report, text = lab.finish(tracer), (lab.folder / "text").read_text()
    (row,) = held_up(report)
    assert "take_lock" in row["frames"] and row["count"] == 1 and "flock" not in report["survey"]["syscalls"]
    assert "1 thread had been in flock" in text and "prog:take_lock" in text.splitlines()[-1]
    assert "2 threads had been in flock" in lab.c2sys("--load", "report.json", "report.json").stdout


@pytest.mark.explains
def test_one_that_was_stuck_before_the_attach_is_seen_too(lab):
    lab.compile("stuck.c")
    server = lab.serve()
    assert ask(server, "") == "stuck"
    wait_until_stuck(server.pid)
    (row,) = held_up(lab.finish(lab.attach(server.pid, "-d", "200ms"), None))
    # Without a stop, the return address of a leaf is out of reach on aarch64.
    assert "take_lock" in row["frames"] or platform.machine() == "aarch64"


def test_only_a_clear_case_holds_work_up():
    survey = Recorded().wait(f"{THREAD} work take", "futex", 9, 90).work(f"{THREAD} work job query", "sendto", 1, 1)
    survey.still_waiting(f"{THREAD} work job nap", "nanosleep", 900)
    survey.still_waiting(f"{THREAD} listen_to_broker", "read", 900, waited_on=CONNECTED)
    survey.still_waiting(f"{THREAD} work job query", "read", 900, waited_on=CONNECTED)
    survey.still_waiting(f"{THREAD} work job count pthread_mutex_lock", "futex", 900)
    busy = {row.frames[-1] for row in survey.report().survey.open_waits if not row.idle_ns}
    assert busy == {"query", "pthread_mutex_lock"}


def test_a_command_whose_main_thread_sleeps_for_good_beside_others_is_idle():
    survey = Recorded(["./prog"]).work(MAIN, "clone", 4, 1).work(f"{THREAD} work", "write", 99, 1)
    assert survey.still_waiting(f"{MAIN} run stay", "nanosleep", 900).leads() == ["work"]
