"""What a command needs for its Python functions to be traced."""

import os
import re
from collections.abc import Sequence
from itertools import takewhile

PREFIX = "py:"
_HOOK = os.path.join(os.path.dirname(os.path.abspath(__file__)), "hook")


def python_functions(functions: Sequence[str]) -> list[str]:
    """The FUNCs that name Python functions. The hook and the tracer number them in this order."""
    return [each for each in dict.fromkeys(functions) if each.startswith(PREFIX)]


def with_hook(environment: list[bytes], functions: Sequence[str]) -> list[bytes]:
    """The environment with which every Python that the command starts loads the hook."""
    if not python_functions(functions):
        return environment
    kept = [each for each in environment if not each.startswith((b"PYTHONPATH=", b"C2SYS_PYTHON_FUNCTIONS="))]
    search = next((each for each in environment if each.startswith(b"PYTHONPATH=")), b"")
    names = os.fsencode("\n".join(python_functions(functions)))
    return [*kept, _with_hook_first(search), b"C2SYS_PYTHON_FUNCTIONS=" + names]


def with_hook_kept(command: list[bytes], functions: Sequence[str]) -> list[bytes]:
    """The command, with the hook added to a PYTHONPATH that a leading `env` would put in its place."""
    if not python_functions(functions) or os.path.basename(command[0]) != b"env":
        return command
    settings = list(takewhile(lambda word: b"=" in word, command[1:]))
    kept = [_with_hook_first(word) if word.startswith(b"PYTHONPATH=") else word for word in settings]
    return [command[0], *kept, *command[1 + len(kept) :]]


def _with_hook_first(setting: bytes) -> bytes:
    """An empty entry would mean the current folder."""
    return b"PYTHONPATH=" + b":".join(filter(None, [os.fsencode(_HOOK), setting.removeprefix(b"PYTHONPATH=")]))


def isolating_option(command: Sequence[str]) -> str | None:
    """The option of a Python command that would keep the hook out, if it has one."""
    if not re.fullmatch(r"python[0-9.]*t?", os.path.basename(command[0])):
        return None
    for word in command[1:]:
        if not (flags := re.fullmatch(r"-([bBdEiIOPqsSuvx]*)([cmWX].*)?", word)):
            break
        if found := set(flags[1]) & set("IES"):
            return f"-{min(found)}"
        if flags[2]:
            break
    return None
