"""Finding a binary's syscall instructions, and the places before and after each at which a probe can see it.

The instruction itself stays where it is if at all possible. A sleeping thread is then never in a stub.

A stub needs a stack, so no probe may come after a thread has given up its own, just before it exits. musl unmaps the
stack of a detached thread. Go stores a flag, upon which another thread may free it.
"""

import re
from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

from c2sys.arch import cpu, syscall_numbers
from c2sys.arch.code import Effect, Flow, Origin
from c2sys.base.words import signed
from c2sys.engines.code import jump_targets
from c2sys.engines.code.listing import Listing, Spot, listing_around
from c2sys.lookup.functions import code_pieces, function_around, is_described
from c2sys.symbols.binary import Binary, per_binary

_LONGEST_WAY_BACK, _LONGEST_WAY_ON = 10, 12
_PLAUSIBLE_NUMBERS = 1024
_LARGEST_FRAME = 1 << 16
_RESULT = frozenset({cpu.result})
EXIT = syscall_numbers.NUMBERS["exit"]

# Where the syscall's number is to be found, and then each of its arguments. None where that is not known.
Sources = tuple[Origin | None, ...]
_SIGRETURN, _EXIT, _MUNMAP = (
    Origin(None, syscall_numbers.NUMBERS[name]) for name in ("rt_sigreturn", "exit", "munmap")
)
_IN_PLACE: Sources = tuple(map(Origin, (cpu.syscall_number, *cpu.syscall_arguments)))


class Before(NamedTuple):
    """Is a place from which the code runs straight to the syscall, with where its number and arguments are."""

    spot: Spot
    sources: Sources


class After(NamedTuple):
    """Is a place that the code reaches straight from the syscall, with the result still in its register."""

    spot: Spot
    is_jump_target: bool


class SyscallSite(NamedTuple):
    """Describes a syscall instruction. Its places come nearest first, up to the first that can hold a whole jump."""

    end: int
    is_32_bit: bool
    befores: list[Before]
    afters: list[After]
    # Both its probes can be plain jumps, which take no bytes that another probe may need.
    is_easy: bool
    # It is the munmap of a thread's own stack, and the exit at this address follows. It has no places after it.
    stackless_exit: int = 0
    # An instruction that only faults comes next, so it needs no probe after it.
    is_final: bool = False
    # If the function returns its result at once: how far above sp the return address is, at the places before it.
    return_offset: int | None = None

    @property
    def number(self) -> int | None:
        """Return the syscall's number, if the code always makes the same one here."""
        numbers = [before.sources[0] for before in self.befores]
        constants = [number.offset for number in numbers if number and number.register is None]
        return constants[0] if constants and not self.is_32_bit else None


class Scan(NamedTuple):
    """Holds what has been found in a binary."""

    sites: list[SyscallSite]
    # Bytes that look like a syscall but may be data, and therefore must not be changed.
    doubtful: list[int]


def scan(binary: Binary, found: Scan) -> Iterator[None]:
    """Fill `found` with the binary's syscall instructions, a little at a time."""
    listing = None
    trusts_sweep = not is_described(binary)
    for address in (yield from _candidates(binary)):
        yield
        if found.sites and found.sites[-1].stackless_exit == address:
            continue
        if not (listing and listing.function.start <= address < listing.function.end):
            listing = listing_around(binary, address)
        index = listing.index_at(address) if listing else None
        if listing and index is not None and listing.flows[index] == Flow.SYSCALL:
            if any(address in section for section in _own_sections(binary)):
                found.doubtful.append(address)
                continue
            yield from () if found.sites else jump_targets.search_ahead(binary)
            _consider(listing, index, trusts_sweep, found)
        elif not listing and not _is_in_function(binary, address) and _may_be_code(binary, address):
            found.doubtful.append(address)


