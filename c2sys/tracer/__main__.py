"""The tracer process: `python -m c2sys.engines SOCKET JOURNAL ENGINE`, started by the front process."""

import fcntl
import gc
import os
import resource
import signal
import socket
import sys
import threading
from importlib import import_module

from c2sys.arch import cpu
from c2sys.errors import Error
from c2sys.linux import libc
from c2sys.protocol.channel import Channel
from c2sys.protocol.journal import Journal

_PATIENCE_SECONDS = 5


def main() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {signal.SIGSEGV, signal.SIGBUS})
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, no stop is announced.
    libc.prctl(libc.PR_SET_NAME, b"c2sys-tracer")
    # A fork of the front process keeps the socket open, so its end alone might never be seen.
    libc.prctl(libc.PR_SET_PDEATHSIG, signal.SIGIO)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    channel = _open_channel(int(sys.argv[1]))
    _prepare(sys.argv[3])
    messages: list[object] = []
    while not messages and not channel.is_closed:
        messages = channel.receive(wait=True)
    if messages:
        _serve(channel, messages, Journal(int(sys.argv[2])))
    os._exit(0)


def _prepare(engine: str) -> None:
    """Do the slow things while the front process is still starting."""
    gc.disable()
    if engine == "bpf":
        import_module("c2sys.engines.bpf.program").start_loading()
    import_module("c2sys.tracer.supervisor")
    import_module(f"c2sys.engines.{engine}.engine")
    cpu.displace(cpu.trap, 0)
    gc.freeze()
    gc.enable()


def _open_channel(descriptor: int) -> Channel:
    fcntl.fcntl(descriptor, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_ASYNC)
    return Channel(socket.socket(fileno=descriptor))


def _serve(channel: Channel, messages: list[object], journal: Journal) -> None:
    from c2sys.protocol.messages import Finished
    from c2sys.tracer.supervisor import Supervisor

    try:
        supervisor = Supervisor(channel, messages, journal)
    except Error as error:
        channel.post(Finished(None, error))
        channel.flush(wait=True)
        return
    # The end of a tracing thread frees its tracees without waking them, which PTRACE_DETACH cannot do.
    tracing = threading.Thread(target=supervisor.run)
    tracing.start()
    supervisor.has_stopped_counting.wait()
    tracing.join(_PATIENCE_SECONDS)
    channel.post(supervisor.result())
    channel.flush(wait=True)
    tracing.join()
    supervisor.engine.close()


main()
