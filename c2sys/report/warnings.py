"""Every kind of warning that a report can carry."""

import enum


class Code(enum.StrEnum):
    """The `code` of a warning. docs/reports.md says what each one means."""

    ASYNC = "async"
    CAPPED = "capped"
    DROPPED = "dropped"
    FALLBACK = "fallback"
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
    SIGTRAP = "sigtrap"
    STACK_SWITCH = "stack-switch"
    UNKNOWN_RETURN = "unknown-return"
    UNPROBED = "unprobed"
    UNTRACED = "untraced"

    @property
    def is_exact(self) -> bool:
        """Whether the counts still hold every call and syscall, so that a budget can be decided."""
        return self not in INEXACT


INEXACT = frozenset({Code.LOST, Code.RELEASED, Code.SAMPLED, Code.STACK_SWITCH, Code.UNKNOWN_RETURN, Code.UNPROBED})
