"""With no FUNC, every syscall is counted, and charged to the functions on its stack."""

import re
import shlex
import sys

import pytest
from support import ask, assert_refused, eventually, need, totals, warnings

import c2sys

pytestmark = pytest.mark.explains

MARKED = ("-e", "getppid,fdatasync")


def caused(survey):
    return {row["name"]: row["syscall_count"] for row in survey["functions"]}


def listed(text):
    """The syscalls of each function in the table, whose order goes by time."""
    rows = re.findall(r"(?m)^  (\S+) .*% .* (\d+)  \w+ \d+%", text.partition("Functions that take the time:")[2])
    return {name.rpartition(":")[2]: int(count) for name, count in rows}


def follow_up(lab, text):
    """Run the command that the text ends with."""
    program, *arguments = shlex.split(text.splitlines()[-1])
    result = lab.c2sys("--json", "report.json", *arguments)
    assert (program, result.returncode) == ("c2sys", 0), result.stderr
    return lab.report()["functions"][0]


@pytest.mark.parametrize("flags", ["-O2", "-O0 -static"])
def test_functions_are_charged_with_what_they_cause(lab, flags):
    lab.compile("surveyed.c", flags)
    report = lab.trace(*MARKED)
    survey = report["survey"]
    assert (report["functions"], totals(survey)) == ([], {"fdatasync": 300, "getppid": 168})
    expected = {"sync_once": 300, "commit": 240, "scan": 120, "checkpoint": 60, "startup": 37, "in_child": 11}
    assert caused(survey).items() >= (expected | {"main": 348}).items()
    # Whether a mere caller gets a row depends on the times.
    assert expected.keys() - listed(lab.text).keys() <= {"commit", "checkpoint"}
    assert listed(lab.text).items() <= expected.items()
    assert sorted(row["syscall_count"] for row in survey["threads"]) == [11, 30, 30, 30, 30, 337]
    assert len(lab.text.splitlines()) <= 45
    lab.trace("-e", "fdatasync")
    assert follow_up(lab, lab.text)["calls"] == 300


def test_the_next_command_survives_a_shell(lab):
    lab.compile("surveyed.c")
    awkward = "it's\n\\x41 $HOME \x1b"
    lab.trace("-e", "fdatasync", command=["./prog", awkward])
    words = lab.run(["bash", "-c", "printf '%s\\0' " + lab.text.splitlines()[-1]]).stdout.split("\0")
    assert words[-5:] == ["prog:sync_once", "--", "./prog", awkward, ""]


def test_totals_are_those_of_strace(lab):
    need("strace")
    lab.compile("surveyed.c")
    lab.run(["strace", "-f", "-c", "-U", "name,calls,errors", "-o", "counts", "./prog", "exec"])
    rows = [[*line.split(), "0"] for line in (lab.folder / "counts").read_text().splitlines()[2:-2]]
    survey = lab.trace(command=["./prog", "exec"])["survey"]
    found = {name: (row["count"], row["errors"]) for name, row in survey["syscalls"].items()}
    # How often threads meet at a lock depends on timing.
    assert found | {"futex": 0} == {row[0]: (int(row[1]), int(row[2])) for row in rows} | {"futex": 0}
    assert {row["name"] for row in survey["commands"]} == {"prog", "true"}
    assert not [row for row in survey["stacks"] if "[incomplete stack]" in row["frames"]]


def test_waiting_is_kept_apart_from_work(lab):
    lab.compile("surveyed.c")
    rows = {row["name"]: row for row in lab.trace()["survey"]["functions"]}
    assert rows["rest"]["wait_ns"] == rows["rest"]["time_ns"] >= 50_000_000
    assert rows["commit"]["wait_ns"] == 0 < rows["commit"]["time_ns"]


def test_a_stripped_program_has_one_row_for_each_function_and_each_can_be_traced(lab):
    lab.compile("surveyed.c", "-O2 -s")
    report = lab.trace(*MARKED)
    rows = [row for row in report["survey"]["functions"] if row["module"].endswith("/prog")]
    assert [row["syscall_count"] for row in rows] == [348, 300, 240, 120, 60, 37, 11]
    assert listed(lab.text).items() <= {row["func"]: row["syscall_count"] for row in rows[1:]}.items()
    assert {300, 120, 37, 11} <= set(listed(lab.text).values())
    assert lab.text.count("is stripped") == 1 and warnings(report) == {"stripped"}
    traced = lab.trace("-q", *MARKED, *(row["func"] for row in rows[1:]))["functions"]
    assert [function["syscall_count"] for function in traced] == [row["syscall_count"] for row in rows[1:]]


