"""The hook that runs in a Python target, and how a FUNC names a Python function."""

from collections.abc import Sequence

PREFIX = "py:"


def python_functions(functions: Sequence[str]) -> list[str]:
    return [each for each in functions if each.startswith(PREFIX)]
