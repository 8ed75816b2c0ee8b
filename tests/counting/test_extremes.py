"""Counts stay exact where a syscall is cut short, and where there is more of something than a table has room for."""

import errno
import signal

import pytest
from support import outcomes, per_call, totals, warnings


def test_a_syscall_that_a_handlers_jump_forestalls_is_not_counted(each_lab):
    each_lab.compile("cut_short.c")
    found = each_lab.function("-q", "-e", "write", "target")
    assert totals(found).get("write", 0) == int((each_lab.folder / "truth").read_text())
    assert (outcomes(found), totals(found, "errors")) == ({"unwound": 211}, {})


@pytest.mark.parametrize(
    ("file", "number", "error"), [("socket", signal.SIGPIPE, "EPIPE"), ("big", signal.SIGXFSZ, "EFBIG")]
)
def test_a_write_that_ends_the_process_keeps_its_error(each_lab, file, number, error):
    each_lab.compile("fatal_results.c")
    assert each_lab.c2sys("--json", "report.json", "target", "--", "./prog", file).returncode == 128 + number
    (found,) = each_lab.report()["functions"]
    assert (totals(found), found["syscalls"]["write"]["errnos"]) == ({"getppid": 1, "write": 1}, {error: 1})


def test_many_names_at_one_address(each_lab):
    each_lab.compile("many_names.c")
    names = ["name_0", *(f"name_{tens}{ones}" for tens in range(1, 5) for ones in range(1, 6))]
    report = each_lab.trace("-q", *names)
    assert {each["name"]: per_call(each) for each in report["functions"]} == {name: {2: 7} for name in names}
    assert warnings(report) <= {"folded"}


def test_a_call_with_many_different_syscalls(lab):
    lab.compile("many_errors.c")
    report = lab.trace("-q", "--max", 5050, "target", command=["./prog", "kinds"])
    (found,) = report["functions"]
    assert totals(found) == totals(found, "errors") == {f"syscall_{7000 + n}": 3 * n for n in range(1, 101)}
    assert (per_call(found), warnings(report)) == ({5050: 3}, set())


def test_a_call_with_many_different_errors(lab):
    lab.compile("many_errors.c")
    report = lab.trace("-q", "--max", 100, "target")
    errors = report["functions"][0]["syscalls"]["getppid"]["errnos"]
    assert (list(errors.values()), warnings(report)) == ([3] * 100, set())
    assert {errno.errorcode[number] for number in (1, 64, 65, 100)} <= set(errors)


@pytest.mark.parametrize(("end", "status"), [("exit", 0), ("exec", 0), ("kill", 128 + signal.SIGKILL)])
def test_thousands_of_labels_just_before_the_end(lab, end, status):
    lab.compile("labels_then_gone.c")
    result = lab.c2sys("-q", "--json", "report.json", "--label", "arg0", "target", "--", "./prog", end)
    report = lab.report()
    (found,) = report["functions"]
    assert (result.returncode, per_call(found), warnings(report)) == (status, {1: 3001, 2: 3001}, {"capped"})
    assert sum(row["calls"] for row in found["labels"]) == 6002
    named = [row for row in found["labels"] if not row.get("other")]
    assert named and all((row["calls"], row["syscall_count"]) == (1, 1 + int(row["label"]) % 2) for row in named)
