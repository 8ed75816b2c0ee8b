"""Which files a syscall is about, by their absolute paths.

Only /proc is asked. A look at the file itself could wait for ever, if the stopped thread is the one that serves it.
"""

import enum
import fnmatch
import mmap
import os
import re
import socket
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from c2sys.base.masking import without_url_secrets
from c2sys.base.text import decode
from c2sys.base.words import signed
from c2sys.linux.memory import Memory
from c2sys.syscalls.results import READS, WRITES

AT_FDCWD = -100
_USUAL_PATH, _LONGEST_PATH, _LONGEST_SOCKET_ADDRESS = 256, 4096, 110


class Role(enum.IntEnum):
    """What a syscall does with a file. It is `enum role` in the agent."""

    # By its name: it opens or examines it, or does anything else.
    LOOKED_UP = 1
    NAMED = 2
    # By a descriptor: it reads, writes, or does anything else.
    READ = 3
    WRITTEN = 4
    USED = 5


class File(NamedTuple):
    """A file by its absolute path, or a pipe or a socket as /proc names it."""

    path: str
    # For a socket: the address at its other end, and its own if it listens there or was accepted there.
    endpoint: str | None = None
    listener: str | None = None


class Access(NamedTuple):
    """One file of one syscall."""

    file: File
    role: Role
    # What an open has opened, by the name that later reads and writes will find for it.
    opened: File | None = None


OPENS = frozenset({"open", "openat", "openat2", "creat"})
_CHANGE_THEIR_SUBJECT = frozenset({"close", "chdir", "chroot", "execve", "execveat"})
_EXAMINES = frozenset(
    {"stat", "lstat", "newfstatat", "statx", "access", "faccessat", "faccessat2", "readlink", "readlinkat", "statfs"}
)
# A letter for each argument, which the agent reads too.
#   p  a path                  a  a folder's descriptor, with a path after it        P, A  the same, if it is looked up
#   d  a descriptor            r, w  one that is read, or written                    v  a pipe's end, which says which
#   s  the address to which the first argument is bound or connected, with its size after it
#   t  the same, for where a message is sent            h  a msghdr, which has such an address
#   f  flags that may make a read a peek                m  flags that may say that the descriptor is unused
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
    "r--f": "recv recvfrom",
    "r-f": "recvmsg",
    "w---t": "sendto",
    "wh": "sendmsg",
    "v": "vmsplice",
    "pp": "link rename",
    "a-a": "linkat renameat renameat2",
    "-p": "inotify_add_watch mount symlink",
    "-a": "symlinkat",
    "--d": "epoll_ctl",
    "---md": "mmap",
    "ds": "bind connect",
    "wr": "sendfile",
    "dw": "tee",
    "r-w": "copy_file_range splice",
}
LAYOUTS = {
    name: layout.upper() if name in OPENS or name in _EXAMINES else layout
    for layout, names in _SYSCALLS_BY_LAYOUT.items()
    for name in names.split()
}
_ROLES = {"d": Role.USED, "r": Role.READ, "w": Role.WRITTEN}


