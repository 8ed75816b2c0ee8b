"""A syscall's arguments as typed records: paths, descriptors, sizes and the start of what is written."""

import enum
import os
import re
import socket
from functools import cache
from typing import NamedTuple

from c2sys.base.text import from_system
from c2sys.base.words import signed
from c2sys.linux.memory import Memory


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


def capture(name: str, arguments: tuple[int, ...], tid: int, memory: Memory) -> tuple[Argument, ...]:
    """Read what the registers of a thread that is entering this syscall mean and point to."""
    found = [_read(kind, value, tid, memory) for kind, value in zip(_signature(name), arguments, strict=False)]
    if name in _WRITERS:
        data = memory.read(arguments[1], min(arguments[2], _LONGEST_DATA))
        if data or not arguments[2]:
            found[1] = Data(data, arguments[2] > len(data))
    elif name in ("open", "openat") and not _creates(arguments[len(found) - 2]):
        found.pop()  # The mode is whatever the register held.
    elif name in ("connect", "bind"):
        found[1] = _socket_address(memory.read(arguments[1], arguments[2] & 0xFF)) or found[1]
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


def _read(kind: Type, value: int, tid: int, memory: Memory) -> Argument:
    match kind:
        case Type.DESCRIPTOR:
            return _descriptor(tid, signed(value, 32))
        case Type.STRING | Type.DATA:
            text = memory.string(value, _LONGEST_PATH)
            record = Text if kind is Type.STRING else Data
            return Number(value, 16) if text is None else record(text, len(text) == _LONGEST_PATH)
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


def _descriptor(tid: int, number: int) -> Descriptor:
    try:
        return Descriptor(number, from_system(os.readlink(f"/proc/{tid}/fd/{number}")) if number >= 0 else None)
    except OSError:
        return Descriptor(number, None)


def _socket_address(raw: bytes) -> Argument | None:
    family, port = int.from_bytes(raw[:2], "little"), int.from_bytes(raw[2:4], "big")
    if family == socket.AF_UNIX:
        return Text(raw[2:3].replace(b"\0", b"@") + raw[3:].partition(b"\0")[0], False)
    if family == socket.AF_INET and len(raw) >= 8:
        return InternetAddress(raw[4:8], port)
    if family == socket.AF_INET6 and len(raw) >= 24:
        return InternetAddress(raw[8:24], port)
    return None
