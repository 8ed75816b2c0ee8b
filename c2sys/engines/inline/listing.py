"""The decoded instructions of one function, and what they allow: where a probe may go, and which padding is free."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache
from itertools import compress
from typing import NamedTuple

from c2sys.arch import cpu
from c2sys.arch.code import Effect, Flow
from c2sys.engines.sliding import named_places
from c2sys.probes.functions import Function, function_around
from c2sys.symbols.binary import Binary, per_binary

# How far past a function's end its padding goes, and how far a short jump does.
_PADDING, _BEYOND = 40, 160
_LONGEST_SLIDE, _LARGEST_NEIGHBOUR = 10, 4096
_SMALL_FUNCTION = 2048
_ENDS_FLOW = bytes(flow in (Flow.JUMP, Flow.INDIRECT_JUMP, Flow.RETURN, Flow.INVALID) for flow in range(256))
# A spot shows its instruction, and what a pun may need of the following ones.
_SHOWN = cpu.longest_instruction + cpu.instructions.jump_length


class Spot(NamedTuple):
    """An instruction that could become a jump. Its address is as nm prints it."""

    address: int
    # The instruction, and the bytes that follow it.
    code: bytes
    length: int
    # Its length with the padding after it, if control never falls into that.
    room: int


class Listing:
    """Decodes from the start of a function, since code sections hold data too and only a start is sure to be code.

    An instruction is known by its index in `starts` and `flows`.
    """

    def __init__(self, binary: Binary, function: Function, through: int) -> None:
        self._binary, self.function = binary, function
        end = function.end + _PADDING if through < function.end else through + _BEYOND
        self._code = binary.elf.read(function.start, end - function.start + 2 * cpu.longest_instruction)
        self.starts, self.flows, self._aims = cpu.instructions.sweep(self._code[: end - function.start], function.start)
        self.targets = set(self._aims.values())
        self._ends_flow = self.flows.translate(_ENDS_FLOW)

    def index_at(self, address: int) -> int | None:
        """Of the instruction that starts exactly there."""
        index = bisect_left(self.starts, address)
        return index if index < len(self.flows) and self.starts[index] == address else None

    def code_of(self, index: int) -> bytes:
        offset = self.starts[index] - self.function.start
        return self._code[offset : offset + _SHOWN]

    def effect(self, index: int) -> Effect:
        first = self.function.start
        return _effect(self._code[self.starts[index] - first : self.starts[index + 1] - first])

    def spot(self, index: int) -> Spot:
        room = length = self.starts[index + 1] - self.starts[index]
        if self._ends_flow[index] and length < cpu.instructions.jump_length:
            room += len(self._padding_after(index))
        return Spot(self.starts[index], self.code_of(index), length, room)

    def slide(self, index: int, kept: frozenset[int], stops_at_targets: bool) -> Iterator[tuple[int, int]]:
        """This instruction and those that surely follow it, while the kept registers last: index and stack growth."""
        growth = 0
        for at in range(index, min(index + _LONGEST_SLIDE, len(self.flows) - 1)):
            address = self.starts[at]
            if at > index and (address == self.function.end or (stops_at_targets and address in self.targets)):
                return
            yield at, growth
            effect = self.effect(at) if self.flows[at] <= Flow.PADDING else None
            if effect is None or effect.stack_growth is None or effect.written & kept:
                return
            growth += effect.stack_growth

    def paddings(self) -> Iterator[range]:
        """Each run of bytes in the function, or just after it, that never runs and that no probe will need as room."""
        for index in compress(range(len(self.flows) - 1), self._ends_flow):
            if self.flows[index + 1] == Flow.PADDING:
                padding = self._padding_after(index)
                may_be_probed = index and self.flows[index - 1] in (Flow.CALL, Flow.SYSCALL)
                end_of_probe = self.starts[index] + cpu.instructions.jump_length if may_be_probed else 0
                yield range(max(padding.start, end_of_probe), padding.stop)

    def _padding_after(self, index: int) -> range:
        start, last = self.starts[index + 1], index
        while self.flows[index] != Flow.INVALID and last + 2 < len(self.flows) and self._is_filler(last + 1):
            last += 1
        end = self.starts[last + 1]
        if end > max(start, self.function.end):
            following = function_around(self._binary, end - 1)
            end = max(following.start, start) if following and following.start > self.function.start else end
        return range(start, end)

    def _is_filler(self, index: int) -> bool:
        """Compilers fill with long no-ops. Within a function, a one-byte no-op may be the target of a jump table."""
        address = self.starts[index]
        if self.flows[index] != Flow.PADDING or address in self.targets or address in named_places(self._binary):
            return False
        is_short_nop = self.starts[index + 1] == address + 1 and not self.code_of(index).startswith(cpu.trap)
        return not is_short_nop or address >= self.function.end

    def is_reached(self, index: int) -> bool:
        """Whether the instruction is surely code: there is a way to it from the start of the function."""
        is_straight = self.starts[index] < self.function.end and self._ends_flow.find(1, 0, index) < 0
        return is_straight or any(index in run for run in self._runs())

    def has_hidden_ways(self) -> bool:
        """Whether a jump table, or the unwinder after a call, may lead to code that no branch does."""
        return any(self.flows[at] in (Flow.INDIRECT_JUMP, Flow.CALL) for run in self._runs() for at in run)

    def _runs(self) -> Iterator[range]:
        """The straight runs that can be reached. Data decodes to branches too, so only those in such runs count."""
        # 1 where a run must end: at a turn, or just before code that has been reached already.
        ends, reached = bytearray(self._ends_flow), bytearray(len(self.flows))
        last = bisect_left(self.starts, self.function.end) - 1
        if last >= 0 and self.starts[last + 1 : last + 2] == [self.function.end] and self.flows[last] == Flow.CALL:
            ends[last] = 1  # A call that ends a function does not return.
        aimed, targets, pending = list(self._aims), list(self._aims.values()), [self.function.start]
        for first in map(self.index_at, pending):
            if first is not None and not reached[first]:
                run = range(first, ends.find(1, first) + 1 or len(ends))
                yield run
                reached[run.start : run.stop] = b"\1" * len(run)
                ends[first - 1] = 1  # For the first run that is the last instruction, which ends any run.
                pending += targets[bisect_left(aimed, run.start) : bisect_left(aimed, run.stop)]


@lru_cache(4096)
def _effect(instruction: bytes) -> Effect:
    return cpu.instructions.effect(instruction, 0)


def listing_around(binary: Binary, address: int) -> Listing | None:
    """None unless decoding from the start of a known function arrives exactly at this address."""
    function = function_around(binary, address)
    if function is None or address - function.start > 1 << 20:
        return None
    if address - function.start > _SMALL_FUNCTION:  # This test is quicker than a listing.
        code = binary.elf.read(function.start, address - function.start + cpu.longest_instruction)
        if not cpu.instructions.starts_instruction(code, address - function.start):
            return None
    listing = Listing(binary, function, address)
    return listing if listing.index_at(address) is not None else None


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
