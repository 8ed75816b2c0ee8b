"""The tracer's side of explaining in one address space: setting the agent up, and answering its questions."""

from ctypes import addressof, memmove
from itertools import islice
from weakref import WeakKeyDictionary

from c2sys.arch import cpu
from c2sys.base.words import signed
from c2sys.engines.attempts import Attempts
from c2sys.engines.core.numbering import Numbering
from c2sys.engines.core.probes import CoreProbes
from c2sys.engines.frames import FrameNamer, Root
from c2sys.engines.inline.agent.layout import NOBODY, Reason, Workspace
from c2sys.engines.inline.agent.region import Region
from c2sys.engines.inline.explaining import layout, settings
from c2sys.engines.inline.explaining.layout import FramePlace, Mark, Readability, Step
from c2sys.engines.inline.explaining.naming import StackNames
from c2sys.engines.inline.explaining.results import ExplainedResults
from c2sys.engines.inline.explaining.rules import Learned, RuleTable
from c2sys.engines.inline.explaining.stopped import ThreadExplainer
from c2sys.engines.inline.patching.patches import Patches
from c2sys.engines.interface import Run
from c2sys.engines.stacks import SpaceStacks, ThreadStacks
from c2sys.linux import procfs
from c2sys.linux.memory import gather
from c2sys.linux.procfs import Mapping
from c2sys.records import SLOW_SYSCALL, Needs
from c2sys.symbols.cpython.builds import python_in
from c2sys.symbols.cpython.codes import Code, Unreadable
from c2sys.symbols.modules import ModuleMap
from c2sys.symbols.unwind import Walk
from c2sys.syscalls import files
from c2sys.tracee.tasks import Thread

_FOLDERS = {layout.CURRENT_FOLDER: "cwd", layout.ROOT_FOLDER: "root"}


class Explaining:
    """Holds what the explainers of a run share."""

    def __init__(self, run: Run, numbering: Numbering) -> None:
        self.run = run
        self.numbering = numbering
        self.is_survey = Needs.EVERY_SYSCALL in run.sink.needs
        # Otherwise a syscall is explained only once it has turned out to be slow.
        self.explains_all = bool(run.sink.needs or run.request.paths)
        self.room = settings.FULL_ROOM if self.explains_all else settings.SMALL_ROOM
        self.annex = self.room.annex
        self.names = StackNames(FrameNamer(by_function=not run.request.tree), numbering.roots)
        self.learned: Learned = WeakKeyDictionary()
        self.first_bytes = settings.first_bytes(run.request, run.sink.needs, self.room, self.names.unnamed)

    def explainer_for(self, probes: CoreProbes, region: Region, patches: Patches) -> "Explainer":
        return Explainer(self, probes, region, patches)


