"""The names of a Python function, and what a dotted name leads to. No code of the target's is run."""

import enum
import os
from itertools import accumulate
from typing import NamedTuple

from c2sys.symbols.cpython.codes import SCRIPT_NAMES, Objects, module_name

_CODE_FLAGS, _CODE_NAME = 48, 120
_IS_FUNCTION, _IS_GENERATOR, _IS_COROUTINE = 0x1, 0x20 | 0x200, 0x80
_FUNCTION_GLOBALS, _FUNCTION_QUALNAME, _FUNCTION_CODE, _FUNCTION_MODULE = 16, 40, 48, 104
_TYPE, _TYPE_FLAGS, _TYPE_BASE, _TYPE_DICT, _TYPE_DICT_OFFSET = 8, 168, 256, 264, 288
_SIZE, _LIST_ITEMS, _TYPE_NAME = 16, 24, 24
_IS_TYPE_OF_TYPES = 1 << 31
# Each of these holds its function in its first field.
_WRAPPERS, _FIRST_FIELD = ("classmethod", "staticmethod", "property", "method"), 16
_NATIVE_ENDINGS = ("function_or_method", "method_descriptor", "wrapper_descriptor")
_MOST_STEPS = 32


class Function(NamedTuple):
    """Describes a function, or the body of a module or a class. Its names are MODULE.QUALNAME."""

    # The name that a stack gives it comes first, and then any other that its script or the function itself has.
    names: tuple[str, ...]
    # What its code calls it, with and without the scopes around it.
    qualname: str
    own_name: str
    file: str
    flags: int

    @property
    def is_body(self) -> bool:
        return not self.flags & _IS_FUNCTION

    @property
    def is_generator(self) -> bool:
        return bool(self.flags & _IS_GENERATOR)

    @property
    def is_coroutine(self) -> bool:
        return bool(self.flags & _IS_COROUTINE)


class Meaning(enum.Enum):
    """Says what a dotted name leads to."""

    FUNCTION = enum.auto()
    INHERITED = enum.auto()
    NATIVE = enum.auto()
    CLASS = enum.auto()
    MODULE = enum.auto()
    OTHER = enum.auto()


class Found(NamedTuple):
    """Describes what a dotted name leads to."""

    meaning: Meaning
    type_name: str
    function: Function | None = None
    # For a module or a class, how the names of its own functions begin, if it has any.
    home: str | None = None


def read_function(objects: Objects, function: int, code: int = 0, module_globals: int = 0) -> Function:
    """Read a function object, which may be running other code than it holds now. Raises Unreadable."""
    code = code or objects.word(function + _FUNCTION_CODE)
    module_globals = module_globals or objects.word(function + _FUNCTION_GLOBALS)
    file, qualname, own_name = (
        objects.string(objects.word(code + offset))
        for offset in (objects.layout.code_file, objects.layout.code_qualname, _CODE_NAME)
    )
    modules = _module_names(objects, module_globals, file)
    names = [f"{module}.{qualname}" for module in modules]
    public = [objects.text_at(objects.word(function + each)) for each in (_FUNCTION_MODULE, _FUNCTION_QUALNAME)]
    # A decorator's wrapper has taken those two from the function that it wraps.
    if all(public) and not _wrapped_by(objects, function):
        names += [f"{module}.{public[1]}" for module in (modules if public[0] in modules else public[:1])]
    return Function(
        tuple(dict.fromkeys(names)), qualname, own_name, file, objects.word(code + _CODE_FLAGS) & 0xFFFFFFFF
    )


def _module_names(objects: Objects, module_globals: int, file: str) -> list[str]:
    name, own = module_name(objects, module_globals, file), objects.text_in(module_globals, "__name__")
    return [name, os.path.splitext(name)[1][1:] or name, own] if own in SCRIPT_NAMES else [name]


