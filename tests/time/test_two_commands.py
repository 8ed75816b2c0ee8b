"""From a slow server to its cause in two commands, the second copied from the first one's output, as in examples/."""

import re
import shlex
import time

import pytest
from servers import start_postgres, start_redis
from support import PATIENCE, ROOT, ask, eventually


def watch(lab, pid, arguments, load):
    """Attach for as long as the load takes. Return the report and its text."""
    tracer = lab.attach(pid, "-o", "text", *arguments)
    load()
    return lab.finish(tracer), (lab.folder / "text").read_text()


def follow_up(lab, survey_text, pid, load):
    """Run the survey's last line, but for its time limit. Return each function's entry by its name, and the text."""
    program, *arguments = shlex.split(survey_text.splitlines()[-1].replace(f" -p {pid} ", " ").replace(" -d 10 ", " "))
    assert program == "c2sys"
    report, text = watch(lab, pid, arguments, load)
    return {function["name"].rpartition(":")[2]: function for function in report["functions"]}, text


def benchmark(lab, *options):
    return lab.spawn(["redis-benchmark", "-s", "redis.sock", "-q", "-r", "100000", *map(str, options)])


def test_an_occasional_keys_in_redis(lab):
    pid = start_redis(lab, "--enable-debug-command", "yes")
    assert lab.run(["redis-cli", "-s", "redis.sock", "debug", "populate", "1000000"]).stdout == "OK\n"

    def load():
        for _ in range(5):
            clients = benchmark(lab, "-t", "set", "-c", 20, "-n", 20000)
            assert lab.run(["redis-cli", "-s", "redis.sock", "keys", "user:*"]).returncode == 0
            assert clients.wait(PATIENCE) == 0

    functions, text = follow_up(lab, watch(lab, pid, ["-q"], load)[1], pid, load)
    keys = functions["keysCommand"]
    assert (keys["calls"], len(keys["slowest"])) == (5, 5)
    assert all(row["frames"][0] == "keysCommand" for call in keys["slowest"] for row in call["samples"])
    assert re.search(r"own code .* in keysCommand", text)


def test_a_sync_for_each_write_in_redis(lab):
    pid = start_redis(lab, "--appendonly", "yes", "--appendfsync", "always")

    def load():
        assert benchmark(lab, "-t", "set", "-c", 4, "-n", 2000).wait(PATIENCE) == 0

    report, text = watch(lab, pid, ["-q"], load)
    syscalls = report["survey"]["syscalls"]
    if syscalls["fdatasync"]["time_ns"] < syscalls["write"]["time_ns"]:
        pytest.skip("this file system syncs for next to nothing")
    functions, text = follow_up(lab, text, pid, load)
    flush = functions["flushAppendOnlyFile"]
    assert flush["syscalls"]["fdatasync"]["count"] == flush["syscalls"]["write"]["count"] >= 500
    assert re.search(r"(?m)^ +[\d.]+ [um]?s \|.* fdatasync \d+%", text) and "aof" in text


def test_a_wait_for_a_lock_in_postgresql(lab):
    pid, psql = start_postgres(lab)
    holder, waiter, observer, _idle = (lab.spawn(psql) for _ in range(4))
    assert [ask(each, "select 1;") for each in (holder, waiter, observer)] == ["1"] * 3

    def load():
        for _ in range(3):
            assert ask(holder, "begin; lock t; select 1;") == "1"
            waiter.stdin.write(b"select count(*) from t;\n")
            waiting = "select count(*) from pg_locks where not granted;"
            eventually(lambda sql=waiting: ask(observer, sql) == "1", "no session waits")
            time.sleep(0.5)  # The time for which the lock is held.
            assert ask(holder, "commit; select 1;") == "1"
            assert ask(waiter, "") == "0"

    functions, text = follow_up(lab, watch(lab, pid, ["--children"], load)[1], pid, load)
    (waits,) = [each for each in functions.values() if each["latency_ns"]["max"] >= 500_000_000]
    for call in waits["slowest"][:3]:
        assert "ProcSleep" in call["longest"][0]["frames"]
    assert re.search(r"epoll_p?wait .*from .*ProcSleep", text)


def test_the_functions_of_the_manual_are_in_debians_postgresql(lab):
    pid, psql = start_postgres(lab)
    session = lab.spawn(psql)
    backend = ask(session, "select pg_backend_pid();")
    examples = re.findall(r"(?m)^\.Dl c2sys (.*-p 41\d\d.* (?:pg_|Lock)\w+)$", (ROOT / "man/c2sys.1").read_text())
    assert len(examples) == 2
    for example in examples:
        arguments = shlex.split(re.sub(r"-p 41\d\d|-d 10", "", example))
        target = pid if "--children" in arguments else backend
        report, _ = watch(lab, target, arguments, lambda: ask(session, "select count(*) + 41 from t;"))
        assert report["functions"][0]["calls"] >= 1
    assert [row["label"] for row in report["functions"][0]["labels"]] == ["select count(*) + ? from t;"]
