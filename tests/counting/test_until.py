"""--until: a call goes on past its own return, to that of another function."""

import os
import re
import signal

import pytest
from servers import start_postgres
from support import ask, assert_refused, outcomes, per_call, read_line, totals, warnings

MARKS = ("-e", "getppid,getuid")
each_go = pytest.mark.parametrize("go", ["go", "newest-go"])


def run(lab, shape, *arguments):
    lab.compile("transactions.c", "-O2 -g")
    return lab.trace(*arguments, command=("./prog", shape))


def summary(report):
    (function,) = report["functions"]
    return per_call(function), totals(function), outcomes(function), warnings(report)


def paths(function):
    """Each stack's functions of the program's own, with its count."""
    is_own = re.compile(r"\[after]|(main\.)?(begin|commit|work|transaction)$").match
    return {" > ".join(filter(is_own, row["frames"])): row["count"] for row in function["stacks"]}


@pytest.mark.explains
@pytest.mark.parametrize(
    ("shape", "start", "end", "calls"),
    [
        ("threads", "begin", "commit", 30),
        ("enclosed", "begin", "serve", 10),
        ("early", "begin", "commit", 10),
        ("recursive", "begin", "commit", 10),
        ("tail_call", "autocommit", "commit", 10),
        ("tail_call", "autocommit", "autocommit", 10),
        ("jump_from_begin", "begin", "commit", 10),
        ("handler_between", "begin", "commit", 10),
        ("handler_ends", "begin", "commit", 10),
        ("handler_jumps", "begin", "commit", 10),
        ("handler_in_end", "begin", "serve_after_signal", 10),
        ("in_fibers", "begin", "commit", 10),
        ("forked", "begin", "serve_or_fork", 11),
    ],
)
def test_a_call_ends_when_the_other_function_returns(lab, shape, start, end, calls):
    report = run(lab, shape, *MARKS, "--max", "3", "--until", end, start)
    assert summary(report) == ({3: calls}, {"getppid": 3 * calls}, {"returned": calls}, set())


@pytest.mark.explains
@pytest.mark.parametrize("seed", range(int(os.environ.get("C2SYS_TEST_SEEDS", 2))))
def test_a_program_that_calls_at_random_has_the_counts_that_it_keeps_itself(lab, seed):
    lab.compile("random_transactions.c")
    command = ("./prog", str(seed))
    report = lab.trace("-q", *MARKS, "--tree", "--until", "end", "first", "second", command=command)
    found = [
        (*map(each["outcomes"].get, ("returned", "unwound")), each["syscall_count"]) for each in report["functions"]
    ]
    assert found == [tuple(map(int, line.split())) for line in lab.run(command).stdout.splitlines()]
    assert warnings(report) <= {"until", "capped"}


def test_the_engines_agree_on_all_the_syscalls_of_that_program(lab):
    lab.compile("random_transactions.c")
    found = []
    for engine in ("inline", "ptrace"):
        report = lab.trace("-q", "--engine", engine, "--until", "end", "first", command=("./prog", "7"))
        found += [(totals(each), totals(each, "errors"), per_call(each)) for each in report["functions"]]
    assert found[0] == found[1]


@pytest.mark.explains
def test_an_end_that_is_nested_in_itself_ends_the_call_with_its_outermost_return(lab):
    assert per_call(run(lab, "nested_end", *MARKS, "--until", "commit", "begin")["functions"][0]) == {4: 10}


@pytest.mark.explains
def test_a_call_is_unwound_if_its_end_is(lab):
    report = run(lab, "jump_from_commit", *MARKS, "--until", "commit", "begin")
    assert summary(report) == ({3: 10}, {"getppid": 30}, {"unwound": 10}, set())


@pytest.mark.explains
@pytest.mark.parametrize("shape", ["threads_give_up", "fibers_give_up"])
def test_a_call_whose_end_never_comes_has_exited_and_is_warned_of(lab, shape):
    report = run(lab, shape, *MARKS, "--until", "commit", "begin")
    assert summary(report) == ({3: 10}, {"getppid": 30}, {"exited": 10}, {"until"})
    assert "10 calls of begin never came to a return from commit" in report["warnings"][0]["message"]


