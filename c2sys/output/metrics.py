"""Prometheus's text format, for node_exporter's textfile collector."""

import os
from collections import defaultdict
from collections.abc import Iterator

from c2sys.base.text import printable
from c2sys.base.units import SECOND
from c2sys.report.histogram import Histogram
from c2sys.report.model import Function, Report, Run, Survey

# Every host must use the same bounds for their histograms to add up: these powers of two, less one.
_SYSCALL_BITS = range(21)
_LATENCY_BITS = range(10, 38)

_FAMILIES = {
    "calls_total": ("counter", "Finished calls."),
    "syscalls_total": ("counter", "System calls made in finished calls."),
    "syscall_errors_total": ("counter", "System calls that failed in finished calls."),
    "syscall_errnos_total": ("counter", "Failed system calls in finished calls, by the name of the error."),
    "syscall_bytes_total": ("counter", "Bytes that the system calls in finished calls read or wrote."),
    "syscall_duration_seconds_total": ("counter", "Wall time of the system calls in finished calls."),
    "own_duration_seconds_total": ("counter", "Wall time of finished calls outside their system calls."),
    "syscalls_per_call": ("histogram", "System calls in one call."),
    "call_duration_seconds": ("histogram", "Wall time of one call, tracing included."),
    "labelled_calls_total": ("counter", "Finished calls by their label."),
    "labelled_syscalls_total": ("counter", "System calls by the label of their call."),
    "labelled_duration_seconds_total": ("counter", "Wall time of finished calls by their label."),
    "survey_syscalls_total": ("counter", "System calls that a survey saw."),
    "survey_syscall_errors_total": ("counter", "System calls that a survey saw fail."),
    "survey_function_syscalls_total": ("counter", "System calls made while a function was on the stack."),
    "unfinished_calls": ("gauge", "Calls that have begun and not ended."),
    "warnings": ("gauge", "Warnings in the report."),
    "check_passed": ("gauge", "1 if a budget or a growth limit was kept."),
    "tracing_seconds_total": ("counter", "Time for which c2sys has been tracing."),
}

Sample = tuple[str, dict[str, str], float]


def render(report: Report, file_name: str = "") -> str:
    """Return the text of the file with this name.

    node_exporter drops a series that two of its files hold, so each says whose it is, in terms that the job's next run
    will use again. The file's name settles that within a folder. A stream has only the program and the functions.
    """
    job = {"file": file_name, "program": _programs(report.runs)}
    job = {key: text for key, text in job.items() if text}
    families: dict[str, dict[str, float]] = {name: defaultdict(int) for name in _FAMILIES}
    for name, labels, value in _samples(report):
        pairs = ",".join(f'{key}="{_escape(text)}"' for key, text in (job | labels).items())
        family = families[name if name in families else name.rpartition("_")[0]]
        family[f"c2sys_{name}{{{pairs}}}"] += value
    return "".join(
        f"# HELP c2sys_{name} {_FAMILIES[name][1]}\n# TYPE c2sys_{name} {_FAMILIES[name][0]}\n"
        + "".join(f"{series} {value}\n" for series, value in samples.items())
        for name, samples in families.items()
        if samples
    )


def _programs(runs: list[Run]) -> str:
    names = {os.path.basename(run.command[0]) for run in runs if run.command}
    return ",".join(sorted(names.union(*(run.programs or () for run in runs))))


def _subject(report: Report) -> str:
    """Name what was traced by the FUNCs as they were typed, since a glob's entries come and go."""
    functions = sorted({name for run in report.runs for name in run.options.functions})
    return ",".join(functions) or ("(survey)" if report.survey else "(profile)")


def _escape(text: str) -> str:
    return "\\n".join(printable(line).replace("\\", "\\\\").replace('"', '\\"') for line in text.split("\n"))


def _samples(report: Report) -> Iterator[Sample]:
    for function in report.functions:
        yield from ((name, {"function": function.name, **labels}, value) for name, labels, value in _function(function))
    if report.survey:
        yield from _survey(report.survey)
    whole_run = {"functions": _subject(report)}
    yield from (("warnings", whole_run | {"code": caveat.code}, 1) for caveat in report.warnings)
    passed = {(check.function, check.rule, f"{check.limit:g}"): check.passed for check in report.checks}
    for (name, rule, limit), value in passed.items():
        yield "check_passed", {"function": name, "rule": rule, "limit": limit}, int(value)
    yield "tracing_seconds_total", whole_run, sum(run.duration_ns for run in report.runs) / SECOND


def _survey(survey: Survey) -> Iterator[Sample]:
    for name, row in survey.syscalls.items():
        yield "survey_syscalls_total", {"syscall": name}, row.count
        yield "survey_syscall_errors_total", {"syscall": name}, row.errors
    for function in survey.functions:
        if function.func:
            yield "survey_function_syscalls_total", {"function": function.func}, function.syscall_count


def _function(function: Function) -> Iterator[Sample]:
    yield from (("calls_total", {"outcome": outcome}, calls) for outcome, calls in function.outcomes.items())
    for name, row in function.syscalls.items():
        yield "syscalls_total", {"syscall": name}, row.count
        yield "syscall_errors_total", {"syscall": name}, row.errors
        yield "syscall_duration_seconds_total", {"syscall": name}, row.time_ns / SECOND
        for error, count in (row.errnos or {}).items():
            yield "syscall_errnos_total", {"syscall": name, "errno": error}, count
        if row.bytes:
            yield "syscall_bytes_total", {"syscall": name}, row.bytes
    if function.causes is not None:
        yield "own_duration_seconds_total", {}, sum(row.own_ns for row in function.causes) / SECOND
    yield from _histogram("syscalls_per_call", function.syscalls_per_call, _SYSCALL_BITS, 1)
    yield from _histogram("call_duration_seconds", function.latency_ns, _LATENCY_BITS, SECOND)
    for labelled in function.labels or []:
        label = {"label": "(other)" if labelled.label is None else labelled.label}
        yield "labelled_calls_total", label, labelled.calls
        yield "labelled_syscalls_total", label, labelled.syscall_count
        if labelled.latency_ns:
            yield "labelled_duration_seconds_total", label, labelled.latency_ns.sum / SECOND
    yield "unfinished_calls", {}, len(function.unfinished)


def _histogram(name: str, histogram: Histogram, widths: range, unit: int) -> Iterator[Sample]:
    buckets = histogram.log2
    for bound in ((1 << bits) - 1 for bits in widths):
        count = sum(bucket.count for bucket in buckets if bucket.high <= bound)
        yield f"{name}_bucket", {"le": str(bound if unit == 1 else bound / unit)}, count
    yield f"{name}_bucket", {"le": "+Inf"}, histogram.count
    yield f"{name}_sum", {}, histogram.sum if unit == 1 else histogram.sum / unit
    yield f"{name}_count", {}, histogram.count
