"""How long each process of a survey has lived, under each of its names."""

from time import monotonic_ns

from c2sys.linux import procfs
from c2sys.records import Lifetime, Sink
from c2sys.tracee.family import Onlooker
from c2sys.tracee.tasks import Process, Tasks


class Lifetimes(Onlooker):
    """Sends lifetimes in pieces. Only the time from `start` to `stop` counts, and an exec begins a new life."""

    def __init__(self, tasks: Tasks, sink: Sink) -> None:
        self._tasks = tasks
        self._sink = sink
        self._is_on = self._is_command = False
        self.began = 0
        # Each process's name, and the time up to which it has been sent. The one that was sent last comes last.
        self._living: dict[int, tuple[str, int]] = {}

    def start(self, is_command: bool) -> None:
        self._is_on, self._is_command, self.began = True, is_command, monotonic_ns()
        for process in self._tasks.processes.values():
            self.on_birth(process, is_command)

    def on_birth(self, process: Process, by_exec: bool) -> None:
        if self._is_on and process.is_counted:
            name = procfs.name(process.pid)
            self._living[process.pid] = (name, monotonic_ns())
            self._sink.add_lifetime(Lifetime(process.pid, name, 0, is_command=by_exec))

    def on_end(self, process: Process) -> None:
        if process.pid in self._living:
            self._send(process.pid, has_ended=True)

    def tick(self) -> None:
        """Look at the name of one process, since nothing tells of a new one, and it cannot be read after the end."""
        if self._living:
            self._send(next(iter(self._living)))

    def send_all(self) -> None:
        for pid in list(self._living):
            self._send(pid)

    def stop(self) -> None:
        self._is_on = False
        for pid in list(self._living):
            self._send(pid, has_ended=True, lives_on=self._is_command and not procfs.is_ending(procfs.live_thread(pid)))

    def _send(self, pid: int, has_ended: bool = False, lives_on: bool = False) -> None:
        name, since = self._living.pop(pid)
        now = monotonic_ns()
        self._sink.add_lifetime(Lifetime(pid, name, now - since, has_ended=has_ended, lives_on=lives_on))
        if not has_ended:
            self._living[pid] = (procfs.name(pid) or name, now)
