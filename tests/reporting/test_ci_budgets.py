"""Budgets for single functions, for kinds of syscall, and verdicts that say where to look."""

import pytest
from support import assert_refused

from c2sys.report.budget import parse_budget


@pytest.fixture
def recorded(lab):
    lab.compile("key_value.c", "-O1 -g")
    for name, arguments in (("before.json", ()), ("after.json", ("sync",))):
        assert lab.c2sys("--tree", "--json", name, "kv_*", "--", "./prog", *arguments).returncode == 0
    return lab


def test_each_function_has_its_own_budget(recorded):
    def judge(*budgets):
        result = recorded.c2sys("--load", "before.json", *(f"--max={budget}" for budget in budgets))
        return result.returncode, result.stdout.splitlines()[-1]

    assert judge("2@kv_put", "1@kv_get", "fsync=0@kv_*") == (0, "ok: all 4 syscall budgets")
    assert judge("1@kv_put", "2@kv_get") == (123, "FAILED: 1 of 2 syscall budgets")
    assert judge("9@kv_gte") == (123, "FAILED: kv_gte broke --max 9@kv_gte: it never ran, or no FUNC covers it")


def test_a_new_kind_of_syscall_fails_and_names_its_path(recorded):
    result = recorded.c2sys("--load", "after.json", "--baseline", "before.json", "--no-new-syscalls", "--max-growth", 0)
    assert result.returncode == 123
    failure, path, verdict = result.stdout.splitlines()[-3:]
    assert failure == "FAILED: kv_put broke --no-new-syscalls: the baseline never made fsync 4"
    assert path.startswith("    4 x fsync from kv_put (key_value.c:7) > make_durable (key_value.c:6) > fsync")
    assert verdict == "FAILED: 1 of 4 syscall budgets"
    assert recorded.c2sys("--load", "before.json", "--baseline", "before.json", "--no-new-syscalls").returncode == 0


def test_growth_names_the_path_that_is_new(lab):
    lab.compile("key_value.c", "-O1")
    options = ("--tree", "-e", "!lseek", "kv_put")
    lab.c2sys(*options, "--json", "before.json", "--", "./prog")
    result = lab.c2sys(*options, "--baseline", "before.json", "--max-growth", 10, "--", "./prog", "sync")
    assert result.returncode == 123
    assert result.stderr.splitlines()[-1].startswith("    new: 4 x fsync from kv_put > make_durable > fsync")


def test_no_new_syscalls_needs_a_baseline(lab):
    assert_refused(lab.c2sys("--no-new-syscalls", "main", "--", "true"), "--baseline")


@pytest.mark.parametrize(
    ("budget", "entry", "is_for"),
    [
        ("1@write", "libc:write", True),
        ("1@flush", "Queue::flush", False),
        ("%net=1@Queue::operator=", "Queue::operator=", True),
        ("1@main.(*Server).*", "main.(*Server).Get", True),
        ("1@main.(*Server).*", "main.(*OtherServer).Get", False),
        ("1@py:app.*", "py:app.Store.save", True),
    ],
)
def test_which_entries_a_budget_is_for(budget, entry, is_for):
    assert parse_budget(budget).is_for(entry) == is_for
