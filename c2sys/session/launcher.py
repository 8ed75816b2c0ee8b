"""Becomes the command, once the tracer holds this process. Run as a script, with no imports from c2sys.

It is the front process's own child, so the command has the terminal, the process group and the parent
that it would have had untraced, and its exit status arrives even if the tracer is killed.
"""

import _signal  # type: ignore[import-not-found]
import ctypes
import marshal
import os
import sys

_PR_SET_PTRACER = 0x59616D61


def main() -> None:
    link, tracer, keeps_sigint_blocked = map(int, sys.argv[1:])
    os.set_inheritable(link, False)
    libc = ctypes.CDLL(None, use_errno=True)
    if _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler:
        _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    if not keeps_sigint_blocked:
        _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [_signal.SIGINT])
    if tracer:
        libc.prctl(_PR_SET_PTRACER, ctypes.c_ulong(tracer), 0, 0, 0)  # Under Yama, only ancestors may attach.
    os.write(link, b"r")
    with open(link, "rb", closefd=False) as orders:
        path, arguments, environment, ignored = marshal.load(orders)
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ, _signal.SIGCHLD):  # Python, or c2sys, has changed these.
        _signal.signal(number, _signal.SIG_IGN if number in ignored else _signal.SIG_DFL)
    libc.execvpe(path, *((ctypes.c_char_p * (len(words) + 1))(*words) for words in (arguments, environment)))
    os.write(link, str(ctypes.get_errno()).encode())


if __name__ == "__main__":
    try:
        main()
    finally:
        os._exit(127)
