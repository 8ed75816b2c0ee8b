"""Why calls were slow: the causes of each row of the histogram, and the slowest calls with their stacks and samples.

Every report is also held to the sums of `consistency.py`, by which the causes add up to the latency.
"""

import os
import signal
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import MACHINE, ask, assert_refused, status_field, warnings

from c2sys.arch import syscall_numbers
from c2sys.labels.mask import Mask
from c2sys.labels.recipe import CUT, finished, joined
from c2sys.report.causes import split_time
from c2sys.report.histogram import bucket_of, decode_buckets

LONG = 400_000_000  # As in slow_calls.c.


def slow_call(lab, what, *options, prefix=()):
    """Trace one slow call among quick ones. Return the function, and that call."""
    lab.compile("slow_calls.c")
    function = lab.function("-q", "--label", "str(arg0)", *options, "target", command=[*prefix, "./prog", what])
    (call,) = [call for call in function["slowest"] if call["label"] == what]
    return function, call


def row_of(function, call):
    (row,) = [row for row in function["causes"] if row["low"] <= call["latency_ns"] <= row["high"]]
    return row


def test_a_row_of_the_histogram_says_what_its_time_went_on(each_lab):
    before = datetime.now(UTC) - timedelta(milliseconds=1)
    function, call = slow_call(each_lab, "sleep")
    assert row_of(function, call)["syscalls"]["clock_nanosleep"] >= LONG
    assert [row for row in function["causes"] if "clock_nanosleep" in row["syscalls"]] == [row_of(function, call)]
    assert {name: row["count"] for name, row in call["syscalls"].items()} == {"clock_nanosleep": 1, "getppid": 2}
    assert (call["longest"][0]["syscall"], call["longest"][0]["result"], len(call["longest"])) == (
        "clock_nanosleep",
        0,
        3,
    )
    assert (call["outcome"], call["tid"]) == ("returned", function["threads"][0]["tid"])
    assert before <= datetime.fromisoformat(call["started"]) <= datetime.now(UTC) - timedelta(microseconds=LONG / 1000)
    labelled = {row["label"]: row["syscalls_ns"] for row in function["labels"]}
    assert labelled["sleep"]["clock_nanosleep"] >= LONG and "clock_nanosleep" not in labelled["quick"]


@pytest.mark.explains
@pytest.mark.parametrize("options", [(), ("--files",), ("-e", "clock_nanosleep")], ids=str)
def test_each_long_syscall_has_its_caller_and_its_place_in_the_call(lab, options):
    _, call = slow_call(lab, "twice", *options)
    sleeps = sorted(
        (each for each in call["longest"] if each["syscall"] == "clock_nanosleep"), key=lambda each: each["offset_ns"]
    )
    assert [each["frames"][:2] for each in sleeps] == [["target", "wait_briefly"], ["target", "wait_for_lock"]]
    assert sleeps[1]["offset_ns"] >= LONG // 2 and sleeps[1]["time_ns"] >= LONG
    assert call["cpu_ns"] <= call["own_ns"] <= call["latency_ns"] - 3 * LONG // 2


@pytest.mark.explains
def test_a_long_syscall_has_its_file(lab):
    _, call = slow_call(lab, "file")
    on_queue = {each["syscall"]: each for each in call["longest"] if each["path"] == str(lab.folder / "queue")}
    assert set(on_queue) >= {"openat"} and on_queue["openat"]["frames"][:2] == ["target", "take_job"]
    assert on_queue["read"]["result"] == 3


@pytest.mark.explains
def test_a_long_stretch_of_own_code_is_sampled(lab):
    function, call = slow_call(lab, "compute")
    assert call["own_ns"] >= call["cpu_ns"] >= 0.95 * LONG and row_of(function, call)["own_ns"] >= call["own_ns"]
    busiest = max(call["samples"], key=lambda row: row["count"])
    assert busiest["frames"] == ["target", "compute", "spin"]
    assert not [
        row for each in function["slowest"] if each is not call for row in each["samples"] if "spin" in row["frames"]
    ]


@pytest.mark.explains
def test_time_off_the_cpu_is_told_from_computing(lab):
    """A rival thread has the same CPU, so the call runs for about half of its time at most."""
    _, call = slow_call(lab, "share")
    assert 0.95 * LONG <= call["cpu_ns"] <= 0.75 * call["own_ns"]


