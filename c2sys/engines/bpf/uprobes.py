"""The uprobes of one process, and the kernel's table of what each address is."""

import fcntl
import os
import queue
import struct
import threading
from collections.abc import Iterable
from ctypes import addressof, create_string_buffer

from c2sys.arch import cpu
from c2sys.engines.bpf.layout import Site, SiteKey
from c2sys.engines.bpf.program import Map, Program, link_many
from c2sys.linux import procfs
from c2sys.linux.perf_event import open_event
from c2sys.symbols.modules import Module
from c2sys.tracee.tasks import Process

_SET_BPF = 0x40042408
_CLOSERS = 32
NO_FILE = "its code has no file for a uprobe; use the ptrace engine"


class Closer:
    """Closing a uprobe waits out an RCU grace period, so it is done aside, and many at once."""

    def __init__(self) -> None:
        self._descriptors: queue.Queue[int] = queue.Queue()
        self._workers = 0

    def close(self, descriptors: Iterable[int]) -> None:
        for descriptor in descriptors:
            self._descriptors.put(descriptor)
            if self._workers < min(self._descriptors.unfinished_tasks, _CLOSERS):
                self._workers += 1
                threading.Thread(target=self._work, daemon=True).start()

    def _work(self) -> None:
        while True:
            os.close(self._descriptors.get())
            self._descriptors.task_done()

    def wait(self) -> None:
        self._descriptors.join()


class Uprobes:
    def __init__(self, process: Process, program: Program, table: Map, closer: Closer) -> None:
        self._process, self._program, self._table, self._closer = process, program, table, closer
        self.sites: dict[int, Site] = {}
        self.probed: set[int] = set()
        self._links: dict[Module, list[int]] = {}
        self._has_lost_leader = False

    def site(self, address: int) -> Site:
        return self.sites.get(address) or self.sites.setdefault(address, Site())

    def publish(self, address: int) -> bool:
        return self._table.put(SiteKey(self._process.pid, address), self.sites[address])

    def attach(self, addresses: Iterable[int]) -> dict[int, str]:
        """Publish these sites and probe them. Returns, for each that failed, why."""
        failures, by_module = {}, dict[Module, list[int]]()
        for address in addresses:
            module = self._process.space.modules.at(address)
            if not self.publish(address):
                failures[address] = "the kernel's table of probes is full"
            elif module is None or module.binary.is_copy or any(low <= address < high for low, high in module.remapped):
                failures[address] = NO_FILE
            elif address not in self.probed:
                by_module.setdefault(module, []).append(address)
        for module, wanted in by_module.items():
            failures |= self._attach_in(module, wanted)
        return failures

    def _attach_in(self, module: Module, addresses: list[int]) -> dict[int, str]:
        """One instruction that the kernel will not probe fails a whole link, so the list is halved."""
        try:
            if (self._program.has_multi_links and not self._has_lost_leader) or len(addresses) == 1:
                self._links.setdefault(module, []).append(self._link(module, addresses))
                self.probed.update(addresses)
                return {}
        except ProcessLookupError:
            return {}
        except OSError as error:
            if len(addresses) == 1:
                return {addresses[0]: f"the kernel refused a uprobe ({error.strerror}); use the ptrace engine"}
        half = len(addresses) // 2
        return self._attach_in(module, addresses[:half]) | self._attach_in(module, addresses[half:])

    def _link(self, module: Module, addresses: list[int]) -> int:
        elf = module.binary.elf
        path = f"/proc/self/fd/{elf.descriptor}"
        offsets = [elf.offset_of(address - module.bias) or 0 for address in addresses]
        # A link finds its process by the leader's memory. A perf event takes any live thread.
        pid = procfs.live_thread(self._process.pid)
        if self._has_lost_leader:
            pid = next((tid for tid in self._process.threads if tid != self._process.pid), pid)
        if self._program.has_multi_links and pid == self._process.pid:
            return link_many(self._program.probe, path, offsets, pid)
        name = create_string_buffer(path.encode())
        attributes = struct.pack("II48xQQ", self._program.uprobe_source, 72, addressof(name), offsets[0])
        event = open_event(attributes, pid, -1)
        try:
            fcntl.ioctl(event, _SET_BPF, self._program.probe)
        except OSError:
            os.close(event)
            raise
        return event

    def outlive_leader(self) -> None:
        """Probes that were tied to the leader would go with it, or when any other link to them is closed."""
        if not self._has_lost_leader:
            self._has_lost_leader, addresses = True, list(self.probed)
            self.probed.clear()
            self.attach(addresses)

    def remove_strays(self) -> list[int]:
        """A program that copies its code to huge pages copies our traps, which the kernel no longer knows."""
        space, mappings = self._process.space, procfs.mappings(procfs.live_thread(self._process.pid))
        strays = []
        for mapping in [each for each in mappings if each.executable] if self.probed else ():
            module = space.modules.at(mapping.start)
            if module and mapping.inode != module.inode:
                for address in (each for each in self.probed if mapping.start <= each < mapping.end):
                    original = module.binary.elf.read(address - module.bias, len(cpu.trap))
                    if space.memory.read(address, len(cpu.trap)) == cpu.uprobe_trap != original:
                        space.memory.write(address, original)
                        strays.append(address)
        return strays

    def inherit(self, parent: "Uprobes") -> dict[int, str]:
        for address, site in parent.sites.items():
            self.sites[address] = Site.from_buffer_copy(site)
            if address not in parent.probed:
                self.publish(address)
        return self.attach(parent.probed)

    def close_entries(self) -> None:
        for address, site in self.sites.items():
            if site.function_count:
                site.function_count = 0
                self.publish(address)

    def forget(self, module: Module | None = None) -> None:
        """Of a module, or all. The table goes first: a probe that is not in it does nothing."""
        for address in [address for address in self.sites if module is None or address in module]:
            self._table.delete(SiteKey(self._process.pid, address))
            del self.sites[address]
            self.probed.discard(address)
        for each in [each for each in self._links if module in (None, each)]:
            self._closer.close(self._links.pop(each))
