"""Trees that are deep, wide, or never twice the same."""

import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from c2sys.engines.frames import UNFOLDED_FRAMES
from c2sys.output import call_tree, pruning
from c2sys.output.tables import table
from c2sys.report.model import StackRow

pytestmark = pytest.mark.explains


@pytest.mark.parametrize("flags", ["-O2", "-O0"])
def test_no_path_is_taken_for_the_one_before_it(lab, flags):
    lab.compile("wandering.c", flags)
    stacks = lab.function("-e", "getppid", "--tree", "target")["stacks"]
    assert {"".join(row["frames"][1:-1]): row["count"] for row in stacks} == Counter(lab.run(["./prog"]).stdout.split())


@pytest.mark.parametrize("flags", ["-O2 -g", "-O0"])
def test_a_deeper_recursion_makes_no_larger_a_report(lab, flags):
    lab.compile("deep_recursion.c", flags)
    shallow, deep = (lab.function("--tree", "target", command=["./prog", depth]) for depth in ("200", "5000"))
    assert deep["syscall_count"] == 5002
    assert {tuple(row["frames"]) for row in deep["stacks"]} == {tuple(row["frames"]) for row in shallow["stacks"]}
    (last,) = [row["frames"] for row in deep["stacks"] if "bottom" in row["frames"]]
    assert last[UNFOLDED_FRAMES:] == ["[recursion]", "even", "bottom", "syscall"]


def rendered(paths):
    return pruning.render(call_tree.build(StackRow(frames, "read", count, 1) for frames, count in paths), 30)


def test_a_heavy_branch_outlasts_many_light_ones_and_a_long_one():
    paths = [(["top", "startup", f"leaf{number}"], 1) for number in range(600)]
    paths += [(["top", *(f"link{number}" for number in range(100))], 550), (["top", "commit"], 500)]
    text = "\n".join(rendered(paths))
    assert re.search(r"500 .* commit -> read 500", text) and re.search(r"550 .* link99 -> read 550", text)
    (left_out,) = re.findall(r"(?m)^ +(\d+) .* \.\.\. leaf\d+ and (\d+) others", text)
    assert int(left_out[0]) == int(left_out[1]) + 1 == 600 - len(re.findall(r"leaf\d+ ->", text))


@given(st.lists(st.tuples(st.lists(st.sampled_from("abcdefgh"), min_size=1, unique=True), st.integers(1, 999))))
def test_a_tree_fits_and_its_top_rows_sum_to_the_total(paths):
    lines = rendered(paths)
    assert len(lines) <= 32
    column = lines[0].index("function")
    assert sum(int(line.split()[0]) for line in lines[1:] if re.match(r" +\d", line) and line[column] != " ") == sum(
        count for _, count in paths
    )


def test_long_and_wide_names_keep_the_columns():
    _, plain, long, wide = table(("name", "calls"), [("a", 1), ("start" + "x" * 300 + "end", 2), ("表" * 5, 3)])
    assert len(plain) == len(long) == len(wide) + 5 < 80
    assert re.match(r"  startx+\.\.\.x+end ", long)
