"""Deciding, once for each file, which instructions become jumps to stubs. Addresses are as nm prints them.

On x86-64 a jump takes five bytes. The choices, from the safest on, are: an instruction that is long enough; a short
jump to an *island*, which is a long jump in dead bytes nearby; and a *run* of instructions that are displaced together.
Where no padding is near, a *donor* makes dead bytes: it is a run that is displaced only for its room.
"""

import enum
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter

from c2sys.arch import cpu, syscall_numbers
from c2sys.arch.code import Flow
from c2sys.base.debug import log
from c2sys.engines.code.listing import Listing, Spot, listing_around, listings_near
from c2sys.engines.core.probes import ProbeSpec
from c2sys.engines.inline.agent import layout
from c2sys.engines.inline.patching.scan import EXIT, Scan, Sources, SyscallSite, scan
from c2sys.linux.memory import PAGE_SIZE
from c2sys.lookup.functions import Function, has_text_relocations
from c2sys.symbols.binary import Binary, per_binary
from c2sys.tracee.jobs import Steps, finish

_LONG = cpu.instructions.jump_length
_SHORT = len(cpu.instructions.short_jump(0, 0) or b"") or _LONG
_SHORT_REACH = 128
LONGEST_RUN = 28
# How much of a function's start a mocking library overwrites.
_MOCKED = 16
# How far before its exit a thread may have given up its stack.
_LAST_STEPS = 48
_MOST_STEPS = 16
# No patch, with its island and its donor, reaches half as far.
_NEAR = 1024
# These syscalls decide whether the agent may make any of its own, and whether a child will have a tracer.
_WATCHED_NAMES = ("prctl", "seccomp", "clone", "clone3", "setrlimit", "prlimit64", "mlockall")
_WATCHED = frozenset(syscall_numbers.NUMBERS[name] for name in _WATCHED_NAMES)


class Method(enum.IntEnum):
    """Says how a patch leads to its stub."""

    JUMP = 0
    SHORT_JUMP = 1
    BREAKPOINT = 2


@dataclass(eq=False, slots=True)
class Patch:
    """Describes instructions that are to be replaced. Their stub calls the agent, runs them, and jumps back."""

    address: int
    method: Method
    # The bytes that it takes, with any padding; and where in them each instruction starts.
    original: bytes
    starts: tuple[int, ...]
    # Where a short jump leads, what stands there until then, and the donor that has made the room, if any.
    island: int = 0
    under_island: bytes = b""
    donor: "Patch | None" = None
    # Every instruction after the first leaves a trap at its start, so a thread that gets there can be sent on.
    is_guarded: bool = True
    # What it has to do with syscalls, as in `struct stub`.
    flags: int = 0
    before_distance: int = 0
    after_distance: int = 0
    return_offset: int = 0
    sources: Sources = (None,) * layout.SOURCES

    @property
    def end(self) -> int:
        return self.address + len(self.original)

    def inside(self, bias: int) -> range:
        """Return the addresses of its instructions after the first."""
        return range(bias + self.address + 1, bias + self.address + self.starts[-1] + 1)


