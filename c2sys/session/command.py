"""The wrapped command."""

import errno
import marshal
import os
import posix
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field

from c2sys.base.text import from_system
from c2sys.base.threads import signals_blocked
from c2sys.base.unpatched import Socket, socket_pair, thread_id
from c2sys.errors import CommandError, CommandNotFoundError
from c2sys.linux import libc, procfs
from c2sys.session.options import Options
from c2sys.symbols.elf import PT_LOAD, BadElf, ElfFile, NotElf

_CANCEL_SECONDS = 5


@dataclass
class Inheritance:
    """Holds what the command line hands on, exactly as it received it. The API follows subprocess instead."""

    environment: list[bytes] | None = None
    keeps_descriptors: bool = False
    ignored_signals: list[int] = field(default_factory=list)


def find_program(options: Options) -> str:
    """Return the file that exec would run."""
    name = os.fspath((options.command or [""])[0])
    if "/" in name:
        path: str | None = os.path.join(options.cwd, name) if options.cwd else name
    else:
        search = os.pathsep.join(os.get_exec_path(options.env))
        path = name and (shutil.which(name, path=search) or shutil.which(name, os.F_OK, search))
    if not path or not os.path.exists(path):
        hint = f"try ./{name}" if name and "/" not in name and os.path.isfile(name) else "check its name and PATH"
        raise CommandNotFoundError(f"cannot run {from_system(name)}: there is no such command; {hint}")
    if os.path.isdir(path) or not os.access(path, os.X_OK):
        raise CommandError(f"cannot run {from_system(name)}: it is not an executable file; check its name and mode")
    _refuse_truncated(path)
    return os.path.abspath(path) if options.cwd else path


def _refuse_truncated(path: str) -> None:
    """exec would hand it to a shell as a script, or let it die of SIGBUS."""
    try:
        elf = ElfFile.open(path)
        is_whole = all(part.offset + part.file_size <= elf.size for part in elf.segments if part.kind == PT_LOAD)
    except (OSError, NotElf):
        return
    except BadElf as problem:
        is_whole = "truncated" not in str(problem)
    if not is_whole:
        raise CommandError(f"cannot run {from_system(path)}: the ELF file is truncated; rebuild or reinstall it")


def _orders(options: Options, path: str, inheritance: Inheritance) -> bytes:
    environment = inheritance.environment
    if options.env is not None or environment is None:
        variables = os.environ if options.env is None else options.env
        environment = [os.fsencode(f"{name}={value}") for name, value in variables.items()]
    arguments = [os.fsencode(word) for word in options.command or ()]
    return marshal.dumps((os.fsencode(path), arguments, environment, list(map(int, inheritance.ignored_signals))))


class Command:
    """Owns the command's process. It begins as a launcher, which waits until `run` gives it the orders to exec."""

    def __init__(self, options: Options, path: str, inheritance: Inheritance, tracer: int) -> None:
        """`tracer` is the process that may attach to it, or 0."""
        self._name = from_system(path)
        self._orders = _orders(options, path, inheritance)
        self.has_orders = False
        if subprocess.Popen.__module__.startswith("gevent") and thread_id() != os.getpid():
            raise CommandError(f"cannot run {self._name}: gevent allows that in the main thread only; use a greenlet")
        self._link, theirs = socket_pair()
        with ExitStack() as undo:
            undo.callback(self._link.close)
            self._launch(options, inheritance, tracer, theirs)
            undo.callback(self.cancel)
            self.pid = self._process.pid
            self.descriptor = libc.pidfd_open(self.pid)
            undo.pop_all()
        self._link.recv(1)

    def _launch(self, options: Options, inheritance: Inheritance, tracer: int, theirs: Socket) -> None:
        """gevent's loop reaps every child, so only the Popen that it has put in place can learn the status."""
        # The launcher unblocks SIGINT when Ctrl-C can no longer make its Python print a traceback.
        with closing(theirs), signals_blocked([signal.SIGINT]) as blocked:
            os.set_inheritable(theirs.fileno(), inheritance.keeps_descriptors)
            launcher = [sys.executable, "-I", "-S", os.path.join(os.path.dirname(__file__), "launcher.py")]
            self._process = subprocess.Popen(
                [*launcher, str(theirs.fileno()), str(tracer), str(int(signal.SIGINT in blocked))],
                cwd=options.cwd,
                restore_signals=False,
                # Any umask keeps subprocess from posix_spawn, which leaves two of glibc's signals ignored.
                umask=int(procfs.status(os.getpid())["Umask"], 8),
                stdin=options.stdin,
                stdout=options.stdout,
                stderr=options.stderr,
                close_fds=not inheritance.keeps_descriptors,
                pass_fds=() if inheritance.keeps_descriptors else (theirs.fileno(),),
            )

    def run(self) -> None:
        """Let the launcher become the command. Raises CommandError if exec fails."""
        self.has_orders = True
        with closing(self._link), suppress(ConnectionError):
            self._link.sendall(self._orders, socket.MSG_NOSIGNAL)
            if failure := self._link.recv(16):
                raise self._error(int(failure))

    def _error(self, number: int) -> CommandError:
        if number == errno.ENOENT:
            advice = "check its #! line, or the loader that it was linked for"
            return CommandNotFoundError(f"cannot run {self._name}: its interpreter does not exist; {advice}")
        return CommandError(f"cannot run {self._name}: {os.strerror(number)}; check that it runs by itself")

    def signal(self, number: int) -> None:
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def wait(self, timeout: float | None = None) -> int | None:
        """Return the exit status as a shell gives it, or None if the time runs out."""
        try:
            status = self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            return None
        return status if status >= 0 else 128 - status

    def cancel(self) -> None:
        """A launcher that has had no orders exits without running anything."""
        self._link.close()
        self.wait(_CANCEL_SECONDS)

    def close(self) -> None:
        if not self.has_orders:
            self.cancel()
        self._link.close()
        posix.close(self.descriptor)
