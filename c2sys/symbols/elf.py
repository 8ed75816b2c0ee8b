"""The headers and raw contents of an ELF file.

pyelftools reads the DWARF and CFI in them. Its import alone takes longer than the rest of an attach,
so the three fixed headers, which every run needs, are unpacked here. Files are read and never mapped:
a library that is overwritten in place would kill the tracer with SIGBUS.
"""

import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

from c2sys.arch import cpu
from c2sys.base.debug import log
from c2sys.base.resources import raise_if_shortage
from c2sys.base.text import decode
from c2sys.errors import UsageError
from c2sys.linux import libc

PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE, PT_GNU_EH_FRAME = 1, 2, 3, 4, 0x6474E550
SHT_SYMTAB, SHT_RELA, SHT_NOBITS, SHT_DYNSYM = 2, 4, 8, 11
_COMPRESSED = 0x800
_ZLIB, _ZSTD = 1, 2
_BUILD_ID_NOTE = 3
_HEADER = struct.Struct("<4sBB12xH12xQQ6xHHHHH")
_SEGMENT = struct.Struct("<IIQQ8xQQQ")
_SECTION = struct.Struct("<IIQQQQI20x")
_WRITABLE = 2
_DT_NEEDED = 1


class BadElf(Exception):
    """A file cannot be used. The message completes a sentence that starts with its name."""


class NotElf(BadElf):
    """The file is something else altogether, such as a script."""


class Segment(NamedTuple):
    """A program header: a part of the file as the loader sees it."""

    kind: int
    flags: int
    offset: int
    address: int
    file_size: int
    size: int
    alignment: int

    @property
    def is_code(self) -> bool:
        return self.kind == PT_LOAD and bool(self.flags & 1)


class Section(NamedTuple):
    """A section header: a part of the file as the linker sees it."""

    name: str
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int


