"""Telling the user that a binary has lost its names, and how to get them back."""

import os
import re
from contextlib import suppress

from c2sys.base.text import from_system
from c2sys.report.stripped import stripped_message
from c2sys.symbols.binary import Binary
from c2sys.symbols.cpython.builds import is_only_python
from c2sys.symbols.elf import BadElf, ElfFile
from c2sys.symbols.run_names import run_name

_PACKAGED = re.compile(r"/(usr/(?!local/)|s?bin/|lib(64)?/)")


def stripped_advice(binary: Binary, name: str | None = None) -> str | None:
    """The sentence that says that a binary is stripped, and how to get its symbols.

    None if it has them, and for the C library: what it exports names all that a program asks of it. None for
    CPython too, where its frames give way to Python's.
    """
    if not binary.is_stripped or binary.is_c_library or is_only_python(binary):
        return None
    return stripped_message([name or from_system(os.path.basename(binary.path))], remedy(binary))


def remedy(binary: Binary) -> str:
    """What to do to get a stripped binary's symbols."""
    if _PACKAGED.match(binary.path):
        local = "install the debug package (PACKAGE-dbgsym, or PACKAGE-debuginfo)"
    else:
        local = "use an unstripped build, or install the debug package"
    # A debuginfod knows a file only by its build id.
    return f"{local}, or fetch them with --debuginfod" if binary.elf.build_id else local


def stripped_notices(pids: list[int]) -> list[str]:
    """Give the advice for each stripped program among these processes. One that has gone is passed over."""
    advice: dict[str, str | None] = {}
    for pid in pids:
        with suppress(OSError, BadElf):
            link = f"/proc/{pid}/exe"
            path = os.readlink(link).removesuffix(" (deleted)")
            if path not in advice:
                binary = Binary(ElfFile.open(link), path, f"/proc/{pid}/root")
                advice[path] = stripped_advice(binary, from_system(run_name(pid, path) or ""))
    return list(filter(None, advice.values()))
