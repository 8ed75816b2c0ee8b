"""An output changes the contents of its file and nothing else, or is refused before the command runs."""

import json
import os
import socket
import struct

import pytest
from support import NO_PRIVILEGES, PATIENCE, ROOT, assert_refused, need, root_only

import c2sys

SAVED = ROOT / "tests/saved/c2sys-1.json"
NOBODY = 65534
# Longer than any report here, so that a file which is not cut to size shows it.
OLD = "old\n" * 50_000
# One option for each way of writing: whole, in pieces, and as text. Each has something that only it writes.
MARKS = {"--json": '"c2sys/1"', "--timeline": '"traceEvents"', "-o": "libc:exit: 1 call"}
each_way = pytest.mark.parametrize("option", MARKS)


def export(lab, *arguments, **options):
    return lab.c2sys("-q", *arguments, "libc:exit", "--", "touch", "ran", **options)


def assert_written(result, option, path):
    assert result.returncode == 0, result.stderr
    assert MARKS[option] in path.read_text() and "old\n" not in path.read_text()
    assert not list(path.parent.glob(".c2sys-*"))


def old_file(path):
    path.parent.mkdir(exist_ok=True)
    path.write_text(OLD)
    return path


def after_mounting(lab, script):
    """A prefix that runs a command after the script, in a mount namespace of its own."""
    need("unshare", "mount")
    if lab.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("this user may not make a mount namespace")
    return ["unshare", "--mount", "sh", "-ec", f'{script}; exec "$@"', "sh"]


