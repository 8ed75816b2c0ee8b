"""The functions that the FUNCs mean in each module, and why one was not found."""

import os
import re
from itertools import islice
from typing import NamedTuple

from c2sys.base.debug import log
from c2sys.base.resources import files_to_keep
from c2sys.base.text import decode, from_system
from c2sys.errors import FunctionNotFoundError
from c2sys.lookup.addresses import function_starting_at, why_no_function
from c2sys.report.model import Location
from c2sys.symbols import futures, names
from c2sys.symbols.binary import Binary, per_binary
from c2sys.symbols.hook import HOOK
from c2sys.symbols.modules import VDSO, Module
from c2sys.symbols.spec import Pattern, Spec
from c2sys.symbols.stripped import remedy
from c2sys.symbols.tables import CODE, Kind, Symbol

_REMEMBERED_MODULES = 100
_CANDIDATES = 3000
_SURVEY = "a survey, with no FUNC, and --tree under a native function show"
_JAVASCRIPT = f"c2sys cannot count the calls of a JavaScript function; {_SURVEY} them, under node --perf-basic-prof"
_JAVA = (
    f"c2sys cannot count the calls of a Java method; {_SURVEY} them, "
    "under java -XX:+PreserveFramePointer and after jcmd PID Compiler.perfmap"
)


class Match(NamedTuple):
    """A function that a FUNC means, and the name of the report entry that counts it."""

    spec: Spec
    name: str
    symbol: Symbol

    def location(self, module: Module) -> Location:
        return Location(from_system(module.path), self.symbol.name or None, f"{self.symbol.address:#x}")


