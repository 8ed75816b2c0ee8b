"""Warnings that all engines give, in the same words."""

from c2sys.report.warnings import Code, Warnings


def stack_switch(warnings: Warnings, function: str | None) -> None:
    warnings.add(
        Code.STACK_SWITCH,
        f"the program switched stacks during a call{_of(function)}, or left it in a way that "
        "c2sys does not follow, so its counts are not exact",
        function,
    )


def spawned(warnings: Warnings, function: str) -> None:
    warnings.add(
        Code.SPAWNED,
        f"a call of {function} started a thread, a process or a goroutine, whose syscalls are not counted for it; "
        "--spawned counts them",
        function,
    )


def unknown_return(warnings: Warnings, function: str | None) -> None:
    warnings.add(
        Code.UNKNOWN_RETURN,
        f"a call{_of(function)} returns to code that cannot take a probe, such as JIT code, "
        "so its end is noticed late, and its counts and latency may be too high",
        function,
    )


def unprobed(warnings: Warnings, function: str | None, reason: str) -> None:
    warnings.add(Code.UNPROBED, f"some calls{_of(function)} are missed or end late: {reason}", function)


def _of(function: str | None) -> str:
    return f" of {function}" if function else ""
