"""Seeing to it that every syscall instruction of a process has probes, or that its calls are followed with ptrace."""

import os

from c2sys.base.text import from_system
from c2sys.engines import caveats
from c2sys.engines.inline.agent.image import Agent, is_abandoned
from c2sys.engines.inline.patching import jit
from c2sys.engines.inline.patching.patches import Patches
from c2sys.engines.inline.patching.plan import Patch, plan_of
from c2sys.linux import procfs, smaps
from c2sys.linux.procfs import Mapping
from c2sys.report.warnings import Warnings
from c2sys.symbols.modules import Module
from c2sys.tracee.jobs import finish
from c2sys.tracee.tasks import Space

_KERNELS_OWN = ("[vsyscall]", "[uprobes]", "[uprobes-trampoline]", "[sigpage]")
# A process that has made so much code is taken to go on doing so, and is no longer watched.
_MOST_UNKNOWN = 16
_LARGEST_BLANK = 8 << 20


class Coverage:
    """Knows which code of one address space has probes at its syscalls."""

    def __init__(self, space: Space, warnings: Warnings, agent: Agent, patches: Patches) -> None:
        self._space = space
        self._warnings = warnings
        self._agent = agent
        self._patches = patches
        self.has_begun = False
        # Until a function is traced in the process, only the syscalls that the tracer must hear of are probed.
        self._wants_all = False
        # Modules with a syscall instruction that has no probes.
        self._doubtful: set[Module] = set()
        # Modules that are still being searched for syscalls, since no thread could wait for that.
        self.pending: set[Module] = set()
        # Addresses of code that belongs to no module, and whether the process's mappings have been looked at for any.
        self._unknown: set[int] = set()
        self.has_looked = False
        # The loader has mapped the program's libraries, and is yet to relocate them.
        self.is_early = False

    def inherit(self, parent: "Coverage") -> None:
        self.has_begun = parent.has_begun
        self._doubtful = parent._doubtful.copy()
        self.pending = parent.pending.copy()
        self._unknown = parent._unknown.copy()
        self._wants_all = parent._wants_all
        self.has_looked = parent.has_looked

    @property
    def watches_code(self) -> bool:
        """Say whether the tracer must hear of each syscall that makes memory executable."""
        return self.has_looked and len(self._unknown) < _MOST_UNKNOWN

    @property
    def gap(self) -> str | None:
        """Say why calls must be followed with ptrace, if they must."""
        if self._doubtful and self._wants_all:
            return f"{min(module.name for module in self._doubtful)} has code that may be a syscall and takes no probe"
        if (unread := self._space.modules.unread) and self._wants_all:
            return f"a process has code from {from_system(os.path.basename(unread[0].path))}, which cannot be read"
        if self._unknown:
            return "a process has code of its own making, such as JIT code"
        if self.pending and self._wants_all:
            return "c2sys was still reading a library that had just been loaded"
        return None

    @property
    def is_gap_lasting(self) -> bool:
        return bool(self._doubtful or self._unknown or self._space.modules.unread)

    def cover(self, added: list[Module], is_idle: bool) -> None:
        for module in added if self._patches.areas.leftovers else ():
            if not self._patches.remove_leftovers(module, is_idle):
                caveats.unprobed(self._warnings, None, f"the code of {module.name} in memory differs from its file")
        if self._space.has_syscalls_counted and not self._wants_all:
            self._wants_all = True
            added = self._space.modules.modules
        for module in added:
            self.has_begun = True
            if self._can_place(module):
                self._place(module, is_idle)
            else:
                self.pending.add(module)
        if added and self.watches_code:
            self._unknown = {address for address in self._unknown if not any(address in each for each in added)}

    def cover_pending(self, is_idle: bool, may_map: bool) -> None:
        """Probe the modules that have been searched by now. One whose stubs lack room waits for a mapping."""
        for module in [module for module in self.pending if self._can_place(module)]:
            count = 2 * len(needed_patches(module, self._wants_all))
            if may_map or not count or self._patches.areas.reserve(module, count) is not None:
                self._place(module, is_idle)

    def _can_place(self, module: Module) -> bool:
        plan = plan_of(module.binary)
        return plan.is_ready and not (self.is_early and plan.is_relocated)

    def _place(self, module: Module, is_idle: bool) -> None:
        patches = needed_patches(module, self._wants_all)
        if (patches and self._patches.place(module, patches, False, is_idle)) or plan_of(module.binary).is_doubtful:
            self._doubtful.add(module)
        self.pending.discard(module)

    def forget(self, module: Module) -> None:
        self._doubtful.discard(module)
        self.pending.discard(module)

    def probe_before(self, end: int) -> int | None:
        """Return the address of the probe before the syscall instruction that ends here, if it has one."""
        module = self._space.modules.at(end - 1)
        if module is None or (before := plan_of(module.binary).syscall_ends.get(end - module.bias)) is None:
            return None
        return module.bias + before if self._patches.at(module.bias + before) else None

    def look_for_unknown_code(self, is_new: bool) -> None:
        """Look for code with no probes, once, before the first call can begin. From then on the agent tells of it.

        A program that `is_new` has not yet had the chance to rewrite its modules.
        """
        self.has_looked = True
        scanned = set(self._space.modules.maps.mappings) if self._space.modules.maps else set()
        for mapping in procfs.mappings(self._space.live_thread()):
            if mapping.inode and not mapping.shared and mapping not in scanned:
                continue  # The loader maps a library before it announces it.
            is_unknown = mapping.executable and not self._is_known(mapping)
            if is_unknown and not jit.is_trusted_code(mapping, self._space.modules.modules, self._space.memory):
                self._unknown.add(mapping.start)
        for mapping in () if is_new else smaps.once_writable_code(self._space.live_thread()):
            module = self._space.modules.at(mapping.start)
            # Code that has been copied to huge pages was writable only to be filled.
            if module and mapping.inode == module.inode and not plan_of(module.binary).is_relocated:
                self._unknown.add(mapping.start)

    def note_code(self, address: int) -> None:
        """Note that the process has made this memory executable. If it is a module's, it may have been rewritten."""
        self._unknown.add(address)

    def _is_known(self, mapping: Mapping) -> bool:
        """Say whether a mapping is the kernel's, a module's or ours. The kernel may join the agent's and its areas."""
        if mapping.path in _KERNELS_OWN or self._space.modules.at(mapping.start):
            return True
        ours = [range(self._agent.base, self._agent.control), *self._patches.areas.ranges]
        start = mapping.start
        for part in [*sorted(ours, key=lambda part: part.start), range(mapping.end, mapping.end)]:
            if start <= part.start <= mapping.end:
                if start < part.start and not self._is_unused(mapping, range(start, part.start)):
                    return False
                start = part.stop
        return True

    def _is_unused(self, mapping: Mapping, part: range) -> bool:
        """Say whether a part of a mapping is what an attach has left, or is blank and cannot be written.

        A child has such parts if one thread forked it while another was mapping the agent, the hook or stubs.
        """
        memory, size = self._space.memory, len(part)
        if mapping.inode:
            return False
        if is_abandoned(memory, part.start):
            return True
        return not mapping.writable and size <= _LARGEST_BLANK and memory.read(part.start, size) == bytes(size)


def needed_patches(module: Module, wants_all: bool) -> tuple[Patch, ...]:
    plan = plan_of(module.binary)
    finish(plan.prepare())
    return plan.for_syscalls if wants_all else plan.for_watched
