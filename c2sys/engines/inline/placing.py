"""Choosing, for each thing that must be probed, which instruction to patch and how."""

import struct
from collections.abc import Sequence

from c2sys.arch import cpu
from c2sys.base.debug import log
from c2sys.engines.core.probes import Point, Wish
from c2sys.engines.inline import layout
from c2sys.engines.inline.layout import Stub
from c2sys.engines.inline.listing import Listing, Spot, listing_around
from c2sys.engines.inline.patches import Method, Patch, Patches
from c2sys.engines.inline.scan import SyscallSite
from c2sys.engines.sliding import before_any_way_in
from c2sys.symbols.binary import Binary
from c2sys.symbols.modules import Module

_FLAGS, _SOURCES = Stub.flags.offset, Stub.number.offset
_BEFORE_DISTANCE, _AFTER_DISTANCE = Stub.before_distance.offset, Stub.after_distance.offset
_WORD = struct.Struct("I")
# Each method, and whether it must keep to one page. A program that drops a page then loses all of a patch or none.
_JUMPS = [(method, in_one_page) for in_one_page in (True, False) for method in Method if method is not Method.TRAP]
_ONLY_TRAP = [(Method.TRAP, False)]
_ALL_METHODS = _JUMPS + _ONLY_TRAP


class Placer:
    """Tries each way of jumping at each instruction that would do, before it settles for a breakpoint."""

    def __init__(self, patches: Patches) -> None:
        self._patches = patches
        self._listing: tuple[Binary, Listing] | None = None
        self._flags: dict[int, int] = {}
        # The end of each syscall instruction that has its probes.
        self.syscall_ends: set[int] = set()

    def forked(self, patches: Patches) -> "Placer":
        child = Placer(patches)
        child._flags, child.syscall_ends = dict(self._flags), set(self.syscall_ends)
        return child

    def forget(self, module: Module) -> None:
        self._flags = {address: flags for address, flags in self._flags.items() if address not in module}
        self.syscall_ends = {address for address in self.syscall_ends if address not in module}
        self._listing = None

    def place_syscall(self, site: SyscallSite, module: Module) -> bool:
        """The probe after it goes first, since a pun before it would otherwise claim those bytes."""
        methods = _ALL_METHODS if site.return_offset is None else _JUMPS
        after = self._first_of([each.spot for each in site.afters], module, layout.AFTER_SYSCALL, methods)
        before = self._first_of([each.spot for each in site.befores], module, layout.BEFORE_SYSCALL)
        if before and site.stackless_exit:
            self._add_flags(before[1], layout.UNMAPS_STACK)
            self._describe_before(site, *before, module)
            return True
        if before is None:
            return False
        if after:
            self._describe_after(site, *after, module)
        elif site.return_offset is not None:
            self._add_flags(before[1], layout.ENDS_IN_CALLER | site.return_offset << layout.RETURN_OFFSET_SHIFT)
        elif not site.is_final:
            return False
        self._describe_before(site, *before, module)
        self.syscall_ends.add(module.bias + site.end)
        return True

    def _describe_before(self, site: SyscallSite, index: int, patch: Patch, module: Module) -> None:
        self._add_flags(patch, layout.BEFORE_SYSCALL | layout.IS_32_BIT * site.is_32_bit)
        self._patches.describe(patch, _BEFORE_DISTANCE, _WORD.pack(module.bias + site.end - patch.address))
        number, first, third = site.befores[index].sources
        self._patches.describe(patch, _SOURCES, struct.pack("6I", *number, *first, *third))

    def _describe_after(self, site: SyscallSite, index: int, patch: Patch, module: Module) -> None:
        self._add_flags(patch, layout.AFTER_SYSCALL | layout.HAS_OTHER_WAY_IN * site.afters[index].has_other_way_in)
        self._patches.describe(patch, _AFTER_DISTANCE, _WORD.pack(patch.address - module.bias - site.end))

    def _add_flags(self, patch: Patch, flags: int) -> None:
        flags = self._flags[patch.address] = self._flags.get(patch.address, 0) | flags
        self._patches.describe(patch, _FLAGS, _WORD.pack(flags))

    def place_wish(self, wish: Wish, module: Module) -> Point | None:
        address, binary = wish.address - module.bias, module.binary
        listing = self._listing_for(binary, address)
        if listing:
            steps = list(listing.slide(listing.index_at(address) or 0, wish.kept, stops_at_targets=wish.is_start))
            spots, growths = [listing.spot(index) for index, _ in steps], [growth for _, growth in steps]
        else:  # A thread is known to come here, so it is an instruction; but nothing is known of its neighbours.
            code = binary.elf.read(address, cpu.longest_instruction + cpu.instructions.jump_length)
            length = cpu.instructions.decode(code, address)[0].length
            spots, growths = [Spot(address, code, length, length)], [0]
        found = self._first_of(_for_a_start(spots, binary) if wish.is_start else spots, module, 0)
        return found and Point(found[1].address, growths[found[0]])

    def _first_of(
        self, spots: Sequence[Spot], module: Module, role: int, methods: Sequence[tuple[Method, bool]] = _ALL_METHODS
    ) -> tuple[int, Patch] | None:
        """The index of the spot that gets the probe. None lies beyond a probe that is there already: order matters."""
        usable: list[tuple[int, Spot]] = []
        for index, spot in enumerate(spots):
            if patch := self._patches.by_address.get(module.bias + spot.address):
                if not self._flags.get(patch.address, 0) & role and (patch.method is not Method.TRAP or not usable):
                    return index, patch
                break
            if len(spots) == 1 or not cpu.instructions.is_landing_pad(spot.code):
                usable.append((index, spot))
        # Of all that could replace a landing pad, only a breakpoint is one itself.
        is_pad = len(spots) == 1 and cpu.instructions.is_landing_pad(spots[0].code)
        for method, in_one_page in _ONLY_TRAP if is_pad else methods:
            for index, spot in usable:
                if patch := self._patches.plan(spot, module, method, in_one_page):
                    if method is Method.TRAP:
                        log("a breakpoint stands in at %s+%#x", module.name, spot.address)
                    return index, patch
        return None

    def _listing_for(self, binary: Binary, address: int) -> Listing | None:
        if self._listing and self._listing[0] is binary:
            last = self._listing[1]
            if address < last.function.end and last.index_at(address) is not None:
                return last
        listing = listing_around(binary, address)
        self._listing = (binary, listing) if listing else None
        return listing


def _for_a_start(spots: list[Spot], binary: Binary) -> list[Spot]:
    """Every arrival there counts as a call. It need slide no further than the first spot that can hold a jump."""
    for index, spot in enumerate(spots):
        if spot.room >= cpu.instructions.jump_length and not cpu.instructions.is_landing_pad(spot.code):
            spots = spots[: index + 1]
            break
    return spots[: 1 + before_any_way_in(binary, spots[0].address, [spot.address for spot in spots[1:]])]
