"""Warnings that both engines give, in the same words."""

from c2sys.tracer.recorder import Recorder


def stack_switch(recorder: Recorder, function: str | None) -> None:
    recorder.warn(
        "stack-switch",
        f"the program switched stacks during a call{_of(function)}, or left it in a way that "
        "c2sys does not follow (fibers, ucontext), so its counts are not exact",
        function,
    )


def unknown_return(recorder: Recorder, function: str | None) -> None:
    recorder.warn(
        "unknown-return",
        f"a call{_of(function)} returns to code that cannot take a probe, such as JIT code, "
        "so its end is noticed late, and its counts and latency may be too high",
        function,
    )


def unprobed(recorder: Recorder, function: str | None, reason: str) -> None:
    recorder.warn("unprobed", f"some calls{_of(function)} are missed or end late: {reason}", function)


def _of(function: str | None) -> str:
    return f" of {function}" if function else ""
