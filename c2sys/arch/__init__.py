"""All that differs by CPU, in a package for each. No other package asks which machine this is."""

import os
from importlib import import_module

from c2sys.arch.interface import Cpu
from c2sys.errors import Error


def _this_cpu() -> Cpu:
    machine = os.uname().machine
    if not os.path.isdir(os.path.join(os.path.dirname(__file__), machine)):
        raise Error(f"cannot trace on {machine}: c2sys knows x86-64 and aarch64")
    found: Cpu = import_module(f"c2sys.arch.{machine}.cpu").CPU
    return found


cpu = _this_cpu()
