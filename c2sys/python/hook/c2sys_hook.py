"""Runs in the target, and tells the tracer when a named Python function begins and ends.

It does so with marks: unsetenv of a name that is not set, which has a breakpoint, and does nothing without one.
`engines/ptrace/marks.py` reads them. Only modules that are built in are imported, since the target may lack all others.
"""

import _thread
import atexit
import builtins
import os
import sys
from sys import getprofile, gettrace, setprofile, settrace

# A test may mock any module, and Python empties them all while finalizers still run. So the hook has its own copy of
# what it needs, and is itself kept out of sys.modules.
globals()["__builtins__"] = dict(vars(builtins))

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType
    from typing import Any

_IS_FUNCTION, _IS_RESUMABLE = 0x1, 0x20 | 0x80 | 0x200
# In Python 3.11: RETURN_VALUE and YIELD_VALUE.
_ORDINARY_ENDS = (83, 86)
_UNCLAIMED_TOOLS = (4, 3)
# These have other names until importlib is imported.
_FROZEN = {"_frozen_importlib": "importlib._bootstrap", "_frozen_importlib_external": "importlib._bootstrap_external"}
_MOST_REMEMBERED = 100_000
_NATIVE_TYPES = (
    "builtin_function_or_method",
    "classmethod_descriptor",
    "cython_function_or_method",
    "method_descriptor",
    "wrapper_descriptor",
)
# By the name of its type: where a wrapper keeps its function.
_WRAPPERS = {
    "_lru_cache_wrapper": "__wrapped__",
    "cached_property": "func",
    "classmethod": "__func__",
    "method": "__func__",
    "partial": "func",
    "property": "fget",
    "staticmethod": "__func__",
}

_patterns: "list[str]" = []
# By module, file and qualified name: the report entries that a function counts for, which is none for most.
_entries: "dict[tuple[object, str, str], tuple[str, ...]]" = {}
_unsetenv = os.unsetenv
_modules = sys.modules
_caller = sys._getframe
_is_finalizing = sys.is_finalizing


def start() -> None:
    _patterns.extend(os.environ.get("C2SYS_PYTHON_FUNCTIONS", "").splitlines())
    _mark("started")
    atexit.register(_look_for_uncalled)
    if hasattr(sys, "monitoring"):
        _start_monitoring(sys.monitoring)
    else:
        _start_profiling()


def _mark(*words: object) -> None:
    _unsetenv(("c2sys:" + "\t".join(map(str, words))).replace("=", "-").encode(errors="backslashreplace"))


def _matches(pattern: str, name: str) -> bool:
    """Match a glob. Each piece between stars is taken at its first chance."""
    first, *pieces = pattern.split("*")
    if not pieces:
        return len(first) == len(name) and _fits(first, name, 0)
    at, end = len(first), len(name) - len(pieces[-1])
    for piece in pieces[:-1]:
        at = next((start for start in range(at, end + 1) if _fits(piece, name, start)), end + 1) + len(piece)
    return at <= end and _fits(first, name, 0) and _fits(pieces[-1], name, end)


def _fits(piece: str, name: str, start: int) -> bool:
    part = name[start : start + len(piece)]
    return len(part) == len(piece) and all(wanted in ("?", found) for wanted, found in zip(piece, part, strict=True))


def _path_of(variables: "dict[str, Any]") -> object:
    """A script loses its __file__ when it has run."""
    return variables.get("__file__") or getattr(variables.get("__loader__"), "path", None)


def _module_names(variables: "dict[str, Any]") -> "list[str]":
    """The main module goes by the name that -m was given, or by its script's stem, and also by its own."""
    name = variables.get("__name__")
    if name not in ("__main__", "__mp_main__"):
        return [_FROZEN.get(name, name) if isinstance(name, str) else "?"]
    path = _path_of(variables)
    stem = path.rpartition("/")[2].rsplit(".", 1)[0] if isinstance(path, str) else None
    return [each for each in (getattr(variables.get("__spec__"), "name", None), stem, name) if each]


def _entries_of(frame: "FrameType") -> "tuple[str, ...]":
    module = frame.f_globals.get("__name__")
    key = (module if type(module) is str else None, frame.f_code.co_filename, frame.f_code.co_qualname)
    known = _entries.get(key)
    if known is None:
        if len(_entries) > _MOST_REMEMBERED:
            _entries.clear()
        known = _entries[key] = _find_entries(frame.f_code, _module_names(frame.f_globals))
    return known


def _find_entries(code: "CodeType", modules: "list[str]") -> "tuple[str, ...]":
    """A glob means functions with names, and no module's or class's body, lambda or comprehension."""
    names = [f"py:{module}.{code.co_qualname}" for module in modules]
    found: dict[str, None] = {}
    for number, pattern in enumerate(_patterns):
        is_glob = "*" in pattern or "?" in pattern
        if is_glob and (code.co_name.startswith("<") or not code.co_flags & _IS_FUNCTION):
            continue
        if not any(_matches(pattern, name) for name in names):
            continue
        if not code.co_flags & _IS_FUNCTION and code.co_name != "<module>":
            _mark("class", number)
        else:
            entry = names[0] if is_glob else pattern
            found[entry] = None
            _mark("found", entry, number, int(bool(code.co_flags & _IS_RESUMABLE)), code.co_filename)
    return tuple(found)


def _begin(frame: "FrameType") -> bool:
    """Mark the start of a call, and return whether the function is a named one."""
    entries = _entries_of(frame)
    for entry in entries:
        if _is_in_greenlet():
            _mark("switches", entry)
        _mark("begin", entry, hash(frame))
    return bool(entries)


