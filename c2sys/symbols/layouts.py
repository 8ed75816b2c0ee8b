"""Following a function's instructions along every path, to learn how its frame is laid out at each of them.

Nothing in the code says that a call never returns, and what lies after such a call is another block or another
function. So the code after each call is followed on trial, as far as the next calls, and dropped if it makes no sense.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from heapq import heappop, heappush
from importlib import import_module
from typing import NamedTuple

from c2sys.arch import cpu
from c2sys.arch.code import Flow
from c2sys.arch.steps import FP, LR, SP, Action, Change, Step, StepReader
from c2sys.symbols.elf import ElfFile

READER: StepReader = import_module(f"c2sys.arch.{cpu.name}.steps").READER
MOST_STEPS = 2500
_PIECE = 512
_CALL_ALIGNMENT = 16
_FAR = 1 << 32
_GOING_ON = (Flow.NEXT, Flow.PADDING, Flow.BRANCH)


class Layout(NamedTuple):
    """A frame at one instruction. Each number is a distance below the CFA, or None if it is not known."""

    sp: int | None
    fp: int | None = None
    # Where the caller's frame pointer and the return address are saved.
    fp_slot: int | None = None
    return_slot: int | None = None
    # Whether they are in their registers. None says that the link register is as a call has left it.
    has_fp: bool = False
    has_return: bool | None = False
    is_outermost: bool = False

    @property
    def is_known(self) -> bool:
        has_cfa = self.sp is not None or self.fp is not None
        return self.is_outermost or (has_cfa and bool(self.has_return or self.return_slot))

    @property
    def is_aligned(self) -> bool:
        return self.sp is not None and self.sp % _CALL_ALIGNMENT == 0


AT_ENTRY = Layout(cpu.call_push, None, None, cpu.call_push or None, True, cpu.link is not None)
OUTERMOST = Layout(None, is_outermost=True)


class _Nonsense(Exception):
    """No function could do this, so the layout is wrong, or this code is never reached that way."""


class Paths:
    """Holds the layouts that follow from the one at `start`."""

    def __init__(self, elf: ElfFile, may_return_to: Callable[[int], bool], known: Mapping[int, Layout]) -> None:
        """`known` has layouts that have been found in the same function before."""
        self._elf = elf
        self._may_return_to = may_return_to
        self._known = known
        # By the address of an instruction, and for a call by where it ends.
        self.layouts: dict[int, Layout] = {}
        self.calls: dict[int, Layout] = {}
        # The layouts at indirect jumps, and the targets of jumps that may be tail calls.
        self.switches: dict[int, Layout] = {}
        self.tail_calls: set[int] = set()
        # Some path has undone the frame exactly and returned, or has come to agree with what was known.
        self.is_confirmed = False
        # Two paths have met with different frames.
        self.is_refuted = False
        # Some path has called, left with its frame undone, or joined one that was found before.
        self._leads_somewhere = False
        self.cost = 0

    def follow(self, start: int, layout: Layout, is_guess: bool, has_bounds: bool) -> "Paths":
        """Follow every path from `start`, the nearest calls first, until the steps run out.

        With no bounds, the code after a call may be the next function. It is left out if it only loops or jumps away,
        or if it comes back to `start` with another frame.
        """
        pending = sorted(self._keep(self._trial(start, layout, is_guess)))
        while pending and self.cost < MOST_STEPS:
            end = heappop(pending)
            layout = self.calls[end]
            trial = self._trial(end, layout, is_guess or layout.is_aligned) if self._may_go_on(end, layout) else None
            if trial and (has_bounds or layout.is_outermost or (trial._leads_somewhere and start not in trial.layouts)):
                for following in self._keep(trial):
                    heappush(pending, following)
        return self

    def at_every_call(self) -> Layout | None:
        """Return the layout of a function that keeps a frame pointer, which holds even at its unreached calls."""
        found = {each._replace(sp=None) for each in self.calls.values()}
        layout = found.pop() if len(found) == 1 else None
        return layout if layout and layout.fp is not None and layout.fp == layout.fp_slot else None

    def _may_go_on(self, end: int, layout: Layout) -> bool:
        """A call never returns if what follows it is another function's, or is reached with another frame."""
        following = self._past_padding(end)
        old = self.layouts.get(following) or self._known.get(following)
        if not (self._may_return_to(end) and self._may_return_to(following)) or (old and _clash(old, layout)):
            return False
        # After alloca nothing contradicts an unknown sp, so an aligned one is tried in its place.
        return layout.sp is not None or layout.is_outermost or bool(self._trial(end, layout._replace(sp=_FAR), True))

    def _trial(self, start: int, layout: Layout, wants_alignment: bool) -> "Paths | None":
        """Return the paths as far as the next calls, if they make sense.

        A compiler aligns the stack for all of a function's calls or for none, and a function that is entered finds it
        off by the return address.
        """
        trial = Paths(self._elf, self._may_return_to, self._known)
        trial.cost = self.cost
        try:
            trial._spread(start, layout, self.layouts)
        except _Nonsense:
            return None
        finally:
            self.cost = trial.cost
        is_misaligned = any(each.sp is not None and not each.is_aligned for each in trial.calls.values())
        return None if wants_alignment and is_misaligned else trial

    def _keep(self, trial: "Paths | None") -> Iterable[int]:
        """Take in what a trial has found, and return the ends of its calls."""
        if trial is None:
            return ()
        self.layouts |= trial.layouts
        self.calls |= trial.calls
        self.switches |= trial.switches
        self.tail_calls |= trial.tail_calls
        self.is_confirmed |= trial.is_confirmed
        self.is_refuted |= trial.is_refuted
        return trial.calls

    def _spread(self, start: int, layout: Layout, before: Mapping[int, Layout]) -> None:
        """Follow every path as far as its first call."""
        branches = [(start, layout)]
        while branches:
            address, layout = branches.pop()
            for end, flow, target, changes in self._run(address):
                if old := self.layouts.get(address) or before.get(address) or self._known.get(address):
                    layout = self._meet(address, old, layout)
                    if layout == old:
                        break
                self.layouts[address] = layout
                if changes:
                    layout = self._checked(_changed(layout, changes), end)
                elif flow > Flow.PADDING:
                    self._note(address, end, flow, target, layout)
                    if target and flow != Flow.CALL:
                        branches.append((target, layout))
                    if flow not in _GOING_ON:
                        break
                address = end

    def _meet(self, address: int, old: Layout, new: Layout) -> Layout:
        self.is_confirmed |= address in self._known and (old.sp, old.fp_slot) == (new.sp, new.fp_slot)
        self.is_refuted |= _clash(old, new)
        merged = _merged(old, new)
        self._leads_somewhere |= merged.is_known and address not in self.layouts
        return merged

    def _note(self, address: int, end: int, flow: int, target: int, layout: Layout) -> None:
        is_undone = layout.sp == AT_ENTRY.sp and bool(layout.has_return) == AT_ENTRY.has_return
        self._leads_somewhere |= flow in (Flow.CALL, Flow.RETURN) or (flow == Flow.INDIRECT_JUMP and is_undone)
        if flow == Flow.CALL:
            self.calls[end] = layout._replace(has_return=None)
        elif flow == Flow.INDIRECT_JUMP:
            self.switches[address] = layout
        elif flow == Flow.RETURN:
            if layout.is_outermost or not (is_undone or layout.sp is None):
                raise _Nonsense
            self.is_confirmed |= is_undone and layout.has_fp
        elif flow == Flow.JUMP and layout.sp == AT_ENTRY.sp:
            self.tail_calls.add(target)

    def _checked(self, layout: Layout, end: int) -> Layout:
        """Only clone's child takes more from the stack than its function has put there."""
        if layout.sp is None or layout.sp >= cpu.call_push:
            return layout
        if READER.clone.search(self._elf.read(end - 80, 80)):
            return OUTERMOST
        raise _Nonsense

    def _run(self, address: int) -> Iterator[Step]:
        while code := self._elf.read(address, _PIECE):
            last = address + _PIECE - cpu.longest_instruction
            for step in READER.steps(code, address):
                self.cost += 1
                if self.cost > MOST_STEPS:
                    raise _Nonsense
                yield step
                address = step[0]
                if address > last:
                    break
            else:
                return

    def _past_padding(self, address: int) -> int:
        for end, flow, _, _ in READER.steps(self._elf.read(address, 128), address):
            if flow != Flow.PADDING:
                break
            address = end
        return address


