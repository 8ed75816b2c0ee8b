"""The difference of two cumulative reports, and how --top lays it out."""

import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from c2sys.base.units import MILLISECOND, SECOND
from c2sys.output.top.calls import LatestOutliers, Outlier, outliers
from c2sys.output.top.rows import Interval, Lines, Row, interval_between
from c2sys.output.top.table import TopTable
from c2sys.report.histogram import Histogram
from c2sys.report.interval import calls_between, survey_between
from c2sys.report.model import Report, SlowCall, StackRow, Survey, SurveyFunction, UnfinishedCall
from c2sys.report.sums import Stacks, SyscallCount
from c2sys.report.table import CAPS
from c2sys.report.tally import FunctionTally

LATENCIES = st.lists(st.integers(0, 10**11), max_size=40)


def histogram_of(values):
    histogram = Histogram()
    for value in values:
        histogram.record(value)
    return histogram


def add_call(tally, latency, writes=1, label=None):
    times = {"write": latency // 4} if writes else {}
    tally.add_calls({"write": SyscallCount(writes, 0, latency // 4)} if writes else {}, "returned", 1)
    tally.add_latency(latency)
    tally.causes.add_syscalls(latency.bit_length(), times)
    if label:
        tally.labels.add(label, 1, {"write": writes}, times).latency.record(latency)


def report_of(tally):
    return Report([], [], [tally.finish()])


def slow_call(second, latency):
    return SlowCall(0, 1, 1, f"2026-01-02T03:04:{second:02}.000Z", latency, latency, None, None, "returned", {}, [], [])


@given(LATENCIES, LATENCIES)
def test_histograms_subtract(before, since):
    left, true = histogram_of(before + since).without(histogram_of(before)), histogram_of(since)
    assert (left.count, left.sum, left.buckets) == (true.count, true.sum, true.buckets)
    for name in ("min", "p50", "p99", "max"):
        assert (getattr(left, name) or 0) == pytest.approx(getattr(true, name) or 0, rel=0.001)


def test_a_row_has_the_figures_of_its_interval():
    tally = FunctionTally("work")
    for _ in range(1000):
        add_call(tally, 9 * SECOND, writes=0)
    earlier = report_of(tally)
    for latency in (400, 800, 2000):
        add_call(tally, latency, writes=7)
    rows = interval_between(earlier, report_of(tally), 1500 * MILLISECOND, 0).rows
    assert rows == [Row("work", None, (2.0, 7.0, 3200, 800, 2000, 2000), ["own code 75%, write 25%", "own code 75%"])]


def shifting_keys(chance):
    """Keys whose fortunes change, so that the rows of a small table come and go, and are dropped and come back."""
    favourites = chance.sample(range(40), chance.randint(1, 30))
    return [f"key{chance.choice(favourites)}" for _ in range(chance.choice([0, 3, 30, 300]))]


@pytest.mark.parametrize("seed", range(40))
def test_labels_that_come_and_go_are_exact_or_in_the_rest(monkeypatch, seed):
    monkeypatch.setitem(CAPS, "labels", 4)
    chance, tally, earlier = random.Random(seed), FunctionTally("work", labels=True), None
    for _ in range(30):
        calls = [(key, chance.randrange(10**6), chance.randrange(3)) for key in shifting_keys(chance)]
        for label, latency, writes in calls:
            add_call(tally, latency, writes, label)
        later = report_of(tally)
        rows, earlier = calls_between(earlier, later), later
        named = {row.label for row in rows}
        assert sum(row.count for row in rows) == len(calls)
        for row in rows:
            own = [call for call in calls if (call[0] if call[0] in named else None) == row.label]
            assert (row.count, row.syscall_count) == (len(own), sum(writes for *_, writes in own))
            assert row.latency.buckets == histogram_of(latency for _, latency, _ in own).buckets
            assert sum(row.times()[1].values()) == sum(latency // 4 for _, latency, writes in own if writes)


def test_a_heavy_label_keeps_its_row_in_a_full_table(monkeypatch):
    monkeypatch.setitem(CAPS, "labels", 4)
    tally, reports = FunctionTally("work", labels=True), []
    for turn in range(2):
        for number in range(101):
            add_call(tally, 5, label="heavy")
            add_call(tally, 5, label=f"once {turn} {number}")
        reports.append(report_of(tally))
    rows = calls_between(*reports)
    assert [(row.label, row.other, row.count) for row in rows] == [("heavy", False, 101), (None, True, 101)]


def survey_of(stacks):
    return Survey(sum(row.count for row in stacks), {}, [], [], [], stacks, samples=[], idle_ns=0)


@pytest.mark.parametrize("seed", range(40))
def test_stacks_that_come_and_go_are_exact_or_in_the_rest(monkeypatch, seed):
    monkeypatch.setitem(CAPS, "stacks", 4)
    chance, table, earlier = random.Random(seed), Stacks(keeps_slow=True), None
    for _ in range(30):
        syscalls = [(key, 10 ** chance.randrange(7)) for key in shifting_keys(chance)]
        for key, time in syscalls:
            table.add(((key,), "write"), 1, time)
        later = survey_of(table.finish())
        rows, earlier = survey_between(earlier, later).stacks, later
        named = [row.frames for row in rows]
        assert sum(row.count for row in rows) == len(syscalls)
        for row in rows:
            times = [time for key, time in syscalls if ([key] if [key] in named else None) == row.frames]
            assert (row.count, row.time_ns) == (len(times), sum(times))


def test_a_survey_ranks_the_work_of_the_interval_and_no_idle_wait():
    def report(turn, idle_ns):
        stacks = [
            StackRow(["busy_before"], "write", 999, 99 * SECOND),
            StackRow(["loop"], "epoll_wait", 50 * turn, turn * SECOND, wait_ns=turn * SECOND, idle_ns=idle_ns),
            StackRow(["commit"], "fdatasync", 7 * turn, 70 * turn * MILLISECOND),
        ]
        survey = survey_of(stacks)
        survey.functions = [SurveyFunction(row.frames[0], "/prog", row.frames[0], row.count, {}) for row in stacks]
        return Report([], [], [], survey=survey)

    # The second report has come to see that the loop's waits were idle all along.
    rows = interval_between(report(1, 0), report(2, 2 * SECOND), SECOND, 0).rows
    assert rows == [Row("commit", None, (7.0, 70 * MILLISECOND), ["fdatasync 100%"])]


def test_only_calls_that_stand_out_are_slow():
    tally = FunctionTally("work")
    for _ in range(11):
        add_call(tally, MILLISECOND)
    report = report_of(tally)
    report.functions[0].unfinished = [UnfinishedCall(0, 1, 1, elapsed, {}) for elapsed in (5 * MILLISECOND, SECOND)]
    recent = {"work": [slow_call(0, 9 * MILLISECOND), slow_call(1, 2 * MILLISECOND)]}
    assert [each.latency_ns for each in outliers(report, recent, None)] == [9 * MILLISECOND, SECOND]
    assert [each.latency_ns for each in outliers(report, recent, 10 * MILLISECOND)] == [SECOND]


def test_the_worst_call_outlasts_lesser_ones_but_not_its_minute():
    latest = LatestOutliers()
    latest.add([Outlier("work", slow_call(0, SECOND))], 0)
    for turn in range(1, 1000):
        latest.add([Outlier("work", slow_call(turn // 20, 1000 - turn))], turn * 50 * MILLISECOND)
    newest, *_, oldest = latest.listed(3)
    assert (newest.latency_ns, oldest.latency_ns) == (1, SECOND) and len(latest) <= 100
    latest.add([], 60 * SECOND)
    assert SECOND not in [each.latency_ns for each in latest.listed(100)]


def plain(lines):
    return [re.sub(r"\x1b\[[\d;]*m", "", line) for line in lines]


def table_of(labels):
    table = TopTable(is_survey=False)
    values = (123456.0, 2.0, 5 * MILLISECOND, 1000, 2000, 3000)
    table.interval = Interval(0, SECOND, False, [Row("work", label, values, ["own code 61%"]) for label in labels])
    table.outliers.add([Outlier(label, slow_call(0, SECOND)) for label in labels], 0)
    return table


@given(st.lists(st.text(max_size=60), max_size=30), st.integers(1, 140), st.integers(1, 40), st.sampled_from("tcspmn"))
def test_the_table_fits_any_window_and_holds_only_text(labels, width, height, key):
    table = table_of(labels)
    table.notice = "".join(labels)
    table.sort_by(key)
    lines = plain(table.render(width, height, has_keys=True))
    assert len(lines) == height
    assert all(cell_len(line) <= width and line.isprintable() for line in lines)


@pytest.mark.parametrize("width", [40, 80, 200])
def test_wide_characters_keep_the_columns_aligned(width):
    lines = plain(table_of(["plain", "日本語", "日本語" * 30, "e\u0301", "[bold]:smile:"]).render(width, 24, True))
    starts = [cell_len(line.partition("123456")[0]) for line in lines if "123456" in line]
    assert len(starts) == 5 and len(set(starts)) == 1
    assert any(line.startswith("[bold]:smile:") for line in lines)


def test_lines_with_a_long_name_keep_it_and_their_width():
    row = Row("mail::Queue::flush_every_message", None, (453, 0.96, 233e6, 2e6, 3e6, 4e6), ["clock_nanosleep 100%"])
    lines, interval = Lines(), Interval(0, 10**9, False, [row])
    heading, line = lines.render(interval)
    assert row.name in line and line.endswith(row.causes[0]) and max(len(heading), len(line)) <= 100
    assert lines.render(interval) == [line]
