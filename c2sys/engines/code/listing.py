"""The decoded instructions of one function, and what they allow: where a probe may go, and which padding is free."""

import weakref
from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import chain, compress
from typing import NamedTuple

from c2sys.arch import cpu
from c2sys.arch.code import Effect, Flow
from c2sys.engines.code import jump_targets
from c2sys.lookup.functions import Function, function_around, has_landing_pads
from c2sys.symbols.binary import Binary, per_binary

# How far past a function's end its padding goes, and how far a short jump does.
_PADDING, _BEYOND = 40, 160
_LONGEST_SLIDE = 10
_LARGEST_NEIGHBOUR = 4096
_SMALL_FUNCTION, _LARGEST_FUNCTION = 2048, 1 << 20
_LARGEST_SEARCHED = 1 << 16
_MOST_RECENT = 32
_SHORT_REACH = 130
_SMALLEST_ALIGNMENT = 8
_ENDS_FLOW = bytes(flow in (Flow.JUMP, Flow.INDIRECT_JUMP, Flow.RETURN, Flow.INVALID) for flow in range(256))
_NAMELESS = 256


class Spot(NamedTuple):
    """Stands for an instruction that could become a jump. Its address is as nm prints it."""

    listing: "Listing"
    # Its index in the listing.
    at: int
    address: int
    # Its length with the padding after it, if control never falls into that.
    room: int

    @property
    def is_landing_pad(self) -> bool:
        return cpu.instructions.is_landing_pad(self.listing.code_of(self.at))


