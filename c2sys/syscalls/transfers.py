"""Syscalls that a needless wake-up cuts short, though they would have gone on to the end, and what is left of each."""

import os
import socket
import stat
import struct
from collections.abc import Callable
from functools import partial

from c2sys.base.words import signed
from c2sys.linux import procfs
from c2sys.syscalls.files import descriptor_path
from c2sys.syscalls.waits import Invocation, raw_terminal, socket_option, unread_bytes

# How much of the stack `remainder` may write: a msghdr and an iovec.
SCRATCH_SIZE = 72
# The kernel moves no more than this in one syscall.
_LARGEST_TRANSFER = 0x7FFFF000
_MEMORY_DEVICES = 1
_MOST_VECTORS = 1024
_URING_GET_EVENTS = 1
_AIO_EVENT_SIZE = 32
_RWF_NOWAIT = 8
_MSG_WAITFORONE = 0x10000
_MMSGHDR_SIZE = 64
_CONTROL_OFFSET = 32
_TERMINALS = ("/dev/pts/", "/dev/tty", "/dev/ptmx", "/dev/console")
# Newer kernels read from a terminal in pieces of this size, and wait only for the first.
_TERMINAL_PIECE = 64

Arguments = list[int]
# Takes what has been moved so far and the address of the scratch space. Gives the arguments for the next piece.
Splitter = Callable[[Invocation, int, int], Arguments | None]


def _buffer(pointer: int, call: Invocation, done: int, scratch: int) -> Arguments | None:
    arguments = list(call.arguments)
    arguments[pointer] += done
    arguments[pointer + 1] = min(arguments[pointer + 1], _LARGEST_TRANSFER) - done
    return arguments if arguments[pointer + 1] > 0 else None


def _read(call: Invocation, done: int, scratch: int) -> Arguments | None:
    """Split a read. Of a terminal, only what is missing to VMIN is asked for: it would wait for all of VMIN again."""
    descriptor, address, length, *others = call.arguments
    length = min(length, _awaited_keys(call) or length)
    return _buffer(1, call._replace(arguments=[descriptor, address, length, *others]), done, scratch)


def _count(index: int, call: Invocation, done: int, scratch: int) -> Arguments | None:
    """The kernel has moved the offsets on."""
    arguments = list(call.arguments)
    arguments[index] = min(arguments[index], _LARGEST_TRANSFER) - done
    return arguments if arguments[index] > 0 else None


