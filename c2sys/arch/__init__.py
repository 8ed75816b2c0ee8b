"""All that differs by CPU. No other package asks which machine this is."""

import os

from c2sys.arch.interface import Cpu
from c2sys.errors import Error


def _this_cpu() -> Cpu:
    machine = os.uname().machine
    if machine == "x86_64":
        from c2sys.arch.x86_64 import X86_64

        return X86_64()
    if machine == "aarch64":
        from c2sys.arch.aarch64 import Aarch64

        return Aarch64()
    raise Error(f"cannot trace on {machine}: c2sys knows x86-64 and aarch64")


cpu = _this_cpu()
