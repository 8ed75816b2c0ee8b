"""Reports made without tracing."""

from hypothesis import strategies as st

from c2sys import Report
from c2sys.report.causes import split_time
from c2sys.report.model import Run, RunOptions
from c2sys.report.sums import SyscallCount
from c2sys.report.tally import FunctionTally

call_lists = st.lists(
    st.tuples(
        st.dictionaries(st.sampled_from(["read", "write", "futex"]), st.integers(1, 5000)), st.integers(0, 2**44)
    ),
    max_size=8,
)


def make_report(calls, name="f", syscalls=None, label=None):
    """Each call is its syscalls and its latency."""
    tally = FunctionTally(name, labels=label is not None)
    for counts, latency in calls:
        total = tally.add_calls(
            {key: SyscallCount(count, count // 2, count) for key, count in counts.items()}, "returned", 1
        )
        tally.add_latency(latency)
        times = split_time(latency, counts)[1]
        tally.causes.add_syscalls(latency.bit_length(), times)
        tally.delays.add_call(latency, latency // 10)
        tally.add_caller((0, 1, 1), "prog", "prog", 1, total)
        if label is not None:
            tally.labels.add(label, 1, counts, times).latency.record(latency)
    options = RunOptions([name], syscalls)
    run = Run("0", "ptrace", "x86_64", "6.1", "host", ["prog"], [1], "2026-01-02T03:04:05Z", 1, 0, options)
    return Report([run], list(tally.caveats()), [tally.finish()])
