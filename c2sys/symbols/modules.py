"""The binaries that a process has mapped, and where."""

import os
from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass, field

from c2sys.base.text import from_system
from c2sys.linux import procfs
from c2sys.linux.memory import PAGE_SIZE, Memory
from c2sys.linux.procfs import Mapping
from c2sys.symbols.binary import Binary
from c2sys.symbols.elf import BadElf, ElfFile, NotElf

VDSO = "[vdso]"
_DELETED = " (deleted)"
_CACHED_FILES = 256
_PINNED_FILES = 128


@dataclass(frozen=True)
class Module:
    binary: Binary
    bias: int
    path: str = field(compare=False)
    ranges: tuple[tuple[int, int], ...] = field(compare=False)
    is_executable: bool = field(compare=False, default=False)
    inode: int = field(compare=False, default=0)
    # The ranges that the program has copied to anonymous memory, to have them on huge pages.
    remapped: tuple[tuple[int, int], ...] = field(compare=False, default=())

    @classmethod
    def mapped(cls, binary: Binary, bias: int, parts: list[Mapping], entry: int = 0) -> "Module":
        ranges = tuple((part.start, part.end) for part in parts)
        return cls(
            binary,
            bias,
            parts[0].path.removesuffix(_DELETED),
            ranges,
            any(start <= entry < end for start, end in ranges),
            parts[0].inode,
            tuple((part.start, part.end) for part in parts if part.inode != parts[0].inode),
        )

    def is_in(self, mappings: list[Mapping]) -> bool:
        low, high = (self.bias + end for end in self.binary.elf.span)
        return any(part.inode == self.inode and part.start < high and low < part.end for part in mappings)

    def __contains__(self, address: int) -> bool:
        return any(start <= address < end for start, end in self.ranges)

    @property
    def name(self) -> str:
        return from_system(os.path.basename(self.path))

    def frame_name(self, address: int) -> str:
        return self.binary.name_at(address - self.bias) or f"{self.name}+{address - self.bias:#x}"


class ModuleMap:
    def __init__(self, modules: list[Module]) -> None:
        self.modules = modules
        self._ranges = sorted(
            ((start, end, module) for module in modules for start, end in module.ranges), key=lambda row: row[0]
        )
        self._starts = [row[0] for row in self._ranges]

    def at(self, address: int) -> Module | None:
        index = bisect_right(self._starts, address) - 1
        return self._ranges[index][2] if index >= 0 and address < self._ranges[index][1] else None


class _Pin:
    def __init__(self, descriptor: int) -> None:
        self._descriptor, self.path = descriptor, f"/proc/self/fd/{descriptor}"

    def __del__(self) -> None:
        os.close(self._descriptor)


