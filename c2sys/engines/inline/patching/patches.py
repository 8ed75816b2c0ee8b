"""The patches that one address space has, and writing and removing them while its threads run."""

from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter

from c2sys.arch import cpu
from c2sys.engines.code.writing import Change, Page, by_page, replace_instructions
from c2sys.engines.inline.agent.image import Agent
from c2sys.engines.inline.agent.layout import STUB_SIZE, Stub
from c2sys.engines.inline.patching import stubs
from c2sys.engines.inline.patching.areas import Areas
from c2sys.engines.inline.patching.plan import LONGEST_RUN, Method, Patch, plan_of
from c2sys.engines.inline.patching.stragglers import Stragglers
from c2sys.engines.inline.patching.stubs import COPY_OFFSET, Placed, Rendering
from c2sys.engines.interface import Run
from c2sys.symbols.modules import Module
from c2sys.tracee.tasks import Space

_DONOR = attrgetter("donor")


@dataclass(slots=True)
class _InModule:
    """Holds the patches of one module. Addresses are as nm prints them."""

    by_address: dict[int, Placed] = field(default_factory=dict)
    by_slot: dict[int, Placed] = field(default_factory=dict)
    # Each short jump's island, and the patch that it serves.
    islands: dict[int, Placed] = field(default_factory=dict)
    # Those that are looked at, to notice that the program has dropped or rewritten code.
    inspected: dict[int, Placed] = field(default_factory=dict)