class Search:
    """Looks for the FUNCs in each module that it is shown, and can explain those that it never found."""

    def __init__(self, functions: tuple[str, ...], until: tuple[str, ...] = ()) -> None:
        self.specs = [Spec(text) for text in (*functions, *until)]
        # Those of --until, which end calls and have none counted.
        self.ends = frozenset(self.specs[len(functions) :])
        self._found: set[Spec] = set()
        self._seen: dict[Binary, Module] = {}
        # The FUNCs that are addresses, and whose MODULE has been the whole name of a file.
        self._placed: set[Spec] = set()
        # For each FUNC that no module can have, why it has not been found so far.
        self.causes: dict[Spec, str] = {}
        # For those of them of which that is known, whether they may yet be.
        self.awaited: dict[Spec, bool] = {}

    def matches(self, module: Module) -> list[Match]:
        """Return the functions in the module that the FUNCs mean."""
        # The vDSO repeats libc's names, and makes no syscall that libc's function would not.
        if module.path in (VDSO, HOOK):
            return []
        found = [match for spec in self.specs for match in self._matches_of(spec, module)]
        self._remember(module)
        return found

    def _matches_of(self, spec: Spec, module: Module) -> list[Match]:
        if spec in self.causes or self._is_for_another_file(spec, module):
            return []
        for pattern in spec.patterns_for(module.path, module.is_executable, module.run_as):
            if functions := _functions_meant(module.binary, pattern):
                self._found.add(spec)
                for _, symbol in functions:
                    log("found %s in %s: %s at %#x", spec.text, module.path, symbol.name, symbol.address)
                typed = from_system(spec.text)
                return [Match(spec, name if pattern.is_glob else typed, symbol) for name, symbol in functions]
        log("%s is not in %s: %s", spec.text, module.path, _why_absent(spec, module))
        return []

    def _is_for_another_file(self, spec: Spec, module: Module) -> bool:
        """An address in `prog` means nothing in `prog.so`, although that has the same stem."""
        if spec.pattern.address is not None and spec.names_file(module.path, module.run_as):
            self._placed.add(spec)
        return spec in self._placed and not spec.names_file(module.path, module.run_as)

    def _remember(self, module: Module) -> None:
        """Modules are kept only to explain a missing FUNC, and only some, since each holds files open."""
        missing = self.missing()
        if not missing:
            self._seen.clear()
            return
        is_first_named = any(
            spec.module and spec.names_module(module.path, module.run_as) and not self._searched(spec)
            for spec in missing
        )
        if is_first_named or len(self._seen) < files_to_keep(_REMEMBERED_MODULES):
            self._seen.setdefault(module.binary, module)

    def note_found(self, spec: Spec) -> None:
        self._found.add(spec)

    def missing(self) -> list[Spec]:
        return [spec for spec in self.specs if spec not in self._found]

    def may_yet_appear(self, spec: Spec) -> bool:
        """Whether waiting is more use than refusing: the name looks like one of a library still to come."""
        if spec in self.causes:
            return self.awaited.get(spec, False)
        modules = self._searched(spec)
        # Only Go has dots in its names, and no interpreter loads Go.
        is_foreign = spec.module is not None or "." in spec.text
        if is_foreign and _interpreted_cause(spec, list(self._seen.values())):
            return False
        if spec.module is not None or spec.pattern.address is not None:
            return not modules
        loads_more = any(module.binary.imports("dlopen") or module.binary.imports("dlmopen") for module in modules)
        return loads_more and not (_other_kind(spec.pattern, modules) or _near_names(spec.pattern, modules))

    def error(self, problems: dict[str, str]) -> FunctionNotFoundError:
        by_cause: dict[str, list[str]] = {}
        for spec in self.missing():
            by_cause.setdefault(self._cause(spec, problems), []).append(from_system(spec.text))
        return FunctionNotFoundError(
            "; ".join(f"cannot find {' or '.join(texts)}: {cause}" for cause, texts in by_cause.items())
        )

    def _searched(self, spec: Spec) -> list[Module]:
        return [
            module
            for module in self._seen.values()
            if spec.module is None or spec.names_module(module.path, module.run_as)
        ]

    def _cause(self, spec: Spec, problems: dict[str, str]) -> str:
        if spec in self.causes:
            return self.causes[spec]
        modules = self._searched(spec)
        interpreted = _interpreted_cause(spec, list(self._seen.values()))
        damaged = {module.path: module.binary.elf.damage for module in modules if module.binary.elf.damage}
        for path, problem in (damaged | problems).items():
            return f"{from_system(path)} {problem}"
        if interpreted and not modules:
            return interpreted
        if not modules:
            loaded = ", ".join(sorted({module.name for module in self._seen.values()})[:12])
            return f"no module {spec.module} was loaded; try one of {loaded}"
        if spec.pattern.address is not None:
            binary = next((module for module in modules if module.is_executable), modules[0]).binary
            return why_no_function(binary, spec.pattern.address, from_system(spec.text.removesuffix(spec.pattern.text)))
        if cause := _other_kind(spec.pattern, modules):
            return cause
        if re.fullmatch(r"[0-9][0-9a-fA-F]{3,15}", spec.pattern.text):
            return f"an address starts with 0x; try {int(spec.pattern.text, 16):#x}"
        for module in self._seen.values():
            if spec.module and _functions_meant(module.binary, spec.pattern):
                return f"it is not in {spec.module}; try {module.name}:{from_system(spec.pattern.text)}"
        if names.closure_numbers(spec.pattern.text):
            unnumbered = names.without_closure_numbers(spec.pattern.text)
            if any(module.binary.matching(Pattern(unnumbered)) for module in modules):
                return f"no closure there is known by that number; try {from_system(unnumbered)}, which means them all"
        for closure in (each for module in modules for each in futures.closures(module.binary, spec.pattern)):
            return f"it is inlined; if it is async, try its body, {names.short_name(closure)}"
        near = _near_names(spec.pattern, modules)
        if interpreted and spec.module is None:
            is_slip = near and "." not in spec.text and _is_slip(spec.text, near[0])
            return f"{interpreted}; or did you mean {near[0]}?" if is_slip else interpreted
        if near:
            return f"no function has that name; did you mean {' or '.join(near)}?"
        for module in modules:
            if module.binary.is_stripped and (module.is_executable or spec.module):
                advice = f"give the function as 0xADDRESS or, for the names, {remedy(module.binary)}"
                return f"{module.name} is stripped; {advice}"
        return (
            "no function has that name, so it may be inlined everywhere, or folded into another; "
            "try --list with a glob, or MODULE:NAME for a library that is loaded later"
        )


def _why_absent(spec: Spec, module: Module) -> str:
    if spec.module is not None and not spec.names_module(module.path, module.run_as):
        return "the FUNC names another module"
    if spec.pattern.address is not None:
        return "no function starts there, or this is not the executable"
    return "it is stripped, and exports no such function" if module.binary.is_stripped else "no function has that name"


def _other_kind(pattern: Pattern, modules: list[Module]) -> str | None:
    for module in modules:
        for symbol in module.binary.matching(pattern):
            if symbol.kind is Kind.DATA:
                return f"it is data in {module.name}, not a function; try --list with a glob"
            if symbol.kind in CODE:
                return f"{symbol.name} is a cold part, which is never called; name the function itself"
    return None


