"""Finding the file that holds what was stripped from a binary."""

import os
import zlib
from collections.abc import Iterator

from c2sys.base.debug import log
from c2sys.base.resources import raise_if_shortage
from c2sys.symbols.elf import BadElf, ElfFile

_DEBUG_ROOT = "/usr/lib/debug"


def find_debug_file(elf: ElfFile, path: str, root: str) -> ElfFile | None:
    """Find a binary's debug file. `root` is the target's view of the file system; ours is tried next."""
    link = elf.contents(elf.section(".gnu_debuglink"))
    name = os.fsdecode(link.partition(b"\0")[0])
    folder = os.path.dirname(path)
    by_link = [f"{place}/{name}" for place in (folder, f"{folder}/.debug", _DEBUG_ROOT + folder) if name]
    for debug in _open_each([*_by_build_id(elf.build_id), *by_link], root):
        if os.path.sameopenfile(debug.descriptor, elf.descriptor):
            continue  # The link may give the binary's own name, for a file in another folder.
        if debug.build_id == elf.build_id if elf.build_id else _checksum(debug) == link[-4:]:
            log("found the debug file of %s", path)
            return debug
        log("a debug file of %s is from another build", path)
    return None


def supplement_link(debug: ElfFile) -> tuple[str, bytes]:
    """The name of the file into which dwz moved what a whole package shares, and what tells it from others."""
    standard = debug.contents(debug.section(".debug_sup"))
    name, _, identity = (standard[3:] or debug.contents(debug.section(".gnu_debugaltlink"))).partition(b"\0")
    # DWARF 5 puts a version and a flag before the name, and a length before the checksum.
    return os.fsdecode(name), identity[1:] if standard else identity


def find_supplement(debug: ElfFile, root: str) -> ElfFile | None:
    name, identity = supplement_link(debug)
    if not name:
        return None
    # A relative name starts from where the debug file really is, not from a link to it under .build-id.
    folder = os.path.dirname(os.readlink(f"/proc/self/fd/{debug.descriptor}"))
    paths = [os.path.join(folder, name), f"{folder}/{os.path.basename(name)}", *_by_build_id(identity.hex())]
    candidates = _open_each(paths, root)
    return next((elf for elf in candidates if identity.hex() in (elf.build_id, supplement_link(elf)[1].hex())), None)


def find_split_files(name: str, built_in: str, path: str, root: str) -> Iterator[ElfFile]:
    """Open each file that may hold what -gsplit-dwarf wrote to `name`: where built, by the binary, or packaged."""
    folder = os.path.dirname(path)
    paths = [os.path.join(folder, built_in, name), os.path.join(folder, name), f"{folder}/{os.path.basename(name)}"]
    return _open_each([*dict.fromkeys(paths), f"{path}.dwp", f"{_DEBUG_ROOT}{path}.dwp"], root)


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
            if any(map(elf.section, (".symtab", ".debug_info", ".debug_str", ".debug_info.dwo"))):
                yield elf


def _checksum(elf: ElfFile) -> bytes:
    checksum = 0
    step = 1 << 20
    for offset in range(0, elf.size, step):
        checksum = zlib.crc32(elf.read_file(offset, step), checksum)
    return checksum.to_bytes(4, "little")