class Patches:
    """Puts planned patches into the code of one address space, and says what stands at an address."""

    def __init__(self, space: Space, run: Run, agent: Agent, areas: Areas) -> None:
        self._space = space
        self._memory = space.memory
        self.areas = areas
        self._journal = run.journal
        self.stragglers = Stragglers(space, run.tasks, agent, self.moved_to)
        self._modules: dict[Module, _InModule] = {}
        self._journaled: dict[int, int] = {}
        self.is_removed = False
        # Where the jumps of a killed tracer were, since taking them out has put a trap there for a moment.
        self._former: set[int] = set()
        # The islands that have been taken out while threads ran, and the address that each served.
        self.former_islands: dict[int, int] = {}
        # Islands in padding that are still to be restored.
        self._paddings: list[tuple[Module, Placed]] = []

    def inherit(self, parent: "Patches") -> None:
        self.areas.inherit(parent.areas)
        self.stragglers.is_stub_needed = parent.stragglers.is_stub_needed
        for module, own in parent._modules.items():
            tables = (own.by_address, own.by_slot, own.islands, own.inspected)
            self._modules[module] = _InModule(*(table.copy() for table in tables))
        for address in parent._journaled:
            if found := self.at(address):
                self._note_trap(*found)

    def __len__(self) -> int:
        return sum(len(own.by_address) for own in self._modules.values())

    @property
    def breakpoint_count(self) -> int:
        return len(self._journaled)

    def in_place(self) -> Iterator[tuple[int, bytes]]:
        for module, own in self._modules.items():
            yield from [(module.bias + address, placed.written) for address, placed in own.inspected.items()]

    def at(self, address: int) -> tuple[Module, Placed] | None:
        """Return the patch that has taken this byte."""
        module = self._space.modules.at(address)
        if module and (own := self._modules.get(module)):
            address -= module.bias
            for start in range(address, address - LONGEST_RUN, -1):
                if placed := own.by_address.get(start):
                    return (module, placed) if address < placed.patch.end else None
        return None

    def of_stub(self, pc: int) -> tuple[Module, Placed] | None:
        for module, own in self._modules.items() if pc in self.areas else ():
            if placed := own.by_slot.get((pc & -STUB_SIZE) - module.bias):
                return module, placed
        return None

    def in_program(self, pc: int) -> int:
        """Return the address that a displaced instruction stands for. Any other stands for itself."""
        if found := self.of_stub(pc):
            copy = found[1].copy(found[0].bias)
            return copy.exits.get(pc % STUB_SIZE - COPY_OFFSET, (pc, 0))[0] if copy else pc
        return pc

    def short_jump_through(self, pc: int) -> int | None:
        """Return the address of the short jump whose island stands here, if any."""
        module = self._space.modules.at(pc)
        placed = module and module in self._modules and self._modules[module].islands.get(pc - module.bias)
        if module and placed and self._memory.read(pc, len(placed.island_jump)) == placed.island_jump:
            return module.bias + placed.patch.address
        return None

    def moved_to(self, address: int) -> int | None:
        """Return where to send a thread that is to run an instruction which a breakpoint, or a run, has overwritten."""
        found = None if self.is_removed else self.at(address)
        if found is None:
            return None
        module, placed = found
        if address == module.bias + placed.patch.address:
            return module.bias + placed.slot + stubs.HEADER.size if placed.method is Method.BREAKPOINT else None
        copy = placed.copy(module.bias) if placed.is_run else None
        offsets = [offset for offset, place in copy.exits.items() if place == (address, 0)] if copy else []
        return module.bias + placed.slot + COPY_OFFSET + min(offsets) if offsets else None

    def has_had_trap(self, address: int) -> bool:
        """Say whether a trap stood here for a moment, while a patch was written or taken out, and has gone."""
        is_ours = address in self._former or self.at(address) is not None
        return is_ours and self._memory.read(address, len(cpu.trap)) != cpu.trap

    def is_rewritten(self, module: Module, address: int, patch: Patch) -> bool:
        """Say whether the program has changed the code from this address to the end of its planned patch."""
        start, size = module.bias + address, patch.end - address
        found, expected = self._memory.read(start, size), module.binary.elf.read(address, size)
        if found == expected or self.at(start):
            return False
        pairs = enumerate(zip(found, expected, strict=False), start)
        return any(byte != original and not self.at(place) for place, (byte, original) in pairs)

    def place(
        self, module: Module, patches: tuple[Patch, ...], has_site: bool, is_idle: bool, may_jump: bool = True
    ) -> set[int]:
        """Make these patches, and return the addresses of those that failed. Only a site's can become a breakpoint."""
        own = self._modules.setdefault(module, _InModule())
        if has_site:
            for placed in [own.by_address[patch.address] for patch in patches if patch.address in own.by_address]:
                self._memory.write(module.bias + placed.slot + Stub.has_site.offset, b"\1")
                own.inspected[placed.patch.address] = placed
                self.areas.note_change()
        new = tuple(patch for patch in patches if patch.address not in own.by_address) if own.by_address else patches
        donors = [donor for donor in filter(None, map(_DONOR, new)) if donor.address not in own.by_address]
        with_donors = tuple(dict.fromkeys((*new, *donors))) if donors else new
        before = len(own.by_address)
        slots: stubs.Slots
        if new and may_jump and (slots := self.areas.take_near(module, with_donors)):
            self._write(module, stubs.render(with_donors, slots, has_site, False), has_site, is_idle)
        elif new and has_site and (slots := self.areas.take_any(module, len(new))):
            self._write(module, stubs.render(new, slots, has_site, True), has_site, is_idle)
        if len(own.by_address) == before + len(with_donors):
            return set()
        return {patch.address for patch in new if patch.address not in own.by_address}

    def _write(self, module: Module, rendering: Rendering, has_site: bool, is_idle: bool) -> None:
        own = self._modules[module]
        if not self._write_stubs(module, rendering):
            return
        self.areas.note_patched(True)
        own.by_address |= rendering.by_address
        own.by_slot |= rendering.by_slot
        own.islands |= rendering.by_island
        own.inspected |= rendering.by_address if has_site else rendering.samples
        for placed in rendering.breakpoints:
            self._note_trap(module, placed)
        if has_site or not (is_idle and self._write_at_once(module, rendering)):
            self._write_in_steps(module, rendering, is_idle)
        self.areas.note_change()

    def _write_at_once(self, module: Module, rendering: Rendering) -> bool:
        """Write all in a few strokes, if the code is still as its file has it, as in a program that has just begun."""
        stretches = rendering.stretches(module.binary.elf)
        if any(self._memory.read(module.bias + each.address, len(each.old)) != each.old for each in stretches):
            return False
        return all(self._memory.write(module.bias + each.address, each.new) for each in stretches)

    def _write_in_steps(self, module: Module, rendering: Rendering, is_idle: bool) -> None:
        """Write the jumps while threads run. An island goes only where the bytes are its padding's or its donor's."""
        missed = self._replace(module, rendering.jumps, is_idle)
        missed += self._replace(module, rendering.unguarded, is_idle, rendering)
        missed_islands = self._replace(module, rendering.islands, is_idle=True)
        stranded = [rendering.by_island[island].patch.address for island in missed_islands]
        pages = rendering.short_jumps
        if stranded:
            pages = by_page(change for page in pages for change in page if change.address not in stranded)
        self._drop(module, missed + stranded + self._replace(module, pages, is_idle, rendering))

    def _write_stubs(self, module: Module, rendering: Rendering) -> bool:
        for first, template in rendering.stubs:
            code = bytearray(template)
            agent_entries = array("Q", [self.areas.agent_entry]) * (len(code) // STUB_SIZE)
            memoryview(code).cast("Q")[:: STUB_SIZE // 8] = agent_entries
            for placed in rendering.absolute:
                offset, copy = placed.slot - first + COPY_OFFSET, placed.copy(module.bias)
                if copy and 0 <= offset < len(code):
                    code[offset : offset + len(copy.code)] = copy.code
            if not self._memory.write(module.bias + first, bytes(code)):
                return False
        return True

    def _replace(self, module: Module, pages: list[Page], is_idle: bool, new: Rendering | None = None) -> list[int]:
        """Make changes, and return the addresses at which that failed. Leave no thread within a run that is `new`."""
        if plan_of(module.binary).is_relocated:  # The loader may be writing to what lies between the changes.
            pages = [(change,) for page in pages for change in page]
        if new is None:
            return replace_instructions(self._memory, pages, module.bias, is_idle)
        return replace_instructions(self._memory, pages, module.bias, is_idle, partial(self._clear_runs, module, new))

    def _clear_runs(self, module: Module, new: Rendering, page: Page) -> None:
        every = [new.by_address[change.address] for change in page]
        if runs := [each.patch.inside(module.bias) for each in every if each.is_run and not each.patch.is_guarded]:
            self.stragglers.catch(runs)

    def _drop(self, module: Module, addresses: Iterable[int]) -> None:
        own = self._modules[module]
        for address in addresses:
            if placed := own.by_address.pop(address, None):
                del own.by_slot[placed.slot]
                own.inspected.pop(address, None)
            if (index := self._journaled.pop(module.bias + address, None)) is not None:
                self._journal.remove(index)

    def _note_trap(self, module: Module, placed: Placed) -> None:
        address, original = module.bias + placed.patch.address, placed.patch.original[: len(cpu.trap)]
        if (index := self._journal.add(self._space.processes[0].pid, address, original)) is not None:
            self._journaled[address] = index

    def remove_leftovers(self, module: Module, is_idle: bool) -> bool:
        """Take out the jumps that a killed tracer has left. Return False if the module's file cannot undo them."""
        found = list(stubs.still_in(self.areas.leftovers, module, self._memory))
        every = [placed for placed in found if placed]
        self._former.update(module.bias + placed.patch.address for placed in every)
        for placed in self._take_out(module, every, every, is_idle):
            self._restore_island(module, placed)
        self.areas.note_change()
        return len(every) == len(found)

    def remove(self, last: Module | None, is_idle: bool) -> None:
        """Put every instruction back, those of this module last. The patches are kept for traps on their way."""
        self.is_removed = True
        for module, own in sorted(self._modules.items(), key=lambda item: item[0] == last):
            donors = {each.patch.donor for each in own.islands.values()}
            every = list(own.by_address.values())
            freed = self._take_out(module, every, [each for each in every if each.patch in donors], is_idle)
            self._paddings += [(module, placed) for placed in freed if not placed.patch.donor]
        self.areas.note_change()

    def _take_out(self, module: Module, every: list[Placed], donors: list[Placed], is_idle: bool) -> list[Placed]:
        """Undo patches, and return the short jumps that are out. With any `donors`, no thread is left at an island.

        A short jump that the program has overwritten may have been saved, to be put back, so its island stays.
        """
        short = [each for each in every if each.method is Method.SHORT_JUMP]
        last = {each.patch.address: each for each in donors if each.method is Method.JUMP}
        first = by_page(_undoing(each) for each in every if each.patch.address not in last)
        overwritten = set(self._replace(module, first, is_idle))
        for each in short:
            if each.patch.address in overwritten and each.patch.donor:
                last.pop(each.patch.donor.address, None)
        short = [each for each in short if each.patch.address not in overwritten]
        if donors:
            self.former_islands |= {module.bias + each.patch.island: module.bias + each.patch.address for each in short}
            if short and not is_idle:
                self.stragglers.catch([])
        self._replace(module, by_page(map(_undoing, last.values())), is_idle)
        return short

    def restore_padding(self) -> None:
        """Take the islands out of the padding, once no thread can be between a short jump and its island."""
        while self._paddings:
            self._restore_island(*self._paddings.pop())
        if self.is_removed:
            self.areas.note_patched(False)

    def _restore_island(self, module: Module, placed: Placed) -> None:
        undoing = Change(placed.patch.island, placed.island_jump, placed.patch.under_island)
        replace_instructions(self._memory, [(undoing,)], module.bias, is_idle=True)

    def forget(self, module: Module | None = None) -> None:
        """Drop the patches of a module that is no longer mapped; or, for a process that has gone, the journal's."""
        for address in [address for address in self._journaled if module is None or address in module]:
            self._journal.remove(self._journaled.pop(address))
        if module and (own := self._modules.pop(module, None)):
            self.areas.give_back(module.bias + slot for slot in own.by_slot)
            self.areas.note_change()


def _undoing(placed: Placed) -> Change:
    length = len(cpu.trap if placed.method is Method.BREAKPOINT else placed.patch.original)
    return Change(placed.patch.address, placed.written, placed.patch.original[:length])
