"""The text keeps within 100 columns, and loses little by it."""

from hypothesis import given
from hypothesis import strategies as st
from timed_reports import MS, call, function, long_syscall, report

from c2sys.base.text import printable
from c2sys.output import call_tree, live, pruning
from c2sys.output.fitting import WIDTH, width, wrapped
from c2sys.output.page import document
from c2sys.output.tables import syscall_list, table
from c2sys.protocol.messages import CallEnded, Events, Flow, SyscallEnded
from c2sys.protocol.request import Request
from c2sys.report.model import Caveat, Check, FileRow, Finding, StackRow, UnfinishedCall
from c2sys.syscalls.arguments import Descriptor, Text

PIECES = ["a", "Name::", "/folder", "表", "e\u0301", " ", ", ", "; ", "\x1b[2J", "\n", "<i>", "+0x1", "wait"]
names = st.builds(lambda parts, times: "".join(parts) * times, st.lists(st.sampled_from(PIECES)), st.integers(1, 30))


def assert_fits(text):
    assert [line for line in text.split("\n") if width(line) > WIDTH or not line.isprintable()] == []


@given(names)
def test_wrapping_loses_nothing(text):
    lines = wrapped(text)
    assert_fits("\n".join(lines))
    assert "".join(lines).replace(" ", "") == printable(text).replace(" ", "")


def test_a_line_breaks_between_clauses_and_not_in_a_word():
    first = "warning: alloc_perturb is inlined at 3 sites or more, and those calls are not seen;"
    assert wrapped(f"{first} to see them, build it with noinline") == [first, "  to see them, build it with noinline"]
    path = "/folder" * 13
    assert wrapped(f"  100 writes to {path} carried 2 bytes") == [
        "  100 writes to",
        f"    {path}",
        "    carried 2 bytes",
    ]


@given(names, names, names, st.integers(1, 10**12), st.integers(1, 80))
def test_a_whole_report(name, label, path, count, depth):
    frames = [f"{name}{number}" for number in range(depth)]
    slow = call(
        9 * MS, label, cpu=MS, samples=[("f", 2)], longest=[long_syscall("fsync", 9 * MS)], fsync=(count, 9 * MS)
    )
    slow.samples[0].frames = slow.longest[0].frames = frames
    slow.longest[0].path = path
    kinds = {f"syscall_{number}": (count, 1) for number in range(20)}
    first = function(name, [slow, call(1, "short", **kinds)])
    first.stacks = [StackRow(frames[: end + 1], "fsync", count, MS) for end in range(depth)]
    first.files = [FileRow(path, dict.fromkeys(kinds, count), {"ENOENT": count, "EIO": 1}, count, count, MS)]
    first.findings = [Finding("repeated", count, path + end, frames, path) for end in "ab"]
    first.unfinished = [UnfinishedCall(0, 1, 1, MS, dict.fromkeys(kinds, count))]
    whole = report(first, function(name + "2", [call(MS)]))
    whole.warnings = [Caveat("inlined", f"{name} is inlined", name)]
    whole.checks = [Check(name, "total", 1, 2, False, f"{name} broke it", [" > ".join(frames)])]
    assert_fits(str(whole))
    assert "<i>" not in document.render(whole)


@given(names, st.none() | names, names, st.integers(0, 3000), st.booleans())
def test_lines(name, label, path, depth, flow):
    syscall = SyscallEnded(1, 1, depth, "openat", (Descriptor(3, path), Text(path.encode(), False)), 4, 0, MS)
    kinds = tuple((f"syscall_{number}", 9, 1) for number in range(20))
    ended = CallEnded(1, 1, name, "unwound", 180, 0, MS, label, (syscall,), kinds=kinds)
    events = [Flow(1, depth, name), syscall, Flow(1, depth, name, "unwound", MS, label=label), ended]
    text = live.render(Events(events, 0, 0), Request(("f",), lines=not flow, flow=flow, verbose=not flow))
    assert_fits(text)
    assert flow or " induced 180 syscalls over 1.0 ms (unwound)" in text.partition("\n")[0]


def test_an_option_stays_with_its_value():
    assert wrapped("word " * 17 + "write --label 'arg1,arg2'")[1] == "  --label 'arg1,arg2'"


def test_a_deep_tree_gives_its_depth_as_a_number():
    frames = [f"f{depth}" for depth in range(40)]
    lines = pruning.render(call_tree.build([StackRow(frames, "read", 1, 1)]), 50)
    assert lines[-1].endswith(" " * 40 + "[39] f39 -> read")


def test_a_list_of_syscalls_gives_way_and_still_adds_up():
    counts = {f"syscall_{number}": 10 for number in range(9)}
    _, row = table(("name", "which"), [("n" * 48, syscall_list(counts, 5))], (0, 1))
    assert row == f"  {'n' * 48}  syscall_0 10, syscall_1 10, others 70"


def test_a_function_keeps_its_whole_name_in_the_table():
    name = "storage::engine::" * 4 + "flush"
    lines = str(report(function(name, [call(2 * MS)]), function("get", [call(MS)]))).splitlines()
    assert lines[1] == f"  {name}" and lines[2].split()[:2] == ["1", "0"] and lines[3].startswith("  get ")
