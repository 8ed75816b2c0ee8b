"""c2sys.block."""

import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import PATIENCE, status_field

import c2sys


def counts(block):
    (function,) = block.report.functions
    return {name: row.count for name, row in function.syscalls.items()}


def mark(times):
    for _ in range(times):
        os.getppid()


def is_traced():
    return status_field(threading.get_native_id(), "TracerPid") != "0"


def test_a_block_has_its_own_syscalls_and_nothing_of_c2syss():
    for times in range(3):
        with c2sys.block("load") as block:
            mark(times)
        assert counts(block) == ({"getppid": times} if times else {})
        assert block.report["load"].outcomes["returned"] == 1 and not is_traced()


def test_one_tracer_serves_them_all_and_keeps_no_descriptor():
    def tracer():
        with c2sys.block():
            thread = status_field(threading.get_native_id(), "TracerPid")
            pid = status_field(thread, "Tgid")
            return pid, len(os.listdir(f"/proc/{pid}/fd")), int(status_field(pid, "PPid"))

    seen = [tracer() for _ in range(6)]
    assert seen[2] == seen[5] and seen[5][2] != os.getpid()


def test_an_exception_is_the_blocks_own():
    with pytest.raises(KeyError), c2sys.block(max=0) as block:
        mark(1)
        raise KeyError
    assert (counts(block), block.report["block"].outcomes["unwound"]) == ({"getppid": 1}, 1)


def test_blocks_nest():
    with c2sys.block() as outer:
        os.getuid()
        with c2sys.block() as inner:
            mark(2)
        with pytest.raises(c2sys.BudgetError), c2sys.block(max=0):
            mark(1)
        os.getuid()
    assert (counts(outer), counts(inner)) == ({"getppid": 3, "getuid": 2}, {"getppid": 2})
    assert list(inner.report) == ["block"]


def test_threads_have_blocks_of_their_own_at_once():
    barrier = threading.Barrier(2, timeout=PATIENCE)

    def count(times):
        with c2sys.block(syscalls="getppid") as block:
            barrier.wait()
            mark(times)
            barrier.wait()
        return counts(block)

    with c2sys.block(syscalls="getppid") as outside, ThreadPoolExecutor(2) as pool:
        assert list(pool.map(count, [2, 3])) == [{"getppid": 2}, {"getppid": 3}]
    assert counts(outside) == {}


@pytest.mark.parametrize(("spawned", "expected"), [(False, {}), (True, {"getppid": 2, "uname": 1})])
def test_work_that_a_block_hands_off(spawned, expected):
    with c2sys.block(syscalls="getppid,uname", spawned=spawned) as block:
        thread = threading.Thread(target=mark, args=(2,))
        thread.start(), thread.join()
        subprocess.run(["uname"], check=True, stdout=subprocess.DEVNULL)
    assert counts(block) == expected
    assert {caveat.code for caveat in block.report.warnings} - {"stripped"} == (set() if spawned else {"spawned"})


def test_files(tmp_path):
    with open(tmp_path / "log", "wb", 0) as log, c2sys.block(files=True) as block:
        for _ in range(12):
            log.write(b"x")
    assert [(row.kind, row.path) for row in block.report["block"].findings] == [("small-writes", str(tmp_path / "log"))]


@pytest.mark.parametrize("engine", [None, "auto", "ptrace"])
def test_the_default_counts_a_block_with_the_ptrace_engine(engine):
    with c2sys.block(engine=engine) as block:
        os.getppid()
    assert (block.report.runs[0].engine, block.report["block"].syscall_count) == ("ptrace", 1)


@pytest.mark.parametrize("keywords", [{"name": ""}, {"count": 1}, {"engine": "inline"}, {"maximum": 3}])
def test_what_a_block_cannot_do_is_refused(keywords):
    with pytest.raises(c2sys.UsageError):
        c2sys.block(**keywords)
