"""What a command needs for its Python functions to be traced."""

import os
import re
from collections.abc import Sequence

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
    paths = [each.removeprefix(b"PYTHONPATH=") for each in environment if each.startswith(b"PYTHONPATH=")]
    search = b":".join(filter(None, [os.fsencode(_HOOK), *paths[:1]]))
    names = os.fsencode("\n".join(python_functions(functions)))
    return [*kept, b"PYTHONPATH=" + search, b"C2SYS_PYTHON_FUNCTIONS=" + names]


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