class ElfFile:
    """Reads an ELF file. It owns its descriptor, so that names resolve after the process and the path have gone."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.size = os.fstat(descriptor).st_size
        self.damage: str | None = None
        head = self.read_file(0, _HEADER.size)
        if not head.startswith(b"\x7fELF"):
            raise NotElf("is not an ELF file")
        if len(head) < _HEADER.size:
            raise BadElf("is truncated")
        _, width, _, machine, segments_at, sections_at, _, segments, _, sections, names = _HEADER.unpack(head)
        if width != 2 or machine != cpu.elf_machine:
            raise BadElf("is a 32-bit program" if width == 1 else f"is not built for {cpu.name}")
        self.segments = [Segment(*row) for row in self._table(_SEGMENT, segments_at, segments)]
        try:
            self.sections = self._sections(sections_at, sections, names) if sections_at else []
        except (BadElf, IndexError):
            self.sections = []
            self.damage = "is truncated or damaged; rebuild or reinstall it"
        self._by_name = {section.name: section for section in self.sections if section.kind != SHT_NOBITS}

    @classmethod
    def open(cls, path: str) -> "ElfFile":
        return cls(os.open(path, os.O_RDONLY | os.O_NONBLOCK))

    @classmethod
    def from_parts(cls, parts: list[tuple[int, bytes]]) -> "ElfFile":
        descriptor = libc.memfd_create("c2sys-elf")
        try:
            for offset, data in parts:
                os.pwrite(descriptor, data, offset)
        except OSError:
            os.close(descriptor)
            raise
        return cls(descriptor)

    def __del__(self) -> None:
        os.close(self.descriptor)

    def _table(self, row: struct.Struct, offset: int, count: int) -> Iterator[tuple[int, ...]]:
        raw = self.read_file(offset, row.size * count)
        if len(raw) < row.size * count:
            raise BadElf("is truncated")
        return row.iter_unpack(raw)

    def _sections(self, offset: int, count: int, names_index: int) -> list[Section]:
        # Numbers too large for the file's header stand in the first section's.
        *_, true_count, true_names_index = next(self._table(_SECTION, offset, 1))
        rows = list(self._table(_SECTION, offset, count or true_count))
        names = self.read_file(*rows[true_names_index if names_index == 0xFFFF else names_index][4:6])
        return [Section(decode(names[row[0] : names.find(b"\0", row[0])]), *row[1:]) for row in rows]

    def read_file(self, offset: int, size: int) -> bytes:
        return os.pread(self.descriptor, min(size, self.size - offset), offset) if offset < self.size else b""

    def segment_at(self, address: int) -> Segment | None:
        for segment in self.segments:
            if segment.kind == PT_LOAD and 0 <= address - segment.address < segment.file_size:
                return segment
        return None

    def is_code(self, address: int) -> bool:
        segment = self.segment_at(address)
        return segment is not None and segment.is_code

    @property
    def has_writable_code(self) -> bool:
        return any(each.is_code and each.flags & _WRITABLE for each in self.segments)

    def offset_of(self, address: int) -> int | None:
        segment = self.segment_at(address)
        return address - segment.address + segment.offset if segment else None

    def read(self, address: int, size: int) -> bytes:
        offset = self.offset_of(address)
        return b"" if offset is None else self.read_file(offset, size)

    def segment(self, kind: int) -> Segment | None:
        return next((segment for segment in self.segments if segment.kind == kind), None)

    def segment_contents(self, kind: int) -> bytes:
        segment = self.segment(kind)
        return self.read_file(segment.offset, segment.file_size) if segment else b""

    def dynamic_tags(self) -> dict[int, int]:
        raw = self.segment_contents(PT_DYNAMIC)
        return dict(struct.iter_unpack("<QQ", raw[: len(raw) // 16 * 16]))

    def section(self, name: str) -> Section | None:
        return self._by_name.get(name) or self._by_name.get(name.replace(".debug", ".zdebug"))

    def contents(self, section: Section | None) -> bytes:
        """Return a section's bytes, decompressed, or none if that fails."""
        if section is None:
            return b""
        raw = self.read_file(section.offset, section.size)
        if section.flags & _COMPRESSED:
            return _decompress(int.from_bytes(raw[:4], "little"), raw[24:])
        return _decompress(_ZLIB, raw[12:]) if section.name.startswith(".zdebug") else raw

    def relocations(self) -> Iterator[tuple[int, int, int, int]]:
        """Yield each relocation as its address, kind, index in .dynsym, and addend."""
        for section in self.sections:
            if section.kind == SHT_RELA and section.address:
                raw = self.contents(section)
                yield from struct.iter_unpack("<QIIQ", raw[: len(raw) // 24 * 24])

    @cached_property
    def span(self) -> tuple[int, int]:
        loaded = [segment for segment in self.segments if segment.kind == PT_LOAD]
        return (
            min((segment.address for segment in loaded), default=0),
            max((segment.address + segment.size for segment in loaded), default=0),
        )

    @cached_property
    def entry(self) -> int:
        """Where a process begins, or 0 for a library, in which old linkers put just any address."""
        is_library = not self.interpreter and _DT_NEEDED in self.dynamic_tags()
        return 0 if is_library else int.from_bytes(self.read_file(24, 8), "little")

    @cached_property
    def interpreter(self) -> str | None:
        return self.segment(PT_INTERP) and os.fsdecode(self.segment_contents(PT_INTERP).partition(b"\0")[0])

    @cached_property
    def build_id(self) -> str | None:
        notes = [(each.offset, each.size) for each in self.sections if each.name == ".note.gnu.build-id"]
        notes += [(each.offset, each.file_size) for each in self.segments if each.kind == PT_NOTE]
        for offset, size in notes:
            raw = self.read_file(offset, size)
            found = raw.find(struct.pack("<I4s", _BUILD_ID_NOTE, b"GNU"))
            if found >= 8:
                return raw[found + 8 : found + 8 + int.from_bytes(raw[found - 4 : found], "little")].hex()
        return None


def _decompress(method: int, raw: bytes) -> bytes:
    if method == _ZSTD:
        import zstandard  # Here, for start-up time.

        try:
            return zstandard.ZstdDecompressor().stream_reader(raw, read_across_frames=True).read()
        except zstandard.ZstdError:
            return b""
    try:
        return zlib.decompress(raw)
    except zlib.error:
        return b""


@contextmanager
def tolerating_damage(what: str) -> Iterator[None]:
    """Leave the block, and log why, if parsing fails. Damaged input makes pyelftools raise nearly anything."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        # A MemoryError here comes from a damaged length, so only the kernel's word counts as a shortage.
        if isinstance(error, OSError):
            raise_if_shortage(error)
        log("cannot parse %s: %r", what, error)
