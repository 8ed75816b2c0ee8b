"""A syscall's arguments as text: paths, descriptors, sizes and the start of what is written."""

import fcntl
import os
import re
import socket
from functools import cache

from ptrace.syscall.prototypes import SYSCALL_PROTOTYPES

from c2sys.base.text import decode, from_system
from c2sys.base.words import signed
from c2sys.linux.memory import Memory

_LONGEST_PATH, _LONGEST_DATA = 256, 32
_AT_FDCWD = -100
_WRITERS = ("write", "pwrite64", "sendto")
_OPEN_FLAGS = (
    "CREAT",
    "EXCL",
    "NOCTTY",
    "TRUNC",
    "APPEND",
    "NONBLOCK",
    "SYNC",
    "DSYNC",
    "TMPFILE",
    "DIRECTORY",
    "DIRECT",
    "NOFOLLOW",
    "PATH",
    "CLOEXEC",
)
# For a kind of argument: the mask and the names of its choice, and the names of its flags.
_CONSTANTS = {
    "O": (
        3,
        {0: "O_RDONLY", 1: "O_WRONLY", 2: "O_RDWR"},
        {getattr(os, f"O_{name}"): f"O_{name}" for name in _OPEN_FLAGS},
    ),
    "C": (
        -1,
        {
            value: name.removesuffix("64")
            for name, value in vars(fcntl).items()
            if re.fullmatch(r"F_(OFD_)?(GET|SET|DUP)\w+", name)
        },
        {},
    ),
    "A": (-1, {int(family): family.name for family in socket.AddressFamily}, {}),
    "T": (
        15,
        {int(kind): kind.name for kind in socket.SocketKind},
        {int(flag): flag.name for flag in (socket.SOCK_NONBLOCK, socket.SOCK_CLOEXEC)},
    ),
}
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


def capture(name: str, arguments: tuple[int, ...], tid: int, memory: Memory) -> str:
    shown = [_show(tid, memory, kind, value) for kind, value in zip(_signature(name), arguments, strict=False)]
    if name in _WRITERS:
        data = memory.read(arguments[1], min(arguments[2], _LONGEST_DATA))
        shown[1] = _quote(data, arguments[2] > len(data)) if data or not arguments[2] else shown[1]
    elif name in ("open", "openat") and not re.search("O_CREAT|O_TMPFILE", shown[-2]):
        shown.pop()  # The mode is whatever the register held.
    elif name in ("connect", "bind"):
        shown[1] = _socket_address(memory, arguments[1], arguments[2] & 0xFF) or shown[1]
    return ", ".join(shown)


@cache
def _signature(name: str) -> str:
    """A letter for each argument: descriptor, string, int, number, octal, hex, flags, or one of _CONSTANTS."""
    if name in _SIGNATURES or name not in SYSCALL_PROTOTYPES:
        return _SIGNATURES.get(name, "xxxxxx")
    return "".join(_kind(kind, argument, name) for kind, argument in SYSCALL_PROTOTYPES[name][1])


def _kind(kind: str, argument: str, syscall: str) -> str:
    if "*" in kind:
        is_text = kind.replace(" ", "") == "constchar*" or re.fullmatch(r"(file|path|old|new)(name)?", argument)
        return "s" if is_text and "char" in kind and "buf" not in argument and "msg" not in argument else "x"
    if re.search(r"(^|[^n])fd$|^fd_|^fildes$", argument):
        return "d"
    if argument == "mode" and not syscall.endswith(("access", "accessat", "fallocate")):
        return "o"
    if re.search(r"flags|prot|addr|start|brk|mask", argument):
        return "x" if "long" in kind else "f"
    return "n" if re.search(r"long|size_t|off|64", kind) else "i"


def _show(tid: int, memory: Memory, kind: str, value: int) -> str:
    if kind in _CONSTANTS:
        return _constant(value & 0xFFFFFFFF, *_CONSTANTS[kind])
    if kind == "d":
        return _descriptor(tid, signed(value, 32))
    if kind == "s" and (text := memory.string(value, _LONGEST_PATH)) is not None:
        return _quote(text, len(text) == _LONGEST_PATH)
    if kind in "in":
        return str(signed(value, 32 if kind == "i" else 64))
    if kind == "o":
        return f"0{value & 0o177777:o}"
    value &= 0xFFFFFFFF if kind == "f" else value
    return f"{value:#x}" if value else "0"


def _constant(value: int, mask: int, choices: dict[int, str], flags: dict[int, str]) -> str:
    names, rest = [choices.get(value & mask, str(value & mask))], value & ~mask
    for bits, name in flags.items():
        if rest & bits == bits:
            names.append(name)
            rest &= ~bits
    return "|".join([*names, f"{rest:#x}"] if rest else names)


def _descriptor(tid: int, number: int) -> str:
    if number == _AT_FDCWD:
        return "AT_FDCWD"
    try:
        return f"{number}<{from_system(os.readlink(f'/proc/{tid}/fd/{number}'))}>"
    except OSError:
        return str(number)


def _quote(raw: bytes, is_cut: bool) -> str:
    escaped = raw.replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n").replace(b"\r", b"\\r")
    return f'"{decode(escaped)}"{"..." if is_cut else ""}'


def _socket_address(memory: Memory, address: int, size: int) -> str | None:
    raw = memory.read(address, size)
    family, port = int.from_bytes(raw[:2], "little"), int.from_bytes(raw[2:4], "big")
    if family == socket.AF_UNIX:
        return _quote(raw[2:3].replace(b"\0", b"@") + raw[3:].partition(b"\0")[0], False)
    if family == socket.AF_INET and len(raw) >= 8:
        return f"{socket.inet_ntop(family, raw[4:8])}:{port}"
    if family == socket.AF_INET6 and len(raw) >= 24:
        return f"[{socket.inet_ntop(family, raw[8:24])}]:{port}"
    return None
