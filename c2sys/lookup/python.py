"""The Python functions that the FUNCs mean, and why one was not found."""

import fnmatch
import re
from collections.abc import Callable, Iterator
from functools import cache, reduce
from itertools import accumulate
from typing import NamedTuple

from c2sys.lookup.search import Search
from c2sys.python import PREFIX, layout
from c2sys.report.model import Location
from c2sys.report.warnings import Code, Warnings
from c2sys.symbols.cpython.codes import FROZEN_NAMES, SCRIPT_NAMES
from c2sys.symbols.cpython.functions import Found, Function, Meaning
from c2sys.symbols.spec import Spec

_MOST_LOCATIONS, _MOST_PASSED_OVER = 100, 100_000
_SURVEY = "a survey, with no FUNC, shows the names"
_NO_PYTHON = "no traced process ran Python; c2sys needs CPython 3.11 to 3.14"
_NOT_SEEN = f"no Python function of that name ran; write py:MODULE.QUALNAME, with a script's stem as MODULE; {_SURVEY}"
_NATIVE = "it is not written in Python; name a Python function that calls it, or its native function without py:"

# Says what a dotted name leads to in the process at hand.
LookUp = Callable[[str], Found | None]


class Slot(NamedTuple):
    """Holds the number of a function's slot, the report entries that it counts for, and whether --until means it."""

    number: int
    names: tuple[str, ...]
    is_end: bool


