"""Changing instructions of several bytes while other threads may be running them."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from c2sys.arch import cpu
from c2sys.linux.memory import PAGE_SIZE, Memory


class Change(NamedTuple):
    """Gives new bytes for an address at which the code begins with the old ones."""

    address: int
    old: bytes
    new: bytes
    # The offsets at which a thread may begin to run them meanwhile.
    starts: tuple[int, ...] = (0,)


# Changes that begin in one page, by address. Each step of making them is a single write.
Page = tuple[Change, ...]


def by_page(changes: Iterable[Change]) -> list[Page]:
    return [tuple(page) for _, page in groupby(sorted(changes), lambda change: change.address // PAGE_SIZE)]


def replace_instructions(
    memory: Memory,
    pages: Iterable[Page],
    bias: int = 0,
    is_idle: bool = False,
    when_closed: Callable[[Page], None] = lambda page: None,
) -> list[int]:
    """Make the changes. Return the addresses, less the bias, at which the code was unexpected or unwritable.

    As the kernel does it: a trap first, then the tail, then the head. A thread sees the old instruction, the new one,
    or the trap, which the caller must be ready for. `when_closed` is called once the traps keep threads from coming in.
    A trap is fatal if the tracer is killed, so code that `is_idle`, which no thread can be running, is just written.
    """
    missed = []
    for page in pages:
        start, last = page[0].address, page[-1]
        steps, unexpected = _steps(page, memory.read(bias + start, last.address + len(last.new) - start), is_idle)
        missed += unexpected
        for number, writes in enumerate(steps):
            if not all(memory.write(bias + start + offset, data) for offset, data in writes):
                missed += [change.address for change in page]
                break
            if number == 0:
                when_closed(page)
    return missed


@lru_cache(1024)
def _steps(page: Page, found: bytes, is_idle: bool) -> tuple[list[list[tuple[int, bytes]]], list[int]]:
    """Return the writes of each step, and the changes that cannot be made. Many processes get the very same ones."""
    start = page[0].address
    head = len(cpu.trap)
    code = bytearray(found)
    expected = [change for change in page if found.startswith(change.old, change.address - start)]
    whole = {change.address - start: change.new for change in expected}
    traps = {
        change.address - start + at: cpu.trap for change in expected for at in change.starts if len(change.new) > head
    }
    steps = []
    for parts in [[whole]] if is_idle or not traps else [[traps], [whole, traps], [whole]]:
        spans = [(at, at + len(data)) for part in parts for at, data in part.items()]
        for at, data in (item for part in parts for item in part.items()):
            code[at : at + len(data)] = data
        # A word is written by itself, since only that is sure to be one store. Single bytes always are.
        if spans and (head == 1 or is_idle):
            spans = [(min(spans)[0], max(end for _, end in spans))]
        steps.append([(low, bytes(code[low:high])) for low, high in spans])
    return steps, [change.address for change in page if change.address - start not in whole]


def is_sigreturn(memory: Memory, address: int) -> bool:
    """Say whether signal handlers return to here. That code never takes a probe: unwinders know it by its bytes."""
    return memory.read(address, len(cpu.sigreturn_code)) == cpu.sigreturn_code