@pytest.mark.explains
def test_a_second_entry_belongs_to_the_call_and_is_warned_of_until_each_end_is_named(lab):
    joined = run(lab, "rolled_back", *MARKS, "--until", "commit", "begin")
    assert summary(joined) == ({6: 5}, {"getppid": 30}, {"returned": 5}, {"until"})
    apart = run(lab, "rolled_back", *MARKS, "--until", "commit", "--until", "roll*", "begin")
    assert summary(apart) == ({3: 10}, {"getppid": 30}, {"returned": 10}, set())


@pytest.mark.explains
def test_each_function_is_carried_on_by_itself(lab):
    report = run(lab, "plain", *MARKS, "--until", "commit", "begin", "work", "commit")
    assert {each["name"]: per_call(each) for each in report["functions"]} == {
        "begin": {3: 10},
        "work": {2: 10},
        "commit": {1: 11},
    }


@pytest.mark.explains
@pytest.mark.parametrize(
    ("shape", "start", "label", "rows"),
    [
        ("plain", "begin", "arg0", {"0": 15, "1": 15}),
        ("plain", "begin", "retval", {"10": 15, "11": 15}),
        ("tail_call", "autocommit", "retval", {"5": 30}),
        ("plain", "begin", "number", {"0": 15, "1": 15}),
    ],
)
def test_a_label_is_that_of_the_function_which_began_the_call(lab, shape, start, label, rows):
    (function,) = run(lab, shape, *MARKS, "--label", label, "--until", "commit", start)["functions"]
    assert {row["label"]: row["syscall_count"] for row in function["labels"]} == rows


@pytest.mark.explains
def test_stacks_after_the_return_are_whole_and_marked(lab):
    (function,) = run(lab, "plain", *MARKS, "--tree", "--until", "commit", "begin")["functions"]
    assert paths(function) == {
        "begin": 10,
        "begin > [after] > transaction > work": 10,
        "begin > [after] > transaction > commit": 10,
    }


@pytest.mark.explains
def test_a_slow_call_has_its_causes_from_after_the_return(lab):
    (call,) = run(lab, "slow", "--until", "commit", "begin")["functions"][0]["slowest"]
    (nap,) = [each for each in call["longest"] if each["syscall"] == "clock_nanosleep"]
    assert nap["frames"][:2] == ["begin", "[after]"] and "doze" in nap["frames"]
    assert call["samples"][0]["frames"][:2] == ["begin", "[after]"] and "think" in call["samples"][0]["frames"]
    assert re.search(r"own code .* in \[after] > main > think", lab.text)


@pytest.mark.explains
@pytest.mark.parametrize("shape", ["handler_begins", "handler_calls_begin"])
def test_a_call_that_begins_in_a_signal_handler_has_its_sigreturn(lab, shape):
    report = run(lab, shape, "--until", "commit", "begin")
    assert summary(report) == ({4: 10}, {"getppid": 30, "rt_sigreturn": 10}, {"returned": 10}, set())


@pytest.mark.explains
def test_a_budget_holds_the_whole_call_and_names_the_path(lab):
    lab.compile("transactions.c", "-O2 -g")
    result = lab.c2sys("-q", "--tree", "--max", "getppid=2", "--until", "commit", "begin", "--", "./prog", "plain")
    assert result.returncode == 123 and "work" in result.stderr.partition("FAILED")[2]


def test_a_flow_shows_the_call_from_its_entry_to_its_end(lab):
    run(lab, "plain", *MARKS, "-F", "--until", "commit", "begin")
    assert re.findall(r"[-<][->] \w+|getppid(?=\()", lab.text)[:5] == ["-> begin", *["getppid"] * 3, "<- begin"]


@pytest.mark.explains
@pytest.mark.parametrize("end", ["serve_line", "serve_by_tail_call"])
def test_an_end_from_before_the_attach_is_seen_to_return_and_the_last_call_is_unfinished(lab, end):
    lab.compile("transactions.c", "-O2 -g")
    server = lab.serve("./prog", "server")
    tracer = lab.attach(server.pid, *MARKS, "--until", end, "begin")
    assert [ask(server, line) for line in ("a", "b", "c", "halfway")] == ["done"] * 3 + ["halfway"]
    report = lab.finish(tracer)
    assert summary(report) == ({3: 3}, {"getppid": 9}, {"returned": 3}, set())
    assert [call["syscalls"] for call in report["functions"][0]["unfinished"]] == [{"getppid": 2}]
    assert ask(server, "") == "done"


