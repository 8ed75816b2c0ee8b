"""Every runtime in this package."""

import os
from functools import cache
from importlib import import_module

from c2sys.runtimes.interface import Runtime

_NOT_RUNTIMES = ("__init__.py", "catalog.py", "interface.py")


@cache
def runtimes() -> tuple[Runtime, ...]:
    files = sorted(os.listdir(os.path.dirname(__file__)))
    names = [file.removesuffix(".py") for file in files if file.endswith(".py") and file not in _NOT_RUNTIMES]
    return tuple(import_module(f"c2sys.runtimes.{name}").RUNTIME for name in names)
