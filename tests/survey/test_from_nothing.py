"""From no function's name to the answer, on Debian's stripped git and PostgreSQL, as in examples/."""

import os
import re
import shlex
from itertools import pairwise

from servers import start_postgres
from support import need

FILES = 3000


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


def test_two_commands_go_from_the_postmaster_to_the_queries_that_sync(lab):
    pid, psql = start_postgres(lab)
    queries = "".join(f"insert into t values ({n});\nselect x from t where x = {n};\n" for n in range(40))
    tracer = lab.attach(pid, "--children", "-o", "text")
    assert lab.run(psql, queries.encode()).returncode == 0
    stacks = [row["frames"] for row in lab.finish(tracer)["survey"]["stacks"] if row["syscall"] == "fdatasync"]
    calls = {pair for frames in stacks if "CommitTransactionCommand" in frames for pair in pairwise(frames)}
    (per_query,) = {callee for caller, callee in calls if caller == "PostgresMain"}
    assert per_query in (lab.folder / "text").read_text()

    tracer = lab.attach(pid, "-q", "--label", "str(arg0)", "--label-mask", "[0-9]+", per_query)
    assert lab.run(psql, queries.encode()).returncode == 0
    rows = {row["label"]: row for row in lab.finish(tracer)["functions"][0]["labels"]}
    inserts, selects = rows["insert into t values (?);"], rows["select x from t where x = ?;"]
    assert inserts["calls"] == selects["calls"] == 40
    # Now and then, the WAL writer has synced a commit first.
    assert inserts["syscalls"]["fdatasync"] >= 35 and "fdatasync" not in selects["syscalls"]
