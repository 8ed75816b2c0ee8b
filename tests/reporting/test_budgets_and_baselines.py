"""A budget never passes by accident."""

import pytest
from reports import make_report
from support import LOAD, ask, assert_refused

from c2sys.errors import BudgetError, UsageError
from c2sys.report.model import UnfinishedCall
from c2sys.report.table import CAPS


@pytest.mark.parametrize(
    ("budget", "status"), [("8", 0), ("fsync=0", 0), ("%net=4", 0), ("7", 123), ("fcntl=1", 123), ("%net=3", 123)]
)
def test_budgets_on_the_mail_queue(each_lab, budget, status):
    each_lab.compile("mail_queue.c", "-O2 -g")
    assert (
        each_lab.c2sys("-q", "--json", "report.json", "--max", budget, "maintain", "--", "./prog").returncode == status
    )
    assert [check["passed"] for check in each_lab.report()["checks"]] == [status == 0]
    assert each_lab.run([*each_lab.command_line()[:3], "--max", budget, "--load", "report.json"]).returncode == status


def test_a_failure_says_what_broke_it(lab):
    lab.compile("mail_queue.c", "-O2 -g")
    result = lab.c2sys("-o", "text", "--max", 7, "maintain", "--", "./prog")
    assert_refused(result, "maintain broke --max 7 in 1 of 204 calls", "made 8: fcntl 2,", "mmap", status=123)


def test_the_commands_own_failure_comes_first(lab):
    lab.compile("plain.c")
    assert lab.c2sys("--max", 0, "target", "--", "./prog").returncode == 7


@pytest.mark.parametrize("function", ["libc:fsync", "libc:fsyn?"])
def test_a_function_that_never_ran_fails(lab, function):
    lab.compile("mail_queue.c", "-O2 -g")
    result = lab.c2sys("--max", 100, "maintain", function, "--", "./prog")
    assert result.returncode == 123 and "never ran" in result.stderr


def test_an_unfinished_call_can_break_a_budget(lab):
    lab.compile("on_demand.c")
    server = lab.serve()
    tracer = lab.attach(server.pid, "--max", "write=0", "target")
    assert (ask(server, 1), ask(server, 0)) == ("done", "inside")
    tracer.terminate()
    assert tracer.wait() == 123


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["-e", "read", "--max", "fsync=0"], "-e leaves out"),
        (["-e", "!connect", "--max", "%net=0"], "-e leaves out"),
        (["-e", "none", "--max", "0"], "-e leaves out"),
        (["--overhead", "5", "--max", "7"], "sample"),
        (["--max", "fsnyc=0"], "did you mean fsync"),
        (["--max", "-1"], "not a budget"),
        (["--max-growth", "5"], "--baseline"),
    ],
)
def test_a_budget_that_cannot_be_decided_is_refused_first(lab, options, cause):
    assert_refused(lab.c2sys(*options, "main", "--", "touch", "ran"), cause)
    assert not (lab.folder / "ran").exists()


def test_inexact_counts_decide_nothing(lab):
    lab.compile("own_stacks.c")
    result = lab.c2sys("--max", 100, "target", "--", "./prog", "switch-between-neighbours")
    assert result.returncode == 125 and "cannot decide --max 100" in result.stderr


def test_budgets_hold_past_the_cap_on_patterns():
    calls = [({"read": n}, 1) for n in range(1, CAPS["patterns"] + 1)] + [
        ({"connect": 2, "socket": 2, "read": 5000}, 1)
    ]
    make_report(calls).check(5004, "connect=2", "%net=4")
    for budget in (5003, "connect=1", "%net=1"):
        with pytest.raises(BudgetError):
            make_report(calls).check(budget)
    with pytest.raises(UsageError, match="too many patterns"):
        make_report(calls).check("%net=3")


@pytest.mark.parametrize(("limit", "status"), [("10", 123), ("50%", 0), ("60", 0)])
def test_growth(lab, limit, status):
    lab.compile(LOAD)
    lab.c2sys("--json", "old.json", "target", "--", "./prog", 10, 2, 0)
    result = lab.c2sys("-q", "--baseline", "old.json", "--max-growth", limit, "target", "--", "./prog", 20, 3, 0)
    assert result.returncode == status
    assert ["getppid", "2.00", "3.00", "+50.0%"] in [line.split() for line in result.stderr.splitlines()]


def test_the_comparison_shows_what_came_and_went(lab):
    make_report([({"read": 1}, 1)]).save(lab.folder / "old.json")
    make_report([({"write": 1}, 1)]).save(lab.folder / "new.json")
    rows = [line.split() for line in lab.c2sys("--baseline", "old.json", "--load", "new.json").stdout.splitlines()]
    assert ["write", "-", "1.00", "new"] in rows and ["read", "1.00", "-", "vanished"] in rows


@pytest.mark.parametrize("old", [make_report([({}, 1)]), make_report([({"read": 1}, 1)], name="other")])
def test_growth_from_nothing_fails(lab, old):
    old.save(lab.folder / "old.json")
    make_report([({"read": 1}, 1)]).save(lab.folder / "new.json")
    assert lab.c2sys("--baseline", "old.json", "--max-growth", 1000, "--load", "new.json").returncode == 123


def test_different_syscall_sets_are_not_compared(lab):
    make_report([({"read": 1}, 1)], syscalls="read").save(lab.folder / "old.json")
    assert_refused(lab.c2sys("--baseline", "old.json", "main", "--", "true"), "old.json", "same -e")


def test_growth_covers_an_unfinished_call(lab):
    report = make_report([({"read": 2}, 1)])
    report.save(lab.folder / "old.json")
    for so_far, status in ((1, 0), (500, 123)):
        report["f"].unfinished = [UnfinishedCall(0, 1, 1, 1, {"read": so_far})]
        report.save(lab.folder / "new.json")
        assert lab.c2sys("--baseline", "old.json", "--max-growth", 10, "--load", "new.json").returncode == status


def test_only_a_run_that_passes_renews_its_baseline(lab):
    lab.compile(LOAD)
    lab.c2sys("--json", "report.json", "target", "--", "./prog", 10, 2, 0)
    renewing = ["--json", "report.json", "--baseline", "report.json", "--max-growth", 10, "target", "--", "./prog"]
    for syscalls, status, kept in ((3, 123, 20), (1, 0, 10)):
        assert lab.c2sys(*renewing, 10, syscalls, 0).returncode == status
        assert lab.report()["functions"][0]["syscall_count"] == kept


def test_a_glob_that_ran_in_one_merged_run_has_run(lab):
    lab.compile(LOAD)
    lab.c2sys("--json", "busy.json", "targe?", "--", "./prog", 10, 2, 0)
    lab.c2sys("--json", "idle.json", "targe?", "--", "./prog", -1, 2, 0)
    assert lab.c2sys("--max", 2, "--load", "idle.json").returncode == 123
    assert lab.c2sys("--max", 2, "--load", "idle.json", "busy.json").returncode == 0


def test_a_later_check_is_judged_by_itself():
    report = make_report([({"read": 2}, 1)])
    with pytest.raises(BudgetError):
        report.check(1)
    report.check(2)
    assert [check.passed for check in report.checks] == [False, True]
