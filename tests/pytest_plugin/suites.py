"""Running a small suite in a pytest of its own."""

import os
import re
from textwrap import dedent

from support import PATIENCE


def run(pytester, *arguments):
    """Only the plugins that a test names are loaded, which is quicker."""
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    try:
        return pytester.runpytest_subprocess("-p", "c2sys.pytest_plugin", "-rfE", *arguments, timeout=PATIENCE)
    finally:
        del os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"]


def failed(result):
    """Name the tests that failed, or had an error."""
    return sorted(re.findall(r"(?m)^(?:FAILED|ERROR) \S*::(\S+)", result.stdout.str()))


def write(pytester, **files):
    for name, text in files.items():
        (pytester.path / f"{name}.py").write_text(dedent(text).lstrip("\n"))
