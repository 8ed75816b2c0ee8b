"""Python frames in the survey, --tree, --files and --profile."""

import json
import subprocess
from collections import Counter

import pytest
from support import PROGRAMS, ask, eventually, need, root_only, warnings

pytestmark = pytest.mark.explains

DEBIAN = "/usr/bin/python3"
EACH_PYTHON = pytest.mark.parametrize("python", [DEBIAN, "python3.12", "python3.13", "python3.14"])
SCRIPT = PROGRAMS / "scripted.py"
MAIN = "<module> main"
THREAD = "py:threading.Thread._bootstrap py:threading.Thread._bootstrap_inner py:threading.Thread.run meet"
EXPECTED = {
    f"{MAIN} Störe.__init__ leaf": 101,
    f"{MAIN} Störe.保存 leaf": 2,
    f"{MAIN} first leaf": 3,
    f"{MAIN} second leaf": 3,
    f"{MAIN} generator leaf": 1,
    f"{MAIN} coroutine leaf": 1,
    f"{MAIN} by_way_of_c by_way_of_c.<locals>.<lambda> leaf": 1,
    f"{MAIN} handler leaf": 1,
    f"{MAIN} recursion leaf": 1,
    **{f"{MAIN} short_lived_code py:made.<module> py:made.f{number}": 1 for number in range(3)},
    f"{THREAD} first leaf": 1,
    f"{THREAD} second leaf": 1,
    f"{MAIN} in_a_child leaf": 1,
}


def script(python, function="main", path=SCRIPT):
    """A version manager puts a shell script in front of the interpreter, with syscalls of its own."""
    need(python)
    real = subprocess.check_output([python, "-Sc", "import sys; print(sys.executable)"], text=True).strip()
    return [real, "-BS", str(path), function]


def python_paths(rows):
    """The Python frames of each stack, with a recursion once and without the script's own name."""
    paths = Counter()
    for row in rows:
        names = dict.fromkeys(name.removeprefix("py:scripted.") for name in row["frames"] if name.startswith("py:"))
        paths[" ".join(names)] += row["count"]
    return paths


def line(path, comment):
    lines = path.read_text().splitlines()
    return f"{path.name}:{next(at for at, text in enumerate(lines, 1) if text.endswith(f'# {comment}'))}"


def assert_saves(rows):
    """The interpreter's frames are gone, and each Python frame has its lines."""
    (row,) = [row for row in rows if "py:scripted.Störe.保存" in row["frames"]]
    names = ["py:scripted.<module>", "py:scripted.main", "py:scripted.Störe.保存", "py:scripted.leaf", "getppid"]
    assert row["frames"][-5:] == names
    assert row["sources"][-3:-1] == [[line(SCRIPT, "first"), line(SCRIPT, "second")], [line(SCRIPT, "leaf")]]


@EACH_PYTHON
def test_a_survey_has_every_kind_of_frame(lab, python):
    report = lab.trace("-e", "getppid", command=script(python))
    assert python_paths(report["survey"]["stacks"]) == EXPECTED
    assert_saves(report["survey"]["stacks"])
    assert not warnings(report)
    (leaf,) = [row for row in report["survey"]["functions"] if row["name"] == "py:scripted.leaf"]
    assert (leaf["func"], leaf["module"], leaf["syscall_count"]) == ("py:scripted.leaf", str(SCRIPT), 117)
    assert "py:scripted.leaf" in lab.text.partition("Functions that take the time:")[2].partition("Call tree:")[0]


def test_an_interpreter_in_a_library(lab):
    asking = "import sysconfig; print(sysconfig.get_config_var('INSTSONAME'))"
    library = subprocess.check_output([DEBIAN, "-c", asking], text=True).strip()
    lab.compile("shared_python.c")
    command = ["env", f"LIBPYTHON={library}", "./prog", *script(DEBIAN)[1:]]
    assert python_paths(lab.trace("-e", "getppid", command=command)["survey"]["stacks"]) == EXPECTED


@root_only
def test_in_a_pid_namespace(lab):
    command = ["unshare", "--pid", "--fork", *script(DEBIAN)]
    assert python_paths(lab.trace("-e", "getppid", command=command)["survey"]["stacks"]) == EXPECTED


@pytest.mark.parametrize("python", [DEBIAN, "python3.13"])
def test_a_tree_has_the_python_frames_inside_its_call(lab, python):
    report = lab.trace("--tree", "-e", "getppid", "PyEval_EvalCode", "getppid", command=script(python))
    outer, inner = report["functions"]
    in_the_call = {path: count for path, count in EXPECTED.items() if "Thread" not in path and "child" not in path}
    assert python_paths(outer["stacks"]) == in_the_call
    assert_saves(outer["stacks"])
    assert [row["frames"] for row in inner["stacks"]] == [["getppid"]]