class Plan:
    """Decides the patches of one file, for every process that maps it. A process takes only those that it needs."""

    def __init__(self, binary: Binary) -> None:
        self._binary: Binary = weakref.proxy(binary)  # The binary keeps its plan.
        self._patches: dict[int, Patch] = {}
        # Bytes that a patch has taken, or that the loader rewrites.
        self._taken: set[int] = set()
        self._by_spec: dict[ProbeSpec, tuple[Patch, int] | None] = {}
        # Where threads run that have no stack, and so could not call the agent.
        self._stackless: list[range] = []
        self._steps = self._plan_syscalls()
        self.is_relocated = has_text_relocations(binary.elf)
        if self.is_relocated:
            self._taken.update(at + byte for at, *_ in binary.elf.relocations() for byte in range(8))
        # The patches for all its syscalls, and for those that must be seen even in a process with nothing to count.
        self.for_syscalls: tuple[Patch, ...] = ()
        self.for_watched: tuple[Patch, ...] = ()
        # The end of each syscall instruction that has its probes, with the probe before it; and whether any lacks them.
        self.syscall_ends: dict[int, int] = {}
        self.is_doubtful = False
        self.is_ready = False

    def prepare(self) -> Steps:
        """Plan the probes at its syscalls, which come before any other, a little at a time."""
        for _ in self._steps:  # `yield from` would close the steps, if its caller gave up.
            yield

    def _plan_syscalls(self) -> Steps:
        found = Scan([], [])
        yield from scan(self._binary, found)
        self._stackless = [range(site.end, site.stackless_exit + 1) for site in found.sites if site.stackless_exit]
        exits = [site for site in found.sites if site.number == EXIT]
        self._stackless += [range(site.end - _LAST_STEPS, site.end) for site in exits]
        every: dict[Patch, bool] = {}
        for site in sorted(found.sites, key=lambda site: not site.is_easy):
            yield
            patches = self._plan_syscall(site)
            self.is_doubtful |= not patches
            every |= {patch: every.get(patch) or site.number in (None, *_WATCHED) for patch in patches}
        self.is_doubtful |= bool(found.doubtful) or self._binary.elf.has_writable_code
        self.for_syscalls = tuple(every)
        self.for_watched = tuple(patch for patch in every if every[patch])
        self.is_ready = True
        log("%s: %d syscalls, %d doubtful", self._binary.path, len(found.sites), len(found.doubtful))

    def _plan_syscall(self, site: SyscallSite) -> list[Patch]:
        """Return the patches that a syscall needs, or none if it cannot have them."""
        after = self._first_of([each.spot for each in site.afters], layout.AFTER_SYSCALL, site.return_offset is None)
        before = self._first_of([each.spot for each in site.befores], layout.BEFORE_SYSCALL)
        if not before or not (after or site.stackless_exit or site.is_final or site.return_offset is not None):
            return []
        patch = before[1]
        patch.flags |= layout.BEFORE_SYSCALL | layout.IS_32_BIT * site.is_32_bit
        patch.before_distance = site.end - patch.address
        patch.sources = site.befores[before[0]].sources
        if site.stackless_exit:
            patch.flags |= layout.UNMAPS_STACK
            return [patch]
        self.syscall_ends[site.end] = patch.address
        if after:
            after[1].flags |= layout.AFTER_SYSCALL | layout.IS_JUMP_TARGET * site.afters[after[0]].is_jump_target
            after[1].after_distance = after[1].address - site.end
            return [patch, after[1]]
        if site.return_offset is not None:
            patch.flags |= layout.ENDS_IN_CALLER
            patch.return_offset = site.return_offset
        return [patch]

    def patch_for_spec(self, spec: ProbeSpec) -> tuple[Patch, int] | None:
        """Return the patch that stands for an address, and how much the stack has grown by there."""
        if spec not in self._by_spec:
            if not self.is_ready and self._is_near_syscall(spec.address):
                finish(self.prepare())
            listing = self._listing_at(spec.address)
            steps = list(listing.slide(listing.index_at(spec.address) or 0, spec.kept, stops_at_targets=spec.is_start))
            steps = steps[:1] if spec.is_start and spec.address >= listing.function.end else steps
            found = self._first_of([listing.spot(index) for index, _ in steps], 0)
            self._by_spec[spec] = found and (found[1], steps[found[0]][1])
        return self._by_spec[spec]

    def _is_near_syscall(self, address: int) -> bool:
        """Say whether a patch here might take bytes that a syscall's probes need."""
        code = self._binary.elf.read_file(max((self._binary.elf.offset_of(address) or 0) - _NEAR, 0), 2 * _NEAR)
        return any(each and each in code for each in (cpu.syscall_instruction, cpu.compat_syscall_instruction))

    def is_dead_end(self, address: int) -> bool:
        """Say whether only padding, or an instruction that faults, follows the call that would return here."""
        listing = self._listing_at(address)
        first = listing.index_at(address) or 0
        if address == listing.function.end > listing.function.start and listing.flows[first] == Flow.PADDING:
            return True
        last = first + listing.code_of(first).startswith(cpu.instructions.no_operation)
        code = listing.read(listing.starts[last], cpu.longest_instruction)
        return code.startswith((cpu.trap, *cpu.instructions.faults))

    def _listing_at(self, address: int) -> Listing:
        """Decode around an address that a thread is known to reach, which is code even where no function is known."""
        return listing_around(self._binary, address) or Listing(self._binary, Function(address, address), address)

    def _first_of(self, spots: Sequence[Spot], role: int, may_trap: bool = True) -> tuple[int, Patch] | None:
        """Patch the best spot, and return its index and patch. Order matters, so none beyond a probe is taken."""
        usable: list[tuple[int, Spot]] = []
        for index, spot in enumerate(spots):
            if patch := self._patches.get(spot.address):
                if not patch.flags & role and (patch.method is not Method.BREAKPOINT or not usable):
                    return index, patch
                break
            if not spot.is_landing_pad:  # Of all that could replace one, only a breakpoint is one itself.
                usable.append((index, spot))
            if spot.room >= _LONG and not spot.is_landing_pad and (patch := self._jump(spot, in_one_page=True)):
                return index, patch
        # A program that drops a page of its code should lose all of a patch, or none.
        for in_one_page in (True, False):
            for strategy in self._strategies:
                for index, spot in usable:
                    if patch := strategy(spot, in_one_page):
                        return index, patch
        return self._breakpoint(usable or list(enumerate(spots[:1]))) if may_trap else None

    @cached_property
    def _strategies(self) -> list[Callable[[Spot, bool], Patch | None]]:
        """List the ways to patch a spot, the safest first. Code that restartable sequences name must stay in place."""
        if _SHORT == _LONG or self._binary.elf.section("__rseq_cs"):
            return [self._jump, self._island_in_padding]
        with_islands = [self._island_in_padding, self._island_in_guarded_donor]
        return [self._jump, self._run_in_go, *with_islands, self._run, self._short_run]

    def _run_in_go(self, spot: Spot, in_one_page: bool) -> Patch | None:
        """Go dies if it preempts a goroutine in padding, and only a living tracer moves one out before that."""
        return self._run(spot, in_one_page) if self._binary.is_go(spot.address) else None

    def _jump(self, spot: Spot, in_one_page: bool) -> Patch | None:
        patch = self._cover(spot, spot.at, Method.JUMP, in_one_page) if spot.room >= _LONG else None
        return patch and self._add(patch)

    def _run(self, spot: Spot, in_one_page: bool) -> Patch | None:
        patch = self._cover(spot, self._run_from(spot, _LONG), Method.JUMP, in_one_page)
        return self._add(patch) if patch and self._may_be_unguarded(spot) else None

    def _island_in_padding(self, spot: Spot, in_one_page: bool) -> Patch | None:
        patch = self._cover(spot, spot.at, Method.SHORT_JUMP, in_one_page)
        return patch and self._by_padding(patch, spot, in_one_page)

    def _island_in_guarded_donor(self, spot: Spot, in_one_page: bool) -> Patch | None:
        patch = self._cover(spot, spot.at, Method.SHORT_JUMP, in_one_page)
        return patch and self._by_donor(patch, spot, in_one_page, is_guarded=True)

    def _short_run(self, spot: Spot, in_one_page: bool) -> Patch | None:
        patch = self._cover(spot, self._run_from(spot, _SHORT), Method.SHORT_JUMP, in_one_page)
        if patch is None or not self._may_be_unguarded(spot):
            return None
        return (
            self._by_padding(patch, spot, in_one_page)
            or self._by_donor(patch, spot, in_one_page, is_guarded=True)
            or self._by_donor(patch, spot, in_one_page, is_guarded=False)
        )

    def _breakpoint(self, spots: list[tuple[int, Spot]]) -> tuple[int, Patch] | None:
        for index, spot in spots:
            if patch := self._cover(spot, spot.at, Method.BREAKPOINT, in_one_page=False):
                log("a breakpoint stands in at %s+%#x", self._binary.path, spot.address)
                return index, self._add(patch)
        return None

    def _may_be_unguarded(self, spot: Spot) -> bool:
        """Say whether a run may start here with no traps at its later instructions.

        Go parks a goroutine at any instruction but in the check of its stack, with which a function begins. Where a
        function's start is unknown, so are its jump tables.
        """
        listing = spot.listing
        if self._binary.is_go(spot.address):
            return spot.at == 0 and listing.flows[1] == Flow.BRANCH
        if spot.address < listing.function.end or Flow.INDIRECT_JUMP not in listing.flows[spot.at :]:
            return True
        symbol = self._binary.function_at(spot.address)
        return symbol is not None and symbol.address == spot.address

    def _run_from(self, spot: Spot, shortest: int) -> int | None:
        """Return the index of the last instruction of a run that is at least so long."""
        listing, last = spot.listing, spot.at
        while listing.starts[last] + listing.spot(last).room < spot.address + shortest:
            if not _may_go_on(listing, last, may_fault=False):
                return None
            last += 1
        return last

    def _cover(self, spot: Spot, last: int | None, method: Method, in_one_page: bool) -> Patch | None:
        """Make a patch for the instructions from the spot to `last`, if their bytes are free and they can be moved."""
        if last is None:
            return None
        listing = spot.listing
        needed = (_LONG, _SHORT, len(cpu.trap))[method]
        length = max(listing.starts[last + 1] - spot.address, needed)
        if length > listing.starts[last] + listing.spot(last).room - spot.address or length > LONGEST_RUN:
            return None
        is_in_page = _share_page(spot.address, spot.address + length - 1)
        if not self._is_free(spot.address, length) or (in_one_page and not is_in_page):
            return None
        indexes = range(spot.at, last + 1)
        if not all(cpu.instructions.displace(listing.code_of(at), listing.starts[at]) for at in indexes):
            return None
        starts = tuple(listing.starts[at] - spot.address for at in indexes)
        return Patch(spot.address, method, listing.read(spot.address, length), starts, is_guarded=len(starts) == 1)

    def _by_padding(self, patch: Patch, spot: Spot, in_one_page: bool) -> Patch | None:
        for listing in listings_near(spot.listing, self._binary, spot.address) if _SHORT < _LONG else ():
            for padding in listing.paddings(spot.address, 2 * _SHORT_REACH):
                for island in range(padding.start, padding.stop - _LONG + 1, _LONG):
                    if _reaches_island(patch, island, in_one_page) and self._is_free(island, _LONG):
                        self._taken.update(range(island, island + _LONG))
                        patch.island, patch.under_island = island, listing.read(island, _LONG)
                        return self._add(patch)
        return None

    def _by_donor(self, patch: Patch, spot: Spot, in_one_page: bool, is_guarded: bool) -> Patch | None:
        make_donor, shortest = (self._guarded_donor, _LONG) if is_guarded else (self._unguarded_donor, 1)
        for candidate in self._donor_candidates(spot, shortest):
            donor, island = make_donor(candidate, in_one_page) or (None, 0)
            is_apart = donor and (donor.end <= patch.address or patch.end <= donor.address)
            if donor and is_apart and _reaches_island(patch, island, in_one_page):
                patch.island, patch.under_island = island, cpu.trap * _LONG
                patch.donor = self._add(donor)
                return self._add(patch)
        return None

    def _donor_candidates(self, spot: Spot, shortest: int) -> Iterator[Spot]:
        """Yield instructions of at least this length: the nearest first, but the starts of functions last."""
        near = [
            (listing.starts[at] - listing.function.start < _MOCKED, abs(listing.starts[at] - spot.address), at, listing)
            for listing in listings_near(spot.listing, self._binary, spot.address)
            for at in listing.indexes_near(spot.address, _SHORT_REACH)
            if listing.flows[at] == Flow.NEXT and listing.starts[at + 1] - listing.starts[at] >= shortest
        ]
        for *_, at, listing in sorted(near, key=itemgetter(0, 1)):
            each = listing.spot(at)
            is_code = listing.is_code(at) or (listing is spot.listing and _is_on_the_way(at, spot))
            if is_code and not each.is_landing_pad and not any(each.address in code for code in self._stackless):
                yield each

    def _guarded_donor(self, spot: Spot, in_one_page: bool) -> tuple[Patch, int] | None:
        """Make a donor whose jump and island each lie within one instruction, leaving all other starts for traps."""
        listing, last = spot.listing, spot.at
        island = spot.address + _LONG
        while listing.starts[last + 1] - island < _LONG:
            if not _may_go_on(listing, last, may_fault=True) or island - spot.address > LONGEST_RUN:
                return None
            last += 1
            island = listing.starts[last] + len(cpu.trap)
        donor = self._cover(spot, last, Method.JUMP, in_one_page)
        if donor:
            donor.is_guarded = True
        return (donor, island) if donor else None

    def _unguarded_donor(self, spot: Spot, in_one_page: bool) -> tuple[Patch, int] | None:
        donor = self._cover(spot, self._run_from(spot, 2 * _LONG), Method.JUMP, in_one_page)
        is_usable = donor and len(donor.original) >= 2 * _LONG and self._may_be_unguarded(spot)
        return (donor, spot.address + _LONG) if donor and is_usable else None

    def _is_free(self, start: int, length: int) -> bool:
        return self._taken.isdisjoint(range(start, start + length))

    def _add(self, patch: Patch) -> Patch:
        self._patches[patch.address] = patch
        self._taken.update(range(patch.address, patch.end))
        return patch


