"""The grammar of --label."""

import re
from typing import NamedTuple

from c2sys.errors import UsageError

MOST_STEPS, MOST_VALUES = 6, 4
DEREFERENCE = "*"
_MOST_TOKENS = 64
_LARGEST_OFFSET = 1 << 32
_EXAMPLES = "try arg0, retval, str(arg1), *(arg0+56), str(domain->name), or several with commas"

# A member's name, DEREFERENCE, or a number of bytes to add.
Step = str | int


class NoSuchParameter(UsageError):
    """An expression starts from a name that its function does not have. That may still be the name of a global."""


class Expression(NamedTuple):
    """One value of a --label: where it starts, and the steps that follow, in the order in which they apply."""

    root: str
    steps: tuple[Step, ...]
    is_string: bool

    @property
    def position(self) -> int | None:
        match = re.fullmatch(r"arg([0-9]{1,2})", self.root)
        return int(match[1]) if match else None

    @property
    def at_return(self) -> bool:
        return self.root == "retval"

    @property
    def is_named(self) -> bool:
        """Whether it starts from the name of a parameter or of a global."""
        return self.position is None and not self.at_return

    @property
    def has_members(self) -> bool:
        return any(isinstance(step, str) and step != DEREFERENCE for step in self.steps)


def parse_label(text: str) -> tuple[Expression, ...]:
    try:
        values = tuple(map(_expression, text.split(",")))
    except (IndexError, ValueError):
        raise UsageError(f"cannot read the label {text[:80]!r}; {_EXAMPLES}") from None
    if len(values) > MOST_VALUES:
        raise UsageError(f"the label {text[:80]!r} is over the limit of {MOST_VALUES} values; drop some")
    if any(len(value.steps) > MOST_STEPS for value in values):
        raise UsageError(f"the label {text[:80]!r} is over the limit of {MOST_STEPS} steps; {_EXAMPLES}")
    return values


def _expression(text: str) -> Expression:
    tokens = re.findall(r"->|\w+(?:::\w+)*|\S", text)
    is_string = tokens[:2] == ["str", "("] and tokens[-1] == ")"
    tokens = (tokens[2:-1] if is_string else tokens)[::-1]
    if len(tokens) > _MOST_TOKENS:
        raise ValueError
    root, steps = _sum(tokens)
    if tokens:
        raise ValueError
    return Expression(root, tuple(steps), is_string)


def _sum(tokens: list[str]) -> tuple[str, list[Step]]:
    root, steps = _operand(tokens)
    while tokens and tokens[-1] in ("+", "-"):
        offset = int(tokens.pop() + tokens.pop(), 0)
        if abs(offset) >= _LARGEST_OFFSET:
            raise ValueError
        steps.append(offset)
    return root, steps


def _operand(tokens: list[str]) -> tuple[str, list[Step]]:
    token = tokens.pop()
    if token == DEREFERENCE:
        root, steps = _operand(tokens)
        return root, [*steps, DEREFERENCE]
    if token == "(":
        root, steps = _sum(tokens)
        if tokens.pop() != ")":
            raise ValueError
    else:
        root, steps = "::".join(map(_identifier, token.split("::"))), []
    while tokens and tokens[-1] in ("->", "."):
        tokens.pop()
        steps.append(_identifier(tokens.pop()))
    return root, steps


def _identifier(token: str) -> str:
    if not token.isidentifier():
        raise ValueError
    return token
