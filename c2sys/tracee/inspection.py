"""Noticing that a program has dropped or rewritten code that held probes, and so may have made calls unseen.

Nothing announces either, so the code is looked at: now and then, at the detach, and just before a process ends.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby
from time import monotonic_ns

from c2sys.arch import cpu
from c2sys.linux import procfs, ptrace, smaps
from c2sys.linux.memory import PAGE_SIZE, Memory, gather
from c2sys.lookup.functions import has_text_relocations
from c2sys.report.warnings import Code, Warnings
from c2sys.symbols.binary import Binary, per_binary
from c2sys.symbols.modules import Module
from c2sys.tracee.libraries import is_permanent
from c2sys.tracee.tasks import Space, Thread

_LONGEST_SLIDE = 96
_TRAPS = (cpu.trap, cpu.uprobe_trap)
# After a spot check, the tracer rests from them for this many times as long as it took.
_REST = 200


class Inspector:
    """Warns of each module that has lost a probe, or whose traced code the program has made writable."""

    def __init__(self, warnings: Warnings) -> None:
        self._warnings = warnings
        self._next_check = self._turn = 0
        # The Python hook's part in the last look at a space. `Dispatcher` sets it.
        self.look_at_python: Callable[[Space], None] = lambda space: None

    def spot_check(self, space: Space) -> None:
        """Look for lost probes, unless that has lately been done in any space."""
        start = monotonic_ns()
        if start >= self._next_check and _counts_calls(space):
            self._look_for_lost_probes(space)
            self._next_check = monotonic_ns() + _REST * (monotonic_ns() - start)

    def spot_check_next(self, spaces: list[Space]) -> None:
        """Check one space at a time and in turn, so that no thread waits for a thousand."""
        if spaces and monotonic_ns() >= self._next_check:
            self._turn += 1
            self.spot_check(spaces[self._turn % len(spaces)])

    def on_exit(self, thread: Thread) -> None:
        """Take a last look if this is the space's exit watcher. It is about to end, and the memory may go with it."""
        if thread.space.exit_watcher is thread:
            thread.space.exit_watcher = None
            self._inspect(thread.space)
            thread.space.has_had_last_look = len(thread.space.processes) == 1 and procfs.is_killed(thread.tid)

    def before_detach(self, space: Space) -> None:
        self._inspect(space)
        traps = [probe for probe in space.probes_in_place() if probe[1] in _TRAPS] if _counts_calls(space) else []
        for address, module in _in_modules(space, _missing(space.memory, traps)):
            found = space.memory.read(address, len(cpu.trap))
            if found != module.binary.elf.read(address - module.bias, len(cpu.trap)):
                self._warnings.add(
                    Code.SIGTRAP,
                    f"{space.processes[0]} has written over a breakpoint in {module.name}; if it saved those bytes and "
                    "puts them back, it will die of SIGTRAP",
                )

    def _inspect(self, space: Space) -> None:
        if _counts_calls(space):
            self.look_at_python(space)
            self._look_for_lost_probes(space)
            self._look_for_writable_code(space)

    def _look_for_lost_probes(self, space: Space) -> None:
        probes = dict(space.probes_in_place())
        expected = probes | _code_before_slid_probes(probes, space)
        places = chain.from_iterable(zip(expected, map(len, expected.values()), strict=True))
        are_all_there = gather(space.processes[0].pid, places) == b"".join(expected.values())
        missing = set() if are_all_there else _missing(space.memory, expected.items())
        for _, module in _in_modules(space, space.lost_probes | missing):
            self._warn(f"a probe in {module.name} has gone, since the program dropped or rewrote that code")

    def _look_for_writable_code(self, space: Space) -> None:
        """Warn of traced code made writable: a mocking library overwrites an entry, and may have restored it."""
        entries = sorted(at for at, entry in space.entries.items() if _has_constant_code(entry.module.binary))
        for mapping in smaps.once_writable(space.live_thread(), entries):
            module = space.modules.at(mapping.start)
            # Code that has been copied to huge pages was writable only to be filled.
            if module and mapping.inode == module.inode:
                self._warn(f"the program has made traced code of {module.name} writable, as mocking libraries do")

    def _warn(self, reason: str) -> None:
        self._warnings.add(Code.UNPROBED, f"some calls or syscalls may be lost: {reason}")


def expect_exit(thread: Thread, has_functions: bool = False) -> None:
    """See to it that one thread of a space stops as it ends, the leader if it can. This one must be stopped."""
    space = thread.space
    watcher = space.exit_watcher
    is_better = watcher is None or (watcher is not thread and thread.tid == space.processes[0].pid)
    if is_better and (has_functions or _counts_calls(space)):
        space.exit_watcher = thread
        thread.set_options(ptrace.OPTIONS | ptrace.TRACE_EXIT)


def _counts_calls(space: Space) -> bool:
    return (
        bool(space.entries or space.is_surveyed or space.has_python)
        and space.is_counted
        and not space.has_had_last_look
    )


@per_binary
def _has_constant_code(binary: Binary) -> bool:
    """Say whether neither the linker nor the loader makes its code writable."""
    return not binary.elf.has_writable_code and not has_text_relocations(binary.elf)


def _code_before_slid_probes(probes: dict[int, bytes], space: Space) -> dict[int, bytes]:
    """Return the file's code from each entry to its slid probe, which is reached only while that is unchanged."""
    code = {}
    places = sorted(probes) if space.entries else []
    for address in space.entries.keys() - probes.keys():
        module = space.entries[address].module
        index = bisect_left(places, address)
        slide = places[index] - address if index < len(places) else _LONGEST_SLIDE
        if slide < _LONGEST_SLIDE and not has_text_relocations(module.binary.elf):
            code[address] = module.binary.elf.read(address - module.bias, slide)
    return code


def _in_modules(space: Space, addresses: Iterable[int]) -> Iterator[tuple[int, Module]]:
    """Pair each address with its module, but for a library that a busy loader may have unmapped already."""
    for address in addresses:
        module = space.modules.at(address)
        if module and (is_permanent(module) or not space.is_loading):
            yield address, module


def _missing(memory: Memory, probes: Iterable[tuple[int, bytes]]) -> set[int]:
    """Return the addresses that lack their bytes. Not those that cannot be read: they have been unmapped."""
    missing: set[int] = set()
    for _, group in groupby(sorted(probes), lambda probe: probe[0] // PAGE_SIZE):
        within = list(group)
        start = within[0][0]
        if code := memory.read(start, within[-1][0] - start + _LONGEST_SLIDE):
            missing.update([at for at, written in within if not code.startswith(written, at - start)])
    return missing
