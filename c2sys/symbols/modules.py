"""The binaries that a process has mapped, and where."""

import ctypes
import os
from bisect import bisect_right, insort
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from operator import itemgetter
from weakref import WeakValueDictionary

from c2sys.base.debug import log
from c2sys.base.resources import files_to_keep, raise_if_shortage
from c2sys.base.text import from_system
from c2sys.linux import procfs
from c2sys.linux.memory import PAGE_SIZE, Memory
from c2sys.linux.procfs import Mapping
from c2sys.symbols.binary import Binary
from c2sys.symbols.elf import BadElf, ElfFile, NotElf
from c2sys.symbols.hook import HOOK, hook_bias, hook_binary, hook_code
from c2sys.symbols.run_names import run_name

VDSO = "[vdso]"
KEPT_BINARIES = 48
_DELETED = " (deleted)"
_PINNED_FILES = 128
_REMEMBERED_FAILURES = 1024

# A file's device, inode and modification time; the last is None if only memory holds the file.
_FileKey = tuple[str, int, int | None]


class Maps:
    """Holds one reading of /proc/PID/maps, and how it differs from an earlier one. A dead process has no mappings.

    Only the lines that changed are parsed, so reading again costs little.
    """

    def __init__(self, tid: int, earlier: "Maps | None") -> None:
        lines = set(procfs.read(f"/proc/{tid}/maps").split(b"\n")[:-1])
        self._by_line: dict[bytes, Mapping] = earlier._by_line.copy() if earlier else {}
        self.removed = [self._by_line.pop(line) for line in self._by_line.keys() - lines]
        added = {line: procfs.parse_mapping(line) for line in lines.difference(self._by_line)}
        self._by_line.update(added)
        self.added = sorted(added.values())
        # In no particular order.
        self.mappings = list(self._by_line.values())


@dataclass(frozen=True)
class Module:
    """Places a binary in one process. `bias` is what the loader added to its addresses."""

    binary: Binary
    bias: int
    path: str = field(compare=False)
    ranges: tuple[tuple[int, int], ...] = field(compare=False)
    is_executable: bool = field(compare=False, default=False)
    inode: int = field(compare=False, default=0)
    # The ranges that the program has copied to anonymous memory, to have them on huge pages.
    remapped: tuple[tuple[int, int], ...] = field(compare=False, default=())
    # For a program that was run through a link, the link's name.
    run_as: str | None = field(compare=False, default=None)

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

    def named_as_run(self, tid: int, memory: Memory | None = None) -> "Module":
        return replace(self, run_as=run_name(tid, self.path, memory))

    @property
    def name(self) -> str:
        return from_system(self.run_as or os.path.basename(self.path))

    def frame_name(self, address: int) -> str:
        """A function with no name goes by the address of its start, so that all its frames are alike."""
        address -= self.bias
        if name := self.binary.name_at(address):
            return name
        start = self.binary.frame_rules.function_start(address) or address
        symbol = self.binary.function_at(start)  # A function in assembly may have a symbol with no size.
        return (symbol and not symbol.size and self.binary.name_at(start)) or f"{self.name}+{start:#x}"


def hook_module(bias: int) -> Module:
    return Module(hook_binary(), bias, HOOK, ((bias + hook_code().start, bias + hook_code().stop),))


class ModuleMap:
    """Finds the modules of one process at one time, by address. It is never changed once it has been made."""

    def __init__(self, modules: list[Module]) -> None:
        self.modules = modules
        # The reading that it was made from, if any, against which the next scan compares its own.
        self.maps: Maps | None = None
        # Code from files that could not be read as binaries, and of which nothing is therefore known.
        self.unread: list[Mapping] = []
        self._ranges = sorted(((*span, module) for module in modules for span in module.ranges), key=itemgetter(0))

    @property
    def has_go(self) -> bool:
        return any(module.binary.go for module in self.modules)

    def at(self, address: int) -> Module | None:
        index = bisect_right(self._ranges, address, key=itemgetter(0)) - 1
        return self._ranges[index][2] if index >= 0 and address < self._ranges[index][1] else None

    def changed(self, gone: list[Module], added: list[Module], maps: Maps | None) -> "ModuleMap":
        """Make the next map without sorting again what stays."""
        new = ModuleMap([])
        new.modules = self.modules + added
        new._ranges = self._ranges.copy()
        new.maps = maps
        if dropped := set(map(id, gone)):
            new.modules = [module for module in new.modules if id(module) not in dropped]
            new._ranges = [row for row in new._ranges if id(row[2]) not in dropped]
        for module in added:
            for start, end in module.ranges:
                insort(new._ranges, (start, end, module), key=itemgetter(0))
        return new