class Explainer:
    """Serves the agent of one address space, in a run that wants any stacks, files or arguments."""

    def __init__(self, shared: Explaining, probes: CoreProbes, region: Region, patches: Patches) -> None:
        self._shared = shared
        self._space = space = probes.space
        self._sites = probes.sites
        self._patches = patches
        region.annex[: len(shared.first_bytes)] = shared.first_bytes
        region.state.explains = self.explains_all = shared.explains_all
        region.state.slow_time = SLOW_SYSCALL * shared.run.request.keeps_slowest
        self.results = ExplainedResults(shared.run, shared.numbering, region, shared.names)
        self._tables = self.results.tables
        self.stacks = SpaceStacks(space, shared.names.namer)
        self._rules = RuleTable(self._tables, shared.names, shared.learned, self.stacks)
        self._modules = ModuleMap([])
        # The agent's `code_mappings` when the mappings were last read, and its `changes` when the roots were.
        self._code_mappings = self._changes = 0
        # Most processes never have a slow syscall, and then need no list of modules.
        self._is_in_use = self.explains_all

    def begin(self, thread: Thread, mappings: list[Mapping], known_codes: bytes) -> None:
        memmove(self._tables.codes, known_codes, len(known_codes))
        self._tables.has_our_root = files.read_link(thread.tid, "root") == b"/"
        self._tables.closes_unseen = any("[io_uring]" in mapping.path for mapping in mappings)

    def known_codes(self) -> bytes:
        return bytes(self._tables.codes) if self._tables.python.interpreters else b""

    def note_gap(self, has_gap: bool) -> None:
        """Say whether the process's descriptors can change by a syscall that passes none of its probes."""
        if self._tables.has_gap and not has_gap:
            self._tables.generation += 1  # No name from before then holds.
        self._tables.has_gap = has_gap

    def follow_modules(self) -> None:
        if not self._is_in_use:
            self.stacks.forget()
        elif self._modules is not self._space.modules:
            self._modules = self._space.modules
            self._rules.update_modules(self._modules)
            self.stacks.forget()
            if self._shared.is_survey:  # It is sure to need them.
                self._rules.seed()

    def for_thread(self, thread: Thread, attempts: Attempts) -> ThreadExplainer:
        return ThreadExplainer(
            thread,
            attempts,
            ThreadStacks(self.stacks, self._patches.in_program),
            self.results,
            self._patches,
            self._shared.run,
            self._root_at,
        )

    def _root_at(self, probe: int) -> Root | None:
        site = self._sites.get(probe)
        return self._shared.numbering.roots[site.entry - 1] if site and site.entry else None

    def answer(self, thread: Thread, workspace: Workspace) -> int:
        """Answer an upcall about explaining. More of the answer goes into the thread's `struct explainer`."""
        number, key = self.results.threads.number_of(thread), workspace.key
        if number == NOBODY:
            return 0
        own = self._tables.explainers[number]
        self._is_in_use = True
        self.follow_modules()
        match workspace.reason:
            case Reason.LEARN_RULES:
                self._learn(thread, own, workspace)
            case Reason.TAKE_STEP:
                return self._take_step(own, workspace)
            case Reason.NAME_CODE:
                return self._number_of_code(*own.code)
            case Reason.READ_MAP:
                self._read_map(thread, key)
            case Reason.DESCRIBE:
                self._describe(thread, own, signed(key, 32))
            case Reason.MATCH_FILE:
                wanted = self._shared.run.capture.path_filter
                return bool(wanted and wanted.matches(self.results.log.file(key)))
            case Reason.IS_READABLE:
                return self._readability(thread, key)
        return 1

    def _read_map(self, thread: Thread, stamp: int) -> None:
        # V8 maps a part of its own file a second time.
        if self._code_mappings != self._tables.code_mappings or not self.explains_all:
            self._code_mappings = self._tables.code_mappings
            self._rules.update_modules(self._shared.run.targets.mapped_modules(thread))
        self._rules.read_map(stamp)

    def _readability(self, thread: Thread, address: int) -> int:
        """Say whether a page can be read. That of a file may go with no syscall, unless the file is a module's."""
        if not gather(thread.tid, (address, 1)):
            return Readability.UNREADABLE_PAGE
        inodes = [each.inode for each in procfs.mappings(thread.tid) if each.start <= address < each.end]
        is_lasting = set(inodes) <= {0, *[module.inode for module in self._space.modules.modules]}
        return Readability.STAYS_READABLE if is_lasting else Readability.READABLE_NOW

    def _learn(self, thread: Thread, own: layout.Explainer, workspace: Workspace) -> None:
        step, record = Step.from_buffer_copy(own.step), self.results.threads.record_of(thread)
        # The innermost frame goes by its syscall, as it does at a stop, and not by the probe before that.
        shown_pc = record.syscall.pc if record and record.in_syscall and step.place == FramePlace.AT_PROBE else step.pc
        shown_pc = self._patches.in_program(shown_pc)
        rule = self._rules.learn(step, workspace.key, lambda number: _register(workspace, number), shown_pc)
        memmove(addressof(own.rule), rule, len(rule))

    def _take_step(self, own: layout.Explainer, workspace: Workspace) -> bool:
        walk = Walk(workspace.registers[cpu.pc], lambda number: _register(workspace, number), self._space.memory.word)
        walk.in_program = self._patches.in_program
        frame = next(islice(walk.frames(self._rules.modules), min(workspace.key, layout.DEEPEST_WALK), None), None)
        if frame is None or not frame.cfa:
            return False
        fp = walk.callers_register(cpu.dwarf_frame_pointer)
        own.step = Step(frame.return_address, frame.cfa, fp or 0, FramePlace.AT_RETURN, fp is not None)
        return True

    def _number_of_code(self, address: int, module_globals: int) -> int:
        builds = (python_in(module.binary) for module in self._space.modules.modules)
        offsets = next((build.layout for build in builds if build and build.layout), None)
        try:
            code = offsets and Code(self._space.memory, offsets, address, module_globals)
        except Unreadable:
            code = None
        return self._shared.names.of_code(code, address) if code else Mark.UNREADABLE_CODE

    def _describe(self, thread: Thread, own: layout.Explainer, descriptor: int) -> None:
        link = files.read_link(thread.tid, _FOLDERS.get(descriptor, f"fd/{descriptor}"))[: layout.LONGEST_PATH]
        facts = layout.Facts()
        if link.startswith(b"socket:["):
            ends = self._shared.run.capture.sockets.ends(thread.process.pid, thread.tid, descriptor, link)
            facts.socket = layout.Socket(int(link[8:-1]), ends.is_served, len(ends.local), len(ends.peer))
            socket = facts.socket
            socket.local[: len(ends.local)], socket.peer[: len(ends.peer)] = ends.local, ends.peer
        else:
            memmove(own.text, link, len(link))
            facts.link_size, facts.is_writable = len(link), files.is_writable(thread.tid, descriptor)
        own.facts = facts
        self._check_roots()

    def _check_roots(self) -> None:
        """Let the agent read its own links again, if an unshare or the like has left every thread with our root."""
        tables, changes = self._tables, self._tables.changes
        if not tables.has_our_root and changes != self._changes and not changes & layout.UNDER_WAY:
            self._changes = changes
            tables.has_our_root = all(files.read_link(each.tid, "root") in (b"/", b"") for each in self._space.threads)
            tables.has_our_root &= tables.changes == changes


def _register(workspace: Workspace, number: int) -> int:
    return int(workspace.registers[cpu.dwarf_registers[number]])
