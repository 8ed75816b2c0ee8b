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