def _candidates(binary: Binary) -> Generator[None, None, list[int]]:
    """Find all bytes that read as a syscall, but for a handler's sigreturn, which unwinders know by its bytes."""
    addresses, sigreturns = set[int](), set[int]()
    for start, code in code_pieces(binary):
        yield
        for pattern in filter(None, (cpu.syscall_instruction, cpu.compat_syscall_instruction)):
            for match in re.finditer(re.escape(pattern), code):
                found = sigreturns if code.endswith(cpu.sigreturn_code, 0, match.end()) else addresses
                found.add(start + match.start())
    return sorted(address for address in addresses - sigreturns if address % len(cpu.trap) == 0)


def _consider(listing: Listing, index: int, trusts_sweep: bool, found: Scan) -> None:
    is_32_bit = not listing.code_of(index).startswith(cpu.syscall_instruction)
    befores = list(_befores(listing, index))
    if not is_32_bit and any(before.sources[0] == _SIGRETURN for before in befores):
        return
    if (
        listing.is_reached(index)
        or (trusts_sweep and _decodes_up_to(listing, index))
        or (not is_32_bit and listing.is_code(index))
    ):
        _add_site(listing, index, is_32_bit, befores, found)
    elif _is_plausible(listing, index) or _decodes_up_to(listing, index):
        found.doubtful.append(listing.starts[index])


def _add_site(listing: Listing, index: int, is_32_bit: bool, befores: list[Before], found: Scan) -> None:
    numbers = [] if is_32_bit else [before.sources[0] for before in befores]
    end = listing.starts[index + 1]
    if _MUNMAP in numbers and (last := _exit_after(listing, index)):
        # The tracer follows both syscalls, and counts only those that are in their own place: not the last resort.
        found.sites.append(SyscallSite(end, False, befores[:-1], [], _has_room(befores[:-1]), listing.starts[last]))
        if any(map(listing.is_jump_target, listing.starts[index + 1 : last + 1])):
            found.doubtful.append(listing.starts[last])
        return
    if _EXIT in numbers:
        befores = _befores_exit(listing, index)
    if listing.code_of(index + 1).startswith(cpu.instructions.faults):
        found.sites.append(SyscallSite(end, is_32_bit, befores, [], _has_room(befores), is_final=True))
        return
    afters = list(_afters(listing, index))
    is_easy = _has_room(befores) and _has_room(afters)
    offset = None if is_easy else _return_offset(listing, index, befores)
    found.sites.append(SyscallSite(end, is_32_bit, befores, afters, is_easy, return_offset=offset))


def _exit_after(listing: Listing, munmap: int) -> int | None:
    """Return the index of an exit that follows this munmap with no call or return between."""
    following = listing.flows.find(Flow.SYSCALL, munmap + 1, munmap + _LONGEST_WAY_ON)
    between = range(munmap + 1, following)
    if any(listing.flows[at] not in (Flow.NEXT, Flow.PADDING, Flow.BRANCH) for at in between):
        return None
    return following if any(listing.effect(at).constant == EXIT for at in between) else None


def _return_offset(listing: Listing, index: int, befores: list[Before]) -> int | None:
    steps = list(listing.slide(index + 1, _RESULT, stops_at_targets=False))
    if not steps or not listing.code_of(steps[-1][0]).startswith(cpu.instructions.stack_returns):
        return None
    first = min((before.spot.at for before in befores), default=index)
    keeps_sp = all(listing.effect(at).stack_growth == 0 for at in range(first, index))
    # The return address is read before the syscall, so it must be in its place by then.
    return -steps[-1][1] if keeps_sp and all(-_LARGEST_FRAME < growth <= 0 for _, growth in steps) else None


def _has_room(places: Sequence[Before | After]) -> bool:
    return any(place.spot.room >= cpu.instructions.jump_length for place in places)


def _decodes_up_to(listing: Listing, index: int) -> bool:
    return Flow.INVALID not in listing.flows[:index]


