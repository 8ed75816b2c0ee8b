"""Stacks that pass through code that a JIT has made."""

from pathlib import Path

import pytest
from support import need, root_only, warnings

pytestmark = pytest.mark.explains

HOSTILE = "odd\x1b[2J;name"
NODE_SCRIPT = 'function save() { require("fs").fsyncSync(require("fs").openSync(__filename)); } save(); save();'


def test_a_tree_names_each_frame_as_the_map_then_did(lab):
    lab.compile("generated_callers.c", "-O1")
    function = lab.function("--tree", "main", "-e", "getppid", command=["./prog", "JS:~old", "JS:*old", HOSTILE])
    paths = {tuple(row["frames"]): row["count"] for row in function["stacks"]}
    assert paths == {("main", "target", "JS:old", "getppid"): 2, ("main", "target", HOSTILE, "getppid"): 1}
    assert "\x1b" not in lab.text and "odd\\x1b[2J;name" in lab.text


@root_only
def test_the_map_is_found_in_the_target_s_own_tmp_and_pid_namespace(lab):
    lab.compile("generated_callers.c", "-O1")
    inside = "mount -t tmpfs none /tmp && exec ./prog inside"
    report = lab.trace("-e", "getppid", command=["unshare", "--pid", "--fork", "--mount", "sh", "-c", inside])
    assert ["main", "target", "inside", "getppid"] in [row["frames"][-4:] for row in report["survey"]["stacks"]]


@pytest.mark.parametrize("has_map", [True, False])
def test_node(lab, has_map):
    need("node")
    (lab.folder / "app.js").write_text(NODE_SCRIPT)
    flags = ["--interpreted-frames-native-stack", *["--perf-basic-prof"] * has_map]
    result = lab.c2sys("--json", "report.json", "-e", "fsync", "--", "node", *flags, "app.js")
    report = lab.report()
    Path(f"/tmp/perf-{report['runs'][0]['pids'][0]}.map").unlink(missing_ok=True)
    (row,) = report["survey"]["stacks"]
    assert row["count"] == 2 and "__libc_start_main" in row["frames"]
    assert any("save " in name and "app.js:1" in name for name in row["frames"]) == has_map
    assert ("[jit]" in row["frames"]) == ("script-frames" in warnings(report)) == (not has_map)
    assert ("save" in result.stderr.partition("Call tree:")[2]) == has_map
