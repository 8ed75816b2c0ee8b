"""A syscall's arguments as typed records: paths, descriptors, sizes and the start of what is written."""

import enum
import os
import re
import socket
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from c2sys.base.words import signed
from c2sys.linux.memory import Memory
from c2sys.syscalls.files import descriptor_path


class Type(enum.Enum):
    """How to read an argument. The values are the letters of a signature."""

    DESCRIPTOR = "d"
    STRING = "s"
    DATA = "D"
    INT = "i"
    LONG = "n"
    FILE_MODE = "o"
    WORD = "x"
    FLAGS = "f"
    OPEN_FLAGS = "O"
    FCNTL_COMMAND = "C"
    ADDRESS_FAMILY = "A"
    SOCKET_TYPE = "T"


class Number(NamedTuple):
    """A count, a mode, an address or unnamed flags, with the base in which people write it."""

    value: int
    base: int


class Constant(NamedTuple):
    """A value whose bits have names, such as O_RDONLY."""

    value: int
    kind: Type


class Descriptor(NamedTuple):
    """A file descriptor, and what /proc said that it was, if it was open."""

    number: int
    path: str | None


class Text(NamedTuple):
    """A path or another name, such as a unix socket's."""

    raw: bytes
    is_cut: bool


class Data(NamedTuple):
    """The start of what the target hands to the kernel. It may be secret."""

    raw: bytes
    is_cut: bool


class InternetAddress(NamedTuple):
    """An IPv4 or IPv6 address, as its 4 or 16 bytes, and a port."""

    host: bytes
    port: int


Argument = Number | Constant | Descriptor | Text | Data | InternetAddress
# What an argument leads to: a descriptor's path, or memory. None if it leads nowhere.
Content = str | bytes | None

_LONGEST_PATH, _LONGEST_DATA = 256, 32
_INT_MASK, _MODE_MASK = 0xFFFFFFFF, 0o177777
_WRITERS = ("write", "pwrite64", "sendto")
# Where python-ptrace's table lacks a syscall, gives its 32-bit form, or says too little.
_SIGNATURES = {
    "bind": "dxi",
    "connect": "dxi",
    "fcntl": "dCx",
    "open": "sOo",
    "openat": "dsOo",
    "socket": "ATi",
    "clone": "xxxxx",
    "clone3": "xn",
    "close_range": "iix",
    "epoll_pwait2": "dxixxn",
    "faccessat2": "dsxx",
    "fchmodat2": "dsox",
    "getcwd": "xn",
    "getrandom": "xnx",
    "io_uring_enter": "diixxn",
    "io_uring_setup": "ix",
    "membarrier": "iii",
    "mmap": "xnxxdn",
    "newfstatat": "dsxx",
    "openat2": "dsxn",
    "pidfd_open": "ix",
    "pidfd_send_signal": "dixx",
    "pread64": "dxnn",
    "prlimit64": "iixx",
    "pwrite64": "dxnn",
    "rseq": "xixx",
    "rt_sigreturn": "",
    "statx": "dsxxx",
}


def prepare() -> None:
    """Load the prototypes now, which the first `capture` would otherwise do while a thread is stopped."""
    _signature("read")


@cache
def contents_wanted(name: str) -> str:
    """Return a letter for each argument, which says what it leads to. The agent reads these too.

    d is a descriptor, and s a string. b is data and a is a socket's address, each with its size after it.
    """
    letters = ["d" if kind is Type.DESCRIPTOR else "s" if kind.value in "sD" else "-" for kind in _signature(name)]
    if name in (*_WRITERS, "connect", "bind"):
        letters[1] = "b" if name in _WRITERS else "a"
    return "".join(letters)


def capture(name: str, values: Sequence[int], tid: int, memory: Memory) -> tuple[Argument, ...]:
    """Read what the registers of a thread that is entering this syscall mean and point to."""
    wanted = enumerate(contents_wanted(name))
    return decoded(name, values, [_content(letter, values[index:], tid, memory) for index, letter in wanted])


