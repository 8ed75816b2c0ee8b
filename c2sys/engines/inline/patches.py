"""The instructions of one address space that have become jumps to stubs.

Only one instruction is ever changed for a probe, so no thread is in the middle of a patch, and a branch to the next
instruction stays right. A stub calls the agent, runs the instruction that was displaced, and jumps back.
"""

import enum
import struct
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from c2sys.arch import cpu
from c2sys.arch.code import Copy
from c2sys.engines.inline import layout
from c2sys.engines.inline.areas import HEADER_SIZE, USUAL_AREA, Areas
from c2sys.engines.inline.layout import STUB_SIZE
from c2sys.engines.inline.listing import Spot, paddings_near
from c2sys.engines.patching import replace_instructions
from c2sys.linux.memory import PAGE_SIZE, Memory
from c2sys.protocol.journal import Journal
from c2sys.symbols.modules import Module

# As `struct stub`, less the field `site` and what describes a syscall. A short jump's original is followed by
# that of its padding.
_HEADER = struct.Struct("=QQ40xB7s")
_SHORT_REACH = 130
_ANYWHERE = range(1 << 63)


class Method(enum.Enum):
    """How an instruction leads to its stub, the best first."""

    JUMP = "jump"
    # A jump of two bytes leads to padding nearby, which holds the long one.
    SHORT = "short jump"
    # The bytes after the instruction, unchanged, are the rest of the jump, and the stub is mapped where they point.
    PUN = "punned jump"
    TRAP = "breakpoint"


_JUMP = Method.JUMP  # Python 3.11 is slow to look up an enum's members.


class Patch(NamedTuple):
    """One changed instruction."""

    address: int
    method: Method
    original: bytes
    written: bytes
    slot: int
    # The displaced instruction, as it stands in the stub after the call of the agent.
    copy: Copy
    # Bytes besides its own that must stay as they are: a pun's tail, or the padding that holds the long jump.
    claimed: range = range(0)

    @property
    def stub(self) -> int:
        return self.slot + HEADER_SIZE


class Padding(NamedTuple):
    """Unused bytes between functions that hold the long jump for a short one."""

    serves: int
    jump: bytes
    original: bytes


