"""What each sampled process had mapped and was called at the time of each sample, and so the names of its frames."""

import os
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from c2sys.arch import cpu
from c2sys.base.debug import log
from c2sys.base.text import from_system
from c2sys.linux import procfs
from c2sys.linux.memory import Memory
from c2sys.linux.procfs import Mapping
from c2sys.report.model import INCOMPLETE_STACK
from c2sys.report.warnings import Code
from c2sys.sampling.python_stacks import PythonSample
from c2sys.sampling.records import Exited, Forked, Mapped, Named, Sample
from c2sys.symbols.binary import Binary
from c2sys.symbols.cpython.builds import is_readable_python, unread_advice
from c2sys.symbols.cpython.stacks import Run
from c2sys.symbols.hook import hook_bias, hook_symbols
from c2sys.symbols.modules import VDSO, Library, Module, ModuleMap, hook_module, load_bias
from c2sys.symbols.perf_map import PerfMap
from c2sys.symbols.script_frame import JIT_ADVICE, UNNAMED_JIT, ScriptFrame
from c2sys.symbols.scripts import SIGNAL_FRAME, MixedFrame, NativeStack
from c2sys.symbols.stripped import stripped_advice
from c2sys.symbols.unwind import StackFrame, Walk

# An exiting thread is still sampled for a while after the record of its death.
_REMEMBERED_DEAD = 256
_DEEPEST = 256
# It stands for Python frames that had changed by the time they were read.
_UNREAD_PYTHON = ScriptFrame("[python]")
_UNREAD_ADVICE = (
    "the Python frames of many samples could not be read before they changed, and go by [python]; "
    "lower --hz, or leave c2sys a CPU of its own"
)


class Stack(NamedTuple):
    """What a sample says of user code."""

    # The module and the function that it counts for.
    place: tuple[str, str | None]
    # The outermost first.
    names: list[str]
    sources: list[list[str]]
    # Why some frames have no names.
    advice: set[tuple[Code, str]]


@dataclass
class Image:
    """Names a sample's frames, from the code that its process has mapped since its last exec."""

    pid: int
    modules: ModuleMap = field(default_factory=lambda: ModuleMap([]))
    unreadable: list[Mapping] = field(default_factory=list)
    python: Module | None = None

    @cached_property
    def _perf_map(self) -> PerfMap:
        return PerfMap(self.pid)

    def _current_perf_map(self) -> PerfMap:
        self._perf_map.refresh()
        return self._perf_map

    def stack(self, sample: Sample, python: PythonSample | None) -> Stack:
        native, walk = self._unwind(sample)
        is_whole = walk is None or walk.reached_the_end
        stack = NativeStack(native[::-1], self.modules, is_cut_short=not is_whole)
        stack.generated -= {index for index in stack.generated if self._unreadable_file(stack.addresses[index])}
        runs = python.runs if python and walk and python.agrees_with(stack, walk) else _unread_runs(stack)
        frames = [ScriptFrame(INCOMPLETE_STACK)] * (not is_whole) + stack.mixed(runs, self._current_perf_map)
        frames = [each for at, each in enumerate(frames) if each is not _UNREAD_PYTHON or frames[at - 1] is not each]
        return Stack(
            self._place(sample.address, frames[-1] if frames else None),
            [self._name(frame) for frame in frames],
            [[frame.source] if isinstance(frame, ScriptFrame) and frame.source else [] for frame in frames],
            {advice for frame in frames if (advice := self._advice(frame))},
        )

    def _place(self, address: int, innermost: MixedFrame | None) -> tuple[str, str | None]:
        """The interpreter's own work counts for the Python function that it was running."""
        if isinstance(innermost, ScriptFrame) and innermost.file:
            return os.path.basename(innermost.file), innermost.name
        if module := self.modules.at(address):
            is_unread = innermost is _UNREAD_PYTHON
            return module.name, _UNREAD_PYTHON.name if is_unread else module.binary.name_at(address - module.bias)
        if name := self._perf_map.lookup(address):
            return UNNAMED_JIT.name, name
        return self._unreadable_file(address) or "[unknown]", None

    def _name(self, frame: MixedFrame) -> str:
        if isinstance(frame, ScriptFrame):
            return frame.name
        if module := self.modules.at(frame):
            return module.frame_name(frame)
        return f"{self._unreadable_file(frame)}+{frame:#x}" if frame else SIGNAL_FRAME

    def _unreadable_file(self, address: int) -> str | None:
        """A JIT may keep its code in a file, too."""
        paths = [part.path for part in self.unreadable if part.start <= address < part.end]
        if not paths or self._current_perf_map().lookup(address):
            return None
        return from_system(os.path.basename(paths[0]))

    def _advice(self, frame: MixedFrame) -> tuple[Code, str] | None:
        if isinstance(frame, ScriptFrame):
            advice = {UNNAMED_JIT: JIT_ADVICE, _UNREAD_PYTHON: _UNREAD_ADVICE}.get(frame)
            return (Code.SCRIPT_FRAMES, advice) if advice else None
        module = self.modules.at(frame)
        if module is None:
            return None
        if advice := unread_advice(module.binary, frame - module.bias):
            return Code.SCRIPT_FRAMES, advice
        advice = None if module.binary.name_at(frame - module.bias) else stripped_advice(module.binary, module.name)
        return (Code.STRIPPED, advice) if advice else None

    def _unwind(self, sample: Sample) -> tuple[list[StackFrame], Walk | None]:
        if not sample.registers:
            return [], None
        registers = [sample.registers[index] for index in cpu.perf_registers]
        sp = registers[cpu.dwarf_sp]

        def read_word(address: int) -> int | None:
            raw = sample.stack[address - sp : address - sp + 8] if address >= sp else b""
            return int.from_bytes(raw, "little") if len(raw) == 8 else None

        walk = Walk(sample.registers[cpu.perf_pc], registers.__getitem__, read_word)
        frames = list(islice(walk.frames(self.modules), _DEEPEST))
        # The kernel has followed the frame pointers of JIT code beyond the part of the stack that it copied.
        last = frames[-1].address + (len(frames) > 1)
        if not self.modules.at(last) and last in sample.user_chain:
            frames += [StackFrame(each - 1, 0, 0) for each in sample.user_chain[sample.user_chain.index(last) + 1 :]]
        return frames, walk


