"""The report entries that have no address: Python functions and blocks, whose calls the target itself marks."""

from c2sys.base.text import from_system
from c2sys.lookup.search import Search
from c2sys.python.launching import PREFIX
from c2sys.report.model import Location
from c2sys.report.warnings import Code, Warnings
from c2sys.symbols.spec import Spec

_MOST_NAMES, _MOST_LOCATIONS = 100_000, 100
_SURVEY = "a survey, with no FUNC, shows the names"
_NO_HOOK = f"no Python loaded c2sys's hook, which needs PYTHONPATH to be passed on, and no -E, -I or -S; {_SURVEY}"
_NOT_SEEN = f"no Python function of that name ran; write py:MODULE.QUALNAME, with a script's stem as MODULE; {_SURVEY}"
_NATIVE = "it is not written in Python; name a Python function that calls it, or its native function without py:"


class Marked:
    """Takes in what the hook says of the functions that it has found, and of those that it could not."""

    def __init__(self, search: Search, names: dict[Spec, set[str]], warnings: Warnings) -> None:
        self._search = search
        self._names = names
        self._warnings = warnings
        self.specs = [spec for spec in search.specs if spec.text.startswith(PREFIX)]
        self.locations: dict[str, set[Location]] = {}
        # The names of the blocks that have begun.
        self.blocks: list[str] = []
        search.causes |= dict.fromkeys(self.specs, _NO_HOOK)

    def note(self, kind: str, words: list[str]) -> None:
        """The words come from the target, and may be anything."""
        match kind, words:
            case "started", []:
                self._explain(_NOT_SEEN)
            case "unfit", [version]:
                self._explain(f"the command's Python is {version}, and c2sys needs CPython 3.11 or later")
            case "found", [name, number, is_resumable, path] if spec := self._spec(number):
                self._add(spec, name, path, is_resumable == "1")
            case "elsewhere", [name, number] if spec := self._spec(number):
                self._search.causes[spec] = f"a function goes by the name that it was defined with; try {name}"
            case "native", [number] if spec := self._spec(number):
                self._search.causes[spec] = _NATIVE
            case "class", [number] if spec := self._spec(number):
                self._search.causes[spec] = f"that is a class; name a method, or all of them with {spec.text}.*"
            case "switches", [name] if name in self.locations:
                message = f"a call of {name} ran in a greenlet, whose switches c2sys does not follow"
                self._warnings.add(Code.STACK_SWITCH, f"{message}, so its counts are not exact", name)
            case "displaced", []:
                cause = "the program's profiler and its tracer or coverage left no room for c2sys's hook"
                self._warnings.add(Code.LOST, f"calls of Python functions may have been missed: {cause}; drop one")

    def _spec(self, number: str) -> Spec | None:
        return next((spec for index, spec in enumerate(self.specs) if str(index) == number), None)

    def _explain(self, cause: str) -> None:
        causes = self._search.causes
        causes |= {spec: cause for spec in self.specs if causes[spec] == _NO_HOOK}

    def _add(self, spec: Spec, name: str, path: str, is_resumable: bool) -> None:
        if len(self.locations) >= _MOST_NAMES:
            self._warnings.add(Code.LOST, f"only {_MOST_NAMES} Python functions are traced; narrow the glob")
            return
        self._search.note_found(spec)
        self._names[spec].add(name)
        locations = self.locations.setdefault(name, set())
        if len(locations) < _MOST_LOCATIONS:
            locations.add(Location(from_system(path), name.removeprefix(PREFIX), "0x0"))
        if is_resumable:
            message = f"{name} is a generator or a coroutine: a call is one resumption, and not the whole of it"
            self._warnings.add(Code.ASYNC, message, name)
