"""Which files a syscall is about, by their absolute paths.

Only /proc is asked. A look at the file itself could wait for ever, if the stopped thread is the one that serves it.
"""

import enum
import mmap
import os
import socket
from collections.abc import Iterator
from typing import NamedTuple

from c2sys.base.masking import without_url_secrets
from c2sys.base.text import decode
from c2sys.base.words import signed
from c2sys.linux.memory import Memory
from c2sys.syscalls.results import READS, WRITES

AT_FDCWD = -100
_USUAL_PATH, _LONGEST_PATH, _LONGEST_SOCKET_ADDRESS = 256, 4096, 110


class Role(enum.Enum):
    """What a syscall does with a file."""

    # By its name: it opens or examines it, or does anything else.
    LOOKED_UP = enum.auto()
    NAMED = enum.auto()
    # By a descriptor: it reads, writes, or does anything else.
    READ = enum.auto()
    WRITTEN = enum.auto()
    USED = enum.auto()


class Access(NamedTuple):
    """One file of one syscall."""

    path: str
    role: Role
    # What an open has opened, by the name that later reads and writes will find for it.
    opened: str = ""


OPENS = frozenset({"open", "openat", "openat2", "creat"})
_EXAMINES = frozenset(
    {"stat", "lstat", "newfstatat", "statx", "access", "faccessat", "faccessat2", "readlink", "readlinkat", "statfs"}
)
# A letter for each argument. p is a path, a is a folder's descriptor with a path after it, and s a socket's address.
# d is a descriptor, r one that is read, and w one that is written.
_SYSCALLS_BY_LAYOUT = {
    "p": """access acct chdir chmod chown chroot creat execve getxattr lchown lgetxattr listxattr llistxattr
        lremovexattr lsetxattr lstat mkdir mknod open readlink removexattr rmdir setxattr stat statfs swapoff swapon
        truncate umount2 unlink utime utimes""",
    "a": """execveat faccessat faccessat2 fchmodat fchmodat2 fchownat futimesat getxattrat listxattrat mkdirat mknodat
        name_to_handle_at newfstatat open_tree openat openat2 readlinkat removexattrat setxattrat statx unlinkat
        utimensat""",
    "d": """accept accept4 close dup dup2 dup3 epoll_pwait epoll_pwait2 epoll_wait fadvise64 fallocate fchdir fchmod
        fchown fcntl fdatasync fgetxattr flistxattr flock fremovexattr fsetxattr fstat fstatfs fsync ftruncate getdents
        getdents64 getpeername getsockname getsockopt io_uring_enter io_uring_register ioctl listen lseek mq_timedsend
        readahead recvmmsg sendmmsg setsockopt shutdown sync_file_range syncfs timerfd_gettime timerfd_settime""",
    "r": " ".join(READS),
    "w": " ".join(WRITES),
    "pp": "link rename",
    "a-a": "linkat renameat renameat2",
    "-p": "inotify_add_watch mount symlink",
    "-a": "symlinkat",
    "--d": "epoll_ctl",
    "----d": "mmap",
    "-s": "bind connect",
    "wr": "sendfile",
    "rw": "tee",
    "r-w": "copy_file_range splice",
}
_LAYOUTS = {name: layout for layout, names in _SYSCALLS_BY_LAYOUT.items() for name in names.split()}
_ROLES = {"d": Role.USED, "r": Role.READ, "w": Role.WRITTEN}


def is_about_files(name: str) -> bool:
    return name in _LAYOUTS


def accesses(name: str, arguments: tuple[int, ...], tid: int, memory: Memory) -> list[Access]:
    """The files of the syscall that a thread is entering. A bad pointer or descriptor names none."""
    if name == "mmap" and arguments[3] & mmap.MAP_ANONYMOUS:
        return []
    return [access for access in _accesses(name, arguments, tid, memory) if access.path]


def _accesses(name: str, arguments: tuple[int, ...], tid: int, memory: Memory) -> Iterator[Access]:
    by_name = Role.LOOKED_UP if name in OPENS or name in _EXAMINES else Role.NAMED
    for index, letter in enumerate(_LAYOUTS.get(name, "")):
        value = arguments[index]
        if letter in _ROLES:
            yield Access(descriptor_path(tid, value), _ROLES[letter])
        elif letter == "p":
            yield Access(_absolute(_path_at(value, memory), tid, AT_FDCWD), by_name)
        elif letter == "a" and (path := _path_at(arguments[index + 1], memory)):
            yield Access(_absolute(path, tid, signed(value, 32)), by_name)
        elif letter == "a":  # This is how the C library makes an fstat.
            yield Access(descriptor_path(tid, value), Role.USED)
        elif letter == "s" and (path := _socket_path(value, arguments[index + 1], memory)):
            yield Access(_absolute(path, tid, AT_FDCWD), by_name)
        elif letter == "s":
            yield Access(descriptor_path(tid, arguments[0]), Role.USED)


def descriptor_path(tid: int, descriptor: int) -> str:
    """The path of a descriptor, which is empty if it is not open. A file that has been deleted keeps its name."""
    return _link(f"/proc/{tid}/fd/{signed(descriptor, 32)}").removesuffix(" (deleted)")


def _link(path: str) -> str:
    try:
        return decode(os.readlink(path.encode()))
    except OSError:
        return ""


def _path_at(address: int, memory: Memory) -> str:
    raw = memory.string(address, _USUAL_PATH) or b""
    return decode(memory.string(address, _LONGEST_PATH) or b"" if len(raw) == _USUAL_PATH else raw)


def _socket_path(address: int, size: int, memory: Memory) -> str:
    raw = memory.read(address, min(size & 0xFFFF, _LONGEST_SOCKET_ADDRESS))
    return decode(raw[2:].partition(b"\0")[0]) if int.from_bytes(raw[:2], "little") == socket.AF_UNIX else ""


def _absolute(path: str, tid: int, folder: int) -> str:
    if path and not path.startswith("/"):
        start = _link(f"/proc/{tid}/cwd") if folder == AT_FDCWD else descriptor_path(tid, folder)
        path = f"{start}/{path}" if start.startswith("/") else ""
    return path and os.path.normpath("/" + without_url_secrets(path).lstrip("/"))
