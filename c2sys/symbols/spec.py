"""FUNC, as typed: which modules and which symbols it means."""

import os
import re
from collections.abc import Iterator
from functools import cached_property

from c2sys.base.text import from_system
from c2sys.errors import UsageError
from c2sys.symbols import names
from c2sys.symbols.tables import Kind, Symbol

LONGEST_SPEC = 4096
_MOST_FRAGMENTS = 4
_OFFSET = re.compile(r"(.+)\+(0[xX][0-9a-fA-F]{1,16})", re.DOTALL)
_WILDCARD = re.compile(r"(?<!\()(?<!operator)(?<!operator->)\*|\?")
# Mangling abbreviates or encodes these words, so a symbol need not contain them.
_ELIDED = frozenset(
    {
        "std",
        "allocator",
        "basic_string",
        "string",
        "basic_ostream",
        "ostream",
        "basic_istream",
        "istream",
        "basic_iostream",
        "iostream",
        "operator",
        "lambda",
        "closure",
        "impl",
        "as",
    }
)


class Pattern:
    """Decides whether the NAME of a FUNC means a symbol."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.address = int(text, 16) if re.fullmatch(r"0[xX][0-9a-fA-F]{1,16}", text) else None
        self._path, self._parameters = names.split_parameters(names.without_noise(text))
        # A star among parameters or generic arguments is a pointer.
        self._short = names.without_brackets(names.shorten(text), "[", "]") if "." in text else names.shorten(text)
        self.is_glob = bool(_WILDCARD.search(self._short))
        self._regex = re.compile(_translate(self._short), re.DOTALL) if self.is_glob else None

    @cached_property
    def fragments(self) -> list[bytes]:
        """List words that every matching symbol contains."""
        text = self._short.partition("operator")[0]
        words = [
            word
            for word in re.findall(r"[A-Za-z_]\w*", text, re.ASCII)
            if not any(word in elided for elided in _ELIDED)
        ]
        if not self.is_glob and "::" not in text and text == self._short:
            words = re.findall(r"\w+", text, re.ASCII)
        return [word.encode() for word in sorted(set(words), key=len)[-_MOST_FRAGMENTS:]]

    def matches(self, symbol: Symbol) -> bool:
        base = names.split_clone(symbol)[0]
        if self._regex is not None:
            short = names.short_name(symbol)
            spellings = (*names.native_spellings(short), *([base] if self.text.startswith("_") else []))
            return symbol.kind is not Kind.LABEL and any(map(self._regex.fullmatch, spellings))
        if self.text in (symbol.name, base):
            return True
        return _tight(self._short) in _aliases(names.short_name(symbol)) and self._details_match(base)

    def matches_spelling(self, spelling: str) -> bool:
        """Whether it means a function that goes by this short name."""
        return bool(self._regex.fullmatch(spelling)) if self._regex else spelling == self._short

    def _details_match(self, base: str) -> bool:
        """Parameters and generic arguments may be left out, but those given must agree."""
        path, parameters = names.split_parameters(names.without_noise(names.demangle(base, parameters=True)))
        typed = _tight(self._parameters).replace("(void)", "()")
        if typed and parameters and typed not in (_tight(parameters), _tight(parameters.rpartition(")")[0]) + ")"):
            return False
        if not re.search(r"[<\[]", path) or _tight(self._path) in _aliases(names.shorten(path)):
            return True
        given, actual = (_tight(names.without_closure_numbers(each)).replace("::<", "<") for each in (self._path, path))
        return _tight(self._path) == _tight(self._short) or _agree(given, actual) or "[...]" in given + actual


class Spec:
    """Splits one FUNC into its MODULE, if it has one, and the pattern of its NAME."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.module, name = _split_module(text)
        if not name.strip() or len(text) > LONGEST_SPEC or "\0" in text:
            raise UsageError(f"{text[:60]!r} names no function; write NAME or MODULE:NAME, such as libc:write")
        self.pattern = Pattern(name)
        self._whole = Pattern(text) if self.module is not None and not self.pattern.is_glob else None

    def patterns_for(self, path: str, is_executable: bool, run_as: str | None = None) -> Iterator[Pattern]:
        """What to look for in a module, in order: the whole text comes first, as a literal name."""
        if self._whole:
            yield self._whole
        if self.module is None:
            if is_executable or self.pattern.address is None:
                yield self.pattern
        elif self.names_module(path, run_as):
            yield self.pattern

    def names_module(self, path: str, run_as: str | None = None) -> bool:
        """Say whether MODULE means the file, by its own name or by the one that it was run as."""
        module, name = self.module or "", os.path.basename(path)
        if "/" in module:
            return path in (os.path.abspath(module), os.path.realpath(module))
        is_musl = module == "libc" and name.startswith("ld-musl-")
        is_stem = any(re.fullmatch(rf"{_translate(module)}(\..*|-[0-9].*)?", each) for each in (name, run_as or name))
        return is_musl or is_stem or self.names_file(path, run_as)

    def names_file(self, path: str, run_as: str | None = None) -> bool:
        """Say whether MODULE is the file's whole name, or the one that it was run as."""
        name = os.path.basename(path)
        return from_system(self.module or "") in (from_system(name), from_system(run_as or name))


def _split_module(text: str) -> tuple[str | None, str]:
    if offset := _OFFSET.fullmatch(text):
        return offset[1], offset[2]
    depth = 0
    for token in re.finditer(r"::|[:<>()\[\]{}]", text):
        if token[0] == ":" and depth <= 0:
            return text[: token.start()] or None, text[token.end() :]
        depth += (token[0] in "<([{") - (token[0] in ">)]}")
    return None, text


def _translate(glob: str) -> str:
    """Make a regex of a glob. Each piece after a star is taken at its first chance, so many stars do not backtrack."""
    pieces = [""]
    start = 0
    for wildcard in _WILDCARD.finditer(glob):
        pieces[-1] += re.escape(glob[start : wildcard.start()]) + ("." if wildcard[0] == "?" else "")
        pieces += [""] if wildcard[0] == "*" else []
        start = wildcard.end()
    pieces[-1] += re.escape(glob[start:])
    middle = "".join(f"(?>.*?{piece})" for piece in pieces[1:-1])
    return pieces[0] + (f"{middle}.*{pieces[-1]}" if len(pieces) > 1 else "")


def _tight(name: str) -> str:
    return name.replace(" ", "")


def _agree(given: str, actual: str) -> bool:
    """Whether two paths are the same, if each part may keep or drop its generic arguments."""
    mine, theirs = _parts(given), _parts(actual)
    return len(mine) == len(theirs) and all(
        part in (other, names.without_brackets(other, "<", ">")) for part, other in zip(mine, theirs, strict=True)
    )


def _parts(path: str) -> list[str]:
    parts: list[str] = []
    for piece in path.split("::"):
        if parts and parts[-1].count("<") > parts[-1].count(">"):
            parts[-1] += f"::{piece}"
        else:
            parts.append(piece)
    return parts


def _aliases(short: str) -> set[str]:
    return set(map(_tight, names.native_spellings(short)))