class _Pin:
    """Keeps a file open, with a path that works even after the file's own, or the thread in that, has gone."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.path = f"/proc/self/fd/{descriptor}"
        self.details = os.fstat(descriptor)

    def __del__(self) -> None:
        os.close(self._descriptor)


class Library:
    """Opens each file once, however many processes map it.

    A binary stays open while a module uses it. So do the few that were asked for last, since the next exec is likely
    to want them. `problems` says, by path, why a file could not be used.
    """

    def __init__(self, complete: Callable[[Binary], Binary] = lambda binary: binary) -> None:
        """`complete` is given each file once, and may find more of its symbols."""
        self._complete = complete
        self._in_use: WeakValueDictionary[_FileKey, Binary] = WeakValueDictionary()
        self._recent: dict[Binary, None] = {}
        self._unusable: set[_FileKey] = set()
        self._latest_scan: ModuleMap | None = None
        self._pinned: dict[int, _Pin] = {}
        self.problems: dict[str, str] = {}

    def pin(self, pid: int, mapping: Mapping) -> None:
        """Hold a file open, cheaply and from any thread, in case it is deleted before it is needed."""
        if mapping.inode and mapping.inode not in self._pinned:
            if len(self._pinned) >= files_to_keep(_PINNED_FILES):
                del self._pinned[next(iter(self._pinned))]
            with suppress(OSError):
                if found := _find_file(pid, mapping, [mapping.path], None, []):
                    self._pinned[mapping.inode] = found

    def scan(self, tid: int, memory: Memory, before: ModuleMap | None = None) -> ModuleMap:
        """Find the modules of a process. Given an earlier result, only what has changed since is looked at.

        Raises OSError if this process runs out of descriptors or memory; a later scan tries again.
        """
        before = before or ModuleMap([])
        maps = Maps(tid, before.maps)
        if not maps.mappings:
            return before
        gone = _unmapped(before, maps)
        code = _new_code(before, gone, maps)
        added = self._new_modules(tid, memory, code, maps.mappings)
        hooks = [hook_bias(each, memory) for each in maps.added if each.executable and not before.at(each.start)]
        added += [hook_module(bias) for bias in hooks if bias is not None]
        # It is held so that a look before attaching leaves nothing to be read again while threads are stopped.
        self._latest_scan = after = before.changed(gone, added, maps)
        after.unread = [each for each in before.unread if any(each.inode == part.inode for part in maps.mappings)]
        after.unread += [each for each in code if not (after.at(each.start) or each in after.unread)]
        return after

    def _new_modules(self, tid: int, memory: Memory, code: list[Mapping], mappings: list[Mapping]) -> list[Module]:
        found: dict[tuple[Binary, int], list[Mapping]] = {}
        for mapping in code:
            binary = self.binary(tid, mapping, memory, mappings)
            if binary and (bias := load_bias(binary.elf, mapping)) is not None:
                found.setdefault((binary, bias), []).append(mapping)
        if not found:
            return []
        anonymous = sorted(each for each in mappings if each.executable and _is_anonymous(each))
        for (binary, bias), parts in found.items():
            if parts[0].inode:
                parts += [each for each in anonymous if binary.elf.is_code(each.start - bias)]
        entry = procfs.auxiliary_vector(tid).get(procfs.AT_ENTRY, 0)
        modules = [Module.mapped(binary, bias, parts, entry) for (binary, bias), parts in found.items()]
        return [module.named_as_run(tid, memory) if module.is_executable else module for module in modules]

    def binary(self, tid: int, mapping: Mapping, memory: Memory | None, mappings: list[Mapping]) -> Binary | None:
        """Return the binary behind a mapping, or None if it has none that can be read. Raises as `scan` does."""
        path = mapping.path.removesuffix(_DELETED)
        pin = self._pinned.get(mapping.inode)
        found = _find_file(tid, mapping, [path, *([pin.path] if pin else [])], memory, mappings)
        # A file that we hold open keeps its inode number; only its contents can change.
        key = (mapping.device, mapping.inode, found.details.st_mtime_ns if found else None)
        binary = self._in_use.get(key) or (None if found else self._last_seen(mapping))
        if binary is None and key not in self._unusable:
            binary = self._open(tid, found.path if found else None, path, memory, mapping, mappings)
            if binary:
                log("read %s from %s", path, "its file" if found else "the process's memory")
                self._in_use[key] = binary
            elif found and len(self._unusable) < _REMEMBERED_FAILURES:
                self._unusable.add(key)
        if binary:
            self._keep(binary)
        return binary

    def _keep(self, binary: Binary) -> None:
        self._recent.pop(binary, None)
        self._recent[binary] = None
        if len(self._recent) > files_to_keep(KEPT_BINARIES):
            del self._recent[next(iter(self._recent))]

    def _last_seen(self, mapping: Mapping) -> Binary | None:
        versions = [binary for key, binary in self._in_use.items() if key[:2] == (mapping.device, mapping.inode)]
        return versions[-1] if versions else None

    def _open(
        self, tid: int, source: str | None, path: str, memory: Memory | None, mapping: Mapping, mappings: list[Mapping]
    ) -> Binary | None:
        try:
            if source:
                return self._complete(Binary(ElfFile.open(source), path, f"/proc/{tid}/root"))
            if memory:
                elf = _copy_from_memory(memory, mapping, mappings)
                elf = _unchanged_vdso(elf) if mapping.path == VDSO else elf
                return Binary(elf, path, f"/proc/{tid}/root", copied_at=load_bias(elf, mapping) or 0)
        except NotElf:
            pass  # A just-in-time compiler's file.
        except (OSError, BadElf) as error:
            raise_if_shortage(error)
            log("cannot use %s: %s", path, error)
            problem = f"cannot be read ({error.strerror})" if isinstance(error, OSError) else error
            self.problems[path] = f"{problem}; rebuild or reinstall it"
        return None


def _unmapped(before: ModuleMap, maps: Maps) -> list[Module]:
    """A module stays while any of it is mapped: its code may be writable just now, or on huge pages."""
    suspects = before.modules
    if before.maps:
        inodes = {mapping.inode for mapping in maps.removed}
        suspects = [module for module in suspects if module.inode in inodes and module.is_in(maps.removed)]
    return [module for module in suspects if not module.is_in(maps.mappings)]


def _new_code(before: ModuleMap, gone: list[Module], maps: Maps) -> list[Mapping]:
    """Return the new mappings of code that belong to no module that stays."""
    code = [each for each in maps.added if each.executable and not each.shared and (each.inode or each.path == VDSO)]
    inodes = {mapping.inode for mapping in code}
    owners = [module for module in before.modules if module.inode in inodes and module not in gone]
    return [mapping for mapping in code if not any(module.is_in([mapping]) for module in owners)]


def _is_anonymous(mapping: Mapping) -> bool:
    return not mapping.inode or mapping.path.startswith("/anon_hugepage")


def load_bias(elf: ElfFile, mapping: Mapping) -> int | None:
    last = mapping.offset + mapping.end - mapping.start
    for segment in elf.segments:
        if segment.is_code and mapping.offset < segment.offset + segment.file_size and segment.offset < last:
            return mapping.start - mapping.offset + segment.offset - segment.address
    return None


def _find_file(
    tid: int, mapping: Mapping, paths: list[str], memory: Memory | None, mappings: list[Mapping]
) -> _Pin | None:
    """Find the very file that is mapped, if it can be read. It is held at once, since the thread may end any time."""
    if not mapping.inode:
        return None
    inside = f"/proc/{tid}/root{paths[0]}"
    for name in (inside, f"/proc/{tid}/exe", f"/proc/{tid}/map_files/{mapping.start:x}-{mapping.end:x}", *paths):
        try:
            pin = _Pin(os.open(name, os.O_PATH))
        except OSError as error:
            raise_if_shortage(error)
            continue
        if not os.access(pin.path, os.R_OK):
            continue
        if pin.details.st_ino == mapping.inode or (name == inside and _same_head(pin.path, mapping, memory, mappings)):
            return pin
    return None


def _same_head(name: str, mapping: Mapping, memory: Memory | None, mappings: list[Mapping]) -> bool:
    """Whether the file begins as its mapping does. On some overlay file systems, their inode numbers differ."""
    head = next((part for part in mappings if part.inode == mapping.inode and not part.offset), None)
    if mapping.path.endswith(_DELETED) or head is None or memory is None or not os.path.isfile(name):
        return False
    with open(name, "rb") as file:
        return file.read(1024) == memory.read(head.start, 1024)


def _copy_from_memory(memory: Memory, mapping: Mapping, mappings: list[Mapping]) -> ElfFile:
    """The vDSO, or a library that an upgrade has replaced: its exported names and its CFI are in memory."""
    parts = sorted(part for part in mappings if (part.inode, part.path) == (mapping.inode, mapping.path))
    copies = [(part.offset, memory.read(part.start, part.end - part.start)) for part in parts]
    if not memory.read(mapping.start, 1):  # The process has ended meanwhile, and half a copy would mislead others.
        raise NotElf("has gone")
    elf = ElfFile.from_parts([(offset, data) for offset, data in copies if len(data) >= PAGE_SIZE])
    elf.damage = None
    return elf


def _unchanged_vdso(found: ElfFile) -> ElfFile:
    """A target's may hold the jumps of a tracer that was killed, so our own stands in if it is the same build."""
    for mapping in procfs.mappings(os.getpid()):
        if mapping.path == VDSO:
            own = ElfFile.from_parts([(0, ctypes.string_at(mapping.start, mapping.end - mapping.start))])
            return own if own.build_id and own.build_id == found.build_id else found
    return found