def look_up(objects: Objects, interpreter: int, name: str) -> Found | None:
    """Follow a dotted name from sys.modules. Returns None if it leads nowhere yet. Raises Unreadable."""
    modules = objects.word(interpreter + objects.layout.interpreter_modules)
    starts = objects.values_in(modules, {*accumulate(name.split("."), "{}.{}".format), "__main__"})
    if main := starts.get("__main__"):
        variables = _dictionary_of(objects, main)
        # A script loses its __file__ when it has run, though its threads may go on.
        file = objects.text_in(variables, "__file__") or _first_argument(objects, interpreter)
        starts = dict.fromkeys(_module_names(objects, variables, file), main) | starts
    # A package's function may have the name of one of its modules, which it then hides.
    for start in sorted(starts, key=len):
        if f"{name}.".startswith(f"{start}.") and (found := _follow(objects, starts[start], name[len(start) + 1 :])):
            return found
    return None


def in_sys(objects: Objects, interpreter: int, path: str) -> int:
    """Return the object that has this dotted name within the sys module, or 0. Raises Unreadable."""
    value = objects.value_in(objects.word(interpreter + objects.layout.interpreter_modules), "sys")
    for part in path.split("."):
        value = value and objects.value_in(_dictionary_of(objects, value), part)
    return value


def _first_argument(objects: Objects, interpreter: int) -> str:
    words = in_sys(objects, interpreter, "argv")
    has_any = words and objects.type_name(words) == "list" and objects.word(words + _SIZE)
    first = objects.text_at(objects.word(objects.word(words + _LIST_ITEMS))) if has_any else None
    return first if first and not first.startswith("-") else "<string>"


def _follow(objects: Objects, value: int, path: str) -> Found | None:
    is_inherited = False
    for part in path.split(".") if path else ():
        owners = _with_bases(objects, value)
        members = [objects.value_in(_dictionary_of(objects, owner), part) for owner in owners]
        if not (value := next(filter(None, members), 0)):
            return None
        is_inherited = not members[0]
    value = _unwrapped(objects, value)
    kind = objects.type_name(value)
    if kind == "function":
        return Found(Meaning.INHERITED if is_inherited else Meaning.FUNCTION, kind, read_function(objects, value))
    if _is_class(objects, value):
        return Found(Meaning.CLASS, "class", home=_home_of_class(objects, value))
    if kind == "module":
        return Found(Meaning.MODULE, kind, home=objects.text_in(_dictionary_of(objects, value), "__name__"))
    return Found(Meaning.NATIVE if kind.endswith(_NATIVE_ENDINGS) else Meaning.OTHER, kind)


def _home_of_class(objects: Objects, value: int) -> str | None:
    """Its __module__ may be the package that exports it, so this goes by one of its methods."""
    own_name = objects.text_in_c(objects.word(value + _TYPE_NAME))
    for _, member in objects.entries(_dictionary_of(objects, value)):
        if objects.type_name(member := _unwrapped(objects, member)) == "function":
            homes = [name.rpartition(".")[0] for name in read_function(objects, member).names]
            if home := next((each for each in homes if each.endswith(f".{own_name}")), None):
                return home
    return None


def _is_class(objects: Objects, value: int) -> bool:
    return bool(objects.word(objects.word(value + _TYPE) + _TYPE_FLAGS) & _IS_TYPE_OF_TYPES)


def _with_bases(objects: Objects, value: int) -> list[int]:
    found = [value]
    while len(found) < _MOST_STEPS and _is_class(objects, value) and (value := objects.word(value + _TYPE_BASE)):
        found.append(value)
    return found


def _dictionary_of(objects: Objects, value: int) -> int:
    """Return an object's __dict__, or 0. That of an instance of a Python class lies elsewhere, and is not needed."""
    offset = _TYPE_DICT if _is_class(objects, value) else objects.word(objects.word(value + _TYPE) + _TYPE_DICT_OFFSET)
    return objects.word(value + offset) if 0 < offset < 1 << 16 else 0


def _wrapped_by(objects: Objects, value: int) -> int:
    return objects.value_in(_dictionary_of(objects, value), "__wrapped__")


def _unwrapped(objects: Objects, value: int) -> int:
    for _ in range(_MOST_STEPS):
        inner = objects.word(value + _FIRST_FIELD) if objects.type_name(value) in _WRAPPERS else 0
        if _is_class(objects, value) or not (inner := inner or _wrapped_by(objects, value)):
            break
        value = inner
    return value