def _unread_runs(stack: NativeStack) -> list[Run]:
    return [Run(stack.cfas[index] - 1, [_UNREAD_PYTHON], 0, range(0)) for index in stack.loops]


class Processes:
    """Follows the kernel's records of forks, execs, mappings and exits, in their order."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self._images: dict[int, Image] = {}
        self._names: dict[int, str] = {}
        self._threads: dict[int, set[int]] = {}
        self._dead: list[Exited] = []

    def add_running(self, pid: int) -> None:
        self._threads[pid] = set(procfs.threads(pid))
        self._names.update((tid, procfs.name(tid)) for tid in self._threads[pid])
        tid, image = procfs.live_thread(pid), self.image(pid)
        code = [mapping for mapping in procfs.mappings(tid) if mapping.executable]
        for mapping in code:
            self._map(pid, mapping)
        if image.python:
            with suppress(OSError), closing(Memory(tid, writable=False)) as memory:
                hooks = [hook_module(bias) for mapping in code if (bias := hook_bias(mapping, memory))]
                image.modules = ModuleMap(image.modules.modules + hooks)

    def image(self, pid: int) -> Image:
        return self._images.get(pid) or self._images.setdefault(pid, Image(pid))

    def python(self, pid: int) -> Module | None:
        """The interpreter that a process is known to have. Any thread may ask."""
        image = self._images.get(pid)
        return image.python if image else None

    def name(self, tid: int) -> str:
        return self._names.get(tid, "[unknown]")

    def apply(self, record: Mapped | Named | Forked | Exited) -> None:
        if isinstance(record, Mapped):
            self._map(record.pid, record.mapping)
        elif isinstance(record, Exited):
            self._note_exit(record)
        elif isinstance(record, Named):
            self._names[record.tid] = record.name
            if record.by_exec:
                self._images[record.pid] = Image(record.pid)
                self._threads[record.pid] = {record.tid}
        else:
            self._names[record.tid] = self.name(record.parent_tid)
            self._threads.setdefault(record.pid, set()).add(record.tid)
            if record.pid != record.parent_pid:
                parent = self.image(record.parent_pid)
                self._images[record.pid] = Image(record.pid, parent.modules, list(parent.unreadable), parent.python)

    def _note_exit(self, record: Exited) -> None:
        self._threads.get(record.pid, set()).discard(record.tid)
        self._dead.append(record)
        if len(self._dead) > _REMEMBERED_DEAD:
            _, pid, tid = self._dead.pop(0)
            if tid not in self._threads.get(pid, ()):
                self._names.pop(tid, None)
            if not self._threads.get(pid):
                self._threads.pop(pid, None)
                self._images.pop(pid, None)

    def _map(self, pid: int, mapping: Mapping) -> None:
        image = self.image(pid)
        if mapping.path == VDSO:
            mapping = mapping._replace(offset=0)
        binary = self._binary(pid, mapping)
        modules = [each for each in image.modules.modules if not _overlaps(each, mapping)]
        if binary and (bias := load_bias(binary.elf, mapping)) is not None:
            same = [each for each in image.modules.modules if (each.binary, each.bias) == (binary, bias)]
            parts = [mapping._replace(start=start, end=end) for each in same for start, end in each.ranges]
            modules = [each for each in modules if each not in same]
            modules.append(Module.mapped(binary, bias, list(dict.fromkeys([mapping, *parts]))).named_as_run(pid))
            if is_readable_python(binary):
                image.python = modules[-1]
        elif image.python and not mapping.inode and mapping.end - mapping.start == hook_symbols()["hook_end"]:
            modules.append(hook_module(mapping.start))  # It is mapped whole, before its code is there to know it by.
        elif mapping.inode:
            image.unreadable = [mapping, *image.unreadable[:100]]
        image.modules = ModuleMap(modules)

    def _binary(self, pid: int, mapping: Mapping) -> Binary | None:
        """A shortage of descriptors costs the profile only the names in this mapping."""
        try:
            if mapping.path == VDSO:
                return self._vdso
            return self.library.binary(pid, mapping, None, []) if mapping.inode else None
        except OSError as error:
            log("cannot open %s: %s", mapping.path, error)
            return None

    @cached_property
    def _vdso(self) -> Binary | None:
        """Every 64-bit process has the same one."""
        own = [mapping for mapping in procfs.mappings(os.getpid()) if mapping.path == VDSO]
        with closing(Memory(os.getpid(), writable=False)) as memory:
            return self.library.binary(os.getpid(), own[0], memory, own) if own else None


def _overlaps(module: Module, mapping: Mapping) -> bool:
    return any(start < mapping.end and mapping.start < end for start, end in module.ranges)
