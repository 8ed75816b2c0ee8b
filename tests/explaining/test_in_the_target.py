"""What could go wrong when the agent explains syscalls itself: wild pointers, full tables, signals and stops."""

import re
from collections import Counter

import pytest
from support import ask, totals, unwrapped, warnings

pytestmark = pytest.mark.explains


def stacks(entry, syscall, under=None):
    rows = [row for row in entry["stacks"] if row["syscall"] == syscall and (under is None or under in row["frames"])]
    return {tuple(row["frames"]): row["count"] for row in rows}


def summed(report):
    return report["survey"] or report["functions"][0]


@pytest.mark.parametrize("function", [[], ["target"], ["-v", "target"]], ids=["survey", "calls", "lines"])
def test_wild_pointers_and_frames_cause_no_fault(lab, function):
    lab.compile("wild_stacks.c", "-O1 -fno-omit-frame-pointer")
    entry = summed(lab.trace("--files", *function))
    assert (sum(stacks(entry, "faccessat", under="wild_paths").values()), totals(entry)["getppid"]) == (14, 8)
    assert all(frames[-3:] == ("wild_frame", "inner", "syscall") for frames in stacks(entry, "getppid"))


@pytest.mark.parametrize("function", [[], ["target", "patient"]], ids=["survey", "calls"])
def test_nothing_is_lost_among_many_stacks_and_files(inline_lab, function):
    inline_lab.compile("never_alike.c")
    report = inline_lab.trace("--files", *function, command=["./prog", str(20 * 4096)])
    entries = {each["name"]: each for each in report["functions"]}
    busy, waiting = (entries.get(name, report["survey"]) for name in ("target", "patient"))
    assert Counter(stacks(busy, "faccessat", under="target").values()) == {20: 4096}
    own_files = [row for row in busy["files"] if row["path"] != "/etc/ld.so.preload"]  # aarch64's loader tries that.
    assert sum(row["syscalls"].get("faccessat", 0) for row in own_files) == 20 * 4096
    assert any(frames[-2:] == ("patient", "syscall") for frames in stacks(waiting, "read"))
    assert not any("no stack" in each["message"] for each in report["warnings"])
    if function:
        assert [(row["path"].rpartition("/")[2], row["bytes_read"]) for row in waiting["files"]] == [("fifo", 4)]


@pytest.mark.parametrize("function", [[], ["target"]], ids=["survey", "calls"])
def test_a_broken_syscall_keeps_its_stack_and_its_file(lab, function):
    lab.compile("broken_reads.c")
    entry = summed(lab.trace("--files", *function))
    (fifo,) = [row for row in entry["files"] if row["path"].endswith("/fifo")]
    assert (fifo["syscalls"]["read"], fifo["errnos"], fifo["bytes_read"]) == (3, {"EINTR": 2}, 3)
    assert sum(count for frames, count in stacks(entry, "read").items() if "wait_for" in frames) == 3
    (in_handler,) = [frames for frames in stacks(entry, "getppid") if "returns" in frames]
    assert in_handler[in_handler.index("wait_for") :][-3:] == ("[signal]", "returns", "syscall")
    returns = stacks(entry, "rt_sigreturn").items()
    assert {(frames[frames.index("target") + 1], frames[-1], count) for frames, count in returns} == {
        ("wait_for", "[signal]", 2),
        ("fault", "[signal]", 1),
    }


def test_a_handlers_syscalls_come_before_the_one_that_it_breaks(lab):
    lab.compile("broken_reads.c")
    lab.trace("-v", "-e", "read,getppid,rt_sigreturn", "wait_for")
    shown = re.findall(r"(?m)^  (\w+)\((?:\d+<.*/(\w+)>)?.*\) = (-1 \w+|\w+)", unwrapped(lab.text))
    assert [each[0] for each in shown] == ["rt_sigreturn", "read", "getppid", "rt_sigreturn", "read", "read"]
    assert [each[1:] for each in shown if each[0] == "read"] == [("fifo", "3"), *[("fifo", "-1 EINTR")] * 2]


@pytest.mark.parametrize("options", [[], ["--files"], ["--files", "target"], ["-v", "--min-latency", "9s", "target"]])
def test_a_new_connection_costs_no_stop(inline_lab, options):
    inline_lab.compile("connections.c")
    report = inline_lab.trace(*options, command=["./prog", "2000"])
    assert report["runs"][0]["engines"] == {"inline": 1} and "fallback" not in warnings(report)
    assert int(re.search(r"sleeps (\d+)", inline_lab.text)[1]) < 400


@pytest.mark.parametrize("function", [[], ["target"]], ids=["survey", "calls"])
def test_a_thread_that_has_ended_keeps_its_name(lab, function):
    lab.compile("named_by_another.c")
    threads = summed(lab.trace("--tree", "-e", "getppid", *function))["threads"]
    assert [(row["name"], row["syscall_count"]) for row in threads] == [("worker", 3)]


def test_a_thread_goes_by_the_program_that_it_has_become(lab):
    survey = lab.trace(command=["sh", "-c", "true | cat; env ls -d ."])["survey"]
    assert {"cat", "ls"} <= {row["name"] for row in survey["threads"]}
    assert {row["name"] for row in survey["commands"]} == {"sh", "cat", "env", "ls"}


def test_a_filter_for_all_threads_finds_none_in_the_agent(inline_lab):
    inline_lab.compile("filter_for_all.c")
    assert totals(inline_lab.trace("--files")["survey"])["seccomp"] == 12


def test_code_that_is_mapped_twice_has_its_names(lab):
    lab.compile("mapped_twice.c")
    (frames,) = stacks(lab.trace()["survey"], "getppid")
    assert frames[-4:] == ("main", "between", "inner", "syscall")


@pytest.mark.parametrize("moment", ["early", "between", "meanwhile"])
def test_a_survey_counts_the_syscalls_of_code_that_takes_no_probes(lab, moment):
    lab.compile("made_syscall.c")
    server = lab.serve("./prog", "heap", moment)
    tracer = lab.attach(server.pid, "-e", "getppid,getpgid")
    assert ask(server, "") == "done"
    report = lab.finish(tracer)
    assert totals(report["survey"]) == {"getppid": 1, "getpgid": 2}
    assert ("fallback" in warnings(report)) == (lab.engine == "auto")
