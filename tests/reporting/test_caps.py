"""A capped list keeps its heaviest rows, whenever they came, and its totals."""

import re

from hypothesis import given
from hypothesis import strategies as st
from reports import make_report
from support import checked, unwrapped, warnings

import c2sys
from c2sys.labels.mask import Mask
from c2sys.report.sums import Cost, Costs
from c2sys.report.table import CAPS, ROOM


def counts(table):
    return {key: row.count for key, row in table.ranked()}


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(0, 20)), max_size=300))
def test_totals_are_exact_and_memory_is_bounded(additions):
    table = Costs(3, Cost)
    for key, count in additions:
        table.add(key, count)
        assert len(table.rows) <= 3 * ROOM
    assert sum(counts(table).values()) == sum(count for _, count in additions) and len(counts(table)) <= 4


def test_neither_an_early_heavy_row_nor_a_slowly_growing_one_is_lost_in_a_flood():
    table = Costs(5, Cost)
    table.add("early", 50)
    for number in range(6000):
        table.add(number, 3)
        if number >= 1000 and number % 2:
            table.add("slow", 1)
    assert counts(table)["early"] == 50 and counts(table)["slow"] > 2400


def test_the_label_that_makes_every_syscall_is_kept(each_lab):
    each_lab.compile("late_heavy_label.c")
    report = each_lab.trace("-q", "--label", "str(arg0)", "target", command=["./prog", "5000"])
    rows = {row["label"]: row for row in report["functions"][0]["labels"]}
    assert rows["insert 7 and 8"]["syscalls"] == {"fsync": 65} and warnings(report) == {"capped"}
    assert re.search(r"(?m)^  insert 7 and 8 +13 +65 .* fsync x65\b", each_lab.text)
    assert re.search(r"(?m)^  \(other\) +4981 +0 ", each_lab.text)


def test_masked_labels_share_a_row_with_its_own_latency(each_lab):
    each_lab.compile("late_heavy_label.c")
    options = ["--label", "arg1", "--label", "str(arg0)", "--label-mask", "[0-9]*"]
    report = each_lab.trace(*options, "target", command=["./prog", "1100"])
    rows = report["functions"][0]["labels"]
    assert [(row["label"], row["syscalls"], row["latency_ns"]["count"]) for row in rows] == [
        ("select ?", {}, 1100),
        ("insert ? and ?", {"fsync": 65}, 13),
    ]
    assert each_lab.text.count("target [insert ? and ?] induced") == 13
    assert warnings(report) == {"label"} and "--label 'arg1,str(arg0)'" in unwrapped(each_lab.text)


def test_a_rare_heavy_pattern_is_kept_and_shown(tmp_path):
    light = [({"read": 1 + number % 40, "write": 1 + number // 40}, 1) for number in range(CAPS["patterns"])] * 2
    make_report(light).save(tmp_path / "light")
    make_report([({"fsync": 900}, 1)]).save(tmp_path / "heavy")
    for report in (make_report([*light, ({"fsync": 900}, 1)]), c2sys.load(tmp_path / "light", tmp_path / "heavy")):
        assert {"calls": 1, "syscalls": {"fsync": 900}} in checked(report.to_json())["functions"][0]["patterns"]
        assert "1 call x 900: fsync 900" in str(report) and "calls: other patterns" in str(report)


def test_a_mask_that_backtracks_for_ever_is_given_up():
    mask, label = Mask(r"(a|aa|a?a)+\1{2}$|[0-9]"), "a" * 62 + "!1"
    assert mask.apply("b1") == "b?" and not mask.is_given_up
    assert mask.apply(label) == label and mask.is_given_up
