"""The compiled agent, and its private mapping in a target."""

import mmap
import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from ctypes import sizeof
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from c2sys.arch import cpu
from c2sys.arch.code import AgentLabels
from c2sys.engines.inline.agent import layout
from c2sys.errors import Error
from c2sys.linux.memory import MAP_FIXED_NOREPLACE, PAGE_SIZE, Memory
from c2sys.linux.procfs import Mapping
from c2sys.symbols.elf import BadElf, ElfFile
from c2sys.symbols.tables import elf_tables
from c2sys.tracee.inject import Forbidden, Injector, Syscall, injecting
from c2sys.tracee.tasks import Thread

# The sanitizers allow a program memory only within a few times this of its libraries.
_OUT_OF_THE_WAY = 128 << 30
_MOST_WORKSPACES = 1 << 14
_SIGNATURE_SIZE, _ANY_VERSION = 128, b"c2sys agent "
_MADV_WIPEONFORK, _MAP_NORESERVE = 18, 0x4000
ANONYMOUS = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
RUNNABLE = mmap.PROT_READ | mmap.PROT_EXEC
WRITABLE = mmap.PROT_READ | mmap.PROT_WRITE


class Unfit(Exception):
    """Says that a process cannot take the agent. The message completes a sentence that starts with its name."""


class Image(NamedTuple):
    """Holds the agent's code, and the offset of each of its symbols."""

    code: bytes
    symbols: dict[str, int]


@cache
def image() -> Image:
    path = os.path.join(os.path.dirname(__file__), f"agent.{cpu.name}.elf")
    try:
        elf = ElfFile.open(path)
    except (OSError, BadElf):
        raise Error(f"cannot trace: {path} is missing or damaged; reinstall c2sys") from None
    symbols = {symbol.name: symbol.address for table in elf_tables(elf) for symbol in table.containing()}
    return Image(elf.contents(elf.section(".text")), symbols)


class Agent:
    """Knows where the agent's parts lie in one address space. It stays after a detach, and a later attach finds it."""

    def __init__(self, base: int, memory: Memory) -> None:
        at = {name: base + offset for name, offset in image().symbols.items() if name.startswith("agent_")}
        self.base = base
        self._memory = memory
        self.labels = AgentLabels(*(at[f"agent_{name}"] for name in AgentLabels._fields))
        self.directory, self.control = (base + image().symbols[name] for name in ("directory", "control"))
        self.code = range(base, self.directory)
        # Where a thread stands at an upcall by signal, and just after one by trap.
        self.unblocked, self.trapped = at["agent_unblocked"], at["agent_trapped"]
        self.loads, self.load_failed = (at["agent_load_word"], at["agent_load_byte"]), at["agent_load_failed"]
        self.serve_without_stack = at["agent_serve_without_stack"]
        # The pages of the workspaces, the spare ones first.
        self.workspaces = range(base + image().symbols["spare_workspaces"], at["agent_size"])

    def copied_to(self, child: Memory) -> "Agent":
        agent = copy(self)
        agent._memory = child
        return agent

    def workspace_at(self, sp: int) -> int | None:
        """Return the workspace whose stack this is, if any."""
        return (sp & -(1 << layout.WORKSPACE_BITS)) + layout.WORKSPACE_OFFSET if sp in self.workspaces else None

    def read_workspace(self, address: int) -> layout.Workspace:
        size = sizeof(layout.Workspace)
        return layout.Workspace.from_buffer_copy(self._memory.read(address, size).ljust(size, b"\0"))

    def taken_workspaces(self, among: Iterable[int] | None = None) -> list[int]:
        every = self.workspaces[layout.WORKSPACE_OFFSET :: 1 << layout.WORKSPACE_BITS]
        return [address for address in (every if among is None else among) if self._memory.word(address)]

    def switch(self, region: int | None) -> None:
        """Turn the agent on, or off. A thread that is still in it may go on using the region."""
        if region:
            self._memory.write(self.control + layout.Control.region.offset, struct.pack("Q", region))
        self._memory.write(self.control + layout.Control.tracer.offset, struct.pack("Q", region or 0))

    def make_room_for(self, threads: int, stopped: Thread) -> bool:
        """Map more workspaces, since a thread that finds them all taken spins. Say whether any were mapped."""
        size = min(2 * threads + layout.SPARE_WORKSPACES, _MOST_WORKSPACES) << layout.WORKSPACE_BITS
        if len(self.workspaces) >= size:
            return False
        start, size = self.workspaces.stop, size + -size % layout.TABLE_ALIGNMENT
        if not try_in(stopped, mapping_at(start, size, WRITABLE), Syscall("madvise", (start, size, _MADV_WIPEONFORK))):
            return False
        self.set_end(start + size)
        return True

    def set_end(self, end: int) -> None:
        self.workspaces = range(self.workspaces.start, end)
        self._memory.write(self.directory + layout.Directory.workspaces_end.offset, struct.pack("Q", end))


