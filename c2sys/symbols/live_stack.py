"""The stack of a stopped thread, and a quick way to tell that it is the same as one walked before."""

import struct
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from c2sys.arch import cpu
from c2sys.arch.interface import Registers
from c2sys.linux.memory import PAGE_SIZE, Memory
from c2sys.symbols.modules import ModuleMap
from c2sys.symbols.unwind import StackFrame, Walk

_WIDEST_INPUTS = 64 << 10


class WalkInputs(NamedTuple):
    """Every register and word of memory that a walk depended on."""

    registers: list[tuple[int, int]]
    address: int
    layout: struct.Struct
    words: tuple[int, ...]

    def are_unchanged(self, registers: Registers, memory: Memory) -> bool:
        for index, value in self.registers:
            if registers[index] != value:
                return False
        raw = memory.read(self.address, self.layout.size)
        return len(raw) == self.layout.size and self.layout.unpack(raw) == self.words


class StackReader:
    """Reads a page at a time, and notes what was asked for."""

    def __init__(self, registers: Registers, memory: Memory) -> None:
        self._registers = registers
        self._memory = memory
        self._pages: dict[int, bytes] = {}
        self._registers_used: dict[int, int] = {}
        self._words_used: dict[int, int] = {}

    def frames(self, modules: ModuleMap) -> Iterator[StackFrame]:
        return Walk(self._registers[cpu.pc], self._register, self._word).frames(modules)

    def _register(self, number: int) -> int:
        index = cpu.dwarf_registers[number]
        self._registers_used[index] = self._registers[index]
        return self._registers_used[index]

    def _word(self, address: int) -> int | None:
        offset = address % PAGE_SIZE
        page = self._pages.get(address - offset)
        if page is None:
            page = self._pages[address - offset] = self._memory.read(address - offset, PAGE_SIZE + 8)
        self._words_used[address] = int.from_bytes(page[offset : offset + 8], "little")
        return self._words_used[address] if len(page) >= offset + 8 else None

    def inputs(self) -> WalkInputs | None:
        """What the walk depended on, or None if that would be dearer to check than to walk again."""
        addresses = sorted(self._words_used)
        gaps = [following - address - 8 for address, following in pairwise(addresses)]
        if min(gaps, default=0) < 0 or sum(gaps) > _WIDEST_INPUTS:
            return None
        layout = struct.Struct("=" + "Q" * bool(addresses) + "".join(f"{gap}xQ" for gap in gaps))
        words = tuple(self._words_used[address] for address in addresses)
        return WalkInputs(list(self._registers_used.items()), min(addresses, default=0), layout, words)