class PythonFunctions:
    """Gives each function that a FUNC means a slot in the hook, which is the same in every process of a run."""

    def __init__(self, search: Search, names: dict[Spec, set[str]], warnings: Warnings) -> None:
        self._search = search
        self._names = names
        self._warnings = warnings
        # Each FUNC, without its prefix.
        self.patterns = {spec: spec.text.removeprefix(PREFIX) for spec in search.specs if spec.text.startswith(PREFIX)}
        self.locations: dict[str, set[Location]] = {}
        # By the report entries that a function counts for, whether it ends calls, and its name in a stack: its slot.
        self._slots: dict[tuple[tuple[str, ...], bool, str], int] = {}
        # The functions that a FUNC has been seen to lead to, though it is none of their own names.
        self._aliases: dict[Function, set[Spec]] = {}
        # For a glob within a module or a class that goes by another name, the same glob within that.
        self._other_globs: dict[Spec, set[str]] = {}
        # The functions that have run, and were not traced.
        self._passed_over: set[Function] = set()
        search.causes |= dict.fromkeys(self.patterns, _NO_PYTHON)

    @property
    def generation(self) -> int:
        """Return a number that grows whenever a function may get another answer than it has had."""
        return sum(map(len, self._aliases.values())) + sum(map(len, self._other_globs.values()))

    def note_python(self, obstacle: str | None) -> None:
        """Note that a process has CPython, and why its functions cannot be traced if they cannot."""
        for spec in self.patterns:
            if self._search.causes[spec] == _NO_PYTHON or (obstacle is None and spec not in self._search.awaited):
                self._search.causes[spec] = obstacle or _NOT_SEEN
        if obstacle is None:
            self._search.awaited |= dict.fromkeys(self.patterns.keys() - self._search.awaited.keys(), True)

    def may_mean(self, own_name: str) -> bool:
        """Say whether a FUNC may mean a function of this name, in some class."""
        last_parts = [pattern.rpartition(".")[2] for pattern in self.patterns.values()]
        return any(part == own_name or _is_glob(part) for part in last_parts)

    def interests(self) -> bytes:
        """Return the table by which the hook picks the functions to ask about."""
        table = bytearray(layout.INTERESTS)
        marks = [(name, layout.MODULE_NAME | layout.BODY_NAME) for name in (*SCRIPT_NAMES, *FROZEN_NAMES)]
        marks += [(function.own_name, layout.FUNCTION_NAME) for function in self._aliases]
        patterns = [*self.patterns.values(), *(each for globs in self._other_globs.values() for each in globs)]
        for name, flags in [*marks, *(mark for pattern in patterns for mark in _marks_for(pattern))]:
            table[reduce(lambda sum, letter: sum * layout.NAME_FACTOR + ord(letter), name, 0) % len(table)] |= flags
        return bytes(table)

    def slot_of(self, function: Function, look_up: LookUp) -> Slot | None:
        """Return the slot of a function that is about to run, if it is to be traced."""
        for spec, pattern in self.patterns.items():
            if self._may_be_alias(spec, function):
                self._resolve(spec, pattern, look_up, is_ending=False)
        found = {spec: name for spec in self.patterns if (name := self._entry_for(spec, function))}
        if not found:
            if len(self._passed_over) < _MOST_PASSED_OVER:
                self._passed_over.add(function)
            return None
        names = tuple(dict.fromkeys(name for spec, name in found.items() if spec not in self._search.ends))
        key = (names, not self._search.ends.isdisjoint(found), function.names[0])
        if key not in self._slots and len(self._slots) == layout.SLOTS:
            self._warnings.add(Code.LOST, f"only {layout.SLOTS} Python functions are traced; narrow the glob")
            return None
        for spec, name in found.items():
            self._add(spec, name, function)
            if doubt := self._doubt(function):
                self._warnings.add(Code.ASYNC, f"{name} {doubt}", name if name in names else None)
        return Slot(self._slots.setdefault(key, len(self._slots)), *key[:2])

    def _doubt(self, function: Function) -> str | None:
        if function.is_generator:
            return "is a generator: a call is one resumption, and not the whole of it"
        if function.is_coroutine and self._search.ends:
            return "is a coroutine, but --until follows the thread: other tasks count for a call, and can end it"
        return None

    def is_end(self, frame: str) -> bool:
        """Say whether a frame of this name is of a function of --until."""
        ends, name = self._search.ends & self.patterns.keys(), frame.removeprefix(PREFIX)
        globs = [glob for spec in ends for glob in (self.patterns[spec], *self._other_globs.get(spec, ()))]
        is_alias = any(name in function.names and ends & specs for function, specs in self._aliases.items())
        return frame != name and (is_alias or any(_compiled(glob).match(name) for glob in globs))

    def _may_be_alias(self, spec: Spec, function: Function) -> bool:
        """Say whether a FUNC ends as the function's name does, and so may be that in another module."""
        pattern = self.patterns[spec]
        if function.is_body or pattern in function.names or spec in self._aliases.get(function, ()):
            return False
        return not (_is_glob(pattern) or self._names[spec]) and pattern.endswith(f".{function.qualname}")

    def _entry_for(self, spec: Spec, function: Function) -> str | None:
        """A glob means functions with names, and no module's or class's body, lambda or comprehension."""
        pattern = self.patterns[spec]
        if _is_glob(pattern):
            names = [] if function.is_body or function.own_name.startswith("<") else function.names
            globs = (pattern, *self._other_globs.get(spec, ()))
            matched = [name for name in names if any(_compiled(each).match(name) for each in globs)]
            is_own = matched and matched[0].endswith(f".{function.qualname}")
            return PREFIX + (function.names[0] if is_own else matched[0]) if matched else None
        if pattern in function.names and function.is_body and function.own_name != "<module>":
            self._refuse(spec, _class_advice(spec))
            return None
        return PREFIX + pattern if pattern in function.names or spec in self._aliases.get(function, ()) else None

    def _add(self, spec: Spec, name: str, function: Function | None) -> None:
        self._search.note_found(spec)
        self._names[spec].add(name)
        if spec in self._search.ends:
            return
        locations = self.locations.setdefault(name, set())
        if function and len(locations) < _MOST_LOCATIONS:
            locations.add(Location(function.file, function.names[0], "0x0"))

    def _refuse(self, spec: Spec, cause: str) -> None:
        self._search.causes[spec] = cause
        self._search.awaited[spec] = False

    def resolve(self, look_up: LookUp, module: str | None = None) -> None:
        """See what the FUNCs lead to: all, or those within a module that has just run.

        So a function that is never called is no mistake, and one is found by a name that an import has given it.
        """
        for spec, pattern in self.patterns.items():
            if module is None or module in SCRIPT_NAMES or pattern.startswith(f"{module}."):
                self._resolve(spec, pattern, look_up, is_ending=module in SCRIPT_NAMES)

    def _resolve(self, spec: Spec, pattern: str, look_up: LookUp, is_ending: bool) -> None:
        found = None if _is_glob(pattern) else look_up(pattern)
        function = found and found.function
        if found is None:
            self._resolve_glob(spec, pattern, look_up, is_ending)
        elif found.meaning is Meaning.NATIVE:
            self._refuse(spec, _NATIVE)
        elif found.meaning in (Meaning.CLASS, Meaning.MODULE):
            self._refuse(spec, _class_advice(spec, found.type_name))
        elif found.type_name == "cached_property" or (function and pattern in function.names):
            self._add(spec, PREFIX + pattern, function or None)
        elif not function:
            self._search.causes[spec] = f"it is a {found.type_name}, and no Python function of that name ran; {_SURVEY}"
        elif spec not in self._aliases.get(function, ()):
            meaning = found.meaning
            # A closure's code is that of all its kin, and a base class's method counts for all the other classes too.
            if meaning is Meaning.INHERITED or "<" in function.qualname or is_ending:
                advice = f"it is another name for a function; try {PREFIX}{function.names[0]}"
                self._search.causes[spec] = advice
                self._search.awaited[spec] = meaning is not Meaning.INHERITED
            else:
                self._add_alias(spec, function)

    def _resolve_glob(self, spec: Spec, pattern: str, look_up: LookUp, is_ending: bool) -> None:
        """A glob within a module or a class that exists is no mistake, though none of its functions has run."""
        scope = _literal_start(pattern).rpartition(".")[0]
        found = look_up(scope) if _is_glob(pattern) and scope else None
        if found is None or found.home is None:
            return
        other = found.home + pattern.removeprefix(scope)
        if found.home != scope and found.home not in SCRIPT_NAMES and other not in self._other_globs.get(spec, ()):
            if is_ending:
                self._search.causes[spec] = f"that {found.type_name} goes by another name; try {PREFIX}{other}"
                return
            self._other_globs.setdefault(spec, set()).add(other)
        self._add(spec, PREFIX + pattern, None)

    def _add_alias(self, spec: Spec, function: Function) -> None:
        name = PREFIX + self.patterns[spec]
        self._aliases.setdefault(function, set()).add(spec)
        self._add(spec, name, function)
        if function in self._passed_over:
            advice = f"to count them, trace {PREFIX}{function.names[0]}"
            self._warnings.add(Code.LOST, f"{name} had calls before an import gave it that name; {advice}", name)


def _class_advice(spec: Spec, kind: str = "class") -> str:
    return f"that is a {kind}; name one of its functions, or all of them with {spec.text}.*"


def _is_glob(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


def _literal_start(pattern: str) -> str:
    return re.split(r"[*?]", pattern)[0]


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(fnmatch.translate(pattern.replace("[", "[[]")))


def _marks_for(pattern: str) -> Iterator[tuple[str, int]]:
    """Yield the names that a function which the pattern means, or its module, must have one of."""
    scopes = list(accumulate(_literal_start(pattern).split(".")[:-1], "{}.{}".format))
    yield from ((scope, layout.BODY_NAME) for scope in scopes)
    if not _is_glob(last := pattern.rpartition(".")[2]):
        yield last, layout.FUNCTION_NAME
    else:
        yield from ((scope, layout.MODULE_NAME) for scope in scopes)
        yield scopes[-1] if scopes else "", layout.PACKAGE_NAME
