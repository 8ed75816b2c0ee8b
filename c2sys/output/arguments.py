"""A syscall's arguments as text, much as strace shows them."""

import fcntl
import os
import re
import socket
from functools import cache
from typing import NamedTuple

from c2sys.base.masking import without_url_secrets
from c2sys.base.text import decode
from c2sys.syscalls.arguments import Argument, Constant, Data, Descriptor, InternetAddress, Number, Text, Type
from c2sys.syscalls.files import AT_FDCWD

# A flag that includes another's bits comes before it.
_OPEN_FLAGS = "CREAT EXCL NOCTTY TRUNC APPEND NONBLOCK SYNC DSYNC TMPFILE DIRECTORY DIRECT NOFOLLOW PATH CLOEXEC"


class _Names(NamedTuple):
    """The bits under `mask` are one of `choices`, and each of the others is one of `flags`."""

    mask: int
    choices: dict[int, str]
    flags: dict[int, str]


def arguments_text(arguments: tuple[Argument, ...]) -> str:
    return ", ".join(map(_text, arguments))


def discreet_arguments_text(arguments: tuple[Argument, ...]) -> str:
    """Show the arguments without the target's data, for a file that may be passed on."""
    return ", ".join("..." if isinstance(each, Data) else without_url_secrets(_text(each)) for each in arguments)


def _text(argument: Argument) -> str:
    match argument:
        case Number(value, 8):
            return f"0{value:o}"
        case Number(value, base):
            return f"{value:#x}" if value and base == 16 else str(value)
        case Descriptor(number, path):
            return "AT_FDCWD" if number == AT_FDCWD else str(number) if path is None else f"{number}<{path}>"
        case Text(raw, is_cut) | Data(raw, is_cut):
            escaped = raw.replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n").replace(b"\r", b"\\r")
            return f'"{decode(escaped)}"{"..." if is_cut else ""}'
        case InternetAddress(host, port) if len(host) == 4:
            return f"{socket.inet_ntop(socket.AF_INET, host)}:{port}"
        case InternetAddress(host, port):
            return f"[{socket.inet_ntop(socket.AF_INET6, host)}]:{port}"
        case Constant(value, kind):
            return _constant(value, _names()[kind])


def _constant(value: int, known: _Names) -> str:
    choice, rest = value & known.mask, value & ~known.mask
    names = [known.choices.get(choice, str(choice))]
    for bits, name in known.flags.items():
        if rest & bits == bits:
            names.append(name)
            rest &= ~bits
    return "|".join([*names, f"{rest:#x}"] if rest else names)


@cache
def _names() -> dict[Type, _Names]:
    open_flags = {getattr(os, f"O_{name}"): f"O_{name}" for name in _OPEN_FLAGS.split()}
    commands = {
        value: name.removesuffix("64")
        for name, value in vars(fcntl).items()
        if re.fullmatch(r"F_(OFD_)?(GET|SET|DUP)\w+", name)
    }
    socket_flags = {int(flag): flag.name for flag in (socket.SOCK_NONBLOCK, socket.SOCK_CLOEXEC)}
    return {
        Type.OPEN_FLAGS: _Names(3, {0: "O_RDONLY", 1: "O_WRONLY", 2: "O_RDWR"}, open_flags),
        Type.FCNTL_COMMAND: _Names(-1, commands, {}),
        Type.ADDRESS_FAMILY: _Names(-1, {int(family): family.name for family in socket.AddressFamily}, {}),
        Type.SOCKET_TYPE: _Names(15, {int(kind): kind.name for kind in socket.SocketKind}, socket_flags),
    }
