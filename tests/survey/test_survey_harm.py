"""A survey sees every syscall of every thread, and no program may notice."""

import pytest
from support import ask, code_of, eventually, status_field, totals, warnings

pytestmark = pytest.mark.explains


def test_timed_waits_end_as_they_do_untraced(lab):
    lab.compile("timed_waits.c")
    assert "epoll_wait" in "".join(row["name"] for row in lab.trace()["survey"]["functions"])


def test_a_wait_runs_again_on_its_own_descriptor(lab):
    """On aarch64 the result has taken the descriptor's register, and newer kernels keep no copy."""
    lab.compile("two_sockets.c")
    assert lab.run(["./prog"]).stdout == "a b\n"
    report = lab.trace("-e", "recvfrom")
    assert (totals(report["survey"]), report["warnings"]) == ({"recvfrom": 2}, [])


def test_transfers_stay_whole_and_count_once(lab):
    lab.compile("big_transfers.c")
    rows = lab.trace(command=["./prog", "ignored", "inside"])["survey"]["functions"]
    cases = {row["name"]: row["syscalls"] for row in rows if row["name"].startswith("case__")}
    traced = lab.trace("-q", "case__*", command=["./prog", "ignored", "inside"])["functions"]
    assert cases == {function["name"]: totals(function) for function in traced} != {}


@pytest.mark.parametrize("case", ["writev__pipe", "recvfrom__all"])
def test_a_transfer_across_attach_and_detach(lab, case):
    lab.compile("big_transfers.c")
    server = lab.serve("./prog", "repeated", case)
    tracer = lab.attach(server.pid, "--no-follow")
    assert ask(server, "") == "whole", "after the attach"
    assert case.partition("__")[0] in totals(lab.finish(tracer)["survey"])
    assert ask(server, "") == "whole", "after the detach"


@pytest.mark.parametrize("options", [["-q"], ["--overhead", "25"]], ids=["whole", "sampled"])
def test_a_busy_server_serves_on(lab, options):
    lab.compile("busy_server.c")
    server = lab.spawn(["./prog"])
    ask(server, "")
    code = code_of(server.pid)
    tracer = lab.attach(server.pid, "-i", "100ms", *options)
    eventually((lab.folder / "report.json").exists, "no report came")
    eventually(lambda: totals(lab.report()["survey"]).get("getuid", 0) > 100, "too few syscalls were seen")
    assert (code_of(server.pid) == code) == (lab.report()["runs"][0]["engine"] == "ptrace")
    report = lab.finish(tracer)
    assert code_of(server.pid) == code
    counts = totals(report["survey"])
    assert 1.3 < counts["getppid"] / counts["getuid"] < 3 and "epoll_pwait" not in counts
    assert ("sampled" in warnings(report)) == ("--overhead" in options)
    calls = int(ask(server, ""))
    eventually(lambda: int(ask(server, "")) > calls, "the server has stopped")
    assert status_field(server.pid, "TracerPid") == "0"


@pytest.mark.parametrize("options", [[], ["--overhead", "1"]], ids=["whole", "sampled"])
@pytest.mark.parametrize("arguments", [[], ["attach"]])
def test_a_program_that_uses_ptrace(lab, options, arguments):
    lab.compile("uses_ptrace.c")
    assert "released" in warnings(lab.trace(*options, command=["./prog", *arguments]))


def test_a_leak_check_works(lab):
    lab.compile("plain.c", "-O1 -fsanitize=address")
    assert totals(lab.trace()["survey"])["getppid"] == 60
