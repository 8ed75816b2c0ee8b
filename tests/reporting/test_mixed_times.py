"""What a report says of tracing's part in latency when only some calls were stopped."""

from itertools import permutations

import pytest
from reports import make_report
from support import ROOT, checked

import c2sys
from c2sys.protocol.request import Request
from c2sys.records import Call, Caller
from c2sys.report.warnings import Warnings
from c2sys.tracer.recorder import Recorder


def call(latency, **facts):
    return Call("f", Caller(1, 1, "prog", "prog"), 0, **facts).end("returned", latency)


def report_of(stopped=(), unstopped=(), followed_ns=0, engine="auto", count=None):
    """A stopped call is its latency and its delay, and an unstopped one its latency."""
    recorder = Recorder(Request(("f",), engine=engine, count=count), Warnings())
    recorder.add_tracing_time("f", followed_ns)
    for latency, delay in stopped:
        recorder.add_calls(call(latency, was_stopped=True, delay=delay))
    for latency in unstopped:
        recorder.add_calls(call(latency))
    report = make_report([])
    recorder.add_to(report)
    run = report.runs[0]
    run.engines = {name: 1 for name, calls in (("inline", unstopped), ("ptrace", stopped)) if calls}
    run.engine = min(run.engines)
    run.options.stops_for = [] if engine == "auto" else ["--tree"]
    checked(report.to_json())
    return report


def times(report):
    corrected = report["f"].corrected_latency_ns
    return corrected and corrected.sum, report["f"].tracing_ns


def test_unstopped_calls_need_no_correction():
    report = report_of(unstopped=[100] * 7)
    assert (report["f"].latency_ns.sum, times(report)) == (700, (None, None))
    assert "tracing" not in str(report)


def test_unstopped_calls_end_at_the_count():
    assert report_of(unstopped=[100] * 7, count=3)["f"].calls == 3


def test_a_function_whose_calls_were_all_stopped_is_corrected():
    assert times(report_of([(1000, 250)] * 7)) == (5250, 1750)


def test_a_few_stopped_calls_are_owned_up_to():
    report = report_of([(50_000, 40_000)] * 2, [1000] * 100)
    assert times(report) == (None, 80_000)
    assert "tracing is about 40% of this, since 1 of 2 programs had to be stopped at each syscall\n" in str(report)
    assert "--engine" not in str(report)


@pytest.mark.parametrize("unstopped", [[], [1000]])
@pytest.mark.parametrize(("known", "tracing_ns"), [([], 3000), ([(9000, 5000)], 20_000)])
def test_unknown_delays_are_not_passed_over(unstopped, known, tracing_ns):
    report = report_of([(10**6, None)] * 3 + known, unstopped)
    assert times(report) == (None, tracing_ns)
    assert "tracing is part of this, since" in str(report)


@pytest.mark.parametrize(("followed_ns", "tracing_ns"), [(300, 300), (5000, 700)])
def test_time_spent_following_calls_is_at_most_their_latency(followed_ns, tracing_ns):
    report = report_of(unstopped=[100] * 7, followed_ns=followed_ns)
    assert times(report) == (None, tracing_ns)
    assert "of this, since calls had to be stopped" in str(report)


def test_time_spent_following_calls_leaves_no_corrected_latency():
    assert times(report_of([(1000, 250)] * 7, followed_ns=50)) == (None, 1800)


def merged(folder, *reports):
    for number, report in enumerate(reports):
        report.save(folder / str(number))
    return c2sys.load(*[folder / str(number) for number in range(len(reports))])


def test_a_merge_keeps_what_stops_added_in_any_order(tmp_path):
    reports = [report_of(unstopped=[100]), report_of([(1000, 250)], engine="ptrace"), report_of([(900, 30)], [100])]
    for first, *rest in permutations(reports):
        report = merged(tmp_path, first, merged(tmp_path, *rest))
        assert times(report) == (None, 280)
        assert [run.engines for run in report.runs] == [each.runs[0].engines for each in (first, *rest)]


def test_a_merge_with_an_unknown_delay_has_an_unknown_delay(tmp_path):
    too_busy = report_of([(1000, None)], engine="ptrace")
    assert times(merged(tmp_path, too_busy, report_of([(1000, 250)]))) == (None, None)


def test_an_older_report_has_no_count_of_engines():
    assert c2sys.load(ROOT / "tests/saved/c2sys-1.json").to_json()["runs"][0]["engines"] is None
