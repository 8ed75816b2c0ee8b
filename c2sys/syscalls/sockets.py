"""Where a socket leads: the address at its other end, and whether it came in through a listener."""

import ctypes
import ipaddress
import os
import socket
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

from c2sys.base.text import decode
from c2sys.linux import libc, procfs
from c2sys.syscalls.files import File, link_text, read_link

# So many sockets have rows of their own. Later ones share one with the others of their listener or their peer.
MOST_NAMED = 256
_MOST_CACHED = 10_000
_SO_PEERNAME, _LONGEST_ADDRESS = 28, 110
_INTERNET = (socket.AF_INET, socket.AF_INET6)
_LISTEN = "0A"


class Ends(NamedTuple):
    """Holds a socket's two addresses as the kernel gives them, each empty if it has none."""

    local: bytes = b""
    peer: bytes = b""
    # It listens at its own address, or was accepted there.
    is_served: bool = False

    def file(self, path: str) -> File:
        return File(path, address_text(self.peer), address_text(self.local) if self.is_served else None)


def address_text(raw: bytes) -> str | None:
    family, port = int.from_bytes(raw[:2], "little"), int.from_bytes(raw[2:4], "big")
    if family == socket.AF_UNIX and raw[2:]:
        return decode(raw[2:].partition(b"\0")[0] if raw[2] else raw[2:].rstrip(b"\0").replace(b"\0", b"@")) or None
    if family == socket.AF_INET and len(raw) >= 8 and port:
        return f"{ipaddress.IPv4Address(raw[4:8])}:{port}"
    if family == socket.AF_INET6 and len(raw) >= 24 and port:
        host = ipaddress.IPv6Address(raw[8:24])
        return f"{host.ipv4_mapped}:{port}" if host.ipv4_mapped else f"[{host}]:{port}"
    return None


def shared_row(file: File) -> File:
    """Return what stands for all the sockets of this one's listener, or else of its peer."""
    if file.listener:
        return File(f"socket:[at {file.listener}]", None, file.listener)
    return File(f"socket:[to {file.endpoint}]" if file.endpoint else "socket:[*]", file.endpoint)


def has_own_row(path: str | None) -> bool:
    return path is not None and path.startswith("socket:[") and path[8:9].isdigit()


class Sockets:
    """Looks at the sockets of stopped threads, and remembers what stays true."""

    def __init__(self) -> None:
        self._known: dict[bytes, File] = {}
        self._listening_ports: set[bytes] = set()
        # The peers to which a connection was made, so that the table of listeners is not read for each.
        self._servers: set[bytes] = set()

    def describe(self, pid: int, tid: int, descriptor: int, peer: bytes = b"") -> File:
        """Say what any descriptor is. `peer` is the address that it is about to be connected to."""
        link = read_link(tid, f"fd/{descriptor}")
        if not link.startswith(b"socket:"):
            return File(link_text(link))
        if len(self._known) > _MOST_CACHED:
            self._known.clear()
        if peer:
            self._known.pop(link, None)
            return Ends(peer=peer).file(decode(link))
        file = self._known.get(link) or self.ends(pid, tid, descriptor, link).file(decode(link))
        if file.endpoint or file.listener:
            self._known[link] = file
        return file

    def ends(self, pid: int, tid: int, descriptor: int, link: bytes) -> Ends:
        with suppress(OSError):
            if _may_borrow(tid):
                copy = libc.borrow_descriptor(pid, descriptor)
                try:
                    if link == b"socket:[%d]" % os.fstat(copy).st_ino:
                        return self._ends_of(copy, tid)
                finally:
                    os.close(copy)
        return Ends()

    def _ends_of(self, descriptor: int, tid: int) -> Ends:
        local = _ask("getsockname", descriptor, size=_LONGEST_ADDRESS)
        if int.from_bytes(local[:2], "little") in _INTERNET:
            # Unlike getpeername, this answers while the connection is still being made.
            peer = _ask("getsockopt", descriptor, socket.SOL_SOCKET, _SO_PEERNAME, size=len(local))
        else:
            peer = _ask("getpeername", descriptor, size=_LONGEST_ADDRESS)
        if peer:
            return Ends(local, peer, self._was_accepted(local, peer, tid))
        return Ends(local, peer, any(_ask("getsockopt", descriptor, socket.SOL_SOCKET, socket.SO_ACCEPTCONN, size=4)))

    def _was_accepted(self, local: bytes, peer: bytes, tid: int) -> bool:
        """The kernel does not say, but an accepted socket has its listener's port, or its path."""
        if int.from_bytes(local[:2], "little") not in _INTERNET:
            return len(local) > 2 >= len(peer)
        if local[2:4] not in self._listening_ports and peer not in self._servers:
            self._listening_ports |= _listening_ports(tid)
            if len(self._servers) > _MOST_CACHED:
                self._servers.clear()
            self._servers.add(peer)
        return local[2:4] in self._listening_ports


def _ask(syscall: str, *arguments: int, size: int) -> bytes:
    """Make a syscall that fills a buffer and its size. Python's own socket would change the descriptor's flags."""
    buffer, length = ctypes.create_string_buffer(size), ctypes.c_uint32(size)
    try:
        libc.syscall(syscall, *arguments, buffer, ctypes.byref(length))
    except OSError:
        return b""
    return buffer.raw[: length.value]


def _may_borrow(tid: int) -> bool:
    """A socket takes on the cgroup class and priority of whoever is given a descriptor for it, even for a moment."""
    groups = [procfs.read(f"/proc/{task}/cgroup").splitlines() for task in (tid, "self")]
    theirs, ours = ([line for line in lines if b"net_" in line.partition(b"/")[0]] for lines in groups)
    return theirs == ours


def _listening_ports(tid: int) -> set[bytes]:
    """The kernel lists listeners first, so the connections of a busy server are not read."""
    ports = set()
    for table in ("tcp", "tcp6"):
        with suppress(OSError), open(f"/proc/{tid}/net/{table}") as lines:
            rows = takewhile(lambda row: row[3] in ("st", _LISTEN), map(str.split, lines))
            ports |= {bytes.fromhex(row[1][-4:]) for row in rows if row[3] == _LISTEN}
    return ports
