"""--top with no terminal: a line for each row of each interval."""

import io
import re
import sys
from subprocess import PIPE

import pytest
from support import PATIENCE, ask, assert_refused, eventually, read_line

import c2sys

ROW = r"(?m)^\d\d:\d\d:\d\d {} +(\S+) +(\S+) +(.*)$"


def rows(text, name):
    """The rate, the syscalls per call and the rest, of each row that has calls."""
    return [row for row in re.findall(ROW.format(re.escape(name)), text) if row[0] != "0"]


def text_of(lab):
    path = lab.folder / "text"
    return path.read_text() if path.exists() else ""


def has_counted(lab, calls):
    return (lab.folder / "report.json").exists() and lab.report()["functions"][0]["calls"] == calls


def watch(lab, *arguments):
    lab.compile("changes_pace.c")
    server = lab.serve()
    return server, lab.attach(server.pid, "--top", "-o", "text", *arguments)


def test_a_row_has_only_the_calls_of_its_interval(each_lab):
    server, tracer = watch(each_lab, "-i", "50ms", "work")
    ask(server, "1009 0 a")
    eventually(lambda: has_counted(each_lab, 1009), "the quick calls were never counted")
    ask(server, "1 100 a")
    report = each_lab.finish(tracer)
    *quick, slow = rows(text_of(each_lab), "work")
    assert all(per_call == "1.00" and "nanosleep" not in rest for _, per_call, rest in quick)
    time, p50, p99, most = re.findall(r"[\d.]+ m?s", slow[2])
    assert time == p50 == p99 == most and "nanosleep" in slow[2] and "getppid" not in slow[2]
    assert report["functions"][0]["calls"] == 1010
    assert text_of(each_lab).count("work: 1010 calls") == text_of(each_lab).count("work: ") == 1
    assert "induced" not in text_of(each_lab)


def test_the_last_part_of_an_interval_is_shown_at_its_true_rate(lab):
    lab.compile("changes_pace.c")
    arguments = ("--top", "-i", "1h", "--json", "report.json", "quick", "work", "--", "./prog")
    result = lab.c2sys(*arguments, input=b"1009 0 a\n1 300 a\n")
    assert (result.returncode, result.stdout) == (0, "ready\ndone 1009\ndone 1\n")
    ((rate, per_call, _),) = rows(result.stderr, "quick")
    assert per_call == "3.00" and "\x1b" not in result.stderr
    # The tracer's clock starts a moment before the front process hears of it.
    assert 1010 / PATIENCE < float(rate) <= 1.01 * 1010 / (lab.report()["runs"][0]["duration_ns"] / 1e9)


@pytest.mark.explains
def test_a_call_that_stands_out_gets_a_line(lab):
    server, tracer = watch(lab, "-i", "50ms", "--label", "str(arg0)", "work")
    ask(server, "101 0 usual")
    ask(server, "1 200 odd\x1b[2J")
    slow = rf"(?m)^  slow: .* \d\d:\d\d:\d\d\.\d+  thread {server.pid}  work \[odd\\x1b\[2J\]  \w*nanosleep"
    eventually(lambda: re.search(slow, text_of(lab)), "the slow call was not shown")
    lab.finish(tracer)
    assert rows(text_of(lab), "work [usual]") and len(rows(text_of(lab), r"work [odd\x1b[2J]")) == 1
    assert "\x1b" not in text_of(lab)


def test_a_long_call_is_shown_while_it_runs(each_lab):
    server, tracer = watch(each_lab, "-i", "50ms", "work")
    server.stdin.write(b"1 1000000 a\n")
    running = rf"slow: .* running +thread {server.pid}  work  so far"
    eventually(lambda: re.search(running, text_of(each_lab)), "the running call was not shown")
    each_lab.finish(tracer)


def test_the_exports_are_replaced_each_second(lab):
    server, tracer = watch(lab, "work")
    ask(server, "7 0 a")
    eventually(lambda: has_counted(lab, 7), "no export came")
    assert "work: " not in text_of(lab)
    lab.finish(tracer)


def test_a_survey_has_the_functions_of_each_interval(lab):
    server, tracer = watch(lab, "-i", "50ms")
    ask(server, "1009 0 a")
    eventually(lambda: re.search(r"(?s) quick .*getppid.*nothing to show", text_of(lab)), "quick came and never went")
    lab.finish(tracer)
    assert "syscalls/s" in text_of(lab) and "Survey: " in text_of(lab)


def test_it_ends_when_its_reader_has_gone(lab):
    lab.compile("steady.c")
    tracer = lab.attach(lab.serve().pid, "--top", "-i", "50ms", "often", stdout=PIPE)
    assert "calls/s" in read_line(tracer.stdout)
    tracer.stdout.close()
    lab.finish(tracer, None)


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ("--load saved.json", "--top needs a live run"),
        ("-F work -- true", "--flow would show nothing"),
        ("-v work -- true", "--verbose would show nothing"),
        ("-Z work -- true", "--failed-only would show nothing"),
        ("--min-syscalls 0 work -- true", "--min-syscalls would show nothing"),
        ("--profile -- true", "name a FUNC"),
        ("--overhead 5 work -- true", "drop --overhead"),
        ("--list work -- true", "--top"),
    ],
)
def test_what_makes_no_sense_with_it_is_refused(lab, arguments, phrase):
    assert_refused(lab.c2sys("--top", *arguments.split()), phrase)


def test_the_api_takes_it(lab):
    lab.compile("changes_pace.c")
    server, text = lab.serve(), io.StringIO()
    with c2sys.attach(server.pid, "quick", top=True, output=text) as tracing:
        ask(server, "7 0 a")
    assert tracing.report["quick"].calls == 7
    assert {per_call for _, per_call, _ in rows(text.getvalue(), "quick")} == {"3.00"}
    with pytest.raises(c2sys.UsageError, match="takes no top"):
        c2sys.block(top=True)


def test_lines_need_no_terminal_library(lab):
    result = lab.run([sys.executable, "-X", "importtime", "-m", "c2sys", "--top", "libc:write", "--", "true"])
    assert "c2sys.output.top.rows\n" in result.stderr and " rich" not in result.stderr
