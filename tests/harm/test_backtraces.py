"""A program's own unwinder must find as many frames from a signal handler as it does untraced."""

from support import outcomes, per_call, totals, warnings


def test_from_a_traced_handler(each_lab):
    each_lab.compile("unwound_handler.c")
    report = each_lab.trace("-q", "-e", "getppid,rt_sigreturn", "handler")
    (found,) = report["functions"]
    assert (per_call(found), outcomes(found), warnings(report)) == ({1: 3}, {"returned": 3}, set())


def test_from_a_handler_in_a_traced_call(each_lab):
    each_lab.compile("unwound_handler.c")
    report = each_lab.trace("-q", "-e", "getppid,rt_sigreturn", "target", "handler")
    found = {function["name"]: totals(function) for function in report["functions"]}
    assert found == {"target": {"getppid": 6, "rt_sigreturn": 6}, "handler": {"getppid": 3}}