@pytest.mark.parametrize(
    ("recipe", "tool", "function"),
    [
        ("$CXX -O2 $SRC/exceptions.cc -o prog", "g++", "mail::Queue::flush"),
        ("rustc -O $SRC/panics.rs -o prog", "rustc", "panics::store::commit"),
        ("go build -o prog $SRC/goroutines.go", "go", "main.target"),
    ],
    ids=["c++", "rust", "go"],
)
def test_other_languages(lab, recipe, tool, function):
    lab.build(recipe, tool)
    survey = lab.trace("-e", "getppid")["survey"]
    assert function in lab.text and not re.search(r"runtime\.|syscall\.\w|std::", lab.text)
    (func,) = [row["func"] for row in survey["functions"] if row["name"] == function]
    # A function that has left by a tail call is still in its call, but on no stack.
    assert lab.function("-q", "-e", "getppid", func)["syscall_count"] >= caused(survey)[function] > 0


def test_a_library_that_is_loaded_late_has_its_names(lab):
    lab.build("$CC -O2 -shared -fPIC $SRC/plugin.c -o plugin.so")
    command = [sys.executable, "-I", "-S", "-c", "import ctypes; ctypes.CDLL('./plugin.so').target(5)"]
    rows = lab.trace("-e", "getppid", command=command)["survey"]["stacks"]
    assert sorted((row["count"], "on_load" in row["frames"]) for row in rows) == [(1, True), (5, False)]
    assert all("target" in row["frames"] and row["frames"][0] != "[incomplete stack]" for row in rows)


@pytest.mark.parametrize(("arguments", "reads"), [([], 6), (["restart"], 3)])
def test_a_syscall_that_is_restarted_counts_once(lab, arguments, reads):
    lab.compile("restarts.c")
    rows = lab.trace(command=["./prog", *arguments])["survey"]["functions"]
    (syscalls,) = [row["syscalls"] for row in rows if row["name"] == "target"]
    assert syscalls == {"read": reads, "getppid": 3, "rt_sigreturn": 3}


def test_an_attach_with_intervals(lab):
    lab.compile("on_demand.c")
    server = lab.serve("./prog", "child")
    tracer = lab.attach(server.pid, "--children", "-i", "50ms", "-o", "text")
    assert [ask(server, count) for count in (3, 4)] == ["done"] * 2
    report = lab.folder / "report.json"
    eventually(lambda: report.exists() and totals(lab.report()["survey"]).get("write") == 2, "no interval came")
    counted = totals(lab.finish(tracer)["survey"])
    # The first read began before the attach. The kernel runs it again, in sight, unless its data has come by then.
    assert counted in [{"getppid": 7, "read": reads, "write": 2} for reads in (1, 2)]
    assert (lab.folder / "text").read_text().endswith(f" --children -p {server.pid} prog:target\n")


def test_files_and_findings(lab):
    lab.compile("wasteful.c")
    survey = lab.trace("--files")["survey"]
    assert {(row["kind"], row["path"].rpartition("/")[2]): row["count"] for row in survey["findings"]} == {
        ("small-writes", "out.log"): 100,
        ("small-reads", "input"): 20,
        ("repeated", "out.log"): 16,
        ("repeated", "folder"): 11,
        ("failed-lookups", "missing.conf"): 10,
    }


def test_exports_merges_and_the_api(lab):
    lab.compile("surveyed.c")
    exports = {"json": "one.json", "folded": "stacks", "html": "page.html", "metrics": "metrics"}
    paths = {option: lab.folder / name for option, name in exports.items()}
    report = c2sys.trace(command=[lab.folder / "prog"], syscalls="getppid,fdatasync", **paths)
    assert report.survey.syscall_count == 468 and c2sys.load(paths["json"]) == report
    assert ";main;commit;sync_once;fdatasync;fdatasync_[k] 240\n" in paths["folded"].read_text()
    assert "<td class='text'>commit</td>" in paths["html"].read_text()
    sample = 'c2sys_survey_function_syscalls_total{file="metrics",program="prog",function="prog:commit"} 240\n'
    assert sample in paths["metrics"].read_text()
    assert lab.c2sys("--json", "report.json", "--load", "one.json", "one.json").returncode == 0
    assert caused(lab.report()["survey"]) == {row.name: 2 * row.syscall_count for row in report.survey.functions}
    lab.trace(*MARKED, "commit")
    assert_refused(lab.c2sys("--load", "one.json", "report.json"), "only with other surveys")


@pytest.mark.parametrize("option", ["--engine bpf", "-n 5", "-v", "--label arg0"])
def test_what_needs_a_function_is_refused(lab, option):
    assert_refused(lab.c2sys(*option.split(), "--", "true"), "name a FUNC")
