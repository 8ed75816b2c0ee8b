"""Between a command's words and the text that a shell reads."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator

_QUOTED = r"""\$'(?:\\.|[^'\\])*+' | '[^']*+' | "(?:\\.|[^"\\])*+" | \\."""
_SUBSTITUTED = r"""\$\((?:[^()]|\([^()]*+\))*+\) | (?<==)\([^()]*+\) | \$\{[^{}]*+\} | `[^`]*+`"""
_PLAIN = r"[^ \t\n;&|<>()`]"
# A substitution within a word is a part of it. One that starts a word is split up, as the command that it is.
_TOKEN = rf"(?sx) \#[^\n]* | [;&|()`\n] | (?:{_QUOTED}|{_PLAIN}) (?:{_QUOTED}|{_SUBSTITUTED}|{_PLAIN})*+"
SEPARATORS = frozenset(";&|()`\n")
# Older versions of bash take \' for the closing quote when they look for a ! to expand.
_ESCAPES = {"\n": r"\n", "\t": r"\t", "\\": r"\\", "'": r"\047", "!": r"\041"}


def typed(words: Iterable[str]) -> str:
    """Return one printable line from which a shell gets these very words, given as in sys.argv."""
    return " ".join(map(_quoted, words))


def _quoted(word: str) -> str:
    if not word.isprintable():
        return "$'" + "".join(map(_escaped, word)) + "'"
    quoted = shlex.quote(word)
    return f"'{word}'" if quoted.startswith("=") else quoted  # zsh makes a path of =ls.


def _escaped(letter: str) -> str:
    r"""Escape byte by byte: \u depends on the locale, and ksh reads any number of digits after \x."""
    if letter in _ESCAPES:
        return _ESCAPES[letter]
    return letter if letter.isprintable() else "".join(f"\\{byte:03o}" for byte in os.fsencode(letter))


def tokens(script: str) -> Iterator[re.Match[str]]:
    """Find a script's words, comments and separators. Unlike shlex, this tells where each is, and takes any text."""
    return re.finditer(_TOKEN, script)


def unquoted(token: str) -> str:
    """Return a word of a script without its quotes. Nothing in it is expanded."""
    return re.sub(f"(?sx){_QUOTED}", lambda quoted: _contents(quoted[0]), token)


def _contents(quoted: str) -> str:
    if quoted.startswith("\\"):
        return quoted[1:].strip("\n")
    inside = quoted.removeprefix("$")[1:-1]
    return re.sub(r'\\([\\"$`])', r"\1", inside) if quoted.startswith('"') else inside
