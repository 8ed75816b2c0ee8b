"""The tally of a test's syscalls. It counts beside any blocks, whatever their options, and is in none of their reports.

It leaves out what depends on how pytest was run, so that it is the same each time.
"""

from functools import lru_cache

from c2sys.arch import syscall_numbers
from c2sys.base.words import signed
from c2sys.engines.attempts import Attempts, OpenSyscall
from c2sys.engines.ptrace.kept import Kept
from c2sys.engines.ptrace.surroundings import Surroundings
from c2sys.engines.ptrace.syscalls import SyscallHooks
from c2sys.linux import ptrace
from c2sys.linux.ptrace import SyscallInfo
from c2sys.protocol.focus import IMPORTING, OF_IMPORTS, Focus, Tallied
from c2sys.report.sums import SyscallCount
from c2sys.symbols.script_frame import ScriptFrame
from c2sys.syscalls.selection import parse_selection
from c2sys.tracee.family import FORKING

_MOST_ORIGINS, _MOST_FRAMES = 2000, 24


@lru_cache(10_000)
def is_left_out(frames: tuple[ScriptFrame, ...], parts: tuple[str, ...]) -> bool:
    path = " > ".join(frame.name for frame in frames)
    return any(part in path for part in parts)


def _within_import(frames: tuple[ScriptFrame, ...]) -> tuple[ScriptFrame, ...]:
    """Return the frames of a module that is being imported, after the last of the importer's own."""
    importing = [index for index, frame in enumerate(frames) if frame.name.startswith(IMPORTING)]
    inner = frames[importing[-1] :] if importing else ()
    return inner if any(frame.name.endswith("<module>") for frame in inner) else ()


class Tally:
    """Counts the syscalls of one thread by the Python frames that made them."""

    def __init__(self, hooks: SyscallHooks, focus: Focus, kept: Kept) -> None:
        self._thread = hooks.thread
        self._focus = focus
        self._kept = kept
        self._selection = parse_selection(focus.syscalls)
        self._left_out = tuple(focus.left_out)
        self._surroundings = Surroundings(hooks.thread)
        self._start = hooks.thread.stopped_at
        self.attempts = Attempts(hooks.thread, hooks.run.sink)
        self._result = Tallied()
        if not kept.reads_python:
            self._result.gap = "c2sys cannot read the frames of this build of Python"

    def on_entry(self, info: SyscallInfo, is_paused: bool) -> None:
        """Take a syscall that the thread is still stopped at."""
        name = syscall_numbers.name_of(signed(info.value, 32), info.architecture == syscall_numbers.AUDIT_ARCH_I386)
        syscall = self.attempts.run_again(name, info.pc, info.sp)
        if syscall is None:
            syscall = OpenSyscall(name, info.pc, info.sp)
            syscall.rows = () if is_paused else self._count(name, signed(info.first_argument, 32))
        self.attempts.current = syscall

    def on_resume(self, info: SyscallInfo) -> None:
        """Do what need not hold the thread up."""
        if (syscall := self.attempts.current) and info.phase == ptrace.SYSCALL_ENTRY:
            syscall.running_since = self._thread.resumed_at
        elif syscall:
            self._surroundings.on_result(syscall.name, info.value)
            self.attempts.end_attempt(syscall, info)

    def end(self) -> Tallied:
        result = self._result
        result.elapsed_ns = self._thread.stopped_at - self._start
        result.origins = {origin: row for origin, row in result.origins.items() if row.count}
        return result

    def _count(self, name: str, descriptor: int) -> list[SyscallCount]:
        """Count a syscall unless it is left out, and return the rows that its result and its time go to."""
        result = self._result
        if name not in self._selection:
            return []
        is_surrounding = self._surroundings.have(name, descriptor)
        if is_surrounding and name == "connect":
            self._take_back_socket()
        if is_surrounding or self._thread.space.memory.word(self._focus.gate):
            return []
        result.has_spawned |= name in FORKING
        frames = self._kept.frames_in(self._focus)
        if name in OF_IMPORTS and (of_module := _within_import(frames)):
            if is_left_out(of_module[1:], self._left_out):
                return []
            frames = frames[:1] + of_module[:1] + of_module[1:][1 - _MOST_FRAMES :]
        elif is_left_out(frames, self._left_out):
            return []
        result.peer_reads += name == "read" and self._surroundings.is_peer(descriptor)
        rows = [self._origin_row(name, frames), result.syscalls.setdefault(name, SyscallCount())]
        for row in rows:
            row.count += 1
        return rows

    def _take_back_socket(self) -> None:
        """Only the connect that follows it shows what a socket was for."""
        last = self.attempts.last
        if last and last.name == "socket":
            for row in last.rows:
                row.count -= 1
                row.time_ns -= last.elapsed

    def _origin_row(self, name: str, frames: tuple[ScriptFrame, ...]) -> SyscallCount:
        """Past the cap, only a new kind of syscall gets a row with frames."""
        origins, origin = self._result.origins, (name, frames[:1] + frames[1:][-_MOST_FRAMES:])
        has_room = len(origins) < _MOST_ORIGINS or origin in origins or name not in self._result.syscalls
        return origins.setdefault(origin if has_room else (name, ()), SyscallCount())