def _clash(one: Layout, other: Layout) -> bool:
    return one.is_known and other.is_known and not _merged(one, other).is_known


def _merged(one: Layout, other: Layout) -> Layout:
    """Keep what two paths agree on."""
    if one == other:
        return one
    sp, fp, fp_slot, return_slot = (a if a == b else None for a, b in zip(one[:4], other[:4], strict=True))
    return Layout(sp, fp, fp_slot, return_slot, one.has_fp and other.has_fp, one.has_return and other.has_return)


@lru_cache(4096)
def _changed(layout: Layout, changes: tuple[Change, ...]) -> Layout:
    for change in () if layout.is_outermost else changes:
        layout = _after(layout, change)
    return layout


def _after(layout: Layout, change: Change) -> Layout:
    action, register, base, offset = change
    origin = None if base is None else layout.sp if base == SP else layout.fp
    place = None if origin is None else origin - offset
    if action is Action.STORE:
        return _after_store(layout, register, place)
    is_loaded = action is Action.LOAD and place is not None
    if register == FP:
        return layout._replace(fp=None if is_loaded else place, has_fp=is_loaded and place == layout.fp_slot)
    if register == LR:
        return layout._replace(has_return=is_loaded and place == layout.return_slot)
    # What lies below sp is no longer kept.
    fp_slot, return_slot = (None if slot and place is not None and slot > place else slot for slot in layout[2:4])
    return layout._replace(sp=place, fp_slot=fp_slot, return_slot=return_slot)


def _after_store(layout: Layout, register: int, place: int | None) -> Layout:
    if register == FP:
        return layout._replace(fp_slot=place) if layout.has_fp and layout.fp_slot is None else layout
    if layout.has_return:
        return layout._replace(return_slot=layout.return_slot or place)
    if layout.has_return is None:  # This is the prologue of the next function.
        raise _Nonsense
    return layout
