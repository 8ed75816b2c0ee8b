"""A traced thread is woken by the signals that it ignores. No wait may end otherwise than it does untraced."""

import pytest
from support import per_call, totals

from c2sys.arch.syscall_numbers import NUMBERS
from c2sys.syscalls import waits

TABLES = {"FAILING": waits.FAILING, "POSTPONED": waits.POSTPONED, "CONTINUED": waits.CONTINUED}
NEED_NO_MENDING = [
    *("poll", "ppoll", "select", "pselect6", "nanosleep", "clock_nanosleep", "futex", "futex_waitv"),
    *("mq_timedreceive", "mq_timedsend", "msgrcv"),
]
ROWS = [(table, name) for table, names in (TABLES | {"UNLISTED": NEED_NO_MENDING}).items() for name in names]


def endings(result):
    assert result.returncode == 0, result.stderr
    return dict(line.split(" ", 1) for line in result.stdout.splitlines())


@pytest.fixture(scope="module")
def runs():
    """One run of the program makes every wait, so all the rows share it."""
    return {}


@pytest.fixture
def observed(each_lab, runs):
    each_lab.compile("timed_waits.c")
    if "untraced" not in runs:
        runs["untraced"] = endings(each_lab.run(["./prog"]))
    if each_lab.engine not in runs:
        outside = endings(each_lab.c2sys("-q", "case__*", "--", "./prog"))
        inside = endings(each_lab.c2sys("-q", "--json", "report.json", "case__*", "--", "./prog", "inside"))
        runs[each_lab.engine] = (
            outside,
            inside,
            {function["name"]: function for function in each_lab.report()["functions"]},
        )
    return runs["untraced"], *runs[each_lab.engine]


@pytest.mark.every_engine
@pytest.mark.parametrize(("table", "name"), ROWS)
def test_a_wait_under_ignored_signals(observed, table, name):
    if name not in NUMBERS:
        pytest.skip(f"this CPU has no {name}")
    untraced, outside, inside, functions = observed
    cases = [case for case in untraced if case.startswith(f"{table}__{name}__")]
    assert cases, f"timed_waits.c has no case for {name} in {table}"
    if all(untraced[case] == "unsupported" for case in cases):
        pytest.skip(f"this kernel lacks {name}, or forbids it")
    for case in [case for case in cases if untraced[case] != "unsupported"]:
        assert untraced[case].startswith("waited for"), f"{case} does not wait, even untraced"
        assert outside[case] == untraced[case], f"{case}, outside a call"
        assert inside[case] == untraced[case], f"{case}, inside a call"
        function, has_failed = functions[f"case__{case}"], "-" in untraced[case]
        assert (per_call(function), totals(function)) == ({1: 1}, {name: 1}), f"{case} must count once"
        assert totals(function, "errors") == ({name: 1} if has_failed else {}), f"{case} must count its last result"


def test_every_case_has_a_row(observed):
    rows_here = {(table, name) for table, name in ROWS if name in NUMBERS}
    assert rows_here <= {tuple(case.split("__")[:2]) for case in observed[0]} <= set(ROWS)
