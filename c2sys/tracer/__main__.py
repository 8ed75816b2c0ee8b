"""The tracer process: `python -m c2sys.tracer SOCKET ENGINE`, started by the front process."""

import fcntl
import gc
import os
import resource
import signal
import socket
import sys
import threading
from collections.abc import Callable
from functools import partial
from importlib import import_module

from c2sys.analysis.interface import analyses
from c2sys.base import debug
from c2sys.engines.catalog import AUTO, INLINE
from c2sys.engines.interface import Engine
from c2sys.errors import Error
from c2sys.linux import libc, procfs
from c2sys.protocol.channel import Channel
from c2sys.protocol.journal import Journal, receive_journal
from c2sys.protocol.messages import STOP, Finished, Log
from c2sys.protocol.request import BLOCK, Request
from c2sys.tracer.supervisor import Supervisor

_PATIENCE_SECONDS = 5

MakeSupervisor = Callable[[Channel, Request, Journal], Supervisor]


def main() -> None:
    _set_up_process()
    purpose = sys.argv[2]
    make_supervisor = _prepare_for_blocks() if purpose == BLOCK else _prepare(purpose)
    channel = _open_channel(int(sys.argv[1]))
    journal = receive_journal(channel.connection)
    gc.freeze()
    gc.enable()
    while journal and not channel.is_closed:
        messages = channel.receive(wait=True)
        for index, message in enumerate(messages):
            if isinstance(message, Request):
                _serve(channel, message, STOP in messages[index:], partial(make_supervisor, channel, message, journal))
                if purpose != BLOCK:
                    os._exit(0)
    os._exit(0)


def _prepare(purpose: str) -> MakeSupervisor:
    """Do what is slow while the front process is still starting."""
    _engine_class(purpose).warm_up()
    analyses()
    return lambda channel, request, journal: Supervisor(channel, request, _engine_class(request.engine), journal)


def _prepare_for_blocks() -> MakeSupervisor:
    """Go on in a grandchild of the front process, which learns its id from stdout."""
    from c2sys.engines.ptrace.kept import Kept  # Here, for start-up time.
    from c2sys.tracer.blocks import BlockSupervisor

    if child := os.fork():
        os.write(1, str(child).encode())
        os._exit(0)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
    return partial(BlockSupervisor, kept=Kept())


def _set_up_process() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {signal.SIGSEGV, signal.SIGBUS})
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, no stop is announced.
    os.set_blocking(2, False)  # While the front process is suspended, Python's warnings could fill the pipe.
    libc.prctl(libc.PR_SET_NAME, b"c2sys-tracer")
    # A fork of the front process keeps the socket open, so its end alone might never be seen.
    libc.prctl(libc.PR_SET_PDEATHSIG, signal.SIGIO)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))


def _engine_class(name: str) -> type[Engine]:
    module = "c2sys.engines.selector" if name in (AUTO, INLINE) else f"c2sys.engines.{name}.engine"
    found: type[Engine] = import_module(module).ENGINE
    return found


def _open_channel(descriptor: int) -> Channel:
    fcntl.fcntl(descriptor, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_ASYNC)
    return Channel(socket.socket(fileno=descriptor))


def _serve(channel: Channel, request: Request, must_stop: bool, make_supervisor: Callable[[], Supervisor]) -> None:
    if request.debug:
        debug.enable(lambda line: channel.post(Log(line)))
    try:
        supervisor = make_supervisor()
    except Error as error:
        channel.post(Finished(None, error))
        channel.flush(wait=True)
        return
    supervisor.must_stop = must_stop
    # The end of a tracing thread frees its tracees without waking them, which PTRACE_DETACH cannot do.
    tracing = threading.Thread(target=supervisor.run)
    tracing.start()
    supervisor.has_stopped_counting.wait()
    _await_end(tracing)
    channel.post(supervisor.result())
    channel.flush(wait=True)
    tracing.join()
    supervisor.engine.close()
    supervisor.close()
    debug.disable()


def _await_end(tracing: threading.Thread) -> None:
    """Wait until the kernel has ended the thread, and so freed its tracees. A join returns a moment before that."""
    tracing.join(_PATIENCE_SECONDS)
    while not tracing.is_alive() and procfs.has_thread(os.getpid(), tracing.native_id or 0):
        os.sched_yield()


if __name__ == "__main__":
    main()