class Patches:
    """`plan` decides a patch and `apply` writes all that have been planned, so that a page is written only once."""

    def __init__(self, pid: int, memory: Memory, areas: Areas, agent_entry: int, journal: Journal) -> None:
        self._pid, self._memory, self.areas, self._agent_entry, self._journal = pid, memory, areas, agent_entry, journal
        self.by_address: dict[int, Patch] = {}
        self.by_slot: dict[int, Patch] = {}
        # For each byte that is changed or claimed, the patch's address.
        self._owners: dict[int, int] = {}
        self._planned: dict[int, bytearray] = {}
        self._journaled: dict[int, int] = {}
        # The stubs of earlier attaches, by the address that they served.
        self._old_stubs: dict[int, list[tuple[int, bytes]]] = {}
        # By where it starts. That of a killed tracer stays until the end, since a thread may be about to run it.
        self._paddings: dict[int, Padding] = {}
        self.call_length = len(self._call_from(0))
        self.is_removed = False
        # Where the jumps of a killed tracer were, since taking them out has put a trap there for a moment.
        self.former: set[int] = set()
        # Patches that were not written, or not taken out, since the code was not as expected.
        self._unwritten: set[int] = set()
        self._overwritten: set[int] = set()

    def forked(self, pid: int, memory: Memory, areas: Areas) -> "Patches":
        child = Patches(pid, memory, areas, self._agent_entry, self._journal)
        child.by_address, child.by_slot, child._owners = dict(self.by_address), dict(self.by_slot), dict(self._owners)
        child._old_stubs, child._paddings = dict(self._old_stubs), dict(self._paddings)
        child._unwritten = set(self._unwritten)
        for address in self._journaled:
            child._note_trap(self.by_address[address])
        return child

    def _call_from(self, slot: int) -> bytes:
        return cpu.instructions.agent_call(slot + HEADER_SIZE, slot + layout.Stub.agent.offset, self._agent_entry)

    def census(self) -> Counter[Method]:
        return Counter(patch.method for patch in self.by_address.values())

    def in_place(self) -> list[tuple[int, bytes]]:
        return [
            (address, patch.written)
            for address, patch in self.by_address.items()
            if address not in self._unwritten and patch.slot not in self._planned
        ]

    def adopt_leftovers(self) -> None:
        """Keep the stubs that the process has, and take out any jump to them that a killed tracer has left."""
        changes = {}
        for slot, contents in self.areas.load():
            _, address, length, saved = _HEADER.unpack_from(contents)
            self._old_stubs.setdefault(address, []).append((slot, contents))
            found, original = self._memory.read(address, cpu.longest_instruction), saved[:length]
            if found and not found.startswith(original) and self._adopt(found, address, slot, saved[length:]):
                changes[address] = (found[:length], original)
        self.former = set(changes)
        replace_instructions(self._memory, changes)

    def _adopt(self, code: bytes, address: int, slot: int, filler: bytes) -> bool:
        """Whether this code leads to the slot's stub. If it does so by way of padding, that is noted."""
        stub, target = slot + HEADER_SIZE, cpu.instructions.decode(code, address)[0].target
        if code.startswith(cpu.trap) or target == stub:
            return True
        jump = target and cpu.instructions.jump(target, stub)
        if not target or not jump or self._memory.read(target, len(jump)) != jump:
            return False
        self._paddings[target] = Padding(address, jump, filler)
        self._owners.update(dict.fromkeys(range(target, target + len(jump)), address))
        return True

    def short_jump_through(self, address: int) -> int | None:
        """The instruction whose long jump stands in the padding at this address, if any."""
        return self._paddings[address].serves if address in self._paddings else None

    def make_room(self, address: int, stubs: int) -> None:
        """See to it that so many stubs, and some for return addresses, will fit near this address."""
        self.areas.reserve(_near(address), 0 if self._old_stubs else stubs)

    def is_free(self, start: int, length: int) -> bool:
        return self._owners.keys().isdisjoint(range(start, start + length))

    def plan(self, spot: Spot, module: Module, method: Method, in_one_page: bool) -> Patch | None:
        """Returns None if the instruction cannot be patched in this way."""
        address = module.bias + spot.address
        if method is _JUMP:
            fits = not in_one_page or address % PAGE_SIZE + cpu.instructions.jump_length <= PAGE_SIZE
            return self._plan_jump(address, spot) if fits else None
        bounds = range(address & -PAGE_SIZE, (address & -PAGE_SIZE) + PAGE_SIZE) if in_one_page else _ANYWHERE
        if method is Method.TRAP:
            self._free_for_trap(address)
        if not self.is_free(address, spot.length):
            return None
        if method is Method.SHORT:
            return self._plan_short(address, spot, module, bounds) if spot.length > 1 else None
        if method is Method.PUN:
            return (
                self._plan_pun(address, spot)
                if spot.length < cpu.instructions.jump_length and address + spot.length <= bounds.stop
                else None
            )
        built = self._build(address, spot, _near(address), USUAL_AREA) or self._build(address, spot, _ANYWHERE, 0)
        return built and self._add(Patch(address, method, spot.code[: len(cpu.trap)], cpu.trap, *built))

    def _plan_jump(self, address: int, spot: Spot) -> Patch | None:
        length = cpu.instructions.jump_length
        if spot.room < length or not self.is_free(address, length):
            return None
        built = self._build(address, spot, _near(address), USUAL_AREA)
        jump = built and cpu.instructions.jump(address, built[0] + HEADER_SIZE)
        return self._add(Patch(address, _JUMP, spot.code[:length], jump, *built)) if built and jump else None

    def _plan_short(self, address: int, spot: Spot, module: Module, bounds: range) -> Patch | None:
        length, bias = cpu.instructions.jump_length, module.bias
        for padding in paddings_near(module.binary, spot.address):
            if not -_SHORT_REACH - len(padding) < padding.start - spot.address < _SHORT_REACH:
                continue
            for start in range(bias + padding.start, bias + padding.stop - length + 1, length):
                short = cpu.instructions.short_jump(address, start)
                is_free = self.is_free(start, length) or self.short_jump_through(start) == address
                is_within = start in bounds and max(start + length, address + len(short or b"")) <= bounds.stop
                if short and len(short) <= spot.length and is_free and is_within:
                    return self._plan_by_way_of(start, address, spot, short)
        return None

    def _plan_by_way_of(self, start: int, address: int, spot: Spot, short: bytes) -> Patch | None:
        built = self._build(address, spot, _near(start), USUAL_AREA)
        jump = built and cpu.instructions.jump(start, built[0] + HEADER_SIZE)
        if not built or not jump:
            return None
        filler = self._paddings[start].original if start in self._paddings else self._memory.read(start, len(jump))
        self._paddings[start], claimed = Padding(address, jump, filler), range(start, start + len(jump))
        return self._add(Patch(address, Method.SHORT, spot.code[: len(short)], short, *built, claimed), filler)

    def _plan_pun(self, address: int, spot: Spot) -> Patch | None:
        for prefix, targets in cpu.instructions.puns(spot.code, address, spot.length):
            tail = range(address + spot.length, address + len(prefix) + cpu.instructions.jump_length)
            if len(targets) < STUB_SIZE or targets.start < 0 or not self.is_free(tail.start, len(tail)):
                continue
            if built := self._build(address, spot, targets, PAGE_SIZE):
                jump = prefix + (cpu.instructions.jump(address + len(prefix), built[0] + HEADER_SIZE) or b"")
                return self._add(
                    Patch(address, Method.PUN, spot.code[: spot.length], jump[: spot.length], *built, tail)
                )
        return None

    def _free_for_trap(self, address: int) -> None:
        """A pun that needs these bytes as they are gives way, and becomes a breakpoint itself."""
        owner = self.by_address.get(self._owners.get(address, 0))
        if owner and owner.method is Method.PUN and address in owner.claimed:
            self.apply()
            written = cpu.trap + owner.original[len(cpu.trap) :]
            trap = owner._replace(method=Method.TRAP, written=written, claimed=range(0))
            self.by_address[owner.address] = self.by_slot[owner.slot] = trap
            self._note_trap(trap)
            replace_instructions(self._memory, {owner.address: (owner.written, written)})
            for byte in owner.claimed:
                del self._owners[byte]

    def _build(self, address: int, spot: Spot, targets: range, area_size: int) -> tuple[int, Copy] | None:
        """Find a slot whose code starts among the targets, and make the stub for it."""
        displaced = cpu.instructions.displace(spot.code[: spot.length], address)
        if displaced is None:
            return None
        start = HEADER_SIZE + self.call_length
        for slot, contents in self._old_stubs.get(address, ()):
            copy = displaced.copy_to(slot + start) if slot + HEADER_SIZE in targets else None
            if copy and contents.startswith(copy.code, start):
                return slot, copy
        new = self.areas.take(targets, area_size)
        copy = displaced.copy_to(new + start) if new else None
        if new and not copy:
            self.areas.give_back(new)
        return (new, copy) if new and copy else None

    def _add(self, patch: Patch, filler: bytes = b"") -> Patch:
        self.by_address[patch.address] = self.by_slot[patch.slot] = patch
        owners, address = self._owners, patch.address
        for byte in (*range(address, address + len(patch.written)), *patch.claimed):
            owners[byte] = address
        header = _HEADER.pack(self._agent_entry, patch.address, len(patch.original), patch.original + filler)
        stub = header + self._call_from(patch.slot) + patch.copy.code
        self._planned[patch.slot] = bytearray(stub.ljust(STUB_SIZE, b"\0"))
        return patch

    def describe(self, patch: Patch, offset: int, data: bytes) -> None:
        """Write into the header of a patch's stub."""
        if patch.slot in self._planned:
            self._planned[patch.slot][offset : offset + len(data)] = data
        else:
            self._memory.write(patch.slot + offset, data)

    def apply(self) -> list[int]:
        """Write the stubs, and then the jumps. Returns the addresses at which the code was not as expected."""
        planned, self._planned = self._planned, {}
        self._write_stubs(planned)
        patches = [self.by_slot[slot] for slot in planned]
        for patch in patches:
            if patch.method is Method.SHORT:
                self._memory.write(patch.claimed.start, self._paddings[patch.claimed.start].jump)
            elif patch.method is Method.TRAP:
                self._note_trap(patch)
        changes = {patch.address: (patch.original, patch.written) for patch in patches}
        missed = replace_instructions(self._memory, changes)
        self._unwritten = self._unwritten.difference(changes).union(missed)
        return missed

    def _write_stubs(self, stubs: dict[int, bytearray]) -> None:
        start, run = 0, bytearray()
        for slot in sorted(stubs):
            if slot != start + len(run):
                self._memory.write(start, bytes(run))
                start, run = slot, bytearray()
            run += stubs[slot]
        self._memory.write(start, bytes(run))

    def _note_trap(self, patch: Patch) -> None:
        if (index := self._journal.add(self._pid, patch.address, patch.original[: len(cpu.trap)])) is not None:
            self._journaled[patch.address] = index

    def remove(self, last: Iterable[int]) -> None:
        """Put every instruction back, those at these addresses last. The patches are kept for traps on their way."""
        self.is_removed = True
        changes = {each.address: (each.written, each.original) for each in self.by_address.values()}
        final = {address: changes.pop(address) for address in last if address in changes}
        missed = {*replace_instructions(self._memory, changes), *replace_instructions(self._memory, final)}
        self._overwritten = missed - self._unwritten

    def restore_padding(self) -> None:
        """Once no thread can be between a short jump and its long one.

        A short jump that the program has overwritten may have been saved, to be put back, so its long one stays.
        """
        for start, padding in self._paddings.items():
            if padding.serves not in self._overwritten and self._memory.read(start, len(padding.jump)) == padding.jump:
                self._memory.write(start, padding.original)

    def forget(self, module: Module | None = None) -> None:
        """Drop the patches of a module that is no longer mapped; or, for a process that has gone, the journal's."""
        for address in [address for address in self._journaled if module is None or address in module]:
            self._journal.remove(self._journaled.pop(address))
        if module:
            self._paddings = {start: padding for start, padding in self._paddings.items() if start not in module}
            for patch in [patch for patch in self.by_address.values() if patch.address in module]:
                del self.by_address[patch.address], self.by_slot[patch.slot]
                self._old_stubs.pop(patch.address, None)
                self.areas.give_back(patch.slot)
                for byte in (*range(patch.address, patch.address + len(patch.written)), *patch.claimed):
                    self._owners.pop(byte, None)


def _near(address: int) -> range:
    """Half of a jump's reach, which leaves the other half for the displaced instruction's own operand."""
    reach = cpu.instructions.jump_reach // 2
    return range(max(address - reach, 0), address + reach)
