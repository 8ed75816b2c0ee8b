"""Making a report: an entry for each function, the results of each analysis, and what the symbols can add."""

import time
from collections.abc import Container, Iterable

from c2sys.analysis.totals import unfinished_call
from c2sys.base.text import alternatives, from_system
from c2sys.base.units import counted
from c2sys.lookup.doubts import doubts, thunk_doubts
from c2sys.lookup.entries import Entries
from c2sys.lookup.search import Match
from c2sys.protocol.request import Request
from c2sys.records import Call
from c2sys.report.histogram import Histogram
from c2sys.report.model import Caveat, Function, Report
from c2sys.report.warnings import Code, Warnings
from c2sys.symbols.modules import Module
from c2sys.symbols.spec import Spec
from c2sys.tracer.recorder import Recorder

_SECONDS_FOR_EACH_KIND = 2


class Reporter:
    """Builds the interim reports and the final one. The front process adds the run to each."""

    def __init__(self, request: Request, recorder: Recorder, entries: Entries, warnings: Warnings) -> None:
        self._request = request
        self._recorder = recorder
        self._entries = entries
        self._warnings = warnings

    def report(self, running: Iterable[Call] = (), now: int = 0) -> Report:
        """Return the report so far. The calls that are still `running` are listed in it as unfinished."""
        running = list(running)
        called = self._recorder.called().keys() | {call.function for call in running}
        entries = {name: self._empty_entry(name) for name in self._entry_names(called)}
        for call in running:
            entries[call.function].unfinished.append(unfinished_call(call, max(now - call.start, 0)))
        warnings = [Caveat(code.value, message, function) for code, message, function in self._warnings.given]
        report = Report([], warnings, list(entries.values()))
        self._recorder.add_to(report)
        report.warnings += [self._no_calls(spec) for spec, found in self._counted_names() if not found & called]
        report.warnings += [caveat for function in report.functions if (caveat := self._missed_ends(function))]
        if self._entries.search.ends.issubset(self._entries.search.missing()):  # The error says why no call has ended.
            report.warnings = [caveat for caveat in report.warnings if caveat.code != Code.UNTIL]
        return report

    def _counted_names(self) -> list[tuple[Spec, set[str]]]:
        """Return each FUNC but those of --until, with the report entries that it has matched."""
        return [(spec, found) for spec, found in self._entries.names.items() if spec not in self._entries.search.ends]

    def _missed_ends(self, function: Function) -> Caveat | None:
        """Warn of calls that lasted as long as their thread, or of an end that no call has come to."""
        exited = function.outcomes.get("exited", 0)
        if not (self._request.until and (exited or (function.unfinished and not function.calls))):
            return None
        ends = from_system(alternatives(self._request.until))
        if exited:
            what = f"{counted(exited, 'call')} of {function.name} never came to a return from {ends}, and exited with "
            what += "their thread, goroutine or fiber" if exited > 1 else "its thread, goroutine or fiber"
        else:
            what = f"no call of {function.name} has come to a return from {ends} in the same thread, goroutine or fiber"
        return Caveat(Code.UNTIL.value, f"{what}; if it can end elsewhere, add an --until for that", function.name)

    def _entry_names(self, called: Container[str]) -> dict[str, None]:
        """Return them in the order typed. A glob has an entry only for each name that was called."""
        names = dict.fromkeys(self._entries.blocks)
        for spec, found in self._counted_names():
            matched = sorted(filter(called.__contains__, found)) if spec.pattern.is_glob else [from_system(spec.text)]
            names |= dict.fromkeys(matched)
        return names

    def _empty_entry(self, name: str) -> Function:
        locations = [match.location(module) for match, module in self._entries.found.get(name, {}).values()]
        locations += sorted(self._entries.python.locations.get(name, ()), key=repr)
        return Function(name, locations, 0, {}, 0, {}, Histogram(), Histogram(), None, [], [], [], [])

    def _no_calls(self, spec: Spec) -> Caveat:
        name, request = from_system(spec.text), self._request
        if not self._entries.names[spec]:
            return Caveat(Code.NO_CALLS.value, f"{name} has not been found", name)
        if any(code is Code.RELEASED for code, _, _ in self._warnings.given):
            return Caveat(Code.NO_CALLS.value, f"no call of {name} was seen, but c2sys let go early", name)
        if not request.follow:
            elsewhere = "in a child process, which --no-follow leaves out"
        elif request.is_command or request.children:
            elsewhere = "only on other input"
        else:
            elsewhere = "in an existing child process (try --children), or only on other input"
        inlined = "" if spec in self._entries.python.patterns else "be inlined into its callers, or "
        message = f"{name} was never called: it may {inlined}run {elsewhere}"
        return Caveat(Code.NO_CALLS.value, message, name)

    def consult_dwarf(self) -> None:
        """Look up source lines and inlining. That takes seconds, so it waits until the targets are free."""
        self._recorder.look_up_sources()
        names = self._entry_names(self._recorder.called())
        for warn, each in (
            (self._warn_of_doubts, names),
            (self._warn_if_inlined, names),
            (self._warn_if_end_is_inlined, self._entries.found_ends),
        ):
            deadline = time.monotonic() + _SECONDS_FOR_EACH_KIND
            for name in each:
                warn(name, deadline)

    def _warn_if_inlined(self, name: str, deadline: float) -> None:
        if inlined := _inlining(name, self._entries.found.get(name, {}).values(), deadline):
            advice = "those calls are not seen; to see them, build it with noinline"
            self._warnings.add(Code.INLINED, f"{inlined}, and {advice}", name)

    def _warn_if_end_is_inlined(self, name: str, deadline: float) -> None:
        if inlined := _inlining(name, self._entries.found_ends[name].values(), deadline):
            self._warnings.add(Code.INLINED, f"{inlined}, where it ends no call; build it with noinline")

    def _warn_of_doubts(self, name: str, deadline: float) -> None:
        called = self._recorder.called()
        for match, module in self._entries.found.get(name, {}).values():
            binary = module.binary
            found = doubts(match, binary, called[name], deadline) if name in called else thunk_doubts(match, binary)
            for code, message in found:
                self._warnings.add(code, message, name)


def _inlining(name: str, places: Iterable[tuple[Match, Module]], deadline: float) -> str | None:
    """Say at how many sites a function is inlined, if at any."""
    sites = 0
    for match, module in places:
        if module.binary.debug and time.monotonic() < deadline:
            from c2sys.symbols.inlining import inlined_sites  # For start-up time: it loads pyelftools.

            sites = max(sites, inlined_sites(module.binary, match.symbol, deadline))
    return f"{name} is inlined at {counted(sites, 'site')} or more" if sites else None
