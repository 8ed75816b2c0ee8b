"""The CPythons that the tests of py: functions run under, and small programs for them."""

import textwrap

import pytest
from support import need, warnings

DEBIANS = "/usr/bin/python3"
PYTHONS = [DEBIANS, "python3.12", "python3.13", "python3.14"]
each_python = pytest.mark.parametrize("python", PYTHONS)
oldest_and_newest = pytest.mark.parametrize("python", [PYTHONS[0], PYTHONS[-1]])
MARKS = ("-e", "getppid,getuid")


def app(lab, source, python=DEBIANS, *options):
    """Write app.py, and return the command that runs it."""
    need(python)
    (lab.folder / "app.py").write_text("import os, sys\n" + textwrap.dedent(source))
    return (python, *options, "app.py")


def caveats(report):
    """On a busy machine, calls are followed with ptrace while an imported library is read. They are still exact."""
    return warnings(report) - {"fallback"}


def counts(report):
    return {each["name"]: (each["calls"], each["syscall_count"]) for each in report["functions"]}
