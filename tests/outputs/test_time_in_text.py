"""How a function's text, its lines and its metrics tell of time."""

import re
import time

import pytest
from support import assert_refused, eventually
from timed_reports import KEYS, MS, QUICK, SYNC, US, call, function, long_syscall, report, server

import c2sys
from c2sys.output import live, metrics
from c2sys.protocol.messages import CallEnded, Events
from c2sys.protocol.request import Request
from c2sys.report.model import Caveat


@pytest.fixture(autouse=True)
def an_hour_east(monkeypatch):
    monkeypatch.setenv("TZ", "CET-1")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


def paragraph(text, start):
    (found,) = [each for each in text.split("\n\n") if each.startswith(start)]
    return found.splitlines()


def test_each_row_of_the_histogram_says_what_its_time_went_on():
    assert paragraph(str(server()), "  latency") == [
        "  latency",
        "           value  ------ Distribution ------ count   time went on",
        "          4.1 us |@@@@@@@@@@@@@@@@@@@@@@@@@  97      own code 61%, write 39%",
        "          4.2 ms |                           1       fdatasync 99%",
        "           34 ms |                           1       own code 100%",
    ]


def test_the_slowest_calls_in_local_time():
    assert paragraph(str(server()), "Slowest") == [
        "Slowest calls:",
        "  42 ms   15:03:07.214  thread 4101  KEYS  own code 42 ms, all on a CPU, in keysCommand",
        "  7.9 ms  15:03:07.214  thread 4101  SET   fdatasync 7.8 ms on /data/log, from flush_log",
    ]


def test_the_slowest_calls_that_were_quick_share_a_line():
    quick = [call(30 * US, write=60 * US), call(10 * US, write=20 * US)]
    assert paragraph(str(report(function("f", quick))), "Slowest")[1:] == [
        "  the slowest 2 took 90 us or less: write 67%, own code 33%"
    ]
    lines = paragraph(str(report(function("f", [call(9 * MS), quick[1]]))), "Slowest")
    assert (len(lines), lines[-1]) == (3, "  the next took 30 us: write 67%, own code 33%")


def test_a_long_place_is_given_whole_and_once():
    path = "/var/lib/redis/appendonlydir/appendonly.aof.1.incr.aof"
    calls = [
        call(0, fsync=each, longest=[long_syscall("fsync", each, "f flush fsync", path)]) for each in (9 * MS, 8 * MS)
    ]
    assert paragraph(str(report(function("f", calls))), "Slowest")[1:] == [
        "  9.0 ms  15:03:07.214  thread 4101",
        f"    fsync 9.0 ms on {path}, from flush",
        "  8.0 ms  15:03:07.214  thread 4101  fsync 8.0 ms, as above",
    ]


def test_a_long_label_has_its_own_line():
    query = "update accounts set balance = ? where id = ?"
    text = str(report(function("f", [call(MS, query)])))
    assert paragraph(text, "Slowest")[1:] == [f"  1.0 ms  15:03:07.214  thread 4101  {query}", "    own code 1.0 ms"]
    assert f"\n  {query}" in "\n".join(paragraph(text, "By label"))


def test_a_histogram_of_one_row_is_a_sentence():
    text = str(report(function("f", [call(MS, read=(4, 4 * MS)), call(MS, read=(7, 6 * MS))])))
    assert "Distribution" not in text and "\n  Every call made 4 to 7 syscalls.\n" in text
    assert "\n  Every call took 5.0 ms to 7.0 ms; the time went on read 83%, own code 17%.\n" in text


def test_an_older_report_claims_no_causes():
    old = server()
    old["serve"].causes = old["serve"].slowest = None
    for row in old["serve"].labels:
        row.syscalls_ns = None
    assert not re.search("own code|went on|Slowest", str(old)) and "own_duration" not in metrics.render(old)
    assert re.search(r"(?m)^  GET +97 .* write 97$", str(old))


@pytest.mark.parametrize("engine", ["inline", "ptrace"])
def test_stops_are_said_to_pass_for_own_code(engine):
    text = str(report(function("f", [QUICK]), engine=engine))
    assert ("own code includes the stops" in text) == (engine == "ptrace")


def test_labels_go_by_time():
    assert paragraph(str(server()), "By label")[1:] == [
        "  label  calls  syscalls  per call   total     p50     p99     max  time went on",
        "  KEYS       1         0      0.00   42 ms   42 ms   42 ms   42 ms  own code 100%",
        "  SET        1         1      1.00  7.9 ms  7.9 ms  7.9 ms  7.9 ms  fdatasync 99%",
        "  GET       97        97      1.00  485 us  5.0 us  5.0 us  5.0 us  own code 61%, write x97 39%",
    ]


