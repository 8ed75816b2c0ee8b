"""What an analysis is, and how those that a run wants are found."""

import os
from abc import ABC, abstractmethod
from functools import cache
from importlib import import_module

from c2sys.protocol.messages import Event
from c2sys.protocol.request import Request
from c2sys.records import Needs, Sink
from c2sys.report.model import Report, SlowCall


class Analysis(Sink, ABC):
    """Adds records up to one part of the report, or turns them into events for the front process to show."""

    # What the engine must capture for it.
    needs = Needs.NOTHING
    # It makes the part of a report that others fill in, and so goes first.
    is_first = False

    def __init__(self, request: Request, events: list[Event]) -> None:
        self.request = request
        # What is appended to this list goes to the front process.
        self.events = events

    @staticmethod
    @abstractmethod
    def is_wanted(request: Request) -> bool:
        """Say whether this run should have the analysis."""

    def add_to(self, report: Report) -> None:
        """Write the results so far into a report, which has an entry for each function. With -i this is done often."""

    def take_recent(self, report: Report) -> dict[str, list[SlowCall]]:
        """Return the slowest calls of each of the report's functions since this was last asked, for --top."""
        return {}

    def look_up_sources(self) -> None:
        """Do the work that takes seconds, such as reading DWARF. The targets no longer wait for the tracer."""

    def forget(self, function: str) -> None:
        """Drop what is kept for an entry that has been reported for the last time, as a nested block is."""


@cache
def analyses() -> list[type[Analysis]]:
    """Return every analysis in this package, in the order in which they write a report."""
    names = sorted(file.removesuffix(".py") for file in os.listdir(os.path.dirname(__file__)) if file.endswith(".py"))
    modules = [import_module(f"c2sys.analysis.{name}") for name in names if name != "__init__"]
    return sorted([each.ANALYSIS for each in modules if hasattr(each, "ANALYSIS")], key=lambda each: not each.is_first)
