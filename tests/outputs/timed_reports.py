"""Reports in which it is known what the time went on."""

from collections import defaultdict

from c2sys import Report
from c2sys.report.model import LongSyscall, Run, RunOptions, SampleRow, SlowCall, SyscallTime
from c2sys.report.sums import SyscallCount
from c2sys.report.tally import FunctionTally

US, MS = 1000, 1_000_000


def call(own, label=None, cpu=None, samples=(), longest=(), **syscalls):
    """Each syscall is its time, or its count and time. A sample is a stack and a count."""
    kinds = {name: SyscallTime(*(row if isinstance(row, tuple) else (1, row))) for name, row in syscalls.items()}
    latency = own + sum(row.time_ns for row in kinds.values())
    rows = [SampleRow(stack.split(), count) for stack, count in samples]
    started = "2026-01-02T14:03:07.214Z"
    return SlowCall(0, 4100, 4101, started, latency, own, cpu, label, "returned", kinds, rows, list(longest))


def long_syscall(name, time, stack=None, path=None):
    return LongSyscall(name, 0, time, 0, path, stack and stack.split())


def function(name, calls, slowest=10):
    tally = FunctionTally(name, labels=calls[0].label is not None)
    for each in calls:
        counts = {key: SyscallCount(row.count, 0, row.time_ns) for key, row in each.syscalls.items()}
        times = defaultdict(int, {key: row.time_ns for key, row in counts.items()})
        tally.add_caller((0, 4100, 4101), "prog", "prog", 1, tally.add_calls(counts, "returned", 1))
        tally.add_latency(each.latency_ns)
        tally.causes.add_syscalls(each.latency_ns.bit_length(), times)
        if tally.labels is not None:
            row = tally.labels.add(each.label, 1, {key: row.count for key, row in counts.items()}, times)
            row.latency.record(each.latency_ns)
    finished = tally.finish()
    finished.slowest = sorted(calls, key=lambda each: -each.latency_ns)[:slowest]
    return finished


def report(*functions, engine="inline"):
    options = RunOptions([each.name for each in functions], slowest=10)
    run = Run("0", engine, "x86_64", "6.1", "host", ["prog"], [4100], "2026-01-02T14:03:00Z", 10**10, 0, options)
    return Report([run], [], list(functions))


KEYS = call(
    42 * MS,
    "KEYS",
    cpu=42 * MS,
    samples=[("serve call keysCommand dictNext", 6), ("serve call keysCommand stringmatchlen", 4)],
)
SYNC = call(
    100 * US,
    "SET",
    fdatasync=7800 * US,
    longest=[long_syscall("fdatasync", 7800 * US, "serve flush_log fdatasync", "/data/log")],
)
QUICK = call(3050, "GET", write=1950)


def server():
    return report(function("serve", [*[QUICK] * 97, SYNC, KEYS], slowest=2))
