"""The grammar of --label."""

import re
from typing import NamedTuple

from c2sys.errors import UsageError

MOST_STEPS = 6
DEREFERENCE = "*"
_EXAMPLES = "try arg0, retval, str(arg1), str(*arg0) or str(domain->name)"


class Expression(NamedTuple):
    """A parsed --label: where it starts, and the members and dereferences that follow."""

    root: str
    # In the order in which they apply: member names, and DEREFERENCE.
    steps: tuple[str, ...]
    is_string: bool

    @property
    def position(self) -> int | None:
        match = re.fullmatch(r"arg([0-9]{1,2})", self.root)
        return int(match[1]) if match else None

    @property
    def at_return(self) -> bool:
        return self.root == "retval"


def parse_label(text: str) -> Expression:
    tokens = re.findall(r"->|[^\W\d]\w*|\S", text)
    is_string = tokens[:2] == ["str", "("] and tokens[-1] == ")"
    tokens = (tokens[2:-1] if is_string else tokens)[::-1]
    try:
        root, steps = _operand(tokens) if len(tokens) <= 64 else ("", [])
    except (IndexError, ValueError):
        root, steps = "", []
    if not root or tokens:
        raise UsageError(f"cannot read the label {text[:80]!r}; {_EXAMPLES}")
    if len(steps) > MOST_STEPS:
        raise UsageError(f"the label {text!r} is over the limit of {MOST_STEPS} steps; {_EXAMPLES}")
    return Expression(root, tuple(steps), is_string)


def _operand(tokens: list[str]) -> tuple[str, list[str]]:
    token = tokens.pop()
    if token == DEREFERENCE:
        root, steps = _operand(tokens)
        return root, [*steps, DEREFERENCE]
    if token == "(":
        root, steps = _operand(tokens)
        if tokens.pop() != ")":
            raise ValueError
    else:
        root, steps = _identifier(token), []
    while tokens and tokens[-1] in ("->", "."):
        tokens.pop()
        steps.append(_identifier(tokens.pop()))
    return root, steps


def _identifier(token: str) -> str:
    if not token.isidentifier():
        raise ValueError
    return token
