"""Changing an instruction of several bytes while other threads may be running it."""

from collections.abc import Mapping

from c2sys.arch import cpu
from c2sys.linux.memory import PAGE_SIZE, Memory


def replace_instructions(memory: Memory, changes: Mapping[int, tuple[bytes, bytes]]) -> list[int]:
    """For each address, put the second bytes where the first are. Returns the addresses where they were not.

    As the kernel does it: a trap first, then the tail, then the head. A thread sees the old instruction, the new one,
    or the trap, which the caller must be ready for. Each step is one write for all the changes in a page.
    """
    pages: dict[int, list[int]] = {}
    for address in sorted(changes):
        pages.setdefault(address // PAGE_SIZE, []).append(address)
    return [address for addresses in pages.values() for address in _replace_nearby(memory, addresses, changes)]


def _replace_nearby(memory: Memory, addresses: list[int], changes: Mapping[int, tuple[bytes, bytes]]) -> list[int]:
    start, head = addresses[0], len(cpu.trap)
    code = bytearray(memory.read(start, addresses[-1] + len(changes[addresses[-1]][0]) - start))
    expected = {at - start: changes[at][1] for at in addresses if code.startswith(changes[at][0], at - start)}
    missed = [address for address in addresses if address - start not in expected]
    long = {offset: new for offset, new in expected.items() if len(new) > head}
    steps = (
        dict.fromkeys(long, cpu.trap),
        {offset + head: new[head:] for offset, new in long.items()},
        {offset: new[:head] for offset, new in expected.items()},
    )
    for step in filter(None, steps):
        for offset, part in step.items():
            code[offset : offset + len(part)] = part
        # A word is written by itself, since only that is sure to be one store. Single bytes always are.
        spans = (
            [(min(step), max(at + len(part) for at, part in step.items()))]
            if head == 1
            else [(at, at + head) for at in step]
        )
        if not all(memory.write(start + low, bytes(code[low:high])) for low, high in spans):
            return addresses
    return missed
