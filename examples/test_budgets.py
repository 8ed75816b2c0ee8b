"""Syscall budgets in pytest. Run `make build/mail_queue`, then `pytest examples`."""

import os


def test_a_visit_is_cheap_and_never_syncs(syscall_budget):
    syscall_budget.run("maintain", 8, "fsync=0", command=["build/mail_queue"])


def test_a_function_in_this_very_process(syscall_budget):
    with syscall_budget.attach("libc:getcwd", 1):
        os.getcwd()
