"""Where the syscalls come from: tree, flow, arguments, labels and timeline."""

import json
import re
from collections import Counter

import pytest
from support import ask, assert_refused, per_call, warnings, x86_only

from c2sys.labels.recipe import LONGEST_LABEL
from c2sys.output.call_tree import fold_recursion
from c2sys.report.table import CAPS

pytestmark = pytest.mark.explains


def paths(function, syscall="getppid"):
    return {";".join(row["frames"]): row["count"] for row in function["stacks"] if row["syscall"] == syscall}


def labels(function):
    return {row["label"]: row["calls"] for row in function["labels"]}


def test_each_caller_is_charged_with_what_it_caused(lab):
    lab.compile("unequal_callers.c", "-O2 -g -fomit-frame-pointer")
    found = lab.function("--folded", "stacks", "target")
    assert paths(found) == {"target;cheap;helper;syscall": 10, "target;costly;helper;syscall": 90}
    assert re.search(r"90 .* costly \(unequal_callers.c:7\)", lab.text)
    assert "target;costly;helper;syscall;getppid_[k] 90\n" in (lab.folder / "stacks").read_text()


@pytest.mark.parametrize("flags", ["-O2", "-O0 -static"])
def test_the_tree_passes_libc_and_signals_and_admits_what_it_cannot(lab, flags):
    lab.compile("stacks.c", flags)
    found = paths(lab.function("--tree", "target"))
    shapes = [
        r"target;.*sort.*;compare",
        r"target;.*;\[signal\];on_signal",
        "target;sized",
        r"target;\[incomplete stack\];opaque",
    ]
    assert list(found.values()) == [3] * 4
    for shape in shapes:
        assert any(re.fullmatch(f"{shape};leaf;syscall", path) for path in found), shape


def test_a_tail_call_keeps_its_root(lab):
    lab.compile("tail_calls.c")
    assert paths(lab.function("--tree", "target"))["target;three;syscall"] == 6


def test_recursion_is_folded_for_display_only(lab):
    lab.compile("recursion.c")
    found = paths(lab.function("-n", 10, "--tree", "target"))
    assert found["target;target;helper;target;target;helper;target;syscall"] >= 10
    assert "target [recursive]" in lab.text
    assert fold_recursion(list("abcbcbd")) == [(0, False), (1, True), (6, False)]


@pytest.mark.parametrize(
    ("recipe", "tool", "function", "path"),
    [
        ("$CXX -O2 $SRC/exceptions.cc -o prog", "g++", "mail::Queue::flush", r"mail::Queue::flush;syscall"),
        ("rustc -O $SRC/panics.rs -o prog", "rustc", "panics::store::commit", r"panics::store::commit;getppid"),
        ("go build -ldflags=-s -o prog $SRC/goroutines.go", "go", "main.target", r"main.target;syscall\.\w+(\.\w+)?"),
    ],
    ids=["c++", "rust", "go"],
)
def test_the_tree_in_other_languages(lab, recipe, tool, function, path):
    lab.build(recipe, tool)
    found = paths(lab.function("--tree", function))
    assert found and all(re.fullmatch(path, each) for each in found), found


@pytest.mark.parametrize(
    ("source", "functions", "entries"),
    [
        ("tail_calls.c", ["target", "one", "two", "three", "four"], 22),
        ("exceptions.cc", ["middle", "mail::*"], 40),
        ("longjmp.c", ["target", "main"], 13),
        ("recursion.c", ["target"], 2050),
        ("exits.c", ["target"], 3),
    ],
)
def test_every_arrow_in_has_its_arrow_out(lab, source, functions, entries):
    lab.compile(source)
    lab.trace("-F", *functions)
    arrows = re.findall(r"(?m)^ *(\d+)  ( *(?:\[\d+\] )?)(->|<-) (\S+)", lab.text)
    stacks = {}
    for tid, indent, arrow, name in arrows:
        if arrow == "->":
            stacks.setdefault(tid, []).append((indent, name))
        else:
            assert stacks[tid].pop() == (indent, name)
    assert len(arrows) == 2 * entries and not any(stacks.values())


