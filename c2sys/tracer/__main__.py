"""The tracer process: `python -m c2sys.tracer SOCKET ENGINE`, started by the front process."""

import fcntl
import gc
import os
import resource
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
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
    supervisors = _supervisors(channel, journal, make_supervisor) if journal else iter(())
    if purpose == BLOCK:
        _serve_blocks(channel, supervisors)
    elif supervisor := next(supervisors, None):
        _serve(channel, supervisor)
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


def _supervisors(channel: Channel, journal: Journal, make_supervisor: MakeSupervisor) -> Iterator[Supervisor]:
    """Yield one for each request, until the front process hangs up."""
    while not channel.is_closed:
        messages = channel.receive(wait=True)
        for index, request in enumerate(messages):
            if not isinstance(request, Request):
                continue
            if request.debug:
                debug.enable(lambda line: channel.post(Log(line)))
            try:
                supervisor = make_supervisor(channel, request, journal)
            except Error as error:
                channel.post(Finished(None, error))
                channel.flush(wait=True)
                continue
            supervisor.must_stop = STOP in messages[index:]
            yield supervisor


def _serve(channel: Channel, supervisor: Supervisor) -> None:
    # The end of a tracing thread frees its tracees without waking them, which PTRACE_DETACH cannot do.
    tracing = threading.Thread(target=supervisor.run)
    tracing.start()
    supervisor.has_stopped_counting.wait()
    _await_end(tracing)
    _answer(channel, supervisor, tracing)


def _serve_blocks(channel: Channel, supervisors: Iterator[Supervisor]) -> None:
    """One thread traces block after block, since a new one takes long to get a CPU. It ends if a tracee is left."""
    unanswered: list[Supervisor] = []

    def serve_while_clear() -> None:
        for supervisor in supervisors:
            supervisor.run()
            if supervisor.has_tracees:
                unanswered.append(supervisor)
                return
            _answer(channel, supervisor)

    while True:
        tracing = threading.Thread(target=serve_while_clear)
        tracing.start()
        tracing.join()
        if not unanswered:
            return
        _await_end(tracing)
        _answer(channel, unanswered.pop())


def _answer(channel: Channel, supervisor: Supervisor, tracing: threading.Thread | None = None) -> None:
    channel.post(supervisor.result())
    channel.flush(wait=True)
    if tracing:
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
