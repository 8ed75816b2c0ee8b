"""The decoded instructions of one function, and what they allow: where a probe may go, and which padding is free."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from c2sys.arch import cpu
from c2sys.arch.code import Effect, Flow, Instruction
from c2sys.probes.functions import Function, function_around
from c2sys.symbols.binary import Binary

# How far past a function's end its padding, and the short jumps into that, can matter.
_BEYOND = 160
_LONGEST_SLIDE, _LARGEST_NEIGHBOUR = 10, 4096
_ENDS_FLOW = (Flow.JUMP, Flow.INDIRECT_JUMP, Flow.RETURN, Flow.INVALID)


class Spot(NamedTuple):
    """An instruction that could become a jump. Its address is as nm prints it."""

    address: int
    # The instruction, and the bytes that follow it.
    code: bytes
    length: int
    # Its length with the padding after it, if control never falls into that.
    room: int


class Listing:
    """Decodes from the start of a function, since code sections hold data too and only a start is sure to be code."""

    def __init__(self, binary: Binary, function: Function, through: int) -> None:
        self._binary, self.function = binary, function
        end = max(function.end, through) + _BEYOND
        self._code = binary.elf.read(function.start, end - function.start + 2 * cpu.longest_instruction)
        self.instructions = cpu.instructions.decode(self._code[: end - function.start], function.start)
        self.indexes = {instruction.address: index for index, instruction in enumerate(self.instructions)}
        self.targets = {instruction.target for instruction in self.instructions}

    def code_at(self, address: int) -> bytes:
        offset = address - self.function.start
        return self._code[offset : offset + cpu.longest_instruction + cpu.instructions.jump_length]

    def effect(self, index: int) -> Effect:
        address = self.instructions[index].address
        return cpu.instructions.effect(self.code_at(address), address)

    def spot(self, index: int) -> Spot:
        address, length, flow, _ = self.instructions[index]
        room = length
        if length < cpu.instructions.jump_length and flow in _ENDS_FLOW:
            room += len(self._padding_after(index))
        return Spot(address, self.code_at(address), length, room)

    def slide(self, index: int, kept: frozenset[int], stops_at_targets: bool) -> Iterator[tuple[int, int]]:
        """This instruction and those that surely follow it, while the kept registers last: index and stack growth."""
        growth = 0
        for at in range(index, min(index + _LONGEST_SLIDE, len(self.instructions) - 1)):
            instruction = self.instructions[at]
            if at > index and (
                instruction.address == self.function.end or (stops_at_targets and instruction.address in self.targets)
            ):
                return
            yield at, growth
            effect = self.effect(at) if instruction.flow <= Flow.PADDING else None
            if effect is None or effect.stack_growth is None or effect.written & kept:
                return
            growth += effect.stack_growth

    def paddings(self, near: int) -> Iterator[range]:
        """Each run of bytes that never runs, in this function and in those within a short jump of the address."""
        yield from self._own_paddings()
        for address, step in ((self.function.start - 1, -1), (self.function.end + 15, 16)):
            seen = {self.function}
            while abs(address - near) < _BEYOND and (other := function_around(self._binary, address)):
                if other not in seen and other.end - other.start < _LARGEST_NEIGHBOUR:
                    yield from Listing(self._binary, other, 0)._own_paddings()
                seen.add(other)
                address = other.start - 1 if step < 0 else max(other.end - 1, address) + step

    def _own_paddings(self) -> Iterator[range]:
        for index, instruction in enumerate(self.instructions[:-1]):
            if instruction.flow in _ENDS_FLOW and self.instructions[index + 1].flow == Flow.PADDING:
                yield self._padding_after(index)

    def _padding_after(self, index: int) -> range:
        """Compilers fill with long no-ops. Within a function, a one-byte no-op may be the target of a jump table."""
        start = end = self.instructions[index].end
        if self.instructions[index].flow in _ENDS_FLOW[:-1]:
            for instruction in self.instructions[index + 1 : -1]:
                is_short_nop = instruction.length == 1 and not self.code_at(instruction.address).startswith(cpu.trap)
                is_doubtful = is_short_nop and instruction.address < self.function.end
                if instruction.flow != Flow.PADDING or instruction.address in self.targets or is_doubtful:
                    break
                end = instruction.end
        if end > max(start, self.function.end):
            following = function_around(self._binary, end - 1)
            end = max(following.start, start) if following and following.start > self.function.start else end
        return range(start, end)

    def is_reached(self, index: int) -> bool:
        """Whether the instruction is surely code: its function's own flow leads to it, or a table may."""
        inside = self.instructions[index].address < self.function.end
        return index in self._reached or (inside and self._has_indirect_jump)

    @cached_property
    def _has_indirect_jump(self) -> bool:
        return any(each.flow == Flow.INDIRECT_JUMP and each.address < self.function.end for each in self.instructions)

    @cached_property
    def _reached(self) -> set[int]:
        reached, waiting = set(), [0]
        while waiting:
            index = waiting.pop()
            while index < len(self.instructions) and index not in reached:
                reached.add(index)
                instruction = self.instructions[index]
                if instruction.target in self.indexes:
                    waiting.append(self.indexes[instruction.target])
                if instruction.flow in _ENDS_FLOW or _may_not_return(instruction, self.function):
                    break
                index += 1
        return reached


def _may_not_return(instruction: Instruction, function: Function) -> bool:
    return instruction.flow == Flow.CALL and instruction.end == function.end


def listing_around(binary: Binary, address: int) -> Listing | None:
    """None unless decoding from the start of a known function arrives exactly at this address."""
    function = function_around(binary, address)
    if function is None or address - function.start > 1 << 20:
        return None
    code = binary.elf.read(function.start, address - function.start + cpu.longest_instruction)
    if not cpu.instructions.starts_instruction(code, address - function.start):
        return None
    return Listing(binary, function, address)
