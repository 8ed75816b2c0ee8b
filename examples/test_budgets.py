"""Syscall budgets in pytest. Run `make build/mail_queue`, then `pytest examples`."""

import os

import pytest


def test_a_visit_is_cheap_and_never_syncs(syscall_budget):
    syscall_budget.run("maintain", 8, "fsync=0", command=["build/mail_queue"])


def test_a_function_in_this_very_process(syscall_budget):
    with syscall_budget.attach("libc:getcwd", 1):
        os.getcwd()


@pytest.mark.syscall_budget("%net=0")
def test_python_code(syscall_budget):
    with syscall_budget(10, "fsync=0"):
        os.listdir("examples")
