"""The slowest work of the default engine, the search of each library for syscalls, holds up no thread."""

import re
from pathlib import Path
from subprocess import PIPE

import pytest
from support import read_line


def test_code_is_searched_before_the_attach(lab):
    lab.compile("on_demand.c")
    server = lab.serve()
    front, log = lab.spawn(lab.command_line("--debug", "-q", "-p", server.pid, "target", "libc:mem*"), stderr=PIPE), ""
    while not (line := read_line(front.stderr)).startswith("c2sys: tracing"):
        if "Yama" in line:
            pytest.skip("Yama keeps this user from attaching")
        assert line, log
        log += line
    before, attached, _ = log.partition(f"attached to process {server.pid}")
    searched = {Path(path).name for path in re.findall(r"(\S+): \d+ syscalls", before)}
    assert attached and {"prog", "libc.so.6"} <= searched, log
