"""Histograms, merging, and saved files."""

import base64
import json
import math
import os
import struct
import tracemalloc
import zlib
from itertools import chain

import pytest
from hdrh.histogram import HdrHistogram
from hypothesis import given
from hypothesis import strategies as st
from reports import call_lists, make_report
from support import ROOT, assert_refused, checked

import c2sys
from c2sys.output import summary
from c2sys.report.codec import Malformed, decoder
from c2sys.report.consistency import verify
from c2sys.report.histogram import Histogram
from c2sys.report.merge import Merger
from c2sys.report.table import CAPS
from c2sys.session.loading import SIZE_LIMIT

SAVED = ROOT / "tests/saved/c2sys-1.json"


def merged(reports):
    merger = Merger()
    for report in reports:
        merger.add(decoder(c2sys.Report)(json.loads(json.dumps(report.to_json()))))
    return c2sys.Report(**vars(merger.finish()))


@given(st.lists(st.integers(0, 2**50), min_size=1, max_size=50), st.sampled_from([50, 90, 99, 99.9]))
def test_a_histogram_is_exact_and_its_percentiles_have_three_digits(values, percent):
    histogram = Histogram()
    for value in values:
        histogram.record(value)
    assert (histogram.count, histogram.sum, histogram.min, histogram.max) == (
        len(values),
        sum(values),
        min(values),
        max(values),
    )
    assert all(row.count == sum(row.low <= value <= row.high for value in values) for row in histogram.log2)
    assert sum(row.count for row in histogram.log2) == len(values)
    true = sorted(values)[math.ceil(round(len(values) * percent / 100, 9)) - 1]
    assert true <= histogram.percentile(percent) <= true * 1.001
    assert HdrHistogram.decode(histogram.hdr).get_count_at_value(true) >= values.count(true)


@given(st.lists(call_lists, min_size=1, max_size=4), st.randoms(use_true_random=False))
def test_merging_in_any_order_equals_one_long_run(runs, random):
    whole = make_report(list(chain(*runs))).to_json()["functions"][0]
    random.shuffle(runs)
    first, *rest = map(make_report, runs)
    together = checked(merged([first, merged(rest)] if rest else [first]).to_json())["functions"][0]
    for key in whole.keys() - {"threads", "corrected_latency_ns"}:
        assert together[key] == whole[key], key


def test_what_only_one_run_recorded_goes_to_the_other_row():
    plain, labelled = make_report([({"read": 2}, 1)]), make_report([({"read": 3}, 1)], label="a")
    for order in ([plain, labelled], [labelled, plain]):
        rows = checked(merged(order).to_json())["functions"][0]["labels"]
        assert [(row["label"], row["syscall_count"]) for row in rows] == [("a", 3), (None, 2)]


def test_two_real_runs_add_up(lab):
    lab.compile("mail_queue.c", "-O2 -g")
    for name in ("a.json", "b.json"):
        lab.c2sys("--tree", "--label", "domain->name", "--json", name, "maintain", "--", "./prog")
    assert lab.c2sys("--json", "report.json", "--load", "a.json", "b.json").returncode == 0
    one, two = lab.report("a.json")["functions"][0], lab.report()["functions"][0]
    for key, column in (("patterns", "calls"), ("labels", "syscall_count"), ("stacks", "count"), ("commands", "calls")):
        assert [2 * row[column] for row in one[key]] == [row[column] for row in two[key]] != []
    assert [row["run"] for row in two["threads"]] == [0, 1]


def test_different_syscall_sets_are_not_merged(tmp_path):
    for name, selection in (("a", "read,write"), ("b", "trace=write,read"), ("c", "read")):
        make_report([({"read": 1}, 1)], syscalls=selection).save(tmp_path / name)
    assert c2sys.load(tmp_path / "a", tmp_path / "b")["f"].calls == 2
    with pytest.raises(c2sys.ReportError, match=r"merge .*/c: .* same -e"):
        c2sys.load(tmp_path / "a", tmp_path / "c")


def test_merging_does_not_hold_the_reports():
    def peak(count):
        tracemalloc.start()
        assert c2sys.load(*[SAVED] * count)["maintain"].calls == 12 * count
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(1)  # The first load imports what it needs.
    assert peak(40) - peak(10) < 30 * SAVED.stat().st_size / 2


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def test_the_first_format_opens_whole_and_newer_keys_are_null():
    assert without_nulls(checked(c2sys.load(SAVED).to_json())) == without_nulls(checked(json.loads(SAVED.read_text())))


