"""Sets of syscalls, written as for strace's -e."""

import re
from dataclasses import dataclass
from functools import cache

from c2sys.arch import syscall_numbers
from c2sys.base.text import text_beside
from c2sys.errors import UsageError

_OLD_CLASS_NAMES = ("file", "desc", "network", "process", "signal", "ipc", "memory")


@dataclass(frozen=True)
class Selection:
    """Selects either the names, or everything but the names, which includes syscalls still unknown."""

    names: frozenset[str] = frozenset()
    negated: bool = True

    def __contains__(self, name: str) -> bool:
        return (name in self.names) != self.negated

    @property
    def is_empty(self) -> bool:
        return not (self.negated or self.names)

    def covers(self, other: "Selection") -> bool:
        if other.negated:
            return self.negated and self.names <= other.names
        return all(name in self for name in other.names)


EVERYTHING = Selection()


@cache
def classes() -> dict[str, frozenset[str]]:
    text = text_beside(__file__, "classes.txt")
    found = {name: frozenset(members) for name, *members in map(str.split, re.split(r"\n(?=%)", text)[1:])}
    return found | {"%network": found["%net"]}


@cache
def parse_selection(expression: str | None) -> Selection:
    if expression is None:
        return EVERYTHING
    text = re.sub(r"^(trace|t)=", "", expression.strip())
    items = [item.strip() for item in text.lstrip("!").split(",")]
    negated = (len(text) - len(text.lstrip("!"))) % 2 == 1
    if "all" in items:
        return Selection(frozenset(), not negated)
    return Selection(frozenset().union(*map(_members, items)), negated)


def _members(item: str) -> frozenset[str]:
    if item.startswith("?"):
        try:
            return _members(item[1:])
        except UsageError:
            return frozenset()
    if item == "none":
        return frozenset()
    if item in syscall_numbers.ALL_NAMES:
        return frozenset({item})
    if number := re.fullmatch(r"(?:syscall_)?(-?[0-9]{1,10})", item):
        return frozenset({syscall_numbers.name_of(int(number[1]))})
    if item.startswith("/"):
        return _matching(item[1:])
    if members := classes().get(f"%{item}" if item in _OLD_CLASS_NAMES else item):
        return members
    raise UsageError(f"unknown syscall {item!r}; {_advice(item)}")


def _matching(pattern: str) -> frozenset[str]:
    try:
        names = frozenset(filter(re.compile(pattern).search, syscall_numbers.ALL_NAMES))
    except re.error as error:
        raise UsageError(f"/{pattern} is not a regular expression ({error}); try /^sched_") from None
    if not names:
        raise UsageError(f"no syscall matches /{pattern}; try a name such as read, or a class such as %file")
    return names


def _advice(item: str) -> str:
    from difflib import get_close_matches  # Here, for start-up time.

    if near := get_close_matches(item, [*syscall_numbers.ALL_NAMES, *classes()], cutoff=0.7):
        return f"did you mean {' or '.join(near)}?"
    return "try names such as read,write, a class such as %net, or !futex"
