"""The core's tables, as the kernel's maps. One set serves every process."""

import os
from collections.abc import Iterator
from ctypes import Structure, c_uint32, c_uint64, sizeof

from c2sys.engines.bpf.program import Program
from c2sys.engines.core import layout
from c2sys.engines.core.numbering import Numbering, packed_recipe
from c2sys.engines.core.results import Results
from c2sys.engines.interface import Run


class SiteKey(Structure):
    """Finds one process's site in the kernel's table."""

    _fields_ = (("pid", c_uint64), ("address", c_uint64))


class KernelResults(Results):
    """Reads the maps that the programs fill, and fills those that they read."""

    def __init__(self, run: Run, numbering: Numbering, program: Program) -> None:
        shared = layout.Shared.from_buffer(program.map(".bss").view(sizeof(layout.Shared)))
        pool = program.map("pool").view(layout.POOL_SIZE * sizeof(layout.Call))
        super().__init__(run, numbering, shared, (layout.Call * layout.POOL_SIZE).from_buffer(pool))
        shared.pid_namespace = os.stat("/proc/self/ns/pid").st_ino
        shared.tracer = os.getpid()
        self._groups, self._latencies = program.map("groups"), program.map("latencies")
        self._lines = program.ring("lines")
        self._recipes = program.map("recipes")
        self._recipe_count = 0
        self._goroutines = program.map("goroutines")
        self.sites = program.map("sites")
        self.upcalls = program.map("upcalls")
        self.taken_over = program.map("taken_over")
        for identity in numbering.listed_syscalls:
            program.map("filter").put(c_uint32(identity), c_uint32(1))

    def publish_recipes(self) -> None:
        for recipe in self.numbering.recipes[self._recipe_count :]:
            self._recipe_count += 1
            self._recipes.put(c_uint32(self._recipe_count), packed_recipe(recipe))

    def finish(self, record: layout.Call, outcome: str, now: int) -> None:
        if record.owner.goroutine:
            self._goroutines.delete(record.owner)
        super().finish(record, outcome, now)

    def take_groups(self, epoch: int) -> Iterator[layout.Call]:
        for key in [key for key in self._groups.keys(layout.GroupKey) if key.epoch == epoch]:
            if group := self._groups.get(key, layout.Call):
                yield group
            self._groups.delete(key)

    def take_latencies(self, epoch: int) -> Iterator[tuple[int, layout.Latency]]:
        for key in [key for key in self._latencies.keys(layout.LatencyKey) if key.epoch == epoch]:
            if row := self._latencies.get(key, layout.Latency):
                yield key.series, row
            self._latencies.delete(key)

    def take_lines(self) -> Iterator[layout.Line]:
        return self._lines.take(layout.Line)
