"""Syscall numbers and names, for this CPU and for the 32-bit calls that it also accepts."""

from c2sys.arch import cpu
from c2sys.base.text import text_beside

AUDIT_ARCH_I386 = 0x40000003

_ROWS = [line.split() for line in text_beside(__file__, "syscall_numbers.txt").splitlines()[1:]]


def _column(architecture: str) -> dict[int, str]:
    index = ("x86_64", "i386", "aarch64").index(architecture) + 1
    return {int(row[index]): row[0] for row in _ROWS if row[index] != "-"}


NATIVE = _column(cpu.name)
NUMBERS = {name: number for number, name in NATIVE.items()}
ALL_NAMES = frozenset(row[0] for row in _ROWS)
_I386 = _column("i386")


def name_of(number: int, is_32_bit: bool = False) -> str:
    return (_I386 if is_32_bit else NATIVE).get(number) or f"syscall_{number}"
