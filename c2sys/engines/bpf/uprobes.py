"""The uprobes of one process. Each is tied to a thread of it: one with no pid would reach every process."""

import fcntl
import os
import queue
import resource
import struct
import threading
from collections.abc import Iterable
from ctypes import addressof, create_string_buffer

from c2sys.base.debug import log
from c2sys.base.resources import raise_if_shortage
from c2sys.engines.bpf.program import Program, link_many
from c2sys.linux import procfs
from c2sys.linux.libc import open_event
from c2sys.symbols.modules import Module
from c2sys.tracee.tasks import Process

_SET_BPF = 0x40042408
_CLOSERS, _LARGEST_BACKLOG = 48, 256


class Closer:
    """Closes uprobes in other threads, many at once, since each waits out an RCU grace period."""

    def __init__(self) -> None:
        room = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 8, _LARGEST_BACKLOG)
        self._descriptors: queue.Queue[int] = queue.Queue(max(room, 1))
        self._workers = 0

    def close(self, descriptors: Iterable[int]) -> None:
        """Queue these to be closed, and wait if too many are still open."""
        for descriptor in descriptors:
            if self._workers <= min(self._descriptors.unfinished_tasks, _CLOSERS - 1):
                self._add_worker()
            if self._workers:
                self._descriptors.put(descriptor)
            else:
                os.close(descriptor)

    def _add_worker(self) -> None:
        try:
            threading.Thread(target=self._work, daemon=True).start()
        except RuntimeError:
            log("no thread to spare for closing uprobes")
        else:
            self._workers += 1

    def _work(self) -> None:
        while True:
            os.close(self._descriptors.get())
            self._descriptors.task_done()

    def wait(self) -> None:
        self._descriptors.join()


class Uprobes:
    """Holds one process's uprobes. The kernel ties them to one thread, the anchor, and drops them when that ends."""

    def __init__(self, process: Process, program: Program, closer: Closer) -> None:
        self._process = process
        self._program = program
        self._closer = closer
        self.anchor = procfs.live_thread(process.pid)
        if procfs.is_killed(process.pid):  # The others are about to go too, so none of their calls can be missed.
            self.anchor = process.pid
        self.probed: set[int] = set()
        self._links: dict[Module, list[int]] = {}

    def attach(self, addresses: Iterable[int]) -> dict[int, str]:
        """Probe these addresses. Return, for each that failed, why."""
        failures: dict[int, str] = {}
        by_module: dict[Module, list[int]] = {}
        for address in set(addresses) - self.probed:
            if module := self._process.space.modules.at(address):
                by_module.setdefault(module, []).append(address)
        for module, wanted in by_module.items():
            failures |= self._attach_in(module, sorted(wanted))
        return failures

    def _attach_in(self, module: Module, addresses: list[int]) -> dict[int, str]:
        """Probe addresses of one module. One that the kernel refuses fails a whole link, so the list is then halved."""
        try:
            if self._has_multi_links or len(addresses) == 1:
                self._links.setdefault(module, []).append(self._link(module, addresses))
                self.probed.update(addresses)
                return {}
        except ProcessLookupError:
            self.probed.update(addresses)  # They go in when the anchor is replaced.
            return {}
        except OSError as error:
            raise_if_shortage(error)
            if len(addresses) == 1:
                return {addresses[0]: f"the kernel refused a uprobe ({error.strerror}); use the ptrace engine"}
        half = len(addresses) // 2
        return self._attach_in(module, addresses[:half]) | self._attach_in(module, addresses[half:])

    @property
    def _has_multi_links(self) -> bool:
        """Say whether one link can hold many uprobes. It takes only a leader, where a perf event takes any thread."""
        return self._program.has_multi_links and self.anchor == self._process.pid

    def _link(self, module: Module, addresses: list[int]) -> int:
        elf = module.binary.elf
        path = f"/proc/self/fd/{elf.descriptor}"
        offsets = [elf.offset_of(address - module.bias) or 0 for address in addresses]
        if self._has_multi_links:
            return link_many(self._program.probe, path, offsets, self.anchor)
        name = create_string_buffer(path.encode())
        attributes = struct.pack("II48xQQ", self._program.uprobe_source, 72, addressof(name), offsets[0])
        event = open_event(attributes, self.anchor, -1)
        try:
            fcntl.ioctl(event, _SET_BPF, self._program.perf_probe)
        except OSError:
            os.close(event)
            raise
        return event

    def move_anchor(self, tid: int) -> dict[int, str]:
        """Tie the uprobes to another thread. Until the old ones go, a hit runs the program twice, which is harmless."""
        log("the uprobes of process %d move to thread %d", self._process.pid, tid)
        self.anchor = tid
        old, self._links = self._links, {}
        addresses, self.probed = self.probed, set()
        try:
            return self.attach(addresses)
        finally:
            self._closer.close(descriptor for links in old.values() for descriptor in links)

    def forget(self, module: Module | None = None) -> None:
        """Close the uprobes of a module, or all."""
        self.probed = {address for address in self.probed if module and address not in module}
        for each in [each for each in self._links if module in (None, each)]:
            self._closer.close(self._links.pop(each))
