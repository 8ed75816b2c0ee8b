"""Findings for people: those that have one cause are one sentence."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

from c2sys.output.places import without_wrappers
from c2sys.report.files import KINDS, MOSTLY_FROM, call_path, what_happened
from c2sys.report.model import Finding

# One function may serve many ends, as a wrapper of open does. With its caller, it stands for one.
_FRAMES_OF_A_CAUSE = 2


def sentences(findings: Sequence[Finding]) -> list[str]:
    """Join the findings of a kind that come from the same code, and then those that are about the same file."""
    known = [each for each in findings if _is_whole(each)]
    by_code = _grouped(known, _code)
    by_file = _grouped([group[0] for group in by_code if len(group) == 1], lambda each: each.path)
    groups = [*(group for group in by_code if len(group) > 1), *by_file]
    groups.sort(key=lambda group: -sum(each.count for each in group))
    return [*map(_sentence, groups), *(each.message for each in findings if not _is_whole(each))]


def _is_whole(finding: Finding) -> bool:
    return finding.kind in KINDS and finding.path is not None and bool(finding.frames) and finding.count > 0


def _grouped(findings: list[Finding], key: Callable[[Finding], Hashable]) -> list[list[Finding]]:
    groups: dict[Hashable, list[Finding]] = defaultdict(list)
    for finding in findings:
        groups[finding.kind, key(finding)].append(finding)
    return list(groups.values())


def _code(finding: Finding) -> tuple[str, ...]:
    frames = finding.frames or []
    return tuple((without_wrappers(frames) or frames)[-_FRAMES_OF_A_CAUSE:])


def _sentence(group: list[Finding]) -> str:
    first = max(group, key=lambda each: each.count)
    if len(group) == 1:
        return first.message
    count, moved = sum(each.count for each in group), sum(each.bytes for each in group)
    what = what_happened(first.kind or "", count, moved, first.path or "", len({each.path for each in group}))
    if len({_code(each) for each in group}) > 1:
        return f"{what}, from {len(group)} call paths, such as {call_path(first.frames or [])}"
    source = MOSTLY_FROM if any(f", {MOSTLY_FROM} " in each.message for each in group) else "from"
    return f"{what}, {source} {_shared_path(group)}"


def _shared_path(group: list[Finding]) -> str:
    """Show the inner frames that they all have. Their wrappers may differ, as open and stat do."""
    stacks = [each.frames or [] for each in group]
    if len({tuple(frames[len(without_wrappers(frames)) :]) for frames in stacks}) > 1:
        stacks = [without_wrappers(frames) or frames for frames in stacks]
    shared: list[str] = []
    for names in zip(*map(reversed, stacks), strict=False):
        if len(set(names)) > 1:
            break
        shared.insert(0, names[0])
    return call_path(shared, is_whole=all(frames == shared for frames in stacks))
