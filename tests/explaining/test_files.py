"""What the syscalls did: errors by name, bytes, the table by file, and findings."""

import re

import pytest
from support import ROOT, assert_refused, totals, unwrapped

import c2sys

pytestmark = pytest.mark.explains


@pytest.fixture
def wasteful(lab):
    lab.compile("wasteful.c", "-O2 -g")
    return lab


def by_path(lab, entry):
    return {row["path"].removeprefix(f"{lab.folder.resolve()}/"): row for row in entry["files"]}


def findings(entry):
    return {(row["kind"], row["path"].rpartition("/")[2]): row["count"] for row in entry["findings"]}


def test_errors_have_names_and_transfers_have_sizes(each_lab):
    each_lab.compile("wasteful.c", "-O2 -g")
    function = each_lab.function("target")
    assert totals(function, "errnos") == {"openat": {"ENOENT": 15}, "read": {"EBADF": 5, "EISDIR": 5}}
    assert totals(function, "bytes") == {"write": 200, "read": 1260, "sendfile": 1280}
    assert re.search(r"(?m)^  read .* 1260 B  EBADF 5, EISDIR 5$", each_lab.text)


def test_the_table_by_file(wasteful):
    rows = by_path(wasteful, wasteful.function("--files", "target"))
    assert rows.keys() == {"missing.conf", "folder/\x1b[2J\\xff", "out.log", "folder", "input", "copy", "data"}
    assert (rows["missing.conf"]["syscalls"], rows["missing.conf"]["errnos"]) == ({"openat": 10}, {"ENOENT": 10})
    assert rows["input"]["syscalls"] == {"read": 20, "openat": 5, "close": 5}
    assert sum(rows["out.log"]["syscalls"].values()) == 130
    moved = {path: (row["bytes_read"], row["bytes_written"]) for path, row in rows.items()}
    assert {path: each for path, each in moved.items() if any(each)} == {
        "out.log": (0, 200),
        "input": (1260, 0),
        "data": (1280, 0),
        "copy": (0, 1280),
    }
    assert "\x1b" not in wasteful.text and "/\\x1b[2J\\xff" in wasteful.text


def test_findings_name_the_waste_and_nothing_else(wasteful):
    function = wasteful.function("--files", "target")
    assert findings(function) == {
        ("small-writes", "out.log"): 100,
        ("small-reads", "input"): 20,
        ("repeated", "out.log"): 15,
        ("failed-lookups", "missing.conf"): 10,
    }
    causes = {row["kind"]: row["frames"][:2] for row in function["findings"]}
    assert causes["failed-lookups"] == ["target", "find_settings"] and causes["repeated"][1] == "check_rotation"
    assert re.search(
        r"100 writes to /.*/out.log carried 2 bytes each, from target > log_line > write\n", unwrapped(wasteful.text)
    )


def test_files_and_findings_merge_unless_a_run_lacks_them(wasteful):
    one = wasteful.function("--files", "target")
    saved = (wasteful.folder / "report.json").rename(wasteful.folder / "files.json")
    assert wasteful.c2sys("--json", "report.json", "--load", saved, saved).returncode == 0
    two = wasteful.report()["functions"][0]
    assert findings(two) == {key: 2 * count for key, count in findings(one).items()}
    assert by_path(wasteful, two)["out.log"]["bytes_written"] == 400
    wasteful.function("target")
    mixed = c2sys.load(saved, wasteful.folder / "report.json")["target"]
    assert (mixed.files, mixed.findings, mixed.syscalls["write"].bytes) == (None, None, 400)


def test_what_an_older_report_lacks_is_null_after_a_merge(lab):
    lab.compile("mail_queue.c", "-O2 -g")
    old = ROOT / "tests/saved/c2sys-1.json"
    lab.trace("--label", c2sys.load(old).runs[0].options.label, "maintain")
    for paths in ((old, lab.folder / "report.json"), (lab.folder / "report.json", old)):
        merged = c2sys.load(*paths)["maintain"]
        assert {(row.errnos, row.bytes) for row in merged.syscalls.values()} == {(None, None)}
        assert {(row.syscalls, row.latency_ns) for row in merged.labels} == {(None, None)}


def test_only_failed_syscalls_are_shown(wasteful):
    wasteful.trace("-Z", "target", "log_line")
    shown = re.findall(r"(?m)^  \w+\(.*\) = (\S+ \S*)", unwrapped(wasteful.text))
    assert sorted(set(shown)) == ["-1 EBADF", "-1 EISDIR", "-1 ENOENT"] and len(shown) == 25
    assert "log_line induced" not in wasteful.text and "more\n" not in wasteful.text


def test_an_engine_that_cannot_read_paths_says_so(lab):
    assert_refused(lab.c2sys("--engine", "bpf", "--files", "main", "--", "true"), "honour --files", "drop --engine")