class Listing:
    """Decodes a function from its start, since code sections hold data too and only a start is sure to be code.

    An instruction is known by its index in `starts` and `flows`.
    """

    def __init__(self, binary: Binary, function: Function, through: int) -> None:
        self._binary = binary
        self.function = function
        self._is_within = through < function.end
        end = function.end + _PADDING if self._is_within else through + _BEYOND
        self._code = binary.elf.read(function.start, end - function.start + 2 * cpu.longest_instruction)
        self.starts, self.flows, self._aims = cpu.instructions.sweep(self._code[: end - function.start], function.start)
        self._targets = set(self._aims.values())
        self._ends_flow = self.flows.translate(_ENDS_FLOW)

    def index_at(self, address: int) -> int | None:
        """Return the index of the instruction that starts exactly at this address, if any."""
        index = bisect_left(self.starts, address)
        return index if index < len(self.flows) and self.starts[index] == address else None

    def code_of(self, index: int) -> bytes:
        return self.read(self.starts[index], self.starts[index + 1] - self.starts[index])

    def read(self, address: int, length: int) -> bytes:
        offset = address - self.function.start
        return self._code[offset : offset + length]

    def effect(self, index: int) -> Effect:
        return _effect(self.code_of(index))

    def spot(self, index: int) -> Spot:
        room = self.starts[index + 1] - self.starts[index]
        if self._ends_flow[index] and room < cpu.instructions.jump_length:
            room += len(self._padding_after(index))
        return Spot(self, index, self.starts[index], room)

    def is_jump_target(self, address: int) -> bool:
        """Say whether control may get here other than from the instruction before, or by a return from that."""
        if address in self._targets or address == self.function.end or address in self._hidden_targets:
            return True
        return self._is_entered_from_outside(address)

    def _is_entered_from_outside(self, address: int) -> bool:
        ends = chain(self._short_jumps_in.get(address, ()), jump_targets.far_references(self._binary, address))
        is_listed = address in jump_targets.listed_places(self._binary)
        return is_listed or any(_may_refer(self._binary, end, address) for end in ends)

    def refers_to(self, index: int, address: int) -> bool:
        """Say whether the instruction jumps to the address, calls it, or takes it."""
        if index in self._aims:
            return self._aims[index] == address
        return address in cpu.instructions.far_references(self.code_of(index), self.starts[index]).targets

    @cached_property
    def _short_jumps_in(self) -> dict[int, list[int]]:
        """Return, by their targets, the ends of what may be short jumps in the code just before and after this."""
        ends: dict[int, list[int]] = {}
        for start in (self.function.start - _SHORT_REACH, self.starts[-1]):
            for end, target in cpu.instructions.short_jumps(self._binary.elf.read(start, _SHORT_REACH), start):
                ends.setdefault(target, []).append(end)
        return ends

    @cached_property
    def _hidden_targets(self) -> set[int]:
        """Return the targets of its jump tables, and of its cold part if that is too far away to have been searched."""
        binary = self._binary
        start, end = self.function.start, self.starts[-1]
        targets = set[int]()
        if self._has_indirect_jump:
            targets = jump_targets.table_targets(binary, self.read(start, end - start), start, set(self.starts))
        if not jump_targets.is_searched_whole(binary):
            aimed = {aim for index, aim in self._aims.items() if self.flows[index] != Flow.CALL}
            others = {function_around(binary, aim) for aim in aimed if not start <= aim < end}
            for other in filter(None, others):
                code = binary.elf.read(other.start, min(other.end - other.start, _LARGEST_SEARCHED))
                targets.update(cpu.instructions.far_references(code, other.start).targets)
        return targets

    @cached_property
    def _has_indirect_jump(self) -> bool:
        return self.flows.find(Flow.INDIRECT_JUMP, 0, self._own_count) >= 0

    def slide(self, index: int, kept: frozenset[int], stops_at_targets: bool) -> Iterator[tuple[int, int]]:
        """Yield the index and stack growth of this instruction and each that surely follows, while `kept` is intact."""
        growth = 0
        for at in range(index, min(index + _LONGEST_SLIDE, len(self.flows) - 1)):
            address = self.starts[at]
            if at > index and (address == self.function.end or (stops_at_targets and self.is_jump_target(address))):
                return
            yield at, growth
            effect = self.effect(at) if self.flows[at] <= Flow.PADDING else None
            if effect is None or effect.stack_growth is None or effect.written & kept:
                return
            growth += effect.stack_growth

    def indexes_near(self, address: int, reach: int) -> range:
        """Return the instructions near an address, but none of the next function, whose branches are not known here."""
        first, last = (bisect_left(self.starts, end) for end in (address - reach, address + reach))
        return range(first, min(last, self._own_count, len(self.flows) - 1))

    @cached_property
    def _own_count(self) -> int:
        """Count the function's own instructions. All count, if they were wanted for code that no function covers."""
        return bisect_left(self.starts, self.function.end) if self._is_within else len(self.flows)

    def paddings(self, address: int, reach: int) -> Iterator[range]:
        """Yield each stretch near the address that never runs, and that no probe will need as room."""
        for index in self.indexes_near(address, reach):
            if self._ends_flow[index] and self.flows[index + 1] == Flow.PADDING:
                padding = self._padding_after(index)
                may_be_probed = index < 2 or self.flows[index - 1] in (Flow.CALL, Flow.SYSCALL)
                end_of_probe = self.starts[index] + cpu.instructions.jump_length if may_be_probed else 0
                yield range(max(padding.start, end_of_probe), padding.stop)

    def _padding_after(self, index: int) -> range:
        start = self.starts[index + 1]
        last = index
        while self.flows[index] != Flow.INVALID and last + 2 < len(self.flows) and self._is_filler(last + 1):
            last += 1
        end = self.starts[last + 1]
        if end == start:
            return range(start, start)
        following = function_around(self._binary, end) if end >= self.function.end else None
        if following and following.start > self.function.start:
            return range(start, max(following.start, start))
        return range(start, end if start == self.function.end or self._is_alignment(end) else start)

    def _is_filler(self, index: int) -> bool:
        """Say whether this is a no-op that nothing jumps to. `is_jump_target` supposes a jump to a function's end."""
        address = self.starts[index]
        if self.flows[index] != Flow.PADDING or address in self._targets:
            return False
        return not (self._is_entered_from_outside if address == self.function.end else self.is_jump_target)(address)

    def _is_alignment(self, end: int) -> bool:
        """Say whether no-ops within a function are dead. A case of a switch, or a handler, may begin with some."""
        may_be_entered = self._has_indirect_jump or has_landing_pads(self._binary, self.function)
        return end % _SMALLEST_ALIGNMENT == 0 and self.is_jump_target(end) and not may_be_entered

    def is_reached(self, index: int) -> bool:
        """Say whether there is a way to the instruction from the start of the function."""
        is_straight = self.starts[index] < self.function.end and self._ends_flow.find(1, 0, index) < 0
        return is_straight or bool(self._reached[index])

    def is_code(self, index: int) -> bool:
        """Say whether this is surely no data. It may be in a hidden part, as of a switch, or in a cold one."""
        if self.is_reached(index):
            return True
        if self.starts[index] >= self.function.end or not self.is_whole:
            return False
        block = self.starts[self._ends_flow.rfind(1, 0, index) + 1]
        return self._has_hidden_edges or self._is_entered_from_outside(block)

    @cached_property
    def is_whole(self) -> bool:
        """Say whether all of the function decodes, as a compiler's does. One in assembly may hold data."""
        end = bisect_left(self.starts, self.function.end)
        return self.function.end in self.starts[end : end + 1] and Flow.INVALID not in self.flows[:end]

    @cached_property
    def _has_hidden_edges(self) -> bool:
        """Say whether a jump table, or the unwinder after a call, may lead to code that no branch does."""
        return not {Flow.INDIRECT_JUMP, Flow.CALL}.isdisjoint(compress(self.flows, self._reached))

    @cached_property
    def _reached(self) -> bytearray:
        return self.reached_from(self.function.start)

    def reached_from(self, address: int) -> bytearray:
        """Return 1 for each instruction that can be reached. Only reached branches count, as data decodes to some."""
        # 1 where a run must end: at a turn, or just before code that has been reached already.
        ends, reached = bytearray(self._ends_flow), bytearray(len(self.flows))
        last = bisect_left(self.starts, self.function.end) - 1
        if last >= 0 and self.starts[last + 1 : last + 2] == [self.function.end] and self.flows[last] == Flow.CALL:
            ends[last] = 1  # A call that ends a function does not return.
        aimed, targets = list(self._aims), list(self._aims.values())
        pending = [address]
        for first in map(self.index_at, pending):
            if first is not None and not reached[first]:
                run = range(first, ends.find(1, first) + 1 or len(ends))
                reached[run.start : run.stop] = b"\1" * len(run)
                ends[first - 1] = 1  # For the first run that is the last instruction, which ends any run.
                pending += targets[bisect_left(aimed, run.start) : bisect_left(aimed, run.stop)]
        return reached


