"""What each sampled process had mapped and was called, at the time of each sample."""

import os
from contextlib import closing
from functools import cached_property

from c2sys.base.debug import log
from c2sys.linux import procfs
from c2sys.linux.memory import Memory
from c2sys.linux.procfs import Mapping
from c2sys.sampling.images import Image
from c2sys.sampling.records import Born, Died, Mapped, Named
from c2sys.symbols.binary import Binary
from c2sys.symbols.cpython.builds import is_readable_python
from c2sys.symbols.modules import VDSO, Library, Module, ModuleMap, load_bias

# An exiting thread is still sampled for a while after the record of its death.
_REMEMBERED_DEAD = 256


class Processes:
    """Follows the kernel's records of forks, execs, mappings and exits, in their order."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self._images: dict[int, Image] = {}
        self._names: dict[int, str] = {}
        self._threads: dict[int, set[int]] = {}
        self._dead: list[Died] = []

    def add_running(self, pid: int) -> None:
        self._threads[pid] = set(procfs.threads(pid))
        self._names.update((tid, procfs.name(tid)) for tid in self._threads[pid])
        for mapping in procfs.mappings(procfs.live_thread(pid)):
            if mapping.executable:
                self._map(pid, mapping)

    def image(self, pid: int) -> Image:
        return self._images.get(pid) or self._images.setdefault(pid, Image(pid))

    def python(self, pid: int) -> Module | None:
        """The interpreter that a process is known to have. Any thread may ask."""
        image = self._images.get(pid)
        return image.python if image else None

    def name(self, tid: int) -> str:
        return self._names.get(tid, "[unknown]")

    def apply(self, record: Mapped | Named | Born | Died) -> None:
        if isinstance(record, Mapped):
            self._map(record.pid, record.mapping)
        elif isinstance(record, Died):
            self._bury(record)
        elif isinstance(record, Named):
            self._names[record.tid] = record.name
            if record.by_exec:
                self._images[record.pid], self._threads[record.pid] = Image(record.pid), {record.tid}
        else:
            self._names[record.tid] = self.name(record.parent_tid)
            self._threads.setdefault(record.pid, set()).add(record.tid)
            if record.pid != record.parent_pid:
                parent = self.image(record.parent_pid)
                self._images[record.pid] = Image(record.pid, parent.modules, list(parent.unreadable), parent.python)

    def _bury(self, record: Died) -> None:
        self._threads.get(record.pid, set()).discard(record.tid)
        self._dead.append(record)
        if len(self._dead) > _REMEMBERED_DEAD:
            _, pid, tid = self._dead.pop(0)
            if tid not in self._threads.get(pid, ()):
                self._names.pop(tid, None)
            if not self._threads.get(pid):
                self._threads.pop(pid, None)
                self._images.pop(pid, None)

    def _map(self, pid: int, mapping: Mapping) -> None:
        image = self.image(pid)
        if mapping.path == VDSO:
            mapping = mapping._replace(offset=0)
        binary = self._binary(pid, mapping)
        modules = [each for each in image.modules.modules if not _overlaps(each, mapping)]
        if binary and (bias := load_bias(binary.elf, mapping)) is not None:
            same = [each for each in image.modules.modules if (each.binary, each.bias) == (binary, bias)]
            parts = [mapping._replace(start=start, end=end) for each in same for start, end in each.ranges]
            modules = [each for each in modules if each not in same]
            modules.append(Module.mapped(binary, bias, list(dict.fromkeys([mapping, *parts]))))
            if is_readable_python(binary):
                image.python = modules[-1]
        elif mapping.inode:
            image.unreadable = [mapping, *image.unreadable[:100]]
        image.modules = ModuleMap(modules)

    def _binary(self, pid: int, mapping: Mapping) -> Binary | None:
        """A shortage of descriptors costs the profile only the names in this mapping."""
        try:
            if mapping.path == VDSO:
                return self._vdso
            return self.library.binary(pid, mapping, None, []) if mapping.inode else None
        except OSError as error:
            log("cannot open %s: %s", mapping.path, error)
            return None

    @cached_property
    def _vdso(self) -> Binary | None:
        """Every 64-bit process has the same one."""
        own = [mapping for mapping in procfs.mappings(os.getpid()) if mapping.path == VDSO]
        with closing(Memory(os.getpid(), writable=False)) as memory:
            return self.library.binary(os.getpid(), own[0], memory, own) if own else None


def _overlaps(module: Module, mapping: Mapping) -> bool:
    return any(start < mapping.end and mapping.start < end for start, end in module.ranges)
