"""What each analysis makes of records. No process is traced."""

import errno
import gc

import pytest
from hypothesis import given
from hypothesis import strategies as st
from reports import make_report
from support import checked

from c2sys.protocol.messages import MOST_SHOWN, UNFINISHED, CallEnded, SyscallEnded
from c2sys.protocol.request import Mode, Request
from c2sys.records import Call, Caller, Frame, Invocation, Needs, Stack, Syscalls
from c2sys.report.consistency import verify
from c2sys.report.histogram import Histogram
from c2sys.report.model import Caveat, FunctionId
from c2sys.report.sums import SyscallCount
from c2sys.report.warnings import Warnings
from c2sys.symbols.script_frame import ScriptFrame
from c2sys.syscalls.files import Access, File, Role
from c2sys.tracer.recorder import Recorder

CALLER = Caller(7, 8, "worker", "prog")


def stack(*names):
    return Stack(tuple(Frame(name, function=FunctionId(name, "/bin/prog", f"prog:{name}")) for name in names))


class Engine:
    """Sends records as an engine would. With no function, it sends those of a survey."""

    def __init__(self, function="f", **options):
        self.function = function
        request = Request((function,), **options) if function else Request((), mode=Mode.SURVEY, **options)
        self.sink = Recorder(request, Warnings())
        self.call = None

    def syscall(self, name, *frames, count=1, **facts):
        calls = []
        if self.function:
            self.call = self.call or Call(self.function, CALLER, 100)
            self.call.syscalls.setdefault(name, SyscallCount()).count += count
            calls = [self.call]
        self.sink.add_syscalls(Syscalls(name, CALLER, calls, [stack(*frames)], count=count, **facts))

    def end(self, latency=50):
        call, self.call = self.call, None
        self.sink.add_calls(call.end("returned", call.start + latency))

    def report(self):
        report = make_report([])
        report.functions = report.functions if self.function else []
        self.sink.look_up_sources()
        self.sink.add_to(report)
        checked(report.to_json())
        verify(report)
        return report


def rows(stacks):
    return {(" > ".join(row.frames), row.syscall): row.count for row in stacks}


@pytest.mark.parametrize(
    ("function", "options", "needs"),
    [
        ("f", {"lines": True}, Needs.NOTHING),
        ("f", {"tree": True}, Needs.STACKS),
        ("f", {"files": True}, Needs.STACKS | Needs.FILES),
        ("f", {"lines": True, "verbose": True}, Needs.ARGUMENTS),
        ("f", {"timeline": True}, Needs.ARGUMENTS),
        (None, {}, Needs.EVERY_SYSCALL | Needs.STACKS),
    ],
)
def test_an_engine_is_asked_for_no_more_than_is_used(function, options, needs):
    assert Engine(function, **options).sink.needs == needs


def test_a_sum_of_calls_gives_the_same_entry_as_each_of_them():
    singly, summed, latencies = Engine(label="arg0"), Engine(label="arg0"), Histogram()
    for latency in range(64, 71):
        singly.sink.add_calls(Call("f", CALLER, 0, "a", {"read": SyscallCount(3, 0, 10)}).end("returned", latency))
        latencies.record(latency)
    rows = {"read": SyscallCount(3, 0, 70)}
    summed.sink.add_calls(Call("f", CALLER, 0, "a", rows, count=7, outcome="returned", latency_bits=7))
    summed.sink.add_latencies("f", latencies)
    summed.sink.add_label_latencies("f", "a", latencies)
    assert summed.report()["f"] == singly.report()["f"]
    assert (summed.report()["f"].calls, summed.report()["f"].syscall_count) == (7, 21)


FILES = [[], [Access(File("/a"), Role.READ)], [Access(File("/b"), Role.WRITTEN)], [Access(File("/c"), Role.LOOKED_UP)]]
ALIKE = st.tuples(
    st.sampled_from(["read", "write"]),
    st.lists(st.sampled_from("abc"), min_size=1, max_size=3),
    st.sampled_from(FILES),
    st.sampled_from([0, errno.ENOENT]),
    st.integers(1, 13),
)


@pytest.mark.parametrize("function", ["f", None])
@given(st.lists(ALIKE, min_size=1, max_size=6))
def test_a_sum_of_syscalls_gives_the_same_report_as_each_of_them(function, groups):
    singly, summed = (Engine(function, tree=True, files=True) for _ in range(2))
    for name, frames, files, error, count in groups:
        for engine, size in [(singly, 1)] * count + [(summed, count)]:
            result = None if error else 5 * size
            engine.syscall(name, *frames, count=size, files=files, error=error, result=result, time_ns=3 * size)
    for engine in (singly, summed) if function else ():
        engine.end()
    assert summed.report() == singly.report()


def test_the_tree_has_only_the_syscalls_of_calls_that_have_ended():
    engine = Engine(tree=True)
    engine.syscall("write", "f", "log", count=5)
    engine.syscall("read", "f")
    engine.end()
    engine.syscall("fsync", "f")
    assert rows(engine.report()["f"].stacks) == {("f > log", "write"): 5, ("f", "read"): 1}


def test_a_syscall_that_outlasts_its_call_is_in_the_tree_once():
    engine = Engine(tree=True)
    call = Call("f", CALLER, 0, syscalls={"read": SyscallCount(1)})
    record = Syscalls("read", CALLER, [call], [stack("f", "[spawned]")])
    call.unsettled.add(record)
    engine.sink.add_calls(call.end("returned", 9))
    engine.sink.add_syscalls(record)
    assert rows(engine.report()["f"].stacks) == {("f > [spawned]", "read"): 1}