class Files(NamedTuple):
    """Finds the files of the syscall that a stopped thread is entering. A bad pointer or descriptor names none."""

    tid: int
    memory: Memory
    # Says what a descriptor is, given the address that it is about to be connected to, if any.
    describe: Callable[[int, bytes], File]

    def accesses(self, name: str, arguments: Sequence[int]) -> list[Access]:
        layout = LAYOUTS.get(name, "")
        if "m" in layout and arguments[layout.index("m")] & mmap.MAP_ANONYMOUS:
            return []
        found = [self._addressed(layout, arguments) or each for each in self._accesses(name, layout, arguments)]
        if "f" in layout and arguments[layout.index("f")] & socket.MSG_PEEK:
            found[0] = found[0]._replace(role=Role.USED)
        return [access for access in found if access.file.path]

    def subject(self, name: str, arguments: Sequence[int]) -> File | None:
        """Return the file of a syscall that has just ended."""
        return next((access.file for access in self._accesses("", subject_of(name), arguments)), None)

    def _accesses(self, name: str, layout: str, arguments: Sequence[int]) -> Iterator[Access]:
        peer = self._address(layout, arguments) if name == "connect" else b""
        for index, letter in enumerate(layout):
            number, by_name = signed(arguments[index], 32), Role.LOOKED_UP if letter.isupper() else Role.NAMED
            if letter in _ROLES:
                yield Access(self.describe(number, peer), _ROLES[letter])
            elif letter == "v":
                yield Access(self.describe(number, b""), Role.WRITTEN if is_writable(self.tid, number) else Role.READ)
            elif letter in "pP":
                yield Access(self._named(self._path_at(arguments[index]), AT_FDCWD), by_name)
            elif letter in "aA" and (path := self._path_at(arguments[index + 1])):
                yield Access(self._named(path, number), by_name)
            elif letter in "aA":  # This is how the C library makes an fstat.
                yield Access(self.describe(number, b""), Role.USED)

    def _addressed(self, layout: str, arguments: Sequence[int]) -> Access | None:
        """Return the unix socket that the syscall names by its path, which then stands for its descriptor."""
        address = self._address(layout, arguments)
        path = address[2:].partition(b"\0")[0] if int.from_bytes(address[:2], "little") == socket.AF_UNIX else b""
        return Access(self._named(path, AT_FDCWD), Role.NAMED if "s" in layout else Role.WRITTEN) if path else None

    def _address(self, layout: str, arguments: Sequence[int]) -> bytes:
        if layout[-1] not in "sth":
            return b""
        pointer, size = arguments[len(layout) - 1 : len(layout) + 1]
        if layout[-1] == "h":
            pointer, size = self.memory.word(pointer) or 0, self.memory.word(pointer + 8, 4) or 0
        return self.memory.read(pointer, min(size & 0xFFFF, _LONGEST_SOCKET_ADDRESS)) if pointer else b""

    def _path_at(self, address: int) -> bytes:
        raw = self.memory.string(address, _USUAL_PATH) or b""
        return self.memory.string(address, _LONGEST_PATH) or b"" if len(raw) == _USUAL_PATH else raw

    def _named(self, path: bytes, folder: int) -> File:
        root = link_text(read_link(self.tid, "root")) or "/"
        if path.startswith(b"/"):
            return joined(root, root, path)
        return joined(root, link_text(read_link(self.tid, "cwd" if folder == AT_FDCWD else f"fd/{folder}")), path)


def joined(root: str, start: str, path: bytes) -> File:
    """Follow a path from a folder, in a process that has this root. Neither of those two has a link in it.

    Any later name may be a link, so only a `..` before the first can be resolved without a look at the files.
    """
    if not (path and start.startswith("/")):
        return File("")
    names = [name for name in without_url_secrets(decode(path)).split("/") if name not in ("", ".")]
    while names[:1] == [".."]:
        del names[0]
        start = start if start == root else os.path.dirname(start)
    return File("/".join([start.rstrip("/"), *names]) or "/")


def descriptor_path(tid: int, descriptor: int) -> str:
    """The path of a descriptor, which is empty if it is not open."""
    return link_text(read_link(tid, f"fd/{signed(descriptor, 32)}"))


def read_link(tid: int, name: str) -> bytes:
    try:
        return os.readlink(f"/proc/{tid}/{name}".encode())
    except OSError:
        return b""


def link_text(raw: bytes) -> str:
    """A file that has been deleted keeps its name."""
    return decode(raw).removesuffix(" (deleted)")


def is_writable(tid: int, descriptor: int) -> bool:
    """The link in /proc has the mode with which the descriptor was opened."""
    try:
        return bool(os.lstat(f"/proc/{tid}/fd/{descriptor}").st_mode & 0o200)
    except OSError:
        return False


def subject_of(name: str) -> str:
    """Say how a syscall's first arguments name its file: as d, p or a, or not at all once the syscall is over."""
    letter = "-" if name in _CHANGE_THEIR_SUBJECT else LAYOUTS.get(name, "-")[0].lower()
    return "d" if letter in "drwv" else letter if letter in "pa" else ""


class PathFilter:
    """Says which files the globs of -P match. One that does not start with a slash may match just a path's end."""

    def __init__(self, globs: Sequence[str]) -> None:
        texts = [decode(os.fsencode(glob)) for glob in globs]
        texts += [f"*/{text}" for text in texts if not text.startswith("/")]
        # Brackets are a part of many names, such as socket:[81234] and [::1]:80.
        self._pattern = re.compile("|".join(fnmatch.translate(text.replace("[", "[[]")) for text in texts))

    def matches(self, file: File) -> bool:
        return any(self._pattern.match(name) for name in (file.path, file.listener or file.endpoint) if name)
