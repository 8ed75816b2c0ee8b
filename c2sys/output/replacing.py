"""Giving a regular file new contents, and changing nothing else about it.

A finished copy is renamed over the file, so that a reader never sees half of it. Where a copy cannot stand in for the
file, because of a hard link, a mount, its owner or its folder, the file is overwritten in place.
"""

import errno
import os
import posix
import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from c2sys.linux import procfs

# These belong to the old contents, and a write would drop or renew them too.
_ABOUT_CONTENTS = frozenset({"security.capability", "security.evm", "security.ima"})


class _Place(NamedTuple):
    """Where a path leads: the open folder if it can be reached, the name in it, and the open file if there is one."""

    folder: int | None
    name: str
    file: int | None


class _TemporaryFile(NamedTuple):
    """A new file beside the place, which is to be renamed over it."""

    name: str
    file: int


def check_writable(path: str) -> None:
    """Raise the OSError that `replace` would, as far as that can be known, and leave everything as it is."""
    with ExitStack() as cleanup:
        place = _find(path, cleanup)
        # A file that could be opened can at least be overwritten, so it needs no trial of a temporary file.
        disk = os.fstatvfs(_new_temporary(place, cleanup).file if place.file is None else place.file)
    # Root may use the reserved blocks. A file system with no limit says that it has no blocks at all.
    if disk.f_blocks and not (disk.f_bfree if os.geteuid() == 0 else disk.f_bavail):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def replace(path: str, contents: memoryview) -> None:
    """Make the file hold these contents. If there is no room for them, it keeps its old ones."""
    with ExitStack() as cleanup:
        place = _find(path, cleanup)
        if temporary := _replacement(place, cleanup):
            _write_at(temporary.file, contents, 0)
            os.fsync(temporary.file)
            with _unless_there_is_a_file(place):
                os.replace(temporary.name, place.name, src_dir_fd=place.folder, dst_dir_fd=place.folder)
                return
        assert place.file is not None
        _overwrite(place.file, contents)


def _find(path: str, cleanup: ExitStack) -> _Place:
    """Open the path as a shell's `>` would, so that the kernel decides which links and files may be used.

    realpath reads a link that the kernel would refuse to follow, and fs.protected_regular applies only with O_CREAT.
    """
    try:
        is_link = stat.S_ISLNK(os.lstat(path).st_mode)
    except FileNotFoundError:
        return _Place(_open_folder(path, cleanup), os.path.basename(path), None)
    is_dangling = is_link and not os.path.exists(path)
    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK | os.O_NOCTTY, 0o666)
    cleanup.callback(posix.close, file)
    place = _place_of(file, os.path.realpath(path) if is_link else path, cleanup)
    if is_dangling and place.folder is not None:
        os.unlink(place.name, dir_fd=place.folder)  # It was made only to learn where the link leads.
        return place._replace(file=None)
    return place


def _place_of(file: int, path: str, cleanup: ExitStack) -> _Place:
    """Trust the path only if it names the very file that the kernel opened."""
    name = os.path.basename(path)
    with suppress(OSError):
        folder = _open_folder(path, cleanup)
        if os.path.samestat(os.lstat(name, dir_fd=folder), os.fstat(file)):
            return _Place(folder, name, file)
    return _Place(None, name, file)


def _open_folder(path: str, cleanup: ExitStack) -> int:
    folder = os.open(os.path.dirname(path) or ".", os.O_PATH | os.O_DIRECTORY)
    cleanup.callback(posix.close, folder)
    return folder


@contextmanager
def _unless_there_is_a_file(place: _Place) -> Iterator[None]:
    """Let an error through only if there is no file to overwrite instead."""
    try:
        yield
    except OSError:
        if place.file is None:
            raise


def _replacement(place: _Place, cleanup: ExitStack) -> _TemporaryFile | None:
    """Make an empty temporary file that is like the file in all else, or return None if there can be none."""
    if not _may_be_renamed_over(place):
        return None
    with _unless_there_is_a_file(place):
        temporary = _new_temporary(place, cleanup)
        if place.file is not None:
            _copy_attributes(place.file, temporary.file)
        return temporary
    return None


def _may_be_renamed_over(place: _Place) -> bool:
    if place.file is None:
        return True
    status = os.fstat(place.file)
    is_plain = stat.S_ISREG(status.st_mode) and status.st_nlink == 1
    return is_plain and place.folder is not None and _mount(place.file) == _mount(place.folder)


def _mount(descriptor: int) -> list[bytes]:
    """st_dev cannot tell: a bind mount may share it with its folder, and a plain file on overlayfs may not."""
    return re.findall(rb"mnt_id:\s*(\d+)", procfs.read(f"/proc/self/fdinfo/{descriptor}"))


def _new_temporary(place: _Place, cleanup: ExitStack) -> _TemporaryFile:
    name = f".c2sys-{os.urandom(6).hex()}.tmp"
    # Whoever opened it before it had the file's permissions could read it afterwards.
    mode = 0o666 if place.file is None else 0o600
    file = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=place.folder)
    cleanup.callback(_remove_if_left, name, place.folder)
    cleanup.callback(posix.close, file)
    return _TemporaryFile(name, file)


def _remove_if_left(name: str, folder: int | None) -> None:
    with suppress(OSError):
        os.unlink(name, dir_fd=folder)


def _copy_attributes(file: int, temporary: int) -> None:
    """The owner comes last, since only the owner may change the rest."""
    wanted, made = os.fstat(file), os.fstat(temporary)
    if made.st_gid != wanted.st_gid:
        os.fchown(temporary, -1, wanted.st_gid)
    _copy_extended_attributes(file, temporary)
    os.fchmod(temporary, stat.S_IMODE(wanted.st_mode))
    if made.st_uid != wanted.st_uid:
        os.fchown(temporary, wanted.st_uid, -1)


def _copy_extended_attributes(file: int, temporary: int) -> None:
    """Copy the ACL, the security label and the like. A new file may inherit an ACL that the old one does not have."""
    wanted, inherited = _extended_attributes(file), _extended_attributes(temporary)
    for name in inherited.keys() - wanted.keys():
        os.removexattr(temporary, name)
    for name, value in wanted.items() - inherited.items():
        os.setxattr(temporary, name, value)


def _extended_attributes(file: int) -> dict[str, bytes]:
    try:
        return {name: os.getxattr(file, name) for name in os.listxattr(file) if name not in _ABOUT_CONTENTS}
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return {}


def _overwrite(file: int, contents: memoryview) -> None:
    """Write the end first, so that a full disk or a limit on size shows before the old contents are touched."""
    old_size = os.fstat(file).st_size
    split = min(old_size, max(len(contents) - 1, 0))
    try:
        _write_at(file, contents[split:], split)
    except OSError:
        os.ftruncate(file, old_size)
        raise
    _write_at(file, contents[:split], 0)
    os.ftruncate(file, len(contents))
    os.fsync(file)


def _write_at(file: int, data: memoryview, offset: int) -> None:
    written = 0
    while written < len(data):
        written += os.pwrite(file, data[written:], offset + written)