def _near_names(pattern: Pattern, modules: list[Module]) -> list[str]:
    from difflib import get_close_matches  # Here, for start-up time.

    wanted = names.shorten(pattern.text)
    word = (re.findall(r"\w+", wanted) or [wanted])[-1]
    third = max(2, len(word) // 3)
    # A slip of the finger leaves the start or the end of the word whole, unless the word is very short.
    swaps = _swaps(word) if len(word) < 5 else []
    candidates = {
        names.short_name(symbol)
        for module in modules
        for part in {word, word[:third], word[-third:], word[:third].lower(), *swaps}
        for symbol in islice(module.binary.containing(part.encode()), _CANDIDATES)
        if symbol.kind in CODE
    }
    fuller = sorted(
        name
        for name in candidates
        if name.endswith((f"::{wanted}", f".{wanted}", f"/{wanted}")) or name.lower() == wanted.lower()
    )
    swapped = sorted(candidates.intersection(_swaps(wanted)))
    return fuller[:3] or swapped[:3] or get_close_matches(wanted, candidates, cutoff=0.8)


def _is_slip(typed: str, name: str) -> bool:
    """Among an interpreter's thousands of functions, some name is always similar."""
    return sorted(typed) == sorted(name) or typed.lower() in name.lower()


def _swaps(text: str) -> list[str]:
    """The text with each two neighbouring letters exchanged, a slip that difflib scores too low in a short name."""
    return [text[:at] + text[at + 1] + text[at] + text[at + 2 :] for at in range(len(text) - 1)]


@per_binary
def _functions_meant(binary: Binary, pattern: Pattern) -> list[tuple[str, Symbol]]:
    """Find the functions of one binary that the NAME of a FUNC means. Loose spellings are a last resort.

    Each is given as the name that a glob reports it under, and the symbol to probe.
    """
    if pattern.address is not None:
        return [("", symbol)] if (symbol := function_starting_at(binary, pattern.address)) else []
    symbols = binary.matching(pattern)
    if not any(symbol.kind in CODE for symbol in symbols):
        symbols += _go_functions(binary, pattern) + _legacy_closures(binary, pattern)
    found = {
        (symbol.address, names.short_name(symbol)): symbol
        for symbol in symbols
        if symbol.kind in (*CODE, Kind.LABEL) and not names.is_cold(symbol)
    }
    return _with_async_bodies([(name, found[address, name]) for address, name in sorted(found)], binary, pattern)


def _with_async_bodies(found: list[tuple[str, Symbol]], binary: Binary, pattern: Pattern) -> list[tuple[str, Symbol]]:
    """The body of a Rust async function stands in for the function that builds its future."""
    closures = futures.closures(binary, pattern)
    bodies = [(futures.owner_name(each), each) for each in closures if futures.is_async_body(binary, each)]
    replaced = {name for name, _ in bodies}
    return [(name, symbol) for name, symbol in found if name not in replaced] + bodies


def _go_functions(binary: Binary, pattern: Pattern) -> list[Symbol]:
    """The Go functions that source code calls by this name, such as `disk.Sync`."""
    if not binary.go or not re.search(r"[./]", pattern.text):
        return []
    main = _plugin_path(binary)
    return [
        symbol
        for symbol in binary.containing(*(word for word in pattern.fragments if word != b"main"))
        if symbol.kind is Kind.GO_FUNCTION
        and any(map(pattern.matches_spelling, names.go_spellings(names.short_name(symbol), main)))
    ]


def _plugin_path(binary: Binary) -> str | None:
    """The import path that a Go plugin's package main was given."""
    for symbol in binary.named(["go.link.thispluginpath", "go:link.thispluginpath"]):
        return decode(binary.elf.read(symbol.address, symbol.size))
    return None


def _legacy_closures(binary: Binary, pattern: Pattern) -> list[Symbol]:
    """The closures that `{closure#N}` means where symbols have no numbers. DWARF has them; an only one is the first."""
    numbers = names.closure_numbers(pattern.text)
    if not numbers:
        return []
    candidates = binary.matching(Pattern(names.without_closure_numbers(pattern.text)))
    closures = [each for each in candidates if futures.is_closure(each) and each.name.startswith("_Z")]
    # DWARF's name for a closure has only its own number, and not those of the closures around it.
    if any(numbers[:-1]):
        return []
    only_name = "#0}" if len({each.address for each in closures}) == 1 else ""
    return [each for each in closures if f"#{numbers[-1]}}}" in (futures.source_name(binary, each) or only_name)]


def _interpreted_cause(spec: Spec, modules: list[Module]) -> str | None:
    """The advice for a FUNC that was not found, if the program is an interpreter that c2sys knows."""
    if spec.module not in (None, "js", "node", "java", "python") or spec.pattern.address is not None:
        return None
    if any(module.name == "libjvm.so" for module in modules):
        return f"no native function has that name, and {_JAVA}"
    if any(re.fullmatch(r"(lib)?node(js)?(\.so.*)?", os.path.basename(module.path)) for module in modules):
        return f"no native function has that name, and {_JAVASCRIPT}"
    is_cpythons_own = spec.pattern.text.startswith(("Py", "_Py"))
    if not is_cpythons_own and any(module.binary.named(["_PyRuntime"]) for module in modules):
        name = from_system(spec.pattern.text)
        example = f"py:{name}" if "." in name else f"py:MODULE.{name}"
        return f"no native function has that name; for a Python function, write {example}"
    return None
