"""Which engines there are, and what each can do. Asking loads none of their code."""

import os
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import NamedTuple

# The default, which is no engine but a choice between the next two, made for each address space.
AUTO = "auto"
# It takes the first wherever it can. The second can honour every option.
INLINE, PTRACE = "inline", "ptrace"
BPF = "bpf"


class Capabilities(NamedTuple):
    """Holds what an engine declares about itself, so that no other code needs to know its name."""

    # Its place in lists.
    rank: int
    needs_root: bool
    # Whether it stops a thread at each syscall of a call, so that latency needs correcting.
    stops_threads: bool
    # For each long option that it cannot honour, why. "profile" means --profile with a FUNC, and "survey" no FUNC.
    refusals: Mapping[str, str]


# What no engine can do while it counts without the tracer.
NEEDS_STOPS = {
    "flow": "it needs every nested entry and syscall as an event",
    "spawned": "it needs a stop at each syscall of what a call starts",
    "overhead": "that engine is cheap enough to trace every call",
    "profile": "it needs every call's start and end as events",
}


@cache
def engines() -> dict[str, Capabilities]:
    """Return every engine by its name, in order of rank."""
    folder = os.path.dirname(__file__)
    names = [name for name in os.listdir(folder) if os.path.exists(f"{folder}/{name}/engine.py")]
    found = {name: import_module(f"c2sys.engines.{name}").CAPABILITIES for name in names}
    return dict(sorted(found.items(), key=lambda item: item[1].rank))


def choices() -> list[str]:
    """Return what --engine takes, the default first."""
    return [AUTO, *engines()]


def may_stop_threads(choice: str) -> bool:
    """Say whether some calls may be counted with a stop at each syscall."""
    return choice == AUTO or engines()[choice].stops_threads