@per_binary
def plan_of(binary: Binary) -> Plan:
    return Plan(binary)


def patch_for(address: int, code: bytes) -> Patch | None:
    """Make a patch for code that a program has rewritten, and of which only the first instruction is known."""
    displaced = None if code.startswith((cpu.trap, cpu.uprobe_trap)) else cpu.instructions.displace(code, address)
    if displaced is None:
        return None
    method = Method.JUMP if displaced.length >= _LONG else Method.BREAKPOINT
    return Patch(address, method, code[: displaced.length], (0,))


def _may_go_on(listing: Listing, index: int, may_fault: bool) -> bool:
    """Say whether the next instruction is reached only from this one, and may be displaced with it.

    The handler of a fault must see the true address, and can be let return there only if a trap stands there.
    """
    if listing.flows[index] > Flow.PADDING or index + 2 >= len(listing.flows):
        return False
    # An exception may come in at what follows the no-ops that align it.
    is_aligned = listing.flows[index] == Flow.PADDING and listing.flows[index - 1] > Flow.BRANCH
    may_join = not is_aligned and cpu.instructions.may_join_run(listing.code_of(index + 1), may_fault)
    return may_join and not listing.is_jump_target(listing.starts[index + 1])


def _is_on_the_way(index: int, spot: Spot) -> bool:
    """Say whether an instruction is reached from one that is known to run, or falls through to it in a few steps."""
    listing = spot.listing
    if 0 < spot.at - index <= _MOST_STEPS and max(listing.flows[index : spot.at]) <= Flow.BRANCH:
        return True
    return bool(listing.reached_from(spot.address)[index])


def _reaches_island(patch: Patch, island: int, in_one_page: bool) -> bool:
    is_in_page = _share_page(patch.address, island) and _share_page(patch.address, island + _LONG - 1)
    return cpu.instructions.short_jump(patch.address, island) is not None and (is_in_page or not in_one_page)


def _share_page(first: int, second: int) -> bool:
    return first // PAGE_SIZE == second // PAGE_SIZE
