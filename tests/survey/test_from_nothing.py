"""From no function's name to the answer, on Debian's stripped git and PostgreSQL, as in examples/."""

import glob
import os
import re
import shlex
import shutil
import signal
import tempfile
from itertools import pairwise

import pytest
from support import IS_ROOT, PATIENCE, eventually, need

FILES = 3000
SERVERS = sorted(glob.glob("/usr/lib/postgresql/*/bin"))
# The server refuses to run as root.
AS_ITS_OWNER = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"] * IS_ROOT


def stats(entry):
    return sum(row["count"] for name, row in entry["syscalls"].items() if "stat" in name)


def test_two_commands_find_what_makes_the_stats_of_git_status(lab):
    need("git")
    (lab.folder / "work").mkdir()
    for number in range(FILES):
        (lab.folder / f"work/{number}").touch()
        os.utime(lab.folder / f"work/{number}", (0, 0))  # git reads a file again if it is as new as the index.
    lab.run(["sh", "-c", "git init -q work && git -C work add ."])
    survey = lab.trace("-e", "%file", command=["git", "-C", "work", "status", "-s"])["survey"]
    program, *arguments = shlex.split(lab.text.splitlines()[-1])
    assert program == "c2sys" and lab.c2sys("--json", "report.json", *arguments).returncode == 0
    function = max(lab.report()["functions"], key=stats)
    assert FILES <= stats(function) <= stats(survey) < 1.2 * FILES
    assert any(re.search(r"/work/\d+$", row["path"] or "") for row in function["files"])


@pytest.fixture
def postgres(lab):
    """The postmaster's pid, and a way to run SQL. It listens only on a unix socket."""
    need(f"{SERVERS[-1]}/postgres" if SERVERS else "postgres", "psql")
    folder = lab.enter_context(tempfile.TemporaryDirectory())
    if IS_ROOT:
        shutil.chown(folder, "nobody")
    lab.run([*AS_ITS_OWNER, f"{SERVERS[-1]}/initdb", "--no-sync", "-A", "trust", "-U", "app", f"{folder}/data"])
    settings = ["-c", "listen_addresses=", "-c", "wal_sync_method=fdatasync", "-c", "wal_writer_delay=10s"]
    server = lab.spawn([*AS_ITS_OWNER, f"{SERVERS[-1]}/postgres", "-D", f"{folder}/data", "-k", folder, *settings])
    lab.callback(server.wait, PATIENCE)
    lab.callback(server.send_signal, signal.SIGQUIT)

    def run(sql):
        return lab.run(["psql", "-qX", "-v", "ON_ERROR_STOP=1", "-h", folder, "-U", "app", "postgres"], sql.encode())

    eventually(lambda: run("create table t(x int)").returncode == 0, "PostgreSQL does not answer")
    return server.pid, run


def test_two_commands_go_from_the_postmaster_to_the_queries_that_sync(lab, postgres):
    pid, run = postgres
    queries = "".join(f"insert into t values ({n});\nselect x from t where x = {n};\n" for n in range(40))
    tracer = lab.attach(pid, "--children", "-o", "text")
    assert run(queries).returncode == 0
    stacks = [row["frames"] for row in lab.finish(tracer)["survey"]["stacks"] if row["syscall"] == "fdatasync"]
    calls = {pair for frames in stacks if "CommitTransactionCommand" in frames for pair in pairwise(frames)}
    (per_query,) = {callee for caller, callee in calls if caller == "PostgresMain"}
    assert per_query in (lab.folder / "text").read_text()

    tracer = lab.attach(pid, "-q", "--label", "str(arg0)", "--label-mask", "[0-9]+", per_query)
    assert run(queries).returncode == 0
    rows = {row["label"]: row for row in lab.finish(tracer)["functions"][0]["labels"]}
    inserts, selects = rows["insert into t values (?);"], rows["select x from t where x = ?;"]
    assert inserts["calls"] == selects["calls"] == 40
    # Now and then, the WAL writer has synced a commit first.
    assert inserts["syscalls"]["fdatasync"] >= 35 and "fdatasync" not in selects["syscalls"]
