"""Text that keeps within a terminal's columns: put more briefly, wrapped, or as a last resort cut."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, takewhile

from c2sys.base.text import printable

WIDTH = 100
WIDEST_COLUMN = 48
CUT = "..."
# Where a line is best broken, the best first. A phrase that someone may grep for seldom spans two clauses.
_BREAKS = [
    re.compile(r"; |, (?=(mostly )?from )"),
    re.compile(r": "),
    re.compile(r", | (?=> |-> )"),
    # An option stays with its value, and a command with its option.
    re.compile(r"(?<!\S)[^-\s]\S* (?!-\w )"),
]
_SPACE = re.compile(r"(?<=\S) ")
# A break between clauses must leave the line at least this full.
_FULL_ENOUGH = 0.5
_LEAST_ROOM = 20
_DEEPEST_INDENT = 20


class Wordings(str):
    """A text that can also be put more briefly. `choices` starts with the text itself."""

    choices: Sequence[str]

    def __new__(cls, choices: Iterable[str]) -> "Wordings":
        choices = list(choices) or [""]
        text = super().__new__(cls, choices[0])
        text.choices = choices
        return text


def choices(text: object) -> list[str]:
    return [printable(each) for each in (text.choices if isinstance(text, Wordings) else [str(text)])]


def shorter_lists(items: Sequence[str]) -> Iterator[str]:
    """Join all the items, and then ever fewer."""
    yield ", ".join(items)
    yield from (", ".join([*items[:count], CUT]) for count in range(len(items) - 1, 0, -1))


def first_to_fit(wordings: Iterable[str], room: int) -> str:
    """Return the first that fits, or else the last, which does not."""
    text = ""
    for text in map(printable, wordings):
        if width(text) <= room:
            break
    return text


def width(text: str) -> int:
    """Count the columns of a terminal that it takes."""
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.category(letter) in ("Mn", "Me") else 1 + (unicodedata.east_asian_width(letter) in "WF")
        for letter in text
    )


def padded(text: str, room: int, is_left: bool = True) -> str:
    padding = " " * (room - width(text))
    return text + padding if is_left else padding + text


def indentation(depth: int) -> str:
    """Indent a line of a tree. Where that would leave too little room, its depth is given as a number."""
    return "  " * depth if depth <= _DEEPEST_INDENT else "  " * _DEEPEST_INDENT + f"[{depth}] "


def shortened(text: str, widest: int = WIDEST_COLUMN) -> str:
    """Make text printable, and cut its middle if it is too wide: names, paths and queries differ most at their ends."""
    text = printable(text)
    if width(text) <= widest:
        return text
    room = max(widest - len(CUT), 0) // 2
    return text[: _letters_within(text, room)] + CUT + text[len(text) - _letters_within(text[::-1], room) :]


def _letters_within(text: str, room: int) -> int:
    if text.isascii():
        return min(len(text), room)
    return sum(1 for _ in takewhile(lambda used: used <= room, accumulate(map(width, text))))


def wrapped(line: str, room: int = WIDTH, hang: int = 2) -> list[str]:
    """Make a line printable, and break it where it is too wide. Nothing is lost, and what follows hangs further in."""
    rest = printable(line)
    if width(rest) <= room:
        return [rest]
    indent = " " * min(len(rest) - len(rest.lstrip()) + hang, max(room - _LEAST_ROOM, 0))
    lines: list[str] = []
    start, margin = 0, ""
    while start < len(rest):
        # Marks that combine take no columns, so a piece may have more letters than that.
        piece = margin + rest[start : start + 4 * room]
        end = _break(piece, max(_letters_within(piece, room), len(margin) + 1))
        lines.append(piece[:end].rstrip())
        start, margin = start + len(piece) - len(margin) - len(piece[end:].lstrip()), indent
    return lines


def _break(text: str, fitting: int) -> int:
    """Choose where a line ends. Only a word that is wider than a whole line is split."""
    if fitting >= len(text):
        return len(text)
    for pattern in (*_BREAKS, _SPACE):
        end = max((match.end() for match in pattern.finditer(text) if match.end() <= fitting + 1), default=0)
        if text[:end].strip() and (pattern is _SPACE or end >= _FULL_ENOUGH * fitting):
            return end
    return fitting
