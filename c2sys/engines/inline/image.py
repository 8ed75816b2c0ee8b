"""The compiled agent, and its private mapping in a target."""

import ctypes
import mmap
import os
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from c2sys.arch import cpu
from c2sys.arch.code import AgentLabels
from c2sys.engines.inline import layout
from c2sys.errors import Error
from c2sys.linux.memory import Memory
from c2sys.linux.procfs import Mapping
from c2sys.symbols.elf import BadElf, ElfFile
from c2sys.symbols.tables import elf_tables
from c2sys.tracee.inject import Injector

_AMPLE_REACH = 1 << 30
_SIGNATURE_SIZE = 128
_MADV_WIPEONFORK, _MAP_NORESERVE = 18, 0x4000
ANONYMOUS = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
RUNNABLE = mmap.PROT_READ | mmap.PROT_EXEC


class Unfit(Exception):
    """A process cannot take the agent. The message completes a sentence that starts with its name."""


class Image(NamedTuple):
    """The agent's code, and the offset of each of its symbols."""

    code: bytes
    symbols: dict[str, int]


@cache
def image() -> Image:
    path = os.path.join(os.path.dirname(__file__), f"agent.{cpu.name}.elf")
    try:
        elf = ElfFile.open(path)
    except (OSError, BadElf):
        raise Error(f"cannot use --engine inline: {path} is missing or damaged; reinstall c2sys") from None
    symbols = {symbol.name: symbol.address for table in elf_tables(elf) for symbol in table.containing()}
    return Image(elf.contents(elf.section(".text")), symbols)


class Agent:
    """Where the parts of the agent lie in one address space. It is never unmapped, and a later attach finds it."""

    def __init__(self, base: int) -> None:
        self.base, at = base, {name: base + offset for name, offset in image().symbols.items()}
        self.labels = AgentLabels(*(at[f"agent_{name}"] for name in AgentLabels._fields))
        self.tables, self.control = at["tables"], at["control"]
        self.killed, self.trapped = at["agent_killed"], at["agent_trapped"]
        self.loads, self.load_failed = (at["agent_load_word"], at["agent_load_byte"]), at["agent_load_failed"]
        self.code = range(base, self.tables)
        self.contexts = range(at["contexts"], at["contexts"] + (layout.CONTEXTS << layout.CONTEXT_BITS))

    def is_in(self, memory: Memory) -> bool:
        return memory.read(self.base, _SIGNATURE_SIZE) == image().code[:_SIGNATURE_SIZE]

    def context_at(self, address: int) -> int | None:
        """The context whose stack this is, if any. An empty stack's pointer lies just past its end."""
        return address - 1 & -(1 << layout.CONTEXT_BITS) if address - 1 in self.contexts else None

    def switch(self, memory: Memory, region: int | None) -> None:
        """Turn the agent on, or off. A thread that is still in it may go on using the region."""
        if region:
            memory.write(self.control + layout.Control.region.offset, bytes(ctypes.c_uint64(region)))
            memory.write(self.control + layout.Control.tracer.offset, bytes(ctypes.c_uint64(region)))
        else:
            memory.write(self.control + layout.Control.tracer.offset, bytes(8))


def find_agent(mappings: list[Mapping], memory: Memory) -> Agent | None:
    """The agent that an earlier attach, or a parent, has left. Stubs just below it may have joined its mapping."""
    size = image().symbols["control"]
    for mapping in mappings:
        if mapping.executable and not mapping.inode and mapping.end - mapping.start >= size:
            agent = Agent(mapping.end - size)
            if agent.is_in(memory):
                return agent
    return None


def out_of_the_way(mappings: list[Mapping], size: int) -> int:
    """Where to ask for a large mapping, or 0 for anywhere.

    The kernel would put it just below the libraries. Where jumps are short, their stubs need that room.
    """
    if cpu.instructions.jump_reach > _AMPLE_REACH:
        return 0
    top = max(pairwise(mappings), key=lambda pair: pair[1].start - pair[0].end)[1].start
    return max(top - size - 4 * cpu.instructions.jump_reach, 0) & -mmap.PAGESIZE


def map_agent(injector: Injector, memory: Memory, mappings: list[Mapping]) -> Agent:
    size, writable = image().symbols["agent_size"], image().symbols["control"]
    base = checked(injector, "mmap", out_of_the_way(mappings, size), size, RUNNABLE, ANONYMOUS, -1, 0)
    try:
        checked(injector, "mprotect", base + writable, size - writable, mmap.PROT_READ | mmap.PROT_WRITE)
        checked(injector, "madvise", base + writable, size - writable, _MADV_WIPEONFORK)
        injector.call("madvise", base, size, mmap.MADV_NOHUGEPAGE)
        if not memory.write(base, image().code):
            raise Unfit("has code that cannot be written")
    except Unfit:
        injector.call("munmap", base, size)
        raise
    return Agent(base)


def checked(injector: Injector, name: str, *arguments: int) -> int:
    result = injector.call(name, *arguments)
    if -4096 < result < 0:
        raise Unfit(f"was refused a {name} ({os.strerror(-result)})")
    return result
