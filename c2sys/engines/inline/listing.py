"""The decoded instructions of one function, and what they allow: where a probe may go, and which padding is free."""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple

from c2sys.arch import cpu
from c2sys.arch.code import Effect, Flow
from c2sys.engines.sliding import named_places
from c2sys.probes.functions import Function, function_around
from c2sys.symbols.binary import Binary, per_binary

# How far past a function's end its padding goes, and how far a short jump does.
_PADDING, _BEYOND = 40, 160
_LONGEST_SLIDE, _LARGEST_NEIGHBOUR = 10, 4096
_SMALL_FUNCTION = 256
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
        end = function.end + _PADDING if through < function.end else through + _BEYOND
        self._code = binary.elf.read(function.start, end - function.start + 2 * cpu.longest_instruction)
        self.instructions = cpu.instructions.decode(self._code[: end - function.start], function.start)
        self.indexes = {instruction.address: index for index, instruction in enumerate(self.instructions)}
        self.targets = {instruction.target for instruction in self.instructions}

    def code_at(self, address: int) -> bytes:
        offset = address - self.function.start
        return self._code[offset : offset + cpu.longest_instruction + cpu.instructions.jump_length]

    def effect(self, index: int) -> Effect:
        address, length, _, _ = self.instructions[index]
        return _effect(self.code_at(address)[:length])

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

    def paddings(self) -> Iterator[range]:
        """Each run of bytes in the function, or just after it, that never runs."""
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
                if instruction.address in named_places(self._binary):
                    break
                end = instruction.end
        if end > max(start, self.function.end):
            following = function_around(self._binary, end - 1)
            end = max(following.start, start) if following and following.start > self.function.start else end
        return range(start, end)

    def is_reached(self, index: int) -> bool:
        """Whether the instruction is surely code: there is a way to it from the start of the function."""
        return index in self._reached

    @cached_property
    def _reached(self) -> set[int]:
        """Data decodes to branches too, so only those count that have been reached themselves."""
        reached, starts = set(), [0]
        while starts:
            for at in range(starts.pop(), len(self.instructions)):
                if at in reached:
                    break
                reached.add(at)
                address, length, flow, target = self.instructions[at]
                if target in self.indexes:
                    starts.append(self.indexes[target])
                # A call that ends a function does not return.
                if flow in _ENDS_FLOW or (flow == Flow.CALL and address + length == self.function.end):
                    break
        return reached

    def has_hidden_ways(self) -> bool:
        """Whether a jump table, or the unwinder after a call, may lead to code that no branch does."""
        return any(self.instructions[at].flow in (Flow.INDIRECT_JUMP, Flow.CALL) for at in self._reached)


@lru_cache(4096)
def _effect(instruction: bytes) -> Effect:
    return cpu.instructions.effect(instruction, 0)


def listing_around(binary: Binary, address: int) -> Listing | None:
    """None unless decoding from the start of a known function arrives exactly at this address."""
    function = function_around(binary, address)
    if function is None or address - function.start > 1 << 20:
        return None
    if address - function.start > _SMALL_FUNCTION:  # This test is many times quicker than a listing.
        code = binary.elf.read(function.start, address - function.start + cpu.longest_instruction)
        if not cpu.instructions.starts_instruction(code, address - function.start):
            return None
    listing = Listing(binary, function, address)
    return listing if address in listing.indexes else None


def paddings_near(binary: Binary, address: int) -> Iterator[range]:
    """The runs of bytes that never run, and that a short jump from this instruction may reach."""
    own = function_around(binary, address)
    if own is None:
        return
    yield from _paddings_of(binary, own, max(address - own.end, 0) // _BEYOND)
    for start, step in ((own.start - 1, -1), (own.end + 15, 16)):
        while abs(start - address) < _BEYOND and (other := function_around(binary, start)):
            if other != own and other.end - other.start < _LARGEST_NEIGHBOUR:
                yield from _paddings_of(binary, other, 0)
            start = other.start - 1 if step < 0 else max(other.end - 1, start) + step


@per_binary
def _paddings_of(binary: Binary, function: Function, stretches: int) -> list[range]:
    """`stretches` is for code that lies that far beyond the end of the last function that is known."""
    listing = Listing(binary, function, function.end + stretches * _BEYOND + _BEYOND if stretches else function.start)
    return [padding for padding in listing.paddings() if len(padding) >= cpu.instructions.jump_length]