def find_agent(mappings: list[Mapping], memory: Memory) -> Agent | None:
    """Return the agent that an earlier attach, or a parent, has left."""
    size = image().symbols["control"]
    for mapping in mappings:
        if mapping.executable and not mapping.inode and mapping.end - mapping.start >= size:
            agent = Agent(mapping.end - size, memory)
            if memory.read(agent.base, _SIGNATURE_SIZE) == image().code[:_SIGNATURE_SIZE]:
                agent.set_end(memory.word(agent.directory + layout.Directory.workspaces_end.offset) or 0)
                return agent
    return None


def is_abandoned(memory: Memory, start: int) -> bool:
    """Say whether code is an agent that is half made or of another version, or its stubs. Nothing leads there."""
    words = memoryview(memory.read(start, layout.TABLE_ALIGNMENT)).cast("Q")
    entry = next(filter(None, words), 0)  # A stub begins with the address of its agent's entry.
    return any(memory.read(base, len(_ANY_VERSION)) == _ANY_VERSION for base in (start, entry & -PAGE_SIZE))


def map_agent(injector: Injector, memory: Memory, mappings: list[Mapping]) -> Agent:
    """Map the agent far below the libraries, where it is in nobody's way, and both it and its region can grow."""
    top = next((each.start for each in mappings if each.path == "[vdso]"), 0)
    gaps = [range(below.end, above.start) for below, above in pairwise(mappings) if above.start <= top]
    gap = next((gap for gap in reversed(gaps) if len(gap) > _OUT_OF_THE_WAY), range(mappings[0].start))
    agent = Agent(gap.stop - min(len(gap) // 4, _OUT_OF_THE_WAY) & -layout.TABLE_ALIGNMENT, memory)
    size, private = agent.workspaces.stop - agent.base, agent.workspaces.stop - agent.control
    steps = [mapping_at(agent.base, size, RUNNABLE), Syscall("mprotect", (agent.control, private, WRITABLE))]
    run_or_undo(injector, [*steps, Syscall("madvise", (agent.control, private, _MADV_WIPEONFORK))])
    signature, rest = image().code[:_SIGNATURE_SIZE], image().code[_SIGNATURE_SIZE:]
    if not memory.write(agent.base, _ANY_VERSION.ljust(_SIGNATURE_SIZE, b"\0") + rest):
        injector.call("munmap", agent.base, size)
        raise Unfit("has code that cannot be written")
    agent.set_end(agent.workspaces.stop)
    # The version comes last, so that a fork in another thread copies no half-made agent that looks whole.
    memory.write(agent.base, signature)
    return agent


def mapping_at(start: int, size: int, protection: int) -> Syscall:
    return Syscall("mmap", (start, size, protection, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0))


@contextmanager
def injecting_or_unfit(thread: Thread) -> Iterator[Injector]:
    try:
        with injecting(thread) as injector:
            yield injector
    except Forbidden as forbidden:
        raise Unfit(str(forbidden)) from None


def try_in(thread: Thread, *syscalls: Syscall) -> bool:
    """Have a stopped thread run these syscalls, and say whether all of them succeeded."""
    try:
        with injecting(thread) as injector:
            return injector.call_all(syscalls).successes == len(syscalls)
    except Forbidden:
        return False


def run_or_undo(injector: Injector, syscalls: list[Syscall], *optional: Syscall) -> int:
    """Run syscalls and return the last result. If one fails, unmap what the others have mapped, and raise Unfit."""
    successes, result = injector.call_all([*syscalls, *optional])
    if successes < len(syscalls):
        mapped = [each for each in syscalls[:successes] if each.name == "mmap"]
        injector.call_all([Syscall("munmap", each.arguments[:2]) for each in mapped])
        raise Unfit(f"was refused a {syscalls[successes].name} ({os.strerror(-result)})")
    return result
