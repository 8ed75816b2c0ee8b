"""The socket between the front process and the tracer, which must never wait for its reader."""

import socket
import struct
from pickle import HIGHEST_PROTOCOL, dumps, loads  # A test that is counted may have replaced them there.
from typing import Any

from c2sys.base.unpatched import Socket

_LENGTH = struct.Struct("Q")


class Channel:
    """One end of the socket. Both ends run as one user from one installation, so they can exchange pickles."""

    def __init__(self, connection: Socket) -> None:
        self.connection = connection
        self.is_closed = False
        self._unsent = bytearray()
        self._unread = bytearray()

    @property
    def backlog(self) -> int:
        return len(self._unsent)

    def post(self, message: object) -> None:
        data = dumps(message, HIGHEST_PROTOCOL)
        self._unsent += _LENGTH.pack(len(data)) + data
        self.flush()

    def flush(self, wait: bool = False) -> None:
        try:
            while self._unsent:
                flags = socket.MSG_NOSIGNAL | (0 if wait else socket.MSG_DONTWAIT)
                del self._unsent[: self.connection.send(self._unsent, flags)]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()

    def receive(self, wait: bool = False) -> list[Any]:
        """Return the messages that have arrived whole."""
        try:
            data = self.connection.recv(1 << 18, 0 if wait else socket.MSG_DONTWAIT)
        except BlockingIOError:
            return []
        except OSError:
            data = b""
        self.is_closed = not data
        self._unread += data
        messages = []
        while len(self._unread) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._unread)[0]
            if len(self._unread) < end:
                break
            messages.append(loads(self._unread[_LENGTH.size : end]))
            del self._unread[:end]
        return messages