def _next_vectors(call: Invocation, address: int, count: int, done: int, scratch: int) -> tuple[int, int] | None:
    """The program's own array is never written, so an element that is half done is finished by itself."""
    raw = call.memory.read(address, 16 * min(count, _MOST_VECTORS)) if done < _LARGEST_TRANSFER else b""
    for index, (base, length) in enumerate(struct.iter_unpack("QQ", raw[: len(raw) // 16 * 16])):
        if length and not done:
            return address + 16 * index, count - index
        if done < length:
            return (scratch, 1) if call.memory.write(scratch, struct.pack("QQ", base + done, length - done)) else None
        done -= length
    return None


def _vectors(call: Invocation, done: int, scratch: int) -> Arguments | None:
    descriptor, address, count, *others = call.arguments
    rest = _next_vectors(call, address, signed(count, 32), done, scratch)
    return [descriptor, *rest, *others] if rest else None


def _message(call: Invocation, done: int, scratch: int) -> Arguments | None:
    """Control data went with the first byte."""
    descriptor, header, *others = call.arguments
    address, count = (call.memory.word(header + offset) or 0 for offset in (16, 24))
    rest = _next_vectors(call, address, count, done, scratch)
    if rest and call.memory.write(scratch + 16, struct.pack("16xQQ24x", *rest)):
        return [descriptor, scratch + 16, *others]
    return None


def _messages(call: Invocation, done: int, scratch: int) -> Arguments | None:
    descriptor, headers, count, *others = call.arguments
    left = min(count & 0xFFFFFFFF, _MOST_VECTORS) - done
    return [descriptor, headers + _MMSGHDR_SIZE * done, left, *others] if left > 0 else None


def _events(call: Invocation, done: int, scratch: int) -> Arguments | None:
    context, fewest, most, events, *others = call.arguments
    return [context, fewest - done, most - done, events + _AIO_EVENT_SIZE * done, *others] if done < fewest else None


def _completions(call: Invocation, done: int, scratch: int) -> Arguments | None:
    """io_uring_enter reports what it has submitted, even if its wait was then cut short.

    Once there is a completion, the wait may have ended by itself: that of a timeout ends it, however many are awaited.
    """
    ring, submitted, awaited, flags, *others = call.arguments
    is_waiting = done == submitted & 0xFFFFFFFF and awaited & 0xFFFFFFFF and flags & _URING_GET_EVENTS
    head, tail = _descriptor_facts(call, 0, b"CqHead:", b"CqTail:")
    return [ring, 0, awaited, flags, *others] if is_waiting and head == tail else None


def _descriptor_facts(call: Invocation, index: int, *keys: bytes) -> list[bytes | None]:
    words = procfs.read(f"/proc/{call.tid}/fdinfo/{signed(call.arguments[index], 32)}").split()
    return [words[words.index(key) + 1] if key in words else None for key in keys]


def _blocks(call: Invocation, index: int = 0) -> bool:
    (flags,) = _descriptor_facts(call, index, b"flags:")
    return flags is not None and not int(flags, 8) & os.O_NONBLOCK


def _is_pipe(call: Invocation, index: int) -> bool:
    details = call.descriptor(index)
    return details is not None and stat.S_ISFIFO(details.st_mode)


def _is_blocking_stream(call: Invocation) -> bool:
    details = call.descriptor(0)
    if details is None or not _blocks(call):
        return False
    if stat.S_ISSOCK(details.st_mode):
        return socket_option(call, 0, socket.SO_TYPE) in (0, socket.SOCK_STREAM)
    if stat.S_ISFIFO(details.st_mode) or _is_endless(call):
        return True
    return descriptor_path(call.tid, call.arguments[0]).startswith(_TERMINALS)


def _is_endless(call: Invocation) -> bool:
    """/dev/zero, /dev/urandom and their kin."""
    details = call.descriptor(0)
    if details is None or not stat.S_ISCHR(details.st_mode):
        return False
    return os.major(details.st_rdev) == _MEMORY_DEVICES and os.minor(details.st_rdev) in (5, 7, 8, 9)


def _sends_all(flags: int, never: int, call: Invocation) -> bool:
    return not call.arguments[flags] & never and _is_blocking_stream(call)


def _sends_file(call: Invocation) -> bool:
    """Into a pipe, it moves only what fits."""
    return _blocks(call) and not _is_pipe(call, 0)


def _drains_pipe(call: Invocation) -> bool:
    """A splice from a pipe to a socket goes on until the pipe is empty."""
    is_to_stream = socket_option(call, 2, socket.SO_TYPE) == socket.SOCK_STREAM and _blocks(call, 2)
    return is_to_stream and _is_pipe(call, 0) and unread_bytes(call, 0) > 0


def _sends_every_message(call: Invocation) -> bool:
    """Whether it waits to send them all. On a stream, the last message that counts as sent may be only a part."""
    keeps_boundaries = socket_option(call, 0, socket.SO_TYPE) not in (0, socket.SOCK_STREAM)
    return keeps_boundaries and not call.arguments[3] & socket.MSG_DONTWAIT and _blocks(call)


def _receives_every_message(call: Invocation) -> bool:
    """The kernel counts its timeout down in place. It also keeps the wake-up as the socket's next error."""
    *_, flags, timeout, _ = call.arguments
    has_time = not timeout or any(call.memory.read(timeout, 16))
    return has_time and not flags & (socket.MSG_DONTWAIT | _MSG_WAITFORONE | socket.MSG_ERRQUEUE) and _blocks(call)


def _awaited_keys(call: Invocation) -> int:
    """How many bytes a terminal's read waits for.

    With VTIME, a pause may have ended the read, and another would wait for its first byte for ever.
    """
    fewest, tenths = raw_terminal(call, 0)
    return 0 if tenths else min(fewest, _TERMINAL_PIECE)


def _reads_on(call: Invocation) -> bool:
    return _is_endless(call) or (_awaited_keys(call) > 1 and _blocks(call))


def _receives_whole_message(call: Invocation) -> bool:
    """Whether recvmsg can go on. It cannot with control data: the first piece has overwritten the size of its room."""
    return not call.memory.word(call.arguments[1] + _CONTROL_OFFSET) and _receives_all(2, call)


def _receives_all(flags: int, call: Invocation) -> bool:
    decisive = socket.MSG_WAITALL | socket.MSG_PEEK | socket.MSG_DONTWAIT | socket.MSG_OOB
    return call.arguments[flags] & decisive == socket.MSG_WAITALL and _is_blocking_stream(call)


def _always(call: Invocation) -> bool:
    return True


# For each syscall: whether, untraced, it returns only when it is done; and how to split it.
TRANSFERS: dict[str, tuple[Callable[[Invocation], bool], Splitter]] = {
    "write": (_is_blocking_stream, partial(_buffer, 1)),
    "writev": (_is_blocking_stream, _vectors),
    "pwritev2": (partial(_sends_all, 5, _RWF_NOWAIT), _vectors),
    "sendto": (partial(_sends_all, 3, socket.MSG_DONTWAIT), partial(_buffer, 1)),
    "sendmsg": (partial(_sends_all, 2, socket.MSG_DONTWAIT), _message),
    "sendmmsg": (_sends_every_message, _messages),
    "sendfile": (_sends_file, partial(_count, 3)),
    "splice": (_drains_pipe, partial(_count, 4)),
    "copy_file_range": (_always, partial(_count, 4)),
    "read": (_reads_on, _read),
    "pread64": (_is_endless, partial(_buffer, 1)),
    **dict.fromkeys(("readv", "preadv", "preadv2"), (_is_endless, _vectors)),
    "recvfrom": (partial(_receives_all, 3), partial(_buffer, 1)),
    "recvmsg": (_receives_whole_message, _message),
    "recvmmsg": (_receives_every_message, _messages),
    "getrandom": (_always, partial(_buffer, 0)),
    "io_getevents": (_always, _events),
    "io_pgetevents": (_always, _events),
    "io_uring_enter": (_always, _completions),
}


def remainder(name: str, call: Invocation, done: int, scratch: int) -> Arguments | None:
    """The arguments with which the same syscall does the next piece of what is left, or None if it is done."""
    if name not in TRANSFERS:
        return None
    is_whole_untraced, split = TRANSFERS[name]
    return split(call, done, scratch) if is_whole_untraced(call) else None


def may_be_half_done(name: str, call: Invocation) -> bool:
    """Whether a thread that sleeps in this syscall may already have moved some of its data."""
    return name in ("splice", "sendmmsg", "recvmsg", "ioctl") or (name in TRANSFERS and TRANSFERS[name][0](call))