def test_attaching(lab):
    server = lab.serve(*script(DEBIAN, "serve"))
    tracer = lab.attach(server.pid, "-e", "getppid", "-o", "text")
    assert [ask(server, "go") for _ in range(3)] == ["done"] * 3
    assert python_paths(lab.finish(tracer)["survey"]["stacks"]) == {"<module> serve first leaf": 3}
    assert (lab.folder / "text").read_text().endswith(f"-p {server.pid} py:scripted.leaf\n")


def test_a_finding_names_its_python_function(lab):
    survey = lab.trace("--files", "-e", "%file", command=script(DEBIAN, "look_for_files"))["survey"]
    (finding,) = [row for row in survey["findings"] if "py:scripted.look_for_files" in row["frames"]]
    assert (finding["kind"], finding["count"]) == ("failed-lookups", 5000)
    table = lab.text.partition("Functions that take the time:")[2].partition("Call tree:")[0]
    assert "py:scripted.look_for_files" in table and "importlib" not in table and "python3" not in table


def test_a_module_that_is_run_keeps_its_name_and_our_own_code_is_hidden(lab):
    (lab.folder / "c2sys_like/c2sys").mkdir(parents=True)
    (lab.folder / "c2sys_like/c2sys/blocks.py").write_text("def run(function): function()")
    (lab.folder / "c2sys_like/tool.py").write_text("import os; from .c2sys.blocks import run; run(os.getppid)")
    (row,) = lab.trace("-e", "getppid", command=[DEBIAN, "-BSm", "c2sys_like.tool"])["survey"]["stacks"]
    assert row["frames"][-3:] == ["py:runpy._run_code", "py:c2sys_like.tool.<module>", "getppid"]


@pytest.mark.parametrize(
    ("version", "is_free", "words"),
    [
        (0x036300F0, 0, "is Python 3.99, so stacks show only its native frames"),
        (0x030E00F0, 1, "is free-threaded Python 3.14"),
        (0x030E00A1, 0, "is a preview of Python 3.14"),
        (0x030D00F0, 0, "is Python 3.13"),
        (0x030B00F0, 0, "could not be read"),
    ],
)
def test_an_unknown_python_gets_native_frames_and_a_warning(lab, version, is_free, words):
    lab.compile("strange_python.c", f"-O1 -DVERSION={version} -DFREE={is_free}")
    for arguments in ((), ("--tree", "main")):
        report = lab.trace("-e", "getppid", *arguments)
        (row,) = (report.get("survey") or report["functions"][0])["stacks"]
        assert row["frames"][-3:] == ["main", "_PyEval_EvalFrameDefault", "getppid"]
        assert warnings(report) == {"script-frames"} and words in report["warnings"][0]["message"]


@EACH_PYTHON
def test_a_profile_puts_each_sample_under_its_function(lab, python):
    server = lab.serve(*script(python, path=PROGRAMS / "python_burner.py"))
    tracer = lab.attach(server.pid, "--profile", "-i", "200ms")

    def samples(stacks, function):
        return [row for row in stacks if f"py:python_burner.{function}" in row["frames"]]

    def has_enough():
        path = lab.folder / "report.json"
        stacks = json.loads(path.read_text() or "{}").get("profile", {}).get("stacks", []) if path.exists() else []
        return all(
            sum(row["samples"] for row in samples(stacks, each)) > 20 for each in ("interpreting", "in_the_kernel")
        )

    eventually(has_enough, "too few samples have Python frames")
    profile = lab.finish(tracer)["profile"]
    interpreting, reading = (samples(profile["stacks"], each) for each in ("interpreting", "in_the_kernel"))
    assert reading_share(interpreting) < 0.1 < reading_share(reading)
    assert not any("_PyEval_EvalFrameDefault" in row["frames"] for row in profile["stacks"])
    assert {"python_burner.py"} == {row["module"] for row in profile["user"] if "interpreting" in str(row["function"])}
    row = next(row for row in interpreting if row["frames"][-1].startswith("py:"))
    assert row["frames"][-2:] == ["py:python_burner.main", "py:python_burner.interpreting"]
    assert line(PROGRAMS / "python_burner.py", "adding") in row["sources"][-1]


def reading_share(rows):
    return sum(row["samples"] for row in rows if "read" in row["frames"]) / sum(row["samples"] for row in rows)