def acl_for(user):
    """The kernel's form of u::rw, u:USER:r, g::-, m::r, o::-."""
    entries = [(1, 6, -1), (2, 4, user), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def set_attribute(path, name, value):
    try:
        os.setxattr(path, name, value)
    except OSError as error:
        pytest.skip(f"this file system takes no {name}: {error.strerror}")


def attributes(path):
    status = path.stat()
    return status.st_uid, status.st_gid, status.st_mode, {name: os.getxattr(path, name) for name in os.listxattr(path)}


@each_way
@pytest.mark.parametrize(
    ("target", "path"),
    [("private/file", "shared/link"), ("private/new", "shared/link"), ("private", "shared/link/file")],
)
def test_a_link_that_the_kernel_refuses_is_not_followed(lab, option, target, path):
    precious = old_file(lab.folder / "private/file")
    script = f"mkdir shared; mount -t tmpfs -o nosymfollow none shared; ln -s ../{target} shared/link"
    assert_refused(export(lab, option, path, prefix=after_mounting(lab, script)), f"cannot write {path}", "link")
    assert (os.listdir(precious.parent), precious.read_text()) == (["file"], OLD)
    assert not (lab.folder / "ran").exists()


def test_nor_is_one_that_appears_during_the_run(lab):
    precious = old_file(lab.folder / "precious")
    prefix = after_mounting(lab, "mkdir shared; mount -t tmpfs -o nosymfollow none shared")
    command = ["ln", "-s", "../precious", "shared/link"]
    result = lab.c2sys("-o", "text", "--json", "shared/link", "libc:exit", "--", *command, prefix=prefix)
    assert_refused(result, "cannot write shared/link")
    assert precious.read_text() == OLD


@each_way
def test_a_dangling_link_gets_its_file_only_from_a_run(lab, option):
    (lab.folder / "link").symlink_to("real")
    assert_refused(export(lab, option, "link", "--baseline", "missing.json"), "missing.json")
    assert os.listdir(lab.folder) == ["link"]
    assert_written(export(lab, option, "link"), option, lab.folder / "real")
    assert (lab.folder / "link").is_symlink()


@each_way
def test_a_hard_link_sees_the_new_contents(lab, option):
    os.link(old_file(lab.folder / "other"), lab.folder / "out")
    assert_written(export(lab, option, "out"), option, lab.folder / "other")


def test_a_hard_link_to_an_input_is_that_input(lab):
    (lab.folder / "saved").write_bytes(SAVED.read_bytes())
    os.link(lab.folder / "saved", lab.folder / "out")
    assert_refused(lab.c2sys("--html", "out", "--load", "saved"), "would write over")


@each_way
def test_a_file_that_is_a_mount_point_is_written(lab, option):
    outside = old_file(lab.folder / "outside")
    prefix = after_mounting(lab, "touch inside; mount --bind outside inside")
    assert_written(export(lab, option, "inside", prefix=prefix), option, outside)


def test_a_read_only_mount_point_is_refused_in_time(lab):
    prefix = after_mounting(lab, "touch inside outside; mount --bind -o ro outside inside")
    assert_refused(export(lab, "--json", "inside", prefix=prefix), "cannot write inside: Read-only")
    assert not (lab.folder / "ran").exists()


@pytest.mark.parametrize("path", ["full/new", "full/filler"])
def test_a_full_disk_is_refused_in_time(lab, path):
    prefix = after_mounting(lab, "mkdir full; mount -t tmpfs -o size=1 none full; echo >full/filler")
    assert_refused(export(lab, "--json", path, prefix=prefix), f"cannot write {path}: No space")
    assert not (lab.folder / "ran").exists()


@each_way
def test_a_file_in_a_closed_folder_is_written(lab, option):
    path = old_file(lab.folder / "closed/out")
    path.parent.chmod(0o555)
    assert_written(export(lab, option, path, prefix=NO_PRIVILEGES), option, path)


@root_only
@pytest.mark.parametrize(("prefix", "is_atomic"), [([], True), (NO_PRIVILEGES, False)], ids=["root", "user"])
def test_a_file_stays_with_its_owner(lab, prefix, is_atomic):
    path = old_file(lab.folder / "out")
    os.chown(path, NOBODY, NOBODY - 1)
    path.chmod(0o646)
    before = attributes(path)
    with path.open() as reader:
        assert_written(export(lab, "--json", "out", prefix=prefix), "--json", path)
        assert (attributes(path), reader.read() == OLD) == (before, is_atomic)


@pytest.mark.parametrize("has_acl", [True, False])
def test_a_file_keeps_its_own_acl_and_attributes_and_is_still_replaced_atomically(lab, has_acl):
    path = old_file(lab.folder / "out")
    set_attribute(path, "user.origin", b"nightly")
    if has_acl:
        set_attribute(path, "system.posix_acl_access", acl_for(NOBODY))
    set_attribute(lab.folder, "system.posix_acl_default", acl_for(NOBODY - 1))
    before = attributes(path)
    with path.open() as reader:
        c2sys.load(SAVED).save(path)
        assert reader.read() == OLD
    assert (attributes(path), c2sys.load(path)) == (before, c2sys.load(SAVED))


@pytest.mark.parametrize("old", ["short", OLD], ids=["growing", "shrinking"])
def test_a_write_in_place_that_does_not_fit_costs_nothing(lab, old):
    need("prlimit")
    (lab.folder / "out").write_text(old)
    os.link(lab.folder / "out", lab.folder / "other")
    result = lab.c2sys("--json", "out", "--load", SAVED, prefix=["prlimit", "--fsize=100"])
    assert_refused(result, "cannot write out: File too large")
    assert (lab.folder / "out").read_text() == old


@each_way
def test_a_fifo_gets_all_of_it(lab, option):
    os.mkfifo(lab.folder / "fifo")
    reader = lab.spawn(["cat", "fifo"])
    assert export(lab, option, "fifo").returncode == 0
    assert MARKS[option] in reader.communicate(timeout=PATIENCE)[0].decode()


def test_a_socket_is_refused_in_time(lab, monkeypatch):
    monkeypatch.chdir(lab.folder)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
        assert_refused(export(lab, "--json", "socket"), "cannot write socket")
    assert os.listdir(lab.folder) == ["socket"]


@pytest.mark.parametrize("path", ["/dev/stdout", "/dev/fd/1", "link"])
def test_every_name_of_stdout_adds_to_it(lab, path):
    (lab.folder / "link").symlink_to("/dev/stdout")
    around = ["sh", "-c", '{ echo before; "$@"; echo after; } >log', "sh"]
    lab.c2sys("--json", path, "libc:exit", "--", "echo", "noise", prefix=around)
    first, *report, last = (lab.folder / "log").read_text().splitlines()
    assert (first, json.loads("".join(report))["schema"], last) == ("before", "c2sys/1", "after")


def test_a_timeline_outlives_a_command_that_remakes_its_folder(lab):
    (lab.folder / "build").mkdir()
    script = "echo $PPID; rm -r build; mkdir build"
    result = lab.c2sys("--timeline", "build/out", "libc:write", "--", "sh", "-c", script)
    assert_written(result, "--timeline", lab.folder / "build/out")


def test_a_path_means_what_it_did_when_tracing_began(lab, monkeypatch):
    monkeypatch.chdir(lab.folder)
    os.mkdir("elsewhere")
    with c2sys.block(json="report.json"):
        os.chdir("elsewhere")
    assert lab.report()["functions"][0]["syscalls"].keys() == {"chdir"}
