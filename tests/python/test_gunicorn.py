"""The Flask view of examples/notes.py under gunicorn, by its name and as strace sees it between two marks."""

import http.client
import os
import re
import signal
import socket
import sys
from collections import Counter
from subprocess import DEVNULL
from tempfile import TemporaryDirectory

from support import PATIENCE, ROOT, need, totals

REQUESTS = 6
# When malloc asks for memory depends on all that has been allocated before.
SELECTION = "!brk,mmap,munmap"
MARKED_APP = """
import os
from notes import add_note, app

def marked():
    os.getpgrp()
    answer = add_note()
    os.getpgrp()
    return answer

app.view_functions["add_note"] = marked
"""


def post(address):
    connection = http.client.HTTPConnection("localhost")
    with socket.socket(socket.AF_UNIX) as connection.sock:
        connection.sock.settimeout(PATIENCE)
        connection.sock.connect(address)
        connection.request("POST", "/notes")
        return connection.getresponse().read()


def serve_requests(lab, name, prefix):
    """gunicorn takes a socket that is listening already, so there is nothing to wait for."""
    address = lab.enter_context(TemporaryDirectory()) + "/socket"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        options = ["--pythonpath", ROOT / "examples", "--pid", "pid", "--bind", f"fd://{listener.fileno()}"]
        command = [*prefix, sys.executable, "-m", "gunicorn", *options, "marked:app"]
        environment = os.environ | {"NOTES_DATABASE": f"{name}.db", "HOME": str(lab.folder)}
        server = lab.spawn(command, pass_fds=[listener.fileno()], stderr=DEVNULL, env=environment)
    assert [post(address) for _ in range(REQUESTS)] == [b'{"number":%d}\n' % n for n in range(1, REQUESTS + 1)]
    os.kill(int((lab.folder / "pid").read_text()), signal.SIGTERM)
    assert server.wait(PATIENCE) == 0


def between_marks(text):
    """glibc makes getpgrp of getpgid where the kernel has no such syscall."""
    return [Counter(re.findall(r"(?m)^(\w+)\(", part)) for part in re.split(r"(?m)^getpg(?:rp|id)\(.*", text)[1::2]]


def test_a_view_agrees_with_strace(lab):
    need("strace")
    (lab.folder / "marked.py").write_text(MARKED_APP)
    serve_requests(lab, "one", lab.command_line("-e", SELECTION, "--json", "report.json", "py:notes.add_note", "--"))
    serve_requests(lab, "two", ["strace", "-ff", "-e", f"trace={SELECTION}", "-o", "strace"])
    calls = [call for path in lab.folder.glob("strace.*") for call in between_marks(path.read_text())]
    (function,) = lab.report()["functions"]
    assert function["calls"] == len(calls) == REQUESTS
    assert totals(function) == sum(calls, Counter()) and {"fdatasync", "fsync"} & totals(function).keys()
