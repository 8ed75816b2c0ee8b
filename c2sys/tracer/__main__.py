"""The tracer process: `python -m c2sys.tracer SOCKET JOURNAL ENGINE`, started by the front process."""

import fcntl
import gc
import os
import resource
import signal
import socket
import sys
import threading
from importlib import import_module

from c2sys.base import debug
from c2sys.engines.catalog import SURVEY
from c2sys.engines.interface import Engine
from c2sys.errors import Error
from c2sys.linux import libc
from c2sys.protocol.channel import Channel
from c2sys.protocol.journal import Journal
from c2sys.protocol.messages import STOP, Finished, Log
from c2sys.protocol.request import Request
from c2sys.tracer.supervisor import Supervisor

_PATIENCE_SECONDS = 5


def main() -> None:
    _set_up_process()
    channel = _open_channel(int(sys.argv[1]))
    if sys.argv[3] == SURVEY:
        import_module("c2sys.engines.survey.surveyor")
    else:
        _engine_class(sys.argv[3]).warm_up()
    gc.freeze()
    gc.enable()
    messages: list[object] = []
    while not messages and not channel.is_closed:
        messages = channel.receive(wait=True)
    if messages and isinstance(messages[0], Request):
        _serve(channel, messages[0], STOP in messages, Journal(int(sys.argv[2])))
    os._exit(0)


def _set_up_process() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {signal.SIGSEGV, signal.SIGBUS})
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, no stop is announced.
    libc.prctl(libc.PR_SET_NAME, b"c2sys-tracer")
    # A fork of the front process keeps the socket open, so its end alone might never be seen.
    libc.prctl(libc.PR_SET_PDEATHSIG, signal.SIGIO)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))


def _engine_class(name: str) -> type[Engine]:
    found: type[Engine] = import_module(f"c2sys.engines.{name}.engine").ENGINE
    return found


def _open_channel(descriptor: int) -> Channel:
    fcntl.fcntl(descriptor, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_ASYNC)
    return Channel(socket.socket(fileno=descriptor))


def _serve(channel: Channel, request: Request, must_stop: bool, journal: Journal) -> None:
    if request.debug:
        debug.enable(lambda line: channel.post(Log(line)))
    try:
        supervisor = Supervisor(channel, request, lambda run: _engine_class(request.engine)(run), journal)
    except Error as error:
        channel.post(Finished(None, error))
        channel.flush(wait=True)
        return
    supervisor.must_stop = must_stop
    # The end of a tracing thread frees its tracees without waking them, which PTRACE_DETACH cannot do.
    tracing = threading.Thread(target=supervisor.run)
    tracing.start()
    supervisor.has_stopped_counting.wait()
    tracing.join(_PATIENCE_SECONDS)
    channel.post(supervisor.result())
    channel.flush(wait=True)
    tracing.join()
    supervisor.engine.close()


if __name__ == "__main__":
    main()