def _walk_back(listing: Listing, index: int) -> Iterator[tuple[int, Sources]]:
    """Yield each instruction from which the syscall surely follows, with the sources of its values before it."""
    number, *arguments = _IN_PLACE
    for at in range(index - 1, max(index - _LONGEST_WAY_BACK, 0) - 1, -1):
        if listing.flows[at] > Flow.PADDING or listing.is_jump_target(listing.starts[at + 1]):
            return
        effect = listing.effect(at)
        if number and number.register in effect.written:
            if effect.constant is None and effect.source is None:
                return
            number = Origin(effect.source, signed(effect.constant or 0, 32))
        arguments = [each and _before(each, effect, listing.starts[at + 1] - listing.starts[at]) for each in arguments]
        yield at, (number, *arguments)


def _before(value: Origin, effect: Effect, length: int) -> Origin | None:
    """Say where a value comes from before an instruction of this length, given where it does after that."""
    if value.is_loaded and effect.may_store:
        return None
    if value.register == cpu.pc:
        return value._replace(offset=value.offset + length)
    origin = effect.origin
    if value.register not in effect.written:
        return value
    if origin and not (origin.is_loaded or origin.is_half):
        return value._replace(register=origin.register, offset=origin.offset + value.offset)
    if origin and not (value.is_loaded or value.offset):
        return origin._replace(is_half=True, is_signed=value.is_signed) if value.is_half else origin
    return None


def _places_before(listing: Listing, index: int, last: int) -> Iterator[Before]:
    """Yield the places before a syscall that can take a probe, up to the instruction `last`."""
    places = (Before(listing.spot(at), sources) for at, sources in _walk_back(listing, index) if at <= last)
    return (place for place in places if not place.spot.is_landing_pad)


def _befores(listing: Listing, index: int) -> Iterator[Before]:
    """Yield the places for the probe before a syscall. The last resort is the syscall itself."""
    for before in _places_before(listing, index, last=index):
        yield before
        if _has_room([before]):
            break
    yield Before(listing.spot(index), _IN_PLACE)


def _befores_exit(listing: Listing, index: int) -> list[Before]:
    """Return the places at which the thread surely still has its stack: up to the first that may touch memory."""
    first = min(at for at, _ in _walk_back(listing, index))
    last = next((at for at in range(first, index) if listing.effect(at).stack_growth is None), index)
    return list(_befores(listing, index) if last == index else _places_before(listing, index, last))


def _afters(listing: Listing, index: int) -> Iterator[After]:
    is_jump_target = False
    for at, _ in listing.slide(index + 1, _RESULT, stops_at_targets=False):
        spot = listing.spot(at)
        is_jump_target |= listing.is_jump_target(spot.address)
        yield After(spot, is_jump_target)
        if spot.room >= cpu.instructions.jump_length:
            return


def _is_plausible(listing: Listing, index: int) -> bool:
    """Say whether the code before this syscall loads its number, as data seldom seems to."""
    for at in range(index - 1, max(index - _LONGEST_WAY_BACK, 0) - 1, -1):
        if listing.flows[at] > Flow.PADDING:
            return False
        effect = listing.effect(at)
        if cpu.syscall_number in effect.written:
            return effect.source is not None or (effect.constant is not None and effect.constant < _PLAUSIBLE_NUMBERS)
    return False


@per_binary
def _own_sections(binary: Binary) -> list[range]:
    """Return the sections that the program has named to find their bounds, and may copy. A copied jump goes astray."""
    named = [each for each in binary.elf.sections if each.name.isidentifier() and not each.name.startswith("__libc")]
    return [range(each.address, each.address + each.size) for each in named if each.address]


def _is_in_function(binary: Binary, address: int) -> bool:
    function = function_around(binary, address)
    return function is not None and address < function.end


def _may_be_code(binary: Binary, address: int) -> bool:
    """Say whether bytes outside any known function may be a syscall, by decoding from each earlier byte."""
    from_before = binary.elf.read(address - 32, 32 + cpu.longest_instruction)
    for start in range(0, 32, len(cpu.trap)):
        effect = cpu.instructions.effect(from_before[start:], 0)
        is_number = cpu.syscall_number in effect.written and 0 < (effect.constant or 0) < _PLAUSIBLE_NUMBERS
        if is_number and cpu.instructions.starts_instruction(from_before[start:], 32 - start):
            return True
    return False
