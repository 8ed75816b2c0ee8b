"""The warning that many stacks could not be followed to their end, with the module in which they break off."""

import os
from collections import Counter
from typing import NamedTuple

from c2sys.analysis.interface import Analysis
from c2sys.base.text import from_system
from c2sys.protocol.messages import Event
from c2sys.protocol.request import Mode, Request
from c2sys.records import Frame, Needs, Stack, Syscalls
from c2sys.report.model import INCOMPLETE_STACK, RECURSION, Caveat, Report
from c2sys.report.warnings import Code
from c2sys.symbols.script_frame import ScriptFrame

_NOTABLE_SHARE = 0.05
_MOST_NAMED, _MOST_KEPT = 3, 1000
_REMEDY = "unless a fiber or cgo switches stacks there, build with -fasynchronous-unwind-tables or add debug files"


class _Break(NamedTuple):
    """Says where a walk has ended. Code that lies in no file has no module."""

    module: str | None
    # The stack may simply be deeper than any walk goes.
    is_deep: bool


class Incomplete(Analysis):
    """Counts the syscalls whose stack is incomplete, by the module of the outermost frame that was found."""

    needs = Needs.STACKS

    def __init__(self, request: Request, events: list[Event]) -> None:
        super().__init__(request, events)
        self._total = 0
        self._breaks: Counter[_Break] = Counter()

    @staticmethod
    def is_wanted(request: Request) -> bool:
        return request.tree or request.files or request.mode is Mode.SURVEY

    def add_syscalls(self, syscalls: Syscalls) -> None:
        self._total += syscalls.count
        for stack in syscalls.stacks:
            if INCOMPLETE_STACK in stack.names[:2] and (found := _break_in(stack)):
                if found in self._breaks or len(self._breaks) < _MOST_KEPT:
                    self._breaks[found] += syscalls.count
                return

    def add_to(self, report: Report) -> None:
        breaks = +self._breaks
        if breaks and breaks.total() >= _NOTABLE_SHARE * self._total > 0:
            share = f"{breaks.total() / self._total:.0%} of the syscalls have an incomplete stack"
            report.warnings.append(Caveat(Code.INCOMPLETE_STACKS.value, f"{share}: {_explained(breaks)}"))


def _break_in(stack: Stack) -> _Break | None:
    frames = stack.frames[stack.names.index(INCOMPLETE_STACK) + 1 :]
    if not frames:
        return None
    return _Break(_module_of(frames[0]), RECURSION in stack.names)


def _module_of(frame: Frame) -> str | None:
    if isinstance(frame.place, ScriptFrame) or frame.name.startswith("["):
        return None
    if frame.place:
        return from_system(os.path.basename(frame.place[0].path))
    if frame.function:
        return os.path.basename(frame.function.module)
    return frame.name.rpartition("+0x")[0] or None


def _explained(breaks: Counter[_Break]) -> str:
    """Name the modules that account for most of the breaks, and say what to try."""
    chief = [found for found, count in breaks.most_common(_MOST_NAMED) if count >= _NOTABLE_SHARE * breaks.total()]
    chief = chief or [breaks.most_common(1)[0][0]]
    unless = "they are too deep, or " if any(each.is_deep for each in chief) else ""
    if modules := list(dict.fromkeys(each.module for each in chief if each.module)):
        lack = "lack" if modules[1:] else "lacks"
        return f"{unless}{' and '.join(modules)} {lack} unwind data where they break off; {_REMEDY}"
    return f"{unless}they pass through generated code or a switch of stacks; have a JIT keep frame pointers"


ANALYSIS = Incomplete
