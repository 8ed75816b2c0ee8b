"""What only the inline engine has. Its counts are tested beside the ptrace engine's."""

import os
import signal
from pathlib import Path

import pytest
from support import (
    LOAD,
    NO_PRIVILEGES,
    PATIENCE,
    ask,
    assert_refused,
    code_of,
    eventually,
    outcomes,
    per_call,
    status_field,
    totals,
    warnings,
    x86_only,
)


def mappings_of(pid):
    return Path(f"/proc/{pid}/maps").read_text().splitlines()


def region_of(pid):
    """The fields of each of its mappings."""
    return [line.split() for line in mappings_of(pid) if "c2sys agent" in line]


def kill_both(front, server):
    tracer = int(status_field(int(status_field(server.pid, "TracerPid")), "Tgid"))
    for pid in (front.pid, tracer):
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: status_field(server.pid, "TracerPid") == "0", "the server is still traced")


def test_no_call_stops_the_thread(inline_lab):
    inline_lab.compile("switches.c")
    inside, outside = map(int, inline_lab.c2sys("-q", "--json", "report.json", "target", "--", "./prog").stdout.split())
    assert per_call(inline_lab.report()["functions"][0]) == {3: 500}
    assert inside + outside < 20


def test_it_needs_no_privilege_and_no_breakpoint(inline_lab):
    inline_lab.compile("plain.c")
    report = inline_lab.trace("target", prefix=NO_PRIVILEGES)
    assert (per_call(report["functions"][0]), report["warnings"]) == ({3: 20}, [])


@pytest.mark.parametrize("option", [["-F"], ["--spawned"], ["--profile"], ["--overhead", 5]])
def test_what_it_cannot_honour_is_refused(inline_lab, option):
    assert_refused(inline_lab.c2sys(*option, "main", "--", "true"), "--engine inline cannot honour", "ptrace")


@x86_only
def test_one_return_address_leaves_another_the_padding_that_it_needs(inline_lab):
    inline_lab.compile("crowded_returns.c")
    report = inline_lab.trace("target")
    assert (per_call(report["functions"][0]), report["warnings"]) == ({2: 10}, [])


@x86_only
@pytest.mark.parametrize("flags", ["", "-static"])
@pytest.mark.parametrize("arguments", [[], ["signals"]])
def test_a_syscall_with_no_room_after_it_ends_in_the_caller(inline_lab, flags, arguments):
    inline_lab.build(f"musl-gcc -O2 {flags} -I$SRC $SRC/bare_returns.c -o prog", "musl-gcc")
    report = inline_lab.trace("-q", "-e", "read,dup,fsync", "target", command=["./prog", *arguments])
    (found,) = report["functions"]
    assert totals(found) == totals(found, "errors") == {"read": 20000, "dup": 40000, "fsync": 20000}
    assert warnings(report) == set()


@x86_only
def test_a_traced_wrapper_returns_where_its_syscall_ends(inline_lab):
    inline_lab.build("musl-gcc -O2 -static -I$SRC $SRC/bare_returns.c -o prog", "musl-gcc")
    report = inline_lab.trace("-q", "bare_dup")
    (found,) = report["functions"]
    assert (per_call(found), totals(found, "errors"), warnings(report)) == ({1: 40000}, {"dup": 40000}, set())


@x86_only
@pytest.mark.parametrize(
    ("caller", "counts", "expected_warnings"),
    [
        ("signals", {"dup": 50000, "getppid": 50000}, set()),
        ("race", {"dup": 1600}, set()),
        ("made", {"dup": 10, "getppid": 5}, {"fallback"}),
        ("exit", {"exit": 1}, set()),
        ("execve", {"execve": 1}, {"fallback"}),
    ],
)
def test_awkward_callers_of_a_syscall_with_no_room_after_it(inline_lab, caller, counts, expected_warnings):
    inline_lab.compile("bare_callers.c")
    report = inline_lab.trace("-q", "-e", "dup,getppid,exit,execve", "target", command=["./prog", caller])
    (found,) = report["functions"]
    errors = {name: count for name, count in totals(found, "errors").items() if count}
    assert (totals(found), warnings(report)) == (counts, expected_warnings)
    assert errors == {name: count for name, count in counts.items() if name == "dup"}


