"""Finding the file that holds what was stripped from a binary."""

import os
import zlib
from collections.abc import Iterator

from c2sys.base.debug import log
from c2sys.base.resources import raise_if_shortage
from c2sys.symbols.elf import BadElf, ElfFile

_DEBUG_ROOT = "/usr/lib/debug"


def find_debug_file(elf: ElfFile, path: str, root: str) -> ElfFile | None:
    """`root` is the target's view of the file system; ours is tried next."""
    link = elf.contents(elf.section(".gnu_debuglink"))
    name, folder = os.fsdecode(link.partition(b"\0")[0]), os.path.dirname(path)
    by_link = [f"{place}/{name}" for place in (folder, f"{folder}/.debug", _DEBUG_ROOT + folder) if name]
    for debug in _open_each([*_by_build_id(elf.build_id), *by_link], root):
        if debug.build_id == elf.build_id if elf.build_id else _checksum(debug) == link[-4:]:
            log("found the debug file of %s", path)
            return debug
        log("a debug file of %s is from another build", path)
    return None


def find_supplement(debug: ElfFile, root: str) -> ElfFile | None:
    """The DWARF that dwz moved into a file shared by a whole package."""
    name, _, build_id = debug.contents(debug.section(".gnu_debugaltlink")).partition(b"\0")
    candidates = _open_each([os.fsdecode(name), *_by_build_id(build_id.hex())] if name else [], root)
    return next((elf for elf in candidates if elf.build_id == build_id.hex()), None)


def mini_debug_info(elf: ElfFile) -> ElfFile | None:
    packed = elf.contents(elf.section(".gnu_debugdata"))
    if not packed:
        return None
    import lzma  # Here, for start-up time.

    try:
        return ElfFile.from_parts([(0, lzma.decompress(packed))])
    except (lzma.LZMAError, BadElf):
        return None


def _by_build_id(build_id: str | None) -> list[str]:
    if not build_id:
        return []
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    clients = (
        os.environ.get("DEBUGINFOD_CACHE_PATH"),
        f"{cache}/debuginfod_client",
        os.path.expanduser("~/.debuginfod_client_cache"),
    )
    return [
        f"{_DEBUG_ROOT}/.build-id/{build_id[:2]}/{build_id[2:]}.debug",
        *(f"{os.path.abspath(folder)}/{build_id}/debuginfo" for folder in clients if folder),
    ]


def _open_each(paths: list[str], root: str) -> Iterator[ElfFile]:
    for path in paths:
        for prefix in dict.fromkeys((root, "")):
            try:
                elf = ElfFile.open(prefix + path)
            except (OSError, BadElf) as error:
                raise_if_shortage(error)
                log("no debug file at %s%s: %s", prefix, path, getattr(error, "strerror", error))
                continue
            if elf.section(".symtab") or elf.section(".debug_info"):
                yield elf


def _checksum(elf: ElfFile) -> bytes:
    checksum, step = 0, 1 << 20
    for offset in range(0, elf.size, step):
        checksum = zlib.crc32(elf.read_file(offset, step), checksum)
    return checksum.to_bytes(4, "little")
