"""Knowing a binary that holds CPython, and whether its stacks can be read."""

import os
import re
from typing import NamedTuple

from c2sys.arch import cpu
from c2sys.base.text import from_system
from c2sys.symbols.binary import Binary, per_binary
from c2sys.symbols.cpython import layouts
from c2sys.symbols.cpython.layouts import Layout
from c2sys.symbols.hook import is_hook

# The function that runs Python code, since 3.6 and before.
_LOOPS = ("_PyEval_EvalFrameDefault", "PyEval_EvalFrameEx")
_ONLY_PYTHON = re.compile(r"(lib|platform-)?python")
# In a version number, the level of a release candidate. Structures do not change from then on.
_CANDIDATE = 0xC


class Build(NamedTuple):
    """One build of CPython. Addresses are as nm prints them."""

    # As in "Python 3.13".
    title: str
    loop: range
    runtime: int
    # None if its stacks cannot be read.
    layout: Layout | None
    # Whether it is linked into a program that has code of its own.
    is_embedded: bool


@per_binary
def python_in(binary: Binary) -> Build | None:
    if not any(b"PyEval_EvalFrame" in table.strings for table in binary.tables):
        return None
    symbols = {symbol.name: symbol for symbol in binary.named([*_LOOPS, "_PyRuntime", "Py_Version"])}
    loop = next((symbols[name] for name in _LOOPS if name in symbols), None)
    if loop is None:
        return None
    runtime = 0
    title, layout = "a Python older than 3.11", None
    if "Py_Version" in symbols and "_PyRuntime" in symbols:
        runtime = symbols["_PyRuntime"].address
        title, layout = _identify(binary, symbols["Py_Version"].address, runtime)
    is_embedded = not _ONLY_PYTHON.match(os.path.basename(binary.path))
    return Build(title, range(loop.address, loop.address + loop.size), runtime, layout, is_embedded)


def _identify(binary: Binary, version: int, runtime: int) -> tuple[str, Layout | None]:
    release, _, minor, major = binary.elf.read(version, 4).ljust(4, b"\0")
    title = f"Python {major}.{minor}"
    start = binary.elf.read(runtime, layouts.DEBUG_OFFSETS_SIZE)
    if release >> 4 < _CANDIDATE:
        return f"a preview of {title}", None
    if layouts.is_free_threaded(start):
        title = f"free-threaded {title}"
    return title, layouts.layout_of((major, minor), start)


def is_readable_python(binary: Binary) -> bool:
    build = python_in(binary)
    return build is not None and build.layout is not None


def is_folded_away(binary: Binary) -> bool:
    """Whether it has frames that only run Python's, and that a stack shows in their place."""
    return is_hook(binary) or is_readable_python(binary)


def is_only_python(binary: Binary) -> bool:
    """Whether all its frames are folded away."""
    build = python_in(binary)
    return build is not None and build.layout is not None and not build.is_embedded


def is_interpreter_code(binary: Binary, address: int) -> bool:
    """Whether the address is in CPython or its hook. In a program that embeds it, only the names tell."""
    build = python_in(binary)
    if build is None:
        return is_hook(binary)
    return not build.is_embedded or (binary.name_at(address) or "").lstrip("_").startswith("Py")


def may_be_loop(binary: Binary, address: int) -> bool:
    """Whether the address may be in the interpreter's loop, whose rare paths a compiler moves out of its symbol.

    Such a part has unwind data of its own, which begin in the middle of a frame.
    """
    build, rules = python_in(binary), binary.frame_rules
    if build is None or address in build.loop:
        return build is not None
    first = rules.rule(rules.function_start(address) or 0, False)
    return first is not None and (first.cfa_register, first.cfa_offset) != (cpu.dwarf_sp, cpu.call_push)


def unread_advice(binary: Binary, address: int) -> str | None:
    """What to say if a stack shows the native frame at this address, where Python frames should have been."""
    build = python_in(binary)
    if build is None or address not in build.loop:
        return None
    name = from_system(os.path.basename(binary.path))
    if build.layout:
        return f"the Python frames of {name} ({build.title}) could not be read, so stacks show its native ones"
    advice = "for Python frames, use CPython 3.11 to 3.14 with the GIL"
    return f"{name} is {build.title}, so stacks show only its native frames; {advice}"
