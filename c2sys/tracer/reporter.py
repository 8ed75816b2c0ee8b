"""Making a report of the recorder's tallies, with what the symbols can add to them."""

import time
from collections.abc import Iterable

from c2sys.base.text import from_system
from c2sys.base.units import counted
from c2sys.engines.interface import Call, Path, Place
from c2sys.lookup.doubts import doubts, thunk_doubts
from c2sys.lookup.entries import Entries
from c2sys.protocol.request import Request
from c2sys.report.model import Caveat, Function, Report
from c2sys.report.warnings import Code, Warnings
from c2sys.symbols.binary import Binary
from c2sys.symbols.cpython.builds import is_only_python, unread_advice
from c2sys.symbols.script_frame import JIT_ADVICE, UNNAMED_JIT, ScriptFrame
from c2sys.symbols.spec import Spec
from c2sys.symbols.stripped import stripped_advice
from c2sys.tracer.recorder import Recorder, unfinished_call

_INLINING_SECONDS = _DOUBTING_SECONDS = 2


class Reporter:
    """Builds the interim reports and the final one. The front process adds the run to each."""

    def __init__(self, request: Request, recorder: Recorder, entries: Entries, warnings: Warnings) -> None:
        self._request, self._recorder, self._entries, self._warnings = request, recorder, entries, warnings

    def report(self, running: Iterable[Call], now: int) -> Report:
        running, tallies = list(running), self._recorder.tallies
        for call in running:
            self._recorder.tally(call.function)
        functions = {name: self._function(name) for name in self._entry_names()}
        for call in running:
            functions[call.function].unfinished.append(unfinished_call(call, now))
        warnings = [Caveat(code.value, message, function) for code, message, function in self._warnings.given]
        warnings += [caveat for tally in tallies.values() for caveat in tally.caveats()]
        warnings += [self._no_calls(spec) for spec, found in self._entries.names.items() if not found & tallies.keys()]
        return Report([], warnings, list(functions.values()))

    def _entry_names(self) -> dict[str, None]:
        """In the order typed. A glob has an entry only for each name that was called."""
        called = self._recorder.tallies.keys()
        return dict.fromkeys(self._entries.marked.blocks) | dict.fromkeys(
            name
            for spec, found in self._entries.names.items()
            for name in (sorted(found & called) if spec.pattern.is_glob else [from_system(spec.text)])
        )

    def _function(self, name: str) -> Function:
        tally = self._recorder.tallies.get(name) or self._recorder.new_tally(name)
        tally.locations = {match.location(module) for match, module in self._entries.found.get(name, {}).values()}
        tally.locations |= self._entries.marked.locations.get(name, set())
        return tally.finish()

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
        inlined = "" if spec in self._entries.marked.specs else "be inlined into its callers, or "
        message = f"{name} was never called: it may {inlined}run {elsewhere}"
        return Caveat(Code.NO_CALLS.value, message, name)

    def consult_dwarf(self) -> None:
        """Lines and inlining take seconds to look up, so this waits until the targets are free."""
        tallies = self._recorder.tallies
        for function, path, syscall in self._recorder.paths:
            tallies[function].add_sources((path.names, syscall), _sources(path))
        self._warn_of_unnamed_frames()
        deadline = time.monotonic() + _DOUBTING_SECONDS
        for name in self._entry_names():
            self._warn_of_doubts(name, deadline)
        deadline = time.monotonic() + _INLINING_SECONDS
        for name in self._entry_names():
            self._warn_if_inlined(name, deadline)

    def _warn_of_unnamed_frames(self) -> None:
        """Name each binary that left a frame of a call tree without a name, and say why a script's frames lack."""
        every = {place for _, path, _ in self._recorder.paths for place in path.places[1:]}
        if UNNAMED_JIT in every:
            self._warnings.add(Code.SCRIPT_FRAMES, JIT_ADVICE)
        for advice in sorted({advice for place in _native(every) if (advice := unread_advice(*place))}):
            self._warnings.add(Code.SCRIPT_FRAMES, advice)
        places = _native(every | {path.places[0] for _, path, _ in self._recorder.paths})
        unnamed = {binary for binary, address in places if not binary.name_at(address)}
        for advice in sorted(filter(None, map(stripped_advice, unnamed))):
            self._warnings.add(Code.STRIPPED, advice)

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
        tally = self._recorder.tallies.get(name)
        for match, module in self._entries.found.get(name, {}).values():
            binary = module.binary
            found = doubts(match, binary, bool(tally.syscalls), deadline) if tally else thunk_doubts(match, binary)
            for code, message in found:
                self._warnings.add(code, message, name)


def _native(places: set[Place]) -> list[tuple[Binary, int]]:
    return [place for place in places if place and not isinstance(place, ScriptFrame)]


def _sources(path: Path) -> list[list[str]]:
    """Beside Python's lines, the interpreter's own would only distract, and its DWARF is slow to read."""
    has_scripts = any(isinstance(place, ScriptFrame) for place in path.places)
    return [[source] if (source := _source(place, has_scripts)) else [] for place in path.places]


def _source(place: Place, skips_python: bool) -> str | None:
    if isinstance(place, ScriptFrame):
        return place.source
    if place is None or (skips_python and is_only_python(place[0])):
        return None
    line = place[0].line_at(place[1])
    return line and f"{line[0].rpartition('/')[2]}:{line[1]}"