@x86_only
def test_awkward_code_is_unharmed_and_exact(inline_lab):
    inline_lab.compile("awkward_code.c")
    report = inline_lab.trace("--max", 4, "target")
    assert per_call(report["functions"][0]) == {4: 7}
    assert "followed with ptrace" in str(report["warnings"])


@x86_only
@pytest.mark.parametrize(("arguments", "reads", "errors"), [(["restart"], 3, {}), ([], 6, {"read": 3})])
def test_a_broken_syscall_that_has_no_probe(inline_lab, arguments, reads, errors):
    inline_lab.build("$CC -O2 -pthread -I$SRC $SRC/restarts.c $SRC/nameless_syscall.c -o prog")
    report = inline_lab.trace("target", command=["./prog", *arguments])
    assert totals(report["functions"][0]) == {"read": reads, "getppid": 3, "rt_sigreturn": 3}
    assert totals(report["functions"][0], "errors") == errors
    assert "followed with ptrace" in str(report["warnings"])


def test_a_handler_never_sees_the_agent(inline_lab):
    inline_lab.compile("interrupted_agent.c")
    found = inline_lab.function("-q", "-e", "getppid,getuid", "target")
    assert per_call(found) == {2: int((inline_lab.folder / "calls").read_text())}


def test_a_wild_label_is_no_fault(inline_lab):
    inline_lab.compile("wild_label.c")
    found = inline_lab.function("--label", "str(arg0)", "target")
    assert {row["label"]: row["calls"] for row in found["labels"]} == {"edge": 1, "<unreadable>": 2}


def test_crowded_sums_lose_nothing(inline_lab):
    inline_lab.compile("many_labels.c")
    report = inline_lab.trace("-q", "--label", "arg0", "target")
    (found,) = report["functions"]
    assert (per_call(found), warnings(report)) == ({0: 10_000, 1: 10_000}, {"capped"})
    assert {row["calls"] for row in found["labels"] if not row.get("other")} == {4}


def test_counts_outlive_an_exec_and_a_sigkill(inline_lab):
    inline_lab.compile("dies_suddenly.c")
    assert inline_lab.c2sys("-q", "--json", "report.json", "target", "--", "./prog").returncode == 128 + signal.SIGKILL
    (found,) = inline_lab.report()["functions"]
    assert (per_call(found), outcomes(found)) == ({3: 202}, {"returned": 202})


def test_a_count_is_exact_across_processes(inline_lab):
    inline_lab.compile(LOAD)
    script = "./prog 3000 2 0 >/dev/null & ./prog 3000 2 0 >/dev/null; wait"
    assert per_call(inline_lab.function("-q", "-n", 4001, "target", command=["sh", "-c", script])) == {2: 4001}


def test_a_filter_that_comes_later_is_respected(inline_lab):
    inline_lab.compile("filtered_parent.c")
    report = inline_lab.trace("target", prefix=NO_PRIVILEGES)
    assert per_call(report["functions"][0]) == {1: 1, 2: 1, 3: 1}
    assert "traced by the ptrace engine" in str(report["warnings"])


def test_a_process_that_cannot_take_the_agent_gets_the_ptrace_engine(inline_lab):
    inline_lab.compile("filtered_parent.c")
    server = inline_lab.serve(*NO_PRIVILEGES, "./prog", "wait")
    tracer = inline_lab.attach(server.pid, prefix=NO_PRIVILEGES)
    server.communicate(b"\n", PATIENCE)
    report = inline_lab.finish(tracer, None)
    assert (server.returncode, per_call(report["functions"][0])) == (0, {2: 1, 3: 1})
    assert [(each["code"], "seccomp filter" in each["message"]) for each in report["warnings"]] == [("fallback", True)]