def _content(letter: str, values: Sequence[int], tid: int, memory: Memory) -> Content:
    if letter in "ba":
        return memory.read(values[0], min(values[1], _LONGEST_DATA) if letter == "b" else values[1] & 0xFF)
    if letter == "d":
        return descriptor_path(tid, values[0])
    return memory.string(values[0], _LONGEST_PATH) if letter == "s" else None


def decoded(name: str, values: Sequence[int], contents: Sequence[Content]) -> tuple[Argument, ...]:
    found = [_argument(*each) for each in zip(_signature(name), values, contents, strict=False)]
    second = contents[1] if len(contents) > 1 and isinstance(contents[1], bytes) else b""
    if name in _WRITERS and (second or not values[2]):
        found[1] = Data(second, values[2] > len(second))
    elif name in ("open", "openat") and not _creates(values[len(found) - 2]):
        found.pop()  # The mode is whatever the register held.
    elif name in ("connect", "bind"):
        found[1] = _socket_address(second) or found[1]
    return tuple(found)


def _creates(flags: int) -> bool:
    return bool(flags & os.O_CREAT) or flags & os.O_TMPFILE == os.O_TMPFILE


@cache
def _signature(name: str) -> tuple[Type, ...]:
    from ptrace.syscall.prototypes import SYSCALL_PROTOTYPES  # Here, for start-up time.

    if name in _SIGNATURES or name not in SYSCALL_PROTOTYPES:
        return tuple(map(Type, _SIGNATURES.get(name, "xxxxxx")))
    return tuple(_guess_type(declared, argument, name) for declared, argument in SYSCALL_PROTOTYPES[name][1])


def _guess_type(declared: str, argument: str, syscall: str) -> Type:
    """Go by the C type and the name that the prototype gives the argument."""
    if "*" in declared:
        if "char" in declared and re.search("uargs|cmdline|callout", argument):
            return Type.DATA
        is_text = declared.replace(" ", "") == "constchar*" or re.fullmatch(r"(file|path|old|new)(name)?", argument)
        return Type.STRING if is_text and "char" in declared and not re.search("buf|msg", argument) else Type.WORD
    if re.search(r"(^|[^n])fd$|^fd_|^fildes$", argument):
        return Type.DESCRIPTOR
    if argument == "mode" and not syscall.endswith(("access", "accessat", "fallocate")):
        return Type.FILE_MODE
    if re.search(r"flags|prot|addr|start|brk|mask", argument):
        return Type.WORD if "long" in declared else Type.FLAGS
    return Type.LONG if re.search(r"long|size_t|off|64", declared) else Type.INT


def _argument(kind: Type, value: int, content: Content) -> Argument:
    match kind:
        case Type.DESCRIPTOR:
            return Descriptor(signed(value, 32), content if content and isinstance(content, str) else None)
        case Type.STRING | Type.DATA:
            record = Text if kind is Type.STRING else Data
            return record(content, len(content) == _LONGEST_PATH) if isinstance(content, bytes) else Number(value, 16)
        case Type.INT:
            return Number(signed(value, 32), 10)
        case Type.LONG:
            return Number(signed(value), 10)
        case Type.FILE_MODE:
            return Number(value & _MODE_MASK, 8)
        case Type.WORD:
            return Number(value, 16)
        case Type.FLAGS:
            return Number(value & _INT_MASK, 16)
        case _:
            return Constant(value & _INT_MASK, kind)


def _socket_address(raw: bytes) -> Argument | None:
    family, port = int.from_bytes(raw[:2], "little"), int.from_bytes(raw[2:4], "big")
    if family == socket.AF_UNIX:
        return Text(raw[2:3].replace(b"\0", b"@") + raw[3:].partition(b"\0")[0], False)
    if family == socket.AF_INET and len(raw) >= 8:
        return InternetAddress(raw[4:8], port)
    if family == socket.AF_INET6 and len(raw) >= 24:
        return InternetAddress(raw[8:24], port)
    return None
