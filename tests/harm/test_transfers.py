"""A large read or write that would have been whole stays whole, and one that would have been short stays short."""

import pytest
from support import ask, per_call, totals

from c2sys.syscalls.transfers import TRANSFERS


def verdicts(result):
    assert result.returncode == 0, result.stderr
    return dict(line.split(" ", 1) for line in result.stdout.splitlines())


@pytest.fixture(scope="module")
def runs():
    """One run of the program makes every transfer, so all the rows share it."""
    return {}


@pytest.fixture(params=["ignored", "handled"])
def signals(request):
    return request.param


@pytest.fixture
def observed(each_lab, runs, signals):
    each_lab.compile("big_transfers.c")
    if signals not in runs:
        runs[signals] = verdicts(each_lab.run(["./prog", signals, "outside"]))
    if (each_lab.engine, signals) not in runs:
        tracing = ["-q", "--json", "report.json", "case__*", "--", "./prog", signals]
        outside, inside = (verdicts(each_lab.c2sys(*tracing, where)) for where in ("outside", "inside"))
        functions = {function["name"]: function for function in each_lab.report()["functions"]}
        runs[each_lab.engine, signals] = outside, inside, functions
    return runs[signals], *runs[each_lab.engine, signals]


@pytest.mark.every_engine
@pytest.mark.parametrize("name", TRANSFERS)
def test_a_transfer_under_signals(observed, signals, name):
    untraced, outside, inside, functions = observed
    cases = [case for case in untraced if case.startswith(f"{name}__")]
    assert cases, f"big_transfers.c has no case for {name}"
    if any(untraced[case] == "unsupported" for case in cases):
        pytest.skip(f"this kernel lacks {name}, or forbids it")
    expected = "whole" if signals == "ignored" else "short"
    for case in cases:
        found = {"untraced": untraced[case], "outside": outside[case], "inside": inside[case]}
        assert found == dict.fromkeys(found, expected), case
        if signals == "ignored":
            function = functions[f"case__{case}"]
            counted = (per_call(function), totals(function), totals(function, "errors"))
            assert counted == ({1: function["calls"]}, {name: function["calls"]}, {}), f"{case} must count once"


def test_every_case_has_a_row(lab):
    lab.compile("big_transfers.c")
    symbols = lab.c2sys("--list", "case__*", "--", "./prog").stdout.split()
    assert {symbol.split("__")[1] for symbol in symbols if symbol.startswith("case__")} == set(TRANSFERS)


def test_a_transfer_that_is_short_by_nature_is_not_carried_on(each_lab):
    each_lab.compile("short_by_nature.c")
    assert totals(each_lab.function("-o", "text", "target")) == {"write": 1, "sendfile": 1, "splice": 1}


@pytest.mark.parametrize("handler", [[], ["handles-sigtrap"]], ids=["plain", "handles-sigtrap"])
@pytest.mark.parametrize("case", ["writev__pipe", "recvfrom__all", "read__zero"])
def test_a_transfer_across_attach_and_detach(each_lab, case, handler):
    each_lab.compile("big_transfers.c")
    server = each_lab.serve("./prog", "repeated", case, *handler)
    tracer = each_lab.attach(server.pid, "-q", "--no-follow", f"case__{case}")
    assert ask(server, "") == "whole", "after the attach"
    (function,) = each_lab.finish(tracer)["functions"]
    assert ask(server, "") == "whole", "after the detach"
    assert set(per_call(function)) == {1}
