"""Write c2sys/arch/syscall_numbers.txt from the system-calls package: python scripts/generate_syscalls.py"""

from importlib import import_module
from pathlib import Path

TABLE = Path(__file__).resolve().parent.parent / "c2sys/arch/syscall_numbers.txt"
ARCHITECTURES = ("x86_64", "i386", "arm64")


def table() -> str:
    numbers = [getattr(import_module(f"system_calls.tables.{name}"), f"syscalls_{name}") for name in ARCHITECTURES]
    lines = ["# name x86_64 i386 aarch64; written by scripts/generate_syscalls.py"]
    for name in sorted(set().union(*numbers)):
        lines.append(" ".join([name, *(str(column.get(name, "-")) for column in numbers)]))
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    TABLE.write_text(table())
