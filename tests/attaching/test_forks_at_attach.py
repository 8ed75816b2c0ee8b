"""A server whose thread forks while another is being given the probes. Its children are traced like any others."""

import sys

import pytest
from support import ask, warnings

WORKERS = 30
SERVER = f"""
import mmap, os, sys, threading

def target():
    os.getppid()

def start_workers():
    while "TracerPid:\\t0" in open("/proc/thread-self/status").read():
        pass
    for _ in range({WORKERS}):
        if not os.fork():
            os.read(gate, 1)
            target()
            os._exit(0)

# So many pages make a fork take long.
ballast = mmap.mmap(-1, 64 << 20, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
gate, opener = os.pipe()
starter = threading.Thread(target=start_workers)
starter.start()
print("ready", flush=True)
input()
starter.join()
os.write(opener, bytes({WORKERS}))
print(sum(os.wait()[1] == 0 for _ in range({WORKERS})), flush=True)
input()
"""


@pytest.mark.explains
@pytest.mark.parametrize("function", ["libc:getppid", "py:app.target"])
def test_no_child_is_missed_or_left_to_another_engine(lab, function):
    (lab.folder / "app.py").write_text(SERVER)
    for _ in range(3):
        server = lab.serve(sys.executable, "-W", "ignore", "app.py")
        tracer = lab.attach(server.pid, "--children", function)
        assert ask(server, "") == str(WORKERS)
        report = lab.finish(tracer)
        assert (report["functions"][0]["calls"], warnings(report)) == (WORKERS, set()), report["warnings"]


GROWING = """
import os, select

gate, opener = os.pipe()
workers = 0
print("ready", flush=True)
while not select.select([0], [], [], 0.02)[0] and workers < 100:
    workers += 1
    if not os.fork():
        os.read(gate, 1)
        os.getppid()
        os._exit(0)
input()
os.write(opener, bytes(workers))
print(sum(os.wait()[1] == 0 for _ in range(workers)), flush=True)
input()
"""


def test_a_worker_that_is_born_while_c2sys_starts_is_traced(each_lab):
    server = each_lab.serve(sys.executable, "-c", GROWING)
    tracer = each_lab.attach(server.pid, "--children", "libc:getppid")
    workers = int(ask(server, ""))
    assert each_lab.finish(tracer)["functions"][0]["calls"] == workers > 0
