"""Bytes from the target, turned into text that is safe to show."""

import os
from collections.abc import Iterable


def decode(raw: bytes) -> str:
    return raw.decode("utf-8", "backslashreplace")


def from_system(name: str) -> str:
    """A path or an argument without the lone surrogates that Python gives to invalid UTF-8."""
    return decode(os.fsencode(name))


def printable(text: str) -> str:
    """Escape whatever could move the cursor, end the line or reorder it."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else _escape(ord(letter)) for letter in text)


def alternatives(words: Iterable[str]) -> str:
    """Join words as in "a, b or c"."""
    *others, last = words
    return f"{', '.join(others)} or {last}" if others else last


def _escape(code: int) -> str:
    if code < 0x100:
        return f"\\x{code:02x}"
    return f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}"


def text_beside(module_path: str, name: str) -> str:
    """A file of the package. Importing pathlib or importlib.resources for it would slow the tracer's start."""
    with open(os.path.join(os.path.dirname(module_path), name), encoding="utf-8") as file:
        return file.read()
