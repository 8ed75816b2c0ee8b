"""From the Python API's arguments, which may be of any type, to Options."""

import os
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import fields
from datetime import timedelta
from typing import Any

from c2sys.errors import UsageError
from c2sys.session.options import Options

_KEYWORDS = frozenset(field.name for field in fields(Options)) - {"functions", "pids", "thread", "earlier_labels"}
_PATH = (str, os.PathLike)
_FILE = "an open file"
# The names, their types, and how to say them. Any object with a write or read method stands for _FILE.
_TYPES: tuple[tuple[str, tuple[type, ...], str], ...] = (
    ("count hz min_syscalls slowest", (int,), "a whole number"),
    ("overhead max_growth", (int, float), "a number, in percent"),
    ("duration min_latency interval", (int, float, str), 'seconds, a timedelta, or text such as "200ms"'),
    ("syscalls label label_mask engine", (str,), "text"),
    ("json folded html timeline metrics baseline cwd", _PATH, "a path"),
    ("output", (*_PATH, int), f"a path or {_FILE}"),
    ("stdin stdout stderr", (int,), f"{_FILE}, a descriptor or subprocess.DEVNULL"),
    ("env", (Mapping,), "a mapping"),
)


def make_options(functions: tuple[str, ...], pid: int | Iterable[int], keywords: dict[str, Any]) -> Options:
    for name in keywords.keys() - _KEYWORDS:
        raise UsageError(f"there is no option {name!r}; try one of {', '.join(sorted(_KEYWORDS))}")
    values = {name: _plain(name, value) for name, value in keywords.items() if value is not None}
    _check_types(values)
    _check_surroundings(values)
    _listed(functions, (str,), 'each function is a string of its own; try c2sys.trace("read", "write", pid=41)')
    pids = _listed([pid] if isinstance(pid, int) else pid or (), (int,), "pid takes process ids; try pid=41")
    return Options(functions, pids, **values)


def _plain(name: str, value: Any) -> Any:
    if name == "command":
        return _listed(value, _PATH, 'command takes a program and its arguments; try command=["./program"]')
    if name == "path":
        globs = _listed([value] if isinstance(value, _PATH) else value, _PATH, 'path takes globs; try path="*.log"')
        return list(map(os.fspath, globs))
    if name == "until":
        return _listed([value] if isinstance(value, str) else value, (str,), 'until takes FUNCs; try until="commit"')
    if name == "max":
        budgets = [value] if isinstance(value, str | int) else value
        return _listed(budgets, (str, int), 'max takes budgets; try max=7, or max=[7, "fsync=0"]')
    if name == "syscalls" and isinstance(value, list | tuple | set | frozenset):
        return ",".join(map(str, value))
    return value.total_seconds() if isinstance(value, timedelta) else value


def _listed(values: Any, kinds: tuple[type, ...], advice: str) -> list[Any]:
    if isinstance(values, Iterable) and not isinstance(values, str | bytes):
        items = list(values)
        if all(isinstance(item, kinds) for item in items):
            return items
    raise UsageError(advice)


def _check_types(values: dict[str, Any]) -> None:
    for names, kinds, wanted in _TYPES:
        for name in values.keys() & names.split():
            value = values[name]
            is_file = _FILE in wanted and (hasattr(value, "write") or hasattr(value, "read"))
            if not (is_file or isinstance(value, kinds)):
                raise UsageError(f"{name} takes {wanted}, not {type(value).__name__}")


def _check_surroundings(values: dict[str, Any]) -> None:
    for name in ("stdin", "stdout", "stderr"):
        if values.get(name) == subprocess.PIPE:
            raise UsageError(f"nothing would serve {name}=PIPE while the command runs; pass {_FILE}")
    if "cwd" in values and not os.path.isdir(values["cwd"]):
        raise UsageError(f"cwd {os.fspath(values['cwd'])} is not a folder; create it, or name another")