def test_verbose_shows_arguments_and_errors(lab):
    lab.compile("mail_queue.c", "-O2 -g")
    lab.trace("-v", "--min-syscalls", 8, "maintain")
    assert lab.text.count("induced") == 1
    assert re.search(r'\n  connect\(3<socket:\[\d+\]>, "no-such-socket", 110\) = -1 ENOENT  \d', lab.text)


def test_verbose_shows_paths_and_data(lab):
    lab.trace("-v", "libc:open*", "libc:write", command=["sh", "-c", "echo hello > out"])
    assert re.search(r'openat\(AT_FDCWD, "out", O_WRONLY\|O_CREAT\|O_TRUNC, 0666\) = 3', lab.text)
    assert re.search(r'write\(1<.*/out>, "hello\\n", 6\) = 6', lab.text)


@pytest.mark.parametrize(
    ("options", "lines"), [([], 57), (["--min-syscalls", 0], 204), (["--min-latency", "1m"], 0), (["-q"], 0)]
)
def test_which_calls_get_a_line(each_lab, options, lines):
    each_lab.compile("mail_queue.c", "-O2 -g")
    assert each_lab.function(*options, "maintain")["calls"] == 204
    assert len(re.findall(r"(?m)^maintain induced \d+ syscalls over [\d.]+ [num]?s: \w.* \d+%", each_lab.text)) == lines


@pytest.mark.parametrize("flags", ["-O0 -g", "-O2 -g"])
@pytest.mark.parametrize(
    ("expression", "label"),
    [
        ("request->peer->name", "edge"),
        ("request->inline_peer.port", "-80"),
        ("(*request).peer->level", "5"),
        ("str(request->peer->code)", "abc"),
        ("arg3", "-3"),
        ("stacked", "77"),
        ("retval", "-2"),
    ],
)
def test_labels_with_dwarf(each_lab, flags, expression, label):
    each_lab.compile("labels.c", flags)
    assert labels(each_lab.function("--label", expression, "target")) == {label: 1}
    assert f"target [{label}] induced 1 syscall over" in each_lab.text


def test_labels_without_dwarf(each_lab):
    each_lab.compile("mail_queue.c")
    assert labels(each_lab.function("--label", "str(*arg0)", "maintain")) == {"busy.example": 57, "idle.example": 147}


@pytest.mark.parametrize(
    ("expression", "expected"),
    [("str(arg1)", {"zero": 3, "one": 3, "two": 3}), ("key", {"zero": 3, "one": 3, "two": 3}), ("s.name", {"edge": 9})],
)
def test_labels_in_go(each_lab, expression, expected):
    each_lab.build("go build -o prog $SRC/go_panics.go", "go")
    assert labels(each_lab.function("--label", expression, "main.(*Server).Get")) == expected


def test_labels_stay_text(each_lab):
    each_lab.compile("labels.c")
    found = labels(each_lab.function("--label", "str(arg0)", "named"))
    long = "x" * (LONGEST_LABEL - 3) + "..."
    assert set(found) == {"</script><script>alert(1)</script>", '\x1b[2J\n"\\\\xff', "<null>", "<unreadable>", long}
    assert "\x1b" not in each_lab.text and "\\x1b[2J\\x0a" in each_lab.text


def test_labels_are_capped_and_totals_stay_exact(each_lab):
    each_lab.compile("labels.c")
    report = each_lab.trace("-q", "--label", "str(arg0)", "named", command=["./prog", "3000"])
    rows = report["functions"][0]["labels"]
    assert (len(rows), rows[-1]["other"], rows[-1]["calls"]) == (CAPS["labels"] + 1, True, 3000 - CAPS["labels"])
    assert warnings(report) == {"capped"}