def test_a_short_table_keeps_both_the_slowest_and_the_most_syscalls():
    calls = [call(MS + number, f"dull{number}", read=1) for number in range(50)]
    calls += [call(US, "chatty", getpid=(500, US)), call(90 * MS, "slow")]
    rows = [line.split() for line in paragraph(str(report(function("f", calls))), "By label")[2:-1]]
    assert [rows[0][0], rows[-2][0], rows[-1][0]] == ["slow", "chatty", "(other)"]
    assert [sum(int(row[column]) for row in rows) for column in (1, 2)] == [52, 550]


def test_the_table_of_functions_comes_first():
    text = str(report(function("get", [QUICK] * 3), function("keys", [KEYS])))
    assert [line.split()[0] for line in text.splitlines()[:3]] == ["function", "keys", "get"]
    assert re.findall(r"(?m)^(\w+): \d+ call", text) == ["keys", "get"]


def test_dozens_of_functions_do_not_drown_their_table():
    functions = [function(f"f{number}", [call(number * MS)]) for number in range(1, 60)]
    many = report(*functions, function("chatty", [call(US, getpid=(500, US))]))
    many.warnings = [Caveat("inlined", f"{each.name} is inlined", each.name) for each in functions]
    text = str(many)
    assert re.findall(r"(?m)^(\w+): \d+ call", text) == ["f59", "f58", "chatty"]
    assert "... and 20 more" in text and "For 57 more functions" in text
    assert text.count("is inlined") == 5 and "and 54 more of the kind inlined" in text


def line(count, latency, kinds, engine="inline", **fields):
    ended = CallEnded(1, 1, "f", "returned", count, 0, latency, kinds=kinds)._replace(**fields)
    return live.render(Events([ended], 0, 0), Request(("f",), lines=True, min_syscalls=0, engine=engine))


def test_a_line_names_its_syscalls_and_what_took_the_time():
    kinds = (("write", 3, 20 * US), ("fsync", 1, 8 * MS), ("", 2, US))
    expected = "f induced 6 syscalls over 10 ms: fsync 80%, own code 20%, write x3, other syscalls x2\n"
    assert line(6, 10 * MS, kinds) == expected
    assert line(0, 42 * MS, ()) == "f induced 0 syscalls over 42 ms: own code 100%\n"
    assert line(0, MS, (), "ptrace", outcome="unwound").endswith("1.0 ms (unwound): own code and stops 100%\n")


def test_a_line_claims_no_more_than_is_known():
    assert line(2, MS, ()) == "f induced 2 syscalls over 1.0 ms\n"
    assert line(2, MS, (("read", 1, MS), ("wait4", 1, 3 * MS))).endswith(": wait4 75%, read 25%\n")


def test_a_label_gives_way_to_the_name_and_to_the_cause():
    name = "storage::engine::WriteAheadLog::flush"
    text = line(1, MS, (("fsync", 1, MS),), function=name, label="select " + "x" * 200)
    assert re.fullmatch(rf"{name} \[selec.*x\] induced 1 syscall over 1.0 ms: fsync 100%\n", text) and len(text) <= 101


def test_own_time_and_syscall_time_add_up_in_the_metrics():
    samples = dict(line.rsplit(" ", 1) for line in metrics.render(server()).splitlines() if line[0] != "#")

    def total(name):
        return sum(float(value) for series, value in samples.items() if series.startswith(f"c2sys_{name}{{"))

    assert total("own_duration_seconds_total") == pytest.approx(0.04239585)
    whole = pytest.approx(total("call_duration_seconds_sum"))
    assert total("own_duration_seconds_total") + total("syscall_duration_seconds_total") == whole
    assert total("labelled_duration_seconds_total") == whole


def test_a_loaded_report_can_show_fewer_slow_calls(lab):
    report(function("f", [KEYS, SYNC, call(MS)])).save(lab.folder / "all.json")
    for asked, shown in ((0, 0), (2, 2), (50, 3)):
        result = lab.c2sys("--load", "all.json", "--slowest", asked, "--json", "few.json")
        assert (result.returncode, result.stdout.count("thread 4101")) == (0, shown)
        merged = c2sys.load(lab.folder / "all.json", lab.folder / "few.json")
        assert len(merged["f"].slowest) == min(asked, 6)
    assert_refused(lab.c2sys("--load", "all.json", "--slowest", 1001), "--slowest must be from 0 to 1000")


def test_each_report_of_an_interval_has_its_time_of_day(lab):
    lab.compile("on_demand.c")
    tracer = lab.attach(lab.serve().pid, "-q", "-i", "20ms", "-o", "text", "target")
    text = lab.folder / "text"
    eventually(lambda: text.exists() and text.read_text().count("target: no calls") >= 2, "no reports came")
    lab.finish(tracer)
    dated = re.findall(r"(?m)^--- \d\d:\d\d:\d\d, after [\d.]+ .?s ---\ntarget: no calls", text.read_text())
    assert len(dated) == text.read_text().count("target: no calls")