def test_nothing_is_kept_of_a_call_that_never_ends():
    engine = Engine(tree=True, files=True, lines=True, verbose=True)
    engine.syscall("read", "f", files=FILES[1], invocation=Invocation((), 0, 1, 0))
    open_calls = [analysis._open for analysis in engine.sink.analyses if hasattr(analysis, "_open")]
    assert [len(each) for each in open_calls] == [1, 1, 1]
    engine.call = None
    gc.collect()
    assert [len(each) for each in open_calls] == [0, 0, 0]


def test_a_syscall_that_runs_again_counts_once_with_all_its_time():
    engine = Engine(None, files=True)
    engine.syscall("write", "main", files=FILES[2], result=100, time_ns=7)
    engine.syscall("write", "main", files=FILES[2], result=-100, count=-1)
    engine.syscall("write", "main", files=FILES[2], result=300, time_ns=4)
    survey = engine.report().survey
    total, file = survey.syscalls["write"], survey.files[0]
    assert (total.count, total.bytes, total.time_ns) == (1, 300, 11)
    assert (file.syscalls, file.bytes_written, file.time_ns) == ({"write": 1}, 300, 11)
    assert rows(survey.stacks) == {("main", "write"): 1}


@pytest.mark.parametrize(("per_call", "findings"), [(2, []), (3, [("repeated", 39, "/c")])])
def test_a_look_up_is_repeated_only_within_one_call(per_call, findings):
    engine = Engine(tree=True, files=True)
    for _ in range(13):
        engine.syscall("statx", "f", count=per_call, files=FILES[3], result=0)
        engine.end()
    assert [(each.kind, each.count, each.path) for each in engine.report()["f"].findings] == findings


def test_waste_is_found_with_its_call_path():
    engine = Engine(None, files=True)
    engine.syscall("write", "main", "log", count=11, files=FILES[2], result=11 * 63)
    engine.syscall("read", "main", count=11, files=FILES[1], result=11 * 64)
    engine.syscall("openat", "main", "find", count=13, files=FILES[3], error=errno.ENOENT)
    assert [(each.kind, each.path, each.frames) for each in engine.report().survey.findings] == [
        ("failed-lookups", "/c", ["main", "find"]),
        ("small-writes", "/b", ["main", "log"]),
    ]


def test_a_survey_counts_a_syscall_once_for_each_function_on_its_stack():
    engine = Engine(None)
    engine.syscall("read", "main", "walk", "walk", count=7, time_ns=70)
    engine.syscall("poll", "main", time_ns=900, is_wait=True)
    functions = engine.report().survey.functions
    assert [(each.func, each.syscall_count, each.time_ns, each.wait_ns) for each in functions] == [
        ("prog:main", 8, 970, 900),
        ("prog:walk", 7, 70, 0),
    ]


@pytest.mark.parametrize(("others", "warnings"), [(19, ["lib is stripped"]), (20, [])])
def test_a_survey_warns_only_of_a_stripped_module_that_matters(others, warnings):
    engine = Engine(None)
    unnamed = Frame(
        "lib+0x10", None, FunctionId("lib+0x10", "/lib", "lib+0x10"), (Caveat("stripped", "lib is stripped"),)
    )
    engine.sink.add_syscalls(Syscalls("read", CALLER, stacks=[Stack((unnamed,))]))
    engine.syscall("read", "main", count=others)
    assert [each.message for each in engine.report().warnings] == warnings


def test_a_python_frame_has_each_of_its_lines():
    engine = Engine(None)
    for line in (3, 5):
        frames = (Frame("main"), Frame("py:app.view", ScriptFrame("py:app.view", "/srv/app.py", line)))
        engine.sink.add_syscalls(Syscalls("read", CALLER, stacks=[Stack(frames)]))
    assert [row.sources for row in engine.report().survey.stacks] == [[[], ["app.py:3", "app.py:5"]]]


def test_only_calls_past_both_thresholds_get_a_line():
    engine = Engine(lines=True, min_syscalls=2, min_latency_ns=50)
    for count, latency in [(1, 99), (2, 49), (2, 50)]:
        engine.syscall("read", count=count)
        engine.end(latency)
    assert [(each.syscall_count, each.latency) for each in engine.sink.take_events()] == [(2, 50)]


@pytest.mark.parametrize(
    ("failed_only", "results"), [(False, [-errno.EIO] + [4] * (MOST_SHOWN - 1)), (True, [-errno.EIO])]
)
def test_a_line_has_the_syscalls_of_its_call_up_to_a_cap(failed_only, results):
    engine, invocation = Engine(lines=True, verbose=True, failed_only=failed_only), Invocation((), 0, 1, 0)
    engine.syscall("read", error=errno.EIO, invocation=invocation)
    for _ in range(MOST_SHOWN):
        engine.syscall("read", result=4, invocation=invocation)
    assert engine.sink.take_events() == []
    engine.end()
    [line] = engine.sink.take_events()
    assert ([each.result for each in line.syscalls], line.syscall_count) == (results, MOST_SHOWN + 1)


def test_a_timeline_has_each_syscall_at_once_and_unfinished_calls_too():
    engine = Engine(timeline=True, label="arg0", label_mask=r"\d+")
    engine.syscall("read", result=1, time_ns=5, invocation=Invocation((), 110, 1, 0))
    assert engine.sink.take_events() == [SyscallEnded(7, 8, 1, "read", (), 1, 110, 5)]
    engine.call.label = "user 41"
    engine.sink.add_unfinished(engine.call.end(UNFINISHED, 130))
    ended = CallEnded(7, 8, "f", UNFINISHED, 1, 100, 30, "user ?", (), "worker", kinds=(("read", 1, 0),))
    assert engine.sink.take_events() == [ended]
    assert [(each.elapsed_ns, each.syscalls) for each in engine.report()["f"].unfinished] == [(30, {"read": 1})]
