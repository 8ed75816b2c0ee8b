"""A survey's stacks as a user would know them: without main, the C library and the runtime of the language."""

import os
import re
from typing import NamedTuple

from c2sys.report.model import INCOMPLETE_STACK, Survey, SurveyFunction
from c2sys.report.standing import PYTHON, Standing, is_unnamed, standing

IN_MAIN = "(main itself)"
IN_RUNTIME = "(start-up and runtime)"
FINDING_MODULES = "(finding modules to import)"
IMPORT = "import "

_MAIN = re.compile(r"(\w+::|main\.)?main$|void [\w$.]+\.main\(java")
_MUSL_THREAD = ["__clone", "start"]
_IMPORTER, _MODULE_BODY = "py:importlib._bootstrap", ".<module>"
_JAVA_METHOD = re.compile(r"\S+ ([\w$./]+\.[\w$<>]+)\(.*")
# Python's private functions, and the methods through which Go passes all its input and output.
_LIBRARY_HELPER = re.compile(r"py:.*\._[a-z]\w*$|net/.*\.(Read|Write)$")


class OwnStack(NamedTuple):
    """Holds what is shown of one stack, and what can stand in for that as a FUNC."""

    # With none of the program's own, it is one of the names in brackets.
    frames: tuple[str, ...]
    main: SurveyFunction | None
    # The innermost function with a name, which is usually the C library's for the syscall.
    wrapper: SurveyFunction | None


class OwnFrames:
    """Shortens the stacks of one survey."""

    def __init__(self, survey: Survey) -> None:
        # The stacks know a function only by its name. The heaviest of that name stands for them all.
        self._functions = {row.name: row for row in reversed(survey.functions) if row.name}
        self._shown_as: dict[str, SurveyFunction] = {}
        python = {self._standing(name) for name in self._functions if name.startswith(PYTHON)}
        # A program may be a part of Python's library, as http.server is.
        self._is_in_python_library = Standing.OWN not in python

    def function(self, name: str) -> SurveyFunction | None:
        """Return the function that a shown frame stands for, if that can be traced."""
        return self._shown_as.get(name) or self._functions.get(name)

    def of(self, frames: list[str]) -> OwnStack:
        frames = frames[2:] if frames[:2] == _MUSL_THREAD else frames
        mains = self._mains_in(frames)
        rest = [name for name in self._with_imports(frames) if name not in mains]
        shown = self._own(rest) or self._library(rest) or [_instead(frames, bool(mains))]
        named = (name for name in reversed(frames) if not (is_unnamed(name) or name.startswith("__")))
        wrapper = next(filter(None, map(self.function, named)), None) or self.function(frames[-1] if frames else "")
        return OwnStack(tuple(map(_brief, shown)), next(filter(None, map(self.function, mains)), None), wrapper)

    def _standing(self, name: str) -> Standing:
        function = self._functions.get(name)
        return Standing.OWN if name in self._shown_as else standing(name, function and function.module)

    def _mains_in(self, frames: list[str]) -> list[str]:
        """Find main in a stack, and what comes before it. In Python, it is the body of the script.

        In a stripped program, it is the first frame of its own after the C library's start.
        """
        if python := [name for name in frames if name.startswith(PYTHON) and not name.startswith("py:runpy.")]:
            return [name for name in python[:1] if name.endswith(_MODULE_BODY)]
        found = [name for name in frames[:12] if _MAIN.match(name)]
        if "__libc_start_main" in frames[1:2] and not found:
            program = frames[0].rpartition("+0x")[0]
            found = [name for name in frames[2:4] if name.startswith(f"{program}+0x")][:1]
        return found

    def _with_imports(self, frames: list[str]) -> list[str]:
        """Turn the body of each module that is being imported into a frame that says so, but once for a package."""
        result: list[str] = []
        caller = package = ""
        for name in frames:
            if name.endswith(_MODULE_BODY) and caller.startswith(_IMPORTER) and name in self._functions:
                module = name.removeprefix(PYTHON).removesuffix(_MODULE_BODY)
                self._shown_as[IMPORT + module] = self._functions[name]
                result += [IMPORT + module] if module.partition(".")[0] != package else []
                package = module.partition(".")[0]
            elif name.startswith(PYTHON) or not caller.startswith(_IMPORTER):
                result.append(name)
            caller = name if name.startswith(PYTHON) else caller
        return result

    def _own(self, frames: list[str]) -> list[str]:
        """Where a JIT's map names frames, they are the program, and the native ones its runtime."""
        if generated := [
            each for each in frames if not self.function(each) and self._standing(each) is not Standing.RUNTIME
        ]:
            return [name for name in generated if self._standing(name) is Standing.OWN]
        own = [name for name in frames if self._standing(name) is Standing.OWN]
        if not any(name.startswith((PYTHON, IMPORT)) for name in frames):
            return own
        if self._is_in_python_library and not any(name.startswith(IMPORT) for name in own):
            own = [name for name in frames if self._standing(name) is not Standing.RUNTIME]
        return [name for name in own if not self._is_in_shared_library(name)]

    def _is_in_shared_library(self, name: str) -> bool:
        """Under Python, a library such as libcrypto is a part of some module that the user does know."""
        function = self.function(name)
        module = os.path.basename(function.module or "") if function else ""
        return module.startswith("lib") and ".so" in module and ".cpython-" not in module

    def _library(self, frames: list[str]) -> list[str]:
        return [name for name in frames if self._standing(name) is Standing.LIBRARY and not _LIBRARY_HELPER.match(name)]


def _instead(frames: list[str], has_main: bool) -> str:
    """Say where a stack that has no frame to show came from."""
    if has_main:
        return FINDING_MODULES if any(name.startswith(_IMPORTER) for name in frames) else IN_MAIN
    return INCOMPLETE_STACK if frames[:1] == [INCOMPLETE_STACK] else IN_RUNTIME


def _brief(name: str) -> str:
    return method[1] if (method := _JAVA_METHOD.fullmatch(name)) else name
