"""A syscall's arguments, from registers and memory to text."""

import ctypes
import os
import pickle
import socket
from contextlib import closing

import pytest

from c2sys.linux.memory import Memory
from c2sys.output.arguments import arguments_text
from c2sys.syscalls.arguments import capture

HERE = -100 % 2**64
PORT = (8080).to_bytes(2, "big")


def family(number):
    return number.to_bytes(2, "little")


@pytest.mark.parametrize(
    ("name", "values", "text"),
    [
        ("openat", [HERE, b"/a\n", os.O_CLOEXEC, 99], 'AT_FDCWD, "/a\\n", O_RDONLY|O_CLOEXEC'),
        ("openat", [HERE, b"a", os.O_WRONLY | os.O_CREAT, 0o644], 'AT_FDCWD, "a", O_WRONLY|O_CREAT, 0644'),
        ("openat", [HERE, 8, os.O_DIRECTORY, 0o644], "AT_FDCWD, 0x8, O_RDONLY|O_DIRECTORY"),
        ("write", [9999, b"x" * 40, 40], f'9999, "{"x" * 32}"..., 40'),
        ("socket", [socket.AF_INET, 1 | socket.SOCK_CLOEXEC, 0], "AF_INET, SOCK_STREAM|SOCK_CLOEXEC, 0"),
        ("connect", [-1 % 2**64, family(socket.AF_INET) + PORT + b"\x7f\0\0\1", 8], "-1, 127.0.0.1:8080, 8"),
        ("bind", [9999, family(socket.AF_INET6) + PORT + bytes(19) + b"\1", 24], "9999, [::1]:8080, 24"),
        ("bind", [9999, family(socket.AF_UNIX) + b"\0name", 7], '9999, "@name", 7'),
        ("fcntl", [9999, 3, 0], "9999, F_GETFL, 0"),
        ("syscall_999", [1, 0, 0, 0, 0, 255], "0x1, 0, 0, 0, 0, 0xff"),
    ],
)
def test_records_cross_to_the_front_process_and_become_text(name, values, text):
    held = [ctypes.create_string_buffer(value) if isinstance(value, bytes) else value for value in values]
    registers = tuple(value if isinstance(value, int) else ctypes.addressof(value) for value in held)
    with closing(Memory(os.getpid(), writable=False)) as memory:
        records = capture(name, registers, os.getpid(), memory)
    assert arguments_text(pickle.loads(pickle.dumps(records))) == text
