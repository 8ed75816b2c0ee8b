"""The name that a program was run as, where that was a link to its file: redis-server for redis-check-rdb."""

import os
from contextlib import closing, suppress

from c2sys.linux import procfs
from c2sys.linux.memory import Memory

_LONGEST_PATH = 4096
# These paths lead to a file, but do not name it.
_NAMELESS = ("/proc/", "/dev/fd/")


def run_name(tid: int, path: str, memory: Memory | None = None) -> str | None:
    """Return the name by which a process ran the file at `path`, if that is its program and has another name."""
    if memory is None:
        with suppress(OSError), closing(Memory(tid, writable=False)) as opened:
            return run_name(tid, path, opened)
        return None
    # Unlike argv[0], this is what exec was given, and servers do not write their status over it.
    given = os.fsdecode(memory.string(procfs.auxiliary_vector(tid).get(procfs.AT_EXECFN, 0), _LONGEST_PATH) or b"")
    name, own_name = os.path.basename(given), os.path.basename(path)
    # The loader is known by its file's name, however it was run.
    if name in ("", own_name) or given.startswith(_NAMELESS) or own_name.startswith("ld-"):
        return None
    # A script is no name for its interpreter. A relative path may lead nowhere by now, but most links lie nearby.
    root = f"/proc/{tid}/root"
    links = (
        root + given if given.startswith("/") else f"/proc/{tid}/cwd/{given}",
        f"{root}{os.path.dirname(path)}/{name}",
    )
    return name if any(_is_same_file(link, root + path) for link in links) else None


def _is_same_file(first: str, second: str) -> bool:
    try:
        return os.path.samefile(first, second)
    except OSError:
        return False