@pytest.mark.explains
def test_a_wait_that_signals_break_is_not_taken_from_the_cpu_time(lab):
    assert slow_call(lab, "both")[1]["cpu_ns"] >= 0.95 * LONG


def test_a_syscall_that_is_run_again_is_one_long_syscall(each_lab):
    _, call = slow_call(each_lab, "restart")
    (read,) = [each for each in call["longest"] if each["syscall"] == "read"]
    assert (read["result"], read["time_ns"]) == (1, call["syscalls"]["read"]["time_ns"])


@pytest.mark.parametrize(
    ("what", "outcome", "names"), [("jump", "returned", {"read"}), ("exit", "exited", {"pause", "ppoll"})]
)
def test_a_syscall_that_never_returns_is_not_taken_for_own_code(each_lab, what, outcome, names):
    _, call = slow_call(each_lab, what)
    assert (call["outcome"], call["longest"][0]["syscall"] in names) == (outcome, True)
    assert LONG // 2 <= call["longest"][0]["time_ns"] <= call["latency_ns"] - call["own_ns"]


def test_a_syscall_that_is_run_again_begins_before_its_handler(each_lab):
    _, call = slow_call(each_lab, "handler")
    by_name = {each["syscall"]: each for each in reversed(call["longest"])}
    assert by_name["read"]["offset_ns"] + LONG <= by_name["clock_nanosleep"]["offset_ns"] - LONG // 2


def test_a_descriptor_that_was_replaced_meanwhile_names_no_file(lab):
    _, call = slow_call(lab, "replace")
    assert (call["longest"][0]["syscall"], call["longest"][0]["path"]) == ("read", None)


@pytest.mark.explains
@pytest.mark.parametrize("function", [["target"], []], ids=["calls", "survey"])
def test_a_sample_breaks_no_syscall(lab, function):
    lab.compile("slow_calls.c")
    report = lab.trace("-q", *function, command=["./prog", "block"])
    syscalls = (report["survey"] or report["functions"][0])["syscalls"]
    waits = syscalls["epoll_wait" if MACHINE == "x86_64" else "epoll_pwait"]
    assert (waits["count"], waits["errors"], warnings(report)) == (75, 0, set())


@pytest.mark.slow
def test_a_sample_that_comes_as_a_syscall_begins_does_not_cut_it_short(lab):
    lab.compile("slow_calls.c")
    function = lab.function("-q", "--engine", "ptrace", "target", command=["./prog", "race"])
    assert function["syscalls"]["read"]["count"] == 2500 and "getpid" not in function["syscalls"]
    assert function["slowest"][0]["samples"]


def test_a_stack_that_the_table_has_no_room_for_costs_no_stop(lab):
    lab.compile("many_sleepers.c")
    traced = lab.c2sys("-q", "target", "--", "./prog")
    assert (traced.returncode, traced.stdout) == (0, "it ran freely\n")


def test_a_sandbox_gets_stacks_with_no_syscall_of_the_agents_and_no_stop_for_a_file(lab):
    lab.build("$CC -O2 -I$SRC $SRC/confine.c -o confine")
    _, call = slow_call(lab, "file", prefix=["./confine", str(syscall_numbers.NUMBERS["getsockname"])])
    (read,) = [each for each in call["longest"] if each["syscall"] == "read"]
    assert (read["frames"][:2], read["path"]) == (["target", "take_job"], None)
    assert call["cpu_ns"] is None


@pytest.mark.explains
def test_a_goroutine_has_only_its_own_samples(lab):
    lab.build("go build -o prog $SRC/slow_calls.go", "go")
    (call,) = lab.function("-q", "main.target")["slowest"]
    assert call["longest"][0]["frames"][:2] == ["main.target", "main.doze"]
    frames = {name for row in call["samples"] for name in row["frames"]}
    assert "main.compute" in frames and "main.bystander" not in frames and call["cpu_ns"] is None


def greatest(histogram, count):
    buckets = decode_buckets(histogram["hdr"])
    return [low for low in sorted(buckets, reverse=True) for _ in range(min(buckets[low], count))][:count]


