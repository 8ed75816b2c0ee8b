"""What the agent is told before it explains anything: what the run wants, and what each syscall's arguments are."""

from ctypes import Structure, sizeof
from typing import NamedTuple

from c2sys.arch import cpu, syscall_numbers
from c2sys.base.words import WORD_MASK
from c2sys.engines.inline.agent.layout import Table
from c2sys.engines.inline.agent.region import Annex, Extent
from c2sys.engines.inline.explaining import layout
from c2sys.engines.inline.explaining.layout import Effect, Explaining
from c2sys.protocol.messages import MOST_SHOWN
from c2sys.protocol.request import Request
from c2sys.records import Needs
from c2sys.syscalls import arguments, files, sockets, waits

_NO_LIMIT = 0xFFFFFFFF
_SYSCALLS_BY_EFFECT = {
    Effect.CHANGES_FIRST: "close bind listen",
    Effect.CHANGES_SECOND: "dup2 dup3",
    Effect.CHANGES_FOLDER: "chdir fchdir",
    Effect.CHANGES_ANY: "close_range rename renameat renameat2 symlink symlinkat mount move_mount umount2",
    Effect.CHANGES_ROOT: "chroot pivot_root setns unshare",
    Effect.CLOSES_UNSEEN: "io_uring_setup io_uring_enter",
    Effect.UNMAPS_RANGE: "madvise mmap mprotect mremap munmap pkey_mprotect remap_file_pages",
    Effect.MOVES_BREAK: "brk",
    Effect.UNMAPS_ANY: "shmdt",
    Effect.CONNECTS: "connect",
    Effect.ACCEPTS: "accept accept4",
    Effect.MAKES_SOCKET: "socket",
    Effect.OPENS: " ".join(files.OPENS),
}
_EFFECTS = {name: effect for effect, names in _SYSCALLS_BY_EFFECT.items() for name in names.split()}
_OPEN_FLAGS = {"open": 1, "openat": 2}


class Room(NamedTuple):
    """Says how much of the tables a target has mapped."""

    rules: int
    log_slots: int
    memo: int
    has_details: bool

    @property
    def annex(self) -> Annex:
        """Three of them never grow, but each part of an annex goes with some table."""
        log_size = self.log_slots * layout.SLOT_SIZE + layout.LOG_OVERRUN
        before_details = Explaining.details.offset - Explaining.descriptors.offset
        extents = (
            (Table.THREADS, Extent(Explaining.explainers.offset, sizeof(layout.Explainer))),
            (Table.SITES, Extent(Explaining.memo.offset, 0, head=8 * self.memo)),
            (Table.SITES, Extent(Explaining.rules.offset, 0, head=self.rules * sizeof(layout.Rule))),
            (Table.SITES, Extent(Explaining.log.offset, 0, head=log_size)),
            (Table.CALLS, Extent(Explaining.descriptors.offset, sizeof(layout.Details), head=before_details)),
        )
        return Annex(sizeof(Explaining), extents if self.has_details else extents[:-1])


# For explaining every syscall, and for explaining only the slow ones.
FULL_ROOM = Room(layout.MOST_RULES, layout.LOG_SLOTS, layout.MEMO_SIZE, has_details=True)
SMALL_ROOM = Room(4096, 1024, 4096, has_details=False)


class _Start(Structure):
    """Has the fields of `Explaining` up to its shapes, which are the same for every process of a run."""

    _fields_ = Explaining._fields_[: [field[0] for field in Explaining._fields_].index("shapes") + 1]


def first_bytes(request: Request, needs: Needs, room: Room, unnamed_frame: int) -> bytes:
    """Return what every `Explaining` of a run starts with."""
    start = _Start(shortest_wait=waits.SHORTEST_WAIT, unnamed_frame=unnamed_frame, map_stamp=WORD_MASK)
    start.most_rules, start.log_slots, start.memo_size = room.rules, room.log_slots, room.memo
    start.free_rules = room.rules - 1
    start.wants_stacks = Needs.STACKS in needs
    start.wants_files = Needs.FILES in needs
    start.wants_invocations = Needs.ARGUMENTS in needs
    start.wants_failed_only = request.failed_only and not request.timeline
    start.has_path_filter = bool(request.paths)
    start.leaves_every_call = request.wants_every_call
    start.most_invocations = _NO_LIMIT if request.timeline else MOST_SHOWN
    names_every_socket = start.wants_invocations or any("socket" in glob for glob in request.paths)
    names_some = start.wants_files or request.keeps_slowest
    start.most_sockets = _NO_LIMIT if names_every_socket else sockets.MOST_NAMED * names_some
    saved = cpu.signal_frame_registers
    link = 0 if cpu.link is None else saved[cpu.dwarf_return]
    start.signal_frame[:] = (cpu.signal_frame_pc, saved[cpu.dwarf_sp], saved[cpu.dwarf_frame_pointer], link)
    for number in range(layout.MOST_SHAPES):
        _describe(start.shapes[number], syscall_numbers.name_of(number), needs, bool(request.paths))
    return bytes(start)


def _describe(shape: layout.Shape, name: str, needs: Needs, has_path_filter: bool) -> None:
    shape.effect = _EFFECTS.get(name, Effect.NO_EFFECT)
    shape.subject = ord(files.subject_of(name) or "\0")
    if Needs.EVERY_SYSCALL in needs and name in waits.WAIT_FOR_A_PEER:
        shape.may_wait_for_peer = shape.needed = 1
    if (has_path_filter or Needs.FILES in needs) and (letters := files.LAYOUTS.get(name)):
        shape.files[: len(letters)] = letters.encode()
        for index, letter in enumerate(letters):
            shape.needed |= (0b11 if letter in "aAst" else letter != "-") << index
        if name in _OPEN_FLAGS:
            shape.has_open_flags = 1
            shape.needed |= 1 << _OPEN_FLAGS[name]
    if Needs.ARGUMENTS in needs:
        letters = arguments.contents_wanted(name)[: layout.ARGUMENTS]
        shape.contents[: len(letters)] = letters.encode()
        shape.needed |= (1 << len(letters)) - 1
