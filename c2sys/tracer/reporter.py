"""Making a report: an entry for each function, the results of each analysis, and what the symbols can add."""

import time
from collections.abc import Container, Iterable

from c2sys.analysis.totals import unfinished_call
from c2sys.base.text import from_system
from c2sys.base.units import counted
from c2sys.lookup.doubts import doubts, thunk_doubts
from c2sys.lookup.entries import Entries
from c2sys.protocol.request import Request
from c2sys.records import Call
from c2sys.report.histogram import Histogram
from c2sys.report.model import Caveat, Function, Report
from c2sys.report.warnings import Code, Warnings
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
        report.warnings += [self._no_calls(spec) for spec, found in self._entries.names.items() if not found & called]
        return report

    def _entry_names(self, called: Container[str]) -> dict[str, None]:
        """Return them in the order typed. A glob has an entry only for each name that was called."""
        names = dict.fromkeys(self._entries.blocks)
        for spec, found in self._entries.names.items():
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
        for warn in (self._warn_of_doubts, self._warn_if_inlined):
            deadline = time.monotonic() + _SECONDS_FOR_EACH_KIND
            for name in names:
                warn(name, deadline)

    def _warn_if_inlined(self, name: str, deadline: float) -> None:
        sites = 0
        for match, module in self._entries.found.get(name, {}).values():
            if module.binary.debug and time.monotonic() < deadline:
                from c2sys.symbols.inlining import inlined_sites  # For start-up time: it loads pyelftools.

                sites = max(sites, inlined_sites(module.binary, match.symbol, deadline))
        if sites:
            advice = "those calls are not seen; to see them, build it with noinline"
            self._warnings.add(
                Code.INLINED, f"{name} is inlined at {counted(sites, 'site')} or more, and {advice}", name
            )

    def _warn_of_doubts(self, name: str, deadline: float) -> None:
        called = self._recorder.called()
        for match, module in self._entries.found.get(name, {}).values():
            binary = module.binary
            found = doubts(match, binary, called[name], deadline) if name in called else thunk_doubts(match, binary)
            for code, message in found:
                self._warnings.add(code, message, name)
