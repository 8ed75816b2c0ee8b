"""The interpreter's own locks, threads, sockets and waits, whatever gevent or eventlet have put in their place.

Theirs run other greenlets in the middle of c2sys's work, put a close off until later, or have no thread behind them.
Both leave `posix` and `_socket` alone, so descriptors are read, written and closed through those.
"""

import _socket
import _thread
import select
from importlib.util import module_from_spec
from types import ModuleType
from typing import TYPE_CHECKING

Socket = _socket.socket


def _fresh(module: ModuleType) -> ModuleType:
    """Make another instance of a module that is written in C. It has its own functions, which nobody has replaced."""
    assert module.__spec__ and module.__spec__.loader
    copy = module_from_spec(module.__spec__)
    module.__spec__.loader.exec_module(copy)
    return copy


if TYPE_CHECKING:
    _own_thread, _own_select = _thread, select
else:
    _own_thread, _own_select = _fresh(_thread), _fresh(select)

new_lock = _own_thread.allocate_lock
start_new_thread = _own_thread.start_new_thread
thread_id = _own_thread.get_native_id
thread_ident = _own_thread.get_ident  # This makes no syscall.
ThreadLocal = _own_thread._local
poll = _own_select.poll
POLLIN = _own_select.POLLIN


def socket_pair() -> tuple[Socket, Socket]:
    """Make two connected sockets that block, even after `socket.setdefaulttimeout`."""
    ours, theirs = _socket.socketpair()
    ours.setblocking(True)
    theirs.setblocking(True)
    return ours, theirs


def readable(descriptors: list[int], timeout_milliseconds: int, lets_greenlets_run: bool = False) -> list[int]:
    """Wait for input. select cannot take a descriptor past 1023, which a caller of the API may well give us."""
    if lets_greenlets_run and not hasattr(select, "poll"):  # eventlet has removed it, and its select has no limit.
        return select.select(descriptors, [], [], timeout_milliseconds / 1000)[0]
    poller = select.poll() if lets_greenlets_run else poll()
    for descriptor in descriptors:
        poller.register(descriptor, POLLIN)
    return [descriptor for descriptor, _ in poller.poll(timeout_milliseconds)]
