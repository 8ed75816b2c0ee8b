"""Code that a program makes is followed with ptrace, unless its maker is known to put no syscall in it."""

import re
from pathlib import Path

import pytest
from support import PATIENCE, ask, code_of, need, per_call, totals, warnings, x86_only

NODE = """
function hot(n) { let sum = 0; for (let i = 0; i < n; i++) sum += /a+b/.test("aab" + i); return sum; }
process.stdin.on("data", () => console.log(`${hot(20000)} ${require("os").getPriority() < 99}`));
"""


@pytest.mark.parametrize(
    ("how", "when"),
    [
        ("anonymous", "between"),
        ("anonymous", "meanwhile"),
        ("file", "early"),
        ("file", "within"),
        ("bss", "early"),
        ("moved", "within"),
        ("blank", "between"),
        ("writable", "between"),
    ],
)
def test_a_syscall_in_made_code_is_counted(lab, how, when):
    lab.compile("made_syscall.c")
    server = lab.serve("./prog", how, when)
    tracer = lab.attach(server.pid, "-q", "-e", "getppid,getpgid", "--max", 3, "target")
    assert [ask(server, "") for _ in range(5)] == ["done"] * 5
    report = lab.finish(tracer)
    assert (totals(report["functions"][0]), warnings(report)) == ({"getppid": 5, "getpgid": 10}, {"fallback"})


def test_memory_that_could_hold_code_and_is_still_blank_is_no_obstacle(lab):
    lab.compile("made_syscall.c")
    server = lab.serve("./prog", "blank", "between")
    report = lab.finish(lab.attach(server.pid, "-q", "-e", "getppid"))
    assert warnings(report) == set()


def test_a_syscall_in_made_code_breaks_a_budget(lab):
    lab.compile("made_syscall.c")
    statuses = [
        lab.c2sys("-q", "--max", most, "target", "--", "./prog", "anonymous", "early", input=b"\n").returncode
        for most in (3, 2)
    ]
    assert statuses == [0, 123]


def test_a_syscall_in_a_library_that_cannot_be_read_is_counted(lab):
    shared = "$CC -O2 -shared -fPIC $SRC/spoiled_library.c"
    lab.build(f"{shared} -DLIBRARY -o spoiled.so && {shared} -DAUDITOR -o auditor.so")
    lab.build("$CC -O2 $SRC/spoiled_library.c -Wl,--audit=./auditor.so -o prog")
    assert lab.c2sys("-q", "--json", "report.json", "target", "--", "./prog").returncode == 0
    report = lab.report()
    assert per_call(report["functions"][0]) == {3: 5}
    assert "spoiled.so, which cannot be read" in report["warnings"][0]["message"]


def trace_two_lines(lab, command, function, line, is_attached):
    """Returns the report, and the answers. The first line comes before any attach, so that there is code by then."""
    arguments = ["-q", "--max", 1, function]
    server = lab.spawn(
        command if is_attached else lab.command_line("--json", "report.json", *arguments, "--", *command)
    )
    answers = [ask(server, line)]
    if is_attached and not re.search(r"xp 0+ 00:00 0 *$", Path(f"/proc/{server.pid}/maps").read_text(), re.MULTILINE):
        pytest.skip(f"this {command[0]} makes no code")
    tracer = lab.attach(server.pid, *arguments) if is_attached else server
    answers.append(ask(server, line))
    server.stdin.close()
    assert server.wait(PATIENCE) == 0
    return lab.finish(tracer, None), answers


@pytest.mark.parametrize("is_attached", [False, True], ids=["started", "attached"])
def test_v8_is_trusted(lab, is_attached):
    need("node")
    report, answers = trace_two_lines(lab, ["node", "-e", NODE], "libc:getpriority", "", is_attached)
    assert answers == ["20000 true"] * 2
    assert per_call(report["functions"][0]) == {1: 1 if is_attached else 2}
    assert (report["warnings"], report["runs"][0]["engines"]) == ([], {"inline": 1})


@pytest.mark.parametrize("is_attached", [False, True], ids=["started", "attached"])
def test_pcre2_is_trusted(lab, is_attached):
    need("grep")
    command = ["grep", "--line-buffered", "-oP", r"(?<=a)b+\d"]
    report, answers = trace_two_lines(lab, command, "libc:write", "abb7c", is_attached)
    assert answers == ["bb7"] * 2
    assert per_call(report["functions"][0]) == {1: 1 if is_attached else 2}
    assert (report["warnings"], report["runs"][0]["engines"]) == ([], {"inline": 1})


@pytest.mark.parametrize("when", ["early", "within", "meanwhile"])
def test_a_syscall_that_is_written_into_the_programs_text_is_counted(lab, when):
    lab.compile("made_syscall.c")
    server = lab.serve("./prog", "text", when)
    tracer = lab.attach(server.pid, "-q", "-e", "getppid,getpgid", "--max", 3, "target")
    assert [ask(server, "") for _ in range(5)] == ["done"] * 5
    report = lab.finish(tracer)
    assert (totals(report["functions"][0]), warnings(report)) == ({"getppid": 5, "getpgid": 10}, {"fallback"})


@x86_only
def test_a_function_that_was_patched_before_the_attach_is_counted(lab):
    lab.compile("rewrites_entry.c")
    server = lab.serve()
    before, tracer = code_of(server.pid), lab.attach(server.pid)
    assert [ask(server, "") for _ in range(3)] == ["done"] * 3
    assert per_call(lab.finish(tracer)["functions"][0]) == {3: 3}
    assert code_of(server.pid) == before
