"""Which of a survey's functions explain its syscalls, and the command that follows one of them up."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

from c2sys.arch import syscall_numbers
from c2sys.base.shell import typed
from c2sys.report.model import INCOMPLETE_STACK, Run, StackRow, Survey, SurveyFunction

# Two functions explain the same syscalls if this share of the syscalls of each pass through both.
_NEARLY_ALL = 0.9
_SECONDS_TO_WATCH = 10
_IN_MAIN = "(main itself)"

_RUNTIME_MODULE = re.compile(
    r"ld-|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|c\+\+|c\+\+abi|[altm]san|ubsan)(\.so|-[0-9])|libstd-"
)
# What a static C library, C++, Rust and Go put into the program itself.
_RUNTIME_NAME = re.compile(
    r"""__|_(IO|dl|int|nl)_|_start(_c)?$|start_thread$|libc_start_|clone3?$|_Fork$
    | (f|v|vf|d|vd)?printf$|f?puts$|f?putc(har)?$|f?getc(har)?$|f(open|close|read|write|flush|gets|seek|tell)(64)?$
    | (m|c|re|sysm)alloc$|free$|s?brk$|(open|read|close)dir(64)?$|new_do_write$|u?sleep$|syscall$|pthread_|call_init$
    | <?&?(mut\ )?(std|core|alloc)::
    | (runtime|syscall|internal|os|io|net|bufio|fmt|log|time|sync|path|encoding|crypto|golang\.org/x/sys)[./]
    """,
    re.VERBOSE,
)
_MAIN = re.compile(r"(\w+::|main\.)?main$")
_MUSL_THREAD = ["__clone", "start"]
_PYTHON = "py:"
# As node and Java name code, but for their own libraries.
_OWN_GENERATED = re.compile(r"(JS|LazyCompile|Eval|Script):(?!.* node:)|\S+ (?!(javax?|jdk|sun)\.)[\w$.]+\.[\w$<>]+\(")
_PYTHON_BINARY = re.compile(r".*/((lib|platform-)?python[^/]*|lib-dynload/[^/]+)$")
_STANDARD_LIBRARY = re.compile(r"<frozen |.*/lib(64)?/python3\.?\d+(\.zip)?/(?!(site|dist)-packages/)")
_PYTHON_MACHINERY = re.compile(r"py:(importlib|runpy|site|sitecustomize|zipimport|encodings)\.")


class Leads:
    """Reads a survey's stacks without the frames of the C library, of a language's runtime, and of main."""

    def __init__(self, survey: Survey) -> None:
        # The stacks know a function only by its name. The heaviest of that name stands for them all.
        self._by_name = {row.name: row for row in reversed(survey.functions) if row.name}
        self._is_own = _own_test(survey.functions)
        own = {name for name, row in self._by_name.items() if self._is_own(row)}
        self._mains = {name for row in survey.stacks for name in _mains_in(row.frames or [], own)}
        has_musl_threads = any((row.frames or [])[:2] == _MUSL_THREAD for row in survey.stacks)
        self._own = own - self._mains - set(_MUSL_THREAD * has_musl_threads)
        self._survey = survey
        # For each function, the syscalls with no other of the program's own between it and them.
        self._direct: Counter[str] = Counter()
        self._through: Counter[tuple[str, str]] = Counter()
        for row in survey.stacks:
            frames = [name for name in row.frames or [] if name in self._own]
            self._direct.update(dict.fromkeys(frames[-1:], row.count))
            self._through.update({pair: row.count for pair in pairwise(frames) if pair[0] != pair[1]})

    def ranked(self, most: int) -> list[SurveyFunction]:
        """The most syscalls first. Half the places go to those that make the most themselves."""
        rows = self._explaining()
        makers = sorted(rows, key=self.direct_syscalls, reverse=True)[: most // 2]
        chosen = list(dict.fromkeys(row.func for row in (*filter(self.direct_syscalls, makers), *rows)))[:most]
        return [row for row in rows if row.func in chosen][:most]

    def _explaining(self) -> list[SurveyFunction]:
        """The program's own functions; but of a chain of them with nearly the same syscalls, only the innermost."""
        passing = {
            caller
            for (caller, callee), count in self._through.items()
            if count >= _NEARLY_ALL * max(self._by_name[name].syscall_count for name in (caller, callee))
            and self._direct[caller] <= (1 - _NEARLY_ALL) * self._by_name[caller].syscall_count
        }
        explaining = self._own - passing
        return [row for row in self._survey.functions if row.name in explaining and self._is_own(row)]

    def direct_syscalls(self, function: SurveyFunction) -> int:
        return min(self._direct[function.name or ""], function.syscall_count)

    def stacks(self) -> list[StackRow]:
        """The stacks with only the program's own frames. One that has none goes by where it came from."""
        return [replace(row, frames=row.frames and self._own_frames(row.frames)) for row in self._survey.stacks]

    def _own_frames(self, frames: list[str]) -> list[str]:
        """Where a JIT's map names frames, they are the program, and the native ones its runtime."""
        generated = [name for name in frames if name not in self._by_name and _OWN_GENERATED.match(name)]
        if own := generated or [name for name in frames if name in self._own]:
            return own
        if self._mains.intersection(frames):
            return [_IN_MAIN]
        return [INCOMPLETE_STACK if frames[0] == INCOMPLETE_STACK else "(start-up, libraries and runtime)"]

    def next_function(self, is_attached: bool) -> SurveyFunction | None:
        """The one that makes the most syscalls itself. An attach would never see main begin."""
        mains = [row for row in self._survey.functions if row.name in self._mains and not is_attached]
        best = max(self._explaining(), key=self.direct_syscalls, default=None)
        in_main = sum(row.count for row in self.stacks() if row.frames == [_IN_MAIN])
        if best and self.direct_syscalls(best) >= in_main:
            return best
        return next(iter(mains), None) or self._busiest_wrapper() or best

    def _busiest_wrapper(self) -> SurveyFunction | None:
        innermost: Counter[str] = Counter()
        for row in self._survey.stacks:
            if known := [name for name in row.frames or [] if name in self._by_name]:
                innermost[known[-1]] += row.count
        return next((self._by_name[name] for name, _ in innermost.most_common(1)), None)