def test_the_target_outlives_both_processes_and_can_be_traced_again(inline_lab):
    inline_lab.compile("lives_on.c")
    server = inline_lab.serve()
    before, front = code_of(server.pid), inline_lab.attach(server.pid, "target", stdout=-1)
    assert any(line.startswith(b"target induced 2 syscalls") for line in front.stdout)
    kill_both(front, server)
    assert ask(server, "") == "done" and code_of(server.pid) != before
    report = inline_lab.finish(inline_lab.attach(server.pid, "-q", "-n", 500, "target"), None)
    assert (per_call(report["functions"][0]), report["warnings"]) == ({2: 500}, [])
    eventually(lambda: code_of(server.pid) == before, "the jumps that were left behind are still there")
    front = inline_lab.attach(server.pid, "target", stdout=-1)
    assert any(line.startswith(b"target induced 2 syscalls") for line in front.stdout)
    kill_both(front, server)
    server.communicate(b"q", PATIENCE)
    assert server.returncode == 0


def test_nothing_piles_up_over_attaches(inline_lab):
    inline_lab.compile("on_demand.c")
    server = inline_lab.serve()

    def footprint_after_an_attach():
        tracer = inline_lab.attach(server.pid)
        assert ask(server, 2) == "done"
        assert totals(inline_lab.finish(tracer)["functions"][0]) == {"getppid": 2}
        return (
            len(mappings_of(server.pid)),
            len(os.listdir(f"/proc/{server.pid}/fd")),
            status_field(server.pid, "VmSize"),
        )

    assert len({footprint_after_an_attach() for _ in range(4)}) == 1


def test_memory_in_the_target_is_flat(inline_lab):
    inline_lab.compile("on_demand.c")
    server = inline_lab.serve()
    tracer = inline_lab.attach(server.pid, "-q", "libc:syscall")

    def kilobytes_after(calls):
        assert ask(server, calls) == "done"
        return int(status_field(server.pid, "RssShmem")) + int(status_field(server.pid, "RssAnon"))

    early = kilobytes_after(100_000)
    assert kilobytes_after(2_000_000) < early + 1024
    assert per_call(inline_lab.finish(tracer)["functions"][0]) == {1: 2_100_000}


def test_no_two_processes_share_a_region(inline_lab):
    inline_lab.compile("on_demand.c")
    front = inline_lab.serve(*inline_lab.command_line("-o", "text", "target", "--", "./prog", "fork"))
    assert ask(front, 1) == "done"
    children = Path(f"/proc/{front.pid}/task/{front.pid}/children").read_text().split()
    (parent,) = [pid for pid in children if Path(f"/proc/{pid}/comm").read_text() == "prog\n"]
    child = Path(f"/proc/{parent}/task/{parent}/children").read_text().strip()
    (parents,), (childs,) = ({fields[4] for fields in region_of(pid)} for pid in (parent, child))
    assert parents != childs


def test_a_target_that_scribbles_on_its_region_cannot_break_the_tracer(inline_lab):
    inline_lab.compile("on_demand.c")
    server = inline_lab.serve()
    before, tracer = code_of(server.pid), inline_lab.attach(server.pid)
    assert ask(server, 1) == "done"
    spans = [[int(address, 16) for address in fields[0].split("-")] for fields in region_of(server.pid)]
    assert spans
    with open(f"/proc/{server.pid}/mem", "r+b", 0) as memory:
        for start, end in spans:
            os.pwrite(memory.fileno(), (b"\xfe\xff\x01\x80\x7f" * (end - start))[: end - start], start)
    inline_lab.finish(tracer)
    assert code_of(server.pid) == before and ask(server, 1) == "done"


@pytest.mark.parametrize("limit", ["--memlock=8000000", "--as=50000000", "--data=8000000"])
def test_the_agent_takes_nothing_from_under_a_tight_limit(inline_lab, limit):
    inline_lab.compile("needs_room.c", "-O2 -DLOCKS" if "memlock" in limit else "-O2")
    report = inline_lab.trace("target", command=["prlimit", limit, "./prog"], prefix=NO_PRIVILEGES)
    assert per_call(report["functions"][0]) == {1: 1}
    assert "little room under its limit" in str(report["warnings"])