@pytest.mark.explains
def test_each_thread_may_be_in_an_end_from_before_the_attach(lab):
    lab.compile("transactions.c", "-O2 -g")
    server = lab.serve("./prog", "server_and_worker")
    tracer = lab.attach(server.pid, *MARKS, "--until", "serve_line", "--until", "commit", "begin")
    server.send_signal(signal.SIGUSR2)
    assert (read_line(server.stdout), ask(server, "a")) == ("worked\n", "done")
    assert summary(lab.finish(tracer)) == ({3: 2}, {"getppid": 6}, {"returned": 2}, set())


@pytest.mark.explains
@each_go
def test_goroutines_may_be_in_an_end_from_before_the_attach(lab, go):
    lab.build(f"{go} build -o prog $SRC/transactions.go", go)
    server = lab.serve("./prog", "server")
    tracer = lab.attach(server.pid, *MARKS, "--until", "main.serve", "main.begin")
    assert ask(server, "") == "done"
    assert summary(lab.finish(tracer)) == ({3: 10}, {"getppid": 30}, {"returned": 10}, set())


@pytest.mark.explains
@each_go
@pytest.mark.parametrize(
    ("shape", "outcome"),
    [("plain", "returned"), ("recovered", "returned"), ("returns", "exited"), ("goexit", "exited")],
)
def test_a_call_stays_with_its_goroutine_and_ends_with_it_at_the_latest(lab, go, shape, outcome):
    lab.build(f"{go} build -o prog $SRC/transactions.go", go)
    report = lab.trace(*MARKS, "--tree", "--until", "main.commit", "main.begin", command=("./prog", shape))
    assert summary(report) == ({3: 40}, {"getppid": 120}, {outcome: 40}, {"until"} if outcome == "exited" else set())
    assert paths(report["functions"][0])["main.begin"] == 40


@pytest.mark.explains
def test_a_request_to_gos_server_has_the_write_of_its_reply(lab):
    lab.build("go build -o prog $SRC/../../examples/web_server.go", "go")
    ends = ("--until", "http.(*response).finishRequest", "http.serverHandler.ServeHTTP")
    function = lab.function("-P", "socket:*", "-P", "*/journal*", "--label", "req->URL->Path", *ends)
    assert {row["label"]: (row["calls"], row["syscalls"]) for row in function["labels"]} == {
        "/ping": (30, {"write": 30}),
        "/save": (10, {"write": 20, "fsync": 10}),
    }


@pytest.mark.explains
def test_a_transaction_of_postgresql_has_the_sync_of_its_commit(lab):
    pid, psql = start_postgres(lab)
    options = ("--children", "-e", "sendto,fdatasync", "--until", "AtEOXact_PgStat", "BeginTransactionBlock")
    tracer = lab.attach(pid, *options)
    lab.run(psql, b"begin; insert into t values (1); commit; select 1; begin; select 1; rollback;" * 10)
    report = lab.finish(tracer)
    assert sorted(
        sorted(row["syscalls"]) for row in report["functions"][0]["patterns"] for _ in range(row["calls"])
    ) == [
        *[["fdatasync", "sendto"]] * 10,
        *[["sendto"]] * 10,
    ]


def test_reports_merge_only_if_their_calls_ended_alike(lab):
    assert run(lab, "plain", "--until", "commit", "begin")["runs"][0]["options"]["until"] == ["commit"]
    assert "Each call lasts until commit returns." in lab.c2sys("--load", "report.json").stdout
    lab.c2sys("--json", "other.json", "begin", "--", "./prog", "plain")
    assert_refused(lab.c2sys("--load", "report.json", "other.json"), "the same --until")


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["--until", "commit"], "name a FUNC"),
        (["--until", "", "begin"], "names no function"),
        (["--until", "commit", "--overhead", "5", "begin"], "--overhead"),
        (["--until", "commit", "--engine", "bpf", "begin"], "cannot honour --until"),
    ],
)
def test_what_cannot_work_is_refused(lab, arguments, phrase):
    assert_refused(lab.c2sys(*arguments, "--", "true"), phrase)


def test_an_end_that_does_not_exist_is_an_error(lab):
    lab.compile("transactions.c", "-O2 -g")
    result = lab.c2sys("--until", "comit", "begin", "--", "./prog", "plain")
    assert result.returncode == 125 and "cannot find comit" in result.stderr and "did you mean commit" in result.stderr
    assert "add an --until" not in result.stderr
    assert lab.c2sys("--list", "--until", "comit", "begin", "--", "./prog").returncode == 125
