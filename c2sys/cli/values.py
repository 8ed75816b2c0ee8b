"""From the words of the command line to the values of Options."""

import re
from itertools import takewhile
from typing import Any

import click

from c2sys.errors import UsageError


def parse(context: click.Context, arguments: list[str]) -> dict[str, Any]:
    """Return each option's value by its name, the other arguments as `words`, and those after `--` as `command`."""
    try:
        context.command.parse_args(context, arguments)
    except click.ClickException as error:
        raise UsageError(f"{' '.join(error.format_message().split()).rstrip('.')}; see c2sys --help") from None
    values = dict(context.params)
    values["pids"] = [_pid(word) for text in values["pids"] for word in re.findall(r"[^,\s]+", text) or [text]]
    values["syscalls"] = _one_set(values["syscalls"])
    values["earlier_labels"], values["label"] = values["label"][:-1], (None, *values["label"])[-1]
    return values | {name: _percent(name, values[name]) for name in ("overhead", "max_growth")}


def with_targets(values: dict[str, Any], words: tuple[str, ...]) -> dict[str, Any]:
    """Add the words as FUNCs. Without `--`, the leading ones that are all digits are process ids."""
    leading: list[str] = []
    if values["command"] is None:
        leading = list(takewhile(lambda word: word.isascii() and word.isdigit(), words))
    return values | {"pids": [*values["pids"], *map(_pid, leading)], "functions": words[len(leading) :]}


def _one_set(texts: tuple[str, ...]) -> str | None:
    if len(texts) <= 1:
        return texts[0] if texts else None
    sets = [re.sub(r"^(trace|t)=", "", text) for text in texts]
    if any(text.startswith("!") for text in sets):
        raise UsageError("-e with ! cannot be repeated; write one list, such as !futex,poll")
    return ",".join(sets)


def _pid(word: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", word):
        raise UsageError(f"{word[:40]!r} is not a process id; try -p $(pidof NAME) while the program runs")
    return int(word)


def _percent(name: str, text: str | None) -> float | None:
    try:
        number = None if text is None else float(text.removesuffix("%"))
    except ValueError:
        raise UsageError(f"--{name.replace('_', '-')} takes a percentage, not {text!r}; try 10") from None
    return int(number) if number is not None and number.is_integer() else number