@pytest.mark.parametrize(
    ("flags", "expression", "advice"),
    [
        ("-O2 -g", "reqest", "try request, text"),
        ("-O2 -g", "request->pear", "try weight, peer, inline_peer"),
        ("-O2 -g", "*request", "weight, peer"),
        ("-O2 -g", "scale", "not in a general register"),
        ("-O2", "request->peer", "need DWARF"),
        ("-O2", "str(arg0", "try arg0"),
    ],
)
def test_a_bad_label_is_refused_before_the_command_runs(lab, flags, expression, advice):
    lab.compile("labels.c", flags)
    result = lab.c2sys("--label", expression, "target", "--", "./prog")
    assert_refused(result, advice)
    assert "tracing" not in result.stderr


def test_the_timeline_nests_syscalls_in_calls(lab):
    lab.compile("threads.c")
    lab.trace("-q", "--timeline", "timeline.json", "target")
    events = json.loads((lab.folder / "timeline.json").read_text())["traceEvents"]
    assert Counter((event["ph"], event["name"]) for event in events) == {
        ("X", "target"): 2400,
        ("X", "getppid"): 8400,
        ("M", "thread_name"): 8,
    }
    ends = {}
    for event in sorted((event for event in events if event["ph"] == "X"), key=lambda event: event["ts"]):
        if event["cat"] == "call":
            assert event["ts"] >= ends.get(event["tid"], 0)
            ends[event["tid"]] = event["ts"] + event["dur"]
        else:
            assert event["ts"] + event["dur"] <= ends[event["tid"]]


def test_sampling_sees_whole_calls_of_both_lengths(lab):
    lab.compile("alternating.c")
    server = lab.serve()
    # It is attached between calls or inside one, so the first call seen may be only the rest of another.
    report = lab.finish(lab.attach(server.pid, "-q", "--overhead", 5, "-n", 400, "target"), None)
    seen = per_call(report["functions"][0])
    assert seen[1] + seen[3] >= 399 and 0.5 < seen[1] / seen[3] < 2
    assert (warnings(report), report["runs"][0]["options"]["overhead"]) == ({"sampled"}, 5)


def test_a_slow_call_has_a_corrected_latency(ptrace_lab):
    """It sleeps, since a call that spins on a busy machine mostly waits for a CPU, and rightly gets no estimate."""
    ptrace_lab.c2sys("-q", "--json", "report.json", "libc:nanosleep", "--", "sleep", 2)
    (function,) = ptrace_lab.report()["functions"]
    assert 0 < function["corrected_latency_ns"]["sum"] == function["latency_ns"]["sum"] - function["tracing_ns"]


@pytest.mark.parametrize("flags", ["-O0 -g", "-O2 -g"])
@pytest.mark.parametrize(("expression", "label"), [("pair.second", "6"), ("count", "7")])
def test_labels_among_records_passed_by_value(lab, flags, expression, label):
    lab.compile("by_value.c", flags)
    assert labels(lab.function("--label", expression, "target")) == {label: 1}


@x86_only
def test_an_argument_that_the_optimiser_dropped_is_refused(lab):
    lab.build("clang -O3 -g -I$SRC $SRC/by_value.c -o prog", "clang")
    assert_refused(lab.c2sys("--label", "unused", "private", "--", "./prog"), "optimised out", "kept, retval")
    assert labels(lab.function("--label", "kept", "private")) == {"21": 2}


@pytest.mark.parametrize(("flags", "expression"), [("-g", "name"), ("-g -O", "name"), ("", "str(arg1)")])
def test_a_rust_string_ends_at_its_length(lab, flags, expression):
    lab.build(f"rustc -A warnings {flags} $SRC/names.rs -o prog", "rustc")
    assert labels(lab.function("--label", expression, "names::shop::Cart::add")) == {"tea": 1}


def test_an_unfinished_call_is_closed_in_the_flow_and_the_timeline(lab):
    lab.compile("on_demand.c")
    server = lab.serve()
    tracer = lab.attach(server.pid, "-F", "-o", "flow", "--timeline", "timeline.json", "target")
    assert ask(server, 0) == "inside"
    lab.finish(tracer)
    assert re.search(r"<- target .*\(unfinished\)", (lab.folder / "flow").read_text())
    events = json.loads((lab.folder / "timeline.json").read_text())["traceEvents"]
    assert [event["args"]["outcome"] for event in events if event["name"] == "target"] == ["unfinished"]
