"""The code to which a signal handler returns. It never takes a probe, since unwinders know it by its bytes."""

from c2sys.arch import cpu
from c2sys.linux.memory import Memory


def is_sigreturn(memory: Memory, address: int) -> bool:
    return memory.read(address, len(cpu.sigreturn_code)) == cpu.sigreturn_code