def _is_in_greenlet() -> bool:
    """getcurrent raises once Python has begun to shut down."""
    greenlet: Any = None if _is_finalizing() else _modules.get("greenlet")
    return hasattr(greenlet, "getcurrent") and greenlet.getcurrent().parent is not None


def _end(frame: "FrameType", outcome: str) -> None:
    for entry in reversed(_entries_of(frame)):
        _mark(outcome, entry, hash(frame))


def _look_for_uncalled() -> None:
    """A function that exists but was never called is no mistake in its name."""
    for variables in [vars(module) for module in list(_modules.values()) if type(module) is type(sys)]:
        for prefix in [f"py:{name}." for name in _module_names(variables)]:
            for number, pattern in enumerate(_patterns):
                if pattern.startswith(prefix):
                    _look_in(variables, pattern.removeprefix(prefix), number)


def _look_in(variables: "dict[str, Any]", path: str, number: int) -> None:
    """Tell the tracer what a name in a module is. Only dictionaries are read, so none of the program's code runs."""
    scope = variables
    for part in path.split("."):
        value: Any = scope.get(part)
        scopes = value.__mro__[::-1] if issubclass(type(value), type) else [value] * (type(value) is type(sys))
        scope = {name: member for each in scopes for name, member in vars(each).items()}
    value = _function_behind(value)
    if type(value).__name__ in _NATIVE_TYPES:
        _mark("native", number)
    elif issubclass(type(value), type):
        _mark("class", number)
    elif type(value) is type(start) and (value.__module__, value.__qualname__) != (variables.get("__name__"), path):
        _mark("elsewhere", f"py:{value.__module__}.{value.__qualname__}", number)
    elif value is not None and not scopes:
        _mark("found", _patterns[number], number, 0, _path_of(variables))


def _function_behind(value: "Any") -> "Any":
    """What Python's own wrappers hold."""
    if (held := _WRAPPERS.get(type(value).__name__)) and type(value).__module__ in ("builtins", "functools"):
        return _function_behind(getattr(value, held, None))
    return value


def _start_monitoring(monitoring: "Any") -> None:
    """Use sys.monitoring, with which a function that is not named is told of once, and then runs at full speed."""
    tool = next((tool for tool in _UNCLAIMED_TOOLS if monitoring.get_tool(tool) is None), None)
    if tool is None:
        _mark("displaced")
        return
    events = monitoring.events
    disable = monitoring.DISABLE
    set_local_events = monitoring.set_local_events

    def on_start(code: "CodeType", offset: int) -> object:
        if not _entries_of(_caller(1)):
            return disable
        set_local_events(tool, code, events.PY_RESUME | events.PY_RETURN | events.PY_YIELD)
        return _begin(_caller(1))

    monitoring.use_tool_id(tool, "c2sys")
    monitoring.register_callback(tool, events.PY_START, on_start)
    for event in (events.PY_RESUME, events.PY_THROW):
        monitoring.register_callback(tool, event, lambda *details: _begin(_caller(1)))
    for event in (events.PY_RETURN, events.PY_YIELD):
        monitoring.register_callback(tool, event, lambda *details: _end(_caller(1), "returned"))
    monitoring.register_callback(tool, events.PY_UNWIND, lambda *details: _end(_caller(1), "unwound"))
    monitoring.set_events(tool, events.PY_START | events.PY_THROW | events.PY_UNWIND)


def _start_profiling() -> None:
    """Python 3.11 has one profile function and one trace function for each thread. The hook takes whichever is free."""
    _take_a_slot()
    sys.addaudithook(_make_way)
    start_thread = _thread.start_new_thread

    def start_with_hook(function: "Callable[..., object]", arguments: "Any", keywords: "Any" = None) -> int:
        return start_thread(_run_thread, (function, arguments, keywords or {}))

    vars(_thread)["start_new_thread"] = start_with_hook
    if "threading" in _modules:
        vars(_modules["threading"])["_start_new_thread"] = start_with_hook


def _run_thread(function: "Callable[..., object]", arguments: "Any", keywords: "Any") -> None:
    _take_a_slot()
    function(*arguments, **keywords)


def _take_a_slot() -> None:
    if getprofile() is None:
        setprofile(_profile)
    else:
        _take_trace_slot()


def _take_trace_slot() -> None:
    if gettrace() is None:
        settrace(_trace)
        frame: FrameType | None = _caller()
        while frame:
            if _entries_of(frame):
                frame.f_trace, frame.f_trace_lines = _trace, False
            frame = frame.f_back
    elif gettrace() is not _trace:
        _mark("displaced")


def _make_way(event: str, arguments: object) -> None:
    """The program is about to set a function of its own."""
    if event == "sys.setprofile" and getprofile() is _profile:
        _take_trace_slot()
    elif event == "sys.settrace" and gettrace() is _trace:
        if getprofile() is None:
            setprofile(_profile)
        elif getprofile() is not _profile:
            _mark("displaced")


def _profile(frame: "FrameType", event: str, result: object) -> None:
    """Python drops a function that raises, as this does when a signal's handler does."""
    try:
        if event == "call":
            _begin(frame)
        elif event == "return" and _entries_of(frame):
            is_ordinary = result is not None or frame.f_code.co_code[frame.f_lasti] in _ORDINARY_ENDS
            _end(frame, "returned" if is_ordinary else "unwound")
    except RecursionError:
        pass  # A frame this deep loses both of its marks.
    except BaseException:
        if event in ("call", "return"):
            _end(frame, "unwound")
        raise


def _trace(frame: "FrameType", event: str, result: object) -> "Any":
    """A thread may have both functions for a while. The tracer passes over a mark that comes twice."""
    _profile(frame, event, result)
    if event == "call" and not _entries_of(frame):
        return None
    frame.f_trace_lines = False
    return _trace
