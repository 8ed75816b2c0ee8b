"""Seeing to it that every syscall instruction of a process has probes, or that the report says which may not."""

from c2sys.base.debug import log
from c2sys.engines import caveats
from c2sys.engines.inline.image import Agent
from c2sys.engines.inline.patches import Patches
from c2sys.engines.inline.placing import Placer
from c2sys.engines.inline.scan import SyscallSite, scan
from c2sys.linux import procfs
from c2sys.linux.procfs import Mapping
from c2sys.probes.functions import has_text_relocations
from c2sys.report.warnings import Code, Warnings
from c2sys.symbols.modules import Module
from c2sys.tracee.libraries import is_loader_at_work
from c2sys.tracee.tasks import Space

_KERNELS_OWN = ("[vsyscall]", "[uprobes]", "[uprobes-trampoline]", "[sigpage]", "[stack]")


class Coverage:
    """Tracks which code of one address space has been scanned."""

    def __init__(
        self,
        space: Space,
        warnings: Warnings,
        agent: Agent,
        patches: Patches,
        placer: Placer,
        parent: "Coverage | None",
    ) -> None:
        self._space, self._warnings, self._agent, self._patches, self._placer = space, warnings, agent, patches, placer
        self._covered: set[Module] = set(parent._covered) if parent else set()
        # Modules with syscall instructions that have no probes. While there are any, calls are followed with ptrace.
        self.doubtful: set[Module] = set(parent.doubtful) if parent else set()
        self.has_unknown_code: bool = parent.has_unknown_code if parent else False
        # Code from files that no module has yet, and whether the program may have mapped it by itself.
        self._files: dict[Mapping, bool] = {}
        # For each module that is prepared but not complete, how many of its syscalls have their places.
        self._placed: dict[Module, int] = {}

    @property
    def is_scanned(self) -> bool:
        return bool(self._covered)

    def prepare(self, added: list[Module]) -> None:
        """Plan what may need memory mapped, and make room for the rest. This is quick."""
        for module in added if self._placed or self._covered else self._space.modules.modules:
            if module not in self._covered and module not in self._placed:
                sites = _usable_sites(module)
                self._patches.make_room(module.ranges[0][0], 2 * len(sites))
                self._placed[module] = sum(
                    self._placer.place_syscall(site, module) for site in sites if not site.is_easy
                )

    def complete(self) -> None:
        """Place the rest of the probes in the modules that have been prepared."""
        is_first = not self._covered
        while self._placed:
            self._cover(*self._placed.popitem())
        changed = self._patches.apply()
        if changed and self._space.memory.read(changed[0], 1) and (module := self._space.modules.at(changed[0])):
            caveats.unprobed(self._warnings, None, f"the code of {module.name} in memory differs from its file")
        self._files = {each: own for each, own in self._files.items() if own and not self._space.modules.at(each.start)}
        if is_first:
            self.look_for_unknown_code()

    def _cover(self, module: Module, placed: int) -> None:
        self._covered.add(module)
        found = scan(module.binary)
        placed += sum(self._placer.place_syscall(site, module) for site in _usable_sites(module) if site.is_easy)
        log("%s: %d of %d syscalls probed, %d doubtful", module.name, placed, len(found.sites), len(found.doubtful))
        if found.doubtful or placed < len(found.sites):
            self.doubtful.add(module)
            reason = f"{module.name} has code that may be a syscall and cannot safely take a probe"
            self._warnings.add(Code.FALLBACK, f"each call is also followed with ptrace, which is slow, since {reason}")

    def forget(self, module: Module) -> None:
        self._covered.discard(module)
        self.doubtful.discard(module)

    def look_for_unknown_code(self) -> None:
        """The process may have mapped code, or made some."""
        for mapping in procfs.mappings(self._space.live_thread()):
            if mapping.executable and not self._is_known(mapping):
                if not mapping.inode:
                    self.has_unknown_code = True
                elif mapping not in self._files:
                    self._files[mapping] = mapping.shared or not is_loader_at_work(self._space)

    def _is_known(self, mapping: Mapping) -> bool:
        """The kernel joins neighbouring mappings, so one may hold the agent and several areas."""
        if mapping.path in _KERNELS_OWN or self._space.modules.at(mapping.start):
            return True
        ours = [range(self._agent.base, self._agent.control), *self._patches.areas.ranges]
        return (
            sum(len(part) for part in ours if mapping.start <= part.start < mapping.end) == mapping.end - mapping.start
        )

    def warn_of_unknown_code(self) -> None:
        if self.has_unknown_code or (any(self._files.values()) and not self._space.is_loading):
            self._warnings.add(
                Code.UNPROBED,
                "some syscalls may be missed: a process has code that it made or mapped by itself, such as JIT code, "
                "and a syscall instruction in that has no probe; use the ptrace engine to be sure",
            )


def _usable_sites(module: Module) -> list[SyscallSite]:
    """Stubs are made from the file, which does not say what the loader will write over text relocations."""
    return [] if has_text_relocations(module.binary.elf) else scan(module.binary).sites