def _mangle(value):
    if isinstance(value, dict):
        return {key: _mangle(value[key]) for key in reversed(value)} | ({"x-note": [1]} if "calls" in value else {})
    return [*map(_mangle, value)] if isinstance(value, list) else float(value) if type(value) is int else value


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_report_saved_another_way_loads_the_same(tmp_path, encoding):
    text = json.dumps(_mangle(json.loads(SAVED.read_text())), indent="\t").replace("\n", "\r\n")
    (tmp_path / "edited").write_bytes(text.encode(encoding))
    assert c2sys.load(tmp_path / "edited") == c2sys.load(SAVED)
    assert str(c2sys.load(tmp_path / "edited")) == str(c2sys.load(SAVED))


def _edited(path, value):
    document = place = json.loads(SAVED.read_text())
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = value
    return json.dumps(document).encode()


def _bomb():
    payload = zlib.compress(struct.pack(">IIIIQQd", 0x1C849313, 0, 0, 3, 1, 2**40, 1) + bytes(50 << 20))
    return base64.b64encode(struct.pack(">II", 0x1C849314, len(payload)) + payload).decode()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: b"", "is empty"),
        (lambda: SAVED.read_bytes()[:900], "cut short"),
        (lambda: b"maintain: 12 calls", "not JSON"),
        (lambda: b"\x7fELF\xff\xfe\xfd", "not UTF-8"),
        (lambda: b'{"traceEvents": []}', "not a c2sys report"),
        (lambda: b"[" * 100_000, "nested deeper"),
        (lambda: _edited(["schema"], "c2sys/2"), "upgrade c2sys"),
        (lambda: _edited(["functions", 0, "calls"], 13), "contradicts itself"),
        (lambda: _edited(["functions", 0, "calls"], "12"), "functions[0].calls is not a whole number"),
        (lambda: _edited(["functions", 0, "syscalls", "fcntl", "max_per_call"], 1), "contradicts itself"),
        (lambda: _edited(["functions", 0, "syscalls_per_call", "max"], 3), "contradicts itself"),
        (lambda: _edited(["functions", 0, "latency_ns", "hdr"], "HIST!"), "not an HdrHistogram"),
        (lambda: _edited(["functions", 0, "latency_ns", "hdr"], _bomb()), "expands past the limit"),
    ],
)
def test_a_bad_file_gets_one_line(lab, content, cause):
    (lab.folder / "bad.json").write_bytes(content())
    (lab.folder / "kept.json").write_text("precious")
    assert_refused(lab.c2sys("--json", "kept.json", "--load", SAVED, "bad.json"), "bad.json", cause)
    assert (lab.folder / "kept.json").read_text() == "precious"


def test_a_huge_file_is_refused_unread(lab):
    with open(lab.folder / "huge", "wb") as file:
        os.ftruncate(file.fileno(), SIZE_LIMIT + 1)
    assert_refused(lab.c2sys("--load", "huge"), "over the limit")


@given(st.data())
def test_any_damage_is_refused_or_harmless(data):
    document = place = json.loads(SAVED.read_text())
    while True:
        key = data.draw(st.sampled_from(list(place) if isinstance(place, dict) else range(len(place))))
        if not place[key] or not isinstance(place[key], dict | list) or not data.draw(st.integers(0, 9)):
            break
        place = place[key]
    place[key] = data.draw(st.sampled_from([None, 0, -1, 1.5, 2**70, True, "", "\ud800", [], {}, [[]], math.nan]))
    try:
        report = decoder(c2sys.Report)(document)
        verify(report)
    except Malformed as error:
        assert "\n" not in str(error)
    else:
        assert summary.render(report).encode() or not report.functions


def test_a_merge_past_the_cap_keeps_the_commonest_rows_in_any_order():
    rare = make_report([({"read": count}, 1) for count in range(1, CAPS["patterns"] + 1)])
    common = make_report([({"write": 1}, 1)] * 3)
    reports = (merged([rare, common]), merged([common, rare]))
    first, second = (checked(report.to_json())["functions"][0]["patterns"] for report in reports)
    assert first == second
    assert first[0] == {"calls": 3, "syscalls": {"write": 1}}


@pytest.mark.parametrize(
    ("filling", "times", "memory", "cause"),
    [(b"[],", 60_000_000, 1500 << 20, "past the limit"), (b"{},", 9_000_000, 400 << 20, "memory ran out")],
)
def test_a_report_that_would_fill_the_memory_gets_one_line(lab, filling, times, memory, cause):
    path = lab.folder / "dense.json"
    lab.callback(path.unlink)
    path.write_bytes(b'{"schema": "c2sys/1", "runs": [' + filling * times + b"[]]}")
    assert_refused(lab.c2sys("--load", path, prefix=["prlimit", f"--as={memory}"]), "dense.json", cause)