class Library:
    """Opens each file once, however many processes map it."""

    def __init__(self) -> None:
        self._binaries: dict[tuple[object, ...], Binary | None] = {}
        self._pinned: dict[int, _Pin] = {}
        self.problems: dict[str, str] = {}

    def pin(self, pid: int, mapping: Mapping) -> None:
        """Hold a file open, cheaply and from any thread, in case it is deleted before it is needed."""
        if mapping.inode and mapping.inode not in self._pinned:
            if len(self._pinned) >= _PINNED_FILES:
                del self._pinned[next(iter(self._pinned))]
            if found := _find_file(pid, mapping, [mapping.path], None, []):
                with suppress(OSError):
                    self._pinned[mapping.inode] = _Pin(os.open(found[0], os.O_RDONLY | os.O_NONBLOCK))

    def scan(self, tid: int, memory: Memory, before: ModuleMap | None = None) -> ModuleMap:
        mappings = procfs.mappings(tid)
        # A module stays while any of it is mapped: its code may be writable just now, or on huge pages.
        kept = [module for module in (before.modules if before else []) if not mappings or module.is_in(mappings)]
        entry = procfs.auxiliary_vector(tid).get(procfs.AT_ENTRY, 0)
        found: dict[tuple[Binary, int], list[Mapping]] = {}
        for mapping in mappings:
            is_code = mapping.executable and not mapping.shared and (mapping.inode or mapping.path == VDSO)
            if is_code and not any(module.is_in([mapping]) for module in kept):
                binary = self.binary(tid, mapping, memory, mappings)
                if binary and (bias := load_bias(binary.elf, mapping)) is not None:
                    found.setdefault((binary, bias), []).append(mapping)
        for (binary, bias), parts in found.items():
            parts += [each for each in mappings if _is_remapped(each, parts[0], binary.elf, bias)]
        return ModuleMap(kept + [Module.mapped(binary, bias, parts, entry) for (binary, bias), parts in found.items()])

    def binary(self, tid: int, mapping: Mapping, memory: Memory | None, mappings: list[Mapping]) -> Binary | None:
        path = mapping.path.removesuffix(_DELETED)
        pin = self._pinned.get(mapping.inode)
        found = _find_file(tid, mapping, [path, *([pin.path] if pin else [])], memory, mappings)
        # A file that we hold open keeps its inode number; only its contents can change.
        key = (mapping.device, mapping.inode, found[1] if found else None)
        known = self._binaries.get(key) or (None if found else self._last_seen(mapping))
        if known or (found and key in self._binaries):
            return known
        if len(self._binaries) >= _CACHED_FILES:
            del self._binaries[next(iter(self._binaries))]
        self._binaries[key] = self._open(tid, found[0] if found else None, path, memory, mapping, mappings)
        return self._binaries[key]

    def _last_seen(self, mapping: Mapping) -> Binary | None:
        return next(
            (binary for key, binary in reversed(self._binaries.items()) if key[:2] == (mapping.device, mapping.inode)),
            None,
        )

    def _open(
        self, tid: int, source: str | None, path: str, memory: Memory | None, mapping: Mapping, mappings: list[Mapping]
    ) -> Binary | None:
        try:
            if source:
                return Binary(ElfFile.open(source), path, f"/proc/{tid}/root")
            if memory:
                elf = _copy_from_memory(memory, mapping, mappings)
                return Binary(elf, path, f"/proc/{tid}/root", copied_at=load_bias(elf, mapping) or 0)
        except NotElf:
            pass  # A just-in-time compiler's file.
        except (OSError, BadElf) as error:
            problem = f"cannot be read ({error.strerror})" if isinstance(error, OSError) else error
            self.problems[path] = f"{problem}; rebuild or reinstall it"
        return None


def _is_remapped(mapping: Mapping, own: Mapping, elf: ElfFile, bias: int) -> bool:
    is_anonymous = not mapping.inode or mapping.path.startswith("/anon_hugepage")
    return bool(own.inode) and is_anonymous and mapping.executable and elf.is_code(mapping.start - bias)


def load_bias(elf: ElfFile, mapping: Mapping) -> int | None:
    last = mapping.offset + mapping.end - mapping.start
    for segment in elf.segments:
        if segment.is_code and mapping.offset < segment.offset + segment.file_size and segment.offset < last:
            return mapping.start - mapping.offset + segment.offset - segment.address
    return None


def _find_file(
    tid: int, mapping: Mapping, paths: list[str], memory: Memory | None, mappings: list[Mapping]
) -> tuple[str, int] | None:
    """A readable name of the very file that is mapped, and its modification time."""
    inside = f"/proc/{tid}/root{paths[0]}"
    for name in (inside, f"/proc/{tid}/exe", f"/proc/{tid}/map_files/{mapping.start:x}-{mapping.end:x}", *paths):
        try:
            details = os.stat(name) if mapping.inode else None
        except OSError:
            continue
        if (
            details
            and os.access(name, os.R_OK)
            and (details.st_ino == mapping.inode or (name == inside and _same_head(name, mapping, memory, mappings)))
        ):
            return name, details.st_mtime_ns
    return None


def _same_head(name: str, mapping: Mapping, memory: Memory | None, mappings: list[Mapping]) -> bool:
    """On some overlay file systems, stat and the maps give one file different inode numbers."""
    head = next((part for part in mappings if part.inode == mapping.inode and not part.offset), None)
    if mapping.path.endswith(_DELETED) or head is None or memory is None or not os.path.isfile(name):
        return False
    with open(name, "rb") as file:
        return file.read(1024) == memory.read(head.start, 1024)


def _copy_from_memory(memory: Memory, mapping: Mapping, mappings: list[Mapping]) -> ElfFile:
    """The vDSO, or a library that an upgrade has replaced: its exported names and its CFI are in memory."""
    parts = [part for part in mappings if (part.inode, part.path) == (mapping.inode, mapping.path)]
    copies = [(part.offset, memory.read(part.start, part.end - part.start)) for part in parts]
    elf = ElfFile.from_parts([(offset, data) for offset, data in copies if len(data) >= PAGE_SIZE])
    elf.damage = None
    return elf
