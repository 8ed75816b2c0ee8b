"""Checking that a process can take the agent with no change to what it does. Each check raises Unfit."""

import resource

from c2sys.arch import cpu
from c2sys.engines.inline.agent.image import Unfit, image
from c2sys.engines.inline.agent.region import Annex
from c2sys.linux import procfs
from c2sys.symbols.elf import BadElf, ElfFile
from c2sys.symbols.tables import elf_tables
from c2sys.tracee.tasks import Thread

_CAP_IPC_LOCK = 14
_STUBS = 1 << 19
# A limit must leave room for this many agents, so that one makes little difference.
_MARGIN = 32


def check_code(thread: Thread) -> None:
    if procfs.auxiliary_vector(thread.tid).get(procfs.AT_HWCAP2, 0) & cpu.agent_hwcap2 != cpu.agent_hwcap2:
        raise Unfit("runs on a CPU or a kernel (before 5.9) on which a thread cannot read its own thread pointer")
    if procfs.has_shadow_stack(thread.status()):
        raise Unfit("has a shadow stack, which a displaced call would not reach")


def check_limits(thread: Thread, annex: Annex, will_lock: bool = False) -> None:
    """Check that the agent takes no memory that the program counts on. It `will_lock` if mlockall comes next."""
    status = thread.status()
    private = image().symbols["agent_size"]
    size, data, locked = (int(status.get(key, "0").split()[0]) * 1024 for key in ("VmSize", "VmData", "VmLck"))
    footprint = private + annex.first_size + _STUBS
    needed = size + _MARGIN * footprint
    if needed > _limit(thread, resource.RLIMIT_AS) or data + _MARGIN * private > _limit(thread, resource.RLIMIT_DATA):
        raise Unfit("has little room under its limit on memory")
    # mlockall holds the whole address space against its limit, used or not.
    is_tight = size - footprint * will_lock <= _limit(thread, resource.RLIMIT_MEMLOCK) < needed
    if is_tight and not procfs.has_capability(_CAP_IPC_LOCK, thread.tid) and (will_lock or locked or _may_lock(thread)):
        raise Unfit("may lock its memory, and has little room under its limit on that")


def _may_lock(thread: Thread) -> bool:
    try:
        return any(table.indexes_named(["mlockall"]) for table in elf_tables(ElfFile.open(f"/proc/{thread.tid}/exe")))
    except (OSError, BadElf):
        return False


def _limit(thread: Thread, kind: int) -> float:
    try:
        limit = resource.prlimit(thread.tid, kind)[0]
    except OSError:
        return float("inf")
    return float("inf") if limit == resource.RLIM_INFINITY else limit