@lru_cache(4096)
def _effect(instruction: bytes) -> Effect:
    return cpu.instructions.effect(instruction, 0)


def _may_refer(binary: Binary, end: int, address: int) -> bool:
    """Say whether the bytes before `end`, which read as a reference, may be one. Only a known function can deny it.

    So can the few instructions that follow one, which is where the C runtime's nameless functions stand.
    """
    function = function_around(binary, end - 1)
    if function is None or function.end > function.start + _LARGEST_SEARCHED or end > function.end + _NAMELESS:
        return True
    listing = _listing_of(binary, function) if end <= function.end else Listing(binary, function, end)
    index = listing.index_at(end)
    is_sure = listing.is_whole and Flow.INVALID not in listing.flows[: bisect_left(listing.starts, end)]
    return not is_sure or (index is not None and listing.refers_to(index - 1, address))


def _listing_of(binary: Binary, function: Function) -> Listing:
    """Return a function's listing. The binary keeps the last few, so pass a weak proxy, or it is never closed."""
    recent = _recent_listings(binary)
    if function not in recent:
        if len(recent) >= _MOST_RECENT:
            del recent[next(iter(recent))]
        recent[function] = Listing(binary, function, function.start)
    return recent[function]


@per_binary
def _recent_listings(binary: Binary) -> dict[Function, Listing]:
    return {}


def listing_around(binary: Binary, address: int) -> Listing | None:
    """Return the listing of a known function whose decoding arrives exactly at this address, if there is one."""
    function = function_around(binary, address)
    if function is None or address - function.start > _LARGEST_FUNCTION:
        return None
    if address - function.start > _SMALL_FUNCTION and function not in _recent_listings(binary):
        code = binary.elf.read(function.start, address - function.start + cpu.longest_instruction)
        if not cpu.instructions.starts_instruction(code, address - function.start):  # That is quicker than a listing.
            return None
    listing = _listing_of(binary, function) if address < function.end else Listing(binary, function, address)
    return listing if listing.index_at(address) is not None else None


def listings_near(listing: Listing, binary: Binary, address: int) -> Iterator[Listing]:
    """Yield this listing, and then those of the functions that a short jump from the address may reach."""
    yield listing
    own = listing.function
    for start, step in ((own.start - 1, -1), (own.end + 15, 16)):
        while abs(start - address) < _BEYOND and (other := function_around(binary, start)):
            if other != own and other.end - other.start < _LARGEST_NEIGHBOUR:
                yield _listing_of(binary, other)
            start = other.start - 1 if step < 0 else max(other.end - 1, start) + step


def sole_successors(binary: Binary, address: int) -> list[int]:
    """Return the instructions that surely follow this one in its function, and can be reached only through it."""
    listing = listing_around(weakref.proxy(binary), address)
    steps = listing.slide(listing.index_at(address) or 0, frozenset(), stops_at_targets=True) if listing else ()
    return [listing.starts[index] for index, _ in steps if listing and address < listing.function.end][1:]
