"""Starting the tracer on a guess, before the command line has been parsed."""

import os
import re
from itertools import pairwise, takewhile

from c2sys.engines.catalog import AUTO, NEEDS_STOPS, PTRACE, choices
from c2sys.errors import Error
from c2sys.session.tracer import Tracer

# The variable through which a shell asks for completions.
COMPLETION_VARIABLE = "_C2SYS_COMPLETE"
_MAY_NEED_NO_TRACER = frozenset({"--load", "--list", "-l", "--help", "-h", "--version", "--profile"})
# The start of a word with which the default comes to the ptrace engine: a long option, or a short one.
_WANTS_STOPS = "|".join([*(f"--{name.replace('_', '-')}" for name in NEEDS_STOPS), "-[qfvZ]*F"])


def start_tracer(arguments: list[str]) -> Tracer | None:
    """Start a tracer if the arguments look as if they need one. A wrong guess costs only time."""
    words = list(takewhile(lambda word: word != "--", arguments))
    if os.environ.get(COMPLETION_VARIABLE) or _MAY_NEED_NO_TRACER.intersection(words):
        return None
    engine = _engine(words)
    if engine not in choices():
        return None
    try:
        return Tracer(engine)
    except (Error, RuntimeError):
        return None  # The session tries again, and says what is wrong.


def _engine(words: list[str]) -> str:
    parts = [part for word in words for part in word.split("=", 1)]
    named = [value for option, value in pairwise(parts) if option == "--engine"]
    engine = named[-1] if named else AUTO
    return PTRACE if engine == AUTO and any(re.match(_WANTS_STOPS, word) for word in words) else engine
