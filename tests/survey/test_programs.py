"""What a survey says of real programs: their commands' lifetimes, their imports, their own code and their names."""

import os
import shlex
import sys

import pytest
from support import ask, eventually, warnings

pytestmark = pytest.mark.explains

MS = 1_000_000


def wall_times(report):
    return {row["name"]: row["wall_ns"] for row in report["survey"]["commands"]}


@pytest.mark.parametrize("options", [[], ["-e", "getppid"]], ids=["all", "none counted"])
def test_a_scripts_commands_have_the_time_for_which_they_lived(lab, options):
    report = lab.trace(*options, command=["sh", "-c", "sleep 0.1; sleep 0.2; exec cat /dev/null"])
    times = wall_times(report)
    assert times.keys() == {"sh", "sleep", "cat"}
    assert times["sh"] > times["sleep"] >= 300 * MS and times["cat"] > 0
    assert "wall time" in lab.text and "\n  sleep " in lab.text


def test_a_process_that_is_there_at_both_ends_counts_for_as_long_as_it_was_watched(lab):
    lab.compile("renamed_child.c")
    server = lab.serve()
    tracer = lab.attach(server.pid, "--children", "-i", "50ms")
    assert ask(server, "") == "done"
    eventually(
        lambda: (lab.folder / "report.json").exists() and wall_times(lab.report()).get("renamed"), "no new name came"
    )
    times = wall_times(lab.finish(tracer))
    assert times.keys() == {"prog", "renamed"} and times["prog"] >= times["renamed"] > 0


def test_an_import_is_named_and_can_be_followed_up(lab):
    (lab.folder / "plugins.py").write_text("import os\nfor _ in range(23): os.getppid()\n")
    lab.trace("-e", "getppid", command=[sys.executable, "-B", "-c", "import plugins"])
    assert "\n  import plugins " in lab.text and "main itself" not in lab.text
    assert lab.c2sys("--json", "report.json", *shlex.split(lab.text.splitlines()[-1])[1:]).returncode == 0
    assert [(each["calls"], each["syscall_count"]) for each in lab.report()["functions"]] == [(1, 23)]


def test_a_function_that_makes_no_syscall_is_found(lab):
    lab.compile("never_calls.c")
    server = lab.serve()
    tracer = lab.attach(server.pid, "-i", "50ms", "-o", "text")
    server.stdin.write(b"\n")

    def rows():
        survey = lab.report()["survey"] if (lab.folder / "report.json").exists() else {"functions": []}
        return [row for row in survey["functions"] if row["name"] == "spin" and row["own_ns"] > 50 * MS]

    eventually(rows, "it was not sampled")
    lab.finish(tracer)
    assert rows()[0]["syscall_count"] == 0 and "prog:spin" in (lab.folder / "text").read_text().splitlines()[-1]


@pytest.mark.parametrize("is_attached", [False, True])
def test_a_program_goes_by_the_name_that_it_was_run_as_and_answers_to_both(lab, is_attached):
    lab.compile("on_demand.c", "-O2 -s")
    os.symlink("prog", lab.folder / "server")

    def trace(*arguments):
        if is_attached:
            server = lab.serve("./server")
            tracer = lab.attach(server.pid, "-e", "getppid", *arguments)
            assert ask(server, 5) == "done"
            return lab.finish(tracer)
        lab.c2sys("--json", "report.json", "-e", "getppid", *arguments, "--", "./server", input=b"5\n")
        return lab.report()

    report = trace()
    (stack,) = report["survey"]["stacks"]
    func = [name for name in stack["frames"] if name.startswith("server+0x")][-1]
    assert not [name for name in stack["frames"] if name.startswith("prog")]
    assert [each["message"].split(",")[0] for each in report["warnings"]] == ["server is stripped"]
    assert [each["syscall_count"] for each in trace(func, func.replace("server", "prog"))["functions"]] == [5, 5]


def test_an_interpreter_does_not_go_by_its_scripts_name(lab):
    lab.compile("surveyed.c", "-O2 -s")
    (lab.folder / "script").write_text("#!./prog\n")
    (lab.folder / "script").chmod(0o755)
    lab.trace("-e", "fdatasync", command=["./script"])
    assert "prog+0x" in lab.text and "script+0x" not in lab.text


def test_stripped_is_said_once_of_all_modules(lab):
    lab.compile("surveyed.c", "-O2 -s")
    (lab.folder / "twin").write_bytes((lab.folder / "prog").read_bytes())
    (lab.folder / "twin").chmod(0o755)
    report = lab.trace("-e", "fdatasync", command=["sh", "-c", "./prog; ./twin"])
    assert warnings(report) == {"stripped"} and lab.text.count("stripped") == lab.text.count("unstripped") + 1
    assert "prog, twin are stripped" in lab.text
    merged = lab.c2sys("--load", "report.json", "report.json").stdout
    assert merged.count(" are stripped") == 1 and " is stripped" not in merged
