"""Folded stacks, which flame graph tools and speedscope read."""

from collections import Counter

from c2sys.base.text import printable
from c2sys.errors import ReportError
from c2sys.output.call_tree import OTHER
from c2sys.report.model import Report


def stacks(report: Report) -> list[tuple[list[str], int]]:
    """The stacks with their counts: of samples if there is a profile, or else of syscalls, each as a last frame."""
    if report.profile:
        return [
            ([OTHER] if row.frames is None else [row.command or "", *row.frames], row.samples)
            for row in report.profile.stacks
        ]
    owners = [([function.name], function.stacks or []) for function in report.functions]
    return [
        ([*root, OTHER] if row.frames is None else [*row.frames, f"{row.syscall}_[k]"], row.count)
        for root, rows in ([([], report.survey.stacks)] if report.survey else owners)
        for row in rows
    ]


def render(report: Report) -> str:
    for function in report.functions:
        if function.stacks is None and not report.profile:
            raise ReportError(
                f"cannot write folded stacks: {function.name} has none; record it with --tree or --profile"
            )
    counts: Counter[str] = Counter()
    for frames, count in stacks(report):
        counts[";".join(printable(frame).replace(";", "\\x3b") or "?" for frame in frames)] += count
    return "".join(f"{stack} {count}\n" for stack, count in sorted(counts.items()))
