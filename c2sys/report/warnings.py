"""Every kind of warning that a report can carry."""

import enum


class Code(enum.StrEnum):
    """The `code` of a warning. docs/reports.md says what each one means."""

    ASYNC = "async"
    BUDGET = "budget"
    CAPPED = "capped"
    DROPPED = "dropped"
    FALLBACK = "fallback"
    FOLDED = "folded"
    INCOMPLETE_STACKS = "incomplete-stacks"
    INLINED = "inlined"
    INTERRUPTED = "interrupted"
    LABEL = "label"
    LOST = "lost"
    LOST_SAMPLES = "lost-samples"
    NO_CALLS = "no-calls"
    NO_KERNEL_NAMES = "no-kernel-names"
    NO_KERNEL_SAMPLES = "no-kernel-samples"
    RELEASED = "released"
    SAMPLED = "sampled"
    SCRIPT_FRAMES = "script-frames"
    SIGTRAP = "sigtrap"
    SPAWNED = "spawned"
    STACK_SWITCH = "stack-switch"
    STRIPPED = "stripped"
    UNKNOWN_RETURN = "unknown-return"
    UNPROBED = "unprobed"
    UNTIL = "until"
    UNTRACED = "untraced"

    @property
    def is_exact(self) -> bool:
        """Whether the counts still hold every call and syscall, so that a budget can be decided."""
        return self not in INEXACT


INEXACT = frozenset({Code.LOST, Code.RELEASED, Code.SAMPLED, Code.STACK_SWITCH, Code.UNKNOWN_RETURN, Code.UNPROBED})

MOST_WARNINGS = 200


class Warnings:
    """The warnings that the tracer has gathered, each once, as code, message and function."""

    def __init__(self) -> None:
        self.given: dict[tuple[Code, str, str | None], None] = {}

    def add(self, code: Code, message: str, function: str | None = None) -> None:
        """Past the cap, a warning is kept only if it is the first of its kind."""
        if len(self.given) < MOST_WARNINGS or all(known[0] is not code for known in self.given):
            self.given[code, message, function] = None

    def renew(self, code: Code, start: str, rest: str) -> None:
        """Add a warning whose figures change, in place of the one that started with the same words."""
        self.given = {known: None for known in self.given if not known[1].startswith(start)}
        self.add(code, start + rest)