def _own_test(functions: list[SurveyFunction]) -> Callable[[SurveyFunction], bool]:
    """Python is a runtime, and so is its standard library, unless the program is part of that, as http.server is."""
    python = [row for row in functions if (row.name or "").startswith(_PYTHON)]
    candidates = [row for row in python if not _PYTHON_MACHINERY.match(row.name or "")]
    outside = [row for row in candidates if not _STANDARD_LIBRARY.match(row.module or "")]
    names = {row.name for row in outside or candidates}

    def is_own(function: SurveyFunction) -> bool:
        if (function.name or "").startswith(_PYTHON):
            return function.name in names
        return _is_own_native(function) and not (python and _PYTHON_BINARY.match(function.module or ""))

    return is_own


def _is_own_native(function: SurveyFunction) -> bool:
    name = function.name or ""
    module = os.path.basename(function.module or "")
    is_wrapper = name in syscall_numbers.ALL_NAMES or name.removesuffix("64") in syscall_numbers.ALL_NAMES
    return not (_RUNTIME_MODULE.match(module) or is_wrapper or (_RUNTIME_NAME.match(name) and "+0x" not in name))


def _mains_in(frames: list[str], own: set[str]) -> list[str]:
    """Find main in a stack. In Python, it is the body of the script.

    In a stripped program, it is the first frame of its own after the C library's start.
    """
    if python := [name for name in frames if name.startswith(_PYTHON)]:
        return [name for name in [name for name in python if name in own][:1] if name.endswith(".<module>")]
    found = [name for name in frames[:12] if _MAIN.match(name)]
    if "__libc_start_main" in frames[1:2] and not found:
        program = frames[0].rpartition("+0x")[0]
        found = [name for name in frames[2:4] if name.startswith(f"{program}+0x")][:1]
    return found


def next_command(function: SurveyFunction, run: Run, command: Sequence[str]) -> str:
    """Return a line for a shell that traces the function: in `command`, or if that is empty in the run's processes."""
    options = ["-q", "--files", *(["-e", run.options.syscalls] if run.options.syscalls else [])]
    options += [word for glob in run.options.paths or () for word in ("-P", glob)]
    options += ["--debuginfod"] if run.options.debuginfod else []
    options += [] if run.options.overhead is None else ["--overhead", f"{run.options.overhead:g}"]
    func = _as_argument(function)
    # A Python function can be traced only in a program that c2sys starts.
    if command or func.startswith(_PYTHON):
        return typed(["c2sys", *options, func, "--", *(command or ["COMMAND"])])
    options += ["-d", str(_SECONDS_TO_WATCH), *(["--children"] if run.options.children else [])]
    pids = ",".join(map(str, run.pids[:1] if run.options.children else run.pids))
    return typed(["c2sys", *options, "-p", pids, func])


def _as_argument(function: SurveyFunction) -> str:
    """A module whose name starts with a dash would be taken for an option, so it goes by its path."""
    func = function.func or ""
    if func.startswith("-"):
        func = os.path.join(os.path.dirname(function.module or "") or ".", func)
    return os.fsdecode(func.encode())
