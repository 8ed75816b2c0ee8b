"""Slow work is done before the target is touched, and not while one of its threads waits at a stop."""

import re
from pathlib import Path
from subprocess import PIPE

import pytest
from support import PATIENCE, ask, read_line


def test_unwind_data_is_loaded_before_the_attach(lab):
    lab.compile("on_demand.c")
    server = lab.serve()
    command = lab.command_line("--debug", "--tree", "-n", 1, "-p", server.pid, "target")
    front, log = lab.spawn(command, stderr=PIPE), []
    while not (line := read_line(front.stderr)).startswith("c2sys: tracing"):
        if "Yama" in line:
            pytest.skip("Yama keeps this user from attaching")
        assert line, log
        log.append(line)
    assert ask(server, 1) == "done"
    text = "".join(log) + front.communicate(timeout=PATIENCE)[1].decode()
    before, _, after = text.partition(f"attached to process {server.pid}")
    loaded = re.findall(r"loaded the unwind data of (\S+)", before)
    assert {"prog", "libc.so.6"} <= {Path(path).name for path in loaded}, text
    assert after and "loaded the unwind data" not in after, text
