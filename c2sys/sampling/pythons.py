"""Which sampled processes run Python, known as soon as the kernel's records say so."""

import os
from collections.abc import Callable
from contextlib import suppress

from c2sys.sampling.records import Born, Died, Mapped, Named, Record
from c2sys.symbols.cpython.builds import is_readable_python
from c2sys.symbols.modules import Library, Module, load_bias


class Pythons:
    """Follows the records for the draining thread, which cannot wait until `Processes` has come to them."""

    def __init__(self, known_later: Callable[[int], Module | None]) -> None:
        """`known_later` answers for a process that was attached to, or whose interpreter has some other file name."""
        self._known_later = known_later
        self._by_pid: dict[int, Module] = {}
        self._library = Library()

    def of(self, pid: int) -> Module | None:
        return self._by_pid.get(pid) or self._known_later(pid)

    def follow(self, record: Record) -> None:
        if pid := ended_process(record):
            self._by_pid.pop(pid, None)
        elif isinstance(record, Born) and record.pid == record.tid and (python := self.of(record.parent_pid)):
            self._by_pid[record.pid] = python
        elif isinstance(record, Mapped) and os.path.basename(record.mapping.path).startswith(("python", "libpython")):
            with suppress(OSError):
                self._map(record)

    def _map(self, record: Mapped) -> None:
        binary = self._library.binary(record.pid, record.mapping, None, [])
        if binary and is_readable_python(binary) and (bias := load_bias(binary.elf, record.mapping)) is not None:
            self._by_pid[record.pid] = Module.mapped(binary, bias, [record.mapping])


def ended_process(record: Record) -> int | None:
    """The pid, if the record tells of an exit or an exec."""
    if (isinstance(record, Named) and record.by_exec) or (isinstance(record, Died) and record.pid == record.tid):
        return record.pid
    return None
