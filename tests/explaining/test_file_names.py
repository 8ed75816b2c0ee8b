"""Which file a syscall is counted under, where that is easy to get wrong; sockets; and -P."""

import re

import pytest
from support import MACHINE, assert_refused, root_only, totals

from c2sys.syscalls.sockets import MOST_NAMED

pytestmark = pytest.mark.explains

DUP2 = "dup2" if MACHINE == "x86_64" else "dup3"


def files_of(lab, case, *options):
    """Return the rows by their paths from the lab's folder."""
    lab.compile("file_names.c")
    rows = lab.function("--files", *options, "target", command=["./prog", case])["files"]
    return {row["path"].removeprefix(f"{lab.folder.resolve()}/"): row for row in rows}


def written(rows):
    return {path: row["bytes_written"] for path, row in rows.items() if row["bytes_written"]}


def test_a_path_through_a_link_is_not_shortened(lab):
    rows = files_of(lab, "through_link")
    assert written(rows) == {"deep/x": 1} and rows["deep/x"]["syscalls"] == {"openat": 1, "write": 1}
    assert {"link/../missing", f"{lab.folder.resolve().parent}/elsewhere"} <= rows.keys()
    assert not {"x", "missing"} & rows.keys()


def test_a_descriptor_has_the_name_of_its_present_file(lab):
    assert written(files_of(lab, "reused")) == {"a": 1, "b": 2, "c": 3, "d": 4, "e": 5}


def test_another_process_may_replace_a_descriptor(lab):
    assert written(files_of(lab, "shared")) == {"ours": 1, "theirs": 2}


def test_renames_links_and_folders_are_followed(lab):
    rows = files_of(lab, "moved")
    assert written(rows) == {"before": 1, "after": 6, "plain": 2, "folder/real": 8, "folder/inner": 1}
    assert rows["folder/missing"]["errnos"] == {"ENOENT": 1}


def test_a_peek_moves_nothing_and_a_splice_has_its_direction(lab):
    rows = files_of(lab, "transfers")
    moved = sorted((path[:4], row["bytes_read"], row["bytes_written"]) for path, row in rows.items())
    assert moved == [("pipe", 3, 7), ("sock", 0, 5), ("sock", 5, 0)]


@root_only
def test_paths_after_a_chroot_are_those_outside_it(lab):
    rows = files_of(lab, "jailed")
    assert rows.keys() == {"jail", "jail/inside", "jail/etc/passwd"} and written(rows) == {"jail/inside": 1}


@pytest.mark.parametrize(
    ("globs", "counts"),
    [(["b"], {"openat": 1, DUP2: 1, "write": 1, "close": 1}), (["./no*", "*/nothing"], {})],
    ids=["by path and descriptor", "none"],
)
def test_only_syscalls_on_matching_files_count(lab, globs, counts):
    lab.compile("file_names.c")
    options = [word for glob in globs for word in ("-P", glob)]
    function = lab.function(*options, "target", command=["./prog", "reused"])
    survey = lab.trace(*options, command=["./prog", "reused"])["survey"]
    assert totals(function) == totals(survey) == counts
    assert function["calls"] == 1 and lab.report()["runs"][0]["options"]["paths"] == globs


def test_an_empty_glob_is_refused(lab):
    assert_refused(lab.c2sys("-P", "", "main", "--", "true"), "-P needs a path")


@pytest.mark.parametrize("setting", [[], ["sandbox"]], ids=["free", "in a sandbox"])
def test_sockets_have_their_ends_and_add_up(lab, setting):
    lab.compile("connections.c")
    rows = lab.function("--files", "target", command=["./prog", "600", *setting])["files"]
    address = "127.0.0.1:" + re.search(r"port (\d+)", lab.text)[1]
    served, clients = ([row for row in rows if row[end] == address] for end in ("listener", "endpoint"))
    assert [sum(row["bytes_written"] for row in side) for side in (served, clients)] == [600 * 5, 600 * 3]
    assert len(rows) <= MOST_NAMED + 4 and all(row["path"] for row in rows)
    assert [row["bytes_read"] for row in rows if row["endpoint"] == "door"] == [5]
    assert re.search(rf"(?m)^  sockets at {address} +2400 ", lab.text)
    assert re.search(rf"(?m)^  sockets to {address} +2400 ", lab.text)


def test_a_socket_matches_by_its_address(lab):
    lab.compile("connections.c")
    function = lab.function("-P", "127.0.0.1:*", "-e", "read,write", "target", command=["./prog", "3"])
    assert totals(function) == {"read": 6, "write": 6}