@pytest.mark.parametrize("most", [0, 1, 10, 300])
def test_the_slowest_calls_are_exactly_the_top_of_the_histogram(each_lab, most):
    each_lab.compile("ever_slower.c")
    calls = 211 if each_lab.engine == "ptrace" else 3001
    options = () if most == 10 else ("--slowest", most)
    report = each_lab.trace("-q", *options, "target", "other", command=["./prog", str(calls)])
    assert warnings(report) == set()
    for function in report["functions"]:
        assert function["calls"] == 6 * calls
        assert [bucket_of(call["latency_ns"]) for call in function["slowest"]] == greatest(function["latency_ns"], most)


def test_the_slowest_calls_are_exact_however_late_the_tracer_reads_them(bpf_lab):
    bpf_lab.compile("ever_slower.c")
    server = bpf_lab.serve()
    front = bpf_lab.attach(server.pid, "-q", "--slowest", 300, "target", "other")
    assert ask(server, 1) == "done"
    tracer = int(status_field(server.pid, "TracerPid"))
    os.kill(tracer, signal.SIGSTOP)
    try:
        assert ask(server, 10_000) == "done"
    finally:
        os.kill(tracer, signal.SIGCONT)
    report = bpf_lab.finish(front)
    assert warnings(report) == set()
    for function in report["functions"]:
        assert [bucket_of(call["latency_ns"]) for call in function["slowest"]] == greatest(function["latency_ns"], 300)


def test_a_merge_keeps_as_many_as_every_run_did(lab):
    lab.compile("ever_slower.c")
    for name, most in (("few.json", 3), ("many.json", 7)):
        lab.trace("-q", "--slowest", most, "target", command=["./prog", "101"])
        os.rename(lab.folder / "report.json", lab.folder / name)
    assert lab.c2sys("--load", "many.json", "few.json", "--json", "report.json").returncode == 0
    report = lab.report()
    (function,) = report["functions"]
    assert [bucket_of(call["latency_ns"]) for call in function["slowest"]] == greatest(function["latency_ns"], 3)
    for call in function["slowest"]:
        assert (call["run"], call["tid"]) in {(row["run"], row["tid"]) for row in function["threads"]}


@pytest.mark.parametrize("count", ["-1", "1001"])
def test_too_many_slowest_calls_are_refused(lab, count):
    assert_refused(lab.c2sys("--slowest", count, "f", "--", "true"), "--slowest", "1000")


@given(st.integers(0, 10**12), st.dictionaries(st.sampled_from(["read", "write", "futex"]), st.integers(0, 10**12)))
def test_the_parts_of_a_time_add_up_to_it(total, times):
    own, parts = split_time(total, times)
    assert own >= 0 and own + sum(parts.values()) == total
    assert all(0 < time <= times[name] for name, time in parts.items())
    assert sum(times.values()) > total or parts == {name: time for name, time in times.items() if time}


def test_a_label_is_masked_before_it_is_cut(each_lab):
    each_lab.compile("statements.c")
    function = each_lab.function("-q", "--label", "str(arg0),arg1", "--label-mask", r"'[^']*'|(?<= )\d+", "target")
    assert {row["label"]: row["calls"] for row in function["labels"]} == {
        "UPDATE stock SET quantity = quantity + ? WHERE item_number = ...,1": 101,
        "INSERT INTO notes VALUES (?, ?),2": 101,
        "INSERT INTO books VALUES (?...,3": 101,
    }


@pytest.mark.parametrize(
    ("expression", "values", "expected"),
    [
        (r"\d,\d", ["a1", "2b"], "a?b"),
        (r"\d*", ["a12", "b"], "a?,b"),
        (r"\d+", ["id 12" + CUT], "id ?..."),
        (r"<.*>", ["a <b" + CUT, "c"], "a ?...,c"),
        (r"<.*>", ["a <b"], "a <b"),
        (r"x", ["\N{SNOWMAN}" * 30], "\N{SNOWMAN}" * 20 + "..."),
    ],
)
def test_a_mask_sees_the_whole_label(expression, values, expected):
    assert finished(Mask(expression).apply(joined(values))) == expected


def test_own_code_is_said_to_include_the_syscalls_that_are_left_out(lab):
    lab.compile("slow_calls.c")
    traced = lab.c2sys("-q", "-e", "getppid", "target", "--", "./prog", "sleep")
    assert "own code includes the syscalls that -e or -P leaves out" in traced.stderr
