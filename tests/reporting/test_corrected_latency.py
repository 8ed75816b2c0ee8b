"""When latency has an estimate without tracing, and what the summary says when it has none."""

from dataclasses import replace

import pytest
from reports import make_report
from support import checked

from c2sys.report.tally import FunctionTally


def report_of(calls, engine="ptrace"):
    """Each call is its latency and its delay."""
    tally = FunctionTally("f")
    for latency, delay in calls:
        tally.latency.record(latency)
        tally.delays.add_call(latency, delay)
    timed, report = tally.finish(), make_report([({}, latency) for latency, _ in calls])
    report.functions = [
        replace(report["f"], corrected_latency_ns=timed.corrected_latency_ns, tracing_ns=timed.tracing_ns)
    ]
    report.runs[0].engine = engine
    report.runs[0].options.stops_for = ["--tree"]
    checked(report.to_json())
    return report


def test_a_small_delay_is_taken_out():
    report = report_of([(1000, 250)] * 7)
    assert (report["f"].corrected_latency_ns.p50, report["f"].tracing_ns) == (750, 1750)
    assert "tracing is about 25% of this; without it, an estimated" in str(report)


def test_a_correction_that_would_swamp_the_latency_is_left_out():
    report = report_of([(1000, 900)] * 7)
    assert (report["f"].corrected_latency_ns, report["f"].tracing_ns) == (None, 6300)
    assert "tracing is about 90% of this, too much to tell" in str(report)


def test_one_long_call_does_not_make_the_note_contradict_itself():
    text = str(report_of([(1000, 900)] * 7 + [(300_000, 900)]))
    assert "tracing is most of a typical call, too much to tell" in text
    assert "% of this" not in text


@pytest.mark.parametrize(("latency", "estimate"), [(5000, 750), (600, 600)])
def test_a_few_unknown_delays_take_the_median(latency, estimate):
    function = report_of([(latency, None)] * 2 + [(1000, 250)] * 98)["f"]
    corrected = function.corrected_latency_ns
    assert (corrected.count, corrected.sum) == (100, 98 * 750 + 2 * estimate)
    assert function.tracing_ns == function.latency_ns.sum - corrected.sum


def test_more_unknown_delays_leave_no_estimate():
    report = report_of([(5000, None)] * 3 + [(1000, 250)] * 97)
    assert (report["f"].corrected_latency_ns, report["f"].tracing_ns) == (None, None)
    assert "too busy" in str(report)
    assert "dropping --tree measures latency" in str(report)


@pytest.mark.parametrize("engine", ["inline", "from-a-later-version"])
def test_an_engine_without_stops_needs_no_excuse(engine):
    assert "tracing" not in str(report_of([(1000, None)], engine))
