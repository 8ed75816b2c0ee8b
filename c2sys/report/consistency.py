"""The sums that hold in every true report."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime

from c2sys.report.codec import Malformed
from c2sys.report.model import Function, Report, Survey
from c2sys.report.survey import counts_by_run, counts_of


def verify(report: Report) -> None:
    if not report.runs:
        raise Malformed("is empty", "runs")
    if len(set(report)) != len(report.functions):
        raise Malformed("contradicts itself: a name stands twice", "functions")
    for index, function in enumerate(report.functions):
        for what in _contradictions(function, len(report.runs)):
            raise Malformed(f"contradicts itself: {what}", f"functions[{index}]")
    for what in _survey_contradictions(report.survey, len(report.runs)) if report.survey else ():
        raise Malformed(f"contradicts itself: {what}", "survey")
    if any(check.passed and (check.observed is None or check.observed > check.limit) for check in report.checks):
        raise Malformed("contradicts itself: one is marked as passed, but is not within its limit", "checks")
    if report.profile and report.profile.samples != sum(row.samples for row in report.profile.stacks):
        raise Malformed("contradicts itself: its stacks do not add up to its samples", "profile")


def _contradictions(function: Function, runs: int) -> Iterator[str]:
    calls, syscall_counts = _sums(function)
    for total, expected, sums in (
        ("calls", function.calls, calls),
        ("syscall_count", function.syscall_count, syscall_counts),
    ):
        yield from (
            f"{total} is {expected}, but {part} gives {found}" for part, found in sums.items() if found != expected
        )
    for name, row in function.syscalls.items():
        if not (row.errors <= row.count and row.max_per_call <= row.count <= row.max_per_call * function.calls):
            yield f"the count, errors and max_per_call of {name} cannot all be true"
        if row.errnos is not None and sum(row.errnos.values()) != row.errors:
            yield f"the errors and errnos of {name} disagree"
    for label in function.labels or ():
        if label.syscalls is not None and sum(label.syscalls.values()) != label.syscall_count:
            yield "the syscalls and syscall_count of a label disagree"
        if label.latency_ns is not None and label.latency_ns.count != label.calls:
            yield "the calls and latency_ns of a label disagree"
    if any(row.syscall not in (None, *function.syscalls) for row in function.stacks or ()):
        yield "stacks and syscalls disagree"
    if not _patterns_agree(function):
        yield "patterns and syscalls disagree"
    named = [row.run or 0 for row in function.threads] + [call.run for call in function.unfinished]
    if max(named + [call.run for call in function.slowest or ()], default=0) >= runs:
        yield "a row names a run that is not in runs"
    yield from _time_contradictions(function)


def _time_contradictions(function: Function) -> Iterator[str]:
    if function.causes is not None:
        rows = [(row.low, row.high, row.calls) for row in function.causes if row.calls]
        if sorted(rows) != [(row.low, row.high, row.count) for row in function.latency_ns.log2 if row.count]:
            yield "the rows of causes and of latency_ns disagree"
        if sum(row.time_ns for row in function.causes) != function.latency_ns.sum:
            yield "causes do not add up to latency_ns"
    for call in function.slowest or ():
        if call.own_ns + sum(row.time_ns for row in call.syscalls.values()) != call.latency_ns:
            yield "the parts of one of the slowest calls do not add up to its latency"
        if not _is_time_of_day(call.started):
            yield "one of the slowest calls has no time of day"


def _is_time_of_day(text: str) -> bool:
    try:
        return datetime.fromisoformat(text).astimezone().year >= 1970
    except (ValueError, OverflowError):
        return False


def _survey_contradictions(survey: Survey, runs: int) -> Iterator[str]:
    sums = {
        "syscalls": sum(row.count for row in survey.syscalls.values()),
        "stacks": sum(row.count for row in survey.stacks),
        "threads": sum(row.syscall_count for row in survey.threads),
        "commands": sum(row.syscall_count for row in survey.commands),
    }
    for part, found in sums.items():
        if found != survey.syscall_count:
            yield f"syscall_count is {survey.syscall_count}, but {part} gives {found}"
    for row in survey.functions:
        if sum(row.syscalls.values()) != row.syscall_count or (row.name and row.syscall_count > survey.syscall_count):
            yield "the syscalls of a function cannot be true"
    if survey.unseen is not None and len(counts_by_run(survey)) != runs:
        yield "by_run and runs disagree"
    if sum(map(Counter, counts_by_run(survey)), Counter[str]()) != Counter(counts_of(survey)):
        yield "by_run and syscalls disagree"
    if any((row.run or 0) >= runs for row in survey.threads):
        yield "a row names a run that is not in runs"


def _sums(function: Function) -> tuple[dict[str, int], dict[str, int]]:
    calls = {
        "outcomes": sum(function.outcomes.values()),
        "syscalls_per_call": function.syscalls_per_call.count,
        "latency_ns": function.latency_ns.count,
        "patterns": sum(row.calls for row in function.patterns),
    }
    syscall_counts = {
        "syscalls": sum(row.count for row in function.syscalls.values()),
        "syscalls_per_call": function.syscalls_per_call.sum,
    }
    for name, rows in (("threads", function.threads), ("commands", function.commands), ("labels", function.labels)):
        if rows is not None:
            calls[name] = sum(row.calls for row in rows)
            syscall_counts[name] = sum(row.syscall_count for row in rows)
    if function.corrected_latency_ns is not None:
        calls["corrected_latency_ns"] = function.corrected_latency_ns.count
    if function.stacks is not None:
        syscall_counts["stacks"] = sum(row.count for row in function.stacks)
    return calls, syscall_counts


def _patterns_agree(function: Function) -> bool:
    totals: Counter[str] = Counter()
    for pattern in function.patterns:
        for name, count in (pattern.syscalls or {}).items():
            if name not in function.syscalls or count > function.syscalls[name].max_per_call:
                return False
            totals[name] += count * pattern.calls
    stated = Counter({name: row.count for name, row in function.syscalls.items()})
    return totals <= stated if any(row.syscalls is None for row in function.patterns) else totals == stated
